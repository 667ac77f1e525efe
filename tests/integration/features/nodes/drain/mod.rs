//! `drain`, under the real scheduler, eviction API and disruption controller.

mod reluctant;
mod surge;
mod together;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once};

use serde_json::{Value, json};

use crate::common::World;
use crate::common::harness::Scenario;
use crate::common::nodes::{BUDGETS, is_eviction, pod_spec};
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::engine::growth::MANY;
use crate::lab::{eventually, kubelet};

const PLAN: &str = "- {id: empty, drain: {selector: 'world=NS,pool=old'}}";

fn old() -> Value {
    json!({"metadata": {"labels": {"pool": "old"}}})
}

/// Three pods of `web` on the nodes `a` and `b`, and an empty node `spare`.
fn world() -> World {
    let world = World::without_nodes();
    world.add_node("a", &old()).add_node("b", &old()).run_service("web", 3, &json!({}));
    world.add_node("spare", &json!({})).plan(PLAN);
    world
}

fn evictions(world: &World) -> usize {
    world.audited_writes().iter().filter(|write| write.contains("/eviction")).count()
}

fn pod(world: &World, name: &str, app: &str, extra: &Value) {
    let metadata = json!({"name": name, "labels": {"app": app}});
    world.send("POST", "pods", &json!({"metadata": metadata, "spec": pod_spec(extra)}));
}

#[test]
fn keeps_every_promise() {
    Scenario {
        setup: &|| {
            let world = world();
            world.add_budget("web", "web", 2);
            world
        },
        check: &|world| {
            assert_eq!(world.cordoned(), ["NS-a", "NS-b"]);
            assert_eq!(world.nodes_of("web"), ["NS-spare"; 3]);
        },
        keeps_uids: true,
    }
    .prove();
}

#[test]
fn a_service_without_a_budget_loses_one_pod_at_a_time_through_a_kill() {
    let world = world();
    world.plan("- {id: empty, drain: {nodes: [NS-a, NS-b], nodesAtOnce: 2}}");
    let fewest = world.fewest_ready("web", || {
        world.proxy.once(is_eviction, || Fate::KillAfter);
        assert_eq!(world.apply().code, None);
        world.apply().exits(0).says("2 nodes drained");
    });
    assert_eq!(fewest, 2);
    assert_eq!(world.nodes_of("web"), ["NS-spare"; 3]);
    assert!(world.audited_writes().iter().all(|write| !write.contains("delete")));
}

