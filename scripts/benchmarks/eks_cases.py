"""Cases for the steps that are particular to EKS."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from . import account, nodes, shapes
from .cluster import Manifest, await_that
from .filling import install
from .node_cases import install_pods, pods_on
from .trial import Trial

SYSTEM, CONTROLLER = "kube-system", "aws-load-balancer-controller"
AWS_AUTH = f"{shapes.path('ConfigMap', SYSTEM)}/aws-auth"
GROUP = "eks.amazonaws.com/nodegroup"
SPOT_TYPES = ["m5.large", "m5a.large", "m6i.large"]


def write_plan(trial: Trial, kind: str, accept: Sequence[str] = (), /, **fields: object) -> None:
    trial.bench.use_aws()
    trial.write_plan({"id": "it", kind: fields}, cluster={"eks": "lab"}, accept=accept)


def mapping(role: str) -> Manifest:
    return {"rolearn": f"{account.ROLES}/{role}", "username": role, "groups": ["developers"]}


@contextmanager
def mapped(trial: Trial, roles: list[str]) -> Iterator[None]:
    entry = "- rolearn: {rolearn}\n  username: {username}\n  groups: {groups}\n"
    data = {"mapRoles": "".join(entry.format(**mapping(role)) for role in roles)}
    trial.cluster.add([shapes.manifest("ConfigMap", "aws-auth", SYSTEM, data=data)])
    yield
    trial.cluster.send("DELETE", AWS_AUTH)


def aws_auth(trial: Trial) -> None:
    def added() -> int:
        text: str = json.loads(trial.cluster.send("GET", AWS_AUTH))["data"]["mapRoles"]
        return text.count("role/new-")

    write_plan(trial, "awsAuth", mapRoles=[mapping(f"new-{name}") for name in trial.names])
    with mapped(trial, trial.names):
        trial.cycle(added)


def access_entries(trial: Trial) -> None:
    def entries() -> int:
        arns = account.listed("access-entries", "accessEntries")
        return sum(trial.namespace in arn for arn in arns)

    roles = [f"{trial.namespace}-{name}" for name in trial.names]
    for role in roles:
        account.add_role(role)
    write_plan(trial, "accessEntries", settle="1s")
    # The mode can be switched only once, so that is left out of every run's figures.
    with mapped(trial, []):
        trial.bench.run("migrate apply plan.yaml --yes --allow-irreversible it --state-dir switch")
    with mapped(trial, roles):
        trial.cycle(entries)


def addon_release(trial: Trial) -> None:
    """The lab has one add-on, so what grows is the cluster around it."""
    trial.install(trial.each(shapes.workload))
    write_plan(trial, "addonRelease", addon="coredns")
    trial.total = 1
    trial.cycle(lambda: int("coredns" not in account.listed("addons", "addons")))


def replace_group(trial: Trial, kind: str, **fields: object) -> None:
    install_pods(trial, nodes.named(trial.cluster, f"!{GROUP}"))
    write_plan(trial, kind, nodegroup="general", newNodegroup="next", **fields)
    trial.total = trial.count("Pod")
    trial.cycle(lambda: pods_on(trial, nodes.named(trial.cluster, f"{GROUP}%3Dnext")))


def nodegroup_replace(trial: Trial) -> None:
    replace_group(trial, "nodegroupReplace", instanceTypes=["m5.xlarge"])


def spot_conversion(trial: Trial) -> None:
    replace_group(trial, "spotConversion", instanceTypes=SPOT_TYPES)


def spot_in_place(trial: Trial) -> None:
    install_pods(trial, nodes.named(trial.cluster, GROUP))
    accept = ["spot.no-termination-handler"]
    write_plan(
        trial, "spotConversion", accept, autoScalingGroup="workers", instanceTypes=SPOT_TYPES
    )
    trial.total = 1
    trial.cycle(lambda: int(account.has_spot_policy("workers")))


def install_ingresses(trial: Trial) -> None:
    trial.install(trial.each(lambda *place: [shapes.service(*place), shapes.ingress(*place)]))


def ingress_class(trial: Trial) -> None:
    install_ingresses(trial)
    write_plan(trial, "ingressClass", **trial.everything)
    trial.cycle(lambda: trial.count("Ingress", lambda it: it["spec"].get("ingressClassName")))


@contextmanager
def controller(trial: Trial) -> Iterator[None]:
    """The lab's stand-in works while this Deployment has a ready pod."""
    deployment = next(
        it for it in shapes.workload(CONTROLLER, SYSTEM) if it["kind"] == "Deployment"
    )
    image = f"example.test/{CONTROLLER}:v2.13.4"
    container = {"name": CONTROLLER, "image": image, "args": ["--cluster-name=lab"]}
    deployment["spec"]["template"]["spec"] = {"containers": [container]}
    install(trial.cluster, [deployment], SYSTEM)
    yield
    trial.clear()
    await_that("the Ingresses have gone", lambda: not trial.items("Ingress"))
    trial.cluster.send("DELETE", f"{shapes.path('Deployment', SYSTEM)}/{CONTROLLER}")


def ingress_teardown(trial: Trial) -> None:
    def have_addresses() -> bool:
        return all(it["status"]["loadBalancer"] for it in trial.items("Ingress"))

    with controller(trial):
        install_ingresses(trial)
        await_that("the Ingresses have addresses", have_addresses)
        write_plan(trial, "ingressTeardown", **trial.everything)
        trial.cycle(lambda: trial.size - trial.count("Ingress"), flags="--allow-irreversible it")
