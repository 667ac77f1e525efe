//! `probe` against the stand-in kubelet. `real_node` has it with real pods.

use serde_json::json;

use crate::common::World;
use crate::common::harness::Scenario;
use crate::engine::apply::create;
use crate::lab::eventually;

fn world() -> World {
    let world = World::new();
    eventually(|| world.find("serviceaccounts/default").ok_or("no service account yet".to_owned()));
    world
}

fn probe(step: &str, fields: &str) -> String {
    format!("- {{id: check, probe: {{namespace: NS, command: [c], {fields}}}, {step}}}\n")
}

#[test]
fn keeps_every_promise() {
    let setup = || {
        world()
            .plan(&(create("a", "") + &probe("needs: [a]", "image: fine, everyNode: true")))
            .clone()
    };
    let check = |world: &World| assert_eq!(world.get("pods")["items"], json!([]));
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove();
}

#[test]
fn each_failing_node_is_named_and_a_resume_tries_again() {
    let world = world();
    world.plan(&(probe("", "image: broken, everyNode: true") + &create("after", "needs: [check]")));
    for _ in 0..2 {
        world
            .apply()
            .exits(1)
            .says("probe.failed")
            .says("node/node-1")
            .says("node/node-2")
            .says("| it broke")
            .says("check: create pod/");
    }
    assert_eq!(
        (world.get("pods")["items"].clone(), world.find("configmaps/after")),
        (json!([]), None)
    );
    world.plan(&probe("retries: 1", "image: broken")).apply().exits(1).says("trying again");
    world
        .plan(&probe("accept: [probe.failed]", "image: broken"))
        .apply()
        .exits(0)
        .says("accepted[probe.failed]");
    world.plan(&probe("", "image: broken, expect: failure")).apply().exits(0);
}

#[test]
fn a_pod_that_never_ran_is_not_the_expected_failure() {
    let world = world();
    world.plan(&probe(
        "",
        "image: broken, expect: failure, podTimeout: 3s, nodeSelector: {no: such}",
    ));
    world.apply().exits(1).says("probe.never-ran").says("Unschedulable");
    assert_eq!(world.get("pods")["items"], json!([]));
    world
        .plan(&probe("", "image: fine, everyNode: true, nodeSelector: {no: such}"))
        .preview()
        .exits(1)
        .says("probe.no-nodes");
}

#[test]
fn a_probe_is_no_change_but_needs_approval_and_repeats_only_for_a_reason() {
    let world = world();
    world
        .plan(&probe("", "image: fine"))
        .migrate("plan plan.yaml --detailed-exitcode")
        .exits(0)
        .says("`c` in 1 pod must succeed");
    world.migrate("apply plan.yaml").exits(1).says("pass --yes");

    world.plan(&(create("a", "") + &probe("needs: [a]", "image: fine"))).apply().exits(0);
    world.edit("configmaps/a", &json!({"data": {"a": "drifted"}}));
    world.apply().exits(0).says("check: create pod/");
    world.plan(&(create("a", "") + &probe("needs: [a]", "image: fine, always: true")));
    for _ in 0..2 {
        world.apply().exits(0).says("check: create pod/");
    }
    world.rollback().exits(0);
    assert_eq!(world.get("configmaps/a")["data"]["a"], "drifted");
}

#[test]
fn a_pod_left_by_a_crash_is_removed_even_if_the_namespace_was_edited() {
    let world = world();
    world.proxy.once(|seen| seen.writes("/pods"), || crate::common::proxy::Fate::KillAfter);
    assert_eq!(world.plan(&probe("", "image: fine")).apply().code, None);
    world.plan(&probe("", "image: fine").replace("NS", "default")).apply().exits(0);
    assert_eq!(world.get("pods")["items"], json!([]));
}

#[test]
fn credentials_in_the_command_are_hidden() {
    let world = world();
    let command = "[c, 'pg://me:hunter2@db', --password, hunter2, --token=hunter2]";
    world.plan(&probe("", "image: fine").replace("[c]", command));
    for command in ["plan plan.yaml", "plan plan.yaml -o json", "apply plan.yaml --yes"] {
        world.migrate(command).exits(0).says("pg://me:(hidden)@db").never_says("hunter2");
    }
}