#[test]
fn nothing_more_is_evicted_until_the_replacement_is_ready() {
    let world = World::without_nodes();
    world.add_node("a", &old());
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod_spec(&json!({}))});
    let spec =
        json!({"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    world.send("POST", "replicasets", &json!({"metadata": {"name": "web"}, "spec": spec}));
    let observed = |field: &str, value: u64| {
        eventually(|| {
            let status = world.get("replicasets/web")["status"].take();
            (status[field] == value).then_some(()).ok_or(status.to_string())
        });
    };
    observed("readyReplicas", 3);
    let broken = json!({"containers": [{"name": "app", "image": "broken"}]});
    world.edit("replicasets/web", &json!({"spec": {"template": {"spec": broken}}}));
    observed("observedGeneration", 2);
    world.add_node("spare", &json!({})).plan(PLAN);
    world.proxy.once(is_eviction, || Fate::KillAfter);
    assert_eq!(world.apply().code, None);

    world.plan("- {id: empty, timeout: 1s, drain: {selector: 'world=NS,pool=old'}}");
    let outcome = world.apply().exits(1).says("replicaset/NS/web to replace its evicted pod");
    outcome.says("2 of 3 are ready");
    assert_eq!(evictions(&world), 1);
}

#[test]
fn it_waits_for_a_budget_by_name_and_goes_on_when_that_frees_up() {
    let world = world();
    // A fourth pod under the budget, which is not ready, uses up its one disruption.
    let broken =
        json!({"nodeName": "NS-spare", "containers": [{"name": "app", "image": "broken"}]});
    pod(&world, "stuck", "web", &broken);
    world.add_budget("web", "web", 3);
    world.preview().exits(0).says("drain.budget-exhausted");

    let (other, refusals) = (world.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = refusals.clone();
    world.proxy.rule(move |seen| {
        if seen.url.contains("/eviction") && counted.fetch_add(1, Ordering::SeqCst) == 6 {
            assert_eq!(evictions(&other), 0);
            other.edit(&format!("{BUDGETS}/web"), &json!({"spec": {"minAvailable": 2}}));
        }
        Fate::Pass
    });
    let outcome = world.migrate("apply plan.yaml --yes -o json").exits(0);
    outcome.says("waiting for poddisruptionbudget/NS/web to allow an eviction").says("3 pods left");
    assert!(refusals.load(Ordering::SeqCst) > 6);
}

#[test]
fn an_eviction_refused_after_its_dry_run_is_decided_again() {
    let world = world();
    let refusal = r#"{"kind":"Status","message":"Cannot evict pod as it would violate the pod's disruption budget."}"#;
    world.proxy.once(is_eviction, move || Fate::Reply(429, refusal));
    world.apply().exits(0);
    assert_eq!(world.nodes_of("web"), ["NS-spare"; 3]);
}

#[test]
fn what_would_hang_or_hurt_blocks_before_any_cordon() {
    let world = World::without_nodes();
    world.add_node("a", &json!({"metadata": {"labels": {"pool": "old", "zone": "east"}}}));
    let in_east = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["east"]}]}]}});
    let size = json!({"storage": "1Gi"});
    let volume = json!({"capacity": size, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/data"}, "nodeAffinity": in_east});
    world.send(
        "POST",
        "/api/v1/persistentvolumes",
        &json!({"metadata": {"name": "NS"}, "spec": volume}),
    );
    let claim = json!({"volumeName": "NS", "accessModes": ["ReadWriteMany"], "resources": {"requests": size}});
    world.send(
        "POST",
        "persistentvolumeclaims",
        &json!({"metadata": {"name": "data"}, "spec": claim}),
    );
    let hungry = json!([{"name": "app", "image": "app", "resources": {"requests": {"cpu": "3"}}}]);
    for (name, replicas, extra) in [
        ("strict", 2, json!({})),
        ("twice", 2, json!({})),
        ("alone", 1, json!({})),
        ("cache", 2, json!({"volumes": [{"name": "scratch", "emptyDir": {}}]})),
        ("pinned", 2, json!({"nodeSelector": {"pool": "old"}})),
        ("hungry", 2, json!({"containers": hungry})),
        ("hardy", 2, json!({"tolerations": [{"operator": "Exists"}]})),
        ("fixed", 2, json!({"nodeName": "NS-a"})),
        (
            "db",
            2,
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
        ),
    ] {
        world.run_service(name, replicas, &extra);
    }
    pod(&world, "bare", "bare", &json!({"nodeName": "NS-a"}));
    world
        .add_budget("strict", "strict", 2)
        .add_budget("one", "twice", 1)
        .add_budget("two", "twice", 1);
    world.add_node("spare", &json!({"status": {"allocatable": {"cpu": "4"}}})).plan(PLAN);

    let preview = world.migrate("plan plan.yaml -o json").exits(1).json();
    let findings = each(&preview["steps"][0]["findings"]);
    let mut found: Vec<_> = findings
        .map(|it| format!("{}:{}", it["code"].as_str().unwrap(), it["subject"].as_str().unwrap()))
        .collect();
    found.sort_unstable();
    let expected = [
        "drain.bare-pod:pod/NS/bare",
        "drain.budget-never:poddisruptionbudget/NS/strict",
        "drain.budget-overlap:deployment/NS/twice",
        "drain.fits-nowhere:deployment/NS/db",
        "drain.fits-nowhere:deployment/NS/fixed",
        "drain.fits-nowhere:deployment/NS/pinned",
        "drain.local-data:deployment/NS/cache",
        "drain.no-room:deployment/NS/hungry",
        "drain.single-replica:deployment/NS/alone",
        "drain.tolerates-cordon:deployment/NS/hardy",
    ];
    assert_eq!(found, expected);
    world.without_changes(|| world.apply().exits(1).says("its volume NS cannot be attached there"));
}

#[test]
fn daemons_and_finished_pods_stay_and_a_stateful_set_is_awaited() {
    let world = World::without_nodes();
    world.add_node("a", &old());
    for (kind, name) in [("daemonsets", "agent"), ("statefulsets", "db")] {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(&json!({}))});
        let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": template});
        world.send("POST", kind, &json!({"metadata": {"name": name}, "spec": spec}));
    }
    pod(&world, "done", "done", &json!({"nodeName": "NS-a", "restartPolicy": "Never"}));
    eventually(|| {
        let is_up = world.get("statefulsets/db")["status"]["readyReplicas"] == 2
            && world.get("daemonsets/agent")["status"]["numberReady"] == 1
            && world.get("pods/done")["status"]["phase"] == "Succeeded";
        is_up.then_some(()).ok_or("not up yet".to_owned())
    });
    world.add_node("spare", &json!({})).plan(PLAN);
    assert_eq!(world.fewest_ready("db", || drop(world.apply().exits(0))), 1);
    assert_eq!(world.nodes_of("db"), ["NS-spare"; 2]);
    let writes = world.audited_writes();
    assert!(writes.iter().all(|write| !write.contains("/eviction") || write.contains("/db-")));
}

