"""Scanning 1,000 Deployments with 5,000 pods. Filling the cluster takes some minutes."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .bench import Bench
from .cluster import Manifest

WORKLOADS, REPLICAS, NAMESPACES, BATCH = 1000, 5, 20, 50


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


def create(objects: list[Manifest]) -> None:
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}).encode()
    command = ["kubectl", "create", "--save-config", "--validate=false", "-f", "-"]
    subprocess.run(command, input=listed, stdout=subprocess.DEVNULL, check=True)


def await_ready(count: int) -> None:
    for _ in range(120):
        rows = subprocess.check_output(["kubectl", "get", "deployments", "-A"], text=True)
        ready = rows.count(f" {REPLICAS}/{REPLICAS} ")
        if ready == count:
            print(f"{ready} of {WORKLOADS} Deployments are ready", file=sys.stderr)
            return
        time.sleep(1)
    sys.exit(f"only {ready} of {count} Deployments became ready")


def fill() -> None:
    """In batches, since the stand-in for kubelets stalls if it falls far behind its watch."""
    names = [f"team-{number}" for number in range(NAMESPACES)]
    create([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in names])
    for start in range(0, WORKLOADS, BATCH):
        create([each for number in range(start, start + BATCH) for each in application(number)])
        await_ready(start + BATCH)


def measure(bench: Bench) -> None:
    fill()
    for _ in range(bench.runs):
        bench.time("scan", "migrate scan -o json")
        if len(json.loads(Path("out").read_text())["components"]) != WORKLOADS:
            sys.exit("the scan did not see every workload")
    bench.goal("MiB of scan", bench.median("scan", "mib"), 150)
