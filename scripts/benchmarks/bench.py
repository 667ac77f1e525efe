"""Times commands, and keeps their figures."""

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
Measure = Literal["seconds", "processor", "mib", "requests"]


class Sample(NamedTuple):
    seconds: float
    processor: float
    mib: float
    requests: int


class Ratio(NamedTuple):
    ours: str
    theirs: str
    measure: Measure


class Bench:
    def __init__(self, cluster: Cluster, runs: int) -> None:
        self.cluster, self.runs = cluster, runs
        self.samples: dict[str, list[Sample]] = defaultdict(list)
        self.ratios: list[Ratio] = []
        self.notes: list[str] = []
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": os.getcwd(),
            "KUBECONFIG": str(cluster.kubeconfig(cluster.port)),
            "AWS_EC2_METADATA_DISABLED": "true",
            "CHECKPOINT_DISABLE": "1",
        }

    def run(self, command: str, exits: int = 0, says: str = "") -> Sample:
        """A command that does not end as expected stops the benchmark."""
        with open("out", "w") as out, open("err", "w") as err:
            argv = [*LAUNCH, "usage", *shlex.split(command)]
            subprocess.run(argv, env=self.environment, stdout=out, stderr=err, check=True)
        code, seconds, processor, kib = Path("usage").read_text().split()
        said = Path("out").read_text() + Path("err").read_text()
        if int(code) != exits or says not in said:
            sys.exit(f"`{command}` exited {code}; expected {exits} and `{says}`:\n{said[-2000:]}")
        return Sample(float(seconds), float(processor), int(kib) / 1024, requests=0)

    def time(self, name: str, command: str, exits: int = 0, says: str = "") -> None:
        before = self.cluster.requests()
        sample = self.run(command, exits, says)._replace(requests=self.cluster.requests() - before)
        self.samples[name].append(sample)
        figures = "{:.3f} s, {:.3f} s of processor, {:.0f} MiB, {} requests".format(*sample)
        print(f"  {name}: {figures}", file=sys.stderr)

    def median(self, name: str, measure: Measure) -> float:
        return statistics.median(float(getattr(each, measure)) for each in self.samples[name])

    def ratio(self, ours: str, theirs: str, measure: Measure = "seconds") -> None:
        self.ratios.append(Ratio(ours, theirs, measure))

    def use_aws(self) -> None:
        """Lets commands reach the lab's stand-ins for AWS."""
        self.environment |= {k: v for k, v in os.environ.items() if k.startswith("AWS_")}
