//! Servers that go away or hang, and logins that end.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::common::proxy::{Fate, Seen};
use crate::common::snapshot::Snapshot;
use crate::common::{World, repository_file};
use crate::engine::apply::{await_gate, create};
use crate::features::access::access_entries::{assert_moved, moving};
use crate::features::objects::beacon;
use crate::lab::Cluster;

/// No proxy stands between them, so the run meets broken connections and a server that is starting.
#[test]
fn a_run_outlasts_a_restart_of_the_api_server() {
    let world = World::on(&Arc::new(Cluster::without_nodes()));
    world.kubectl(&["apply", "-f", repository_file("plans/beacon/chart/crds").to_str().unwrap()]);
    world.await_kind("/apis/example.test/v1", "beacons");
    let gate = "- {id: gate, needs: [early], wait: {resource: bcn, name: b, namespace: NS, for: deleted}}\n";
    world.by_hand(&beacon("b", "{range: 1}"));
    world.plan(&(create("early", "") + gate + &create("late", "needs: [gate]")));
    let directly = |args| {
        let mut command = world.migrate_command(args);
        command.env("KUBECONFIG", &world.cluster.kubeconfig).env("MIGRATE_REQUEST_TIMEOUT", "60s");
        command.spawn().unwrap()
    };
    let mut apply = directly("apply plan.yaml --yes -v");
    await_gate(&world);

    let mut log = BufReader::new(apply.stderr.take().unwrap()).lines().map(Result::unwrap);
    world.cluster.restart_api_server(|| {
        // It stays away for longer than a struggling server is put up with.
        let mut retries = log.by_ref().filter(|line| line.contains("cannot read beacon"));
        assert!(retries.nth(8).is_some(), "the run gave up");
    });
    assert_eq!(world.find("configmaps/late"), None, "the outage passed for a deletion");
    world.send("DELETE", "beacons/b", &Value::Null);
    let log = log.collect::<Vec<_>>().join("\n");
    assert_eq!(world.finish(apply).code, Some(0), "{log}");
    assert!(world.find("configmaps/late").is_some());

    world.finish(directly("rollback plan.yaml --yes")).exits(0);
    assert_eq!((world.find("configmaps/early"), world.find("configmaps/late")), (None, None));
}

#[test]
fn a_server_that_comes_back_may_still_be_starting() {
    let (world, attempts) = (World::new(), AtomicUsize::new(0));
    world.plan(&create("late", "")).proxy.rule(move |seen| {
        match seen.writes("/configmaps").then(|| attempts.fetch_add(1, Ordering::SeqCst)) {
            Some(0..8) => Fate::Cut,
            Some(8) => Fate::Reply(503, "{}"),
            _ => Fate::Pass,
        }
    });
    world.migrate("apply plan.yaml --yes -v --request-timeout 30s").exits(0).says("503");
    assert!(world.find("configmaps/late").is_some());
}

#[test]
fn a_write_that_hangs_is_sent_again_to_the_cluster_and_to_aws() {
    let (world, hung) = (moving(), Mutex::new([false; 2]));
    world.proxy.rule(move |seen| {
        let is_change = seen.write.is_some() && !seen.url.contains("/leases");
        let hung = &mut hung.lock().unwrap()[usize::from(seen.aws.is_some())];
        if is_change && !std::mem::replace(hung, true) { Fate::Hang } else { Fate::Pass }
    });
    world.migrate("apply plan.yaml --yes -v").exits(0).says("no answer in 5s");
    assert_moved(&world);
}

/// After the first request that `is_due` picks, each meets its `refusal`, if it has one.
fn expire(world: &World, is_due: fn(&Seen) -> bool, refusal: fn(&Seen) -> Option<Fate>) {
    let has_expired = AtomicBool::new(false);
    world.proxy.rule(move |seen| {
        if has_expired.fetch_or(is_due(seen), Ordering::SeqCst) {
            refusal(seen).unwrap_or(Fate::Pass)
        } else {
            Fate::Pass
        }
    });
}

#[test]
fn an_aws_login_that_expires_midway_is_named_and_the_run_carries_on_after_a_new_one() {
    let world = moving();
    let before = Snapshot::of(&world);
    for command in [World::apply, World::rollback] {
        expire(
            &world,
            |seen| seen.aws.is_some() && seen.write.is_some(),
            |seen| seen.aws.as_ref().map(|_| Fate::AwsRefusal(403, "ExpiredTokenException")),
        );
        assert_ne!(command(&world).says("login has expired").code, Some(0));
        world.proxy.behave();
        command(&world).exits(0);
    }
    before.assert_same(&Snapshot::of(&world), "after rollback");
}

/// Gets its token from a program, which prints the file `token` with these further fields.
fn with_a_credential_program(status: &str) -> World {
    let world = World::new();
    let credential = format!(
        r#"{{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {{"token": "'$token'"{status}}}}}"#
    );
    world
        .write("login", &format!("token=$(cat token) && echo '{credential}'"))
        .write("token", "old");
    let exec = r#""user":{"exec":{"apiVersion":"client.authentication.k8s.io/v1","command":"sh","args":["login"],"interactiveMode":"Never"}}"#;
    let config = std::fs::read_to_string(world.path("kubeconfig")).unwrap();
    world.write("kubeconfig", &config.replace(r#""user":{}"#, exec));
    world.plan(&(create("first", "") + &create("second", "needs: [first]")));
    world
}

/// From the second step's write on, the token `old` is refused, and the program's is `next`.
fn revoke_midway(world: &World, next: Option<&'static str>) {
    let (file, is_revoked) = (world.path("token"), AtomicBool::new(false));
    world.proxy.rule(move |seen| {
        if seen.writes("/configmaps/second") && !is_revoked.load(Ordering::SeqCst) {
            std::fs::remove_file(&file).unwrap();
            next.inspect(|token| std::fs::write(&file, token).unwrap());
            is_revoked.store(true, Ordering::SeqCst);
        }
        if is_revoked.load(Ordering::SeqCst) && seen.bearer.as_deref() == Some("old") {
            Fate::Reply(401, r#"{"message": "Unauthorized"}"#)
        } else {
            Fate::Pass
        }
    });
}

#[test]
fn a_login_that_cannot_be_renewed_is_named_and_the_run_carries_on_after_a_new_one() {
    let world = with_a_credential_program(r#", "expirationTimestamp": "2001-01-01T00:00:00Z""#);
    revoke_midway(&world, None);
    world.apply().exits(1).says("log in again").never_says("check the network");
    world.write("token", "new").apply().exits(0).says("This resumes run 1");
    world.rollback().exits(0);
    assert_eq!((world.find("configmaps/first"), world.find("configmaps/second")), (None, None));
}
