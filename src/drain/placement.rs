//! The scheduler's hard rules about which node a pod may run on.

use serde_json::Value;

use crate::object::{Object, Selector, items, text};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// These taints only echo a node's cordon and readiness, which the caller judges. They lag behind
/// both, and a preview that uncordons a node does not lift them.
const ECHOES: [&str; 2] = ["node.kubernetes.io/unschedulable", "node.kubernetes.io/not-ready"];

/// A pod, and the node that it is on or is expected to move to.
pub type Placed<'a> = (&'a Object, &'a Object);

/// Why `pod` may not run on `node`, whatever room there is.
pub fn objection(
    pod: &Object,
    volumes: &[Object],
    node: &Object,
    neighbours: &[Placed<'_>],
) -> Option<String> {
    let spec = &pod["spec"];
    let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();
    if let Some((key, value)) = selector.find(|(key, value)| node.label(key) != value.as_str()) {
        return Some(format!("its nodeSelector wants {key}={}", text(value)));
    }
    if !admits(&spec["affinity"]["nodeAffinity"][REQUIRED], node) {
        return Some("its node affinity is not met".to_owned());
    }
    let repels = |taint: &&Value| {
        taint["effect"] != "PreferNoSchedule"
            && !ECHOES.contains(&text(&taint["key"]))
            && !tolerates(pod, taint)
    };
    if let Some(taint) = items(&node["spec"]["taints"]).iter().find(repels) {
        return Some(format!("it does not tolerate the taint {}", text(&taint["key"])));
    }
    let is_out_of_reach = |it: &&Object| !admits(&it["spec"]["nodeAffinity"]["required"], node);
    if let Some(volume) = volumes.iter().find(is_out_of_reach) {
        return Some(format!("its volume {} cannot be attached there", volume.name()));
    }
    let terms = |kind: &str| items(&spec["affinity"][kind][REQUIRED]).iter();
    let is_near = |term: &Value| {
        let (key, mut found) = (text(&term["topologyKey"]), matching(pod, term, neighbours));
        found.any(|(_, theirs)| node.label(key).is_some() && node.label(key) == theirs.label(key))
    };
    if terms("podAntiAffinity").any(is_near) {
        return Some("its pod anti-affinity is not met".to_owned());
    }
    // Pods that it wants to be near may themselves be about to move.
    let is_far = |term| matching(pod, term, neighbours).next().is_some() && !is_near(term);
    terms("podAffinity").any(is_far).then(|| "its pod affinity is not met".to_owned())
}

pub fn tolerates(pod: &Object, taint: &Value) -> bool {
    items(&pod["spec"]["tolerations"]).iter().any(|toleration| {
        let covers =
            |field| text(&toleration[field]).is_empty() || toleration[field] == taint[field];
        covers("key")
            && covers("effect")
            && (toleration["operator"] == "Exists"
                || text(&toleration["value"]) == text(&taint["value"]))
    })
}

/// The neighbours that a pod affinity term is about. A namespace selector counts as all of them.
fn matching<'a>(
    pod: &Object,
    term: &Value,
    neighbours: &'a [Placed<'a>],
) -> impl Iterator<Item = &'a Placed<'a>> {
    let selector = Selector::from_spec(&term["labelSelector"]);
    let in_reach = |other: &Object| match items(&term["namespaces"]) {
        _ if term["namespaceSelector"].is_object() => true,
        [] => other.namespace() == pod.namespace(),
        named => named.iter().any(|name| name.as_str() == other.namespace()),
    };
    neighbours.iter().filter(move |(other, _)| {
        term["labelSelector"].is_object() && in_reach(other) && selector.matches(other)
    })
}

/// Whether a `NodeSelector` is absent, or has a term that the node meets.
fn admits(selector: &Value, node: &Object) -> bool {
    let meets = |term: &Value| {
        let (labels, fields) = (items(&term["matchExpressions"]), items(&term["matchFields"]));
        labels.len() + fields.len() > 0
            && labels.iter().all(|rule| holds(rule, node.label(text(&rule["key"]))))
            && fields.iter().all(|rule| holds(rule, Some(node.name())))
    };
    selector.is_null() || items(&selector["nodeSelectorTerms"]).iter().any(meets)
}

fn holds(rule: &Value, actual: Option<&str>) -> bool {
    let is_listed = items(&rule["values"]).iter().any(|value| value.as_str() == actual);
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    let numbers = number(actual).zip(number(rule["values"][0].as_str()));
    match text(&rule["operator"]) {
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
    use serde_json::json;

    use super::*;

    fn node(name: &str, taints: Value) -> Object {
        let labels = json!({"host": name, "zone": "a", "cores": "8"});
        json!({"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}}).into()
    }

    fn pod(spec: Value) -> Object {
        json!({"metadata": {"namespace": "n", "labels": {"app": "web"}}, "spec": spec}).into()
    }

    #[test]
    fn node_affinity_needs_all_of_any_one_term() {
        let rule = |key: &str, operator: &str, value: &str| json!({"key": key, "operator": operator, "values": [value]});
        let admitted = |terms: &[&[Value]]| {
            let terms: Value = terms.iter().map(|all| json!({"matchExpressions": all})).collect();
            admits(&json!({"nodeSelectorTerms": terms}), &node("n1", Value::Null))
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
            objection(&pod(json!({"tolerations": [toleration]})), &[], &tainted, &[]).is_none()
        };
        assert!(fits(json!({"operator": "Exists"})) && fits(json!({"key": "team", "value": "db"})));
        assert!(!fits(json!({"key": "team", "value": "web"})));
        assert!(!fits(json!({"operator": "Exists", "effect": "NoExecute"})));
    }

    #[test]
    fn the_taint_of_a_lifted_cordon_repels_nothing() {
        let taints = json!([{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]);
        assert_eq!(objection(&pod(json!({})), &[], &node("n1", taints), &[]), None);
    }

    #[test]
    fn pod_affinity_goes_by_the_topology_key() {
        let (here, there) = (node("n1", Value::Null), node("n2", Value::Null));
        let fits = |kind: &str, key: &str| {
            let term =
                json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": key});
            let pod = pod(json!({"affinity": {kind: {REQUIRED: [term]}}}));
            objection(&pod, &[], &here, &[(&pod, &there)]).is_none()
        };
        assert!(fits("podAntiAffinity", "host") && !fits("podAntiAffinity", "zone"));
        assert!(fits("podAffinity", "zone") && !fits("podAffinity", "host"));
    }
}
