//! Budgets that would hold a drain up, by the drain's own check.

use std::collections::HashMap;

use super::pods::{Brood, Broods};
use super::reader::Reader;
use super::workloads::Workload;
use crate::drain::{Budget, belongs_to_its_node};
use crate::finding::Finding;
use crate::object::Object;

pub async fn check(reader: &Reader<'_>, workloads: &[Workload], broods: &Broods) -> Vec<Finding> {
    let by_namespace = |budgets: &mut HashMap<String, Vec<Budget>>, budget: Object| {
        let namespace = budget.namespace().unwrap_or_default().to_owned();
        budgets.entry(namespace).or_default().push(Budget(budget.without_ownership()));
    };
    let budgets = reader.fold("budgets", reader.query(&Budget::resource()), by_namespace).await;
    let budgets = budgets.unwrap_or_default();
    let replicas: HashMap<_, _> =
        workloads.iter().filter_map(|it| Some((it.target.to_string(), it.replicas?))).collect();
    let is_evicted = |brood: &Brood| {
        !belongs_to_its_node(&brood.sample) && brood.pods.iter().any(|pod| !pod.node.is_empty())
    };
    let judge = |name: &str, brood: &Brood| {
        let around = budgets.get(brood.sample.namespace()?)?;
        let budget = around.iter().find(|budget| budget.covers(&brood.sample))?;
        // One for a database's primary covers one pod, however many replicas there are.
        let (covered, others): (Vec<_>, Vec<_>) =
            broods.named(name).partition(|it| budget.covers(&it.sample));
        let pods = match others.is_empty() {
            true => replicas.get(name).copied(),
            false => Some(covered.iter().map(|it| it.pods.len()).sum()),
        };
        Budget::trouble(around, &brood.sample, name, pods)
    };
    let evicted = broods.all().filter(|(_, brood)| is_evicted(brood));
    evicted.filter_map(|(name, brood)| judge(name, brood)).collect()
}
