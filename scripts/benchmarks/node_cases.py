"""Cases for the steps that work node by node."""

from collections.abc import Iterator
from contextlib import contextmanager

from . import nodes, shapes
from .trial import Trial

REPLICAS, PODS_ON_A_NODE = 5, 30


def pods_on(trial: Trial, names: list[str]) -> int:
    return trial.count("Pod", lambda pod: pod["spec"].get("nodeName") in names)


def install_pods(trial: Trial, avoided: list[str]) -> None:
    """The size counts pods here, and is rounded up to whole Deployments."""
    with nodes.cordoned(trial.cluster, avoided):
        names = trial.names[::REPLICAS]
        trial.install(
            it for name in names for it in shapes.workload(name, trial.namespace, REPLICAS)
        )


@contextmanager
def full_pool(trial: Trial) -> Iterator[list[str]]:
    others = nodes.named(trial.cluster)
    with nodes.pool(trial.cluster, max(trial.size // PODS_ON_A_NODE, 1)) as names:
        install_pods(trial, others)
        trial.write_plan({"id": "empty", "drain": {"selector": "pool=old"}})
        yield names
        trial.clear()


def drain_preview(trial: Trial) -> None:
    with full_pool(trial) as names:
        before = pods_on(trial, names)
        trial.preview()
        trial.expect(pods_on(trial, names), before, "after the preview")


def drain(trial: Trial) -> None:
    cordoned = f"{nodes.NODES}?fieldSelector=spec.unschedulable%3Dtrue"
    with full_pool(trial) as names:
        trial.total = len(names)
        trial.cycle(lambda: len(trial.cluster.items(cordoned)))
        trial.expect(pods_on(trial, names), 0, "on the drained nodes")


def probe(trial: Trial) -> None:
    """A probe leaves nothing to roll back."""
    pods = {"image": "example.test/tools:1.0", "command": ["true"], "namespace": trial.namespace}
    trial.write_plan({"id": "try", "probe": pods | {"everyNode": True, "nodeSelector": nodes.POOL}})
    with nodes.pool(trial.cluster, trial.size):
        trial.preview(changes=False)
        trial.time("apply", "apply plan.yaml --yes", says=f"{trial.size} ")
        trial.expect(trial.cluster.items(shapes.path("Pod", trial.namespace)), [], "afterwards")
