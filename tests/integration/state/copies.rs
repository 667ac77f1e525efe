//! A state directory that has been copied, lost, or moved together with its plan.

use serde_json::json;

use super::{GATE, mixed, progress, statuses};
use crate::common::proxy::Fate;
use crate::common::{World, making};

#[test]
fn a_copy_that_is_behind_says_so_and_does_not_act() {
    let world = mixed(GATE);
    world.apply().exits(3);
    world.shell("cp -r state copy").exits(0);
    world.migrate("status --state-dir copy").exits(0).never_says("state.behind");
    world.migrate("approve plan.yaml gate").exits(0);
    // Even a run that dies at its first write has told the cluster.
    world.proxy.once(|seen| seen.writes("/configmaps/last"), || Fate::KillAfter);
    assert_eq!(world.apply().code, None);
    world.expire_lease();
    let refuses = || {
        world.without_changes(|| {
            world.migrate("status --state-dir copy").exits(0).says("paused").says("out of date");
            for verb in ["plan plan.yaml", "apply plan.yaml --yes", "rollback plan.yaml --yes"] {
                world.migrate(&format!("{verb} --state-dir copy")).exits(1).says("state.behind");
            }
        });
    };
    refuses();
    world.apply().exits(0);
    refuses();

    // Once the copy has been accepted and used, it is the other that lacks entries.
    world.migrate("rollback plan.yaml --yes --state-dir copy --accept state.behind").exits(0);
    assert_eq!(progress(&world), [false, true, true]);
    world.rollback().exits(1).says("state.behind");
}

#[test]
fn a_state_that_was_emptied_or_pruned_is_not_behind() {
    let world = World::new();
    for take in ["1", "2", "3"] {
        world.plan(&making("a", take, "")).migrate("apply plan.yaml --yes --keep 1").exits(0);
    }
    world.shell("rm state/journal.db*").exits(0);
    world.plan(&making("a", "4", "")).apply().exits(0);
    world.rollback().exits(0);
}

#[test]
fn status_with_no_state_names_the_unfinished_run() {
    let world = mixed(GATE);
    world.apply().exits(3);
    world
        .migrate("status --state-dir none")
        .exits(0)
        .says("There is no run in none")
        .says("unfinished run of `test`");
    let status = world.migrate("status test --state-dir none -o json").exits(0).json();
    assert_eq!(status["findings"][0]["code"], "state.missing");
    assert!(status["findings"][0]["cause"].as_str().unwrap().contains("/state"));
    world.migrate("status other --state-dir none").exits(0).never_says("unfinished");
    assert!(!world.path("none").exists());

    world.proxy.rule(|_| Fate::Reply(401, "who?"));
    world.migrate("status").exits(0).says("paused").says("the cluster may know of later runs");
}

#[test]
fn a_plans_folder_and_its_state_move_together() {
    let world = World::new();
    let step = "- {id: mark, exec: {command: [touch, marker], undo: [sh, undo.sh]}}";
    world
        .write("old/plan.yaml", &format!("version: 1\nname: test\nsteps:\n{step}"))
        .write("old/undo.sh", "rm marker");
    for (from, to, plan) in [("old", "new", "new/plan.yaml"), ("new", "newer", "test")] {
        world.migrate(&format!("apply {from}/plan.yaml --yes --state-dir {from}/state")).exits(0);
        std::fs::rename(world.path(from), world.path(to)).unwrap();
        world
            .migrate(&format!("apply {to}/plan.yaml --yes --state-dir {to}/state"))
            .exits(0)
            .says("Nothing to do");
        world.migrate(&format!("rollback {plan} --yes --state-dir {to}/state")).exits(0);
        assert!(!world.path(to).join("marker").exists());
    }

    world.migrate("apply newer/plan.yaml --yes").exits(0);
    std::fs::rename(world.path("newer"), world.path("newest")).unwrap();
    world.without_changes(|| {
        world.migrate("rollback test --yes").exits(5).says("roll back by the plan's file")
    });
    assert_eq!(statuses(world.migrate("history -o json")), json!(["done"]));
    world.migrate("rollback test --dry-run --keep command/mark").exits(0);
    world.migrate("rollback newest/plan.yaml --yes").exits(0);
    assert_eq!(statuses(world.migrate("history -o json")), json!(["rolled back"]));
}
