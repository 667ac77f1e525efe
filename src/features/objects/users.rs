//! Finds the objects that would break if another were deleted.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::clients::k8s::Query;
use crate::engine::View;
use crate::error::{ErrorKind, Result};
use crate::model::object::config::{as_workload, needs_of, pod_spec, used_by};
use crate::model::object::selection::{services, workload_kinds};
use crate::model::object::{Object, ObjectRef, Resource, items};

/// The objects of one kind and namespace, by what they need.
type Index = HashMap<ObjectRef, Vec<Object>>;

/// Lists each kind of user only once in each namespace.
#[derive(Default)]
pub struct Users(Mutex<HashMap<(Resource, Option<String>), Index>>);

impl Users {
    /// Returns the objects that need `target`, among the kinds that this user may list.
    pub async fn of(&self, view: &View, target: &ObjectRef) -> Result<Vec<(ObjectRef, Object)>> {
        let mut users = Vec::new();
        let mut indexes = self.0.lock().await;
        for kind in user_kinds(&target.resource) {
            let namespace = target.namespace.clone().filter(|_| kind.namespaced);
            let index = match indexes.entry((kind.clone(), namespace)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => {
                    slot.insert(index(view, &kind, target.namespace.as_deref()).await?)
                }
            };
            users.extend(
                index.get(target).into_iter().flatten().map(|it| (kind.reference(it), it.clone())),
            );
        }
        Ok(users)
    }
}

async fn index(view: &View, kind: &Resource, namespace: Option<&str>) -> Result<Index> {
    let objects = match view.list(&Query::new(kind, namespace)).await {
        Err(error) if error.kind == ErrorKind::Forbidden => Vec::new(),
        objects => objects?,
    };
    let mut index = Index::new();
    for object in objects.into_iter().filter(|object| is_active(kind, object)) {
        for needed in needs(kind, &object) {
            index.entry(needed).or_default().push(object.clone());
        }
    }
    Ok(index)
}

/// A pod or a Job that has a controller is represented by that, and a finished one needs nothing.
fn is_active(kind: &Resource, object: &Object) -> bool {
    let status = &object["status"];
    let has_ended = matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"))
        || status["completionTime"].is_string();
    let is_run = *kind == Resource::pods() || *kind == Resource::of::<Job>();
    !(object.is_terminating() || is_run && (has_ended || object.controller().is_some()))
}

fn user_kinds(used: &Resource) -> Vec<Resource> {
    let others = [Resource::of::<CronJob>(), Resource::of::<Job>(), Resource::pods()];
    let runners = workload_kinds().into_iter().chain(others);
    match (used.group.as_str(), used.kind.as_str()) {
        ("", "Secret") => {
            runners.chain([Resource::of::<Ingress>(), Resource::service_accounts()]).collect()
        }
        ("", "ConfigMap" | "PersistentVolumeClaim" | "ServiceAccount")
        | ("scheduling.k8s.io", "PriorityClass")
        | ("node.k8s.io", "RuntimeClass") => runners.collect(),
        ("", "Service") => vec![
            Resource::of::<Ingress>(),
            Resource::of::<APIService>(),
            Resource::of::<MutatingWebhookConfiguration>(),
            Resource::of::<ValidatingWebhookConfiguration>(),
        ],
        ("storage.k8s.io", "StorageClass") => vec![Resource::of::<PersistentVolumeClaim>()],
        ("rbac.authorization.k8s.io", "Role") => vec![Resource::of::<RoleBinding>()],
        ("rbac.authorization.k8s.io", "ClusterRole") => {
            vec![Resource::of::<RoleBinding>(), Resource::of::<ClusterRoleBinding>()]
        }
        _ => Vec::new(),
    }
}

/// Returns what an object cannot work without.
pub fn needs(kind: &Resource, object: &Object) -> Vec<ObjectRef> {
    let named =
        |resource: Resource, name: &Value| Some(resource.named(object.namespace(), name.as_str()?));
    let spec = &object["spec"];
    match kind.kind.as_str() {
        "Pod" => needs(&Resource::of::<Job>(), &as_workload(object)),
        "PersistentVolumeClaim" => {
            Vec::from_iter(named(Resource::of::<StorageClass>(), &spec["storageClassName"]))
        }
        "RoleBinding" | "ClusterRoleBinding" => {
            let is_local = object["roleRef"]["kind"] == "Role";
            let role =
                if is_local { Resource::of::<Role>() } else { Resource::of::<ClusterRole>() };
            Vec::from_iter(named(role, &object["roleRef"]["name"]))
        }
        "ServiceAccount" => items(&object["imagePullSecrets"])
            .iter()
            .filter_map(|it| named(Resource::secrets(), &it["name"]))
            .collect(),
        "APIService" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            let backends =
                items(&object["webhooks"]).iter().map(|hook| &hook["clientConfig"]).chain([spec]);
            backends
                .filter_map(|it| {
                    Some(services().named(
                        it["service"]["namespace"].as_str(),
                        it["service"]["name"].as_str()?,
                    ))
                })
                .collect()
        }
        "Ingress" => {
            let paths = items(&spec["rules"]).iter().flat_map(|rule| items(&rule["http"]["paths"]));
            let backends = paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]);
            let secrets = items(&spec["tls"])
                .iter()
                .map(|tls| named(Resource::secrets(), &tls["secretName"]));
            backends
                .map(|it| named(services(), &it["service"]["name"]))
                .chain(secrets)
                .flatten()
                .collect()
        }
        _ => {
            let pod = pod_spec(object);
            let optional: Vec<_> =
                used_by(object).into_iter().filter(|it| !it.required).map(|it| it.source).collect();
            let claim = |volume: &Value| {
                named(
                    Resource::of::<PersistentVolumeClaim>(),
                    &volume["persistentVolumeClaim"]["claimName"],
                )
            };
            (needs_of(object).into_iter().filter(|needed| !optional.contains(needed)))
                .chain(items(&pod["volumes"]).iter().filter_map(claim))
                .chain(named(Resource::of::<PriorityClass>(), &pod["priorityClassName"]))
                .chain(named(Resource::of::<RuntimeClass>(), &pod["runtimeClassName"]))
                .collect()
        }
    }
}
