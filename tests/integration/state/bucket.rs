//! Every command with `--state`, on machines that share only the bucket.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex};

use serde_json::{Value, json};

use super::{GATE, SECRET, mixed, progress, statuses};
use crate::common::proxy::{Fate, Seen, signal};
use crate::common::runner::{on_both_servers, unpacked};
use crate::common::{World, config_map, making};
use crate::engine::apply::gate;
use crate::features::objects::web;
use crate::lab::bucket::Server;
use crate::lab::eventually;

on_both_servers! {
    fn three_runners_begin_finish_and_roll_back_one_run(server) {
        let world = mixed(GATE);
        let bucket = world.bucket(server);
        let (fresh, url) = (|| world.runner(&bucket), bucket.url());
        fresh().migrate("plan plan.yaml").exits(0);
        assert_eq!(bucket.names(""), [""; 0]);

        fresh().apply().exits(3).says(&format!("saved in {url}/backups/test/run-1-")).says(&format!("--state '{url}'"));
        assert_eq!(progress(&world), [true, false, false]);
        fresh().migrate("status").exits(0).says("paused");
        fresh().migrate("approve plan.yaml gate").exits(0);

        fresh().apply().exits(0).says("This resumes run 1").never_says("told to begin");
        assert_eq!(progress(&world), [true; 3]);

        fresh().migrate("report").exits(0).says("rotate");
        let stored = unpacked(&bucket);
        assert!(stored.contains("told to begin") && SECRET.iter().all(|it| !stored.contains(it)));
        let secrets = bucket.names("backups").into_iter().find(|it| it.contains("secrets")).unwrap();
        fresh().migrate(&format!("decrypt {url}/{secrets}")).exits(0).says(SECRET[1]);
        fresh().migrate(&format!("decrypt {url}/backups")).exits(1).says("/save/secrets.");
        fresh().migrate(&format!("restore {url}/backups --dry-run")).exits(0).says("+ configmap/NS/dear");
        fresh().migrate(&format!("restore {url}/none")).exits(1).says("there is nothing at");

        fresh().rollback().exits(0).says("told to end");
        assert_eq!(progress(&world), [false; 3]);
        assert_eq!(statuses(fresh().migrate("history -o json")), json!(["rolled back"]));
        let log = String::from_utf8(bucket.get(&bucket.names("logs")[0])).unwrap();
        assert!(log.contains("told to begin") && log.contains("told to end"), "{log}");
        assert_eq!(bucket.names("journal").len(), 1);
    }

    fn of_two_racing_runners_exactly_one_goes_on(server) {
        // With one Lease that decides. With two, the bucket has to.
        for second_lease in ["NS", "NS-other"] {
            let world = World::new();
            let bucket = world.bucket(server);
            world.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "NS-other"}}));
            world.plan(&format!("{}vars: {{who: null}}", making("a", "{{ vars.who }}", "")));
            let (both, arrived) = (Barrier::new(2), AtomicUsize::new(0));
            world.proxy.rule(move |seen| {
                let decides = if second_lease == "NS" { seen.writes("/leases") } else { seen.puts("/journal/") };
                if decides && arrived.fetch_add(1, Ordering::SeqCst) < 2 {
                    both.wait();
                }
                Fate::Pass
            });
            let runners = [world.runner(&bucket), world.runner(&bucket)];
            let racing = [0, 1].map(|at| {
                let lease = ["NS", second_lease][at];
                runners[at].start(&format!("apply plan.yaml --yes --var who=r{at} --lock-namespace {lease}"))
            });
            let codes = racing.map(|child| world.finish(child).code);
            assert!(codes == [Some(0), Some(4)] || codes == [Some(4), Some(0)], "{codes:?}");
            let winner = codes.iter().position(|code| *code == Some(0)).unwrap();
            assert_eq!(world.get("configmaps/a")["data"]["key"], format!("r{winner}"));
            assert_eq!(world.audited_writes().iter().filter(|it| it.contains("/configmaps")).count(), 1);
            assert_eq!(statuses(runners[1 - winner].migrate("history -o json")), json!(["done"]));
        }
    }

    fn a_runner_that_has_slept_through_others_runs_is_refused_though_its_number_is_free(server) {
        let world = World::new();
        let bucket = world.bucket(server);
        world.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "NS-other"}}));
        world.plan(&making("a", "1", "")).runner(&bucket).apply().exits(0);
        let sleeper = world.plan(&making("a", "late", "")).runner(&bucket);
        let (other, state) = (world.clone(), bucket.clone());
        world.proxy.once(|seen| seen.puts("/journal/"), move || {
            let runner = other.plan(&making("b", "1", "")).runner(&state);
            runner.migrate("apply plan.yaml --yes --lock-namespace NS-other").exits(0);
            Fate::Pass
        });
        sleeper.migrate("apply plan.yaml --yes --request-timeout 60s").exits(4).says("another command has written to");
        assert_eq!(world.get("configmaps/a")["data"]["key"], "1");
        assert_eq!(statuses(sleeper.migrate("history -o json")), json!(["done", "done"]));
    }
}

