//! Which pods a Service, a disruption budget or a network policy selects.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::{Value, json};

use super::{FieldPath, Object, Resource, Selector, entries, items, text};

pub fn services() -> Resource {
    Resource::of::<Service>()
}

pub fn budgets() -> Resource {
    Resource::of::<PodDisruptionBudget>()
}

pub fn network_policies() -> Resource {
    Resource::of::<NetworkPolicy>()
}

/// Returns the kinds that act on the pods which they select.
pub fn selecting_kinds() -> [Resource; 3] {
    [services(), budgets(), network_policies()]
}

pub fn workload_kinds() -> [Resource; 3] {
    [Resource::of::<Deployment>(), Resource::of::<StatefulSet>(), Resource::of::<DaemonSet>()]
}

/// Returns the path of the selector in a workload, or in one of the selecting kinds.
pub fn selector_path(resource: &Resource) -> Option<FieldPath> {
    let field = if *resource == network_policies() { "podSelector" } else { "selector" };
    (resource.is_workload() || selecting_kinds().contains(resource))
        .then(|| FieldPath::of(["spec", field]))
}

/// Returns the selector in the `matchLabels` form, or `None` if the object selects no pod at all.
pub fn selector_spec(resource: &Resource, object: &Value) -> Option<Value> {
    let spec = selector_path(resource)?.get(object).filter(|spec| spec.is_object())?;
    if *resource == services() {
        return entries(spec).next().map(|_| json!({"matchLabels": spec}));
    }
    Some(spec.clone())
}

/// Whether `object` selects a pod, or a pod template.
pub fn selects(resource: &Resource, object: &Value, pod: &Value) -> bool {
    selector_spec(resource, object).is_some_and(|spec| matches(&spec, pod))
}

fn matches(spec: &Value, pod: &Value) -> bool {
    Selector::from_spec(spec).matches_labels(&pod["metadata"]["labels"])
}

pub fn template(workload: &Value) -> &Value {
    &workload["spec"]["template"]
}

/// Returns the kind and name of the workload that runs a pod, if it has one.
///
/// A Deployment names its ReplicaSets after itself and the hash, so they need not be read.
pub fn workload_name_of(pod: &Object) -> Option<(&str, &str)> {
    let owner = pod.controller_reference()?;
    let kind = text(&owner["kind"]);
    let name = text(&owner["name"]);
    let deployment = (pod.label("pod-template-hash").filter(|_| kind == "ReplicaSet"))
        .and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
    Some(deployment.map_or((kind, name), |name| ("Deployment", name)))
}

/// Whether a pod is a workload's own. Another workload's pods may fit its selector too.
pub fn runs(resource: &Resource, workload: &Object, pod: &Object) -> bool {
    match workload_name_of(pod) {
        Some((kind, name)) => resource.kind == kind && workload.name() == name,
        // The pod is an orphan, which waits for a recreated workload to adopt it.
        None => resource.kind != "Deployment" && selects(resource, workload, pod),
    }
}

/// Whether any selector anywhere in `value` asks for this label.
pub fn asks_for_label(value: &Value, key: &str, wanted: &Value) -> bool {
    let is_term = value["key"] == key
        && (value["operator"] == "Exists" || items(&value["values"]).contains(wanted));
    let in_field = |(name, field): (&String, &Value)| {
        let is_selector = name.ends_with("abels") || name.ends_with("elector");
        // Cilium puts a source before the key, and Calico writes an expression.
        let names_it = |(own, value): (&String, &Value)| {
            own.rsplit(':').next() == Some(key) && value == wanted
        };
        let says_it = |words: &str| words.contains(key) && words.contains(text(wanted));
        match name.as_str() {
            "metadata" => false,
            _ if is_selector
                && (entries(field).any(names_it) || field.as_str().is_some_and(says_it)) =>
            {
                true
            }
            _ => asks_for_label(field, key, wanted),
        }
    };
    is_term
        || entries(value).any(in_field)
        || items(value).iter().any(|item| asks_for_label(item, key, wanted))
}

/// A pod, or a workload's template, before a change and after it. It may be gone by then.
pub struct PodOutcome {
    pub before: Value,
    pub after: Option<Value>,
}

impl PodOutcome {
    /// Predicts each running pod's outcome. `workloads` has those that change, before and after.
    pub fn of_pods(
        pods: &[Object],
        workloads: &[(&Resource, &Object, Option<&Object>)],
    ) -> Vec<Self> {
        let is_running = |pod: &&Object| {
            !pod.is_terminating()
                && !["Succeeded", "Failed"].iter().any(|it| pod["status"]["phase"] == *it)
        };
        let outcome = |pod: &Object| {
            let after = match workloads.iter().find(|(kind, before, _)| runs(kind, before, pod)) {
                Some((_, _, after)) => after.map(|after| template(after).clone()),
                None => Some(pod.to_value()),
            };
            Self { before: pod.to_value(), after }
        };
        pods.iter().filter(is_running).map(outcome).collect()
    }

    /// Returns whether the pod is selected before the change, and whether it is afterwards.
    pub fn is_selected(&self, resource: &Resource, [before, after]: [&Value; 2]) -> [bool; 2] {
        let stays = self.after.as_ref().is_some_and(|pod| selects(resource, after, pod));
        [selects(resource, before, &self.before), stays]
    }
}
