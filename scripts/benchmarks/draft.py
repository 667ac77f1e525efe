"""Drafting the adoption of real components, beside one render of each one's chart.

BENCH_COMPONENTS names a folder with one folder for each component, called as `scan` calls it.
That holds `manifest.yaml` and `chart/`, and may hold:

  namespace     the namespace of objects that name none
  edit          a program that edits the installed component, as its operators would have
  values.yaml   values for `helm template`, if the chart does not render without any
"""

import json
import os
import shutil
import sys
from pathlib import Path

from .bench import Bench

VARIABLE = "BENCH_COMPONENTS"
KNOWN = Path(__file__).resolve().parents[2] / "src/scan/known.yaml"


def components() -> list[Path]:
    folder = os.environ.get(VARIABLE)
    found = sorted(Path(folder).glob("*/manifest.yaml")) if folder else []
    if not found:
        sys.exit(f"{VARIABLE} names no folder of components.\n{__doc__}")
    return [each.parent for each in found]


def write_known(component: Path) -> None:
    """Points every known component at this chart, so that no repository is ever asked."""
    lines = KNOWN.read_text().splitlines()
    names = [line.removesuffix(":") for line in lines if line[:1].isalnum()]
    local = {"repo": None, "chart": str(component / "chart")}
    Path("known.yaml").write_text(json.dumps(dict.fromkeys(names, local)))


def time_component(bench: Bench, component: Path) -> None:
    name, values = component.name, component / "values.yaml"
    render = f"helm template {name} '{component}/chart'"
    render += f" -f '{values}'" if values.exists() else ""
    write_known(component)
    for _ in range(bench.runs):
        shutil.rmtree("drafts", ignore_errors=True)
        bench.time(f"draft of {name}", "migrate scan --known known.yaml --draft drafts")
        if not list(Path("drafts").glob("adopt-*.values.yaml")):
            sys.exit(f"the scan found no values for {name}:\n{Path('out').read_text()}")
        bench.time(f"helm template of {name}", render, says="kind:")
    bench.ratio(f"draft of {name}", f"helm template of {name}")


def measure(bench: Bench) -> None:
    for component in components():
        objects = f"-f '{component}/manifest.yaml'"
        if (component / "namespace").exists():
            namespace = (component / "namespace").read_text().strip()
            if namespace not in bench.cluster.namespaces():
                bench.cluster.add_namespace(namespace)
            objects += f" -n {namespace}"
        bench.run(f"kubectl apply {objects}")
        if (component / "edit").exists():
            bench.run(f"'{component}/edit'")
        time_component(bench, component)
        bench.run(f"kubectl delete {objects} --ignore-not-found")