#[test]
fn any_machine_prunes_and_a_fresh_one_reads_all_runs_in_two_requests() {
    let world = World::new();
    let bucket = world.bucket(Server::Seaweed);
    let first = world.runner(&bucket);
    for take in ["first-take", "second-take", "third-take"] {
        let save = "- {id: save, backup: {resources: [cm], namespace: NS}}\n";
        world
            .plan(&(save.to_owned() + &making("a", take, "needs: [save]")))
            .runner(&bucket)
            .apply()
            .exits(0);
    }
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    world.proxy.rule(move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        Fate::Pass
    });
    first.migrate("status").exits(0).says("done");
    assert_eq!(requests.load(Ordering::SeqCst), 2);

    assert!(unpacked(&bucket).contains("first-take"));
    world.runner(&bucket).migrate("prune --keep 1 --dry-run").exits(0).says("WOULD REMOVE");
    assert_eq!(bucket.names("backups").len(), 3);
    world.runner(&bucket).migrate("prune --keep 1").exits(0).says("REMOVED");
    assert_eq!(bucket.names("backups").len(), 1);
    // The first run made the object, so only the second is recorded by a later one.
    let runs = first.migrate("history -o json").exits(0).json();
    assert_eq!(
        [&runs["runs"][0]["run"], &runs["runs"][1]["run"], &runs["runs"][2]],
        [&json!(3), &json!(1), &Value::Null]
    );
    world.runner(&bucket).rollback().exits(0);
    assert_eq!(world.get("configmaps/a")["data"]["key"], "second-take");
}

#[test]
fn a_run_is_seen_from_elsewhere_and_no_one_else_writes_meanwhile() {
    let world = web();
    let bucket = world.bucket(Server::Seaweed);
    for take in ["1", "2", "3"] {
        world.plan(&making("a", take, "")).runner(&bucket).apply().exits(0);
    }
    let [first, second] = [(); 2].map(|()| world.plan(&gate("")).runner(&bucket));
    let running = first.start("apply plan.yaml --yes");
    for runner in [&second, &first] {
        eventually(|| {
            let status = runner.migrate("status -o json").exits(0).json();
            (status["runs"][0]["steps"][0]["status"] == "running")
                .then_some(())
                .ok_or(status.to_string())
        });
    }
    second.apply().exits(4).says("the cluster is locked by");
    second
        .migrate("apply plan.yaml --yes --lock-namespace default")
        .exits(4)
        .says("is being written by");
    second.migrate("prune --keep 1").exits(4).says("is being written by");
    second.migrate(&format!("move-state {} here", bucket.url())).exits(4);

    let waiting = second.start("apply plan.yaml --yes --lock-timeout 2m");
    world.send("DELETE", "configmaps/web", &Value::Null);
    world.finish(running).exits(0);
    world.finish(waiting).exits(0).says("Nothing to do");
}

#[test]
fn intents_go_ahead_in_few_pieces_and_those_after_a_failure_are_taken_back() {
    let world = World::new();
    let bucket = world.bucket(Server::Seaweed);
    let objects = Vec::from_iter((0..100).map(|at| config_map(&format!("c{at:02}"), "{a: b}")));
    world.plan(&format!("- {{id: all, manifest: {{objects: [{}]}}}}", objects.join(", ")));
    let (pieces, state) = (Arc::new(Mutex::new(0)), bucket.clone());
    let counter = pieces.clone();
    world.proxy.rule(move |seen| {
        *counter.lock().unwrap() += usize::from(seen.puts("/journal/"));
        if !seen.writes("/configmaps/c00") {
            return Fate::Pass;
        }
        assert!(unpacked(&state).contains("configmap/w"), "the write has come before its intent");
        Fate::Reply(403, "no")
    });
    let failed = world.runner(&bucket).apply();
    let made = world.get("configmaps")["items"].as_array().unwrap().len() - 1;
    failed.exits(1).says("403");
    assert!(made < 99 && *pieces.lock().unwrap() < 50, "{made} objects, {pieces:?} pieces");
    assert_eq!(world.runner(&bucket).migrate("status -o json").json()["runs"][0]["changed"], made);
    world.proxy.behave();
    world.runner(&bucket).rollback().exits(0).never_says("unanswered");
}

