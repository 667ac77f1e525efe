//! The first sync: asked for, told from others, and verified.

use serde_json::{Value, json};

use super::{SETTINGS, Site, revisions};
use crate::common::snapshot::Snapshot;
use crate::common::workload;
use crate::lab::eventually;
use crate::lab::gitops::{PROJECTS, Tool};

pub const CASCADE: &str = "resources-finalizer.argocd.argoproj.io";

/// Fails for as long as the namespace `NS-new` does not exist.
pub const FRAGILE_HOOK: &str = "apiVersion: v1\nkind: ConfigMap\n\
    metadata: {name: hook, namespace: NS-new, annotations: {helm.sh/hook: pre-upgrade}}";

/// Makes up a password, unless it can look the present one up.
pub const GENERATED: &str = r#"apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  {{- $live := lookup "v1" "Secret" .Release.Namespace "login" }}
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $live }}"#;

fn argocd(templates: &[&str], flags: &str) -> Site {
    Site::released(Tool::ArgoCd, templates, flags)
}

#[test]
fn a_failed_sync_keeps_the_release_and_is_asked_for_again() {
    let site = argocd(&[SETTINGS, FRAGILE_HOOK], "").running();
    site.apply().exits(1).says("gitops.hook-runs").says("the sync failed");
    assert_eq!(revisions(&site), ["deployed"]);
    assert_eq!(site.get(&site.agent())["spec"]["syncPolicy"]["automated"], Value::Null);

    site.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "NS-new"}}));
    site.apply().exits(0);
    assert_eq!(revisions(&site), [""; 0]);
}

#[test]
fn the_result_of_another_sync_does_not_count() {
    let site = argocd(&[SETTINGS], "");
    site.hand_over("", "create: false, writeTo: app.yaml").apply().exits(3);
    site.kubectl(&["create", "-f", "app.yaml"]);
    let spec = site.get(&site.agent())["spec"].take();
    let compared = json!({"source": spec["source"], "destination": spec["destination"]});
    let operation = json!({"initiatedBy": {"username": "someone"}, "sync": {}});
    let result =
        json!({"phase": "Succeeded", "operation": operation, "startedAt": "2020-01-01T00:00:00Z"});
    let status =
        json!({"sync": {"status": "Synced", "comparedTo": compared}, "operationState": result});
    site.edit(&site.agent(), &json!({"status": status}));

    let apply = site.start("apply plan.yaml --yes");
    eventually(|| site.get(&site.agent()).get("operation").map(drop).ok_or("no request".into()));
    assert_eq!(revisions(&site), ["deployed"]);
    site.start_controller();
    site.finish(apply).exits(0);
    assert_eq!(revisions(&site), [""; 0]);
}

#[test]
fn a_success_that_left_an_object_untracked_is_not_believed() {
    let site = argocd(&[SETTINGS], "");
    let apply = site.start("apply plan.yaml --yes");
    let app = eventually(|| {
        site.find(&site.agent())
            .filter(|app| app["operation"].is_object())
            .ok_or("no request".into())
    });
    let compared =
        json!({"source": app["spec"]["source"], "destination": app["spec"]["destination"]});
    let result = json!({"phase": "Succeeded", "operation": app["operation"], "startedAt": "2020-01-01T00:00:00Z"});
    let status =
        json!({"sync": {"status": "Synced", "comparedTo": compared}, "operationState": result});
    site.edit(&site.agent(), &json!({"operation": null, "status": status}));
    site.finish(apply).exits(1).says("gitops.not-taken-over");
    assert_eq!(revisions(&site), ["deployed"]);
}

#[test]
fn a_daemon_set_that_stays_progressing_is_no_obstacle() {
    let agents = workload("DaemonSet", "agent", "broken").replace(r#""replicas":2,"#, "");
    let site = argocd(&[&agents], "").running();
    site.hand_over("", "selfHeal: true, syncWave: -5").apply().exits(0);
    let app = site.get(&site.agent());
    assert_eq!(app["status"]["health"]["status"], "Progressing");
    assert_eq!(app["metadata"]["annotations"]["argocd.argoproj.io/sync-wave"], "-5");
    assert_eq!(app["spec"]["syncPolicy"]["automated"], json!({"prune": false, "selfHeal": true}));
}

#[test]
fn a_generated_secret_blocks_until_it_is_ignored_and_then_keeps_its_value() {
    let site = argocd(&[GENERATED], "").running();
    let password = || site.get("secrets/login")["data"]["password"].as_str().unwrap().to_owned();
    let (before, original) = (Snapshot::of(&site), password());
    site.preview()
        .exits(1)
        .says("blocker[gitops.random-value]")
        .says("secret/NS/login#data.password")
        .says("gitops.renders-otherwise")
        .never_says(&original);
    site.hand_over(
        "",
        "ignoreDifferences: [{kind: Secret, name: login, jsonPointers: [/data/password]}]",
    );
    site.apply().exits(0).never_says(&original);
    assert_eq!(password(), original);
    site.assert_rolls_back_to(&before);
}

#[test]
fn fields_that_kubectl_set_survive_and_its_annotation_comes_back() {
    let site = argocd(&[SETTINGS], "").running();
    site.by_hand(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {extra: mine}}",
    );
    let before = Snapshot::of(&site);
    site.apply().exits(0).says("what kubectl set").says("gitops.live-only");
    assert_eq!(site.get("configmaps/settings")["data"], json!({"level": "info", "extra": "mine"}));
    site.assert_rolls_back_to(&before);
}

