//! `probe` with real pods. These need root, so only `scripts/test --real-node` runs them.

use serde_json::json;

use crate::common::World;
use crate::common::node::{self, IMAGE};
use crate::common::proxy::Fate;

fn probe(world: &World, fields: &str) -> World {
    world
        .plan(&format!("- {{id: check, probe: {{image: '{IMAGE}', namespace: NS, {fields}}}}}"))
        .clone()
}

fn assert_no_probe_pods(world: &World) {
    assert_eq!(world.get("pods?labelSelector=eks-migrate/probe")["items"], json!([]));
}

#[test]
#[ignore = "needs root; run scripts/test --real-node"]
fn traffic_between_pods_is_really_tried() {
    let world = node::world();
    let container = json!({"name": "c", "image": IMAGE, "command": ["sh", "-c", "echo hello >/tmp/index.html; httpd -f -p 8080 -h /tmp"]});
    world.send("POST", "pods", &json!({"metadata": {"name": "server"}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 0}}));
    world.kubectl(&["wait", "--for=condition=Ready", "--timeout=90s", "pod/server"]);
    let address = world.get("pods/server")["status"]["podIP"].as_str().unwrap().to_owned();
    let fetch = |port: u16, expect: &str| {
        probe(&world, &format!("everyNode: true, expect: {expect}, command: [timeout, 3, wget, -qO-, 'http://{address}:{port}']")).apply()
    };
    fetch(8080, "success").exits(0).says("1 of 1 pod did as expected");
    fetch(9, "failure").exits(0);
    fetch(9, "success").exits(1).says("probe.failed").says("node/real").says("Connection refused");
    fetch(8080, "failure").exits(1).says("should fail and exited with 0").says("| hello");
    assert_no_probe_pods(&world);
    world.send("DELETE", "pods/server", &json!(null));
}

#[test]
#[ignore = "needs root; run scripts/test --real-node"]
fn host_paths_can_be_read_but_not_written_or_created() {
    let world = node::world();
    world.write("host/marker", "here");
    let host = world.path("host").display().to_string();
    probe(
        &world,
        &format!(
            "hostPaths: ['{host}'], command: [sh, -c, 'test \"$(cat {host}/marker)\" = here']"
        ),
    )
    .apply()
    .exits(0);
    probe(&world, &format!("hostPaths: ['{host}'], command: [touch, '{host}/new']"))
        .apply()
        .exits(1)
        .says("Read-only file system");

    let missing = probe(
        &world,
        &format!(
            "hostPaths: ['{host}/none'], podTimeout: 10s, expect: failure, command: ['false']"
        ),
    )
    .apply();
    missing.exits(1).says("probe.never-ran").says("is not a directory");
    assert_eq!(std::fs::read_dir(world.path("host")).unwrap().count(), 1);
    assert_no_probe_pods(&world);
}

#[test]
#[ignore = "needs root; run scripts/test --real-node"]
fn a_command_that_never_ran_or_never_ended_is_not_the_expected_failure() {
    let world = node::world();
    for (command, reason) in [
        ("[no-such-program]", "StartError"),
        ("[sh, -c, no-such-program]", "not found"),
        ("[sleep, 600], podTimeout: 15s", "did not finish"),
    ] {
        probe(&world, &format!("expect: failure, command: {command}"))
            .apply()
            .exits(1)
            .says("probe.never-ran")
            .says(reason);
    }
    assert_no_probe_pods(&world);
}

#[test]
#[ignore = "needs root; run scripts/test --real-node"]
fn pods_are_cleaned_up_after_a_crash() {
    let world = probe(&node::world(), "command: ['true']");
    for next in ["rollback", "apply"] {
        world.proxy.once(|seen| seen.writes("/pods"), || Fate::KillAfter);
        assert_eq!(world.apply().code, None);
        assert_ne!(world.get("pods")["items"], json!([]));
        world.migrate(&format!("{next} plan.yaml --yes")).exits(0);
        assert_no_probe_pods(&world);
    }
}
