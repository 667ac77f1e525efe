//! What a nightly job needs: silence, a state that does not grow, self-undo, pruning and news.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::common::outcome::{Outcome, each};
use crate::common::{World, making};
use crate::lab::http::{reply, serve};

const SAVE: &str = "- {id: save, backup: {resources: [configmaps], namespace: NS}}\n";
const FAILING: &str = "- {id: check, needs: [a], exec: {command: ['false'], undo: ['true']}}\n";

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries =
        std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut all: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    all.sort();
    all
}

fn run_ids(world: &World) -> Vec<i64> {
    each(&world.migrate("history -o json").json()["runs"])
        .map(|run| run["run"].as_i64().unwrap())
        .collect()
}

#[test]
fn a_run_with_nothing_to_do_is_quiet_writes_nothing_and_takes_no_backup() {
    let world = World::new();
    world.plan(&(SAVE.to_owned() + &making("a", "1", "needs: [save]"))).apply().exits(0);
    let (backups, writes) = (files(&world.path("state/backups")), world.audited_writes());
    assert_eq!(world.apply().exits(0).text(), "Nothing to do.\n");
    assert_eq!(world.migrate("apply plan.yaml --yes --quiet").exits(0).text(), "");
    assert_eq!((files(&world.path("state/backups")), world.audited_writes()), (backups, writes));
    assert_eq!(run_ids(&world), [1]);
}

#[test]
fn runs_that_only_check_do_not_pile_up() {
    let world = World::new();
    world.plan(
        "- {id: check, exec: {command: [touch, done], unless: [test, -e, done], undo: [rm, done]}}",
    );
    let size = || {
        world.apply().exits(0);
        world.path("state/journal.db").metadata().unwrap().len()
    };
    let sizes: Vec<_> = (0..12).map(|_| size()).collect();
    assert!(sizes[11] <= sizes[3], "{sizes:?}");
    assert_eq!(run_ids(&world), [12, 1]);
    world.rollback().exits(0);
    assert!(!world.path("done").exists());
}

#[test]
fn a_failed_run_can_roll_itself_back_and_only_itself() {
    let world = World::new();
    world.plan(&making("a", "1", "")).apply().exits(0);
    world.plan(&(making("a", "2", "") + FAILING));
    world
        .migrate("apply plan.yaml --yes --rollback-on-failure")
        .exits(1)
        .says("The rollback of run 2 is complete");
    assert_eq!(world.get("configmaps/a")["data"]["key"], "1");

    world.plan(&(making("a", "2", "") + &FAILING.replace("'true'", "'false'")));
    world.migrate("apply plan.yaml --yes --rollback-on-failure").exits(5);
}

#[test]
fn pruning_spares_an_unfinished_run_and_the_only_record_of_a_change() {
    let world = World::new();
    world.plan(&[SAVE, &making("a", "0", "needs: [save]")].concat()).apply().exits(0);
    for value in ["1", "2", "3"] {
        world.plan(&[SAVE, &making("a", value, "needs: [save]")].concat()).apply().exits(0);
    }
    world.plan(&[SAVE, &making("a", "4", "needs: [save]"), FAILING].concat()).apply().exits(1);
    world.migrate("prune --keep 1 --older-than 1d").exits(0).says("Nothing to prune");
    world.migrate("prune --keep 1 --dry-run").exits(0).says("WOULD REMOVE");
    assert_eq!(run_ids(&world), [5, 4, 3, 2, 1]);

    // Run 1 made the object. Run 4 is what the unfinished run would be rolled back to.
    world.migrate("prune test --keep 1").exits(0).says("alone records changes that stand");
    assert_eq!(run_ids(&world), [5, 4, 1]);
    let backups = files(&world.path("state/backups"));
    assert!(backups.len() == 1 && backups[0].to_str().unwrap().contains("run-5-"), "{backups:?}");
    world.rollback().exits(0);
    assert_eq!(world.get("configmaps/a")["data"]["key"], "3");
}

