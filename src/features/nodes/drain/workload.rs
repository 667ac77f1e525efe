//! The workload that owns a pod, and would replace it.

use std::collections::HashMap;

use k8s_openapi::api::batch::v1::{JobSpec, JobStatus, PodFailurePolicyRule};
use serde_json::Value;

use crate::clients::k8s::{self, Query};
use crate::engine::View;
use crate::error::Result;
use crate::model::object::{Object, Resource, Selector, text};

pub struct Workload {
    /// A name such as `deployment/web/shop`. Findings use it, because it outlasts the pod.
    pub name: String,
    /// Whether the pod's Job would fail for good if it were evicted.
    pub is_on_last_try: bool,
    object: Object,
}

impl Workload {
    async fn of(view: &View, pod: &Object) -> Result<Option<Self>> {
        let place = Resource::pods().reference(pod);
        let Some(mut reference) = pod.controller_reference().cloned() else { return Ok(None) };
        let Some(mut object) = view.owner(&place, &reference).await? else { return Ok(None) };
        let is_on_last_try = reference["kind"] == "Job" && has_no_retry(&object)?;
        if let Some(above) = object.controller_reference().cloned()
            && (reference["kind"] == "ReplicaSet" || above["kind"] == "CronJob")
            && let Some(parent) = view.owner(&place, &above).await?
        {
            reference = above;
            object = parent;
        }
        let kind = text(&reference["kind"]).to_lowercase();
        let name = format!("{kind}/{}/{}", pod.namespace().unwrap_or_default(), object.name());
        Ok(Some(Self { name, is_on_last_try, object }))
    }

    pub fn replicas(&self) -> Option<usize> {
        serde_json::from_value(self.object["spec"]["replicas"].clone()).ok()
    }

    /// Whether its pods set `nodeName`, and so bypass the scheduler.
    pub fn is_pinned(&self) -> bool {
        self.object["spec"]["template"]["spec"]["nodeName"].is_string()
    }

    /// Lists its pods that are not terminating. The workload's status would lag behind an eviction.
    pub async fn pods(&self, view: &View) -> Result<Vec<Object>> {
        let selector = &self.object["spec"]["selector"];
        let query = Query::new(&Resource::pods(), self.object.namespace());
        let mut pods = view.list(&query.selecting(Selector::from_spec(selector))).await?;
        // A ReplicaSet's name is its owner's name and a hash.
        let prefix = format!("{}-", self.object.name());
        let is_ours = |owner: &Value| {
            let suffix = text(&owner["name"]).strip_prefix(&prefix);
            owner["uid"] == self.object.uid()
                || (owner["kind"] == "ReplicaSet" && suffix.is_some_and(|hash| !hash.contains('-')))
        };
        pods.retain(|pod| !pod.is_terminating() && pod.controller_reference().is_some_and(is_ours));
        Ok(pods)
    }
}

/// The workloads of some pods, by the UID of each pod's controller.
pub struct Workloads(HashMap<String, Workload>);

impl Workloads {
    pub async fn for_pods<'a>(
        view: &View,
        pods: impl IntoIterator<Item = &'a Object>,
    ) -> Result<Self> {
        let samples: HashMap<_, _> =
            pods.into_iter().filter_map(|pod| Some((controller_uid(pod)?, pod))).collect();
        let found = k8s::each(samples.values(), |pod| Workload::of(view, pod)).await;
        let mut workloads = HashMap::new();
        for (uid, workload) in samples.keys().zip(found) {
            workloads.extend(workload?.map(|workload| ((*uid).to_owned(), workload)));
        }
        Ok(Self(workloads))
    }

    pub fn of(&self, pod: &Object) -> Option<&Workload> {
        self.0.get(controller_uid(pod)?)
    }

    /// Returns the name of the pod's workload, or of the pod itself if it has none.
    pub fn name_of(&self, pod: &Object) -> String {
        let own = || Resource::pods().reference(pod).to_string();
        self.of(pod).map_or_else(own, |workload| workload.name.clone())
    }
}

fn controller_uid(pod: &Object) -> Option<&str> {
    pod.controller_reference()?["uid"].as_str()
}

/// Whether an eviction would fail the Job. It counts as a failure unless the policy ignores it.
fn has_no_retry(job: &Object) -> Result<bool> {
    let spec: JobSpec = job.spec()?;
    let forgives = |rule: &PodFailurePolicyRule| {
        rule.action == "Ignore"
            && rule.on_pod_conditions.iter().flatten().any(|it| it.type_ == "DisruptionTarget")
    };
    let failed = job.status::<JobStatus>()?.failed.unwrap_or_default();
    Ok(spec.backoff_limit.is_some_and(|limit| failed >= limit)
        && !spec.pod_failure_policy.is_some_and(|policy| policy.rules.iter().any(forgives)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_eviction_uses_up_a_retry_unless_the_job_ignores_it() {
        let fails = |limit: u64, failed: u64, rules: Value| {
            let spec = json!({"backoffLimit": limit, "podFailurePolicy": {"rules": rules}});
            has_no_retry(&Object::from(json!({"spec": spec, "status": {"failed": failed}})))
                .unwrap()
        };
        assert!(fails(0, 0, Value::Null) && fails(2, 2, Value::Null));
        assert!(!fails(2, 1, Value::Null));
        let rule = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
        assert!(!fails(0, 0, json!([rule])));
    }
}
