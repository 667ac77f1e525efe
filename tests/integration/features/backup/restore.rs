//! `migrate restore`.

use serde_json::{Value, json};

use crate::common::World;
use crate::common::harness::{Commands, Scenario};
use crate::common::outcome::Outcome;
use crate::features::objects::GADGETS;
use crate::lab::eventually;

const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.NS.test";
const RESTORE: &str = "restore state/backups --yes";

fn gadget(name: &str) -> String {
    format!("/apis/NS.test/v1/namespaces/NS/gadgets/{name}")
}

/// Gadget `z-parent` has a status and owns `a-child`. Both are backed up.
fn backed_up() -> World {
    let world = World::new();
    let crd =
        GADGETS.replace("storage: true", "storage: true, subresources: {status: {}}").replace(
            "{size:",
            "{status: {type: object, default: {phase: new}, x-kubernetes-preserve-unknown-fields: true}, size:",
        );
    world.by_hand(&crd).await_kind("/apis/NS.test/v1", "gadgets");
    let make = |metadata: Value| {
        world.send(
            "POST",
            gadget("").trim_end_matches('/'),
            &json!({"apiVersion": "NS.test/v1", "kind": "Gadget", "metadata": metadata, "size": 1}),
        )
    };
    let uid = make(json!({"name": "z-parent"}))["metadata"]["uid"].clone();
    make(
        json!({"name": "a-child", "ownerReferences": [{"apiVersion": "NS.test/v1", "kind": "Gadget", "name": "z-parent", "uid": uid}]}),
    );
    world.edit(&gadget("z-parent/status"), &json!({"status": {"phase": "lit"}}));
    world.plan("- {id: save, backup: {resources: ['*.NS.test']}}").apply().exits(0);
    world
}

fn lose_everything(world: &World) {
    world.send("DELETE", CRD, &Value::Null);
    eventually(|| world.find(CRD).map_or(Ok(()), |crd| Err(crd.to_string())));
}

fn assert_restored(world: &World) {
    assert_eq!(world.get(&gadget("z-parent"))["status"]["phase"], "lit");
    assert_eq!(
        world.get(&gadget("a-child"))["metadata"]["ownerReferences"][0]["uid"],
        world.uid(&gadget("z-parent"))
    );
}

fn undo_command(output: &str) -> String {
    output.lines().find_map(|line| line.split_once("To roll back: migrate ")).unwrap().1.to_owned()
        + " --yes"
}

#[test]
fn definitions_owners_dependents_and_status_come_back_and_can_be_taken_back() {
    let world = backed_up();
    lose_everything(&world);
    world.without_changes(|| {
        world.migrate("restore state/backups --dry-run").exits(0).says("3 to create")
    });
    let restored = world.migrate(RESTORE).exits(0);
    assert_restored(&world);
    world.without_changes(|| world.migrate(RESTORE).exits(0).says("Nothing to do"));
    world.migrate(&undo_command(&restored.stdout)).exits(0);
    assert_eq!(world.find(CRD), None);
}

struct Restoring;

impl Commands for Restoring {
    fn suits_a_job(&self) -> bool {
        false
    }

    fn preview(&self, world: &World) -> Outcome {
        world.migrate("restore state/backups --dry-run -o json")
    }

    fn assert_nothing_pending(&self, world: &World) {
        world.migrate("restore state/backups --dry-run").exits(0).never_says("to create");
    }

    fn apply(&self, world: &World) -> Outcome {
        world.migrate(RESTORE)
    }

    fn rollback(&self, world: &World, flag: &str) -> Outcome {
        let history = world.migrate("history").exits(0).stdout;
        // A run that was killed as it took the Lease has left no name, and nothing to undo.
        let name = history
            .split_whitespace()
            .find(|word| word.starts_with("restore-"))
            .unwrap_or("plan.yaml");
        world.migrate(&format!("rollback {name} {flag}"))
    }
}

#[test]
fn keeps_every_promise() {
    let setup = || {
        let world = backed_up();
        lose_everything(&world);
        world
    };
    Scenario { setup: &setup, check: &assert_restored, keeps_uids: true }.prove_with(&[&Restoring]);
}

#[test]
fn a_changed_object_is_put_back_in_place_unless_only_missing_ones_are_wanted() {
    let world = backed_up();
    let uid = world.uid(&gadget("z-parent"));
    world.edit(&gadget("z-parent"), &json!({"size": 9}));
    world.without_changes(|| world.migrate(&format!("{RESTORE} --only-missing")).exits(0));
    let restored = world.migrate(RESTORE).exits(0).says("size: 9 -> 1");
    assert_eq!(
        (world.uid(&gadget("z-parent")), world.get(&gadget("z-parent"))["size"].clone()),
        (uid, json!(1))
    );
    world.migrate(&undo_command(&restored.stdout)).exits(0);
    assert_eq!(world.get(&gadget("z-parent"))["size"], 9);
}

#[test]
fn an_object_whose_owner_is_gone_comes_back_without_one() {
    let world = World::new();
    let uid =
        world.send("POST", "secrets", &json!({"metadata": {"name": "owner"}}))["metadata"]["uid"]
            .clone();
    let owners = json!([{"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": uid}]);
    world.send(
        "POST",
        "configmaps",
        &json!({"metadata": {"name": "c", "ownerReferences": owners}}),
    );
    world.plan("- {id: save, backup: {resources: [cm], namespace: NS}}").apply().exits(0);
    world.send("DELETE", "secrets/owner", &Value::Null);
    eventually(|| world.find("configmaps/c").map_or(Ok(()), |kept| Err(kept.to_string())));

    world.migrate(RESTORE).exits(0).says("restore.owner-missing");
    assert_eq!(world.get("configmaps/c")["metadata"]["ownerReferences"], Value::Null);
    world.migrate("restore plan.yaml").exits(1).says("is damaged");
}

#[test]
fn volumes_and_finished_jobs_are_left_and_two_copies_are_refused() {
    let world = World::new();
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}";
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: v}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    world.by_hand(&format!("---\n{job}\n---\n{claim}")).kubectl(&[
        "wait",
        "--for=condition=Complete",
        "job/j",
    ]);
    world.plan("- {id: save, backup: {resources: [jobs, pvc], namespace: NS}}").apply().exits(0);
    world.kubectl(&["delete", "job/j", "pvc/v"]);
    world.without_changes(|| {
        world
            .migrate(RESTORE)
            .exits(0)
            .says("could get its disk deleted")
            .says("would run it again")
    });

    world.by_hand(claim).apply().exits(0);
    world.migrate(RESTORE).exits(1).says("holds different copies of PersistentVolumeClaim v");
}