#[test]
fn the_repository_is_appended_to_the_project_and_a_null_value_survives() {
    let site = argocd(&[SETTINGS], "--set level=null").running();
    let project = format!("{}/default", PROJECTS.url("NS"));
    let allowed = || site.get(&project)["spec"]["sourceRepos"].take();
    // Argo CD does not overlook the slash.
    let near_miss = format!("{}/", site.repo);
    site.edit(&project, &json!({"spec": {"sourceRepos": [near_miss]}}));
    site.preview().exits(1).says("argocd.project").says("allowRepo: true");

    site.hand_over("", "allowRepo: true").apply().exits(0);
    assert_eq!(allowed(), json!([near_miss, site.repo]));
    assert_eq!(site.get(&site.agent())["spec"]["source"]["helm"]["values"], "level: null\n");
    site.rollback().exits(0);
    assert_eq!(allowed(), json!([near_miss]));
}

#[test]
fn an_accepted_difference_is_made_and_taken_back() {
    let site = argocd(&[SETTINGS], "").running();
    site.edit("configmaps/settings", &json!({"data": {"level": "debug"}}));
    let before = Snapshot::of(&site);
    site.apply().exits(1).says("blocker[gitops.first-sync]").says(r#""debug" -> "info""#);
    site.hand_over("accept: [gitops.first-sync]", "").apply().exits(0);
    assert_eq!(site.get("configmaps/settings")["data"]["level"], "info");
    site.assert_rolls_back_to(&before);
}

#[test]
fn under_label_tracking_a_namesake_elsewhere_blocks_and_a_rewritten_label_too() {
    let labelled = SETTINGS
        .replace("{name: settings}", "{name: settings, labels: {app.kubernetes.io/instance: NS}}");
    let site = argocd(&[&labelled], "");
    site.edit(
        "configmaps/argocd-cm",
        &json!({"data": {"application.resourceTrackingMethod": "label"}}),
    );
    site.hand_over("", "application: NS-other").preview().exits(1).says("argocd.label-rewritten");

    site.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "NS-new"}}));
    let (elsewhere, labels) =
        ("/api/v1/namespaces/NS-new/configmaps", json!({"app.kubernetes.io/instance": "NS"}));
    site.send("POST", elsewhere, &json!({"metadata": {"name": "cache", "labels": labels}}));
    site.hand_over("", "application: NS");
    site.preview().exits(1).says("blocker[argocd.collision]").says("configmap/NS-new/cache");

    site.send("DELETE", &format!("{elsewhere}/cache"), &Value::Null);
    // Other tests add and remove kinds meanwhile, and one that cannot be searched would block.
    site.hand_over("accept: ['argocd.collision:application/NS/NS']", "application: NS");
    site.running().apply().exits(0);
}

#[test]
fn a_rollback_does_not_run_the_uninstall_hooks_that_a_plain_delete_runs() {
    let hook = "{apiVersion: v1, kind: ConfigMap, metadata: {name: cleanup, annotations: {helm.sh/hook: pre-delete}}}";
    let site = argocd(&[SETTINGS, hook], "").running();
    let before = Snapshot::of(&site);
    site.apply().exits(0).says("warning[argocd.delete-hook]").says("ConfigMap cleanup");
    eventually(|| {
        site.get(&site.agent())["metadata"].get("finalizers").map(drop).ok_or("no finalizer".into())
    });
    let parent = |id: Value| {
        site.edit(
            &site.agent(),
            &json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": id}}}),
        )
    };
    parent("root".into()).rollback().exits(5).says("uninstall hooks").says("skip-reconcile");
    parent(Value::Null);
    site.assert_rolls_back_to(&before);
}

#[test]
fn the_managed_argo_cd_of_eks_needs_the_arn_as_its_destination() {
    let site = argocd(&[SETTINGS], "");
    site.send("DELETE", "configmaps/argocd-cm", &Value::Null);
    site.preview().exits(1).says("blocker[argocd.destination]").says("ARN");

    let arn = "arn:aws:eks:eu-west-1:111122223333:cluster/prod";
    let metadata = json!({"name": "prod", "labels": {"argocd.argoproj.io/secret-type": "cluster"}});
    site.send(
        "POST",
        "secrets",
        &json!({"metadata": metadata, "stringData": {"name": "in-cluster", "server": arn}}),
    );
    site.hand_over("", &format!("destination: {{server: '{arn}'}}"))
        .preview()
        .exits(1)
        .says("cluster.eks");
    // `aws eks update-kubeconfig` names the context so.
    site.write(
        "kubeconfig",
        &site.read("kubeconfig").replace(&format!("\"{}\"", site.name), &format!("\"{arn}\"")),
    );
    site.migrate("plan plan.yaml -v").exits(0).says(arn).never_says("warning[");
}
