//! The state directory, with and without `MIGRATE_STATE_PASSPHRASE`.

use serde_json::json;

use super::{MARKER, PASSPHRASE, files_under, marked_files, watch_helm, with_passphrase};
use crate::common::World;
use crate::common::outcome::{Outcome, each};
use crate::common::proxy::Fate;
use crate::engine::apply::create;

const IN_CLEAR: &str = "saved in clear";
const APPLY: &str = "apply plan.yaml --yes";

/// A plan that brings the marker into a backup, the journal and a log.
fn rotation() -> World {
    let world = World::new();
    let secret = json!({"metadata": {"name": "db"}, "stringData": {"password": MARKER}});
    world.send("POST", "secrets", &secret);
    world.write("dump", MARKER).plan(
        "- {id: save, backup: {resources: [secrets], namespace: NS}}
- {id: check, needs: [save], verifyBackup: {backup: save}}
- {id: dump, needs: [check], exec: {command: [sh, -c, 'cat dump; echo; env'], undo: ['true']}}
- id: rotate
  needs: [dump]
  patch: {resource: secret, name: db, namespace: NS, merge: {stringData: {password: next}}}",
    );
    world
}

fn sealed(world: &World, args: &str) -> Outcome {
    with_passphrase(world, "correct horse", args)
}

fn only_file(world: &World, folder: &str) -> String {
    let [file] = Vec::from_iter(files_under(&world.path(folder)).into_keys()).try_into().unwrap();
    file.display().to_string()
}

#[test]
fn without_a_passphrase_it_says_once_where_secrets_lie_in_clear() {
    let world = rotation();
    let applied =
        world.apply().exits(0).says("in ./state, first in its backups/test/").says(PASSPHRASE);
    assert_eq!(applied.stderr.matches(IN_CLEAR).count(), 1);
    assert_eq!(marked_files(&world, "state").len(), 3, "the backup, the journal and the log");
    world.plan(&create("a", "")).apply().exits(0).never_says(IN_CLEAR);

    // A passphrase that is set later opens what was saved in clear.
    sealed(&world, "rollback test --yes --run 1").exits(0).says("opens only with it");
    assert_ne!(world.get("secrets/db")["data"]["password"], "bmV4dA==");
    world.migrate("history").exits(1).says("journal.db is encrypted");
}

#[test]
fn what_lay_in_clear_is_gone_once_it_is_pruned() {
    let world = World::new();
    let rotate = |to: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": to}});
        world.plan(&format!("- {{id: rotate, manifest: {{namespace: NS, objects: [{secret}]}}}}"))
    };
    rotate("first").apply().exits(0);
    rotate(MARKER).apply().exits(0);
    rotate("second").apply().exits(0);
    world.edit("secrets/db", &json!({"stringData": {"password": "theirs"}}));
    world.rollback().exits(5);
    assert_eq!(marked_files(&world, "state").len(), 2, "the journal and the leftovers");
    for next in ["third", "fourth"] {
        sealed(rotate(next), APPLY).exits(0);
    }
    sealed(&world, "prune --keep 1").exits(0);
    assert_eq!(marked_files(&world, "state"), [""; 0]);
}

#[test]
fn a_gitignore_that_is_there_already_is_added_to() {
    let world = World::new();
    world.write("state/.gitignore", "*.tmp").plan(&create("a", "")).apply().exits(0);
    let ignored = std::fs::read_to_string(world.path("state/.gitignore")).unwrap();
    assert!(ignored.starts_with("*.tmp\n") && ignored.contains("\n/journal.db*\n"), "{ignored}");
}

