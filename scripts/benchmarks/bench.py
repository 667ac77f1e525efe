"""Times commands, and compares their medians with goals."""

import os
import shlex
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Literal, NamedTuple

from .cluster import Cluster

LAUNCH = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launch.py"))]
Measure = Literal["seconds", "mib"]


class Sample(NamedTuple):
    seconds: float
    mib: float
    requests: int


class Bench:
    def __init__(self, cluster: Cluster, runs: int) -> None:
        self.cluster, self.runs = cluster, runs
        self.samples: dict[str, list[Sample]] = defaultdict(list)
        self.goals: list[str] = []
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": os.getcwd(),
            "KUBECONFIG": str(cluster.kubeconfig(cluster.port)),
            "AWS_EC2_METADATA_DISABLED": "true",
            "CHECKPOINT_DISABLE": "1",
        }

    def run(self, command: str, exits: int = 0, says: str = "") -> tuple[float, float]:
        """Seconds and MiB. A command that does not end as expected stops the benchmark."""
        with open("out", "w") as out, open("err", "w") as err:
            argv = [*LAUNCH, "usage", *shlex.split(command)]
            subprocess.run(argv, env=self.environment, stdout=out, stderr=err, check=True)
        code, seconds, kib = Path("usage").read_text().split()
        said = Path("out").read_text() + Path("err").read_text()
        if int(code) != exits or says not in said:
            sys.exit(f"`{command}` exited {code}; expected {exits} and `{says}`:\n{said[-2000:]}")
        return float(seconds), int(kib) / 1024

    def time(self, name: str, command: str, exits: int = 0, says: str = "") -> None:
        before = self.cluster.requests()
        seconds, mib = self.run(command, exits, says)
        requests = self.cluster.requests() - before
        print(f"  {name}: {seconds:.3f} s, {mib:.0f} MiB, {requests} requests", file=sys.stderr)
        self.samples[name].append(Sample(seconds, mib, requests))

    def median(self, name: str, measure: Measure) -> float:
        return statistics.median(float(getattr(each, measure)) for each in self.samples[name])

    def ratio(self, ours: str, theirs: str, most: float, measure: Measure = "seconds") -> None:
        what = "time" if measure == "seconds" else "memory"
        found = self.median(ours, measure) / self.median(theirs, measure)
        self.goal(f"{what} of {ours}, over {theirs}", found, most)

    def goal(self, what: str, found: float, most: float) -> None:
        self.goals.append(f"| {what} | {most} | {found:.2f} | {'yes' if found <= most else 'no'} |")

    def tables(self) -> str:
        rows = ["| work | seconds | least to most | MiB | requests |", "|---|--:|--:|--:|--:|"]
        for name, samples in self.samples.items():
            seconds, mib, requests = zip(*samples, strict=True)
            rows.append(
                f"| {name} | {statistics.median(seconds):.3g} "
                f"| {min(seconds):.3g} to {max(seconds):.3g} "
                f"| {statistics.median(mib):.0f} | {statistics.median_low(requests)} |"
            )
        heading = ["", "| goal | at most | measured | met |", "|---|--:|--:|---|"]
        return "\n".join(rows + heading + self.goals)
