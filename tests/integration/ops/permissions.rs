//! The preview's check of rights.

use serde_json::{Value, json};

use crate::common::rights::limit;
use crate::common::{World, config_map, making};

/// A world whose user has only these rules in its namespace, and what every command needs.
fn limited(rules: &[(&str, &[&str])]) -> World {
    let world = World::new();
    world.by_hand(&config_map("old", "{a: b}"));
    let rule = |(resource, verbs): &(&str, &[&str])| json!({"apiGroups": ["*"], "resources": [resource], "verbs": verbs});
    let always: [(&str, &[&str]); 2] = [("namespaces", &["get"]), ("leases", &["*"])];
    let rules: Value = always.iter().chain(rules).map(rule).collect();
    limit(&world, &rules);
    world
}

#[test]
fn all_that_is_missing_is_listed_at_once_even_past_a_step_that_cannot_look() {
    let world = limited(&[("configmaps", &["get"])]);
    let blind =
        "- {id: blind, patch: {resource: secret, name: s, namespace: NS, merge: {type: x}}}\n";
    world.plan(&(blind.to_owned() + &making("new", "1", "needs: [blind]")));
    let mut outcome =
        world.without_changes(|| world.apply().exits(1)).says("blocker[permission.missing]");
    for right in [
        "get secrets s",
        "patch secrets s",
        "update secrets s",
        "create configmaps",
        "patch configmaps new",
        "delete configmaps new",
    ] {
        outcome = outcome.says(&format!("{right} in NS"));
    }
}

#[test]
fn what_only_the_undo_lacks_blocks_until_accepted() {
    let world = limited(&[("configmaps", &["get", "patch"])]);
    let step = |more: &str| {
        format!(
            "- {{id: p, patch: {{resource: cm, name: old, namespace: NS, merge: {{data: {{a: c}}}}}}, {more}}}"
        )
    };
    world
        .plan(&step(""))
        .apply()
        .exits(1)
        .says("permission.undo-missing:update configmaps old in NS")
        .never_says("[permission.missing]");
    world.plan(&step("accept: [permission.undo-missing]")).apply().exits(0);
    world.rollback().exits(5);
}
