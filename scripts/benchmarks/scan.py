"""Scanning 1,000 Deployments with 5,000 pods. Filling the cluster takes some minutes."""

import json
import sys
from pathlib import Path

from .bench import Bench
from .filling import install
from .shapes import workload

WORKLOADS, REPLICAS, NAMESPACES = 1000, 5, 20


def expect_components(count: int) -> None:
    """Reads what the last command, a scan, has printed."""
    if len(json.loads(Path("out").read_text())["components"]) != count:
        sys.exit("the scan did not see every workload")


def measure(bench: Bench) -> None:
    for number in range(NAMESPACES):
        namespace, numbers = f"team-{number}", range(number, WORKLOADS, NAMESPACES)
        bench.cluster.add_namespace(namespace)
        objects = [each for n in numbers for each in workload(f"app-{n}", namespace, REPLICAS)]
        install(bench.cluster, objects, namespace)
    for _ in range(bench.runs):
        bench.time("scan", "migrate scan -o json")
        expect_components(WORKLOADS)
