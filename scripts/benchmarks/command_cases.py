"""Cases for gates and programs, and for the commands that work on a plan or on its state."""

import os
from pathlib import Path

from .fixtures import config_maps, write_objects
from .object_cases import is_new, write_manifest
from .trial import Trial


def exec_each(trial: Trial) -> None:
    file = "{{ item }}.done"
    run = {"command": ["touch", file], "unless": ["test", "-e", file], "undo": ["rm", "-f", file]}
    trial.write_plan({"id": "each", "forEach": trial.names, "exec": run})
    trial.cycle(lambda: len(list(Path().glob("*.done"))))


def approval(trial: Trial) -> None:
    write_objects("objects.yaml", config_maps(trial.namespace, "new", trial.size))
    behind = {"id": "all", "needs": ["gate"], "manifest": {"files": ["objects.yaml"]}}
    trial.write_plan({"id": "gate", "approval": {"message": "Read the preview."}}, behind)
    trial.time("apply, up to the gate", "apply plan.yaml --yes", exits=3)
    trial.time("approve", "approve plan.yaml gate")
    trial.cycle(lambda: trial.count("ConfigMap"), ", approved")


def time_state_commands(trial: Trial) -> None:
    trial.bench.use_aws()
    for command in ["status", "history", "report"]:
        trial.time(command, command, says=trial.namespace)
    trial.time("status of the plan", f"status {trial.namespace}", says=trial.namespace)
    url = f"{os.environ['LAB_STATE']}/{trial.namespace}"
    trial.time("move-state, to a bucket", f"move-state state {url}")
    trial.time("move-state, back", f"move-state {url} state")
    trial.time("prune", "prune --keep 1")
    trial.bench.run("migrate status", says=trial.namespace)


def long_plan(trial: Trial) -> None:
    """Each step writes one object, and needs one earlier step."""
    trial.write_plan(
        *(
            {"id": f"s{n}", "needs": [f"s{n // 2}"] if n else [], "manifest": {"objects": [each]}}
            for n, each in enumerate(config_maps(trial.namespace, "new", trial.size))
        )
    )
    trial.time("validate", "validate plan.yaml")
    trial.time("graph", "graph plan.yaml", says=f"s{trial.size - 1}")
    trial.time("job", "job plan.yaml --state s3://bench/job", says="kind: Job")
    trial.apply(lambda: trial.count("ConfigMap"))
    time_state_commands(trial)
    trial.roll_back(lambda: trial.count("ConfigMap"))


def many_runs(trial: Trial) -> None:
    for version in [*trial.names[1:], "new"]:
        write_manifest(trial, config_maps(trial.namespace, version, 1))
        trial.bench.run("migrate apply plan.yaml --yes")
    trial.expect(trial.count("ConfigMap", is_new), 1, "after the runs")
    time_state_commands(trial)
