//! The scheduler's rule that spreads a workload's pods over zones or nodes.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::TopologySpreadConstraint;

use super::neighbours::Neighbours;
use super::placement::{Node, why_repelled, why_unselected};
use super::pods::Pod;
use crate::model::object::{Object, Selector};

/// One of a pod's hard constraints, with the pods that it counts in each domain.
pub struct Spread<'a> {
    key: &'a str,
    counts: HashMap<&'a str, i32>,
    /// The most pods that a domain may have before this one is added.
    most: i32,
}

impl<'a> Spread<'a> {
    /// `nodes` includes the cordoned ones, which count as empty domains unless the pod says not to.
    pub fn of(pod: &'a Pod, nodes: &[&'a Node], others: &Neighbours<'_>) -> Vec<Self> {
        let constraints = pod.spec.topology_spread_constraints.iter().flatten();
        let hard: Vec<_> =
            constraints.filter(|it| it.when_unsatisfiable == "DoNotSchedule").collect();
        let has_keys =
            |node: &Node| hard.iter().all(|it| node.object.label(&it.topology_key).is_some());
        let of_one = |rule: &'a TopologySpreadConstraint| {
            let counts_in = |node: &&&Node| {
                let ignores_affinity = rule.node_affinity_policy.as_deref() == Some("Ignore");
                let honours_taints = rule.node_taints_policy.as_deref() == Some("Honor");
                has_keys(node)
                    && (ignores_affinity || why_unselected(pod, &node.object).is_none())
                    && !(honours_taints && (node.is_closed || why_repelled(pod, node).is_some()))
            };
            let domain = |node: &&'a Node| {
                Some((node.object.name(), node.object.label(&rule.topology_key)?))
            };
            Self::new(
                pod,
                rule,
                &nodes.iter().filter(counts_in).filter_map(domain).collect(),
                others,
            )
        };
        hard.iter().copied().map(of_one).collect()
    }

    fn new(
        pod: &Object,
        rule: &'a TopologySpreadConstraint,
        domains: &HashMap<&str, &'a str>,
        others: &Neighbours<'_>,
    ) -> Self {
        let selector = Selector::from_typed(rule.label_selector.as_ref());
        let is_counted = |other: &Object| {
            let is_alike =
                |key: &String| pod.label(key).is_none_or(|own| other.label(key) == Some(own));
            rule.label_selector.is_some()
                && other.namespace() == pod.namespace()
                && selector.matches(other)
                && rule.match_label_keys.iter().flatten().all(is_alike)
        };
        let mut counts: HashMap<_, _> = domains.values().map(|domain| (*domain, 0)).collect();
        for (_, node) in others.present(&selector).filter(|(other, _)| is_counted(other)) {
            if let Some(domain) = domains.get(node.name()) {
                *counts.entry(*domain).or_default() += 1;
            }
        }
        let is_short =
            rule.min_domains.is_some_and(|least| counts.len() < least.unsigned_abs() as usize);
        let fewest = counts.values().copied().min().filter(|_| !is_short).unwrap_or(0);
        let most = fewest + rule.max_skew - i32::from(is_counted(pod));
        Self { key: &rule.topology_key, counts, most }
    }

    pub fn why_excluded(&self, node: &Object) -> Option<String> {
        let here = node.label(self.key).map(|domain| self.counts.get(domain).copied().unwrap_or(0));
        here.is_none_or(|here| here > self.most).then(|| {
            format!("its topology spread over {} is not met, as cordoned nodes count too", self.key)
        })
    }
}
