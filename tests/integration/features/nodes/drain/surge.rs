//! A Deployment of one pod gets a second while that pod moves.

use super::*;

const SURGING: &str = "- {id: empty, drain: {nodes: [NS-a], surge: true}}";

fn world() -> World {
    let world = World::without_nodes();
    world.add_node("a", &old()).run_service("web", 1, &json!({})).add_budget("web", "web", 1);
    world.add_node("spare", &json!({})).plan(SURGING);
    world
}

fn owners_of_count(world: &World) -> Vec<String> {
    let deployment = world.get("deployments/web");
    let entries = each(&deployment["metadata"]["managedFields"]);
    let owning = entries.filter(|entry| entry["fieldsV1"]["f:spec"]["f:replicas"].is_object());
    owning.map(|entry| entry["manager"].to_string()).collect()
}

#[test]
fn keeps_every_promise() {
    let check = |world: &World| {
        assert_eq!(world.get("deployments/web")["spec"]["replicas"], 1);
        assert_eq!(world.settle().nodes_of("web"), ["NS-spare"]);
    };
    Scenario { setup: &world, check: &check, keeps_uids: true }.prove();
}

#[test]
fn the_pod_moves_with_no_gap_and_the_count_and_its_owner_come_back_after_kills() {
    let world = world();
    let owners = owners_of_count(&world);
    let fewest = world.fewest_ready("web", || {
        for path in ["/deployments/web", "/eviction", "/deployments/web"] {
            world.proxy.once(move |seen| seen.writes(path), || Fate::KillAfter);
            assert_eq!(world.apply().code, None);
        }
        world.apply().exits(0);
    });
    assert_eq!((fewest, &world.get("deployments/web")["spec"]["replicas"]), (1, &json!(1)));
    assert_eq!(owners_of_count(&world), owners);
}

#[test]
fn a_count_that_someone_sets_meanwhile_stays() {
    let world = world();
    world.at_first_eviction(|world| {
        world.edit("deployments/web", &json!({"spec": {"replicas": 3}}));
    });
    world.apply().exits(0);
    assert_eq!(world.get("deployments/web")["spec"]["replicas"], 3);
}

#[test]
fn what_cannot_have_a_second_pod_blocks_with_the_reason() {
    let world = world();
    world.send("DELETE", &format!("{BUDGETS}/web"), &Value::Null);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler =
        json!({"metadata": {"name": "web"}, "spec": {"maxReplicas": 1, "scaleTargetRef": target}});
    world.send("POST", "/apis/autoscaling/v2/namespaces/NS/horizontalpodautoscalers", &autoscaler);
    let blocked = |why: &str| {
        world
            .without_changes(|| drop(world.apply().exits(1).says("drain.single-replica").says(why)))
    };
    blocked("its autoscaler");
    let in_git = json!({"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:NS/web"});
    world.edit("deployments/web", &json!({"metadata": {"annotations": in_git}})).settle();
    blocked("Argo CD would");
    world
        .edit(
            "deployments/web",
            &json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}),
        )
        .settle();
    blocked("its strategy");
}

#[test]
fn the_second_pod_has_to_fit_beside_the_first() {
    let world = World::without_nodes();
    let in_east = json!({"metadata": {"labels": {"zone": "east"}}});
    let apart = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "zone"});
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    world.add_node("a", &in_east).run_service("web", 1, &json!({"affinity": apart}));
    world.add_node("spare", &in_east).plan(SURGING);
    world.without_changes(|| world.apply().exits(1).says("anti-affinity"));
}

#[test]
fn a_surge_that_has_ended_leaves_nothing_to_undo_whatever_is_done_to_the_count() {
    for replicas in [1, 2, 3] {
        let world = world();
        world.apply().exits(0);
        world.edit("deployments/web", &json!({"spec": {"replicas": replicas}})).settle();
        let before = world.get("deployments/web");
        world.rollback().exits(0).never_says("deployment/");
        assert_eq!(world.get("deployments/web"), before);
    }
}

#[test]
fn a_second_pod_that_never_comes_is_said_to_be_there_and_rollback_takes_it_away() {
    let world = world();
    world.edit("/api/v1/nodes/NS-spare", &json!({"spec": {"unschedulable": true}}));
    world.plan(&SURGING.replace("drain:", "timeout: 3s, accept: [drain.fits-nowhere], drain:"));
    world.migrate("apply plan.yaml --yes -o json").exits(1).says("it stays at two replicas");
    world.rollback().exits(0);
    assert_eq!(world.get("deployments/web")["spec"]["replicas"], 1);
}
