//! Matches the items of two lists with each other.

use serde_json::Value;

use super::is_same;
use crate::model::object::container::is_same_program;
use crate::model::object::path::list_key;
use crate::model::object::{Segment, entries, text};

/// Lists whose order has no effect.
const SETS: [&str; 14] = [
    "add",
    "drop",
    "values",
    "matchExpressions",
    "nodeSelectorTerms",
    "policyTypes",
    "accessModes",
    "operations",
    "apiGroups",
    "apiVersions",
    "resources",
    "loadBalancerSourceRanges",
    "preferredDuringSchedulingIgnoredDuringExecution",
    "requiredDuringSchedulingIgnoredDuringExecution",
];

type Test<'a> = &'a dyn Fn(&Value, &Value) -> bool;

/// Pairs each item of the list `name` with its counterpart, if it has one. Returns `None` if
/// nothing tells the items apart.
pub fn pair_items<'v>(
    name: &str,
    before: &'v [Value],
    after: &'v [Value],
) -> Option<Vec<[Option<&'v Value>; 2]>> {
    let by = |key: &'static str| move |a: &Value, b: &Value| !a[key].is_null() && a[key] == b[key];
    let by_number = |a: &Value, b: &Value| {
        ["port", "containerPort", "protocol"].iter().all(|key| a[key] == b[key])
    };
    let by_program = |a: &Value, b: &Value| is_same_program(text(&a["image"]), text(&b["image"]));
    let by_source = |a: &Value, b: &Value| without(a, &["name"]) == without(b, &["name"]);
    let are_alone = |_: &Value, _: &Value| before.len() == 1 && after.len() == 1;
    if !before.iter().chain(after).all(Value::is_object) {
        return None;
    }
    Some(match name {
        "containers" => pair(before, after, &[&by("name"), &by_program, &are_alone]),
        "initContainers" => pair(before, after, &[&by("name"), &by_program]),
        "ports" => pair(before, after, &[&by_number, &by("name")]),
        "volumes" => pair(before, after, &[&by("name"), &by_source]),
        "env" => {
            let [before, after] = [before, after].map(last_of_each_name);
            pair(before, after, &[&by("name")])
        }
        _ => pair(before, after, &[&by(list_key(&[before, after])?)]),
    })
}

/// Keeps the last variable of each name, because that is the value which the container gets.
fn last_of_each_name(variables: &[Value]) -> Vec<&Value> {
    let is_last = |(at, it): &(usize, &Value)| {
        variables[at + 1..].iter().all(|later| later["name"] != it["name"])
    };
    variables.iter().enumerate().filter(is_last).map(|(_, variable)| variable).collect()
}

/// Tries each test in turn on the items that are not paired yet.
fn pair<'v>(
    before: impl IntoIterator<Item = &'v Value>,
    after: impl IntoIterator<Item = &'v Value>,
    tests: &[Test<'_>],
) -> Vec<[Option<&'v Value>; 2]> {
    let mut pairs: Vec<_> = before.into_iter().map(|item| [Some(item), None]).collect();
    let mut alone = Vec::from_iter(after);
    for test in tests {
        for [ours, theirs] in pairs.iter_mut().filter(|pair| pair[1].is_none()) {
            let found = alone.iter().position(|item| ours.is_some_and(|ours| test(ours, item)));
            *theirs = found.map(|at| alone.remove(at));
        }
    }
    pairs.extend(alone.into_iter().map(|item| [None, Some(item)]));
    pairs
}

/// Returns the path segment that names this item.
pub fn item_segment(item: &Value) -> Segment {
    Segment::item(list_key(&[std::slice::from_ref(item)]).unwrap_or("name"), item)
}

pub(super) fn without(item: &Value, left_out: &[&str]) -> Value {
    let kept = entries(item).filter(|(name, _)| !left_out.contains(&name.as_str()));
    kept.map(|(name, field)| (name.clone(), field.clone())).collect()
}

/// Returns the items of `ours` that `theirs` lacks.
pub(super) fn beyond<'v>(
    name: &str,
    ours: &'v [Value],
    theirs: &[Value],
) -> impl Iterator<Item = &'v Value> {
    ours.iter().filter(move |item| !theirs.iter().any(|other| is_same(name, item, other)))
}

/// Whether two lists whose items have no keys mean the same.
pub(super) fn are_same(name: &str, before: &[Value], after: &[Value]) -> bool {
    if SETS.contains(&name) {
        return beyond(name, before, after).chain(beyond(name, after, before)).next().is_none();
    }
    before.len() == after.len() && before.iter().zip(after).all(|(a, b)| is_same(name, a, b))
}

/// Returns what depends on the order of the items that both lists have: when init containers run,
/// and which `$(NAME)` is not expanded because `NAME` comes later.
pub(super) fn order_that_matters(name: &str, ours: &[Value], theirs: &[Value]) -> Value {
    let is_shared = |item: &&Value| theirs.iter().any(|other| other["name"] == item["name"]);
    let shared: Vec<_> = ours.iter().filter(is_shared).collect();
    let names = || shared.iter().map(|item| text(&item["name"]));
    match name {
        "initContainers" => names().collect(),
        "env" => {
            let mut unexpanded = Vec::new();
            for (at, variable) in shared.iter().enumerate() {
                let value = text(&variable["value"]);
                let is_used = |later: &&str| value.contains(&format!("$({later})"));
                let later = names().skip(at + 1).filter(|_| value.contains("$(")).filter(is_used);
                unexpanded
                    .extend(later.map(|it| format!("{} before {it}", text(&variable["name"]))));
            }
            unexpanded.sort();
            unexpanded.into()
        }
        _ => Value::Null,
    }
}
