//! Undo touches only what the run changed.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::apply::create;
use crate::common::proxy::{Fate, Seen};
use crate::common::snapshot::Snapshot;
use crate::common::{World, config_map, on_both_helms, workload};
use crate::features::objects::{GADGETS, beacon, web};
use crate::lab::eventually;

const RECOLOR: &str = "- {id: a, patch: {resource: cm, name: web, namespace: NS, merge: {data: {color: blue, keep: you}}}}";

on_both_helms! {
    fn keeps_what_others_added_and_leaves_what_they_changed(helm) {
        let world = crate::features::helm::beacon(helm);
        crate::features::helm::adopt(&world, "accept: [helm.setting-lost]", "values: {logLevel: warn, interval: 5s}");
        world.apply().exits(0);
        world.edit("services/beacon", &json!({"metadata": {"labels": {"team": "net"}, "finalizers": ["example.test/hold"]}}));
        world.edit("configmaps/beacon", &json!({"data": {"logLevel": "trace", "added": "since"}}));

        world.migrate("rollback plan.yaml --dry-run").exits(0).says("configmap/NS/beacon#data.logLevel");
        world.rollback().exits(5).says(r#"someone has since made it "trace""#);
        assert_eq!(world.get("configmaps/beacon")["data"], json!({"added": "since", "interval": "30s", "logLevel": "trace"}));
        let service = world.get("services/beacon");
        assert_eq!(service["metadata"]["labels"], json!({"team": "net"}));
        assert_eq!(service["metadata"]["finalizers"], json!(["example.test/hold"]));
        assert_eq!(crate::features::helm::release_status(&world), None);

        // Only the field that was left is tried again.
        world.edit("configmaps/beacon", &json!({"data": {"logLevel": "warn", "interval": "5s"}}));
        world.rollback().exits(0);
        assert_eq!(world.get("configmaps/beacon")["data"], json!({"added": "since", "interval": "5s", "logLevel": "info"}));
    }
}

#[test]
fn the_first_owners_next_apply_meets_no_conflict() {
    let world = World::new();
    let apply_as_owner = |data: &str| {
        world.write("c.yaml", &config_map("web", data)).kubectl(&[
            "apply",
            "--server-side",
            "-f",
            "c.yaml",
        ])
    };
    apply_as_owner("{color: red}");
    world.plan(&format!(
        "- {{id: a, manifest: {{objects: [{}]}}}}",
        config_map("web", "{color: blue}")
    ));
    world.apply().exits(0);
    world.rollback().exits(0);
    assert_eq!(world.get("configmaps/web")["data"], json!({"color": "red"}));
    apply_as_owner("{color: green}");
}

#[test]
fn a_created_namespace_crd_or_object_stays_once_others_use_it() {
    let world = World::new();
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: NS-new}}";
    world.plan(
        &(format!("- {{id: a, manifest: {{objects: [{GADGETS}, {namespace}]}}}}\n")
            + &create("used", "")
            + &create("unused", "")),
    );
    world.apply().exits(0);
    world.send(
        "POST",
        "/api/v1/namespaces/NS-new/secrets",
        &json!({"metadata": {"name": "theirs"}}),
    );
    world.send(
        "POST",
        "/apis/NS.test/v1/namespaces/NS/gadgets",
        &json!({"apiVersion": "NS.test/v1", "kind": "Gadget", "metadata": {"name": "g"}}),
    );
    world.edit("configmaps/used", &json!({"data": {"theirs": "too"}}));

    world
        .rollback()
        .exits(5)
        .says("would also delete secret/NS-new/theirs")
        .says("would also delete gadget/NS/g")
        .says("someone has written to it");
    for kept in [
        "/api/v1/namespaces/NS-new/secrets/theirs",
        "/apis/NS.test/v1/namespaces/NS/gadgets/g",
        "configmaps/used",
    ] {
        assert_eq!(world.get(kept)["metadata"]["deletionTimestamp"], Value::Null);
    }
    assert_eq!(world.find("configmaps/unused"), None);
    world.apply().exits(0);
}

