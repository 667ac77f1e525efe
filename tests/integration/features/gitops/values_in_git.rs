//! The release's values are a file in a real Git repository.

use serde_json::{Value, json};

use super::{FOLDER, Site, agent, on_both_tools, revisions};
use crate::common::World;
use crate::common::harness::Scenario;
use crate::common::snapshot::Snapshot;
use crate::lab::gitops::{GIT_REPOSITORIES, KUSTOMIZATIONS, Tool};

pub const DATA: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {{ toJson .Values.data }}";
pub const VALUES: &str = "--set data.level=warn,data.extra=gone-soon";

fn site(tool: Tool) -> Site {
    let site = Site::released(tool, &[DATA], VALUES);
    site.hand_over("", &site.git_field());
    site
}

on_both_tools! {
    fn keeps_every_promise(tool) {
        let check = |world: &World| {
            let spec = &world.get(&agent(tool))["spec"];
            if tool == Tool::ArgoCd {
                assert_eq!(spec["sources"][0]["helm"]["valueFiles"], json!(["$values/apps/beacon/values.yaml"]));
                assert_eq!(spec["sources"][1]["ref"], "values");
            } else {
                assert_eq!(spec["valuesFrom"], json!([{"kind": "ConfigMap", "name": "beacon-values"}]));
            }
            assert!(!spec.to_string().contains("gone-soon"));
        };
        Scenario { setup: &|| site(tool).committed().running().world, check: &check, keeps_uids: false }.prove();
    }

    fn it_waits_for_the_commit_and_then_what_git_removes_goes(tool) {
        let site = site(tool).running();
        site.without_changes(|| site.apply().exits(3).says("commit the files in apps/beacon").says("/fleet.git"));
        site.without_changes(|| site.apply().exits(3));
        site.commit();
        site.apply().exits(0);
        let manager = if tool == Tool::Flux { "helm-controller" } else { "argocd-controller" };
        assert_eq!(site.owners("configmaps/settings"), [manager]);

        site.push("values.yaml", "  extra: gone-soon\n", "");
        site.await_value("configmaps/settings", "/data", Some(&json!({"level": "warn"})));
        site.without_changes(|| site.apply().exits(0).says("Nothing to do"));
    }

    fn the_file_is_judged_by_what_it_renders_and_is_never_written_again(tool) {
        let site = site(tool).running();
        let before = Snapshot::of(&site);
        site.apply().exits(3);
        let file = format!("{FOLDER}/values.yaml");
        let edited = site.read(&file).replace("warn", "error");
        site.write(&file, &edited);
        site.without_changes(|| site.apply().exits(1).says("blocker[gitops.first-sync]").says(r#""warn" -> "error""#));
        assert_eq!(site.read(&file), edited);

        // As an editor on Windows saves it.
        site.write(&file, "\u{feff}# Ours now.\r\nunused: 1\r\ndata: {extra: gone-soon, level: warn}\r\n");
        site.commit();
        site.apply().exits(0);
        site.assert_rolls_back_to(&before);
    }

    fn a_repository_that_cannot_be_read_stops_it_before_any_write(tool) {
        let site = site(tool);
        let attempt = |git: String| {
            site.hand_over("", &git);
            site.apply().exits(1)
        };
        let field = site.git_field();
        attempt(field.replace(&site.git.url, "http://127.0.0.1:1/fleet.git")).says("cannot read the repository http://127.0.0.1:1");
        attempt(field.replace("fleet.git", "other.git")).says("not found").says("git ls-remote");
        attempt(field.replace("path:", "revision: mian, path:")).says("no branch or tag `mian`");
        attempt(field.replace("http://", "http://me:hunter2@")).says("credentials").never_says("hunter2");
        attempt(field.replace("path: ", "path: ../")).says("not a folder of the repository");
        attempt(field.replace("http://", "file://")).says("not the URL of a Git server");
        assert!(site.audited_writes().is_empty() && !site.path(FOLDER).exists());

        site.write(&format!("{FOLDER}/values.yaml"), "precious: true");
        attempt(field).says("gitops.file-exists");
        assert_eq!(site.read(&format!("{FOLDER}/values.yaml")), "precious: true");
    }
}

#[test]
fn an_upgrade_while_the_commit_is_awaited_is_the_revision_that_rollback_returns_to() {
    let site = site(Tool::Flux).running();
    site.apply().exits(3);
    site.helm("upgrade beacon ./chart --reuse-values").exits(0);
    let before = Snapshot::of(&site);
    site.commit();
    site.apply().exits(0);
    site.assert_rolls_back_to(&before);
    assert_eq!(revisions(&site), ["superseded", "deployed"]);
}

#[test]
fn a_helm_release_from_git_does_nothing_until_its_values_are_checked() {
    let long = "--same-as-before ".repeat(9).replace(' ', "_");
    let site =
        Site::released(Tool::Flux, &[DATA], &format!("--set data.flags={long}warn")).running();
    let before = Snapshot::of(&site);
    site.hand_over("", &format!("{}, create: false, writeTo: app.yaml", site.git_field()));
    site.apply().exits(3);
    let file = format!("{FOLDER}/values.yaml");
    site.write(&file, &site.read(&file).replace("warn", "slip"));
    site.commit();
    site.kubectl(&["apply", "-f", "app.yaml"]);
    let kustomization = format!("{}/beacon-values", KUSTOMIZATIONS.url("NS"));
    site.await_value(&kustomization, "/status/observedGeneration", Some(&json!(1)));
    site.apply().exits(1).says("blocker[gitops.first-sync]").says(r#"_warn" -> ..."#);
    assert_eq!(revisions(&site), ["deployed"]);

    site.push("values.yaml", "slip", "warn");
    site.edit(&site.agent(), &json!({"spec": {"values": {"data": {"more": "1"}}}}));
    site.apply().exits(1).says("blocker[gitops.unpredictable]").says("its `values` differs");
    site.edit(&site.agent(), &json!({"spec": {"values": null}}));
    site.apply().exits(0).says("warning[flux.commit-resumed]");
    assert_eq!(site.get("configmaps/settings")["data"]["flags"], format!("{long}warn"));
    assert_eq!(revisions(&site), ["superseded", "deployed"]);
    assert!(!site.read("app.yaml").contains("suspend"));

    site.edit(&site.agent(), &json!({"spec": {"suspend": true}}));
    site.apply().exits(0).says("commits do not reach the cluster");
    site.kubectl(&["delete", "-f", "app.yaml"]);
    site.assert_rolls_back_to(&before);
}

#[test]
fn a_folder_with_more_files_takes_no_more_requests() {
    let site = site(Tool::Flux).committed();
    let requests = || {
        let before = site.git.requests();
        site.preview().exits(0);
        site.git.requests() - before
    };
    let few = requests();
    for n in 0..20 {
        site.write(&format!("{FOLDER}/{n}.md"), &n.to_string());
    }
    site.commit();
    assert_eq!(requests(), few);
}

#[test]
fn flux_uses_a_source_that_it_has_and_waits_until_that_has_the_commit() {
    let site = site(Tool::Flux).running();
    let sources = GIT_REPOSITORIES.url("NS");
    let spec = json!({"url": site.git.url, "ref": {"branch": "main"}, "interval": "1h"});
    let source = json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": {"name": "fleet"}, "spec": spec});
    site.send("POST", &sources, &source);
    site.await_value(&format!("{sources}/fleet"), "/status/observedGeneration", Some(&json!(1)));
    site.apply().exits(3);
    site.commit();
    site.hand_over("timeout: 2s", &site.git_field()).apply().exits(1).says("to fetch the commit");
    assert_eq!(revisions(&site), ["deployed"]);

    site.edit(
        &format!("{sources}/fleet"),
        &json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": "now"}}}),
    );
    site.hand_over("", &site.git_field()).apply().exits(0);
    let kustomization = site.get(&format!("{}/beacon-values", KUSTOMIZATIONS.url("NS")));
    assert_eq!(kustomization["spec"]["sourceRef"]["name"], "fleet");
    site.rollback().exits(0);
    assert_eq!(site.get(&sources)["items"].as_array().unwrap().len(), 1);
}

#[test]
fn an_equivalent_application_is_accepted_and_one_that_renders_otherwise_is_not() {
    let site = site(Tool::ArgoCd).running();
    let before = Snapshot::of(&site);
    site.hand_over("", "create: false, writeTo: app.yaml").apply().exits(3);
    site.git.commit("common.yaml", "data: {level: error}");
    site.git.run(&["tag", "v1"]);

    // As an ApplicationSet's template might have it: it applies client-side, and layers its values.
    let helm = json!({"valueFiles": ["$fleet/common.yaml"], "values": "data: {extra: gone-soon}"});
    let sources = |helm: &Value| {
        json!([
            {"repoURL": site.repo, "chart": "beacon", "targetRevision": "1.0.0", "helm": helm},
            {"repoURL": site.git.url, "targetRevision": "v1", "ref": "fleet"},
        ])
    };
    let destination = json!({"server": "https://kubernetes.default.svc", "namespace": "NS"});
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "argocd-cm", "uid": site.uid("configmaps/argocd-cm"), "controller": true});
    site.send(
        "POST",
        site.agent().trim_end_matches("/beacon"),
        &json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": "beacon", "ownerReferences": [owner]},
            "spec": {"project": "default", "destination": destination, "sources": sources(&helm)},
        }),
    );
    site.without_changes(|| {
        site.apply().exits(1).says("blocker[gitops.first-sync]").says(r#""warn" -> "error""#)
    });

    let with = |field: &str, value: Value| {
        let mut helm = helm.clone();
        helm[field] = value;
        site.edit(&site.agent(), &json!({"spec": {"sources": sources(&helm)}}));
    };
    with("kubeVersion", json!("1.20.0"));
    site.without_changes(|| {
        site.apply().exits(1).says("blocker[gitops.unpredictable]").says("kubeVersion")
    });
    with("parameters", json!([{"name": "data.level", "value": "warn"}]));
    site.apply().exits(0).says("wherever it comes from");
    assert_eq!(revisions(&site), [""; 0]);
    site.send("DELETE", &site.agent(), &Value::Null);
    site.assert_rolls_back_to(&before);
}
