//! One runner at a time, and only with the right state.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::apply::{await_gate, create, gate};
use crate::common::proxy::Fate;
use crate::common::{World, private_cluster};
use crate::features::objects::web;

/// A world whose run 1 made one change and then failed.
fn half_done() -> World {
    let world = web();
    world.plan(&(create("first", "") + &gate("needs: [first], timeout: 1s"))).apply().exits(1);
    world
}

#[test]
fn a_second_runner_is_locked_out_here_and_elsewhere_but_can_look() {
    let world = web();
    world.plan(&gate(""));
    let first = world.start("apply plan.yaml --yes");
    await_gate(&world);
    world.apply().exits(4).says("locked by another run of `test`");
    world.rollback().exits(4);
    world
        .migrate("apply plan.yaml --yes --state-dir elsewhere")
        .exits(4)
        .says("the cluster is locked by");
    assert!(
        std::process::Command::new("cp")
            .arg("-r")
            .args([world.path("state"), world.path("copy")])
            .status()
            .unwrap()
            .success()
    );
    world
        .migrate("apply plan.yaml --yes --state-dir copy")
        .exits(4)
        .says("the cluster is locked by");
    world.preview().exits(0);

    world.send("DELETE", "configmaps/web", &Value::Null);
    world.finish(first).exits(0);
}

#[test]
fn a_dead_holders_lease_keeps_others_out_until_it_expires() {
    let world = World::new();
    world.plan(&create("a", ""));
    world.proxy.once(|seen| seen.writes("/configmaps/a"), || Fate::KillBefore);
    assert_eq!(world.apply().code, None);
    world.write("other.yaml", &format!("version: 1\nname: other\nsteps:\n{}", create("b", "")));
    world
        .migrate("apply other.yaml --yes --state-dir elsewhere")
        .exits(4)
        .says("expires by itself");

    world
        .edit("leases/eks-migrate", &json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}));
    world.migrate("apply other.yaml --yes --state-dir elsewhere").exits(0);
    // The other plan has not erased the word that this one is unfinished.
    world.migrate("apply plan.yaml --yes --state-dir elsewhere").exits(1).says("state.missing");
}

#[test]
fn a_run_that_loses_the_lease_stops_writing() {
    let world = web();
    world.plan(&(gate("") + &create("late", "needs: [gate]")));
    let apply = world.start("apply plan.yaml --yes");
    await_gate(&world);
    world.edit("leases/eks-migrate", &json!({"spec": {"holderIdentity": "usurper"}}));
    world.finish(apply).exits(4).says("has passed to usurper");
    assert_eq!(world.find("configmaps/late"), None);
    assert_eq!(world.get("leases/eks-migrate")["spec"]["holderIdentity"], "usurper");
}

#[test]
fn a_fresh_state_directory_does_not_take_half_migrated_objects_for_originals() {
    let world = half_done();
    world.without_changes(|| {
        world
            .migrate("apply plan.yaml --yes --state-dir fresh")
            .exits(1)
            .says("state.missing")
            .says("/state");
        world.migrate("rollback plan.yaml --yes --state-dir fresh").exits(1).says("state.missing");
    });
    world.rollback().exits(0);
    world.plan(&create("first", "")).migrate("apply plan.yaml --yes --state-dir fresh").exits(0);
}

#[test]
fn another_clusters_state_is_refused() {
    let world = half_done();
    let cluster = private_cluster();
    let other = World::on(&cluster);
    for verb in ["apply", "rollback"] {
        let command =
            format!("{verb} plan.yaml --yes --kubeconfig {}", other.path("kubeconfig").display());
        world.migrate(&command).exits(1).says("state.other-cluster");
    }
    assert_eq!(other.audited_writes(), [""; 0]);
}

#[test]
fn the_lease_is_in_kube_system_and_the_state_is_private() {
    let cluster = private_cluster();
    let world = World::on(&cluster);
    let mut apply = world.plan(&create("a", "")).migrate_command("apply plan.yaml --yes");
    world.finish(apply.env_remove("MIGRATE_LOCK_NAMESPACE").spawn().unwrap()).exits(0);
    assert!(
        world
            .find("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/eks-migrate")
            .is_some()
    );
    let mode =
        |file: &str| std::fs::metadata(world.path(file)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("state"), mode("state/journal.db")], [0o700, 0o600]);
    assert_eq!(std::fs::read_to_string(world.path("state/.gitignore")).unwrap(), "*\n");
}
