"""Adds, cordons and removes the lab's Nodes."""

from collections.abc import Iterator
from contextlib import contextmanager

from .cluster import Cluster, Manifest, in_parallel

NODES, POOL = "/api/v1/nodes", {"pool": "old"}


def named(cluster: Cluster, selector: str = "") -> list[str]:
    return [each["metadata"]["name"] for each in cluster.items(f"{NODES}?labelSelector={selector}")]


def patch(cluster: Cluster, names: list[str], spec: Manifest) -> None:
    in_parallel(lambda name: cluster.send("PATCH", f"{NODES}/{name}", {"spec": spec}), names)


@contextmanager
def cordoned(cluster: Cluster, names: list[str]) -> Iterator[None]:
    patch(cluster, names, {"unschedulable": True})
    yield
    patch(cluster, names, {"unschedulable": None})


def node(name: str) -> Manifest:
    room = {"cpu": "8", "memory": "32Gi", "pods": "110"}
    labels = POOL | {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}
    ready = {"type": "Ready", "status": "True"}
    status = {"capacity": room, "allocatable": room, "conditions": [ready]}
    return {"metadata": {"name": name, "labels": labels}, "status": status}


@contextmanager
def pool(cluster: Cluster, count: int) -> Iterator[list[str]]:
    names = [f"old-{number}" for number in range(count)]
    cluster.create(NODES, map(node, names))
    # Admission adds a `not-ready` taint, and the lab has no controller to lift it.
    patch(cluster, names, {"taints": None})
    yield names
    in_parallel(lambda name: cluster.send("DELETE", f"{NODES}/{name}"), names)
