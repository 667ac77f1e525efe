"""Adopting a chart of 1,000 ConfigMaps that were made by hand, beside bare Helm."""

from .bench import Bench
from .fixtures import COUNT, clear, config_maps, write_chart, write_plan

NAMESPACE = "adoption"


def measure(bench: Bench) -> None:
    cluster, objects = bench.cluster, config_maps(NAMESPACE, "old")
    cluster.add_namespace(NAMESPACE)
    write_chart(objects)
    adopt = {"release": "many", "namespace": NAMESPACE, "chart": "./chart"}
    write_plan("adoption", [{"id": "adopt", "helmAdopt": adopt}])
    home = f"/api/v1/namespaces/{NAMESPACE}"
    contenders = [
        ("helmAdopt", "migrate apply adoption.yaml --yes", f"{COUNT} objects"),
        ("helm install", f"helm install many ./chart -n {NAMESPACE} --take-ownership", "deployed"),
    ]
    for _ in range(bench.runs):
        for name, command, says in contenders:
            cluster.create(f"{home}/configmaps?fieldManager=kubectl-create", objects)
            bench.time(name, command, says=says)
            cluster.send("DELETE", f"{home}/secrets?labelSelector=owner%3Dhelm")
            clear(bench, NAMESPACE)
    bench.ratio("helmAdopt", "helm install")
