//! Nothing is lost without consent, and what goes with a change is shown and saved first.

mod table;

use serde_json::{Value, json};

use crate::common::harness::Scenario;
use crate::common::objects::{
    applying, database, deleting, gadget_kind, gadget_url, patching, service,
};
use crate::common::outcome::Outcome;
use crate::common::rights::{RBAC, await_right, demote};
use crate::common::{World, config_map, making};
use crate::features::ingress::{self, OWN_NAMESPACE, with_controller};
use crate::features::objects::{beacon, web};
use crate::lab::eventually;

const CLAIM: &str = "persistentvolumeclaims/data-db-0";

fn consent(world: &World) -> Outcome {
    world.migrate("apply plan.yaml --yes --allow-irreversible a")
}

#[test]
fn one_verdict_is_shown_consented_to_and_remembered() {
    let world = World::new();
    world.send("POST", "statefulsets", &database(1));
    world.bind_claims(1).plan(&patching("a", "sts/db", "merge: {spec: {replicas: 0}}", ""));
    let loss = "persistentvolumeclaim/NS/data-db-0: its data may be deleted, and a saved copy would not bind again";
    world.without_changes(|| world.apply().exits(3).says("--allow-irreversible a"));
    world.migrate("plan plan.yaml -o json").says(loss);
    consent(&world).exits(0);
    world.await_gone(CLAIM);
    let undo = json!({"kind": "irreversible", "reason": loss});
    assert_eq!(world.migrate("status -o json").json()["runs"][0]["steps"][0]["undo"], undo);
    world.migrate("status").says("`a` was irreversible: persistentvolumeclaim/NS/data-db-0");
    assert_eq!(world.migrate("report 1 -o json").exits(0).json()["changes"][0]["undo"], undo);
    world
        .add_volume("spare", &Value::Null)
        .rollback()
        .exits(5)
        .says("rollback.irreversible")
        .says("Saved copies");
}

#[test]
fn rollback_deletes_bound_claims_only_with_consent() {
    let world = World::new();
    world
        .plan(&applying("a", &[&database(1)], ""))
        .apply()
        .exits(0)
        .says("rollback deletes it only with consent");
    world.bind_claims(1).rollback().exits(5).says("rollback.destructive").says("data-db-0");
    assert!(
        world.get(CLAIM)["metadata"]["deletionTimestamp"].is_null()
            && world.find("statefulsets/db").is_some()
    );
    world.migrate("rollback plan.yaml --yes --allow-irreversible b").exits(1).says("no step `b`");
    world.migrate("rollback plan.yaml --yes --allow-irreversible a").exits(0);
    world.await_gone(CLAIM);
}

#[test]
fn a_plain_delete_of_an_ingress_has_a_teardowns_checks() {
    let world = with_controller(OWN_NAMESPACE);
    let protected = json!({"alb.ingress.kubernetes.io/load-balancer-attributes": "deletion_protection.enabled=true"});
    ingress::add_ingress(&world, "web", &json!({"metadata": {"annotations": protected}}));
    world.edit("deployments/lbc", &json!({"spec": {"replicas": 0}})).settle();
    world.plan(&deleting("a", "ingress/web", ""));
    world.without_changes(|| {
        consent(&world)
            .exits(1)
            .says("ingress.deletion-protection")
            .says("ingress.controller-unready")
    });
}

#[test]
fn the_report_of_a_teardown_has_the_verdict_that_was_consented_to() {
    let world = with_controller(OWN_NAMESPACE);
    let address = ingress::add_ingress(&world, "web", &json!({}));
    world.eks_plan("- {id: a, ingressTeardown: {namespace: NS, name: web}}");
    let shown =
        world.migrate("plan plan.yaml -o json").json()["steps"][0]["actions"][0]["undo"].take();
    assert!(
        shown["reason"].as_str().unwrap().contains(&address.replace(&world.name, "NS")),
        "{shown}"
    );
    consent(&world).exits(0);
    assert_eq!(world.migrate("report 1 -o json").json()["changes"][0]["undo"], shown);
}

#[test]
fn deletions_with_consequences_keep_every_promise() {
    let setup = || {
        let world = World::new();
        world.send("POST", "services", &service(&json!({})));
        world.send("POST", "endpoints", &json!({"metadata": {"name": "web"}, "subsets": [{"addresses": [{"ip": "192.0.2.1"}]}]}));
        add_shared_child(&world);
        let owners =
            "- {id: b, needs: [a], delete: {resource: cm, selector: role=owner, namespace: NS}}";
        world.plan(&(deleting("a", "service/web", "") + owners)).clone()
    };
    let check = |world: &World| {
        assert_eq!([world.find("endpoints/web"), world.find("secrets/child")], [None, None])
    };
    Scenario { setup: &setup, check: &check, keeps_uids: false }.prove();
}

/// Makes the ConfigMaps `x` and `y`, and a Secret that both own.
fn add_shared_child(world: &World) {
    for name in ["x", "y"] {
        world.send(
            "POST",
            "configmaps",
            &json!({"metadata": {"name": name, "labels": {"role": "owner"}}}),
        );
    }
    let owners = ["x", "y"].map(|name| world.owner_reference(name));
    world.send(
        "POST",
        "secrets",
        &json!({"metadata": {"name": "child", "ownerReferences": owners}}),
    );
}

