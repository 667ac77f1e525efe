//! Jobs that are set to remove themselves, and pods that could not be made again once stopped.

use crate::engine::{Effect, Scene};
use crate::error::Result;
use crate::model::object::Object;

pub async fn loss(scene: &Scene<'_>, effect: &Effect, before: &Object) -> Result<Option<String>> {
    let target = &effect.target;
    if target.resource.is("batch", &["Job"]) {
        let expires = |job: &Object| job["spec"]["ttlSecondsAfterFinished"].is_number();
        let cause = "with a TTL, Kubernetes deletes it and its dependents once it has finished";
        return Ok((!expires(before) && effect.after.as_ref().is_some_and(expires))
            .then(|| cause.to_owned()));
    }
    let replicas = |workload: &Object| workload["spec"]["replicas"].as_i64().unwrap_or(1);
    let stops_pods = effect.after.as_ref().map_or(0, replicas) < replicas(before);
    // A rollback only stops the pods that its run started.
    if !target.resource.is_workload() || !stops_pods || scene.is_undo || effect.is_consequence() {
        return Ok(None);
    }
    let refusal = scene.view.policy_against_pods_of(target, before).await;
    Ok(refusal.map(|reason| format!("the server would not admit its pods again: {reason}")))
}