#[test]
fn a_deleted_owner_comes_back_with_its_status_and_its_dependents() {
    let world = World::new();
    world.by_hand(&format!(
        "---\n{}\n---\n{}",
        beacon("parent", "{range: 1}"),
        beacon("child", "{range: 2}")
    ));
    let owner = |uid: Value| json!([{"apiVersion": "example.test/v1", "kind": "Beacon", "name": "parent", "uid": uid}]);
    world.edit(
        "beacons/child",
        &json!({"metadata": {"ownerReferences": owner(world.uid("beacons/parent"))}}),
    );
    world.edit("beacons/parent/status", &json!({"status": {"phase": "lit"}}));
    world.plan("- {id: a, delete: {resource: beacon, name: parent, namespace: NS}}");
    world.apply().exits(0).says("- beacon/NS/child").says("undo: compensable");
    assert_eq!(world.find("beacons/child"), None);

    world.rollback().exits(0);
    assert_eq!(world.get("beacons/parent")["status"]["phase"], "lit");
    assert_eq!(
        world.get("beacons/child")["metadata"]["ownerReferences"],
        owner(world.uid("beacons/parent"))
    );
}

#[test]
fn a_service_gets_its_address_back_or_says_that_it_has_a_new_one() {
    let world = World::new();
    let service = |name: &str, address: &Value| {
        world.send("POST", "services", &json!({"metadata": {"name": name}, "spec": {"clusterIP": address, "ports": [{"port": 80}]}}))
    };
    let address = service("s", &Value::Null)["spec"]["clusterIP"].clone();
    world.plan("- {id: a, delete: {resource: svc, name: s, namespace: NS}}").apply().exits(0);
    world.rollback().exits(0);
    assert_eq!(world.get("services/s")["spec"]["clusterIP"], address);

    world.apply().exits(0);
    service("squatter", &address);
    world.rollback().exits(0).says("service.new-address");
    assert_ne!(world.get("services/s")["spec"]["clusterIP"], address);
}

#[test]
fn an_object_that_was_replaced_since_is_not_touched() {
    let world = web();
    world.plan(RECOLOR).apply().exits(0);
    world.send("DELETE", "configmaps/web", &Value::Null);
    world.by_hand(&config_map("web", "{color: blue}"));
    world.without_changes(|| world.rollback().exits(5).says("deleted or replaced it since"));
}

#[test]
fn a_one_way_field_is_left_and_the_rest_goes_on() {
    let world = web();
    world.plan(&(create("other", "") + "- {id: a, needs: [other], patch: {resource: cm, name: web, namespace: NS, merge: {immutable: true}}}"));
    world.apply().exits(3).says("`immutable` cannot be unset");
    world.migrate("apply plan.yaml --yes --allow-irreversible a").exits(0);
    world.rollback().exits(5).says("rollback.irreversible");
    assert_eq!(world.find("configmaps/other"), None);
}

#[test]
fn a_stateful_set_that_keeps_its_broken_pod_is_reported() {
    let world = World::new();
    world.by_hand(&workload("StatefulSet", "db", "db:1")).kubectl(&[
        "rollout",
        "status",
        "statefulset/db",
    ]);
    world
        .plan(&format!(
            "- {{id: a, manifest: {{objects: [{}]}}}}",
            workload("StatefulSet", "db", "broken")
        ))
        .apply()
        .exits(0);
    eventually(|| {
        world
            .find("pods/db-1")
            .filter(|pod| pod["spec"]["containers"][0]["image"] == "broken")
            .ok_or("not rolling".to_owned())
    });

    world
        .migrate("rollback plan.yaml --yes --timeout 2s")
        .exits(5)
        .says("rollback.unhealthy")
        .says("delete that pod");
    world.send("DELETE", "pods/db-1", &Value::Null);
    world.rollback().exits(0);
}

#[test]
fn a_step_is_undone_with_its_dependents_and_runs_unwind_newest_first() {
    let world = web();
    let before = Snapshot::of(&world);
    world
        .plan(&format!("{RECOLOR}\n{}{}", create("b", "needs: [a]"), create("c", "needs: [b]")))
        .apply()
        .exits(0);
    world.migrate("rollback plan.yaml --yes --step bb").exits(1).says("did you mean `b`?");
    world.migrate("rollback plan.yaml --yes --step b").exits(0);
    assert_eq!((world.find("configmaps/b"), world.find("configmaps/c")), (None, None));
    assert_eq!(world.get("configmaps/web")["data"]["color"], "blue");

    world.plan(&RECOLOR.replace("blue", "green")).apply().exits(0);
    world.migrate("rollback plan.yaml --yes --run 1").exits(0);
    before.assert_same(&Snapshot::of(&world), "after both runs");
    let history = world.migrate("history -o json").exits(0).json();
    assert_eq!([0, 1].map(|run| history["runs"][run]["status"].clone()), ["rolled back"; 2]);
}

