"""The plans and objects that several groups use."""

import json
import shutil
from pathlib import Path

from .bench import Bench
from .cluster import Manifest

COUNT = 1000
MINE = "labelSelector=app%3Dbench"


def config_maps(namespace: str, version: str, count: int = COUNT) -> list[Manifest]:
    """Each of about 1 KB."""
    return [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"c-{n}", "namespace": namespace, "labels": {"app": "bench"}},
            "data": {"version": version, "settings": f"setting-{n} " * 80},
        }
        for n in range(count)
    ]


def write_objects(path: str, objects: list[Manifest]) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"---\n{json.dumps(each)}\n" for each in objects))


def write_chart(objects: list[Manifest]) -> None:
    write_objects("chart/templates/all.yaml", objects)
    Path("chart/Chart.yaml").write_text("apiVersion: v2\nname: many\nversion: 1.0.0\n")


def write_plan(name: str, /, steps: list[Manifest], **header: object) -> None:
    plan = {"version": 1, "name": name, **header, "steps": steps}
    Path(f"{name}.yaml").write_text(json.dumps(plan))


def clear(bench: Bench, namespace: str) -> None:
    """Leaves no object and no state, as before a first run."""
    bench.cluster.send("DELETE", f"/api/v1/namespaces/{namespace}/configmaps?{MINE}")
    shutil.rmtree("state", ignore_errors=True)
