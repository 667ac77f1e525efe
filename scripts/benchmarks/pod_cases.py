"""Cases for the steps that restart pods, and for the scan of them."""

from . import shapes
from .cluster import Manifest
from .scan import expect_components
from .trial import Trial


def has_checksum(deployment: Manifest) -> bool:
    return "checksum/migrate" in deployment["spec"]["template"]["metadata"].get("annotations", {})


def roll(trial: Trial, choice: Manifest) -> None:
    trial.install(trial.each(shapes.workload))
    trial.write_plan({"id": "roll", "timeout": "1h", "configRollout": choice})
    trial.cycle(lambda: trial.count("Deployment", has_checksum))


def rollout_named(trial: Trial) -> None:
    workloads = [f"deployment/{name}" for name in trial.names]
    roll(trial, {"namespace": trial.namespace, "workloads": workloads})


def rollout_selector(trial: Trial) -> None:
    roll(trial, trial.everything)


def scan_workloads(trial: Trial) -> None:
    trial.install(trial.each(shapes.application))
    trial.time("scan", "scan -o json")
    expect_components(trial.size)
