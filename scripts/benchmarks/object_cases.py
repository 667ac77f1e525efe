"""Cases for the steps that write, delete and wait for plain objects."""

from collections.abc import Callable

from . import shapes
from .cluster import Manifest, await_that
from .fixtures import MINE, config_maps, write_objects
from .trial import Progress, Trial


def is_new(config_map: Manifest) -> bool:
    return bool(config_map["data"]["version"] == "new")


def write_manifest(trial: Trial, objects: list[Manifest]) -> None:
    write_objects("objects.yaml", objects)
    trial.write_plan({"id": "all", "manifest": {"files": ["objects.yaml"]}})


def create_and_update(
    trial: Trial, objects: Callable[[str], list[Manifest]], made: Progress, updated: Progress
) -> None:
    write_manifest(trial, objects("old"))
    trial.apply(made, ", creating")
    trial.await_rollouts()
    trial.preview(", no change", changes=False)
    write_manifest(trial, objects("new"))
    trial.apply(updated, ", updating")
    trial.await_rollouts()
    trial.roll_back(updated, ", restoring")
    trial.roll_back(made, ", deleting", "--run 1")


def manifest(trial: Trial) -> None:
    def runs_new_image(deployment: Manifest) -> bool:
        return bool(
            deployment["spec"]["template"]["spec"]["containers"][0]["image"].endswith("new")
        )

    create_and_update(
        trial,
        lambda version: trial.each(lambda name, place: shapes.application(name, place, version)),
        lambda: trial.count("Deployment"),
        lambda: trial.count("Deployment", runs_new_image),
    )


def configmaps(trial: Trial) -> None:
    create_and_update(
        trial,
        lambda version: config_maps(trial.namespace, version, trial.size),
        lambda: trial.count("ConfigMap"),
        lambda: trial.count("ConfigMap", is_new),
    )


def keys(trial: Trial) -> None:
    def settings(version: str) -> list[Manifest]:
        data = dict.fromkeys(trial.names, version)
        return [shapes.manifest("ConfigMap", "settings", trial.namespace, data=data)]

    trial.cluster.add(settings("old"))
    write_manifest(trial, settings("new"))
    trial.cycle(lambda: list(trial.items("ConfigMap")[0]["data"].values()).count("new"))


def namespaces(trial: Trial) -> None:
    """The namespaces stay for the next run, since deleting them would take long."""
    places = [f"tenant-{number}" for number in range(trial.size)]
    known = trial.cluster.namespaces()
    missing = [{"metadata": {"name": name}} for name in places if name not in known]
    trial.cluster.create("/api/v1/namespaces", missing)
    roots = f"{shapes.path('ConfigMap')}?fieldSelector=metadata.name%3Dkube-root-ca.crt"
    total = len(known) + len(missing)
    await_that("the namespaces are furnished", lambda: len(trial.cluster.items(roots)) == total)
    write_manifest(trial, [config_maps(place, "new", 1)[0] for place in places])
    trial.cycle(lambda: len(trial.cluster.items(f"{shapes.path('ConfigMap')}?{MINE}")))


def install_config_maps(trial: Trial) -> list[str]:
    objects = config_maps(trial.namespace, "old", trial.size)
    trial.install(objects)
    return [each["metadata"]["name"] for each in objects]


def for_each(trial: Trial, names: list[str], kind: str, **fields: object) -> None:
    target = {"name": "{{ item }}", "namespace": trial.namespace}
    trial.write_plan({"id": "each", "forEach": names, kind: target | fields})


def delete_each(trial: Trial) -> None:
    for_each(trial, install_config_maps(trial), "delete", resource="configmap")
    trial.cycle(lambda: trial.size - trial.count("ConfigMap"))


def delete_selector(trial: Trial) -> None:
    """A budget that is left with no pods would block the plan."""
    trial.install(it for it in trial.each(shapes.workload) if it["kind"] != "PodDisruptionBudget")
    trial.write_plan({"id": "all", "delete": {"resource": "deployment", **trial.everything}})
    trial.cycle(lambda: trial.size - trial.count("Deployment"))


def patch_each(trial: Trial) -> None:
    merge = {"data": {"version": "new"}}
    for_each(trial, install_config_maps(trial), "patch", resource="configmap", merge=merge)
    trial.cycle(lambda: trial.count("ConfigMap", is_new))


def wait(trial: Trial) -> None:
    """The waits follow a manifest, so they find rollouts that are under way."""
    write_objects("objects.yaml", trial.each(shapes.workload))
    rollout = {"resource": "deployment", "name": "{{ item }}", "namespace": trial.namespace}
    trial.write_plan(
        {"id": "all", "manifest": {"files": ["objects.yaml"]}},
        {
            "id": "each",
            "needs": ["all"],
            "forEach": trial.names,
            "wait": rollout | {"for": "rollout"},
        },
    )
    trial.cycle(lambda: trial.count("Deployment", lambda it: it["status"].get("readyReplicas")))
