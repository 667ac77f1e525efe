//! What the preview finds, with no controller running.

use serde_json::json;

use super::{SETTINGS, Site, on_both_tools};
use crate::features::helm::loss::findings;
use crate::lab::gitops::{PROJECTS, Tool};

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
            "blocker gitops.hook-replaces persistentvolumeclaim/NS/setup",
            "blocker gitops.hook-replaces secret/NS/setup",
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
