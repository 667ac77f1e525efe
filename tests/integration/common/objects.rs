//! Objects that hold something which a change can destroy.

use serde_json::{Value, json};

use super::World;
use crate::lab::eventually;

/// The StatefulSet `db`, whose claims are deleted with its pods.
pub fn database(replicas: u8) -> Value {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "NS", "resources": {"requests": {"storage": "1Gi"}}});
    let container = json!({"name": "db", "image": "db:1", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db", "namespace": "NS"}, "spec": {
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete", "whenDeleted": "Delete"},
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [container]}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }})
}

/// A Service `web` with `more` merged into its spec.
pub fn service(more: &Value) -> Value {
    let mut spec = json!({"ports": [{"name": "http", "port": 80}]});
    json_patch::merge(&mut spec, more);
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "namespace": "NS"}, "spec": spec})
}

pub const GADGET_KIND: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.NS.test";

/// The CRD of gadgets whose spec has these fields, in versions of which the first is stored.
pub fn gadget_kind(fields: &[&str], versions: &[(&str, bool)]) -> Value {
    let fields: Value = fields.iter().map(|name| (*name, json!({"type": "string"}))).collect();
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}});
    let version = |(at, (name, served)): (usize, &(&str, bool))| json!({"name": name, "served": served, "storage": at == 0, "schema": schema});
    let versions: Value = versions.iter().enumerate().map(version).collect();
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "gadgets.NS.test"},
        "spec": {"group": "NS.test", "scope": "Namespaced", "names": {"kind": "Gadget", "plural": "gadgets"}, "versions": versions}})
}

pub fn gadget_url(version: &str, name: &str) -> String {
    format!("/apis/NS.test/{version}/namespaces/NS/gadgets/{name}")
}

pub fn applying(id: &str, objects: &[&Value], more: &str) -> String {
    format!("- {{id: {id}, manifest: {{objects: {}}}, {more}}}\n", json!(objects))
}

pub fn deleting(id: &str, what: &str, more: &str) -> String {
    let (kind, name) = what.split_once('/').unwrap();
    format!("- {{id: {id}, delete: {{resource: {kind}, name: {name}, namespace: NS}}, {more}}}\n")
}

pub fn patching(id: &str, what: &str, patch: &str, more: &str) -> String {
    let (kind, name) = what.split_once('/').unwrap();
    format!(
        "- {{id: {id}, patch: {{resource: {kind}, name: {name}, namespace: NS, {patch}}}, {more}}}\n"
    )
}

impl World {
    pub fn add_volume(&self, name: &str, claim: &Value) -> &Self {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "NS", "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/none"}, "claimRef": claim});
        self.send(
            "POST",
            "/api/v1/persistentvolumes",
            &json!({"metadata": {"name": format!("NS-{name}")}, "spec": spec}),
        );
        self
    }

    /// Gives the first claims of `db` volumes, and waits until they are bound.
    pub fn bind_claims(&self, count: u8) -> &Self {
        for ordinal in 0..count {
            let claim = json!({"namespace": "NS", "name": format!("data-db-{ordinal}")});
            self.add_volume(&ordinal.to_string(), &claim);
        }
        for ordinal in 0..count {
            let claim = format!("persistentvolumeclaims/data-db-{ordinal}");
            eventually(|| {
                let found = self.find(&claim).ok_or("no claim")?;
                // The volume controller looks again only when a claim changes, or much later.
                self.edit(&claim, &json!({"metadata": {"annotations": {"nudge": found["metadata"]["resourceVersion"]}}}));
                (found["status"]["phase"] == "Bound").then_some(()).ok_or(found.to_string())
            });
        }
        self
    }

    /// Plays the cloud, which gives the Service `web` a load balancer.
    pub fn balance_service(&self) -> &Self {
        self.edit(
            "services/web/status",
            &json!({"status": {"loadBalancer": {"ingress": [{"hostname": "web.elb.test"}]}}}),
        )
    }

    /// Makes the gadget `one`, as soon as its kind keeps all of this spec.
    pub fn add_gadget(&self, spec: &Value) -> &Self {
        let gadget = json!({"apiVersion": self.expand("NS.test/v1"), "kind": "Gadget", "metadata": {"name": "one"}, "spec": spec});
        let url = self.url("/apis/NS.test/v1/namespaces/NS/gadgets?fieldValidation=Strict");
        eventually(|| {
            let (status, reply) = self.cluster.admin.send("POST", &url, &gadget);
            (status == 201).then_some(()).ok_or(reply.to_string())
        });
        self
    }

    pub fn await_gone(&self, what: &str) {
        eventually(|| self.find(what).map_or(Ok(()), |found| Err(found.to_string())));
    }

    pub fn owner_reference(&self, config_map: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": config_map, "uid": self.uid(&format!("configmaps/{config_map}"))})
    }
}
