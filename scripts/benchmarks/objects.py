"""Planning, applying and rolling back 1,000 ConfigMaps, beside kubectl and Terraform."""

import json
import shutil
import sys
from pathlib import Path

from . import delay
from .bench import Bench
from .fixtures import COUNT, MINE, clear, config_maps, write_objects, write_plan


def prepare(bench: Bench, namespace: str) -> None:
    bench.cluster.add_namespace(namespace)
    for version in ["old", "new"]:
        write_objects(f"{version}.yaml", config_maps(namespace, version))
    step = {"id": "all", "manifest": {"files": ["{{ vars.file }}"]}}
    write_plan("objects", [step], vars={"file": "old.yaml"})
    # As on a machine where it is in daily use, kubectl has the cluster's kinds in its cache.
    bench.run("kubectl api-resources")


def prepare_terraform(bench: Bench, namespace: str) -> None:
    resources = {
        each["metadata"]["name"]: {"metadata": each["metadata"], "data": each["data"]}
        for each in config_maps(namespace, "old")
    }
    module = {
        "provider": {"kubernetes": {"config_path": bench.environment["KUBECONFIG"]}},
        "resource": {"kubernetes_config_map_v1": resources},
    }
    Path("terraform").mkdir()
    Path("terraform/main.tf.json").write_text(json.dumps(module))
    plugins = Path(shutil.which("terraform") or "").parent.parent / "plugins"
    bench.run(f"terraform -chdir=terraform init -plugin-dir='{plugins}'")


def expect(bench: Bench, namespace: str, version: str, count: int) -> None:
    listed = bench.cluster.send("GET", f"/api/v1/namespaces/{namespace}/configmaps?{MINE}")
    if [each["data"]["version"] for each in json.loads(listed)["items"]] != [version] * count:
        sys.exit(f"the cluster does not hold {count} ConfigMaps that are {version}")


def time_diffs(bench: Bench, name: str, flags: str = "") -> None:
    """As it comes, and with as many requests in flight as migrate has."""
    diff = f"kubectl diff --server-side -f new.yaml {flags}"
    bench.time(name, diff, exits=1, says="+  ver")
    bench.time(f"{name}, 16 at once", f"{diff} --concurrency=16", exits=1, says="+  ver")


def nearby(bench: Bench) -> None:
    prepare(bench, "objects")
    prepare_terraform(bench, "objects")
    apply, plan = (
        "migrate apply objects.yaml --yes",
        "migrate plan objects.yaml --detailed-exitcode",
    )
    rollback, terraform = "migrate rollback objects.yaml --yes", "terraform -chdir=terraform"
    for _ in range(bench.runs):
        bench.time("apply, creating", apply)
        expect(bench, "objects", "old", COUNT)
        bench.time("plan, no change", plan)
        bench.time("rollback, deleting", rollback)
        expect(bench, "objects", "old", 0)
        bench.run(apply)
        bench.time("plan, all changed", f"{plan} --var file=new.yaml", exits=2)
        bench.time("apply, updating", f"{apply} --var file=new.yaml")
        expect(bench, "objects", "new", COUNT)
        bench.time("rollback, restoring", rollback)
        expect(bench, "objects", "old", COUNT)
        clear(bench, "objects")

        bench.time("kubectl apply, creating", "kubectl apply --server-side -f old.yaml")
        time_diffs(bench, "kubectl diff")
        bench.time("kubectl apply, updating", "kubectl apply --server-side -f new.yaml")
        clear(bench, "objects")

        bench.time("terraform apply", f"{terraform} apply -auto-approve", says=f"{COUNT} added")
        bench.time("terraform plan", f"{terraform} plan -detailed-exitcode")
        clear(bench, "objects")
        Path("terraform/terraform.tfstate").unlink()
    bench.ratio("plan, all changed", "kubectl diff", 0.25)
    bench.ratio("plan, no change", "terraform plan", 0.1)
    bench.ratio("apply, creating", "kubectl apply, creating", 0.75)
    bench.ratio("apply, updating", "kubectl apply, updating", 0.75)
    bench.ratio("apply, creating", "terraform apply", 0.2)
    bench.ratio("rollback, deleting", "apply, creating", 1.5)
    bench.ratio("rollback, restoring", "apply, updating", 1.5)


def far_away(bench: Bench) -> None:
    prepare(bench, "latency")
    far = f"--kubeconfig '{bench.cluster.kubeconfig(delay.start(bench.cluster.port, 0.030))}'"
    bench.run(f"kubectl {far} api-resources")
    for _ in range(bench.runs):
        bench.time("apply at 30 ms", f"migrate apply objects.yaml --yes {far}")
        expect(bench, "latency", "old", COUNT)
        plan = f"migrate plan objects.yaml --detailed-exitcode --var file=new.yaml {far}"
        bench.time("plan at 30 ms", plan, exits=2)
        clear(bench, "latency")

        bench.time("kubectl apply at 30 ms", f"kubectl apply --server-side -f old.yaml {far}")
        time_diffs(bench, "kubectl diff at 30 ms", far)
        clear(bench, "latency")
    bench.ratio("plan at 30 ms", "kubectl diff at 30 ms", 0.2)
    bench.ratio("apply at 30 ms", "kubectl apply at 30 ms", 0.2)
