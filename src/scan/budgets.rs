//! Finds the disruption budgets that would block a drain, with the drain's own check.

use std::collections::HashMap;

use super::pods::{PodGroup, PodGroups};
use super::reader::Reader;
use super::workloads::WorkloadSummary;
use crate::features::nodes::drain::{Budget, Budgets, belongs_to_its_node};
use crate::model::finding::Finding;
use crate::model::object::Object;

pub async fn check(
    reader: &Reader<'_>,
    workloads: &[WorkloadSummary],
    pod_groups: &PodGroups,
) -> Vec<Finding> {
    let keep = |budgets: &mut Vec<Budget>, budget: Object| {
        budgets.extend(reader.attempt("budgets", Budget::new(budget.without_ownership())));
    };
    let budgets = reader.fold("budgets", reader.query(&Budget::resource()), keep).await;
    let budgets = Budgets::new(budgets.unwrap_or_default());
    let replicas: HashMap<_, _> =
        workloads.iter().filter_map(|it| Some((it.target.to_string(), it.replicas?))).collect();
    let is_evicted = |pod_group: &PodGroup| {
        !belongs_to_its_node(&pod_group.sample)
            && pod_group.pods.iter().any(|pod| !pod.node.is_empty())
    };
    let judge = |name: &str, pod_group: &PodGroup| {
        let covering = budgets.covering(&pod_group.sample);
        let budget = *covering.first()?;
        let covers = |pod| budgets.covering(pod).into_iter().any(|it| std::ptr::eq(it, budget));
        // A budget for a database's primary covers one pod, however many replicas there are.
        let (covered, others): (Vec<_>, Vec<_>) =
            pod_groups.named(name).partition(|it| covers(&it.sample));
        let pods = if others.is_empty() {
            replicas.get(name).copied()
        } else {
            Some(covered.iter().map(|it| it.pods.len()).sum())
        };
        Budget::problem(&covering, name, pods)
    };
    let evicted = pod_groups.all().filter(|(_, pod_group)| is_evicted(pod_group));
    evicted.filter_map(|(name, pod_group)| judge(name, pod_group)).collect()
}
