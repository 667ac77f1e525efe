//! What the preview finds, with no controller running.

use serde_json::json;

use super::{SETTINGS, Site, on_both_tools};
use crate::common::proxy::Fate;
use crate::common::{Helm, World};
use crate::features::helm::loss::findings;
use crate::lab::gitops::{PROJECTS, Tool};
use crate::lab::registry;

on_both_tools! {
    fn what_is_missing_or_in_the_way_is_named(tool) {
        let site = Site::released(tool, &[SETTINGS], "");
        assert_eq!(findings(&site), [""; 0]);

        site.hand_over("", "version: 9.9.9");
        assert_eq!(findings(&site), ["blocker gitops.chart-unavailable release/NS/beacon"]);
        site.plan(&format!("- {{id: h, {}}}", site.step("")));
        assert_eq!(findings(&site), ["blocker gitops.no-repo release/NS/beacon"]);
        site.plan(&format!("- {{id: h, {}}}", site.step("repo: 'https://me:hunter2@127.0.0.1'")));
        site.preview().exits(1).says("credentials").never_says("hunter2");
        site.hand_over("", "create: false").preview().exits(1).says("add `writeTo: FILE`");

        site.hand_over("", "writeTo: mine.yaml").write("mine.yaml", "precious: true");
        site.apply().exits(1).says("gitops.file-exists");
        assert_eq!(std::fs::read_to_string(site.path("mine.yaml")).unwrap(), "precious: true");

        let labels = json!({"kustomize.toolkit.fluxcd.io/name": "apps"});
        site.hand_over("", "").edit("configmaps/settings", &json!({"metadata": {"labels": labels}}));
        site.preview().exits(1).says("blocker[gitops.already-managed]");

        site.helm("uninstall beacon").exits(0);
        assert_eq!(findings(&site), ["blocker object.missing release/NS/beacon"]);
    }
}

#[test]
fn install_hooks_run_again_under_argo_cd_alone() {
    let hook = |kind: &str, rest: &str| {
        format!(
            "{{apiVersion: v1, kind: {kind}, metadata: {{name: setup, annotations: {{helm.sh/hook: pre-install}}}}, {rest}}}"
        )
    };
    let hooks = [
        hook("Secret", "stringData: {a: b}"),
        hook(
            "PersistentVolumeClaim",
            "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}",
        ),
        hook("Pod", "spec: {restartPolicy: Never, containers: [{name: a, image: a}]}"),
    ];
    let site = Site::released(Tool::ArgoCd, &[SETTINGS, &hooks[0]], "");
    site.write("chart/templates/more.yaml", &hooks[1..].join("\n---\n")).by_hand(&hooks[1]);
    let site = Site::new(Tool::Flux, site.world);
    assert_eq!(findings(site.hand_over("", "")), [""; 0]);
    assert_eq!(
        findings(Site { tool: Tool::ArgoCd, ..site }.hand_over("", "")),
        [
            "blocker gitops.hook-replaces:hook-objects persistentvolumeclaim/NS/setup",
            "blocker gitops.hook-replaces:hook-objects secret/NS/setup",
            "warning gitops.hook-runs pod/NS/setup",
        ]
    );
}

#[test]
fn the_project_must_allow_the_repository_the_namespace_and_each_kind() {
    let role =
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS}}";
    let site = Site::released(Tool::ArgoCd, &[SETTINGS, role], "");
    let spec = json!({
        "sourceRepos": ["*", format!("!{}", site.repo)],
        "destinations": [{"server": "*", "namespace": "team-*"}],
        "clusterResourceWhitelist": null,
        "namespaceResourceBlacklist": [{"group": "", "kind": "Config*"}],
    });
    site.edit(&format!("{}/default", PROJECTS.url("NS")), &json!({"spec": spec}));
    let refusals =
        ["clusterResourceWhitelist", "destinations", "namespaceResourceBlacklist", "sourceRepos"];
    assert_eq!(
        findings(site.hand_over("", "allowRepo: true")),
        refusals.map(|field| format!("blocker argocd.project appproject/NS/default#spec.{field}"))
    );
    assert_eq!(
        findings(site.hand_over("", "project: other")),
        ["blocker object.missing appproject/NS/other"]
    );
}

