//! What a Job does when one of its pods is evicted.

use k8s_openapi::api::batch::v1::{JobSpec, JobStatus, PodFailurePolicyRule};

use crate::error::Result;
use crate::model::object::Object;

/// The annotation that counts how often a pod's index has failed.
const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";

pub struct Job {
    spec: JobSpec,
    failed: i32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum AfterEviction {
    /// The Job's policy says that evictions do not count.
    Expected,
    Retried,
    /// The Job, or the pod's index, fails for this reason.
    Failed(&'static str),
}

impl Job {
    pub fn new(object: &Object) -> Result<Self> {
        let failed = object.status::<JobStatus>()?.failed.unwrap_or_default();
        Ok(Self { spec: object.spec()?, failed })
    }

    pub fn after_eviction(&self, pod: &Object) -> AfterEviction {
        // The first rule that matches decides. A container that is stopped exits with one of these.
        let matches = |rule: &&PodFailurePolicyRule| {
            let by_exit = rule.on_exit_codes.as_ref().is_some_and(|exit| {
                [137, 143].iter().any(|code| exit.values.contains(code) == (exit.operator == "In"))
            });
            (by_exit && rule.action != "Ignore")
                || rule.on_pod_conditions.iter().flatten().any(|it| it.type_ == "DisruptionTarget")
        };
        let mut rules = self.spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
        let of_index = pod.annotation(INDEX_FAILURES).and_then(|it| it.parse().ok()).unwrap_or(0);
        match rules.find(matches).map(|rule| rule.action.as_str()) {
            Some("Ignore") => AfterEviction::Expected,
            Some("FailJob" | "FailIndex") => {
                AfterEviction::Failed("its `podFailurePolicy` allows no disruption")
            }
            _ if self.spec.backoff_limit_per_index.is_some_and(|limit| of_index >= limit) => {
                AfterEviction::Failed("its `backoffLimitPerIndex` leaves no retry")
            }
            _ if self.spec.backoff_limit.is_some_and(|limit| self.failed >= limit) => {
                AfterEviction::Failed("its `backoffLimit` leaves no retry")
            }
            _ => AfterEviction::Retried,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_eviction_uses_up_a_retry_unless_the_policy_says_otherwise() {
        let pod = Object::from(json!({"metadata": {"annotations": {INDEX_FAILURES: "1"}}}));
        let after = |spec: Value| {
            Job::new(&json!({"spec": spec, "status": {"failed": 2}}).into())
                .unwrap()
                .after_eviction(&pod)
        };
        let on_disruption = |action: &str, limit: u8| {
            let rule = json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]});
            json!({"backoffLimit": limit, "podFailurePolicy": {"rules": [rule]}})
        };
        for spec in [
            json!({"backoffLimit": 3}),
            json!({"backoffLimitPerIndex": 2}),
            on_disruption("Count", 3),
        ] {
            assert_eq!(after(spec), AfterEviction::Retried);
        }
        for spec in [
            json!({"backoffLimit": 2}),
            json!({"backoffLimitPerIndex": 1}),
            on_disruption("FailJob", 9),
        ] {
            assert!(matches!(after(spec), AfterEviction::Failed(_)));
        }
        assert_eq!(after(on_disruption("Ignore", 0)), AfterEviction::Expected);
        let after_exit_rule = |operator: &str| {
            let mut spec = on_disruption("Ignore", 9);
            let rule =
                json!({"action": "FailJob", "onExitCodes": {"operator": operator, "values": [1]}});
            spec["podFailurePolicy"]["rules"].as_array_mut().unwrap().insert(0, rule);
            after(spec)
        };
        assert_eq!(after_exit_rule("In"), AfterEviction::Expected);
        assert!(matches!(after_exit_rule("NotIn"), AfterEviction::Failed(_)));
    }
}
