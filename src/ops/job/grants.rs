//! Rights as RBAC roles, and IAM actions as a policy.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::clients::k8s::{Eks, Right};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Returns one role for each namespace, and one with no namespace for the whole cluster.
pub fn roles(mut rights: BTreeSet<Right>) -> Vec<Value> {
    rights.extend(rights.iter().filter_map(to_delegate).collect::<Vec<_>>());
    let is_covered = |right: &&Right| {
        let wider = [right.unnamed(), Right { namespace: None, ..right.unnamed() }];
        wider.iter().any(|wider| wider != *right && rights.contains(wider))
    };
    let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for right in rights.iter().filter(|right| !is_covered(right)) {
        names
            .entry((&right.namespace, &right.group, &right.resource, right.verb))
            .or_default()
            .extend(&right.name);
    }
    let mut verbs: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((namespace, group, resource, verb), names) in names {
        verbs.entry((namespace, group, resource, names)).or_default().push(verb);
    }
    let mut rules: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((namespace, group, resource, names), verbs) in verbs {
        let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        if !names.is_empty() {
            rule["resourceNames"] = json!(names);
        }
        rules.entry(namespace).or_default().push(rule);
    }
    rules.into_iter().map(|(namespace, rules)| json!({"namespace": namespace.as_deref().unwrap_or_default(), "rules": rules})).collect()
}

/// Returns the `bind` or `escalate` right that Kubernetes requires for a write to RBAC objects.
fn to_delegate(right: &Right) -> Option<Right> {
    let is_write = right.group == RBAC && ["create", "patch", "update"].contains(&right.verb);
    let (resource, verb) = match right.resource.strip_suffix("bindings") {
        Some(role) => (format!("{role}s"), "bind"),
        None => (right.resource.clone(), "escalate"),
    };
    is_write.then(|| Right { resource, verb, ..right.unnamed() })
}

pub fn iam_policy(clusters: &[Eks], mut actions: BTreeSet<&str>) -> Option<Value> {
    if clusters.is_empty() {
        return None;
    }
    actions.insert("eks:DescribeCluster");
    let parts = |Eks { arn, .. }: &Eks| {
        let inner = ["nodegroup", "access-entry", "podidentityassociation"];
        [arn.clone()]
            .into_iter()
            .chain(inner.map(|kind| arn.replace(":cluster/", &format!(":{kind}/")) + "/*"))
    };
    let (on_clusters, others): (Vec<_>, Vec<_>) =
        actions.into_iter().partition(|action| action.starts_with("eks:"));
    let resources: Vec<_> = clusters.iter().flat_map(parts).collect();
    let mut statements =
        vec![json!({"Effect": "Allow", "Action": on_clusters, "Resource": resources})];
    if !others.is_empty() {
        statements.push(json!({"Effect": "Allow", "Action": others, "Resource": "*"}));
    }
    Some(json!({"Version": "2012-10-17", "Statement": statements}))
}
