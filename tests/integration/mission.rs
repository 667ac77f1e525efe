//! `plans/adopt-cluster.yaml`, killed again and again on its way there and back.
//!
//! A cluster for each kill would take hours. So one run is killed at its next new write each time
//! that it resumes: first before that write, and then after it.

use std::collections::HashSet;
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::common::kills::{self, Log};
use crate::common::outcome::Outcome;
use crate::common::proxy::Fate;
use crate::common::{World, repository_file};
use crate::lab::aws::playground::furnish;
use crate::lab::demo::Stage;
use crate::lab::{Cluster, tool};

/// Unless it is a sweep, one kill point in this many is taken.
const SAMPLE: u64 = 25;

/// Runs a command until it is let finish, and returns how often it was killed.
fn harried(world: &World, command: &str) -> usize {
    let met = Arc::new(Mutex::new(HashSet::new()));
    for kills in 0.. {
        let (met, log) = (met.clone(), Mutex::new(Some(Log::of(world))));
        world.proxy.rule(move |seen| {
            let mut log = log.lock().unwrap();
            let Some(write) = log.as_mut().and_then(|log| log.note(seen)) else {
                return Fate::Pass;
            };
            let mut met = met.lock().unwrap();
            for (side, fate) in [Fate::KillBefore, Fate::KillAfter].into_iter().enumerate() {
                let is_new = met.insert((write.clone(), side));
                if is_new
                    && (kills::is_sweep()
                        || (met.len() as u64 + kills::seed()).is_multiple_of(SAMPLE))
                {
                    *log = None;
                    return fate;
                }
            }
            Fate::Pass
        });
        let outcome = world.migrate(command);
        if outcome.code.is_some() {
            world.proxy.behave();
            outcome.exits(0);
            return kills;
        }
    }
    unreachable!()
}

#[test]
fn the_whole_mission_survives_kills_there_and_back() {
    let stage = Stage::on(Cluster::awaiting_nodes());
    let world = World::on(&stage.cluster);
    let _controller = furnish(world.aws(), &stage.cluster);
    let path = format!("{}:/usr/bin:/bin", tool("cluster", "helm").parent().unwrap().display());
    let mut legacy = Command::new(repository_file("scripts/demo-legacy"));
    legacy.env_clear().env("PATH", path).env("HOME", world.path(""));
    Outcome::of(stage.admit(legacy.env("AWS_ENDPOINT_URL", &world.proxy.url))).exits(0);

    let shown = |what: &str, fields: &str| {
        let fields =
            format!("jsonpath={{range .items[*]}}{{.metadata.name}} {fields}{{\"\\n\"}}{{end}}");
        world.kubectl(&["get", what, "-A", "-o", &fields]).stdout
    };
    // The beacon's Deployment is made again, each way.
    let objects = |fields| {
        let uid = world.kubectl(&[
            "get",
            "-n",
            "beacon",
            "deploy/beacon",
            "-o",
            "jsonpath={.metadata.uid}",
        ]);
        shown("deploy,svc,cm,pdb,beacons", fields).replace(&uid.stdout, "")
    };
    let nodes = |kind: &str| shown("nodes", "{.metadata.labels} {.spec}").matches(kind).count();
    let whole = "{.metadata.uid} {.metadata.labels} {.spec} {.data}";
    let (before, uids, made) = (objects(whole), objects("{.metadata.uid}"), world.aws().made());

    let plan = repository_file("plans/adopt-cluster.yaml");
    let flags = format!(
        "{} --var cluster=lab --var repo={} --var logLevel=debug",
        plan.display(),
        stage.repository
    );
    let forth = harried(&world, &format!("apply {flags} --allow-irreversible retire --yes"));
    world.without_changes(|| world.migrate(&format!("plan {flags} --detailed-exitcode")).exits(0));
    assert_eq!(objects("{.metadata.uid}"), uids);
    assert_eq!(shown("applications", "{.status.sync.status}"), "beacon Synced\n");
    assert!(objects("{.data}").contains("role/ci"));
    assert!(!shown("ingresses", "").contains("storefront"));
    assert_eq!([nodes("SPOT"), nodes("ON_DEMAND")], [2, 0]);
    let new = world.aws().made().into_iter().filter(|it| !made.contains(it));
    assert_eq!(new.count(), 1, "the Spot group is made once");

    let back = harried(&world, &format!("rollback {flags} --yes"));
    assert_eq!(objects(whole), before);
    assert_eq!(shown("applications", ""), "");
    assert!(shown("ingresses", "").contains("storefront"));
    assert_eq!([nodes("SPOT"), nodes("ON_DEMAND"), nodes("unschedulable")], [0, 2, 0]);
    assert!(forth > 0 && back > 0);
    kills::report(&format!("{forth} kills in apply, {back} in rollback"));
}
