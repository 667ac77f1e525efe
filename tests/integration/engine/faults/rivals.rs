//! Two runs that want the same cluster.

use std::process::Child;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, mpsc};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::common::World;
use crate::common::proxy::{Fate, Seen, signal};
use crate::engine::apply::{await_gate, create, gate};
use crate::features::objects::web;
use crate::lab::eventually;

/// Starts a run from each state directory. One gets as far as the gate, and all others exit 4.
fn only_one_gets_in(world: &World, folders: &[&str]) {
    world.plan(&(create("made", "") + &gate("needs: [made]")));
    let start = |folder| world.start(&format!("apply plan.yaml --yes --state-dir {folder}"));
    let mut runs: Vec<Child> = folders.iter().map(start).collect();
    while runs.len() > 1 {
        let ended = eventually(|| {
            let ended = runs.iter_mut().position(|run| run.try_wait().unwrap().is_some());
            ended.ok_or("more than one is running".to_owned())
        });
        world.finish(runs.remove(ended)).exits(4).says("is locked by");
    }
    world.send("DELETE", "configmaps/web", &Value::Null);
    world.finish(runs.remove(0)).exits(0);
    let writes = world.audited_writes();
    assert_eq!(writes.iter().filter(|write| write.contains("/configmaps")).count(), 1);
}

#[test]
fn of_runs_started_at_once_from_one_new_directory_one_gets_in() {
    only_one_gets_in(&web(), &["state"; 4]);
}

#[test]
fn of_two_runs_that_claim_the_lease_in_the_same_instant_one_gets_in() {
    let (world, both, claims) = (web(), Arc::new(Barrier::new(2)), AtomicUsize::new(0));
    world.proxy.rule(move |seen| {
        if seen.writes("/leases") && claims.fetch_add(1, Ordering::SeqCst) < 2 {
            both.wait();
        }
        Fate::Pass
    });
    only_one_gets_in(&world, &["here", "there"]);
}

/// In two containers on one host's network, both runs are process 1 of the same machine.
#[test]
fn a_holder_of_the_same_name_with_another_state_directory_is_someone_else() {
    let world = web();
    let apply = world.plan(&gate("timeout: 90s")).start("apply plan.yaml --yes");
    await_gate(&world);
    let theirs = json!({"eks-migrate/state": "theirs"});
    world.edit("leases/eks-migrate", &json!({"metadata": {"annotations": theirs}}));
    world.finish(apply).exits(4).says("has passed to");
    assert_eq!(
        world.get("leases/eks-migrate")["metadata"]["annotations"]["eks-migrate/state"],
        "theirs"
    );
}

/// Suspends a run just as a write of its is turned away for now, so that it wakes up to repeat it.
/// The write must go alone: one beside it could be caught between its last check and the wire.
fn suspend_past_the_lease(world: &World, is_due: fn(&Seen) -> bool, refusal: Fate) {
    let ((tell_id, id), (tell_asleep, asleep)) = (mpsc::channel(), mpsc::channel());
    world.proxy.once(is_due, move || {
        signal(id.recv().unwrap(), "STOP");
        tell_asleep.send(()).unwrap();
        refusal
    });
    let sleeper = world.start("apply plan.yaml --yes");
    tell_id.send(sleeper.id()).unwrap();
    eventually(|| asleep.try_recv().map_err(|_| "the write has not come".to_owned()));

    eventually(|| {
        let lease = &world.get("leases/eks-migrate")["spec"];
        let renewed: Timestamp = lease["renewTime"].as_str().unwrap().parse().unwrap();
        let lasts = SignedDuration::from_secs(lease["leaseDurationSeconds"].as_i64().unwrap());
        (renewed + lasts < Timestamp::now()).then_some(()).ok_or(lease.to_string())
    });
    world.write("other.yaml", &format!("version: 1\nname: other\nsteps:\n{}", create("other", "")));
    let other = eventually(|| {
        // It tells the time by the server's, which comes in whole seconds.
        let other = world.migrate("apply other.yaml --yes --state-dir elsewhere");
        if other.code == Some(4) { Err(other.text()) } else { Ok(other) }
    });

    world.without_changes(|| {
        signal(sleeper.id(), "CONT");
        world.finish(sleeper).exits(4).says("lost its lock")
    });
    other.exits(0);
    world.apply().exits(0);
}

#[test]
fn a_run_that_wakes_after_another_has_taken_over_writes_no_more() {
    // Side by side, since each sleeps for as long as a Lease lasts.
    std::thread::scope(|both| {
        both.spawn(|| {
            let world = World::new();
            world.plan(&create("late", ""));
            suspend_past_the_lease(&world, |seen| seen.writes("/configmaps"), Fate::Reply(429, ""));
            assert!(world.find("configmaps/late").is_some());
        });
        let world = crate::features::access::access_entries::moving();
        let is_grant = |seen: &Seen| seen.writes("/access-policies");
        suspend_past_the_lease(&world, is_grant, Fate::AwsRefusal(429, "ThrottlingException"));
        crate::features::access::access_entries::assert_moved(&world);
    });
}
