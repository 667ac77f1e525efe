"""What can be measured, and the lab that each group needs."""

from collections.abc import Callable
from typing import NamedTuple

from . import (
    adoption,
    backup_cases,
    backups,
    bucket,
    command_cases,
    draft,
    eks_cases,
    node_cases,
    object_cases,
    objects,
    pod_cases,
    release_cases,
    scale,
    scan,
    terraform,
)
from .bench import Bench
from .trial import Case

# The stand-in for kubelets takes processor time, so only groups with pods have it.
BARE, PODS, AWS = ["--bare"], list[str](), ["--aws"]
APPLICATIONS = "applications of eight objects"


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
            Case(object_cases.manifest, 10, APPLICATIONS),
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
            Case(pod_cases.scan_workloads, 20, APPLICATIONS),
        ],
    ),
    "bulk": Growth(
        BARE,
        [
            Case(object_cases.configmaps, 1000, "ConfigMaps"),
            Case(object_cases.namespaces, 100, "namespaces with one object each"),
        ],
    ),
    "drains": Growth(
        PODS,
        [
            Case(node_cases.probe, 5, "nodes"),
            Case(node_cases.drain, 15, "pods"),
            Case(node_cases.drain_preview, 300, "pods"),
        ],
    ),
    "releases": Growth(
        ["--flux"],
        [
            Case(release_cases.helm_adopt, 3, APPLICATIONS),
            Case(release_cases.argocd_handover, 2, APPLICATIONS),
            Case(release_cases.flux_handover, 2, APPLICATIONS),
        ],
    ),
    "commands": Growth(
        ["--bucket", *BARE],
        [
            Case(command_cases.exec_each, 20, "programs"),
            Case(command_cases.approval, 100, "ConfigMaps behind the gate"),
            Case(command_cases.long_plan, 50, "steps"),
            Case(command_cases.many_runs, 20, "runs"),
        ],
    ),
    "eks": Growth(
        AWS,
        [
            Case(eks_cases.aws_auth, 50, "roles added to as many"),
            Case(eks_cases.access_entries, 10, "roles"),
            Case(eks_cases.addon_release, 5, "Deployments beside the add-on"),
            Case(eks_cases.nodegroup_replace, 10, "pods"),
            Case(eks_cases.spot_conversion, 10, "pods"),
            Case(eks_cases.spot_in_place, 10, "pods"),
            Case(eks_cases.ingress_teardown, 2, "Ingresses"),
            Case(eks_cases.ingress_class, 20, "Ingresses"),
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
    "draft": Comparison(BARE, draft.measure),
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
