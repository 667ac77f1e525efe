//! Diff and three-way merge of the ConfigMap, with entries where other objects have fields.
//!
//! Each takes the ConfigMap's content. A key that does not parse is treated as the text it is.

use std::collections::HashSet;

use serde_json::Value;

use super::list::Entry;
use super::{List, ListName};
use crate::model::object::diff::{self, FieldChange};
use crate::model::object::merge::{self, Merged, Prefer};
use crate::model::object::{FieldPath, Segment};

pub fn diff(before: &Value, after: &Value) -> Vec<FieldChange> {
    let by_entry = |field: &FieldChange| {
        let key = ListName::ALL.into_iter().find(|key| key.path() == field.path)?;
        let [before, after] = [before, after].map(|content| List::of(key, Some(content)).ok());
        let before = before?;
        let after = after?;
        let changes: Vec<_> = (changed(&before, &after).into_iter())
            .map(|arn| FieldChange {
                path: key.entry_path(arn),
                before: value(&before, arn).cloned(),
                after: value(&after, arn).cloned(),
            })
            .collect();
        (!changes.is_empty() && entries_without_arn(&before) == entries_without_arn(&after))
            .then_some(changes)
    };
    let fields = diff::diff(before, after).into_iter();
    fields.flat_map(|field| by_entry(&field).unwrap_or_else(|| vec![field])).collect()
}

/// Returns the list and the ARN, if `path` points to an entry.
pub fn entry_at(path: &FieldPath) -> Option<(ListName, &str)> {
    let Some(Segment::Item { value: Value::String(arn), .. }) = path.0.last() else { return None };
    ListName::ALL
        .into_iter()
        .find(|key| key.entry_path(arn) == *path)
        .map(|key| (key, arn.as_str()))
}

/// Whether `live` has any entry as the edit `before` → `after` has left it.
pub fn shows_any_of([before, after]: [&Value; 2], live: &Value) -> bool {
    ListName::ALL.into_iter().any(|key| {
        let [Ok(before), Ok(after), Ok(live)] =
            [before, after, live].map(|it| List::of(key, Some(it)))
        else {
            return false;
        };
        let has_landed = |arn| grant_alike(&live, &after, arn) && !grant_alike(&live, &before, arn);
        changed(&before, &after).into_iter().any(has_landed)
    })
}

/// Applies the edit `from` → `to` to `current`, except for the entries at `skipped`.
pub fn replay([from, to, current]: [&Value; 3], prefer: Prefer, skipped: &[FieldPath]) -> Merged {
    let mut merged = merge::replay(from, to, current, prefer);
    for key in ListName::ALL {
        let path = key.path();
        // If no one else has changed the text, the plain merge keeps it byte for byte.
        if !merged.conflicts.contains(&path) && !skipped.iter().any(|entry| entry.overlaps(&path)) {
            continue;
        }
        let [Ok(from), Ok(to), Ok(mut list)] =
            [from, to, current].map(|content| List::of(key, Some(content)))
        else {
            continue;
        };
        if entries_without_arn(&from) == entries_without_arn(&to) {
            merged.conflicts.retain(|conflict| *conflict != path);
        }
        let mut due = changed(&from, &to);
        due.retain(|arn| {
            let is_done = grant_alike(&list, &to, arn) && !has_same_entry(&list, &from, arn);
            !is_done && !skipped.contains(&key.entry_path(arn))
        });
        let (free, mut stuck): (Vec<_>, Vec<_>) = due
            .into_iter()
            .partition(|arn| prefer == Prefer::Edit || grant_alike(&list, &from, arn));
        stuck.extend(take_entries(&mut list, &to, &free));
        merged.conflicts.extend(stuck.into_iter().map(|arn| key.entry_path(arn)));
        let is_absent = list.text.is_empty() && (to.text.is_empty() || path.get(current).is_none());
        path.set(&mut merged.value, (!is_absent).then(|| list.text.into()));
    }
    merged
}

/// Gives these ARNs the entries that they have in `source`. Returns those for which that fails.
fn take_entries<'a>(list: &mut List, source: &List, arns: &[&'a str]) -> Vec<&'a str> {
    let absent = Vec::from_iter(arns.iter().copied().filter(|arn| source.find(arn).is_none()));
    let entries = Vec::from_iter(arns.iter().filter_map(|arn| source.find(arn)));
    if let Some(edited) = list.without(&absent).and_then(|rest| rest.with(&entries)) {
        *list = edited;
        return Vec::new();
    } else if arns.len() == 1 {
        return arns.to_vec();
    }
    let (first, second) = arns.split_at(arns.len() / 2);
    [take_entries(list, source, first), take_entries(list, source, second)].concat()
}

/// Returns the ARNs whose effective entry differs between the two lists.
fn changed<'a>(before: &'a List, after: &'a List) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    let arns = before.entries.iter().chain(&after.entries).filter_map(Entry::arn);
    arns.filter(|arn| !has_same_entry(before, after, arn) && seen.insert(arn.to_lowercase()))
        .collect()
}

fn value<'a>(list: &'a List, arn: &str) -> Option<&'a Value> {
    list.find(arn).map(|entry| &entry.value)
}

fn has_same_entry(one: &List, other: &List, arn: &str) -> bool {
    value(one, arn) == value(other, arn)
}

/// Whether both lists grant `arn` the same. Style is ignored, as EKS and eksctl rewrite the list.
fn grant_alike(one: &List, other: &List, arn: &str) -> bool {
    match [one, other].map(|list| list.find(arn).and_then(|entry| entry.mapping.as_ref())) {
        [Some(one), Some(other)] => one.grants_the_same(other),
        [one, other] => one == other,
    }
}

/// Returns the entries that have no ARN.
fn entries_without_arn(list: &List) -> Vec<&Value> {
    let entries = list.entries.iter().filter(|entry| entry.arn().is_none() && !entry.is_filler());
    entries.map(|entry| &entry.value).collect()
}
