//! Flux has to find the release that is there, and must never uninstall it.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::argocd::{FRAGILE_HOOK, GENERATED};
use super::{SETTINGS, Site, revisions};
use crate::common::snapshot::Snapshot;
use crate::common::{Helm, World, deployment};
use crate::lab::gitops::{HELM_CHARTS, HELM_RELEASES, HELM_REPOSITORIES, Tool};

#[test]
fn from_a_namespace_and_name_of_its_own_it_upgrades_the_same_release() {
    let site = Site::released(Tool::Flux, &[SETTINGS, GENERATED], "--set level=warn");
    let home = World::new();
    home.keep(Tool::Flux.start(&home.cluster, &home.name));
    site.edit("configmaps/settings", &json!({"data": {"extra": "mine"}}));
    let (before, login) = (Snapshot::of(&site), site.get("secrets/login"));
    site.plan(&format!(
        "- {{id: h, fluxHandover: {{release: beacon, namespace: NS, name: shop, fluxNamespace: {}, repo: '{}/charts', plainHttp: true}}}}",
        home.name,
        site.repo.replace("http://", "oci://"),
    ));
    site.apply().exits(0).says("gitops.live-only");
    assert_eq!(
        (revisions(&site), revisions(&home)),
        (vec![json!("superseded"), json!("deployed")], vec![])
    );
    assert_eq!(site.get("configmaps/settings")["data"], json!({"level": "warn", "extra": "mine"}));
    assert_eq!(site.get("secrets/login")["data"], login["data"]);
    assert_eq!(site.uid("secrets/login"), login["metadata"]["uid"]);
    home.get(&format!("{}/NS-shop", HELM_CHARTS.url("NS")));

    site.assert_rolls_back_to(&before);
    for kind in [HELM_CHARTS, HELM_RELEASES, HELM_REPOSITORIES] {
        assert_eq!(home.get(&kind.url("NS"))["items"], json!([]));
    }
}

#[test]
fn a_failed_upgrade_uninstalls_nothing_and_can_be_tried_again() {
    let site = Site::released(Tool::Flux, &[SETTINGS, FRAGILE_HOOK], "").running();
    let before = Snapshot::of(&site);
    site.apply().exits(1).says("Flux has given up").says("--step hand-over");
    assert_eq!(revisions(&site), ["deployed", "failed"]);
    site.migrate("rollback plan.yaml --yes --step hand-over").exits(0);
    before.assert_same(&Snapshot::of(&site), "after rollback");

    site.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "NS-new"}}));
    site.apply().exits(0);
    assert_eq!(revisions(&site), ["superseded", "deployed"]);
}

#[test]
fn an_object_that_the_upgrade_deletes_blocks_and_is_brought_back() {
    let once = "{{ if .Release.IsInstall }}\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: once}\ndata: {a: b}\n{{ end }}";
    let site = Site::released(Tool::Flux, &[SETTINGS, once], "").running();
    site.apply().exits(1).says("blocker[gitops.left-out]").says("would be deleted");
    site.hand_over("accept: [gitops.left-out]", "").apply().exits(0);
    assert_eq!(site.find("configmaps/once"), None);
    site.rollback().exits(0);
    assert_eq!(site.get("configmaps/once")["data"], json!({"a": "b"}));
}

#[test]
fn a_field_that_only_the_stored_manifest_of_helm_3_has_blocks_and_comes_back() {
    let world = World::with_helm(Helm::V3);
    world.write("add.sh", "#!/bin/sh\nsed 's/^data: {/data: {added: later, /'\n");
    std::fs::set_permissions(world.path("add.sh"), Permissions::from_mode(0o755)).unwrap();
    let site = Site::new(Tool::Flux, Site::release(world, &[SETTINGS], "--post-renderer ./add.sh"))
        .running();
    let before = Snapshot::of(&site);
    site.hand_over("", "")
        .apply()
        .exits(1)
        .says("blocker[gitops.first-sync]")
        .says(r#""later" -> (none)"#);
    site.hand_over("accept: [gitops.first-sync]", "").apply().exits(0);
    assert_eq!(site.get("configmaps/settings")["data"], json!({"level": "info"}));
    site.assert_rolls_back_to(&before);
}

#[test]
fn the_chart_is_rendered_as_the_revision_that_flux_will_make() {
    let web = deployment("settings", "a")
        .replace(r#""value":"live""#, r#""value":"{{ $.Release.Revision }}""#);
    let site = Site::released(Tool::Flux, &[SETTINGS, &web], "");
    site.preview()
        .exits(1)
        .says("blocker[gitops.first-sync]")
        .says(r#""1" -> "2", which restarts its pods"#);
    site.helm("upgrade beacon ./chart").exits(0);
    site.preview().exits(1).says(r#""2" -> "3""#);
}

#[test]
fn a_flux_that_acts_as_a_default_account_needs_to_be_given_one() {
    let site = Site::released(Tool::Flux, &[SETTINGS], "");
    let mut controller: Value = serde_json::from_str(&deployment("flux", "a")).unwrap();
    controller["metadata"]["labels"] = json!({"app.kubernetes.io/component": "helm-controller"});
    controller["spec"]["replicas"] = 0.into();
    controller["spec"]["template"]["spec"]["containers"][0]["args"] =
        json!(["--watch-all-namespaces=false", "--default-service-account=default"]);
    site.send("POST", "deployments", &controller);
    site.preview().exits(1).says("blocker[flux.service-account]").says("serviceAccountName");
    site.hand_over("", "serviceAccountName: deployer").preview().exits(1).says("does not exist");
    site.send("POST", "serviceaccounts", &json!({"metadata": {"name": "deployer"}}));
    site.migrate("plan plan.yaml -v").exits(0).says("spec.serviceAccountName");
}