#[test]
fn settings_that_change_how_argo_cd_syncs_are_read() {
    let replaced = SETTINGS.replace(
        "{name: settings}",
        "{name: settings, annotations: {argocd.argoproj.io/sync-options: Replace=true}}",
    );
    let site = Site::released(Tool::ArgoCd, &[&replaced], "");
    let settings = json!({"application.resourceTrackingMethod": null, "resource.exclusions": "- {apiGroups: [''], kinds: [ConfigMap]}"});
    site.edit("configmaps/argocd-cm", &json!({"data": settings}));
    let mut found = findings(site.hand_over("", "application: NS"));
    // Other tests add and remove kinds meanwhile, and one that cannot be searched is reported.
    found.retain(|line| line != "blocker argocd.collision application/NS/NS");
    assert_eq!(
        found,
        [
            "blocker argocd.excluded configmap/NS/settings",
            "blocker argocd.sync-option configmap/NS/settings",
            "warning argocd.tracking-unknown application/NS/NS",
        ]
    );
}

#[test]
fn a_project_inherits_from_global_projects_and_from_repositories_that_are_scoped_to_it() {
    let site = Site::released(Tool::ArgoCd, &[SETTINGS], "");
    let projects = PROJECTS.url("NS");
    let metadata = json!({"name": "team", "labels": {"tier": "team"}});
    site.send("POST", &projects, &json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata, "spec": {}}));
    site.edit(&format!("{projects}/default"), &json!({"spec": {"sourceRepos": []}}));
    assert_eq!(findings(site.hand_over("", "project: team")).len(), 2);

    let global = "- {projectName: default, labelSelector: {matchLabels: {tier: team}}}";
    site.edit("configmaps/argocd-cm", &json!({"data": {"globalProjects": global}}));
    assert_eq!(findings(&site), ["blocker argocd.project appproject/NS/team#spec.sourceRepos"]);
    let metadata =
        json!({"name": "charts", "labels": {"argocd.argoproj.io/secret-type": "repository"}});
    site.send(
        "POST",
        "secrets",
        &json!({"metadata": metadata, "stringData": {"url": site.repo, "project": "team"}}),
    );
    assert_eq!(findings(&site), [""; 0]);
}

#[test]
fn a_chart_is_told_the_version_as_argo_cd_tells_it() {
    let gated = SETTINGS.replace(
        ".Values.level | default \"info\"",
        r#"semverCompare ">=1.20.0" .Capabilities.KubeVersion.Version"#,
    );
    let site = Site::released(Tool::ArgoCd, &[&gated], "");
    // With the suffix of EKS, Helm took the version for a pre-release.
    site.edit("configmaps/settings", &json!({"data": {"level": "false"}}));
    let version = r#"{"major": "1", "minor": "34", "gitVersion": "v1.34.3-eks-113cf36"}"#;
    site.proxy.rule(move |seen| {
        if seen.url.starts_with("/version") { Fate::Reply(200, version) } else { Fate::Pass }
    });
    site.preview().exits(1).says("blocker[gitops.first-sync]").says(r#""false" -> "true""#);
}

#[test]
fn with_an_unknown_tracking_method_the_label_is_checked_too() {
    let labelled = SETTINGS.replace(
        "{name: settings}",
        "{name: settings, labels: {app.kubernetes.io/instance: other}}",
    );
    let site = Site::released(Tool::ArgoCd, &[&labelled], "");
    site.edit(
        "configmaps/argocd-cm",
        &json!({"data": {"application.resourceTrackingMethod": null}}),
    );
    site.preview().exits(1).says("blocker[argocd.label-rewritten]").says("may change its label");
}

#[test]
fn a_private_repository_is_read_with_the_login_from_helm_repo_add() {
    for helm in [Helm::V3, Helm::V4] {
        let mut site =
            Site::new(Tool::Flux, Site::release(World::with_helm(helm), &[SETTINGS], ""));
        let archive = std::fs::read(site.path("beacon-1.0.0.tgz")).unwrap();
        site.repo =
            registry::publish_privately("beacon", &[("1.0.0", "", archive)], Some("me:hunter2"));
        site.hand_over("", "")
            .preview()
            .exits(1)
            .says("gitops.chart-unavailable")
            .says("helm repo add");
        site.helm(&format!("repo add private {}/ --username me --password hunter2", site.repo))
            .exits(0);
        assert_eq!(findings(&site), [""; 0]);
    }
}
