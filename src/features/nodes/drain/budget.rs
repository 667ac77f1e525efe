//! PodDisruptionBudgets.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use k8s_openapi::api::policy::v1::{PodDisruptionBudgetSpec, PodDisruptionBudgetStatus};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::json;

use super::pods::Pod;
use crate::clients::k8s::{self, Query};
use crate::engine::View;
use crate::error::Result;
use crate::features::nodes::codes::{
    DRAIN_BUDGET_EXHAUSTED, DRAIN_BUDGET_NEVER, DRAIN_BUDGET_OVERLAP,
};
use crate::model::finding::Finding;
use crate::model::object::health::{find_condition, is_ready};
use crate::model::object::{Object, ObjectRef, Resource, Selector, SelectorIndex, selection, text};
use crate::support::text::some_of;

pub struct Budget {
    object: Object,
    spec: PodDisruptionBudgetSpec,
    status: PodDisruptionBudgetStatus,
}

impl Budget {
    pub fn new(object: Object) -> Result<Self> {
        Ok(Self { spec: object.spec()?, status: object.status()?, object })
    }

    pub fn resource() -> Resource {
        selection::budgets()
    }

    /// Reports why the budgets `covering` a pod of the workload `name` would not let it be evicted.
    pub fn problem(covering: &[&Self], name: &str, replicas: Option<usize>) -> Option<Finding> {
        let [budget] = covering[..] else {
            return (!covering.is_empty()).then(|| {
                let cause = format!(
                    "Kubernetes evicts no pod that has several budgets: {}",
                    some_of(covering, 3)
                );
                Finding::new(DRAIN_BUDGET_OVERLAP, name, cause, "narrow or delete all but one")
                    .in_group("several")
            });
        };
        if let Some(setting) = budget.forbids_all(replicas.unwrap_or(1)) {
            let cause = format!("{setting}, so no pod of {name} can ever be evicted");
            let remedy = "add a replica, or relax the budget";
            return Some(
                Finding::new(DRAIN_BUDGET_NEVER, budget.target(), cause, remedy)
                    .in_group("too-strict"),
            );
        }
        let uncounted = find_condition(&budget.object, "DisruptionAllowed");
        if let Some(condition) = uncounted.filter(|it| it["reason"] == "SyncFailed") {
            let cause = format!(
                "Kubernetes cannot count its pods, and so evicts none: {}",
                text(&condition["message"])
            );
            let remedy = "give it a `minAvailable` that is a whole number";
            return Some(
                Finding::new(DRAIN_BUDGET_NEVER, budget.target(), cause, remedy)
                    .in_group("uncounted"),
            );
        }
        budget.is_exhausted().then(|| {
            let cause = format!("it allows no eviction now: {}", budget.state());
            let remedy = "the drain waits for it; repair the pods that are not ready";
            Finding::new(DRAIN_BUDGET_EXHAUSTED, budget.target(), cause, remedy)
        })
    }

    /// Whether Kubernetes evicts this pod whatever its budget allows, since it serves nobody.
    pub fn exempt(covering: &[&Self], pod: &Object) -> bool {
        let spares_unready = |budget: &Self| {
            let [healthy, needed] = budget.health();
            budget.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
                || (needed > 0 && healthy >= needed)
        };
        pod["status"]["phase"] == "Pending"
            || (!is_ready(pod) && matches!(covering[..], [budget] if spares_unready(budget)))
    }

    /// An empty selector covers all pods, and an absent one covers none.
    fn selector(&self) -> Option<Selector> {
        self.spec.selector.as_ref().map(|spec| Selector::from_typed(Some(spec)))
    }

    pub fn allowed_now(&self) -> usize {
        unsigned(self.status.disruptions_allowed)
    }

    /// Whether it allows no eviction now. A status that is older than the spec is ignored.
    fn is_exhausted(&self) -> bool {
        self.status.observed_generation == self.object["metadata"]["generation"].as_i64()
            && self.allowed_now() == 0
            && unsigned(self.status.expected_pods) > 0
    }

