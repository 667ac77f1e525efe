//! Hands running pods from one workload to another, by way of their labels.
//!
//! Kubernetes adopts a ReplicaSet, pod or revision that has no owner and that a workload selects,
//! and then rolls the pods by that workload's own strategy.

use k8s_openapi::api::apps::v1::{ControllerRevision, ReplicaSet};
use serde_json::{Value, json};

use crate::clients::k8s::{Method, Query, Request};
use crate::engine::{Action, Change, Effect, Key, Purpose, View};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::object::selection::template;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, Selector, entries, text};

/// This label is removed: a new DaemonSet counts from 1 again, and would treat an old pod with the
/// same number as up to date.
const GENERATION_LABEL: &str = "pod-template-generation";

/// All label changes share one approval, since pods come and go.
const SCOPE: Key = Key::new("pod-labels");

/// Proposes to delete a workload and leave its pods running.
pub async fn propose_detach(
    view: &View,
    target: &ObjectRef,
    workload: &Object,
    manager: &str,
) -> Checked<Change> {
    let request =
        Request::new(Method::Delete, target, json!({"propagationPolicy": "Orphan"}), manager);
    view.try_removal(&request, workload).await?;
    let effect = Effect::new(target, Some(workload.clone()), None, manager);
    let reason = Some("its pods keep running, for the workload that takes its place".to_owned());
    Ok(Change {
        reason,
        ..Change::new(Action::Write(request), vec![effect]).with_purpose(Purpose::Detach)
    })
}

/// Relabels a detached workload's dependents for `successor`, and for the Services of both.
pub async fn propose_transfer(
    view: &View,
    target: &ObjectRef,
    [detached, successor]: [&Value; 2],
    manager: &str,
) -> Result<Vec<Change>> {
    let labels = &template(successor)["metadata"]["labels"];
    let change = |(target, object): &(ObjectRef, Object)| {
        let mut patch = json!({"metadata": {"labels": lacking(object, labels)}});
        if object.label(GENERATION_LABEL).is_some() {
            FieldPath::label(GENERATION_LABEL).set(&mut patch, Some(Value::Null));
        }
        if target.resource.kind == "ReplicaSet" {
            patch["spec"] =
                json!({"template": {"metadata": {"labels": lacking(template(object), labels)}}});
        }
        relabel(target, object, patch, manager)
    };
    Ok(dependents(view, target, detached).await?.iter().filter_map(change).collect())
}

/// Gives a workload's running pods those of `labels` that they lack.
pub async fn propose_pod_labels(
    view: &View,
    target: &ObjectRef,
    workload: &Value,
    labels: &Value,
    manager: &str,
) -> Result<Vec<Change>> {
    let dependents = dependents(view, target, workload).await?;
    let pods = dependents.iter().filter(|(target, _)| target.resource == Resource::pods());
    let change = |(target, pod): &(ObjectRef, Object)| {
        relabel(target, pod, json!({"metadata": {"labels": lacking(pod, labels)}}), manager)
    };
    Ok(pods.filter_map(change).collect())
}

/// Returns a workload's ReplicaSets or revisions and its pods, even after it was detached.
async fn dependents(
    view: &View,
    target: &ObjectRef,
    workload: &Value,
) -> Result<Vec<(ObjectRef, Object)>> {
    let is_deployment = target.resource.kind == "Deployment";
    let between = if is_deployment {
        Resource::of::<ReplicaSet>()
    } else {
        Resource::of::<ControllerRevision>()
    };
    let list = async |resource: Resource| {
        let selector = Selector::from_spec(&workload["spec"]["selector"]);
        let listed = view
            .list(&Query::new(&resource, target.namespace.as_deref()).selecting(selector))
            .await?;
        let lasting = listed.into_iter().filter(|object| !object.is_terminating());
        Result::<Vec<_>>::Ok(lasting.map(|object| (resource.reference(&object), object)).collect())
    };
    let (mut owners, mut pods) = futures::try_join!(list(between), list(Resource::pods()))?;
    let own = format!("{}/{}", target.resource.kind.to_lowercase(), target.name);
    let is_its =
        |(_, object): &(ObjectRef, Object)| object.controller().is_none_or(|owner| owner == own);
    owners.retain(is_its);
    pods.retain(|pod| {
        if is_deployment {
            pod.1
                .owner_references()
                .iter()
                .any(|it| owners.iter().any(|(_, set)| set.uid() == text(&it["uid"])))
        } else {
            is_its(pod)
        }
    });
    Ok([owners, pods].concat())
}

/// Returns a pod template's labels plus those of `other` that it lacks, as after a transfer.
pub fn with_labels_of(pod: &Value, other: &Value) -> Value {
    let mut labels = lacking(pod, &other["metadata"]["labels"]);
    json_patch::merge(&mut labels, &pod["metadata"]["labels"]);
    json!({"metadata": {"labels": labels}})
}

/// Returns the labels that `object` lacks. Existing ones stay, as owners and Services may use them.
fn lacking(object: &Value, labels: &Value) -> Value {
    let is_new = |(key, _): &(&String, &Value)| object["metadata"]["labels"][key].is_null();
    entries(labels).filter(is_new).map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn relabel(target: &ObjectRef, object: &Object, patch: Value, manager: &str) -> Option<Change> {
    let change = Change::merge(target, object, patch, manager).with_purpose(Purpose::Relabel);
    (!change.effects.iter().all(Effect::only_moves_ownership)).then(|| change.within(&SCOPE))
}
