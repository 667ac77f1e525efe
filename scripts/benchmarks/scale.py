"""How the cost grows with the size of a plan, and with the age of a state directory."""

import shutil

from .bench import Bench
from .cluster import Manifest
from .fixtures import write_plan

SIZES, EARLIER_RUNS = (1000, 10_000), 1000


def setting(name: str, value: str) -> Manifest:
    metadata = {"name": name, "namespace": "default"}
    objects = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"n": value}}
    ]
    return {"id": "s0", "manifest": {"objects": objects}}


def check(number: int) -> Manifest:
    """It needs one step nearby and one far back, and is over with one request."""
    needs = {f"s{number // 2}", f"s{max(number - 20, 0)}"}
    wait = {"resource": "configmap", "name": f"s{number}", "namespace": "default", "for": "deleted"}
    return {"id": f"s{number}", "needs": sorted(needs), "wait": wait}


def steps(bench: Bench) -> None:
    for size in SIZES:
        first = setting(f"steps-{size}", "run {{ vars.run }}")
        write_plan(f"steps-{size}", [first, *map(check, range(1, size))], vars={"run": 0})
    for run in range(bench.runs):
        for size in SIZES:
            shutil.rmtree("state", ignore_errors=True)
            bench.time(f"validate, {size:,} steps", f"migrate validate steps-{size}.yaml")
            apply = f"migrate apply steps-{size}.yaml --yes --var run={run}"
            bench.time(f"apply, {size:,} steps", apply, says="is done")
    for verb in ["validate", "apply"]:
        few, many = (f"{verb}, {size:,} steps" for size in SIZES)
        bench.ratio(many, few)
        bench.ratio(many, few, "mib")


def history(bench: Bench) -> None:
    """Each earlier run changed an object. The latest did too, and paused before a command."""
    pause = {"id": "last", "needs": ["s0"], "when": "{{ vars.pause }}"}
    pause_step: Manifest = pause | {"exec": {"command": ["true"], "always": True}}
    variables = {"run": "", "pause": False}
    write_plan("history", [setting("history", "run {{ vars.run }}"), pause_step], vars=variables)
    apply = "migrate apply history.yaml --yes"
    for run in range(EARLIER_RUNS):
        bench.run(f"{apply} --state-dir old --var run={run}")
    for run in range(bench.runs):
        bench.run(f"{apply} --state-dir new-{run}")
        for state, age in [(f"new-{run}", "one run"), ("old", f"{EARLIER_RUNS:,} runs")]:
            paused = f"{apply} --state-dir {state} --var run={state}-{run} --var pause=true"
            bench.run(paused, exits=3)
            bench.time(f"status after {age}", f"migrate status --state-dir {state}", says="paused")
            bench.time(f"resume after {age}", f"{paused} --allow-irreversible last")
    for verb in ["status", "resume"]:
        bench.ratio(f"{verb} after {EARLIER_RUNS:,} runs", f"{verb} after one run")
