//! The state directory, with and without `MIGRATE_STATE_PASSPHRASE`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::common::rights::limit;
use crate::common::{config_map, private_cluster};

use super::{MARKER, PASSPHRASE, files_under, marked_files, watch_helm, with_passphrase};
use crate::common::World;
use crate::common::outcome::{Outcome, each};
use crate::common::proxy::Fate;
use crate::engine::apply::create;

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

/// Runs as someone whose home folder is empty.
fn as_teammate(world: &World, args: &str) -> Outcome {
    Outcome::of(world.migrate_command(args).env("HOME", world.path("teammate")))
}

#[test]
fn with_no_set_up_secrets_are_encrypted_and_a_teammate_rolls_back() {
    let world = rotation();
    let original = world.get("secrets/db")["data"].clone();
    world.apply().exits(0).says("their key is now in secret/NS/eks-migrate-key and in");
    assert_eq!(marked_files(&world, "."), ["dump"]);
    let key = only_file(&world, ".config");
    assert_eq!(std::fs::metadata(key).unwrap().permissions().mode() & 0o77, 0);
    as_teammate(&world, &format!("decrypt {}", only_file(&world, "state/logs")))
        .exits(0)
        .says(MARKER);
    as_teammate(&world, "rollback test --yes").exits(0);
    assert_eq!(world.get("secrets/db")["data"], original);
    assert_eq!(marked_files(&world, "."), ["dump"]);
}

#[test]
fn a_passphrase_that_is_set_later_opens_what_the_key_sealed() {
    let world = rotation();
    world.apply().exits(0);
    sealed(&world, "rollback test --yes").exits(0).says("opens only with it");
    assert_ne!(world.get("secrets/db")["data"]["password"], "bmV4dA==");
    world.migrate("history").exits(1).says("journal.db is encrypted");
}

#[test]
fn a_backup_is_restored_into_a_new_cluster() {
    let world = rotation();
    let original = world.get("secrets/db")["data"].clone();
    world.apply().exits(0);
    let cluster = private_cluster();
    let new = World::on(&cluster);
    cluster.admin.must("POST", "/api/v1/namespaces", &json!({"metadata": {"name": world.name}}));
    let restore = format!(
        "restore state/backups --yes --state-dir new --kubeconfig {}",
        new.path("kubeconfig").display()
    );
    as_teammate(&world, &restore).exits(1).says("which is neither in");
    world.migrate(&restore).exits(0);
    assert_eq!(cluster.admin.get(&world.url("secrets/db")).unwrap()["data"], original);
}

#[test]
fn a_lost_key_is_named_and_nothing_is_changed_and_all_else_is_readable() {
    let world = rotation();
    world.apply().exits(0);
    world.send("DELETE", "secrets/eks-migrate-key", &Value::Null);
    let before = (std::fs::read(world.path("state/journal.db")).unwrap(), world.audited_writes());
    for command in [APPLY, "rollback test --yes", "restore state/backups --yes"] {
        as_teammate(&world, command).exits(1).says("which is neither in").says("copy the file");
    }
    for command in ["status", "status test", "history", "report"] {
        as_teammate(&world, command).exits(0);
    }
    assert!(
        before == (std::fs::read(world.path("state/journal.db")).unwrap(), world.audited_writes())
    );
    // The other copy is enough, and brings the lost one back.
    world.rollback().exits(0);
    assert!(world.find("secrets/eks-migrate-key").is_some());
}

#[test]
fn a_key_with_no_lasting_place_blocks_before_the_first_write() {
    let world = rotation();
    let rules = json!([
     {"apiGroups": ["*"], "resources": ["leases", "namespaces"], "verbs": ["*"]},
     {"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"], "resourceNames": ["db"]},
     {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]},
    ]);
    limit(&world, &rules);
    Outcome::of(world.migrate_command(APPLY).env("CI", "true"))
        .exits(1)
        .says("blocker[state.key-unkept]");
    assert_eq!(world.audited_writes(), [""; 0]);
    world.apply().exits(0).says("so keep a copy");
}

#[test]
fn a_backup_without_secrets_needs_no_key_and_one_with_some_hides_only_those() {
    let world = World::new();
    world.by_hand(
        &[
            config_map("plain", "{a: b}"),
            config_map("mixed", &format!("{{DB_PASSWORD: {MARKER}}}")),
        ]
        .join("\n---\n"),
    );
    world.plan("- {id: save, backup: {resources: [cm], namespace: NS}}").apply().exits(0);
    assert_eq!(marked_files(&world, "state"), [""; 0]);
    assert!(
        std::fs::read_to_string(only_file(&world, "state/backups"))
            .unwrap()
            .contains("name: plain")
    );
    world.send("DELETE", "configmaps/mixed", &Value::Null);
    as_teammate(&world, "restore state/backups --yes").exits(0);
    assert_eq!(world.get("configmaps/mixed")["data"]["DB_PASSWORD"], MARKER);
}

#[test]
fn the_aws_credential_process_does_not_inherit_the_passphrase() {
    let world = World::new();
    world.write(
        "login.sh",
        r#"env >seen; echo '{"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b"}'"#,
    );
    world
        .write("aws-config", "[default]\ncredential_process = sh login.sh")
        .eks_plan(&create("a", ""));
    let mut command = world.migrate_command("plan plan.yaml");
    command.env(PASSPHRASE, "correct horse").env("AWS_CONFIG_FILE", world.path("aws-config"));
    Outcome::of(command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY"))
        .exits(0);
    let seen = std::fs::read_to_string(world.path("seen")).unwrap();
    assert!(seen.contains("PATH=") && !seen.contains("horse"));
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
    sealed(&world, APPLY).exits(0).says("PATH=").never_says("horse");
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
    for part in ["", whole.lines().last().unwrap(), &whole.replace("-v1:", "-v9:")] {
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
    let printed = printed.exits(0).never_says("horse").never_says("without --passphrase").json();
    let job = each(&printed["objects"]).find(|object| object["kind"] == "Job").unwrap();
    let source = json!({"secretKeyRef": {"name": "key", "key": "passphrase"}});
    let mut env = each(&job["spec"]["template"]["spec"]["containers"][0]["env"]);
    assert!(env.any(|one| *one == json!({"name": PASSPHRASE, "valueFrom": source})));
    let seen = std::fs::read_to_string(world.path("seen")).unwrap();
    assert!(seen.starts_with("login") && seen.contains("HELM_DRIVER=") && !seen.contains("horse"));

    world.plan(&create("a", ""));
    sealed(&world, "job plan.yaml").exits(0).says("without --passphrase-secret");
}
