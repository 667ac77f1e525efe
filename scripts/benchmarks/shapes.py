"""Objects that are shaped like those of real components."""

import json
from base64 import b64encode

from .cluster import Manifest, collection, plural

RBAC = "rbac.authorization.k8s.io"
ANY_FIELDS = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
VERSIONS = {
    "Ingress": "networking.k8s.io/v1",
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "PodDisruptionBudget": "policy/v1",
    "RoleBinding": f"{RBAC}/v1",
    "Role": f"{RBAC}/v1",
    "Service": "v1",
    "Pod": "v1",
    "ConfigMap": "v1",
    "Secret": "v1",
    "ServiceAccount": "v1",
}


def path(kind: str, namespace: str | None = None) -> str:
    return collection(VERSIONS[kind], kind, namespace)


def labels(name: str) -> dict[str, str]:
    usual = {"name": name, "instance": name, "component": "server", "version": "1.0"}
    return {"app": "bench"} | {f"app.kubernetes.io/{key}": text for key, text in usual.items()}


def selector(name: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": name}


def manifest(kind: str, name: str, namespace: str, **fields: object) -> Manifest:
    metadata = {"name": name, "namespace": namespace, "labels": labels(name)}
    return {"apiVersion": VERSIONS[kind], "kind": kind, "metadata": metadata, **fields}


def as_applied(each: Manifest) -> Manifest:
    """With the copy of itself that `kubectl apply` leaves on an object."""
    note = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(each)}
    annotations = each["metadata"].get("annotations", {}) | note
    return each | {"metadata": each["metadata"] | {"annotations": annotations}}


def container(name: str, version: str) -> Manifest:
    probe = {"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 10}
    own_name = {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    return {
        "name": "app",
        "image": f"example.test/app:{version}",
        "args": [f"--option-{n}=value-{n}" for n in range(6)],
        "ports": [
            {"name": "http", "containerPort": 8080},
            {"name": "stats", "containerPort": 9090},
        ],
        "env": [own_name, *({"name": f"SETTING_{n}", "value": "x" * 30} for n in range(12))],
        "envFrom": [{"secretRef": {"name": name}}],
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app", "readOnly": True}],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "64Mi"}},
        "readinessProbe": probe,
        "livenessProbe": probe | {"initialDelaySeconds": 20},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def workload(name: str, namespace: str, replicas: int = 1, version: str = "old") -> list[Manifest]:
    """A Deployment, with what its pods need and its budget."""
    pod = {
        "serviceAccountName": name,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "containers": [container(name, version)],
        "volumes": [{"name": "config", "configMap": {"name": name}}],
    }
    chosen = {"selector": {"matchLabels": selector(name)}}
    template = {"metadata": {"labels": labels(name)}, "spec": pod}
    settings = "".join(f"setting-{n}: value {n} of {name}\n" for n in range(32))
    parts: dict[str, Manifest] = {
        "ServiceAccount": {},
        "ConfigMap": {"data": {"version": version, "app.yaml": settings}},
        "Secret": {"data": {"PASSWORD": b64encode(f"made-up-for-{name}".encode()).decode()}},
        "Deployment": {"spec": chosen | {"replicas": replicas, "template": template}},
        "PodDisruptionBudget": {"spec": chosen | {"maxUnavailable": 1}},
    }
    return [manifest(kind, name, namespace, **fields) for kind, fields in parts.items()]


def service(name: str, namespace: str) -> Manifest:
    ports = [{"name": n, "port": p, "targetPort": n} for n, p in [("http", 80), ("stats", 9090)]]
    return manifest("Service", name, namespace, spec={"selector": selector(name), "ports": ports})


def ingress(name: str, namespace: str) -> Manifest:
    """For an ALB, and still on the class annotation."""
    backend = {"service": {"name": name, "port": {"name": "http"}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    rules = [{"host": f"{name}.example.test", "http": {"paths": paths}}]
    made = manifest("Ingress", name, namespace, spec={"rules": rules})
    made["metadata"]["annotations"] = {"kubernetes.io/ingress.class": "alb"}
    return made


def rights(name: str, namespace: str) -> list[Manifest]:
    read = ["get", "list", "watch"]
    rules = [
        {"apiGroups": [""], "resources": ["configmaps", "pods", "services"], "verbs": read},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "update"]},
    ]
    role = {"apiGroup": RBAC, "kind": "Role", "name": name}
    account = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
    return [
        manifest("Role", name, namespace, rules=rules),
        manifest("RoleBinding", name, namespace, roleRef=role, subjects=[account]),
    ]


def application(name: str, namespace: str, version: str = "old") -> list[Manifest]:
    """Eight objects."""
    return [
        *workload(name, namespace, 1, version),
        service(name, namespace),
        *rights(name, namespace),
    ]


def definition(group: str, kind: str, scope: str, schema: Manifest) -> Manifest:
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": plural(kind)}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural(kind)}.{group}"},
        "spec": {"group": group, "scope": scope, "names": names, "versions": [version]},
    }