#[test]
fn a_signal_stops_a_rollback_though_its_intents_have_gone_ahead() {
    let world = World::new();
    let bucket = world.bucket(Server::Seaweed);
    let objects = Vec::from_iter((0..80).map(|at| config_map(&format!("c{at:02}"), "{a: b}")));
    let runner = world
        .plan(&format!("- {{id: all, manifest: {{objects: [{}]}}}}", objects.join(", ")))
        .runner(&bucket);
    runner.apply().exits(0);
    let rollback = runner.start("rollback plan.yaml --yes --qps 40");
    let process = rollback.id();
    world.proxy.once(
        |seen| seen.writes("/configmaps/"),
        move || {
            signal(process, "TERM");
            Fate::Pass
        },
    );
    world.finish(rollback).exits(3);
    assert!(world.get("configmaps")["items"].as_array().unwrap().len() > 30);
    runner.rollback().exits(0).never_says("unanswered");
}

#[test]
fn what_a_rollback_leaves_and_what_a_lost_command_said_are_in_the_bucket() {
    let world = World::new();
    let bucket = world.bucket(Server::Moto);
    world.plan(&making("a", "1", "")).runner(&bucket).apply().exits(0);
    world.plan(&making("a", "2", "")).runner(&bucket).apply().exits(0);
    world.edit("configmaps/a", &json!({"data": {"key": "theirs"}}));
    world
        .runner(&bucket)
        .rollback()
        .exits(5)
        .says(&format!("Saved copies: {}/leftovers/", bucket.url()));
    assert!(
        String::from_utf8(bucket.get(&bucket.names("leftovers")[0]))
            .unwrap()
            .contains("key: \"1\"")
    );

    world.plan(
        "- {id: long, exec: {command: [sh, -c, 'echo half$((1+1)); sleep 99'], undo: ['true']}}",
    );
    world.proxy.once(|seen| seen.puts("/logs/"), || Fate::KillAfter);
    assert_eq!(world.runner(&bucket).apply().code, None);
    assert!(String::from_utf8(bucket.get(&bucket.names("logs")[0])).unwrap().contains("half2"));
}

#[test]
fn with_a_passphrase_no_object_is_in_clear() {
    let world = mixed(GATE);
    let bucket = world.bucket(Server::Moto);
    let with = |args: &str| {
        let runner = world.runner(&bucket);
        world.finish(
            runner.command(args).env("MIGRATE_STATE_PASSPHRASE", "open sesame").spawn().unwrap(),
        )
    };
    with("apply plan.yaml --yes").exits(3);
    assert!(["rotate", "dear", "told to"].iter().all(|word| !unpacked(&bucket).contains(word)));
    world.runner(&bucket).rollback().exits(1).says("is encrypted");
    with("rollback plan.yaml --yes").exits(0);
    assert_eq!(progress(&world), [false; 3]);
}

#[test]
fn a_run_that_is_overtaken_does_not_start_again_by_itself() {
    let world = World::new();
    let bucket = world.bucket(Server::Seaweed);
    world.plan(&(making("a", "1", "") + &making("b", "1", "needs: [a]")));
    let other = world.clone();
    let is_late = move |seen: &Seen| seen.puts("/journal/") && other.find("configmaps/a").is_some();
    world
        .proxy
        .once(is_late, || Fate::Reply(412, "<Error><Code>PreconditionFailed</Code></Error>"));
    let overtaken = world.runner(&bucket).migrate("apply plan.yaml --yes --lock-timeout 1m");
    overtaken.exits(4).says("since this one read it").never_says("waiting for it");
    assert_eq!(world.find("configmaps/b"), None);
}