#[test]
fn a_plan_of_backups_takes_one_each_time_and_keeps_as_many_as_asked() {
    let world = World::new();
    world.plan(SAVE);
    (0..4).for_each(|_| drop(world.migrate("apply plan.yaml --keep 2").exits(0)));
    assert_eq!((run_ids(&world), files(&world.path("state/backups")).len()), (vec![4, 3], 2));
}

#[test]
fn a_webhook_hears_of_pause_failure_and_finish_and_prometheus_of_every_result() {
    let notices = Arc::new(Mutex::new(Vec::<Value>::new()));
    let received = notices.clone();
    let (url, _server) = serve(move |request| {
        let received = received.clone();
        async move {
            let status = if request.uri() == "/hook/s3cr3t?a=b" { 200 } else { 404 };
            let body = request.into_body().collect().await.unwrap().to_bytes();
            received.lock().unwrap().push(serde_json::from_slice(&body).unwrap());
            Ok(reply(status, "text/plain", b""))
        }
    });
    let world = World::new();
    let apply = |steps: &str, exit: i32| {
        world
            .plan(steps)
            .migrate(&format!(
                "apply plan.yaml --yes --notify {url}/hook/s3cr3t?a=b --metrics-file m.prom"
            ))
            .exits(exit)
            .never_says("not delivered");
        let metrics = std::fs::read_to_string(world.path("m.prom")).unwrap();
        let line = format!("migrate_last_apply_exit_code{{plan=\"test\",cluster=\"NS\"}} {exit}\n");
        assert!(metrics.contains(&world.expand(&line)), "{metrics}");
    };
    apply("- {id: gate, approval: {message: '<!channel>'}}", 3);
    apply(&(making("a", "1", "") + FAILING), 1);
    apply(&making("a", "1", ""), 0);
    apply(&making("a", "1", ""), 0);
    apply("- {id: p, patch: {resource: cm, name: none, namespace: NS, merge: {data: {a: b}}}}", 1);
    let heard = notices.lock().unwrap().clone();
    let results: Value =
        heard.iter().map(|notice| notice["clusters"][0]["result"].clone()).collect();
    assert_eq!(results, json!(["paused", "failed", "done", "failed"]));
    assert!(heard[0]["text"].as_str().unwrap().contains("gate: &lt;!channel&gt;"));

    let undelivered = world
        .plan(&making("a", "2", ""))
        .migrate(&format!("apply plan.yaml --yes --notify {url}/s3cr3t"));
    undelivered.exits(0).says("not delivered: the webhook answered 404").never_says("s3cr3t");
}

#[test]
fn a_webhook_goes_through_the_proxy_unless_its_host_is_exempt() {
    let tunnels = Arc::new(Mutex::new(Vec::new()));
    let asked = tunnels.clone();
    let (proxy, _server) = serve(move |request| {
        asked.lock().unwrap().push(request.uri().to_string());
        async { Ok(reply(403, "text/plain", b"")) }
    });
    // A server of this test's, which speaks no TLS, under a name that the cluster does not have.
    let (hook, _hook) = serve(|_| async { Ok(reply(200, "text/plain", b"")) });
    let hook = hook.replace("http://127.0.0.1", "localhost");
    let world = World::new();
    for (value, exempt, is_proxied) in
        [("1", "127.0.0.1,localhost", false), ("2", "127.0.0.1", true)]
    {
        world.plan(&making("a", value, ""));
        let mut apply =
            world.migrate_command(&format!("apply plan.yaml --yes --notify https://{hook}/"));
        Outcome::of(apply.env("HTTPS_PROXY", &proxy).env("NO_PROXY", exempt))
            .exits(0)
            .says("not delivered");
        assert_eq!(tunnels.lock().unwrap().contains(&hook), is_proxied, "{exempt}");
    }
}
