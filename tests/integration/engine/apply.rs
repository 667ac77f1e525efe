//! Scheduling, consent, approval, pausing and resuming.

use std::sync::{Arc, Barrier};

use serde_json::{Value, json};

use crate::common::proxy::{Fate, signal};
use crate::common::{World, config_map};
use crate::features::objects::web;
use crate::lab::eventually;

pub fn create(id: &str, more: &str) -> String {
    format!("- {{id: {id}, manifest: {{objects: [{}]}}, {more}}}\n", config_map(id, "{a: b}"))
}

/// A step that waits until the ConfigMap `web` is deleted.
pub fn gate(more: &str) -> String {
    format!(
        "- {{id: gate, wait: {{resource: cm, name: web, namespace: NS, for: deleted}}, {more}}}\n"
    )
}

pub fn await_gate(world: &World) {
    eventually(|| {
        let status =
            crate::common::outcome::Outcome::of(&mut world.migrate_command("status -o json"))
                .exits(0)
                .json();
        let mut steps = crate::common::outcome::each(&status["runs"][0]["steps"]);
        steps
            .any(|step| step["id"] == "gate" && step["status"] == "running")
            .then_some(())
            .ok_or(status.to_string())
    });
}

#[test]
fn independent_steps_run_at_the_same_time() {
    let world = World::new();
    world.plan(&(create("a", "") + &create("b", "")));
    // Neither write is passed on until both have been sent.
    let both = Arc::new(Barrier::new(2));
    world.proxy.rule(move |seen| {
        if seen.writes("/configmaps/") {
            both.wait();
        }
        Fate::Pass
    });
    world.migrate("apply plan.yaml --yes -v").exits(0).never_says("trying again");
}

#[test]
fn a_failure_holds_back_dependents_pauses_the_rest_and_says_what_next() {
    let world = web();
    let other = "- {id: other, wait: {resource: secret, name: never, namespace: NS, for: condition=Ready}}\n";
    world.plan(
        &(create("first", "")
            + &gate("needs: [first], timeout: 1s")
            + &create("last", "needs: [gate]")
            + other),
    );
    let failed = world.apply().exits(1).says("paused  other").says("Not started: last.");
    let last_lines: Vec<_> = failed.stderr.lines().rev().take(2).collect();
    assert_eq!(
        last_lines,
        [
            "  To roll back: migrate rollback plan.yaml --lock-namespace NS",
            "  To resume:    migrate apply plan.yaml --lock-namespace NS"
        ]
    );
    assert_eq!(world.find("configmaps/last"), None);

    // The plan is edited, and the same run carries on.
    world.plan(&(create("first", "") + &create("last", "needs: [first]")));
    world.apply().exits(0).says("Resuming run 1");
    world.rollback().exits(0);
    assert_eq!((world.find("configmaps/first"), world.find("configmaps/last")), (None, None));
}

#[test]
fn the_first_signal_pauses_and_the_same_command_carries_on() {
    for name in ["INT", "TERM"] {
        let world = web();
        world.plan(
            &(create("first", "") + &gate("needs: [first]") + &create("last", "needs: [gate]")),
        );
        let apply = world.start("apply plan.yaml --yes");
        await_gate(&world);
        signal(apply.id(), name);
        world.finish(apply).exits(3).says("Run 1 is paused");
        assert_eq!(world.get("leases/eks-migrate")["spec"]["holderIdentity"], Value::Null);

        world.send("DELETE", "configmaps/web", &Value::Null);
        world.apply().exits(0);
        assert!(world.find("configmaps/last").is_some());
    }
}

#[test]
fn the_second_signal_does_not_wait_for_a_write_in_flight() {
    use std::io::{BufRead, BufReader};

    let world = World::new();
    world.plan(&create("a", ""));
    let (sent, arrived) = std::sync::mpsc::channel();
    world.proxy.once(
        |seen| seen.writes("/configmaps/"),
        move || sent.send(()).map(|()| Fate::Hang).unwrap(),
    );
    let mut apply = world.start("apply plan.yaml --yes --request-timeout 10m");
    arrived.recv().unwrap();
    signal(apply.id(), "INT");
    let mut lines = BufReader::new(apply.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("Pausing")));
    signal(apply.id(), "INT");
    assert!(lines.any(|line| line.contains("Stopped at once")));
    world.finish(apply).exits(3);
    world.migrate("status").says("interrupted");
    world.apply().exits(0);
}

