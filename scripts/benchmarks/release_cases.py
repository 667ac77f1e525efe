"""Cases for adopting applications into Helm, and handing them on."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from . import shapes
from .fixtures import write_chart
from .trial import Progress, Trial


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def published_release(trial: Trial) -> Iterator[dict[str, str]]:
    """Installs a chart, and serves it on loopback. Gives the fields of a handover."""
    write_chart(trial.each(shapes.application))
    for command in ["package chart -d charts", "repo index charts"]:
        trial.bench.run(f"helm {command}")
    trial.bench.run(f"helm install {trial.namespace} ./chart -n {trial.namespace}")
    trial.await_rollouts()
    files = functools.partial(Files, directory=str(Path("charts").absolute()))
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        repo = f"http://127.0.0.1:{server.server_port}"
        yield {"release": trial.namespace, "namespace": trial.namespace, "repo": repo}
        server.shutdown()


def annotated(trial: Trial, key: str) -> Progress:
    return lambda: trial.count("Deployment", lambda it: key in it["metadata"]["annotations"])


def helm_adopt(trial: Trial) -> None:
    objects = trial.each(shapes.application)
    trial.install(objects)
    write_chart(objects)
    adopt = {"release": "many", "namespace": trial.namespace, "chart": "./chart"}
    trial.write_plan({"id": "adopt", "helmAdopt": adopt})
    trial.cycle(annotated(trial, "meta.helm.sh/release-name"))


def argocd_handover(trial: Trial) -> None:
    with published_release(trial) as release:
        trial.write_plan({"id": "hand-over", "argocdHandover": release})
        trial.cycle(annotated(trial, "argocd.argoproj.io/tracking-id"))


def flux_handover(trial: Trial) -> None:
    def labelled() -> int:
        key = "helm.toolkit.fluxcd.io/name"
        return trial.count("Deployment", lambda it: key in it["metadata"]["labels"])

    with published_release(trial) as release:
        trial.write_plan({"id": "hand-over", "fluxHandover": release})
        trial.cycle(labelled)
