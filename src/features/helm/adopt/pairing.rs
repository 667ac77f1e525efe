//! Pairs a chart's objects with the live ones that they stand for under other names.

use std::collections::HashSet;

use serde_json::Value;

use crate::model::object::config::pod_spec;
use crate::model::object::container::is_same_program;
use crate::model::object::diff::leaves;
use crate::model::object::meaning::permissions;
use crate::model::object::{entries, items, text};
use crate::support::text::split_words;

/// Two objects whose names and content agree less than this, each out of 100, are not paired.
const LEAST_LIKENESS: usize = 90;
/// What it counts for that neither has another of its kind to choose from.
const ALONE: usize = 40;

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// For each of the chart's objects, the position of its counterpart in `live`, if it has one.
///
/// Both lists hold only objects that have no namesake in the other. `usual` are words that many
/// names of the component share, which tell nothing, and `paired` are the kinds that have namesakes.
pub fn pair(
    chart: &[&Value],
    live: &[&Value],
    (usual, paired): (&str, &[&str]),
) -> Vec<Option<usize>> {
    let usual: HashSet<_> = split_words(usual).into_iter().collect();
    let mut ranked = Vec::new();
    for (ours, rendered) in chart.iter().enumerate() {
        let alike = live.iter().enumerate().filter(|(_, it)| it["kind"] == rendered["kind"]);
        let are_alone = !paired.contains(&text(&rendered["kind"]))
            && [chart, live]
                .iter()
                .all(|side| side.iter().filter(|it| it["kind"] == rendered["kind"]).count() == 1);
        ranked.extend(alike.filter_map(|(theirs, it)| {
            Some((likeness(rendered, it, &usual, are_alone)?, ours, theirs))
        }));
    }
    ranked.sort_by_key(|&(likeness, ..)| std::cmp::Reverse(likeness));
    let mut pairs = vec![None; chart.len()];
    for (_, ours, theirs) in ranked {
        if pairs[ours].is_none() && !pairs.contains(&Some(theirs)) {
            pairs[ours] = Some(theirs);
        }
    }
    pairs
}

fn likeness(
    rendered: &Value,
    live: &Value,
    usual: &HashSet<String>,
    are_alone: bool,
) -> Option<usize> {
    let [ours, theirs] = [rendered, live].map(|object| {
        let words: HashSet<_> = split_words(name(object)).into_iter().collect();
        &words - usual
    });
    let names = match ours.union(&theirs).count() {
        0 => 100,
        all => 100 * ours.intersection(&theirs).count() / all,
    };
    let [ours, theirs] = [rendered, live].map(facts);
    let shared = (100 * theirs.intersection(&ours).count()).checked_div(theirs.len());
    let likeness = names + shared.unwrap_or(0) + if are_alone { ALONE } else { 0 };
    let [ours, theirs] = [rendered, live].map(|it| items(&pod_spec(it)["containers"]).first());
    match ours.zip(theirs) {
        Some((ours, theirs)) => {
            let is_same = is_same_program(text(&ours["image"]), text(&theirs["image"]));
            (is_same || names == 100).then_some(likeness)
        }
        None => {
            let is_definition = live["kind"] == "CustomResourceDefinition";
            (likeness >= LEAST_LIKENESS && !is_definition).then_some(likeness)
        }
    }
}

/// What an object does, in statements that do not depend on how it is written.
fn facts(object: &Value) -> HashSet<String> {
    match text(&object["kind"]) {
        "Role" | "ClusterRole" => {
            permissions::beyond(items(&object["rules"]), &[]).into_iter().collect()
        }
        "RoleBinding" | "ClusterRoleBinding" => {
            items(&object["subjects"]).iter().map(Value::to_string).collect()
        }
        "Service" => items(&object["spec"]["ports"])
            .iter()
            .map(|it| format!("{}/{}", it["port"], it["protocol"]))
            .collect(),
        // Their content is what is still to be fitted.
        "ConfigMap" => entries(&object["data"]).map(|(key, _)| key.clone()).collect(),
        _ => {
            let fields = leaves(object).into_iter().filter(|path| !path.is_under(&["metadata"]));
            fields.filter_map(|path| Some(format!("{path}={}", path.get(object)?))).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_pair_by_program_name_and_content() {
        let workload = |name: &str, image: &str| json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"template": {"spec": {"containers": [{"name": "c", "image": image}]}}}});
        let account = |name: &str| json!({"kind": "ServiceAccount", "metadata": {"name": name}});
        let chart = [
            workload("shop-api", "hub.test/shop:2"),
            workload("shop-worker", "hub.test/shop:2"),
            workload("shop-cache", "redis:7"),
            account("shop-api"),
            account("shop-audit"),
        ];
        let live = [
            workload("worker", "mirror.test/shop:1"),
            workload("api", "mirror.test/shop:1"),
            workload("mail", "postfix:3"),
            account("mail"),
            account("api"),
        ];
        let pairs = pair(&Vec::from_iter(&chart), &Vec::from_iter(&live), ("shop", &[]));
        assert_eq!(pairs, [Some(1), Some(0), None, Some(4), None]);
    }
}