#[test]
fn an_irreversible_change_waits_for_its_own_steps_name() {
    let world = World::new();
    world.by_hand("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}");
    world.plan(
        &(create("other", "") + "- {id: drop, delete: {resource: pvc, name: data, namespace: NS}}"),
    );
    world.preview().exits(0).says("undo: irreversible");
    world
        .migrate("apply plan.yaml --yes --allow-irreversible other")
        .exits(3)
        .says("--allow-irreversible drop");
    assert!(
        world.find("persistentvolumeclaims/data").is_some()
            && world.find("configmaps/other").is_some()
    );

    world.migrate("apply plan.yaml --yes --allow-irreversible drop").exits(0);
    assert_eq!(world.find("persistentvolumeclaims/data"), None);
    world.rollback().exits(5).says("rollback.irreversible").says("Saved copies:");
    assert_eq!(
        (world.find("persistentvolumeclaims/data"), world.find("configmaps/other")),
        (None, None)
    );
}

#[test]
fn deleting_a_namespace_a_crd_or_a_job_and_changing_a_stored_version_are_irreversible() {
    let world = World::new();
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}";
    let gadgets = crate::features::objects::GADGETS;
    world.by_hand(&format!("---\n{job}\n---\n{gadgets}\n---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: NS-new}}}}"));
    world.send(
        "POST",
        "/api/v1/namespaces/NS-new/configmaps",
        &json!({"metadata": {"name": "inside"}}),
    );
    let second = "storage: false, schema: {openAPIV3Schema: {type: object}}}, {name: v2, served: true, storage: true";
    for (step, loss) in [
        ("delete: {resource: ns, name: NS-new}".to_owned(), "- configmap/NS-new/inside"),
        ("delete: {resource: crd, name: gadgets.NS.test}".to_owned(), "every object of its kind"),
        ("delete: {resource: job, name: j, namespace: NS}".to_owned(), "run it again"),
        (
            format!("manifest: {{objects: [{}]}}", gadgets.replace("storage: true", second)),
            "the stored one",
        ),
    ] {
        world.plan(&format!("- {{id: a, {step}}}"));
        world.without_changes(|| world.apply().exits(3).says("undo: irreversible").says(loss));
    }
}

#[test]
fn a_change_beyond_the_preview_stops_the_run() {
    let world = web();
    world.plan(&format!(
        "- {{id: a, manifest: {{objects: [{}]}}}}",
        config_map("web", "{color: blue, keep: me}")
    ));
    let other = world.clone();
    world.proxy.once(
        |seen| seen.writes("/leases"),
        move || {
            other.edit("configmaps/web", &json!({"data": {"keep": "theirs"}}));
            Fate::Pass
        },
    );
    world.apply().exits(1).says("configmap/NS/web#data.keep, which the preview did not show");
    assert_eq!(world.get("configmaps/web")["data"], json!({"color": "red", "keep": "theirs"}));
}

#[test]
fn a_value_reverted_during_the_run_stops_it_and_later_drift_is_repaired() {
    let world = web();
    world.plan(
        "- {id: a, patch: {resource: cm, name: web, namespace: NS, merge: {data: {color: blue}}}}",
    );
    let (other, written) = (world.clone(), std::sync::atomic::AtomicBool::new(false));
    let is_read_back = move |seen: &crate::common::proxy::Seen| {
        seen.url.contains("/configmaps/web")
            && written.fetch_or(seen.write.is_some(), std::sync::atomic::Ordering::SeqCst)
    };
    world.proxy.once(is_read_back, move || {
        other.edit("configmaps/web", &json!({"data": {"color": "red"}}));
        Fate::Pass
    });
    world
        .apply()
        .exits(1)
        .says("does not hold the value that was just written; it is set by someone");
    world.apply().exits(0);
    assert_eq!(world.get("configmaps/web")["data"]["color"], "blue");
}

#[test]
fn a_superseded_step_repairs_its_other_fields_without_flapping() {
    let world = web();
    world.plan(
        "- {id: a, patch: {resource: cm, name: web, namespace: NS, merge: {data: {color: blue, size: big}}}}
- {id: b, needs: [a], patch: {resource: cm, name: web, namespace: NS, merge: {data: {color: green}}}}
- {id: c, needs: [b], manifest: {objects: [{apiVersion: v1, kind: Secret, metadata: {name: scaffold, namespace: NS}}]}}
- {id: d, needs: [c], delete: {resource: secret, name: scaffold, namespace: NS}}",
    );
    world.apply().exits(0);
    world.without_changes(|| world.apply().exits(0).says("Nothing to do"));
    world.edit("configmaps/web", &json!({"data": {"size": "small"}}));
    world.apply().exits(0).says("0 to create, 1 to update, 0 to delete").never_says("data.color");
    assert_eq!(
        world.get("configmaps/web")["data"],
        json!({"color": "green", "keep": "me", "size": "big"})
    );
}

