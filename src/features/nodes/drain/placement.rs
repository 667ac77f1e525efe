//! The scheduler's hard rules about which node a pod may run on.

use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, NodeSpec, NodeStatus,
    PersistentVolume, PodAffinityTerm, Taint,
};

use super::neighbours::{Neighbours, PodOnNode};
use super::pods::Pod;
use super::requests::ResourceAmounts;
use crate::error::Result;
use crate::model::object::{Object, Selector};

/// These taints only echo a node's cordon and readiness, which the caller judges. They lag behind
/// both, and a preview that uncordons a node does not lift them.
const CONDITION_TAINTS: [&str; 2] =
    ["node.kubernetes.io/unschedulable", "node.kubernetes.io/not-ready"];

/// A node, with what the scheduler reads of it.
pub struct Node {
    pub object: Object,
    taints: Vec<Taint>,
    pub allocatable: ResourceAmounts,
    /// Whether it takes no new pods, or is about to take none.
    pub is_closed: bool,
}

impl Node {
    pub fn new(object: Object) -> Result<Self> {
        let taints = object.spec::<NodeSpec>()?.taints.unwrap_or_default();
        let allocatable =
            ResourceAmounts::read(object.status::<NodeStatus>()?.allocatable.as_ref());
        Ok(Self { object, taints, allocatable, is_closed: false })
    }
}

