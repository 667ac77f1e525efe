"""Cases for adopting applications into Helm, and handing them on."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from . import shapes
from .filling import await_definitions
from .fixtures import write_chart
from .trial import Progress, Trial

FLUX_KINDS = [
    ("helm.toolkit.fluxcd.io", "v2", "HelmRelease", "helmreleases"),
    ("source.toolkit.fluxcd.io", "v1", "HelmRepository", "helmrepositories"),
]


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


def add_flux_kinds(trial: Trial) -> None:
    trial.cluster.add_namespace("flux-system")
    for group, version, kind, plural in FLUX_KINDS:
        made = shapes.definition(group, kind, "Namespaced", shapes.ANY_FIELDS)
        made["metadata"]["name"], made["spec"]["names"]["plural"] = f"{plural}.{group}", plural
        made["spec"]["versions"][0]["name"] = version
        trial.cluster.add([made])
    await_definitions(trial.cluster)


def flux_preview(trial: Trial) -> None:
    """No Flux runs in this lab, so the handover itself could not end."""
    if "flux-system" not in trial.cluster.namespaces():
        add_flux_kinds(trial)
    with published_release(trial) as release:
        trial.write_plan({"id": "hand-over", "fluxHandover": release})
        trial.preview()
