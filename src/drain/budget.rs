//! PodDisruptionBudgets.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use crate::error::Result;
use crate::finding::{Code, Finding};
use crate::k8s::{self, Query};
use crate::object::{Object, Resource, Selector, selection};
use crate::text::some_of;
use crate::view::View;

pub struct Budget(pub Object);

impl Budget {
    pub fn resource() -> Resource {
        selection::budgets()
    }

    /// Those in the namespaces of these pods.
    pub async fn around(view: &View, pods: &[&Object]) -> Result<Vec<Self>> {
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| pod.namespace()).collect();
        let list = async |namespace| view.list(&Query::new(&Self::resource(), namespace)).await;
        let mut budgets = Vec::new();
        for listed in k8s::each(namespaces, list).await {
            budgets.extend(listed?.into_iter().map(Self));
        }
        Ok(budgets)
    }

    /// Why `budgets` would not let a pod of the workload `name` be evicted.
    pub fn trouble(
        budgets: &[Self],
        pod: &Object,
        name: &str,
        replicas: Option<usize>,
    ) -> Option<Finding> {
        let covering: Vec<_> = budgets.iter().filter(|budget| budget.covers(pod)).collect();
        let [budget] = covering[..] else {
            return (!covering.is_empty()).then(|| {
                let cause = format!(
                    "Kubernetes evicts no pod that has several budgets: {}",
                    some_of(covering, 3)
                );
                Finding::new(Code::DrainBudgetOverlap, name, cause, "narrow or delete all but one")
            });
        };
        if let Some(setting) = budget.forbids_all(replicas.unwrap_or(1)) {
            let cause = format!("{setting}, so no pod of {name} can ever be evicted");
            let remedy = "add a replica, or relax the budget";
            return Some(Finding::new(Code::DrainBudgetNever, budget, cause, remedy));
        }
        budget.is_exhausted().then(|| {
            let cause = format!("it allows no eviction now: {}", budget.state());
            let remedy = "the drain waits for it; repair the pods that are not ready";
            Finding::new(Code::DrainBudgetExhausted, budget, cause, remedy)
        })
    }

    /// An empty selector covers the whole namespace, and an absent one nothing.
    pub fn covers(&self, pod: &Object) -> bool {
        let selector = &self.0["spec"]["selector"];
        self.0.namespace() == pod.namespace()
            && selector.is_object()
            && Selector::from_spec(selector).matches(pod)
    }

    pub fn allowed_now(&self) -> usize {
        self.status("disruptionsAllowed")
    }

    /// The status says nothing of a spec that has been edited since, or is about to be.
    fn is_exhausted(&self) -> bool {
        self.0["status"]["observedGeneration"] == self.0["metadata"]["generation"]
            && self.allowed_now() == 0
            && self.status("expectedPods") > 0
    }

    pub fn state(&self) -> String {
        let [healthy, needed] = ["currentHealthy", "desiredHealthy"].map(|it| self.status(it));
        format!("it has {healthy} healthy and must keep {needed}")
    }

    /// The setting that allows no eviction even with all pods ready, if there is one. It goes by
    /// the spec, because an earlier step of the plan may be about to change that.
    pub fn forbids_all(&self, replicas: usize) -> Option<String> {
        let (spec, pods) = (&self.0["spec"], replicas.max(self.status("expectedPods")));
        let (least, most) = (&spec["minAvailable"], &spec["maxUnavailable"]);
        if share(most, pods) == Some(0) {
            Some(format!("maxUnavailable is {most}"))
        } else {
            let needs_all = share(least, pods)? >= pods;
            needs_all.then(|| format!("minAvailable is {least} of {pods}"))
        }
    }

    fn status(&self, field: &str) -> usize {
        serde_json::from_value(self.0["status"][field].clone()).unwrap_or_default()
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::resource().reference(&self.0).fmt(f)
    }
}

/// A number, or a percentage of `total` rounded up as Kubernetes does.
fn share(amount: &Value, total: usize) -> Option<usize> {
    match amount.as_str() {
        Some(text) => Some((text.strip_suffix('%')?.parse::<usize>().ok()? * total).div_ceil(100)),
        None => amount.as_u64()?.try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_budget_forbids_all_when_no_pod_may_be_missing() {
        let forbids = |spec: Value, replicas| {
            Budget(json!({"spec": spec}).into()).forbids_all(replicas).is_some()
        };
        assert!(forbids(json!({"maxUnavailable": 0}), 5));
        assert!(forbids(json!({"maxUnavailable": "0%"}), 5));
        assert!(forbids(json!({"minAvailable": 2}), 2));
        assert!(forbids(json!({"minAvailable": "80%"}), 4), "3.2 pods are 4");
        assert!(!forbids(json!({"minAvailable": "80%"}), 5));
        assert!(!forbids(json!({"maxUnavailable": "1%"}), 2));
        assert!(!forbids(json!({}), 1));
    }
}
