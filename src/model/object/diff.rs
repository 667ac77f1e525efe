//! Field-level differences between two versions of an object.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::path::list_key;
use super::{FieldPath, Segment};

#[derive(Clone, Debug, PartialEq)]
pub struct FieldChange {
    pub path: FieldPath,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// Compares maps key by key, lists with keys item by item, and anything else as a whole.
pub fn diff(before: &Value, after: &Value) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare(&FieldPath::default(), Some(before), Some(after), &mut changes);
    changes
}

fn compare(
    path: &FieldPath,
    before: Option<&Value>,
    after: Option<&Value>,
    changes: &mut Vec<FieldChange>,
) {
    if before == after {
        return;
    }
    let whole_item = matches!(path.0.last(), Some(Segment::Item { .. }))
        && (before.is_none() || after.is_none());
    let children = if whole_item { Vec::new() } else { children(&[before, after]) };
    if children.is_empty() {
        let before = before.cloned();
        let after = after.cloned();
        return changes.push(FieldChange { path: path.clone(), before, after });
    }
    for child in &children {
        let [before, after] = [before, after].map(|parent| child.get(parent?));
        compare(&path.join(child.clone()), before, after, changes);
    }
    if let (Some(Segment::Item { key, .. }), Some(before), Some(after)) =
        (children.first(), before, after)
    {
        let (before, after) = (shared_order(key, before, after), shared_order(key, after, before));
        if before != after {
            let before = Some(before.into());
            let after = Some(after.into());
            changes.push(FieldChange { path: path.join(Segment::Order), before, after });
        }
    }
}

/// Returns the keys or list items found in any version of a value. It is empty if there are none.
pub(super) fn children(versions: &[Option<&Value>]) -> Vec<Segment> {
    let present = || versions.iter().flatten();
    if let Some(maps) = present().map(|value| value.as_object()).collect::<Option<Vec<_>>>() {
        let names: BTreeSet<_> = maps.into_iter().flat_map(Map::keys).collect();
        return names.into_iter().cloned().map(Segment::Field).collect();
    }
    let lists: Option<Vec<_>> = present().map(|value| Some(value.as_array()?.as_slice())).collect();
    let mut segments = Vec::new();
    if let Some(lists) = lists
        && let Some(key) = list_key(&lists)
    {
        for segment in lists.into_iter().flatten().map(|item| Segment::item(key, item)) {
            if !segments.contains(&segment) {
                segments.push(segment);
            }
        }
    }
    segments
}

/// Returns, in order, the keys of the items of `list` that `other` has too.
pub(super) fn shared_order(key: &str, list: &Value, other: &Value) -> Vec<Value> {
    let shared = |item: &&Value| Segment::item(key, item).get(other).is_some();
    super::items(list).iter().filter(shared).map(|item| item[key].clone()).collect()
}

/// Returns the innermost fields that a request body sets, apart from those that name the object.
pub fn leaves(body: &Value) -> Vec<FieldPath> {
    fn collect(path: FieldPath, value: &Value, found: &mut Vec<FieldPath>) {
        let children = children(&[Some(value)]);
        if children.is_empty() && !value.is_object() {
            return found.push(path);
        }
        for child in children {
            if let Some(value) = child.get(value) {
                collect(path.join(child), value, found);
            }
        }
    }
    let mut found = Vec::new();
    collect(FieldPath::default(), body, &mut found);
    found.retain(|path| !is_identity(path));
    found
}

pub fn is_identity(path: &FieldPath) -> bool {
    let fields: [&[&str]; 4] =
        [&["apiVersion"], &["kind"], &["metadata", "name"], &["metadata", "namespace"]];
    fields.into_iter().any(|field| path.is_under(field))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(before: &Value, after: &Value) -> Vec<String> {
        diff(before, after).iter().map(|change| change.path.to_string()).collect()
    }

    #[test]
    fn keyed_lists_differ_by_item_and_others_whole() {
        let before = json!({"env": [{"name": "A", "value": "1"}, {"name": "B"}], "args": ["-a"]});
        let after =
            json!({"env": [{"name": "C"}, {"name": "A", "value": "2"}], "args": ["-a", "-b"]});
        assert_eq!(
            paths(&before, &after),
            ["args", "env[name=A].value", "env[name=B]", "env[name=C]"]
        );
    }

    #[test]
    fn a_new_map_is_its_keys_and_a_reordering_is_noticed() {
        let before = json!({"env": [{"name": "A"}, {"name": "B"}]});
        let after =
            json!({"env": [{"name": "B"}, {"name": "A"}], "labels": {"a.b/c": "1"}, "x": {}});
        assert_eq!(paths(&before, &after), ["env(order)", "labels[a.b/c]", "x"]);
    }
}
