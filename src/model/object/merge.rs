//! Three-way merge, which is used to undo a change, to predict one and to supersede one.

use serde_json::{Map, Value};

use super::diff::{children, shared_order};
use super::{FieldPath, Segment, items};

/// Who wins a field that both the edit and someone else changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefer {
    Edit,
    Current,
}

pub struct Merged {
    pub value: Value,
    pub conflicts: Vec<FieldPath>,
}

/// Makes the edit `from` → `to` on `current`, which may have changed since `from`.
pub fn replay(from: &Value, to: &Value, current: &Value, prefer: Prefer) -> Merged {
    let mut merger = Merger { prefer, conflicts: Vec::new() };
    let value = merger.merge(&FieldPath::default(), [Some(from), Some(to), Some(current)]);
    Merged { value: value.unwrap_or_default(), conflicts: merger.conflicts }
}

struct Merger {
    prefer: Prefer,
    conflicts: Vec<FieldPath>,
}

impl Merger {
    fn merge(&mut self, path: &FieldPath, versions: [Option<&Value>; 3]) -> Option<Value> {
        let [from, to, current] = versions;
        if from == to || current == to {
            return current.cloned();
        }
        if current == from {
            return to.cloned();
        }
        // Half a list item is not valid, so one that either side added or removed stays whole.
        let is_item = matches!(path.0.last(), Some(Segment::Item { .. }));
        let parts =
            if is_item && versions.contains(&None) { Vec::new() } else { children(&versions) };
        if parts.is_empty() {
            return merge_as_set(path, versions).unwrap_or_else(|| {
                self.conflicts.push(path.clone());
                if self.prefer == Prefer::Edit { to } else { current }.cloned()
            });
        }
        let known = self.conflicts.len();
        let mut fields = Map::new();
        let mut list = Vec::new();
        for part in &parts {
            let own = versions.map(|version| part.get(version?));
            let merged = if self.prefer == Prefer::Current
                && is_tied_to_their_change(path, part, &parts, versions)
            {
                self.conflicts.extend(
                    (own[0] != own[1] && own[1] != own[2]).then(|| path.join(part.clone())),
                );
                own[2].cloned()
            } else {
                self.merge(&path.join(part.clone()), own)
            };
            match (part, merged) {
                (Segment::Field(name), Some(value)) => {
                    fields.insert(name.clone(), value);
                }
                (_, merged) => list.extend(merged),
            }
        }
        let is_gone = fields.is_empty() && list.is_empty() && (to.is_none() || current.is_none());
        let merged = (!is_gone).then(|| match parts.first() {
            Some(Segment::Item { key, .. }) => arrange(key, list, versions).into(),
            _ => Value::from(fields),
        });
        // Half of a probe or of a volume's source is a value that no one wrote.
        let is_torn = versions.contains(&None) && merged.is_some() && merged.as_ref() != current;
        if self.prefer == Prefer::Current && is_torn && is_one_setting(path, &parts) {
            self.conflicts.truncate(known);
            self.conflicts.push(path.clone());
            return current.cloned();
        }
        merged
    }
}

/// Whether a field has to stay because someone has changed one that goes with it: `command` with
/// `args`, or a field that would come back with the one that took its place.
fn is_tied_to_their_change(
    path: &FieldPath,
    part: &Segment,
    parts: &[Segment],
    versions: [Option<&Value>; 3],
) -> bool {
    let of = |part: &Segment| versions.map(|version| part.get(version?));
    match part {
        Segment::Field(name) if name == "command" || name == "args" => {
            let [from, to, current] =
                versions.map(|it| it.map(|it| [it.get("command"), it.get("args")]));
            from != to && current != from && current != to
        }
        _ if matches!(of(part), [None, Some(_), None]) && is_one_setting(path, parts) => parts
            .iter()
            .any(|other| matches!(of(other), [Some(ours), None, Some(theirs)] if ours != theirs)),
        _ => false,
    }
}

/// Whether the parts of a value belong together, unlike labels or the items of a list.
fn is_one_setting(path: &FieldPath, parts: &[Segment]) -> bool {
    const COLLECTIONS: [&str; 10] = [
        "annotations",
        "binaryData",
        "data",
        "labels",
        "limits",
        "metadata",
        "nodeSelector",
        "requests",
        "resources",
        "tags",
    ];
    matches!(parts.first(), Some(Segment::Field(_)))
        && path.0.len() > 1
        && !COLLECTIONS.contains(&path.last_name())
}

