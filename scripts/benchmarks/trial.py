"""One run of a case at one size, in a namespace and a folder of its own."""

import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from . import filling
from .bench import Bench
from .cluster import Manifest, await_that
from .fixtures import MINE, write_plan
from .shapes import VERSIONS, path
from .tables import at_size

# How many of a case's things are as its plan wants them.
Progress = Callable[[], int]


class Trial:
    def __init__(self, bench: Bench, case: str, size: int, run: int) -> None:
        self.bench, self.cluster, self.case, self.size = bench, bench.cluster, case, size
        self.namespace = f"{case}-{size}-{run}"
        self.names = [f"app-{number}" for number in range(size)]
        self.everything = {"namespace": self.namespace, "selector": "app=bench"}
        # What its progress counts once the plan has run.
        self.total = size
        self.works: list[str] = []

    def each(self, shape: Callable[[str, str], list[Manifest]]) -> list[Manifest]:
        return [part for name in self.names for part in shape(name, self.namespace)]

    def install(self, objects: Iterable[Manifest]) -> None:
        filling.install(self.cluster, list(objects), self.namespace)

    def await_rollouts(self) -> None:
        filling.await_rollouts(self.cluster, self.namespace)

    def items(self, kind: str) -> list[Manifest]:
        return self.cluster.items(f"{path(kind, self.namespace)}?{MINE}")

    def count(self, kind: str, fits: Callable[[Manifest], object] = bool) -> int:
        return sum(1 for each in self.items(kind) if fits(each))

    def expect(self, found: object, wanted: object, when: str) -> None:
        if found != wanted:
            sys.exit(f"{self.namespace}: found {found} in place of {wanted}, {when}")

    def write_plan(self, *steps: Manifest, **header: object) -> None:
        write_plan("plan", list(steps), **header | {"name": self.namespace})

    def time(self, work: str, arguments: str, exits: int = 0, says: str = "") -> None:
        self.works.append(f"{self.case}: {work}")
        self.bench.time(at_size(self.works[-1], self.size), f"migrate {arguments}", exits, says)

    def preview(self, detail: str = "", changes: bool = True) -> None:
        self.time(f"plan{detail}", "plan plan.yaml --detailed-exitcode", exits=2 if changes else 0)

    def apply(self, progress: Progress, detail: str = "", flags: str = "") -> None:
        self.preview(detail)
        self.expect(progress(), 0, "after the preview")
        self.time(f"apply{detail}", f"apply plan.yaml --yes {flags}")
        self.expect(progress(), self.total, "after the run")

    def roll_back(self, progress: Progress, detail: str = "", flags: str = "") -> None:
        self.time(f"rollback{detail}", f"rollback plan.yaml --yes {flags}")
        self.expect(progress(), 0, "after the rollback")

    def cycle(self, progress: Progress, detail: str = "", flags: str = "") -> None:
        """Times the plan's preview, run and rollback, and checks the cluster after each."""
        self.apply(progress, detail, flags)
        self.roll_back(progress, detail, flags)

    def clear(self) -> None:
        """The namespace stays, since its deletion would keep the server busy with every kind."""
        for kind in VERSIONS:
            self.cluster.send("DELETE", f"{path(kind, self.namespace)}?gracePeriodSeconds=0")
        await_that("the pods have gone", lambda: not self.items("Pod"))


class Case(NamedTuple):
    work: Callable[[Trial], None]
    size: int
    unit: str

    @property
    def name(self) -> str:
        return self.work.__name__.replace("_", "-")