#[test]
fn values_that_a_schema_erases_are_shown_saved_and_restored() {
    let world = World::new();
    let spec = json!({"size": "1", "tint": "red"});
    world.by_hand(&gadget_kind(&["size", "tint"], &[("v1", true)]).to_string()).add_gadget(&spec);
    let narrow = applying("a", &[&gadget_kind(&["size"], &[("v1", true)])], "");
    world.plan(
        &(narrow
            + &patching("b", "gadgets.NS.test/one", "merge: {spec: {size: '2'}}", "needs: [a]")),
    );
    world.apply().exits(3).says("spec.tint").says("red");
    consent(&world).exits(0);
    world.migrate("rollback plan.yaml --dry-run").exits(0).never_says("warning");
    world.rollback().exits(0);
    assert_eq!(world.get(&gadget_url("v1", "one"))["spec"], spec);
    world.clear_away();
}

pub fn add_token(world: &World) -> Value {
    world.send("POST", "serviceaccounts", &json!({"metadata": {"name": "ci"}}));
    let metadata =
        json!({"name": "ci-token", "annotations": {"kubernetes.io/service-account.name": "ci"}});
    world.send(
        "POST",
        "secrets",
        &json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}),
    );
    token(world)
}

pub fn token(world: &World) -> Value {
    eventually(|| {
        Some(world.get("secrets/ci-token")["data"]["token"].take())
            .filter(Value::is_string)
            .ok_or("no token".into())
    })
}

#[test]
fn endpoints_and_tokens_go_with_their_owners_and_come_back() {
    let world = World::new();
    let subsets = json!([{"addresses": [{"ip": "192.0.2.1"}], "ports": [{"name": "http", "port": 80, "protocol": "TCP"}]}]);
    world.send("POST", "services", &service(&json!({})));
    world.send("POST", "endpoints", &json!({"metadata": {"name": "web"}, "subsets": subsets}));
    let old_token = add_token(&world);
    world.plan(&(deleting("a", "service/web", "") + &deleting("b", "serviceaccount/ci", "")));
    world.preview().exits(0).says("endpoints/NS/web").says("secret/NS/ci-token");
    world.apply().exits(0);
    assert_eq!([world.find("endpoints/web"), world.find("secrets/ci-token")], [None, None]);
    world.rollback().exits(0).says("token.renewed");
    assert_eq!(world.get("endpoints/web")["subsets"], subsets);
    assert_ne!(token(&world), old_token);
}

#[test]
fn an_object_with_two_owners_goes_with_the_second_and_gets_both_back() {
    let together =
        "- {id: a, delete: {resource: cm, selector: role=owner, namespace: NS}}".to_owned();
    let in_turn = deleting("a", "cm/x", "") + &deleting("b", "cm/y", "needs: [a]");
    for (steps, is_deleted) in
        [(together, true), (in_turn, true), (deleting("a", "cm/x", ""), false)]
    {
        let world = World::new();
        add_shared_child(&world);
        let owners = || json!([world.owner_reference("x"), world.owner_reference("y")]);
        world
            .plan(&(deleting("a", "cm/x", "") + &deleting("b", "cm/y", "")))
            .preview()
            .exits(1)
            .says("plan.write-conflict");
        world.plan(&steps).apply().exits(0).says("secret/NS/child");
        assert_eq!(world.find("secrets/child").is_none(), is_deleted);
        world.rollback().exits(0);
        assert_eq!(world.get("secrets/child")["metadata"]["ownerReferences"], owners());
    }
}

#[test]
fn what_a_user_may_not_look_at_is_not_assumed_harmless() {
    let world = web();
    world.by_hand(&beacon("main", "{range: 1}"));
    world.by_hand(&config_map("old", "{}"));
    let rule = json!({"apiGroups": ["", "apps", "coordination.k8s.io", "example.test"], "resources": ["beacons", "configmaps", "deployments", "leases", "namespaces"], "verbs": ["*"]});
    world.send(
        "POST",
        &format!("{RBAC}/clusterroles"),
        &json!({"metadata": {"name": "NS-few"}, "rules": [rule]}),
    );
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "NS-few"});
    let binding = json!({"metadata": {"name": "NS-few"}, "roleRef": role, "subjects": [{"kind": "User", "name": "NS"}]});
    world.send("POST", &format!("{RBAC}/clusterrolebindings"), &binding);
    demote(&world);
    await_right(&world, &json!({"verb": "get", "resource": "configmaps"}), true);
    world.plan(&patching(
        "a",
        "deploy/web",
        "merge: {spec: {template: {metadata: {labels: {a: b}}}}}",
        "",
    ));
    world.preview().exits(1).says("pod.unchecked").never_says("permission.missing");
    world.plan(&patching("a", "beacon/main", "merge: {spec: {range: 2}}", ""));
    world.preview().exits(0).never_says("not fully verified");
    world.plan(&(making("new", "1", "") + &deleting("a", "cm/old", "needs: [new]")));
    world.apply().exits(3).says("its dependents go unseen and unsaved");
    let metadata = json!({"name": "theirs", "ownerReferences": [world.owner_reference("new")]});
    world.send("POST", "secrets", &json!({"metadata": metadata}));
    world.rollback().exits(0);
    assert_eq!(world.find("configmaps/new"), None);
    assert!(world.get("secrets/theirs")["metadata"]["ownerReferences"].is_null());
}

#[test]
fn a_job_that_its_ttl_has_removed_stays_done() {
    let world = World::new();
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": "once:1"}]});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once", "namespace": "NS"},
        "spec": {"ttlSecondsAfterFinished": 3600, "template": {"spec": pod}}});
    let wait = "- {id: b, needs: [a], timeout: 30s, wait: {resource: job, name: once, namespace: NS, for: condition=Complete}}";
    world.plan(&(applying("a", &[&job], "") + wait)).apply().exits(0);
    world
        .edit("jobs/once", &json!({"spec": {"ttlSecondsAfterFinished": 0}}))
        .await_gone("jobs/once");
    world.without_changes(|| world.apply().exits(0).says("Nothing to do"));
}