#[test]
fn rollback_uncordons_only_what_the_run_cordoned_and_still_exists() {
    let world = world();
    world
        .add_node("c", &old())
        .edit("/api/v1/nodes/NS-a", &json!({"spec": {"unschedulable": true}}));
    world.apply().exits(0);
    kubelet::remove(&world.cluster.admin, &world.expand("NS-c"));
    world.rollback().exits(0);
    assert_eq!(world.cordoned(), ["NS-a"]);
}

#[test]
fn a_saved_preview_covers_nodes_and_pods_that_come_later() {
    let world = world();
    world
        .migrate("plan plan.yaml --out reviewed.json")
        .exits(0)
        .says("0 to delete; 3 pods to evict");
    world.edit("deployments/web", &json!({"spec": {"replicas": 4}})).settle();
    world.at_first_eviction(|world| {
        world.add_node("late", &old());
    });
    world.migrate("apply plan.yaml --yes --expect reviewed.json").exits(0);
    assert_eq!(world.cordoned(), ["NS-a", "NS-b", "NS-late"]);
    assert_eq!(world.nodes_of("web"), ["NS-spare"; 4]);
}

#[test]
fn a_node_that_a_later_step_uncordons_is_not_drained_again() {
    let world = world();
    world.plan(
        "- {id: empty, drain: {nodes: [NS-a]}}
- {id: reopen, needs: [empty], patch: {resource: node, name: NS-a, merge: {spec: {unschedulable: null}}}}",
    );
    world.apply().exits(0);
    world.run_service("later", 2, &json!({"nodeName": "NS-a"}));
    world.without_changes(|| world.apply().exits(0));
}

#[test]
fn many_nodes_are_not_each_listed_in_every_round_and_a_late_pod_is_still_found() {
    let world = World::without_nodes();
    for number in 0..MANY {
        world.add_node(&format!("n{number:02}"), &old());
    }
    world.run_service("web", 6, &json!({})).add_node("spare", &json!({})).plan(PLAN);
    let (other, lists, arrived) = (world.clone(), Arc::new(AtomicUsize::new(0)), Once::new());
    let counter = lists.clone();
    world.proxy.rule(move |seen| {
        counter.fetch_add(usize::from(seen.url.contains("nodeName")), Ordering::SeqCst);
        if is_eviction(seen) {
            arrived.call_once(|| pod(&other, "late", "late", &json!({"nodeName": "NS-n15"})));
        }
        Fate::Pass
    });
    let lowest = world.fewest_ready("web", || drop(world.apply().exits(1).says("/late")));
    assert_eq!(lowest, 5);
    assert!(lists.load(Ordering::SeqCst) < 7 * MANY, "{lists:?}");
}
