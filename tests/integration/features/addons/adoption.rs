//! What a release means for the steps and the plans that come after it.

use std::time::Duration;

use serde_json::{Value, json};

use super::{RELEASE, ROLE, manifest, plain, status, with_addon, writes};
use crate::common::harness::Scenario;
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::snapshot::Snapshot;
use crate::common::{World, on_both_helms};
use crate::features::helm::{chart, release_status};

const ADOPT: &str = "helmAdopt: {release: beacon, namespace: NS, chart: ./chart}";

fn patch(name: &str) -> String {
    format!(
        "patch: {{resource: configmap, name: {name}, namespace: NS, merge: {{data: {{level: warn}}}}}}"
    )
}

fn release_then(step: &str) -> String {
    format!("{RELEASE}- {{id: next, needs: [release], {step}}}")
}

/// Writes `later.yaml`, a plan of its own with this one step.
fn later_plan(world: &World, step: &str) {
    let head = "version: 1\nname: later\ncluster: {eks: lab}";
    world.write("later.yaml", &format!("{head}\nsteps: [{{id: next, {step}}}]"));
}

on_both_helms! {
    fn a_release_and_an_adoption_keep_every_promise(helm) {
        let setup = || {
            let (world, _) = with_addon(helm, json!({"serviceAccountRoleArn": ROLE}));
            chart(&world, &manifest());
            world.eks_plan(&release_then(ADOPT));
            world.always(|world| assert!(status(world).is_null() || release_status(world).is_none()));
            world
        };
        let check = |world: &World| {
            assert_eq!((status(world), release_status(world)), (Value::Null, Some(json!("deployed"))));
            let account = world.get("serviceaccounts/lamp");
            assert_eq!(account["metadata"]["annotations"]["eks.amazonaws.com/role-arn"], ROLE);
            assert!(each(&account["metadata"]["managedFields"]).all(|it| it["manager"] != "eks"));
        };
        Scenario { setup: &setup, check: &check, keeps_uids: true }.prove();
    }
}

#[test]
fn only_the_release_of_their_own_add_on_frees_objects() {
    let (world, _) = plain();
    chart(&world, &manifest());
    let preview = |steps: &str| world.eks_plan(steps).preview();
    let blocked = |steps: &str, code| preview(steps).exits(1).says(code);
    blocked(&format!("{RELEASE}- {{id: next, {ADOPT}}}"), "helm.eks-add-on")
        .says("{addon: beacon}");
    blocked(&release_then(ADOPT).replace("addon: beacon", "addon: other"), "helm.eks-add-on");
    blocked(&release_then(&patch("other")), "gitops.reverted").says("other}`");
    // Nothing says whose this one is, for as long as any add-on is left.
    blocked(&release_then(&patch("settings")), "gitops.reverted");
    world.kubectl(&["label", "configmap/settings", "app.kubernetes.io/name=beacon"]);
    preview(&release_then(&patch("settings"))).exits(0).never_says("gitops.reverted");

    world.proxy.rule(|seen| {
        if seen.url.ends_with("/addons") {
            Fate::AwsRefusal(403, "AccessDeniedException")
        } else {
            Fate::Pass
        }
    });
    blocked(&format!("- {{id: next, {ADOPT}}}"), "eks:ListAddons");
    preview(&format!("- {{id: next, accept: [helm.eks-add-on], {ADOPT}}}")).exits(0);
}

#[test]
fn another_plan_knows_of_the_release_and_has_to_be_rolled_back_first() {
    let (world, _) = plain();
    let before = Snapshot::of(&world);
    chart(&world, &manifest());
    world.apply().exits(0);
    later_plan(&world, "delete: {resource: deployment, name: beacon, namespace: NS}");
    world.migrate("plan later.yaml").exits(0).never_says("gitops.reverted");
    later_plan(&world, ADOPT);
    world.migrate("job later.yaml --namespace NS -o json").exits(0).says("eks:ListAddons");
    world.migrate("apply later.yaml --yes").exits(0).never_says("helm.eks-add-on");

    world.rollback().exits(5).says("it stays released");
    world.migrate("rollback later.yaml --yes").exits(0);
    world.rollback().exits(0);
    before.assert_same(&Snapshot::of(&world), "once undone");
}

#[test]
fn a_run_resumes_while_eks_lets_go_and_an_upgraded_release_is_not_given_back() {
    let (world, addons) = plain();
    chart(&world, &manifest());
    world.eks_plan(&release_then(ADOPT));
    addons.lock().pace = Duration::from_secs(8);
    addons.lock().lag = Duration::ZERO;
    world.proxy.once(|seen| seen.writes("/addons"), || Fate::KillAfter);
    assert_eq!(world.apply().code, None);
    world.apply().exits(0);
    world.helm("upgrade beacon ./chart").exits(0);
    world.rollback().exits(5).says("it stays released");
    assert_eq!(writes(&world), ["DELETE addons/beacon"]);
}

#[test]
fn a_scan_drafts_the_release_and_the_adoption_in_one_plan() {
    let (world, _) = plain();
    chart(&world, &manifest().replace("level: info", "level: {{ .Values.level }} "));
    world.write("chart/values.yaml", "level: error");
    world.write("known.yaml", "beacon: {images: [beacon], chart: ./chart}");
    let scan = |flags| world.migrate(&format!("scan -n NS --known known.yaml {flags}")).exits(0);
    scan("--draft none").says("scan with `--eks NAME`");
    assert!(!world.path("none").exists());

    let before = Snapshot::of(&world);
    world.without_changes(|| scan("--eks lab --draft one")).says("Move the EKS add-on beacon");
    world.migrate("apply one/adopt-beacon.yaml --yes").exits(0).never_says("warning");
    assert_eq!(status(&world), Value::Null);
    assert_eq!(world.get("configmaps/settings")["data"]["level"], "info");
    scan("").says("Helm").never_says("EKS add-on");
    world.migrate("rollback one/adopt-beacon.yaml --yes").exits(0);
    before.assert_same(&Snapshot::of(&world), "once undone");

    world.apply().exits(0);
    scan("--eks lab --draft two").says("no add-on keeps it").never_says("1 EKS add-on");
    world.migrate("plan two/adopt-beacon.yaml").exits(0).never_says("addonRelease");
}
