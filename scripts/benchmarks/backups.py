"""Backing up custom resources of 1 KB, beside kubectl and beside the bare requests."""

import shutil
import sys
from pathlib import Path

from .bench import Bench
from .cluster import Manifest
from .fixtures import write_plan
from .shapes import ANY_FIELDS, definition

FEW, MANY = 10_000, 100_000
WIDGETS = "/apis/example.test/v1/namespaces/default/widgets"


def widget(number: int) -> Manifest:
    spec = {f"field{n}": f"value {number} of {n} " * 4 for n in range(12)}
    metadata = {"name": f"w-{number}"}
    return {"apiVersion": "example.test/v1", "kind": "Widget", "metadata": metadata, "spec": spec}


def back_up(bench: Bench, count: int) -> None:
    shutil.rmtree("state", ignore_errors=True)
    bench.time(f"backup of {count:,}", "migrate apply backup.yaml --yes", says=f"{count} objects")


def measure(bench: Bench) -> None:
    cluster = bench.cluster
    cluster.add([definition("example.test", "Widget", "Namespaced", ANY_FIELDS)])
    bench.run("kubectl wait --for=condition=Established crd/widgets.example.test")
    write_plan("backup", [{"id": "save", "backup": {"resources": ["widgets.example.test"]}}])
    Path("token").write_text(cluster.token)
    pages = Path(__file__).with_name("pages.py")
    raw = f"'{sys.executable}' -I '{pages}' {cluster.port} '{cluster.authority}' token {WIDGETS}"

    cluster.create(WIDGETS, map(widget, range(FEW)))
    for _ in range(bench.runs):
        back_up(bench, FEW)
        bench.time("raw paged GETs", raw, says=f"{FEW // 500} pages")
        bench.time("kubectl get", "kubectl get widgets -A -o yaml", says=f"w-{FEW - 1}")
    cluster.create(WIDGETS, map(widget, range(FEW, MANY)))
    for _ in range(bench.runs):
        back_up(bench, MANY)
    bench.ratio(f"backup of {FEW:,}", "kubectl get")
    bench.ratio(f"backup of {FEW:,}", "raw paged GETs")
