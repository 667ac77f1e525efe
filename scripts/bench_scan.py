"""Fills the lab's cluster, and measures `migrate scan` on it. scripts/bench-scan runs this."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

WORKLOADS, REPLICAS, NAMESPACES, RUNS = 1000, 5, 20, 5
MOST_MIB = 150

Manifest = dict[str, object]


def manifest(api_version: str, kind: str, number: int, **fields: object) -> Manifest:
    metadata = {"name": f"app-{number}", "namespace": f"team-{number % NAMESPACES}"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def application(number: int) -> Iterator[Manifest]:
    """A Deployment of the usual size, with its settings and its budget."""
    name = f"app-{number}"
    labels = {"app": name, "team": f"team-{number % NAMESPACES}", "tier": "web", "version": "1"}
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    container = {
        "name": "app",
        "image": "example.test/app:1.0",
        "ports": [{"containerPort": 8080}],
        "env": [{"name": f"SETTING_{n}", "value": "x" * 30} for n in range(12)],
        "envFrom": [{"secretRef": {"name": name}}],
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
        "readinessProbe": probe,
        "livenessProbe": probe,
    }
    pod = {"containers": [container], "volumes": [{"name": "config", "configMap": {"name": name}}]}
    selector = {"matchLabels": {"app": name}}
    template = {"metadata": {"labels": labels}, "spec": pod}
    yield manifest("v1", "ConfigMap", number, data={"app.conf": "x" * 1000})
    yield manifest("v1", "Secret", number, stringData={"PASSWORD": "x" * 30})
    spec = {"replicas": REPLICAS, "selector": selector, "template": template}
    yield manifest("apps/v1", "Deployment", number, spec=spec)
    budget = {"maxUnavailable": 1, "selector": selector}
    yield manifest("policy/v1", "PodDisruptionBudget", number, spec=budget)


def fill() -> None:
    objects: list[Manifest] = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"team-{number}"}}
        for number in range(NAMESPACES)
    ]
    objects += [each for number in range(WORKLOADS) for each in application(number)]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}).encode()
    create = ["kubectl", "create", "--save-config", "--validate=false", "-f", "-"]
    subprocess.run(create, input=listed, stdout=subprocess.DEVNULL, check=True)
    while True:
        rows = subprocess.check_output(["kubectl", "get", "deployments", "-A"], text=True)
        ready = rows.count(f" {REPLICAS}/{REPLICAS} ")
        print(f"{ready} of {WORKLOADS} Deployments are ready", file=sys.stderr)
        if ready == WORKLOADS:
            return
        time.sleep(15)


def scan() -> tuple[float, float, int]:
    """Seconds, peak MiB and requests."""
    with tempfile.TemporaryFile("w+") as result, tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        child = subprocess.Popen(["migrate", "scan", "-o", "json", "-vv"], stdout=result, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - started
        result.seek(0)
        log.seek(0)
        if status != 0 or len(json.load(result)["components"]) != WORKLOADS:
            sys.exit(f"the scan did not see every workload:\n{log.read()}")
        return seconds, usage.ru_maxrss / 1024, sum("GET /" in line for line in log)


def main() -> None:
    fill()
    seconds, memory, requests = zip(*(scan() for _ in range(RUNS)), strict=True)
    print(f"{WORKLOADS} workloads and {WORKLOADS * REPLICAS} pods, {RUNS} runs")
    print(f"median {statistics.median(seconds):.1f} s, at most {max(memory):.0f} MiB", end=", ")
    print(f"{max(requests)} requests")
    if max(memory) >= MOST_MIB:
        sys.exit(f"that is not under {MOST_MIB} MiB")


if __name__ == "__main__":
    main()
