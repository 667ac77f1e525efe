//! `exec`.

use crate::common::harness::Scenario;
use crate::common::proxy::signal;
use crate::common::{World, making};
use crate::lab::eventually;

const COUNTING: &str = "command: [sh, -c, 'echo >>count'], undo: [rm, -f, count]";

fn runs(world: &World) -> usize {
    std::fs::read_to_string(world.path("count")).unwrap_or_default().len()
}

fn plan(world: &World, fields: &str) -> World {
    world.plan(&format!("- {{id: run, exec: {{{fields}}}}}")).clone()
}

/// Waits for the process whose id a command has written to `pid`, and gives its place in /proc.
fn started(world: &World) -> String {
    eventually(|| {
        let pid = std::fs::read_to_string(world.path("pid")).unwrap_or_default();
        pid.strip_suffix('\n')
            .map(|pid| format!("/proc/{pid}/stat"))
            .ok_or("it has not started".to_owned())
    })
}

fn await_end(process: &str) {
    eventually(|| match std::fs::read_to_string(process) {
        Ok(stat) if !stat.contains(") Z ") => Err(stat),
        _ => Ok(()),
    });
}

#[test]
fn keeps_every_promise() {
    let setup = || {
        let world = World::new();
        let middle = format!("- {{id: run, needs: [a], exec: {{{COUNTING}}}}}\n");
        world.plan(&[making("a", "1", ""), middle, making("b", "1", "needs: [run]")].concat());
        world
    };
    Scenario { setup: &setup, check: &|world| assert_eq!(runs(world), 1), keeps_uids: true }
        .prove();
}

#[test]
fn it_runs_when_its_command_or_triggers_change_or_always() {
    let world = plan(&World::new(), COUNTING);
    world
        .migrate("plan plan.yaml --detailed-exitcode")
        .exits(2)
        .says("rollback runs `rm -f count`");
    for (more, expected) in [
        ("", 1),
        ("", 1),
        ("triggers: [a]", 2),
        ("triggers: [a]", 2),
        ("always: true", 3),
        ("always: true", 4),
    ] {
        plan(&world, &format!("{COUNTING}, {more}")).apply().exits(0);
        assert_eq!(runs(&world), expected, "{more}");
    }
    world.rollback().exits(0);
    assert_eq!(runs(&world), 0);
}

#[test]
fn unless_decides_and_a_preview_runs_neither() {
    let world = plan(
        &World::new(),
        &format!("{COUNTING}, unless: [sh, -c, 'touch looked; test -e count']"),
    );
    world.preview().exits(0).says("which a preview does not try");
    assert!(!world.path("looked").exists());
    world.apply().exits(0);
    world.apply().exits(0).says("`unless` holds");
    world.migrate("plan plan.yaml --detailed-exitcode").exits(0);
    assert_eq!(runs(&world), 1);
    std::fs::remove_file(world.path("count")).unwrap();
    world.apply().exits(0);
    assert_eq!(runs(&world), 1);
    plan(&world, &format!("{COUNTING}, unless: ['false']"))
        .apply()
        .exits(1)
        .says("exec.still-needed");
}

#[test]
fn its_words_stay_words_its_output_is_kept_and_kubectl_reaches_this_cluster() {
    let world = World::new();
    let script = "[sh, -c, 'printf \"%s\\033[2J\\n\" \"$0\"; kubectl config current-context >&2; exit 7', '$(touch x); *']";
    plan(&world, &format!("command: {script}"));
    let config = std::fs::read_to_string(world.path("kubeconfig")).unwrap();
    world.write(
        "kubeconfig",
        &config.replace(&world.expand(r#""current-context":"NS""#), r#""current-context":"other""#),
    );
    let apply = "apply plan.yaml --yes --context NS";
    world.migrate(apply).exits(3).says("the command has no `undo`");
    let failed = world.migrate(&format!("{apply} --allow-irreversible run")).exits(1);
    let failed = failed.says("run| $(touch x); *\\u{1b}[2J").says("run| NS").says("exited with 7");
    let log = failed.stderr.split("its output is in ").nth(1).unwrap().lines().next().unwrap();
    assert!(std::fs::read_to_string(world.path(log)).unwrap().contains("$(touch x); *"));
    assert!(!world.path("x").exists());
    world.migrate("rollback plan.yaml --yes --context NS").exits(5).says("rollback.irreversible");

    plan(&world, "command: [no-such-program], undo: ['true']");
    world.migrate(apply).exits(1).says("cannot run no-such-program").says("no shell is involved");
}

#[test]
fn its_children_die_with_migrate_and_it_is_not_run_twice_unasked() {
    for (ruling, expected) in [("--skip", 1), ("--rerun", 2)] {
        let script = "echo >>count; test -e pid && exit; sleep 600 & echo $! >pid; wait";
        let world = plan(&World::new(), &format!("command: [sh, -c, '{script}'], undo: ['true']"));
        let apply = world.start("apply plan.yaml --yes");
        let grandchild = started(&world);
        signal(apply.id(), "KILL");
        world.finish(apply);
        await_end(&grandchild);

        world.apply().exits(3).says("was interrupted").says(&format!("NS run {ruling}"));
        assert_eq!(runs(&world), 1);
        world.migrate(&format!("approve plan.yaml run {ruling}")).exits(0);
        world.apply().exits(0);
        world.apply().exits(0).says("Nothing to do");
        assert_eq!(runs(&world), expected);
    }
}

#[test]
fn a_timeout_ends_it_and_a_failed_undo_is_tried_again() {
    let world = World::new();
    world.plan("- {id: run, timeout: 5s, exec: {command: [sh, -c, 'echo $$ >pid; exec sleep 600'], undo: [test, -e, mended]}}");
    world.apply().exits(1).says("was ended after");
    await_end(&started(&world));
    world.rollback().exits(5).says("exited with 1");
    world.write("mended", "").rollback().exits(0);
}

#[test]
fn a_password_in_a_url_reaches_the_command_and_no_output() {
    let (world, url) = (World::new(), "pg://me:hunter2@db/shop");
    let write = format!("[sh, -c, 'echo $0 >got', '{url}']");
    plan(&world, &format!("command: {write}, undo: ['true', '--to={url}']"));
    for command in ["plan plan.yaml", "plan plan.yaml -o json", "apply plan.yaml --yes"] {
        world.migrate(command).exits(0).says("pg://me:(hidden)@db/shop").never_says("hunter2");
    }
    assert_eq!(std::fs::read_to_string(world.path("got")).unwrap().trim(), url);
    world.migrate("report").exits(0).says("(hidden)").never_says("hunter2");
    world.rollback().exits(0).says("--to=pg://me:(hidden)@db/shop").never_says("hunter2");
}
