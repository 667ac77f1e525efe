//! What an AppProject permits, by Argo CD's own matching rules.

use globset::GlobBuilder;
use serde_json::Value;

use super::destination::Cluster;
use crate::model::object::{ObjectRef, items, text};

pub(super) fn glob(pattern: &str, value: &str) -> bool {
    matches(pattern, value, false)
}

fn matches(pattern: &str, value: &str, stops_at_slash: bool) -> bool {
    let stops_at_slash = stops_at_slash && pattern != "*" && !pattern.contains("**");
    let pattern = pattern.replace("**", "*");
    let glob = GlobBuilder::new(&pattern).literal_separator(stops_at_slash).build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(value))
}

/// Returns whether `pattern` allows `value`, and whether it denies it. A leading `!` negates it.
fn match_pattern(pattern: &str, value: &str, stops_at_slash: bool) -> (bool, bool) {
    match pattern.strip_prefix('!') {
        Some(denied) => {
            let is_denied = matches(denied, value, stops_at_slash);
            (!is_denied, is_denied)
        }
        None => (matches(pattern, value, stops_at_slash), false),
    }
}

/// Whether the patterns allow a URL. Case and `.git` are ignored, but a trailing slash is not.
pub(super) fn permits_repo(patterns: &[Value], url: &str) -> bool {
    let normal = |url: &str| {
        let url = url.trim().to_lowercase();
        url.strip_suffix(".git").unwrap_or(&url).to_owned()
    };
    let results: Vec<_> = patterns
        .iter()
        .map(|pattern| match_pattern(&normal(text(pattern)), &normal(url), true))
        .collect();
    results.iter().any(|(allows, _)| *allows) && !results.iter().any(|(_, denies)| *denies)
}

pub(super) fn permits_namespace(project: &Value, cluster: &Cluster, namespace: &str) -> bool {
    let mut is_permitted = false;
    for entry in items(&project["spec"]["destinations"]) {
        let (by_name, name_denied) = match_pattern(text(&entry["name"]), &cluster.name, false);
        let by_name = by_name && !cluster.name.is_empty();
        let (by_server, server_denied) =
            match_pattern(text(&entry["server"]), &cluster.server, false);
        let (inside, namespace_denied) = match_pattern(text(&entry["namespace"]), namespace, false);
        if (by_name || by_server) && inside {
            is_permitted = true;
        } else if name_denied || (server_denied && inside) || (namespace_denied && by_server) {
            return false;
        }
    }
    is_permitted
}

/// Adds a global project's lists to a project's own.
pub(super) fn inherit(project: &mut Value, global: &Value) {
    for list in [
        "sourceRepos",
        "destinations",
        "clusterResourceWhitelist",
        "clusterResourceBlacklist",
        "namespaceResourceWhitelist",
        "namespaceResourceBlacklist",
    ] {
        append(project, list, items(&global["spec"][list]));
    }
}

/// Appends to one of a project's lists. An absent list stays absent if there is nothing to add.
pub(super) fn append(project: &mut Value, list: &str, more: &[Value]) {
    if !more.is_empty() {
        project["spec"][list] = [items(&project["spec"][list]), more].concat().into();
    }
}

/// Returns the name of the project's list that forbids an object's kind, if any.
pub(super) fn list_denying_kind(project: &Value, target: &ObjectRef) -> Option<String> {
    let resource = &target.resource;
    let scope = if resource.namespaced { "namespace" } else { "cluster" };
    let [allowed, denied] = ["White", "Black"].map(|list| format!("{scope}Resource{list}list"));
    let lists = |list: &str| {
        items(&project["spec"][list]).iter().any(|entry| {
            let group = text(&entry["group"]);
            let name = text(&entry["name"]);
            glob(group, &resource.group)
                && glob(text(&entry["kind"]), &resource.kind)
                && (name.is_empty() || glob(name, &target.name))
        })
    };
    let allows_all = resource.namespaced && project["spec"][&allowed].is_null();
    if allows_all || lists(&allowed) { lists(&denied).then_some(denied) } else { Some(allowed) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::object::Resource;

    #[test]
    fn repositories_match_as_in_argo_cd() {
        for (patterns, url, expected) in [
            (json!(["*"]), "https://a.test/x/y", true),
            (json!([]), "https://a.test", false),
            (json!(["https://A.test/x.git"]), "https://a.test/X", true),
            (json!(["https://a.test/x/"]), "https://a.test/x", false),
            (json!(["https://a.test/*"]), "https://a.test/x", true),
            (json!(["https://a.test/*"]), "https://a.test/x/y", false),
            (json!(["https://a.test/**"]), "https://a.test/x/y", true),
            (json!(["https://{a,b}.test"]), "https://b.test", true),
            (json!(["!https://b.test"]), "https://a.test", true),
            (json!(["*", "!https://a.test"]), "https://a.test", false),
        ] {
            assert_eq!(permits_repo(items(&patterns), url), expected, "{patterns} {url}");
        }
    }

    #[test]
    fn a_destination_needs_its_cluster_and_namespace_in_one_entry() {
        for (destinations, expected) in [
            (json!([{"server": "*", "namespace": "w*"}]), true),
            (json!([{"name": "in-cluster", "namespace": "web"}]), true),
            (
                json!([{"server": "*", "namespace": "db"}, {"server": "https://b", "namespace": "*"}]),
                false,
            ),
            (
                json!([{"server": "*", "namespace": "*"}, {"server": "*", "namespace": "!web"}]),
                false,
            ),
            (json!([{"server": "*", "namespace": "!db"}]), true),
        ] {
            let project = json!({"spec": {"destinations": destinations}});
            assert_eq!(permits_namespace(&project, &Cluster::own(), "web"), expected, "{project}");
        }
    }

    #[test]
    fn cluster_kinds_are_barred_and_namespaced_ones_allowed_unless_listed() {
        let (secret, node) =
            (Resource::secrets().named(Some("n"), "s"), Resource::nodes().named(None, "n"));
        let bars = |spec: Value, target| list_denying_kind(&json!({"spec": spec}), target);
        let all = json!([{"group": "*", "kind": "*"}]);
        assert_eq!(bars(json!({}), &secret), None);
        assert_eq!(bars(json!({}), &node).unwrap(), "clusterResourceWhitelist");
        assert_eq!(bars(json!({"clusterResourceWhitelist": all}), &node), None);
        assert_eq!(
            bars(json!({"namespaceResourceWhitelist": []}), &secret).unwrap(),
            "namespaceResourceWhitelist"
        );
        let denied = json!({"namespaceResourceBlacklist": [{"group": "", "kind": "Sec*"}]});
        assert_eq!(bars(denied, &secret).unwrap(), "namespaceResourceBlacklist");
    }
}
