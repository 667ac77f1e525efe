//! Proves from a live object alone that a write would change nothing.
//!
//! A `false` only means that the server has to be asked.

use serde_json::{Map, Value};

use super::ownership::{entries, names_item};
use super::{Object, content_of};

/// Whether a merge patch would change nothing. Lists must be equal as a whole.
pub fn is_merged(patch: &Value, live: &Value) -> bool {
    let (Value::Object(patch), Value::Object(live)) = (patch, live) else { return patch == live };
    patch.iter().all(|(key, wanted)| match live.get(key) {
        Some(found) => !wanted.is_null() && is_merged(wanted, found),
        None => wanted.is_null() && !key.starts_with('$'),
    })
}

/// Whether `manager` has applied exactly these fields, and they still have these values. An apply
/// also removes what its manager leaves out, so equal values alone are not enough.
pub fn is_applied(body: &Value, manager: &str, live: &Object) -> bool {
    let is_own = |entry: &&Value| {
        entry["manager"] == manager
            && entry["operation"] == "Apply"
            && entry["apiVersion"] == body["apiVersion"]
            && entry["subresource"].is_null()
    };
    let owned = entries(live).iter().find(is_own);
    owned.is_some_and(|entry| covers(&entry["fieldsV1"], &without_identity(body), live))
}

/// Removes an object's type and name, which no field manager owns.
fn without_identity(body: &Value) -> Value {
    let mut body = content_of(body.clone());
    let Value::Object(fields) = &mut body else { return body };
    fields.retain(|key, value| match (key.as_str(), value) {
        ("metadata", Value::Object(metadata)) => {
            metadata.retain(|key, _| key != "name" && key != "namespace");
            !metadata.is_empty()
        }
        (key, _) => key != "apiVersion" && key != "kind",
    });
    body
}

/// Whether a field set has exactly the fields of `wanted`, each with that value in `live`.
fn covers(set: &Value, wanted: &Value, live: &Value) -> bool {
    let Value::Object(set) = set else { return false };
    let members = set.keys().filter(|key| *key != ".").count();
    match (wanted, live) {
        _ if members == 0 => wanted == live,
        (Value::Object(wanted), Value::Object(live)) => {
            let is_covered = |(key, value): (&String, &Value)| {
                let found = set.get(&format!("f:{key}")).zip(live.get(key));
                found.is_some_and(|(below, live)| covers(below, value, live))
            };
            wanted.len() == members && wanted.iter().all(is_covered)
        }
        (Value::Array(wanted), Value::Array(live)) => {
            let owned: Vec<_> =
                live.iter().filter_map(|item| Some((member_for(set, item)?, item))).collect();
            [wanted.len(), owned.len()] == [members; 2]
                && wanted.iter().zip(owned).all(|(value, (below, live))| covers(below, value, live))
        }
        _ => false,
    }
}

/// Finds one item's part of a list's field set, which names items by their keys or by their value.
fn member_for<'a>(set: &'a Map<String, Value>, item: &Value) -> Option<&'a Value> {
    let by_keys = || Some(set.iter().find(|(member, _)| names_item(member, Some(item)))?.1);
    if item.is_object() { by_keys() } else { set.get(&format!("v:{item}")) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_apply_is_moot_only_with_the_same_fields_values_and_order() {
        let port = |number: u16| json!({"port": number});
        let member = json!({".": {}, "f:port": {}});
        let set = json!({
            "f:metadata": {"f:finalizers": {r#"v:"a""#: {}}},
            "f:spec": {
                "f:selector": {},
                "f:ports": {r#"k:{"port":1}"#: member, r#"k:{"port":2}"#: member},
            },
        });
        let entry =
            json!({"manager": "us", "operation": "Apply", "apiVersion": "v1", "fieldsV1": set});
        let live = Object::from(json!({
            "metadata": {"name": "n", "finalizers": ["theirs", "a"], "managedFields": [entry]},
            "spec": {
                "selector": {"a": "1", "b": "2"},
                "ports": [{"port": 1, "protocol": "TCP"}, port(9), port(2)],
                "type": "ClusterIP",
            },
        }));
        let body = json!({
            "apiVersion": "v1",
            "metadata": {"name": "n", "finalizers": ["a"]},
            "spec": {"selector": {"a": "1", "b": "2"}, "ports": [port(1), port(2)]},
        });
        assert!(is_applied(&body, "us", &live));
        assert!(!is_applied(&body, "them", &live));
        for edit in [
            json!({"apiVersion": "v2"}),
            json!({"metadata": {"finalizers": null}}),
            json!({"metadata": {"finalizers": ["theirs"]}}),
            json!({"spec": {"selector": {"b": null}}}),
            json!({"spec": {"selector": null}}),
            json!({"spec": {"ports": [port(2), port(1)]}}),
            json!({"spec": {"ports": [port(1)]}}),
            json!({"spec": {"ports": [port(1), port(9)]}}),
            json!({"spec": {"type": "ClusterIP"}}),
        ] {
            let mut edited = body.clone();
            json_patch::merge(&mut edited, &edit);
            assert!(!is_applied(&edited, "us", &live), "{edit}");
        }
    }

    #[test]
    fn a_merge_is_moot_only_if_merging_changes_nothing() {
        fn any(random: &mut fastrand::Rng, depth: u8) -> Value {
            match random.u8(..if depth == 0 { 4 } else { 10 }) {
                0 => Value::Null,
                1 => json!([random.u8(..2)]),
                2 | 3 => random.u8(..2).into(),
                _ => (0..random.u8(..3))
                    .map(|_| (random.u8(..2).to_string(), any(random, depth - 1)))
                    .collect(),
            }
        }
        let mut random = fastrand::Rng::with_seed(1);
        let mut proved = 0;
        for _ in 0..5000 {
            let [patch, live] = [(); 2].map(|()| json!({"a": any(&mut random, 2)}));
            let mut merged = live.clone();
            json_patch::merge(&mut merged, &patch);
            assert_eq!(is_merged(&patch, &live), merged == live, "{patch} on {live}");
            if merged == live {
                proved += 1;
            }
        }
        assert!(proved > 100);
    }
}