/// Orders merged items as the edit wants, unless someone else has reordered them. An item that is
/// missing from the chosen order stays behind the item that it followed.
fn arrange(key: &str, mut merged: Vec<Value>, versions: [Option<&Value>; 3]) -> Vec<Value> {
    let [from, to, current] = versions.map(|version| version.unwrap_or(&Value::Null));
    let reordered = shared_order(key, from, current) != shared_order(key, current, from);
    let (leading, other) = if reordered { (current, to) } else { (to, current) };
    let mut order: Vec<_> = items(leading).iter().map(|item| &item[key]).collect();
    let mut next = 0;
    for id in items(other).iter().map(|item| &item[key]) {
        match order.iter().position(|known| *known == id) {
            Some(position) => next = position + 1,
            None => {
                order.insert(next, id);
                next += 1;
            }
        }
    }
    merged.sort_by_key(|item| order.iter().position(|id| **id == item[key]));
    merged
}

/// Whether each item of a list stands alone. In any other list of scalars, such as a command line,
/// an item's meaning depends on its neighbours.
fn is_set(path: &FieldPath, list: &[Value]) -> bool {
    const SETS: [&str; 12] = [
        "add",
        "apiGroups",
        "dnsNames",
        "drop",
        "externalIPs",
        "finalizers",
        "hosts",
        "loadBalancerSourceRanges",
        "resources",
        "sourceNamespaces",
        "sourceRepos",
        "verbs",
    ];
    SETS.contains(&path.last_name()) || list.iter().all(Value::is_object)
}

/// Merges a set where that is safe: finalizers, or taking appended items out again.
fn merge_as_set(path: &FieldPath, versions: [Option<&Value>; 3]) -> Option<Option<Value>> {
    if !versions.iter().flatten().all(|version| version.is_array()) {
        return None;
    }
    let [from, to, current] = versions.map(|version| version.map_or(&[][..], items));
    let only_removes = from.iter().filter(|item| to.contains(item)).eq(to);
    // If one of those is missing and something else is new, it may have been edited.
    let is_intact = from.iter().all(|item| to.contains(item) || current.contains(item))
        || current.iter().all(|item| from.contains(item));
    let is_safe = only_removes && is_intact && is_set(path, from);
    if !is_safe && !path.is_under(&["metadata", "finalizers"]) {
        return None;
    }
    let kept = current.iter().filter(|item| to.contains(item) || !from.contains(item));
    let added = to.iter().filter(|item| !from.contains(item) && !current.contains(item));
    let merged: Vec<_> = kept.chain(added).cloned().collect();
    let absent = merged.is_empty() && versions[1..].contains(&None);
    Some((!absent).then(|| merged.into()))
}