    /// Returns how many of its pods are healthy, and how many must be.
    fn health(&self) -> [usize; 2] {
        [self.status.current_healthy, self.status.desired_healthy].map(unsigned)
    }

    pub fn state(&self) -> String {
        let [healthy, needed] = self.health();
        // Kubernetes counts a pod as gone from the moment of its eviction, even if that was cut off.
        let evicted = self.status.disrupted_pods.iter().flatten().next();
        let evicted =
            evicted.map(|(pod, _)| format!("; it counts {pod} as evicted for up to two minutes"));
        format!("it has {healthy} healthy and must keep {needed}{}", evicted.unwrap_or_default())
    }

    /// Returns the setting that allows no eviction even with all pods ready, if there is one. It
    /// reads the spec, not the status, because an earlier step may be about to change it.
    pub fn forbids_all(&self, replicas: usize) -> Option<String> {
        let pods = replicas.max(unsigned(self.status.expected_pods));
        if let Some(most) = &self.spec.max_unavailable
            && share(most, pods) == Some(0)
        {
            return Some(format!("maxUnavailable is {}", json!(most)));
        }
        let least = self.spec.min_available.as_ref()?;
        (share(least, pods)? >= pods).then(|| format!("minAvailable is {} of {pods}", json!(least)))
    }

    fn target(&self) -> ObjectRef {
        Self::resource().reference(&self.object)
    }
}

/// Budgets, by their namespace and the pods that they cover.
pub struct Budgets(HashMap<String, (Vec<Budget>, SelectorIndex)>);

impl Budgets {
    pub fn new(budgets: impl IntoIterator<Item = Budget>) -> Self {
        let mut by_namespace: HashMap<_, Vec<_>> = HashMap::new();
        for budget in budgets {
            let namespace = budget.object.namespace().unwrap_or_default().to_owned();
            by_namespace.entry(namespace).or_default().push(budget);
        }
        let indexed = |(namespace, budgets): (_, Vec<Budget>)| {
            let index = SelectorIndex::new(budgets.iter().map(Budget::selector));
            (namespace, (budgets, index))
        };
        Self(by_namespace.into_iter().map(indexed).collect())
    }

    /// Lists the budgets in the namespaces of these pods.
    pub async fn for_pods(view: &View, pods: &[&Pod]) -> Result<Self> {
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| pod.namespace()).collect();
        let list = async |namespace| view.list(&Query::new(&Budget::resource(), namespace)).await;
        let listed: Result<Vec<_>> = k8s::each(namespaces, list).await.into_iter().collect();
        let budgets: Result<Vec<_>> = listed?.into_iter().flatten().map(Budget::new).collect();
        Ok(Self::new(budgets?))
    }

    pub fn covering(&self, pod: &Object) -> Vec<&Budget> {
        let Some((budgets, index)) = pod.namespace().and_then(|it| self.0.get(it)) else {
            return Vec::new();
        };
        index.selecting(pod).into_iter().map(|at| &budgets[at]).collect()
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target().fmt(f)
    }
}

/// Returns a number, or a percentage of `total` rounded up as Kubernetes does.
fn share(amount: &IntOrString, total: usize) -> Option<usize> {
    match amount {
        IntOrString::String(text) => {
            Some((text.strip_suffix('%')?.parse::<usize>().ok()? * total).div_ceil(100))
        }
        IntOrString::Int(number) => usize::try_from(*number).ok(),
    }
}

fn unsigned(count: impl Into<Option<i32>>) -> usize {
    count.into().and_then(|count| count.try_into().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_budget_forbids_all_when_no_pod_may_be_missing() {
        let forbids = |spec: Value, replicas| {
            Budget::new(json!({"spec": spec}).into()).unwrap().forbids_all(replicas).is_some()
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
