"""Fills the cluster as years of use would have."""

from .cluster import Cluster, Manifest, await_that, collection, in_parallel
from .shapes import as_applied, definition, path

PODS_AT_ONCE = 250


def await_definitions(cluster: Cluster) -> None:
    def is_established(each: Manifest) -> bool:
        conditions = each["status"].get("conditions") or []
        return any((it["type"], it["status"]) == ("Established", "True") for it in conditions)

    url = collection("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    await_that("the CRDs are established", lambda: all(map(is_established, cluster.items(url))))


def add_definitions(cluster: Cluster, count: int) -> None:
    """Ten kinds to an API group. One in five is cluster-wide, and none has objects."""
    field = {"type": "string", "description": "What this setting does, at the usual length. " * 3}
    spec = {"type": "object", "properties": {f"field{n}": field for n in range(20)}}
    schema = {"type": "object", "properties": {"spec": spec}}
    kinds = [(f"operator{n // 10}.example.test", f"Thing{n}") for n in range(count)]
    cluster.add(
        definition(group, kind, "Namespaced" if n % 5 else "Cluster", schema)
        for n, (group, kind) in enumerate(kinds)
    )
    await_definitions(cluster)
    # The server sets a kind's storage up at its first request, which must not be a timed one.
    in_parallel(
        lambda url: cluster.send("GET", url),
        [f"{collection(f'{g}/v1', k)}?limit=1" for g, k in kinds],
    )


def has_rolled_out(deployment: Manifest) -> bool:
    status, wanted = deployment["status"], deployment["spec"]["replicas"]
    counts = [status.get(each, 0) for each in ["replicas", "updatedReplicas", "readyReplicas"]]
    is_seen: bool = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return is_seen and counts == [wanted] * 3


def await_rollouts(cluster: Cluster, namespace: str | None) -> None:
    url = path("Deployment", namespace)
    await_that("all pods are ready", lambda: all(map(has_rolled_out, cluster.items(url))))


def install(cluster: Cluster, objects: list[Manifest], namespace: str | None = None) -> None:
    """Creates objects as `kubectl apply` does, and waits for their pods."""
    objects = list(map(as_applied, objects))
    cluster.add(each for each in objects if each["kind"] != "Deployment")
    deployments = [each for each in objects if each["kind"] == "Deployment"]
    # The stand-in for kubelets stalls if it falls far behind its watch.
    batch = PODS_AT_ONCE // max([1, *(each["spec"]["replicas"] for each in deployments)])
    for start in range(0, len(deployments), batch):
        cluster.add(deployments[start : start + batch])
        await_rollouts(cluster, namespace)