/// Says why `pod` may not run on `node`, whatever room there is.
pub fn why_excluded(
    pod: &Pod,
    volumes: &[PersistentVolume],
    candidate: &Node,
    neighbours: &Neighbours<'_>,
) -> Option<String> {
    let node = &candidate.object;
    if let Some(why) = why_unselected(pod, node).or_else(|| why_repelled(pod, candidate)) {
        return Some(why);
    }
    let affinity = pod.spec.affinity.as_ref();
    let cannot_attach = |volume: &&PersistentVolume| {
        !admits(
            volume.spec.as_ref().and_then(|it| it.node_affinity.as_ref()?.required.as_ref()),
            node,
        )
    };
    if let Some(volume) = volumes.iter().find(cannot_attach) {
        let name = volume.metadata.name.as_deref().unwrap_or_default();
        return Some(format!("its volume {name} cannot be attached there"));
    }
    let is_near = |term: &PodAffinityTerm| {
        let here = node.label(&term.topology_key);
        here.is_some()
            && matching(pod, term, neighbours)
                .any(|(_, theirs)| theirs.label(&term.topology_key) == here)
    };
    let apart = affinity.and_then(|it| {
        it.pod_anti_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    if apart.into_iter().flatten().any(is_near) {
        return Some("its pod anti-affinity is not met".to_owned());
    }
    // The pods that it wants to be near may themselves be about to move.
    let is_far = |term| matching(pod, term, neighbours).next().is_some() && !is_near(term);
    let together = affinity.and_then(|it| {
        it.pod_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    together.into_iter().flatten().any(is_far).then(|| "its pod affinity is not met".to_owned())
}

pub fn why_unselected(pod: &Pod, node: &Object) -> Option<String> {
    let mut selector = pod.spec.node_selector.iter().flatten();
    if let Some((key, value)) = selector.find(|(key, value)| node.label(key) != Some(value)) {
        return Some(format!("its nodeSelector wants {key}={value}"));
    }
    let required = pod.spec.affinity.as_ref().and_then(|it| {
        it.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    (!admits(required, node)).then(|| "its node affinity is not met".to_owned())
}

pub fn why_repelled(pod: &Pod, node: &Node) -> Option<String> {
    let repels = |taint: &&Taint| {
        taint.effect != "PreferNoSchedule"
            && !CONDITION_TAINTS.contains(&taint.key.as_str())
            && !tolerates(pod, taint)
    };
    let taint = node.taints.iter().find(repels)?;
    Some(format!("it does not tolerate the taint {}", taint.key))
}

pub fn tolerates(pod: &Pod, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    pod.spec.tolerations.iter().flatten().any(|toleration| {
        ["", &taint.key].contains(&text(&toleration.key))
            && ["", &taint.effect].contains(&text(&toleration.effect))
            && (text(&toleration.operator) == "Exists"
                || text(&toleration.value) == text(&taint.value))
    })
}

/// Returns the neighbours that an affinity term matches. A namespace selector counts as all.
fn matching<'a>(
    pod: &Object,
    term: &PodAffinityTerm,
    neighbours: &Neighbours<'a>,
) -> impl Iterator<Item = PodOnNode<'a>> {
    let selector = Selector::from_typed(term.label_selector.as_ref());
    let is_in_scope = |other: &Object| match term.namespaces.as_deref().unwrap_or_default() {
        _ if term.namespace_selector.is_some() => true,
        [] => other.namespace() == pod.namespace(),
        named => named.iter().any(|name| Some(name.as_str()) == other.namespace()),
    };
    neighbours
        .settled(&selector)
        .filter(move |(other, _)| term.label_selector.is_some() && is_in_scope(other))
}

/// Whether a selector is absent, or has a term that the node meets.
fn admits(selector: Option<&NodeSelector>, node: &Object) -> bool {
    let meets = |term: &NodeSelectorTerm| {
        let labels = term.match_expressions.as_deref().unwrap_or_default();
        let fields = term.match_fields.as_deref().unwrap_or_default();
        labels.len() + fields.len() > 0
            && labels.iter().all(|rule| holds(rule, node.label(&rule.key)))
            && fields.iter().all(|rule| holds(rule, Some(node.name())))
    };
    selector.is_none_or(|selector| selector.node_selector_terms.iter().any(meets))
}

fn holds(rule: &NodeSelectorRequirement, actual: Option<&str>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let is_listed = values.iter().any(|value| Some(value.as_str()) == actual);
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    let numbers = number(actual).zip(number(values.first().map(String::as_str)));
    match rule.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => numbers.is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers.is_some_and(|(actual, bound)| actual < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::features::nodes::drain::neighbours::Place;

    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

    fn node(name: &str, taints: Value) -> Node {
        let labels = json!({"host": name, "zone": "a", "cores": "8"});
        Node::new(
            json!({"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}})
                .into(),
        )
        .unwrap()
    }

    fn pod(spec: Value) -> Pod {
        Pod::new(
            json!({"metadata": {"namespace": "n", "labels": {"app": "web"}}, "spec": spec}).into(),
        )
        .unwrap()
    }

    #[test]
    fn node_affinity_needs_all_of_any_one_term() {
        let rule = |key: &str, operator: &str, value: &str| json!({"key": key, "operator": operator, "values": [value]});
        let admitted = |terms: &[&[Value]]| {
            let terms: Value = terms.iter().map(|all| json!({"matchExpressions": all})).collect();
            let selector = serde_json::from_value(json!({"nodeSelectorTerms": terms})).unwrap();
            admits(Some(&selector), &node("n1", Value::Null).object)
        };
        assert!(admitted(&[&[rule("zone", "In", "b")], &[rule("cores", "Gt", "4")]]));
        assert!(admitted(&[&[rule("gpu", "NotIn", "x"), rule("gpu", "DoesNotExist", "")]]));
        assert!(!admitted(&[&[rule("zone", "In", "a"), rule("cores", "Lt", "8")]]));
        assert!(!admitted(&[&[]]));
    }

    #[test]
    fn a_toleration_has_to_match_key_value_and_effect() {
        let tainted = node("n1", json!([{"key": "team", "value": "db", "effect": "NoSchedule"}]));
        let fits = |toleration: Value| {
            why_excluded(
                &pod(json!({"tolerations": [toleration]})),
                &[],
                &tainted,
                &Neighbours::new([]),
            )
            .is_none()
        };
        assert!(fits(json!({"operator": "Exists"})) && fits(json!({"key": "team", "value": "db"})));
        assert!(!fits(json!({"key": "team", "value": "web"})));
        assert!(!fits(json!({"operator": "Exists", "effect": "NoExecute"})));
    }

    #[test]
    fn the_taint_of_a_lifted_cordon_repels_nothing() {
        let taints = json!([{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]);
        assert_eq!(
            why_excluded(&pod(json!({})), &[], &node("n1", taints), &Neighbours::new([])),
            None
        );
    }

    #[test]
    fn pod_affinity_goes_by_the_topology_key() {
        let (here, there) = (node("n1", Value::Null), node("n2", Value::Null));
        let fits = |kind: &str, key: &str| {
            let term =
                json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": key});
            let pod = pod(json!({"affinity": {kind: {REQUIRED: [term]}}}));
            why_excluded(
                &pod,
                &[],
                &here,
                &Neighbours::new([(&*pod, Place::Settled(&there.object))]),
            )
            .is_none()
        };
        assert!(fits("podAntiAffinity", "host") && !fits("podAntiAffinity", "zone"));
        assert!(fits("podAffinity", "zone") && !fits("podAffinity", "host"));
    }
}
