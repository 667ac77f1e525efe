//! The sample workflow: its own commands, each on a runner that is thrown away.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::outcome::{Outcome, each};
use crate::common::runner::Runner;
use crate::common::{World, making, repository_file, rights};
use crate::lab::bucket::Server;
use crate::lab::tool;

const WORKFLOW: &str = "deploy/github-actions.yaml";

/// Runs a step as GitHub would, with a `gh` that keeps its comment. There is no kubeconfig.
fn step(runner: &Runner, id: &str, event: &str) -> Outcome {
    let workflow: Value =
        serde_saphyr::from_str(&fs::read_to_string(repository_file(WORKFLOW)).unwrap()).unwrap();
    let mut steps =
        workflow["jobs"].as_object().unwrap().values().flat_map(|job| each(&job["steps"]));
    let script = steps.find(|step| step["id"] == id).unwrap()["run"].as_str().unwrap();
    fs::create_dir_all(runner.path("plans")).unwrap();
    fs::copy(runner.path("plan.yaml"), runner.path(workflow["env"]["PLAN"].as_str().unwrap()))
        .unwrap();
    fs::write(runner.path("plans/gh"), "#!/bin/sh\ncat >comment\n").unwrap();
    fs::set_permissions(runner.path("plans/gh"), fs::Permissions::from_mode(0o755)).unwrap();
    let programs = [
        Path::new(env!("CARGO_BIN_EXE_migrate")),
        &tool("pipeline", "jq"),
        &runner.path("plans/gh"),
    ]
    .map(|program| program.parent().unwrap().display().to_string());
    let mut shell = Command::new("bash");
    shell
        .env_clear()
        .envs(runner.command("").get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env_remove("KUBECONFIG").env("PATH", programs.join(":") + ":/usr/bin:/bin");
    shell.env("PLAN", workflow["env"]["PLAN"].as_str().unwrap());
    shell.env("GITHUB_EVENT_NAME", event).env("GITHUB_STEP_SUMMARY", "summary");
    Outcome::of(shell.current_dir(runner.path("")).args(["-eo", "pipefail", "-c", script]))
}

#[test]
fn it_previews_applies_resumes_and_rolls_back() {
    let world = World::new();
    let bucket = world.bucket(Server::Seaweed);
    let steps = making("a", "1", "")
        + "- {id: gate, needs: [a], approval: {}}\n"
        + &making("b", "1", "needs: [gate]");
    let run = |id, event| step(&world.runner(&bucket), id, event);
    let made = || ["a", "b"].map(|name| world.find(&format!("configmaps/{name}")).is_some());

    rights::become_viewer(&world);
    let missing =
        "- {id: typo, patch: {resource: cm, name: none, namespace: NS, merge: {data: {a: b}}}}";
    for (steps, code, words) in
        [(&*steps, 0, "2 to create"), (missing, 1, "**blocker** `object.missing`")]
    {
        let runner = world.eks_plan(steps).runner(&bucket);
        step(&runner, "preview", "pull_request").exits(code);
        step(&runner, "comment", "pull_request").exits(0);
        let comment = fs::read_to_string(runner.path("comment")).unwrap();
        assert!(comment.split("<details>").next().unwrap().contains(words), "{comment}");
        assert_eq!(comment, fs::read_to_string(runner.path("summary")).unwrap());
    }
    assert_eq!(bucket.names(""), [""; 0]);
    rights::promote(&world);
    rights::await_right(&world, &json!({"verb": "*", "group": "*", "resource": "*"}), true);

    world.eks_plan(&steps);
    run("apply", "push").exits(0).says("is paused");
    world.runner(&bucket).migrate("approve plan.yaml gate").exits(0);
    run("apply", "schedule").exits(0).says("This resumes run 1");
    assert_eq!(made(), [true; 2]);
    run("report", "schedule").exits(0).says("report.html");
    run("rollback", "workflow_dispatch").exits(0);
    run("apply", "schedule").exits(0).says("Someone has rolled back");
    assert_eq!(made(), [false; 2]);
    world.eks_plan(missing);
    run("apply", "push").exits(1);
}

#[test]
fn actionlint_finds_nothing_in_it() {
    let mut lint = Command::new(tool("pipeline", "actionlint"));
    lint.arg("-shellcheck").arg(tool("venv", "shellcheck")).arg(repository_file(WORKFLOW));
    Outcome::of(&mut lint).exits(0);
}
