//! Which pods a drain is concerned with, and what it remembers of them.

use std::collections::HashSet;
use std::ops::Deref;
use std::rc::Rc;

use k8s_openapi::api::core::v1::{Container, PodSpec, Taint, Volume};
use serde_json::json;

use super::placement::tolerates;
use crate::clients::k8s::{self, Query};
use crate::engine::View;
use crate::error::Result;
use crate::model::object::health::is_ready;
use crate::model::object::{Object, Resource, text};

/// A pod, with its spec as the checks read it.
#[derive(Clone)]
pub struct Pod {
    pub object: Object,
    pub spec: Rc<PodSpec>,
}

impl Pod {
    pub fn new(object: Object) -> Result<Self> {
        Ok(Self { spec: Rc::new(object.spec()?), object })
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().chain(self.spec.init_containers.iter().flatten())
    }

    pub fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.spec.volumes.iter().flatten()
    }
}

impl Deref for Pod {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

/// Lists the pods on these nodes by namespace and name, without DaemonSet, static or finished ones.
pub async fn on(view: &View, nodes: &[Object]) -> Result<Vec<Pod>> {
    let everywhere = Query::new(&Resource::pods(), None);
    let mut pods = Vec::new();
    if view.is_preview() && !nodes.is_empty() {
        // The check for room needs this listing too, and a preview reads it only once.
        let names: HashSet<_> = nodes.iter().map(Object::name).collect();
        pods = view.list(&everywhere).await?;
        pods.retain(|pod| names.contains(node_of(pod)));
    } else {
        let list = async |node: &Object| view.list(&everywhere.clone().on_node(node.name())).await;
        for listed in k8s::each(nodes, list).await {
            pods.extend(listed?);
        }
    }
    pods.retain(|pod| !has_finished(pod) && !belongs_to_its_node(pod));
    Ok(sorted(pods.into_iter().map(Pod::new).collect::<Result<_>>()?))
}

pub fn sorted(mut pods: Vec<Pod>) -> Vec<Pod> {
    pods.sort_by(|a, b| (a.namespace(), a.name()).cmp(&(b.namespace(), b.name())));
    pods
}

pub fn node_of(pod: &Object) -> &str {
    text(&pod["spec"]["nodeName"])
}

pub fn has_finished(pod: &Object) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

pub fn belongs_to_its_node(pod: &Object) -> bool {
    pod.annotation("kubernetes.io/config.mirror").is_some()
        || pod.controller_reference().is_some_and(|owner| owner["kind"] == "DaemonSet")
}

/// Whether its replacement could land on the cordoned node, so that evicting might never end.
pub fn tolerates_cordon(pod: &Pod) -> bool {
    let cordon = Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    };
    pod.controller_reference().is_some() && tolerates(pod, &cordon)
}

/// Whether the pod is meant to keep running, unlike a Job's pod.
pub fn is_service(pod: &Pod) -> bool {
    pod.spec.restart_policy.as_deref() == Some("Always")
}

/// Whether the pod should be serving, and is not.
pub fn is_ailing(pod: &Pod) -> bool {
    is_service(pod) && !is_ready(pod) && !pod.is_terminating()
}

/// Returns what the journal keeps of an evicted pod: enough to know when it has been replaced.
pub fn eviction_record(pod: &Object, ready_replicas: usize) -> Object {
    let metadata = json!({
        "name": pod.name(),
        "namespace": pod.namespace(),
        "uid": pod.uid(),
        "ownerReferences": Vec::from_iter(pod.controller_reference()),
    });
    let spec = json!({"nodeName": node_of(pod)});
    let status = json!({READY: ready_replicas});
    json!({"metadata": metadata, "spec": spec, "status": status}).into()
}

/// Returns how many pods of the workload were ready when this pod was evicted.
pub fn ready_before(eviction_record: &Object) -> usize {
    serde_json::from_value(eviction_record["status"][READY].clone()).unwrap_or_default()
}

const READY: &str = "readyReplicas";
