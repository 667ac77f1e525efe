//! `replaceWorkloads`, for a component whose selector is not the chart's.

mod real_pods;

use serde_json::{Value, json};

use super::loss::findings;
use super::{adopt, chart, release_status};
use crate::common::harness::Scenario;
use crate::common::history::History;
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::snapshot::Snapshot;
use crate::common::{Helm, World, on_both_helms};

const REPLACE: &str = "replaceWorkloads: true";

/// How one side labels its pods and names their port.
struct Naming {
    label: (&'static str, &'static str),
    port: &'static str,
}

const BY_HAND: Naming = Naming { label: ("k8s-app", "web"), port: "http" };
const BY_CHART: Naming = Naming { label: ("app", "beacon"), port: "http" };

/// A workload of two pods and its Service, with `extra` merged into the workload's spec.
fn component(kind: &str, Naming { label: (key, value), port }: Naming, extra: &Value) -> String {
    let labels = json!({key: value});
    let container =
        json!({"name": "web", "image": "web:1", "ports": [{"name": port, "containerPort": 8080}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let mut spec = json!({"selector": {"matchLabels": labels}, "template": template});
    if kind != "DaemonSet" {
        spec["replicas"] = 2.into();
    }
    json_patch::merge(&mut spec, extra);
    let service = json!({"selector": labels, "ports": [{"port": 80, "targetPort": port}]});
    let objects = [("v1", "Service", service), ("apps/v1", kind, spec)].map(|(api, kind, spec)| {
        json!({"apiVersion": api, "kind": kind, "metadata": {"name": "web"}, "spec": spec})
            .to_string()
    });
    objects.join("\n---\n")
}

fn stage(world: World, kind: &str, naming: Naming, extra: &Value) -> World {
    world.by_hand(&component(kind, BY_HAND, extra));
    world.kubectl(&["rollout", "status", "--timeout=90s", &format!("{kind}/web")]);
    chart(&world, &component(kind, naming, extra));
    adopt(&world, "", REPLACE);
    world
}

/// From now on the Service always has a pod, and there are never more than `most`.
fn stay_up(world: &World, most: usize) {
    let history = History::from_now(world);
    world.always(move |world| {
        let counts = history.replay(world, |now| (now.endpoints("web"), now.wanted_pods()));
        assert!(counts.iter().all(|&(served, all)| served > 0 && all <= most), "{counts:?}");
    });
}

fn assert_adopted(world: &World, plural: &str) {
    assert_eq!(release_status(world), Some(json!("deployed")));
    let selector = &world.get(&format!("{plural}/web"))["spec"]["selector"];
    assert_eq!(selector["matchLabels"], json!({"app": "beacon"}));
    let pods = world.settle().get("pods");
    let old = each(&pods["items"]).map(|pod| pod["metadata"]["labels"]["k8s-app"].is_string());
    assert_eq!(Vec::from_iter(old), [false; 2], "every pod is the new workload's own");
}

fn there_and_back(world: &World, check: impl Fn()) {
    let before = Snapshot::of(world).without_identity();
    world.apply().exits(0);
    check();
    world.rollback().exits(0);
    before.assert_same(&Snapshot::of(world).without_identity(), "after rollback");
    world.assert_invariants();
}

on_both_helms! {
    fn keeps_every_promise(helm) {
        let setup = || {
            let world = stage(World::with_helm(helm), "Deployment", BY_CHART, &json!({}));
            stay_up(&world, 3);
            world
        };
        let check = |world: &World| assert_adopted(world, "deployments");
        Scenario { setup: &setup, check: &check, keeps_uids: false }.prove();
    }

    fn a_size_that_the_chart_leaves_to_an_autoscaler_is_kept(helm) {
        let world = stage(World::with_helm(helm), "Deployment", BY_CHART, &json!({}));
        chart(&world, &component("Deployment", BY_CHART, &json!({"replicas": null})));
        let history = History::from_now(&world);
        there_and_back(&world, || {
            assert_adopted(&world, "deployments");
            world.without_changes(|| world.apply().exits(0));
            let owners = world.get("deployments/web")["metadata"]["managedFields"].to_string();
            assert!(!owners.contains("migrate/"), "{owners}");
        });
        assert_eq!(history.replay(&world, |now| now.endpoints("web")).into_iter().min(), Some(2));
    }

    fn a_port_that_the_chart_names_otherwise_is_served_throughout(helm) {
        let naming = Naming { port: "web", ..BY_CHART };
        let world = stage(World::with_helm(helm), "Deployment", naming, &json!({}));
        stay_up(&world, 3);
        there_and_back(&world, || assert_adopted(&world, "deployments"));
    }
}

#[test]
fn without_it_the_blocker_shows_both_selectors_and_names_it() {
    let world = stage(World::new(), "Deployment", BY_CHART, &json!({}));
    adopt(&world, "", "");
    world.edit("deployments/web", &json!({"spec": {"replicas": 3}}));
    (world.apply().exits(1).says("blocker[object.immutable]"))
        .says("it is `k8s-app=web`, and the chart has `app=beacon`")
        .says(REPLACE)
        .says("3 -> 2")
        .never_says("helm.fresh-install");
    adopt(&world, "", REPLACE);
    assert_eq!(
        findings(&world),
        [
            "blocker helm.setting-lost deployment/NS/web#spec.replicas",
            "warning helm.restart deployment/NS/web"
        ]
    );
    assert_eq!(world.audited_writes(), [""; 0]);
}

#[test]
fn a_label_that_a_custom_policy_selects_or_a_canary_shares_is_no_harmless_change() {
    let world = stage(World::new(), "Deployment", BY_CHART, &json!({}));
    let labels = json!({"k8s-app": "web", "track": "canary"});
    let canary =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    let canary = component("Deployment", BY_HAND, &canary);
    world.by_hand(
        &canary.split_once("---").unwrap().1.replace(r#""name":"web"}"#, r#""name":"canary"}"#),
    );
    world
        .by_hand(&crate::features::objects::GADGETS.replace(
            "properties: {size: {type: integer}}",
            "x-kubernetes-preserve-unknown-fields: true",
        ))
        .await_kind("/apis/NS.test/v1", "gadgets");
    world.by_hand("{apiVersion: NS.test/v1, kind: Gadget, metadata: {name: g}, spec: {endpointSelector: {matchLabels: {'k8s:k8s-app': web}}}}");
    let found = findings(&world);
    for subject in [
        "service/NS/web#spec.selector.k8s-app",
        "deployment/NS/web#spec.template.metadata.labels.k8s-app",
    ] {
        assert!(found.contains(&format!("blocker helm.setting-lost {subject}")), "{found:#?}");
    }
    world.clear_away();
}

#[test]
fn a_kind_that_goes_during_the_preview_selects_nothing() {
    let world = stage(World::new(), "Deployment", BY_CHART, &json!({}));
    world.proxy.rule(|seen| {
        if seen.url.contains("/beacons") { Fate::Reply(404, "gone") } else { Fate::Pass }
    });
    world.preview().exits(0).says("made again");
}

#[test]
fn a_run_that_stops_between_the_two_workloads_says_so() {
    let world = stage(World::new(), "Deployment", BY_CHART, &json!({}));
    world.proxy.once(|seen| seen.writes("/replicasets/"), || Fate::Reply(403, "forbidden"));
    world.apply().exits(1).says("Deleted and not yet made again: deployment/NS/web.");
    world.apply().exits(0).never_says("not yet made again");
}

#[test]
fn a_daemon_set_never_has_two_pods_on_a_node() {
    let world = World::without_nodes();
    world.add_node("a", &json!({})).add_node("b", &json!({}));
    let own_nodes = json!({"template": {"spec": {"nodeSelector": {"world": "NS"}}}});
    let world = stage(world, "DaemonSet", BY_CHART, &own_nodes);
    stay_up(&world, 2);
    there_and_back(&world, || assert_adopted(&world, "daemonsets"));
    world.send("DELETE", "daemonsets/web", &Value::Null);
    world.clear_away();
}

#[test]
fn a_singleton_that_is_recreated_is_never_doubled() {
    let alone = json!({"replicas": 1, "strategy": {"type": "Recreate"}});
    let world = stage(World::new(), "Deployment", BY_CHART, &alone);
    let history = History::from_now(&world);
    there_and_back(&world, || ());
    assert_eq!(history.replay(&world, |now| now.pods().count()).into_iter().max(), Some(1));
}

#[test]
fn a_stateful_set_keeps_its_volumes_even_if_they_would_go_with_it() {
    let world = World::new();
    let storage = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "NS"});
    for n in 0..2 {
        let mut spec = json!({"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/none"}});
        json_patch::merge(&mut spec, &storage);
        spec["claimRef"] = json!({"namespace": "NS", "name": format!("data-web-{n}")});
        let volume = json!({"metadata": {"name": format!("NS-{n}")}, "spec": spec});
        world.send("POST", "/api/v1/persistentvolumes", &volume);
    }
    let claiming = |name: &str| {
        let mut spec = json!({"resources": {"requests": {"storage": "1Gi"}}});
        json_patch::merge(&mut spec, &storage);
        json!({
            "serviceName": "web",
            "volumeClaimTemplates": [{"metadata": {"name": name}, "spec": spec}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        })
    };
    let world = stage(world, "StatefulSet", BY_CHART, &claiming("data"));
    let claims = || {
        let claims = world.get("persistentvolumeclaims");
        let lasting =
            each(&claims["items"]).filter(|it| it["metadata"]["deletionTimestamp"].is_null());
        Vec::from_iter(lasting.map(|it| it["metadata"]["uid"].clone()))
    };
    let before = claims();
    stay_up(&world, 2);
    there_and_back(&world, || assert_adopted(&world, "statefulsets"));
    assert_eq!((before.len(), claims()), (2, before));

    chart(&world, &component("StatefulSet", BY_CHART, &claiming("store")));
    world.preview().exits(1).says("new pods would not get the old volumes");
}

#[test]
fn a_label_that_would_need_two_values_cannot_be_accepted() {
    let naming = Naming { label: ("k8s-app", "other"), ..BY_CHART };
    let world = stage(World::new(), "Deployment", naming, &json!({}));
    adopt(&world, "accept: [helm.service-gap, helm.setting-lost]", REPLACE);
    world.apply().exits(1).says("a running pod cannot have two values for one label");
    assert_eq!(world.audited_writes(), [""; 0]);
}

#[test]
fn a_rollout_that_fails_leaves_the_old_pods_serving_and_rolls_back() {
    let world = stage(World::with_helm(Helm::V4), "Deployment", BY_CHART, &json!({}));
    let before = Snapshot::of(&world).without_identity();
    chart(&world, &component("Deployment", BY_CHART, &json!({})).replace("web:1", "web:broken"));
    adopt(&world, "timeout: 8s, accept: [helm.setting-lost]", REPLACE);
    stay_up(&world, 3);
    world.apply().exits(1);
    world.rollback().exits(0);
    before.assert_same(&Snapshot::of(&world).without_identity(), "after rollback");
    world.assert_invariants();
}
