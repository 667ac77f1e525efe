"""Runs cases at their usual size and at ten times that, in a cluster with many CRDs."""

import os
from pathlib import Path

from . import tables
from .bench import Bench
from .filling import add_definitions
from .trial import Case, Trial


def measure(bench: Bench, cases: list[Case], scale: float, definitions: int) -> str:
    add_definitions(bench.cluster, definitions)
    home = Path.cwd()
    works: dict[str, tables.Sizes] = {}
    for case in cases:
        usual = max(round(case.size * scale), 1)
        sizes = (usual, 10 * usual)
        for size in sizes:
            for run in range(bench.runs):
                trial = Trial(bench, case.name, size, run)
                (home / trial.namespace).mkdir()
                os.chdir(home / trial.namespace)
                bench.cluster.add_namespace(trial.namespace)
                case.work(trial)
                trial.clear()
                works |= dict.fromkeys(trial.works, sizes)
    units = "; ".join(f"`{case.name}`, {case.unit}" for case in cases)
    return f"{tables.growth(bench, works)}\n\nSizes count: {units}."