#[test]
fn with_a_passphrase_nothing_lies_in_clear_and_everything_works() {
    let world = rotation();
    let original = world.get("secrets/db")["data"].clone();
    sealed(&world, APPLY).exits(0).never_says(IN_CLEAR).says("PATH=").never_says("horse");
    for command in ["status", "history", "report", "prune", "plan plan.yaml --detailed-exitcode"] {
        sealed(&world, command).exits(0);
    }
    sealed(&world, "rollback test --yes").exits(0);
    assert_eq!(world.get("secrets/db")["data"], original);

    sealed(&world, APPLY.replace("plan.yaml", "plan.yaml --state-dir second").as_str()).exits(0);
    world.edit("secrets/db", &json!({"stringData": {"password": "theirs"}}));
    sealed(&world, "rollback test --yes --state-dir second").exits(5).says("Saved copies");
    assert_eq!(marked_files(&world, "."), ["dump"]);
    let decrypted = |folder| sealed(&world, &format!("decrypt {}", only_file(&world, folder)));
    decrypted("state/logs").exits(0).says(MARKER);
    decrypted("second/leftovers").exits(0).says(original["password"].as_str().unwrap());

    // A backup needs nothing but the passphrase, wherever it is moved.
    world.write("clear.yaml", &decrypted("state/backups").exits(0).stdout);
    let whole = std::fs::read_to_string(only_file(&world, "state/backups")).unwrap();
    std::fs::write(world.path("half.yaml"), whole.lines().next().unwrap()).unwrap();
    assert_eq!(sealed(&world, "decrypt half.yaml").exits(1).says("is damaged").stdout, "");
    for part in ["", whole.lines().last().unwrap(), &whole.replace("-v1:", "-v2:")] {
        std::fs::write(world.path("half.yaml"), part).unwrap();
        assert_eq!(sealed(&world, "decrypt half.yaml").exits(1).says("help:").stdout, "");
    }
    std::fs::rename(world.path("state/backups"), world.path("moved")).unwrap();
    let restore = "restore moved --yes --state-dir third";
    world.migrate(restore).exits(1).says("is encrypted").says(PASSPHRASE);
    with_passphrase(&world, "wrong", restore).exits(1).says("does not open");
    sealed(&world, restore).exits(0);
    assert_eq!(world.get("secrets/db")["data"], original);
    world.kubectl(&["apply", "-f", "clear.yaml"]);
}

#[test]
fn a_killed_run_is_rolled_back_under_its_passphrase() {
    let world = rotation();
    let original = world.get("secrets/db")["data"].clone();
    world.proxy.once(|seen| seen.writes("/secrets/db"), || Fate::KillAfter);
    let child = world.migrate_command(APPLY).env(PASSPHRASE, "correct horse").spawn().unwrap();
    world.proxy.aim_at(child.id());
    assert_eq!(world.finish(child).code, None);
    assert_eq!(marked_files(&world, "."), ["dump"], "the write-ahead log is among them");
    sealed(&world, "rollback test --yes").exits(0);
    assert_eq!(world.get("secrets/db")["data"], original);
}

#[test]
fn a_wrong_or_missing_passphrase_is_refused_with_nothing_touched() {
    let world = rotation();
    sealed(&world, APPLY).exits(0);
    world.write("other.yaml", &format!("version: 1\nname: other\nsteps:\n{}", create("a", "")));
    let state = || {
        let mut files = files_under(&world.path("state"));
        files.retain(|path, bytes| {
            let is_scratch = path.ends_with("lock") || path.ends_with("journal.db-shm");
            !is_scratch && !bytes.is_empty()
        });
        (files, world.audited_writes())
    };
    let before = state();
    for command in [APPLY, "apply other.yaml --yes", "rollback test --yes", "prune", "status"] {
        world.migrate(command).exits(1).says("journal.db is encrypted").says(PASSPHRASE);
        with_passphrase(&world, "wrong", command).exits(1).says("does not open");
        with_passphrase(&world, "", command).exits(1).says("set, but empty");
    }
    assert!(state() == before);
}

#[test]
fn the_passphrase_reaches_a_job_by_name_and_other_programs_not_at_all() {
    let world = World::new();
    watch_helm(&world);
    world.write("chart/templates/c.yaml", &crate::common::config_map("c", "{a: b}"));
    world.plan("- {id: adopt, helmAdopt: {release: c, namespace: NS, chart: ./chart}}");
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "t"}});
    let args = json!(["-c", "(echo login; env) >>seen; echo \"$0\"", credential.to_string()]);
    let exec =
        json!({"apiVersion": version, "command": "sh", "args": args, "interactiveMode": "Never"});
    let kubeconfig = std::fs::read_to_string(world.path("kubeconfig")).unwrap();
    let user = format!(r#""user":{}"#, json!({"exec": exec}));
    world.write("kubeconfig", &kubeconfig.replace(r#""user":{}"#, &user));
    let printed = sealed(&world, "job plan.yaml --helm ./helm -o json --passphrase-secret key");
    let printed = printed.exits(0).never_says("horse").never_says("in clear").json();
    let job = each(&printed["objects"]).find(|object| object["kind"] == "Job").unwrap();
    let source = json!({"secretKeyRef": {"name": "key", "key": "passphrase"}});
    let mut env = each(&job["spec"]["template"]["spec"]["containers"][0]["env"]);
    assert!(env.any(|one| *one == json!({"name": PASSPHRASE, "valueFrom": source})));
    let seen = std::fs::read_to_string(world.path("seen")).unwrap();
    assert!(seen.starts_with("login") && seen.contains("HELM_DRIVER=") && !seen.contains("horse"));

    world.plan(&create("a", ""));
    sealed(&world, "job plan.yaml").exits(0).says("in clear unless you pass --passphrase-secret");
}
