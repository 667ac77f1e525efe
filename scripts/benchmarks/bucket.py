"""State in a bucket that is 30 ms away, beside state on disk."""

import os
import shutil
from urllib.parse import urlsplit

from . import delay
from .bench import Bench
from .fixtures import COUNT, clear, write_plan
from .objects import expect, prepare
from .scale import EARLIER_RUNS, setting


def measure(bench: Bench) -> None:
    port = urlsplit(os.environ["AWS_ENDPOINT_URL_S3"]).port or 0
    bench.use_aws()
    bench.environment["AWS_ENDPOINT_URL_S3"] = f"http://127.0.0.1:{delay.start(port, 0.030)}"
    objects(bench, os.environ["LAB_STATE"])
    history(bench, os.environ["LAB_STATE"] + "/history")


def objects(bench: Bench, url: str) -> None:
    prepare(bench, "bucket")
    for run in range(bench.runs):
        for place, flag in [("on disk", ""), ("in a bucket", f"--state {url}/{run}")]:
            apply = f"migrate apply objects.yaml --yes {flag}"
            bench.time(f"creating, state {place}", apply)
            bench.time(f"updating, state {place}", f"{apply} --var file=new.yaml")
            expect(bench, "bucket", "new", COUNT)
            bench.time(f"restoring, state {place}", f"migrate rollback objects.yaml --yes {flag}")
            expect(bench, "bucket", "old", COUNT)
            clear(bench, "bucket")
    for work in ["creating", "updating", "restoring"]:
        bench.ratio(f"{work}, state in a bucket", f"{work}, state on disk")


def history(bench: Bench, url: str) -> None:
    """The earlier runs are made on disk and moved, and the latest is made in the bucket."""
    write_plan("aged", [setting("aged", "run {{ vars.run }}")], vars={"run": ""})
    for run in range(EARLIER_RUNS - 1):
        bench.run(f"migrate apply aged.yaml --yes --state-dir aged --var run={run}")
    bench.run(f"migrate move-state aged {url}")
    bench.run(f"migrate apply aged.yaml --yes --state {url} --var run=last")
    for _ in range(bench.runs):
        shutil.rmtree("state")
        before = delay.Entrance.requests
        name = f"status on a new machine, after {EARLIER_RUNS:,} runs"
        bench.time(name, f"migrate status --state {url}", says=str(EARLIER_RUNS))
    bench.notes.append(f"Requests to the bucket of {name}: {delay.Entrance.requests - before}.")