/// Lays `top` over `base` as an apply would: maps and keyed lists merge, and null removes.
pub fn overlay(base: &Value, top: &Value) -> Value {
    if children(&[Some(base), Some(top)]).is_empty() {
        return top.clone();
    }
    let mut result = base.clone();
    for part in children(&[Some(base), Some(top)]) {
        let Some(above) = part.get(top) else { continue };
        let value = part.get(base).map_or_else(|| above.clone(), |below| overlay(below, above));
        FieldPath(vec![part]).set(&mut result, Some(value).filter(|value| !value.is_null()));
    }
    result
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;
    use crate::model::object::diff::diff;

    fn undo(before: &Value, after: &Value, live: &Value) -> (Value, Vec<String>) {
        let merged = replay(after, before, live, Prefer::Current);
        (merged.value, merged.conflicts.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn undo_keeps_what_others_added_even_in_a_map_that_the_edit_made() {
        let live = json!({"labels": {"ours": "1", "theirs": "2"}});
        let undone = undo(&json!({}), &json!({"labels": {"ours": "1"}}), &live);
        assert_eq!(undone, (json!({"labels": {"theirs": "2"}}), vec![]));
    }

    #[test]
    fn undo_leaves_a_field_that_others_changed_and_restores_the_rest() {
        let undone =
            undo(&json!({"a": 1, "b": 1}), &json!({"a": 2, "b": 2}), &json!({"a": 3, "b": 2}));
        assert_eq!(undone, (json!({"a": 3, "b": 1}), vec!["a".to_owned()]));
    }

    #[test]
    fn undo_puts_a_removed_item_back_in_its_place() {
        let env =
            |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
        let undone = undo(&env(&["A", "B", "C"]), &env(&["A", "C"]), &env(&["A", "C", "D"]));
        assert_eq!(undone, (env(&["A", "B", "C", "D"]), vec![]));
    }

    #[test]
    fn undo_of_an_append_spares_later_items_but_a_rewritten_list_conflicts() {
        let repos = |list: &[&str]| json!({"sourceRepos": list});
        let undone = undo(&repos(&["a"]), &repos(&["a", "b"]), &repos(&["a", "b", "c"]));
        assert_eq!(undone, (repos(&["a", "c"]), vec![]));
        let undone = undo(&repos(&["a"]), &repos(&["a", "b"]), &repos(&["a", "b2"]));
        assert_eq!(undone, (repos(&["a", "b2"]), vec!["sourceRepos".to_owned()]));
        let undone = undo(&json!(["-x=1"]), &json!(["-x=2"]), &json!(["-x=3"]));
        assert_eq!(undone, (json!(["-x=3"]), vec![String::new()]));
    }

    #[test]
    fn undo_never_makes_up_a_command_line_or_half_a_setting() {
        let probe = |action: Value| json!({"spec": {"probe": action}});
        let none = json!({"spec": {}});
        for (before, after, live) in [
            (
                json!(["serve"]),
                json!(["serve", "--level", "info"]),
                json!(["serve", "--level", "debug"]),
            ),
            (json!(["serve"]), json!(["serve", "-v"]), json!(["serve", "-v", "2"])),
            (
                none.clone(),
                probe(json!({"path": "/a", "port": 1})),
                probe(json!({"path": "/b", "port": 1})),
            ),
            (none.clone(), probe(json!({"port": 1})), probe(json!({"port": 1, "delay": 5}))),
            (probe(json!({"path": "/a"})), none.clone(), probe(json!({"exec": "true"}))),
            (probe(json!({"path": "/a", "port": 1})), probe(json!({"port": 1})), none.clone()),
        ] {
            let (value, conflicts) = undo(&before, &after, &live);
            assert_eq!((value, conflicts.len()), (live, 1));
        }
    }

    #[test]
    fn undo_leaves_both_of_two_fields_that_go_together_and_restores_the_rest() {
        for [before, after, live] in [
            [
                json!({"command": ["old"], "args": ["-x"]}),
                json!({"command": ["sh", "-c"], "args": ["new"]}),
                json!({"command": ["sh", "-c"], "args": ["fixed"]}),
            ],
            [
                json!({"value": "1"}),
                json!({"valueFrom": {"key": "a"}}),
                json!({"valueFrom": {"key": "b"}}),
            ],
        ] {
            let with = |image: &str, mut fields: Value| {
                fields["image"] = image.into();
                json!({"spec": {"it": fields}})
            };
            let (value, conflicts) =
                undo(&with("old", before), &with("new", after), &with("new", live.clone()));
            assert_eq!((value, conflicts.len()), (with("old", live), 2));
        }
    }

    fn random_value(random: &mut Rng, depth: u8) -> Value {
        let mut names = ["a", "b", "c", "d"];
        random.shuffle(&mut names);
        let names = &names[..random.usize(1..4)];
        match depth {
            0 => random.u8(..3).into(),
            2 => names
                .iter()
                .map(|name| json!({"name": name, "v": random_value(random, depth - 1)}))
                .collect(),
            _ => names.iter().map(|name| (*name, random_value(random, depth - 1))).collect(),
        }
    }

    #[test]
    fn undo_never_overwrites_another_writer_and_a_second_undo_changes_nothing() {
        let mut random = Rng::with_seed(7);
        for _ in 0..3000 {
            let [before, after, live] = [(); 3].map(|()| random_value(&mut random, 3));
            let (undone, _) = undo(&before, &after, &live);
            let context = format!("{before}\n{after}\n{live}\n{undone}");
            for theirs in diff(&after, &live).iter().filter(|change| !change.path.is_order()) {
                assert_eq!(theirs.path.get(&undone), theirs.after.as_ref(), "{context}");
            }
            let (again, _) = undo(&before, &after, &undone);
            assert!(diff(&undone, &again).iter().all(|change| change.path.is_order()), "{context}");
        }
    }
}