#[test]
fn an_object_comes_back_even_if_its_finalizer_ends_just_after_its_name_was_found_taken() {
    let world = web();
    world.edit("configmaps/web", &json!({"metadata": {"finalizers": ["example.test/hold"]}}));
    let old = world.get("configmaps/web");
    world.plan("- {id: a, delete: {resource: cm, name: web, namespace: NS}}");
    world.proxy.once(|seen| seen.writes("/configmaps/web"), || Fate::KillAfter);
    assert_eq!(world.migrate("apply plan.yaml --yes --allow-irreversible a").code, None);

    let (controller, was_refused) = (world.clone(), AtomicBool::new(false));
    let follows_the_refusal = move |seen: &Seen| {
        seen.url.contains("/configmaps")
            && was_refused.fetch_or(seen.method == "POST", Ordering::SeqCst)
    };
    world.proxy.once(follows_the_refusal, move || {
        controller.edit("configmaps/web", &json!({"metadata": {"finalizers": null}}));
        Fate::Pass
    });
    world.rollback().exits(0);
    assert_ne!(world.uid("configmaps/web"), old["metadata"]["uid"]);
    assert_eq!(world.get("configmaps/web")["data"], old["data"]);
}

#[test]
fn apply_refuses_during_an_unfinished_rollback() {
    let world = web();
    world.plan(RECOLOR).apply().exits(0);
    world.proxy.once(|seen| seen.writes("/configmaps/"), || Fate::KillAfter);
    assert_eq!(world.rollback().code, None);
    world.without_changes(|| world.apply().exits(1).says("state.rollback-unfinished"));
    world.rollback().exits(0);
    world.apply().exits(0);
}

#[test]
fn a_created_object_stays_for_an_operators_data_an_attached_object_or_a_kept_user() {
    let world = World::new();
    let user = format!(
        "- {{id: user, needs: [web], manifest: {{objects: [{}]}}}}",
        crate::common::deployment("web", "web:1")
    );
    world
        .plan(&(["filled", "owner", "tagged", "web"].map(|name| create(name, "")).concat() + &user))
        .apply()
        .exits(0);
    world.edit("configmaps/filled?fieldManager=db-operator", &json!({"data": {"password": "x"}}));
    world.edit(
        "configmaps/tagged?fieldManager=db-operator",
        &json!({"metadata": {"annotations": {"seen": "yes"}}}),
    );
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": world.uid("configmaps/owner")}]);
    world.send(
        "POST",
        "secrets",
        &json!({"metadata": {"name": "attached", "ownerReferences": owners}}),
    );
    world.edit("deployments/web", &json!({"spec": {"replicas": 1}}));

    world
        .rollback()
        .exits(5)
        .says("would also delete secret/NS/attached")
        .says("deployment/NS/web stays, and refers to it");
    assert_eq!(
        ["filled", "owner", "web", "tagged"]
            .map(|name| world.find(&format!("configmaps/{name}")).is_some()),
        [true, true, true, false]
    );
}

#[test]
fn a_rollback_of_one_step_finds_its_run_and_keeps_its_scope_when_resumed() {
    let world = World::new();
    let save = "- {id: save, backup: {resources: [cm], namespace: NS}}\n";
    world.plan(&(create("a", "") + &create("b", "") + save)).apply().exits(0);
    world.plan(&(create("a", "") + &create("b", "") + &create("c", "") + save)).apply().exits(0);
    world.apply().exits(0);
    world.proxy.once(|seen| seen.writes("/configmaps/"), || Fate::KillBefore);
    assert_eq!(world.migrate("rollback plan.yaml --yes --step a").code, None);
    world.apply().exits(1).says("state.rollback-unfinished");
    world.rollback().exits(0);
    assert_eq!(
        ["a", "b", "c"].map(|name| world.find(&format!("configmaps/{name}")).is_some()),
        [false, true, true]
    );

    world.rollback().exits(0);
    world.rollback().exits(0).says("`--run 1` takes those back too");
}

#[test]
fn a_wrong_name_or_state_directory_is_no_finished_rollback() {
    let world = World::new();
    world.plan(&create("a", "")).apply().exits(0);
    world.migrate("rollback tset --yes").exits(1).says("did you mean `test`?");
    world
        .migrate("rollback plan.yaml --yes --state-dir nowhere")
        .exits(1)
        .says("there is no run of `test`");
    assert!(!world.path("nowhere").exists());
}