#[test]
fn steps_share_one_field_manager_without_erasing_each_other() {
    let world = World::new();
    let plan = |first: &str| {
        let step = |id: &str, data: &str, needs: &str| {
            format!(
                "- {{id: {id}, needs: [{needs}], manifest: {{objects: [{}]}}}}\n",
                config_map("c", data)
            )
        };
        world.plan(&(step("a", first, "") + &step("b", "{b: '2'}", "a")))
    };
    plan("{a: '1', old: x}").apply().exits(0);
    assert_eq!(world.get("configmaps/c")["data"], json!({"a": "1", "b": "2", "old": "x"}));
    world.without_changes(|| world.apply().exits(0));
    plan("{a: '3'}").apply().exits(0);
    assert_eq!(world.get("configmaps/c")["data"], json!({"a": "3", "b": "2"}));
}

#[test]
fn for_each_when_and_target_choose_what_runs() {
    let world = World::new();
    let steps = format!(
        "- {{id: each, forEach: '{{{{ vars.names }}}}', when: \"{{{{ item != 'no' }}}}\", manifest: {{objects: [{}]}}}}\n{}{}",
        config_map("'c-{{ item }}'", "{version: '{{ vars.version }}'}"),
        create("after", "needs: [each]"),
        create("apart", "")
    );
    world.write(
        "plan.yaml",
        &format!("version: 1\nname: test\nvars: {{names: [], version: 1.0}}\nsteps:\n{steps}"),
    );
    world
        .migrate("apply plan.yaml --yes --var names=[a,no] --var version=1.20 --target after")
        .exits(0)
        .says("skipped each[no]");
    assert_eq!(world.get("configmaps/c-a")["data"]["version"], "1.20");
    assert_eq!(
        ["c-no", "after", "apart"].map(|name| world.find(&format!("configmaps/{name}")).is_some()),
        [false, true, false]
    );
}

#[test]
fn expect_holds_apply_to_the_saved_preview() {
    let world = web();
    let service = "{apiVersion: v1, kind: Service, metadata: {name: s, namespace: NS}, spec: {type: NodePort, ports: [{port: 80}]}}";
    world.plan(&format!(
        "- {{id: a, manifest: {{objects: [{}, {service}]}}}}",
        config_map("web", "{color: blue}")
    ));
    world.migrate("plan plan.yaml --out saved.json").exits(0);
    world.edit("configmaps/web", &json!({"data": {"color": "pink"}}));
    world.without_changes(|| {
        world
            .migrate("apply plan.yaml --yes --expect saved.json")
            .exits(1)
            .says("no longer matches")
    });
    world.edit("configmaps/web", &json!({"data": {"color": "red"}}));
    world.migrate("apply plan.yaml --yes --expect saved.json").exits(0);
}

#[test]
fn a_wait_looks_again_when_what_it_follows_has_changed() {
    let world = web();
    let plan = |image: &str| {
        world.plan(&format!(
            "- {{id: roll, manifest: {{objects: [{}]}}}}
- {{id: ready, needs: [roll], timeout: 8s, wait: {{resource: deploy, name: web, namespace: NS, for: rollout}}}}
- {{id: mark, needs: [ready], patch: {{resource: deploy, name: web, namespace: NS, merge: {{metadata: {{labels: {{ok: 'yes'}}}}}}}}}}",
            crate::common::deployment("web", image)
        ))
    };
    plan("web:1").apply().exits(0);
    plan("broken").apply().exits(1).says("timed out waiting for deployment/NS/web");
    plan("web:2").preview().exits(0).says("state.step-edited");
}

#[test]
fn a_conflict_that_lasts_is_told_in_the_servers_words() {
    let world = World::new();
    let conflict = r#"{"kind": "Status", "message": "another team has claimed this name"}"#;
    world.plan(&create("a", "")).proxy.rule(move |seen| {
        let is_creation = seen.method != "GET" && seen.url.contains("/configmaps");
        if is_creation { Fate::Reply(409, conflict) } else { Fate::Pass }
    });
    world.apply().exits(1).says("another team has claimed this name");
}
