//! Budgets that would hold a drain up, by the drain's own check.

use std::collections::HashMap;

use super::pods::Broods;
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
    let evicted = broods.all().filter(|(_, brood)| !belongs_to_its_node(&brood.sample));
    evicted
        .filter_map(|(name, brood)| {
            let around = budgets.get(brood.sample.namespace()?)?;
            Budget::trouble(around, &brood.sample, name, replicas.get(name).copied())
        })
        .collect()
}
