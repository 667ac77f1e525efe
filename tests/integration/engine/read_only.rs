//! `plan --read-only`, with Kubernetes' own `view` role.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::{Helm, World, making, rights};
use crate::features::helm::{adopt, beacon};
use crate::features::objects::web;
use crate::lab::bucket::Server;

const PREVIEW: &str = "plan plan.yaml --read-only";

/// Runs `work`, and asserts that it has only read, and has left the Lease and the key alone.
fn only_reading(world: &World, work: impl FnOnce()) {
    let others = Arc::new(Mutex::new(Vec::new()));
    let seen_others = others.clone();
    world.proxy.rule(move |seen| {
        if seen.method != "GET"
            || seen.url.contains("/leases/")
            || seen.url.contains("eks-migrate-key")
        {
            seen_others.lock().unwrap().push(format!("{} {}", seen.method, seen.url));
        }
        Fate::Pass
    });
    work();
    assert_eq!(*others.lock().unwrap(), [""; 0]);
}

#[test]
fn it_shows_the_changes_and_marks_what_it_could_not_read() {
    let world = web();
    world.send("POST", "secrets", &json!({"metadata": {"name": "key"}}));
    world.plan(
        "- {id: color, patch: {resource: cm, name: web, namespace: NS, merge: {data: {color: blue}}}}
- {id: roll, needs: [color], configRollout: {namespace: NS, workloads: [deployment/web]}}
- {id: rotate, patch: {resource: secret, name: key, namespace: NS, merge: {data: {key: bmV3}}}}",
    );
    rights::become_viewer(&world);
    world.preview().exits(1);
    only_reading(&world, || {
        world
            .migrate(PREVIEW)
            .exits(0)
            .says("is read-only")
            .says("blue")
            .says("1 workload to restart")
            .says("may not read secrets");
        let preview = world.migrate(&format!("{PREVIEW} -o json")).exits(0).json();
        assert!(preview["steps"][0]["actions"][0]["unverified"].is_string(), "{preview}");
        let rotate = each(&preview["steps"]).find(|step| step["id"] == "rotate").unwrap();
        let findings =
            Vec::from_iter(each(&rotate["findings"]).map(|it| [&it["code"], &it["severity"]]));
        assert_eq!(
            json!(findings),
            json!([["object.missing", "unverified"], ["preview.unverified", "unverified"]])
        );
    });
}

#[test]
fn a_setting_that_an_adoption_would_lose_still_blocks() {
    let world = beacon(Helm::V4);
    rights::become_viewer(&world);
    only_reading(&world, || {
        world
            .migrate(PREVIEW)
            .exits(0)
            .says("install release/NS/beacon")
            .says("may exist")
            .never_says("helm.setting-lost");
        adopt(&world, "", "values: {logLevel: warn}");
        world
            .migrate(PREVIEW)
            .exits(1)
            .says("blocker[helm.setting-lost")
            .says("configmap/NS/beacon#data.logLevel");
    });
}

#[test]
fn it_reads_a_paused_run_from_the_bucket_without_the_key() {
    let world = World::new();
    let bucket = world.bucket(Server::Moto);
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: key, namespace: NS}, data: {a: c2VjcmV0}}";
    world.plan(&format!(
        "- {{id: make, manifest: {{objects: [{secret}]}}}}
- {{id: save, needs: [make], backup: {{resources: [secrets], namespace: NS}}}}
- {{id: gate, needs: [save], approval: {{}}}}
- {{id: check, needs: [gate], verifyBackup: {{backup: save}}}}
{}",
        making("a", "1", "needs: [check]")
    ));
    world.runner(&bucket).apply().exits(3);
    rights::become_viewer(&world);
    only_reading(&world, || {
        world
            .runner(&bucket)
            .migrate(PREVIEW)
            .exits(0)
            .says("This resumes run 1")
            .says("secret/NS/key may exist already")
            .says("only the key could tell")
            .never_says("state.step-edited");
    });
}

#[test]
fn it_invents_no_change_and_hides_no_edit() {
    let world = World::new();
    let container = "{name: c, image: i, env: [{name: E, value: ''}], resources: {requests: {cpu: 0.5, memory: 1024Mi}}}";
    let workload = format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: d, namespace: NS}}, spec: {{selector: {{matchLabels: {{a: b}}}}, template: {{metadata: {{labels: {{a: b}}}}, spec: {{hostNetwork: false, containers: [{container}]}}}}}}}}"
    );
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r, namespace: NS}, rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}";
    let steps = format!("- {{id: all, manifest: {{objects: [{workload}, {role}]}}}}");
    world.plan(&steps).apply().exits(0);
    rights::become_viewer(&world);
    let preview =
        |steps: &str| world.plan(steps).migrate(&format!("{PREVIEW} --detailed-exitcode"));
    preview(&steps).exits(0).says("may not read roles");
    preview(&steps.replace("[get]", "[delete]"))
        .exits(2)
        .says("~ role/NS/r")
        .never_says("restarts its pods");
    preview(&steps.replace("0.5", "0.6")).exits(2).says("restarts its pods").never_says("memory");
    preview(&making("a", "1", "").replace("namespace: NS", "namespace: NS-none"))
        .exits(1)
        .says("blocker[object.missing]");
}

#[test]
fn it_never_passes_for_a_full_preview() {
    let world = World::new();
    world.plan(&making("a", "1", "")).migrate(&format!("{PREVIEW} --out seen.json")).exits(0);
    let expect = || {
        world.without_changes(|| world.migrate("apply plan.yaml --yes --expect seen.json").exits(1))
    };
    expect().says("is read-only");
    let saved = std::fs::read_to_string(world.path("seen.json")).unwrap();
    world.write("seen.json", &saved.replace("\"readOnly\": true", "\"readOnly\": false"));
    expect().says("no longer matches");
}
