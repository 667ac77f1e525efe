"""Runs the chosen groups, and prints a table of figures and one of goals."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from . import adoption, backups, bucket, objects, scale, scan
from .bench import Bench
from .cluster import Cluster

GROUPS: dict[str, Callable[[Bench], None]] = {
    "objects": objects.nearby,
    "latency": objects.far_away,
    "adoption": adoption.measure,
    "steps": scale.steps,
    "history": scale.history,
    "bucket": bucket.measure,
    "backup": backups.measure,
    "scan": scan.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--runs", type=int, default=5, help="how many runs each median is of")
    parser.add_argument(
        "groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all but scan"
    )
    args = parser.parse_args()
    for unknown in set(args.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown}")
    if "LAB" not in os.environ:
        parser.error("it runs only in the lab; use scripts/bench")
    folder = Path(os.environ["LAB"]) / "bench"
    folder.mkdir()
    os.chdir(folder)
    bench = Bench(Cluster(), max(args.runs, 1))
    for name in args.groups or [name for name in GROUPS if name != "scan"]:
        print(f"measuring {name}", file=sys.stderr)
        GROUPS[name](bench)
    print(bench.tables())


main()
