"""What can be measured, and the lab that each group needs."""

from collections.abc import Callable
from typing import NamedTuple

from . import (
    adoption,
    backup_cases,
    backups,
    bucket,
    object_cases,
    objects,
    pod_cases,
    scale,
    scan,
    terraform,
)
from .bench import Bench
from .trial import Case

# The stand-in for kubelets takes processor time, so only groups with pods have it.
BARE, PODS, AWS = ["--bare"], list[str](), ["--aws"]


class Comparison(NamedTuple):
    lab: list[str]
    measure: Callable[[Bench], None]


class Growth(NamedTuple):
    lab: list[str]
    cases: list[Case]


GROUPS: dict[str, Comparison | Growth] = {
    "growth": Growth(
        PODS,
        [
            Case(object_cases.manifest, 10, "applications of eight objects"),
            Case(object_cases.keys, 1000, "keys of one ConfigMap"),
            Case(backup_cases.restore_services, 30, "Services"),
            Case(backup_cases.restore_nothing, 300, "ConfigMaps"),
            Case(object_cases.delete_each, 20, "ConfigMaps"),
            Case(object_cases.delete_selector, 10, "Deployments"),
            Case(object_cases.patch_each, 50, "ConfigMaps"),
            Case(backup_cases.backup_verify, 200, "pairs of a ConfigMap and a Secret"),
        ],
    ),
    "rollouts": Growth(
        PODS,
        [
            Case(pod_cases.rollout_named, 30, "Deployments"),
            Case(pod_cases.rollout_selector, 30, "Deployments"),
            Case(object_cases.wait, 10, "Deployments"),
        ],
    ),
    "bulk": Growth(
        BARE,
        [
            Case(object_cases.configmaps, 1000, "ConfigMaps"),
            Case(object_cases.namespaces, 100, "namespaces with one object each"),
        ],
    ),
    "objects": Comparison(BARE, objects.nearby),
    "latency": Comparison(BARE, objects.far_away),
    "terraform": Comparison(BARE, terraform.measure),
    "adoption": Comparison(BARE, adoption.measure),
    "steps": Comparison(BARE, scale.steps),
    "history": Comparison(BARE, scale.history),
    "bucket": Comparison(["--bucket", *BARE], bucket.measure),
    "backup": Comparison(BARE, backups.measure),
    "scan": Comparison(PODS, scan.measure),
}


def cases_of(group: Comparison | Growth) -> list[str]:
    return [case.name for case in group.cases] if isinstance(group, Growth) else []


def choose(names: list[str]) -> dict[str, list[str]]:
    """Sorts the names of groups and cases by the group that they belong to."""
    chosen = {
        title: [name for name in names if name in [title, *cases_of(group)]]
        for title, group in GROUPS.items()
    }
    return {title: names for title, names in chosen.items() if names}
