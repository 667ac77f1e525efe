"""The lab's cluster: filling it, and counting what is asked of it."""

import http.client
import json
import os
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

Manifest = dict[str, Any]
Item = TypeVar("Item")
COUNTER = 'apiserver_flowcontrol_dispatched_requests_total{flow_schema="service-accounts"'


def plural(kind: str) -> str:
    return kind.lower() + ("es" if kind.endswith("s") else "s")


def collection(api_version: str, kind: str, namespace: str | None = None) -> str:
    root = "/apis" if "/" in api_version else "/api"
    place = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}/{api_version}{place}/{plural(kind)}"


def in_parallel(work: Callable[[Item], object], items: Iterable[Item]) -> None:
    with ThreadPoolExecutor(8) as pool:
        for _ in pool.map(lambda item: bool(work(item)), items):
            pass


def await_that(what: str, holds: Callable[[], bool]) -> None:
    deadline, pause = time.monotonic() + 300, 0.1
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"it did not come true that {what}")
        time.sleep(pause)
        pause = min(2 * pause, 1)


class Cluster:
    """The lab's own programs are administrators. What is measured runs as a service account, so
    that it is subject to flow control, which also counts its requests."""

    def __init__(self) -> None:
        self.config: Manifest = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
        cluster = self.config["clusters"][0]["cluster"]
        self.port = urlsplit(cluster["server"]).port or 0
        self.authority: str = cluster["certificate-authority"]
        self.tls = ssl.create_default_context(cafile=self.authority)
        self.local = threading.local()
        accounts = "/api/v1/namespaces/default/serviceaccounts"
        self.send("POST", accounts, {"metadata": {"name": "bench"}})
        binding = {
            "metadata": {"name": "bench"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "bench", "namespace": "default"}],
        }
        self.send("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
        issued = self.send(
            "POST", f"{accounts}/bench/token", {"spec": {"expirationSeconds": 86400}}
        )
        self.token: str = json.loads(issued)["status"]["token"]

    def kubeconfig(self, port: int) -> Path:
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": self.authority}
        config = self.config | {
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
        }
        path = Path(f"kubeconfig-{port}").absolute()
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return path

    def send(self, method: str, path: str, body: Manifest | None = None) -> str:
        connection = getattr(self.local, "connection", None) or self.connect()
        token = self.config["users"][0]["user"]["token"]
        form = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{form}"}
        data = json.dumps(body) if body else None
        try:
            connection.request(method, path, data, headers)
            reply = connection.getresponse()
        except (OSError, http.client.HTTPException):
            # The server closes a connection that has been idle for long.
            connection = self.connect()
            connection.request(method, path, data, headers)
            reply = connection.getresponse()
        text = reply.read().decode()
        if reply.status >= 300:
            sys.exit(f"{method} {path} answered {reply.status}: {text}")
        return text

    def connect(self) -> http.client.HTTPSConnection:
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        self.local.connection = connection
        return connection

    def create(self, path: str, objects: Iterable[Manifest]) -> None:
        in_parallel(lambda body: self.send("POST", path, body), objects)

    def add(self, objects: Iterable[Manifest]) -> None:
        """Creates objects of any kinds, under kubectl's name as their field manager."""

        def post(each: Manifest) -> None:
            path = collection(each["apiVersion"], each["kind"], each["metadata"].get("namespace"))
            self.send("POST", f"{path}?fieldManager=kubectl-client-side-apply", each)

        in_parallel(post, objects)

    def items(self, path: str) -> list[Manifest]:
        found: list[Manifest] = json.loads(self.send("GET", path))["items"]
        return found

    def namespaces(self) -> set[str]:
        return {each["metadata"]["name"] for each in self.items("/api/v1/namespaces")}

    def add_namespace(self, name: str) -> None:
        self.send("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    def requests(self) -> int:
        lines = self.send("GET", "/metrics").splitlines()
        return sum(int(float(line.split()[-1])) for line in lines if line.startswith(COUNTER))
