//! RBAC rules as the things that they allow.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::model::object::{items, text};

/// One verb on one kind, object or URL.
struct Permission<'a> {
    verb: &'a str,
    /// `None` for a URL.
    group: Option<&'a str>,
    resource: &'a str,
    name: Option<&'a str>,
}

fn words<'a>(rule: &'a Value, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    items(&rule[field]).iter().map(text)
}

fn granted_by(rule: &Value) -> Vec<Permission<'_>> {
    let mut names: Vec<_> = words(rule, "resourceNames").map(Some).collect();
    if names.is_empty() {
        names.push(None);
    }
    let mut all = Vec::new();
    for verb in words(rule, "verbs") {
        for group in words(rule, "apiGroups").map(Some) {
            for resource in words(rule, "resources") {
                all.extend(names.iter().map(|&name| Permission { verb, group, resource, name }));
            }
        }
        let urls = words(rule, "nonResourceURLs");
        all.extend(urls.map(|resource| Permission { verb, group: None, resource, name: None }));
    }
    all
}

fn allows(rule: &Value, Permission { verb, group, resource, name }: &Permission<'_>) -> bool {
    let has = |field, wanted| words(rule, field).any(|word| word == "*" || word == wanted);
    let Some(group) = group else {
        let covers = |url: &str| {
            url == *resource || url.strip_suffix('*').is_some_and(|it| resource.starts_with(it))
        };
        return has("verbs", *verb) && words(rule, "nonResourceURLs").any(covers);
    };
    let of_any_kind = resource.split_once('/').map(|(_, part)| format!("*/{part}"));
    let names = Vec::from_iter(words(rule, "resourceNames"));
    has("verbs", *verb)
        && has("apiGroups", *group)
        && (has("resources", *resource)
            || words(rule, "resources").any(|word| Some(word) == of_any_kind.as_deref()))
        && (names.is_empty() || name.is_some_and(|name| names.contains(&name)))
}

/// Returns what `rules` allow and `others` do not, each in the form `get, list nodes`.
pub fn beyond(rules: &[Value], others: &[Value]) -> Vec<String> {
    let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for permission in rules.iter().flat_map(granted_by) {
        if !others.iter().any(|rule| allows(rule, &permission)) {
            let Permission { verb, group, resource, name } = permission;
            let group = group.filter(|group| !group.is_empty()).map(|group| format!(".{group}"));
            let name = name.map(|name| format!(" named {name}"));
            let what = [Some(resource.to_owned()), group, name].into_iter().flatten();
            verbs.entry(String::from_iter(what)).or_default().insert(verb);
        }
    }
    verbs
        .into_iter()
        .map(|(what, verbs)| format!("{} {what}", Vec::from_iter(verbs).join(", ")))
        .collect()
}
