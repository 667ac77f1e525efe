"""Starts a lab for each chosen group, runs itself in there, and prints the group's tables."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from . import draft, growth, tables
from .bench import Bench
from .cluster import Cluster
from .groups import GROUPS, Growth, cases_of, choose


def arguments() -> argparse.Namespace:
    listed = [f"  {title:<10} {' '.join(cases_of(group))}" for title, group in GROUPS.items()]
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        epilog="\n".join(["groups, and their cases:", *listed, "", f"draft: {draft.__doc__}"]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--runs", type=int, default=5, help="how many runs each median is of")
    parser.add_argument("--scale", type=float, default=1, help="a factor for the sizes of cases")
    parser.add_argument("--crds", type=int, default=300, help="how many CRDs the cases run beside")
    parser.add_argument("names", nargs="*", help="groups or cases; by default all")
    args = parser.parse_args()
    args.names = args.names or [
        name for name in GROUPS if name != "draft" or draft.VARIABLE in os.environ
    ]
    for name in args.names:
        if not choose([name]):
            parser.error(f"there is no group or case {name}")
    if "LAB" in os.environ and len(choose(args.names)) > 1:
        parser.error("inside a lab, it runs one group")
    return args


def start_lab(title: str, names: list[str], args: argparse.Namespace) -> None:
    print(f"measuring {title}", file=sys.stderr)
    options = [f"--{name}={value}" for name, value in vars(args).items() if name != "names"]
    suite = [sys.executable, "-B", "-m", "benchmarks", *options, *names]
    if subprocess.run(["lab", *GROUPS[title].lab, *suite], check=False).returncode:
        sys.exit(f"the group {title} failed")


def measure(title: str, names: list[str], args: argparse.Namespace) -> None:
    folder = Path(os.environ["LAB"]) / "bench"
    folder.mkdir()
    os.chdir(folder)
    bench, group = Bench(Cluster(), max(args.runs, 1)), GROUPS[title]
    if isinstance(group, Growth):
        cases = [case for case in group.cases if title in names or case.name in names]
        figures = growth.measure(bench, cases, args.scale, args.crds)
    else:
        group.measure(bench)
        figures = tables.comparison(bench)
    print(f"## {title}\n\n{figures}\n")


def main() -> None:
    args = arguments()
    run = measure if "LAB" in os.environ else start_lab
    for title, names in choose(args.names).items():
        run(title, names, args)


main()
