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
const MIN_SIMILARITY: usize = 90;
/// Added to the similarity when both objects are the only ones of their kind.
const ONLY_PAIR_BONUS: usize = 40;

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Returns, for each of the chart's objects, the position of its counterpart in `live`, if any.
///
/// No object in one list has the same name as one in the other. `common_words` are in many of the
/// component's names, and are ignored. `paired` are the kinds already paired by name.
pub fn pair(
    chart: &[&Value],
    live: &[&Value],
    (common_words, paired): (&str, &[&str]),
) -> Vec<Option<usize>> {
    let common_words: HashSet<_> = split_words(common_words).into_iter().collect();
    let mut ranked = Vec::new();
    for (ours, rendered) in chart.iter().enumerate() {
        let alike = live.iter().enumerate().filter(|(_, it)| it["kind"] == rendered["kind"]);
        let are_alone = !paired.contains(&text(&rendered["kind"]))
            && [chart, live]
                .iter()
                .all(|side| side.iter().filter(|it| it["kind"] == rendered["kind"]).count() == 1);
        ranked.extend(alike.filter_map(|(theirs, it)| {
            Some((similarity(rendered, it, &common_words, are_alone)?, ours, theirs))
        }));
    }
    ranked.sort_by_key(|&(similarity, ..)| std::cmp::Reverse(similarity));
    let mut pairs = vec![None; chart.len()];
    for (_, ours, theirs) in ranked {
        if pairs[ours].is_none() && !pairs.contains(&Some(theirs)) {
            pairs[ours] = Some(theirs);
        }
    }
    pairs
}

fn similarity(
    rendered: &Value,
    live: &Value,
    common_words: &HashSet<String>,
    are_alone: bool,
) -> Option<usize> {
    let [ours, theirs] = [rendered, live].map(|object| {
        let words: HashSet<_> = split_words(name(object)).into_iter().collect();
        &words - common_words
    });
    let names = match ours.union(&theirs).count() {
        0 => 100,
        all => 100 * ours.intersection(&theirs).count() / all,
    };
    let [ours, theirs] = [rendered, live].map(facts);
    let shared = (100 * theirs.intersection(&ours).count()).checked_div(theirs.len());
    let similarity = names + shared.unwrap_or(0) + if are_alone { ONLY_PAIR_BONUS } else { 0 };
    let [ours, theirs] = [rendered, live].map(|it| items(&pod_spec(it)["containers"]).first());
    match ours.zip(theirs) {
        Some((ours, theirs)) => {
            let is_same = is_same_program(text(&ours["image"]), text(&theirs["image"]));
            (is_same || names == 100).then_some(similarity)
        }
        None => {
            let is_definition = live["kind"] == "CustomResourceDefinition";
            (similarity >= MIN_SIMILARITY && !is_definition).then_some(similarity)
        }
    }
}

/// Describes what an object does, in statements that do not depend on how it is written.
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
        // Compare only the keys, because the content is still to be fitted.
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
