"""Cases for saving objects, checking them against their backup, and putting them back."""

import re
from pathlib import Path

from . import shapes
from .cluster import Manifest
from .object_cases import install_config_maps
from .trial import Trial


def saving(trial: Trial, *resources: str) -> Manifest:
    return {"id": "save", "backup": {"resources": resources, **trial.everything}}


def backup_folder() -> Path:
    return next(Path("state/backups").glob("*/run-*/save"))


def back_up(trial: Trial, resource: str) -> Path:
    trial.write_plan(saving(trial, resource))
    trial.bench.run("migrate apply plan.yaml --yes", says=f"{trial.size} object")
    return backup_folder()


def backup_verify(trial: Trial) -> None:
    """Half of the objects are Secrets, which are encrypted."""
    kinds = ["ConfigMap", "Secret"]
    trial.install(each for each in trial.each(shapes.workload) if each["kind"] in kinds)
    verify = {"id": "verify", "needs": ["save"], "verifyBackup": {"backup": "save"}}
    trial.write_plan(saving(trial, "configmaps", "secrets"), verify)
    trial.preview(changes=False)
    trial.time("apply", "apply plan.yaml --yes", says=f"{2 * trial.size} objects")
    trial.time("decrypt", f"decrypt {next(backup_folder().glob('secrets*'))}")
    trial.expect(Path("out").read_text().count("--- # uid"), trial.size, "in the decrypted file")


def restore_services(trial: Trial) -> None:
    trial.install(shapes.service(name, trial.namespace) for name in trial.names)
    folder = back_up(trial, "services")
    trial.clear()
    trial.time("restore --dry-run", f"restore {folder} --dry-run")
    trial.expect(trial.count("Service"), 0, "after the preview")
    trial.time("restore", f"restore {folder} --yes")
    trial.expect(trial.count("Service"), trial.size, "after the restore")
    name = re.findall(r"restore-[0-9a-f]{6,}", Path("out").read_text())[0]
    trial.time("rollback", f"rollback {name} --yes")
    trial.expect(trial.count("Service"), 0, "after the rollback")


def restore_nothing(trial: Trial) -> None:
    install_config_maps(trial)
    folder, before = back_up(trial, "configmaps"), trial.items("ConfigMap")
    trial.time("restore", f"restore {folder} --yes")
    trial.expect(trial.items("ConfigMap") == before, True, "on whether all is unchanged")
