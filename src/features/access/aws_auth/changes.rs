//! Diff and three-way merge of the ConfigMap, with entries where other objects have fields.
//!
//! Each takes the ConfigMap's content. A key that does not parse is treated as the text it is.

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
        (!changes.is_empty() && nameless(&before) == nameless(&after)).then_some(changes)
    };
    let fields = diff::diff(before, after).into_iter();
    fields.flat_map(|field| by_entry(&field).unwrap_or_else(|| vec![field])).collect()
}

/// The key and the ARN, if this is the address of an entry.
pub fn entry_at(path: &FieldPath) -> Option<(ListName, &str)> {
    let Some(Segment::Item { value: Value::String(arn), .. }) = path.0.last() else { return None };
    ListName::ALL
        .into_iter()
        .find(|key| key.entry_path(arn) == *path)
        .map(|key| (key, arn.as_str()))
}

/// Whether `content` grants what `other` does, by the entry at `path`.
pub fn has_entry_of(content: &Value, other: &Value, path: &FieldPath) -> bool {
    entry_at(path).is_some_and(|(key, arn)| {
        let lists = [content, other].map(|content| List::of(key, Some(content)));
        matches!(lists, [Ok(one), Ok(other)] if grant_alike(&one, &other, arn))
    })
}

/// Makes the edit `from` → `to` on `current`, but for the entries at `spared`.
pub fn replay([from, to, current]: [&Value; 3], prefer: Prefer, spared: &[FieldPath]) -> Merged {
    let mut merged = merge::replay(from, to, current, prefer);
    for key in ListName::ALL {
        let path = key.path();
        // Where no one else has touched the text, it comes out byte for byte.
        if !merged.conflicts.contains(&path) && !spared.iter().any(|entry| entry.overlaps(&path)) {
            continue;
        }
        let [Ok(from), Ok(to), Ok(mut list)] =
            [from, to, current].map(|content| List::of(key, Some(content)))
        else {
            continue;
        };
        if nameless(&from) == nameless(&to) {
            merged.conflicts.retain(|conflict| *conflict != path);
        }
        for arn in changed(&from, &to) {
            let entry = key.entry_path(arn);
            if spared.contains(&entry) || grant_alike(&list, &to, arn) && !is_as(&list, &from, arn)
            {
                continue;
            }
            let is_free = prefer == Prefer::Edit || grant_alike(&list, &from, arn);
            let edit = || to.find(arn).map_or_else(|| list.without(arn), |entry| list.with(entry));
            match is_free.then(edit).flatten() {
                Some(edited) => list = edited,
                None => merged.conflicts.push(entry),
            }
        }
        let is_absent = list.text.is_empty() && (to.text.is_empty() || path.get(current).is_none());
        path.set(&mut merged.value, (!is_absent).then(|| list.text.into()));
    }
    merged
}

/// The ARNs whose deciding entry differs.
fn changed<'a>(before: &'a List, after: &'a List) -> Vec<&'a str> {
    let mut arns: Vec<&str> = Vec::new();
    for arn in before.entries.iter().chain(&after.entries).filter_map(Entry::arn) {
        if !is_as(before, after, arn) && !arns.iter().any(|seen| seen.eq_ignore_ascii_case(arn)) {
            arns.push(arn);
        }
    }
    arns
}

fn value<'a>(list: &'a List, arn: &str) -> Option<&'a Value> {
    list.find(arn).map(|entry| &entry.value)
}

fn is_as(one: &List, other: &List, arn: &str) -> bool {
    value(one, arn) == value(other, arn)
}

/// EKS and eksctl write the whole list anew in their own style, which changes no one's rights.
fn grant_alike(one: &List, other: &List, arn: &str) -> bool {
    match [one, other].map(|list| list.find(arn).and_then(|entry| entry.mapping.as_ref())) {
        [Some(one), Some(other)] => one.grants_the_same(other),
        [one, other] => one == other,
    }
}

/// The entries that have no address.
fn nameless(list: &List) -> Vec<&Value> {
    let entries = list.entries.iter().filter(|entry| entry.arn().is_none() && !entry.is_filler());
    entries.map(|entry| &entry.value).collect()
}
