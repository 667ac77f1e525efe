//! Flags, streams, formats and exit codes.

use serde_json::Value;

use crate::common::World;
use crate::engine::apply::create;
use crate::offline::command_line::DIAMOND;
use crate::offline::plan_errors::offline;

#[test]
fn a_missing_kubeconfig_or_context_is_one_clear_sentence() {
    offline(DIAMOND, "plan plan.yaml").exits(1).says("there is no kubeconfig at");
    let world = World::new();
    world
        .plan(&create("a", ""))
        .migrate("plan plan.yaml --context NSx")
        .exits(1)
        .says("did you mean `NS`?");
}

#[test]
fn without_a_terminal_apply_and_rollback_refuse_rather_than_hang() {
    let world = World::new();
    let mut apply = world.plan(&create("a", "")).migrate_command("apply plan.yaml");
    world.finish(apply.env("MIGRATE_YES", "true").spawn().unwrap()).exits(1).says("pass --yes");
    assert_eq!(world.audited_writes(), [""; 0]);
    world.migrate("apply plan.yaml --auto-approve").exits(0);
    world.without_changes(|| world.migrate("rollback plan.yaml").exits(1).says("pass --yes"));
}

#[test]
fn results_go_to_stdout_and_progress_to_stderr_without_colour() {
    let world = World::new();
    let outcome = world.plan(&create("a", "")).apply().exits(0).never_says("\u{1b}");
    assert!(
        outcome.stdout.contains("+ configmap/NS/a") && outcome.stdout.contains("Run 1 is done")
    );
    assert!(
        outcome.stderr.contains("a: create configmap/NS/a")
            && !outcome.stdout.contains("a: create")
    );
}

#[test]
fn json_is_one_event_a_line() {
    let world = World::new();
    let outcome = world.plan(&create("a", "")).migrate("apply plan.yaml --yes -o json").exits(0);
    let events: Vec<Value> =
        outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().all(|event| event["formatVersion"] == 1));
    let names: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(names, ["preview", "runStarted", "stepStarted", "changed", "stepEnded", "ended"]);
    let error = offline(b"version: 2\nname: p", "plan plan.yaml -o json").exits(1).json();
    assert_eq!(error["errors"][0]["place"]["line"], 1);
}

#[test]
fn status_follows_a_rollback_past_runs_that_changed_nothing() {
    let world = World::new();
    world.plan(&(create("a", "") + "- {id: save, backup: {resources: [cm], namespace: NS}}"));
    for _ in 0..2 {
        world.apply().exits(0);
    }
    world.rollback().exits(0);
    let latest = world.migrate("status plan.yaml -o json").exits(0).json()["runs"][0].take();
    assert_eq!((&latest["run"], &latest["status"]), (&1.into(), &"rolled back".into()));
}

#[test]
fn profile_and_region_reach_the_credential_program() {
    let world = World::new();
    let mut config: Value =
        serde_json::from_str(&std::fs::read_to_string(world.path("kubeconfig")).unwrap()).unwrap();
    let version = "client.authentication.k8s.io/v1beta1";
    let reply = serde_json::json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "unused"}});
    let script = format!("echo $AWS_PROFILE $AWS_REGION >seen; echo '{reply}'");
    config["users"][0]["user"]["exec"] =
        serde_json::json!({"apiVersion": version, "command": "sh", "args": ["-c", script]});
    world.write("kubeconfig", &config.to_string()).plan(&create("a", ""));
    world.migrate("plan plan.yaml --profile ops --region eu-west-1").exits(0);
    assert_eq!(std::fs::read_to_string(world.path("seen")).unwrap(), "ops eu-west-1\n");
}
