//! `approval` and `migrate approve`.

use crate::common::harness::{Commands, Scenario};
use crate::common::outcome::Outcome;
use crate::common::{World, making};

fn gated(world: &World, value: &str) {
    let gate = "- {id: gate, needs: [before], approval: {message: Look at the dashboards.}}\n";
    world.plan(
        &[&making("before", "1", ""), gate, &making("after", value, "needs: [gate]")].concat(),
    );
}

/// Approves when the run pauses, and runs it again.
struct Approving;

impl Commands for Approving {
    fn apply(&self, world: &World) -> Outcome {
        let first = world.apply();
        if first.code != Some(3) {
            return first;
        }
        assert_eq!(world.find("configmaps/after"), None);
        let approval = world.migrate("approve plan.yaml gate");
        if approval.code == Some(0) { world.apply() } else { approval }
    }
}

#[test]
fn keeps_every_promise() {
    let setup = || {
        let world = World::new();
        gated(&world, "1");
        world
    };
    let check = |world: &World| {
        assert_eq!(world.get("configmaps/after")["data"]["key"], "1");
        world.migrate("status plan.yaml").says("approved by NS");
    };
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove_with(&[&Approving]);
}

#[test]
fn it_pauses_until_approved_from_anywhere_and_records_who_did() {
    let world = World::new();
    gated(&world, "1");
    world.preview().exits(0).says("pause: Look at the dashboards").says("+ configmap/NS/after");
    world.apply().exits(3).says("migrate approve plan.yaml --lock-namespace NS gate");
    assert!(world.find("configmaps/before").is_some() && world.find("configmaps/after").is_none());

    // From a machine that cannot see the run's state, as when that is in a Job's volume.
    world.migrate("approve plan.yaml gate --state-dir elsewhere").exits(0).says("covers after");
    world.apply().exits(0).says("approved by NS (");
    world.migrate("status plan.yaml").says("approved by NS");
    world.without_changes(|| world.apply().exits(0).says("Nothing to do"));

    world.rollback().exits(0);
    world.apply().exits(3).says("rolled back since");
    world.migrate("prune --keep 1").exits(0);
    world.apply().exits(3).says("rolled back since");
}

#[test]
fn an_edit_to_what_it_gates_voids_it() {
    let world = World::new();
    gated(&world, "1");
    world.migrate("approve plan.yaml gate").exits(0);
    gated(&world, "2");
    world.apply().exits(3).says("the plan has changed since NS");
    assert_eq!(world.find("configmaps/after"), None);
    world.migrate("approve plan.yaml after").exits(1).says("whose kind is `manifest`");
    world.migrate("approve plan.yaml gat").exits(1).says("did you mean `gate`?");
}

#[test]
fn a_blocker_behind_it_stops_the_steps_before_it() {
    let world = World::new();
    let patch = "- {id: p, needs: [gate], patch: {resource: cm, name: none, namespace: NS, merge: {data: {a: b}}}}";
    world.plan(
        &[&making("before", "1", ""), "- {id: gate, needs: [before], approval: {}}\n", patch]
            .concat(),
    );
    world.without_changes(|| world.apply().exits(1).says("blocker[object.missing]"));
}
