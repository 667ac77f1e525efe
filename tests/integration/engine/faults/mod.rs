//! Lost replies, late writes, races and an unwell API server.

mod damage;
mod disk;
mod outages;
mod rivals;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::apply::create;
use crate::common::proxy::Fate;
use crate::common::snapshot::Snapshot;
use crate::common::{World, config_map};
use crate::features::objects::web;

/// Lets someone else act just before the first write to a ConfigMap is passed on.
fn race(world: &World, act: impl FnOnce(&World) + Send + 'static) {
    let other = world.clone();
    world.proxy.once(
        |seen| seen.writes("/configmaps/"),
        move || {
            act(&other);
            Fate::Pass
        },
    );
}

fn recolor() -> World {
    let world = web();
    world.plan(&format!(
        "- {{id: a, manifest: {{objects: [{}]}}}}",
        config_map("web", "{color: blue}")
    ));
    world
}

#[test]
fn a_create_never_merges_into_what_someone_has_just_made() {
    let world = World::new();
    world.plan(&create("c", ""));
    race(&world, |world| {
        drop(world.send(
            "POST",
            "configmaps",
            &json!({"metadata": {"name": "c"}, "data": {"theirs": "1"}}),
        ))
    });
    world.apply().exits(1).says("which the preview did not show");
    world.rollback().exits(0);
    assert_eq!(world.get("configmaps/c")["data"], json!({"theirs": "1"}));
}

#[test]
fn an_update_never_resurrects_a_deleted_object() {
    let world = recolor();
    race(&world, |world| drop(world.send("DELETE", "configmaps/web", &Value::Null)));
    world.apply().exits(1).says("it would create configmap/NS/web, which the preview did not show");
    assert_eq!(world.find("configmaps/web"), None);
}

#[test]
fn a_lost_race_is_decided_again_but_a_newer_value_is_not_overwritten_unseen() {
    let world = recolor();
    race(&world, |world| {
        drop(world.send("PATCH", "configmaps/web", &json!({"data": {"late": "1"}})))
    });
    world.apply().exits(0);
    world.rollback().exits(0);

    race(&world, |world| {
        drop(world.send("PATCH", "configmaps/web", &json!({"data": {"color": "hotfix"}})))
    });
    world
        .apply()
        .exits(1)
        .says("someone has changed configmap/NS/web#data.color since the preview");
    world.apply().exits(0).says(r#""hotfix" -> "blue""#);
    world.rollback().exits(0);
    assert_eq!(
        world.get("configmaps/web")["data"],
        json!({"color": "hotfix", "keep": "me", "late": "1"})
    );
}

#[test]
fn a_status_update_in_between_is_no_obstacle() {
    let world = World::new();
    world.by_hand(&crate::features::objects::beacon("b", "{range: 1}"));
    world.plan(
        "- {id: a, patch: {resource: bcn, name: b, namespace: NS, merge: {spec: {range: 2}}}}",
    );
    let other = world.clone();
    world.proxy.once(
        |seen| seen.writes("/beacons/"),
        move || {
            other.edit("beacons/b/status", &json!({"status": {"phase": "busy"}}));
            Fate::Pass
        },
    );
    world.apply().exits(0);
    assert_eq!(world.get("beacons/b")["spec"]["range"], 2);
}

#[test]
fn a_create_whose_reply_was_lost_is_known_as_ours() {
    let world = World::new();
    let bare = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: bare, namespace: NS}}";
    world.plan(&format!(
        "- {{id: a, manifest: {{objects: [{}, {bare}]}}}}",
        config_map("c", "{a: b}")
    ));
    let lost = std::sync::Mutex::new(std::collections::HashSet::new());
    world.proxy.rule(move |seen| {
        if seen.write.is_some() && lost.lock().unwrap().insert(seen.url.clone()) {
            Fate::LoseReply
        } else {
            Fate::Pass
        }
    });
    world.apply().exits(0);
    world.rollback().exits(0);
    assert_eq!((world.find("configmaps/c"), world.find("serviceaccounts/bare")), (None, None));
}

#[test]
fn a_write_that_lands_after_a_read_has_missed_it_is_still_undone() {
    let world = World::new();
    world.plan(&create("late", ""));
    let go = Arc::new(tokio::sync::Notify::new());
    let held = go.clone();
    world.proxy.once(|seen| seen.writes("/configmaps/"), move || Fate::KillAndDelay(held));
    assert_eq!(world.apply().code, None);

    world.proxy.once(
        |seen| seen.url.contains("/configmaps/late"),
        move || {
            go.notify_one();
            Fate::Reply(404, "{}")
        },
    );
    world
        .rollback()
        .exits(0)
        .says("in case an unanswered write still lands")
        .says("- configmap/NS/late");
    assert_eq!(world.find("configmaps/late"), None);
}

#[test]
fn throttling_server_errors_and_a_hanging_request_are_ridden_out() {
    let world = recolor();
    let before = Snapshot::of(&world);
    let requests = AtomicUsize::new(0);
    world.proxy.rule(move |_| match requests.fetch_add(1, Ordering::SeqCst) {
        7 => Fate::Hang,
        n if n % 6 == 1 => Fate::Reply(429, "Too many requests, please try again later."),
        n if n % 6 == 4 => Fate::Reply(500, "{}"),
        _ => Fate::Pass,
    });
    world
        .migrate("apply plan.yaml --yes -v")
        .exits(0)
        .says("no answer in 5s")
        .says("429")
        .says("500");
    assert_eq!(world.get("configmaps/web")["data"]["color"], "blue");
    world.rollback().exits(0);
    before.assert_same(&Snapshot::of(&world), "after rollback");
}
