"""Planning, applying and rolling back 1,000 ConfigMaps, beside kubectl."""

import json
import sys

from . import delay
from .bench import Bench
from .fixtures import COUNT, MINE, clear, config_maps, write_objects, write_plan

PLAN = "migrate plan objects.yaml --detailed-exitcode"
APPLY = "migrate apply objects.yaml --yes"
ROLLBACK = "migrate rollback objects.yaml --yes"


def prepare(bench: Bench, namespace: str) -> None:
    bench.cluster.add_namespace(namespace)
    for version in ["old", "new"]:
        write_objects(f"{version}.yaml", config_maps(namespace, version))
    step = {"id": "all", "manifest": {"files": ["{{ vars.file }}"]}}
    write_plan("objects", [step], vars={"file": "old.yaml"})
    # As on a machine where it is in daily use, kubectl has the cluster's kinds in its cache.
    bench.run("kubectl api-resources")


def expect(bench: Bench, namespace: str, version: str, count: int) -> None:
    listed = bench.cluster.send("GET", f"/api/v1/namespaces/{namespace}/configmaps?{MINE}")
    if [each["data"]["version"] for each in json.loads(listed)["items"]] != [version] * count:
        sys.exit(f"the cluster does not hold {count} ConfigMaps that are {version}")


def time_creation(bench: Bench, namespace: str) -> None:
    bench.time("apply, creating", APPLY)
    expect(bench, namespace, "old", COUNT)
    bench.time("plan, no change", PLAN)


def time_diffs(bench: Bench, name: str, flags: str = "") -> None:
    """As it comes, and with as many requests in flight as migrate has."""
    diff = f"kubectl diff --server-side -f new.yaml {flags}"
    bench.time(name, diff, exits=1, says="+  ver")
    bench.time(f"{name}, 16 at once", f"{diff} --concurrency=16", exits=1, says="+  ver")


def nearby(bench: Bench) -> None:
    prepare(bench, "objects")
    for _ in range(bench.runs):
        time_creation(bench, "objects")
        bench.time("rollback, deleting", ROLLBACK)
        expect(bench, "objects", "old", 0)
        bench.run(APPLY)
        bench.time("plan, all changed", f"{PLAN} --var file=new.yaml", exits=2)
        bench.time("apply, updating", f"{APPLY} --var file=new.yaml")
        expect(bench, "objects", "new", COUNT)
        bench.time("rollback, restoring", ROLLBACK)
        expect(bench, "objects", "old", COUNT)
        clear(bench, "objects")

        bench.time("kubectl apply, creating", "kubectl apply --server-side -f old.yaml")
        time_diffs(bench, "kubectl diff")
        bench.time("kubectl apply, updating", "kubectl apply --server-side -f new.yaml")
        clear(bench, "objects")
    bench.ratio("plan, all changed", "kubectl diff")
    bench.ratio("apply, creating", "kubectl apply, creating")
    bench.ratio("apply, updating", "kubectl apply, updating")
    bench.ratio("rollback, deleting", "apply, creating")
    bench.ratio("rollback, restoring", "apply, updating")


def far_away(bench: Bench) -> None:
    prepare(bench, "latency")
    far = f"--kubeconfig '{bench.cluster.kubeconfig(delay.start(bench.cluster.port, 0.030))}'"
    bench.run(f"kubectl {far} api-resources")
    for _ in range(bench.runs):
        bench.time("apply at 30 ms", f"{APPLY} {far}")
        expect(bench, "latency", "old", COUNT)
        bench.time("plan at 30 ms", f"{PLAN} --var file=new.yaml {far}", exits=2)
        clear(bench, "latency")

        bench.time("kubectl apply at 30 ms", f"kubectl apply --server-side -f old.yaml {far}")
        time_diffs(bench, "kubectl diff at 30 ms", far)
        clear(bench, "latency")
    bench.ratio("plan at 30 ms", "kubectl diff at 30 ms")
    bench.ratio("apply at 30 ms", "kubectl apply at 30 ms")
