//! The preview covers all that Helm will write, however the chart or the cluster is laid out.

use serde_json::{Value, json};

use super::loss::{edit_template, findings};
use super::{adopt, beacon, chart};
use crate::common::snapshot::Snapshot;
use crate::common::{Helm, World, config_map, on_both_helms};

on_both_helms! {
    fn a_subchart_that_is_named_crds_is_previewed_like_any_other(helm) {
        let world = beacon(helm);
        let crd = crate::features::objects::GADGETS;
        world.by_hand(&crd.replace("versions: [", "versions: [{name: v0, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}, "));
        world.write("chart/charts/crds/Chart.yaml", "{apiVersion: v2, name: crds, version: 1.0.0}");
        world.write("chart/charts/crds/templates/crd.yaml", &format!("# In the release\n{crd}"));
        world.without_changes(|| world.apply().exits(1).says("blocker[helm.would-delete]"));
        world.clear_away();
    }

    fn a_port_or_variable_that_is_there_twice_is_adopted_unchanged(helm) {
        let world = beacon(helm);
        let both = |key: &str| format!("[{{name: udp, {key}: 53, protocol: UDP}}, {{name: tcp, {key}: 53, protocol: TCP}}]");
        edit_template(&world, "[{name: http, port: 80}]", &both("port"));
        let twice = "env: [{name: A, value: one}, {name: A, value: two}]";
        let twice = if helm == Helm::V3 { twice } else { "env: []" };
        edit_template(&world, "envFrom:", &format!("ports: {}\n          {twice}\n          envFrom:", both("containerPort")));
        world.write("all.yaml", &world.helm("template beacon ./chart").exits(0).stdout).kubectl(&["replace", "-f", "all.yaml"]);
        let specs = || ["services/beacon", "deployments/beacon"].map(|it| world.get(it)["spec"].take());
        let before = specs();
        world.apply().exits(0).says("no restarts");
        assert_eq!(specs(), before);
    }

    fn keys_under_a_null_are_never_passed_over(helm) {
        let world = World::with_helm(helm);
        world.by_hand(&config_map("settings", "{kept: one}"));
        chart(&world, &config_map("settings", "null"));
        adopt(&world, "", "");
        let outcome = world.apply().says("data.kept");
        assert_eq!(world.get("configmaps/settings")["data"]["kept"], "one", "{}", outcome.text());
    }

    fn rollback_gives_an_atomic_field_back_to_its_old_owner_alone(helm) {
        let world = beacon(helm);
        edit_template(&world, "envFrom:", "env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]\n          envFrom:");
        world.by_hand(&world.helm("template beacon ./chart").exits(0).stdout);
        let before = Snapshot::of(&world);
        world.apply().exits(0);
        world.rollback().exits(0);
        before.assert_same(&Snapshot::of(&world), "after rollback");
    }
}

#[test]
fn a_hook_that_runs_a_pod_beside_adopted_objects_needs_consent() {
    let world = beacon(Helm::V4);
    world.write(
        "chart/templates/job.yaml",
        "apiVersion: batch/v1
kind: Job
metadata: {name: set-up, annotations: {helm.sh/hook: pre-install}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: set-up}]}}}",
    );
    world.preview().says("undo: irreversible").says("job/NS/set-up");
    world.without_changes(|| world.apply().says("--allow-irreversible adopt"));
    adopt(&world, "", "hooks: false");
    world.apply().exits(0).never_says("irreversible");
}

#[test]
fn what_helm_3_once_wrote_and_helm_4_would_prune_is_a_lost_setting() {
    let mut world = World::with_helm(Helm::V3);
    chart(&world, &config_map("settings", "{a: one, b: two}"));
    world.helm("install beacon ./chart").exits(0);
    world.send("DELETE", "secrets/sh.helm.release.v1.beacon.v1", &Value::Null);
    world.helm = Helm::V4;
    chart(&world, &config_map("settings", "{a: one}"));
    adopt(&world, "", "");
    assert_eq!(findings(&world), ["blocker helm.setting-lost configmap/NS/settings#data.b"]);
}

#[test]
fn a_release_that_is_kept_in_config_maps_is_seen() {
    let world = beacon(Helm::V4);
    let labels = json!({"owner": "helm", "name": "old", "status": "deployed", "version": "1"});
    let record = json!({"metadata": {"name": "sh.helm.release.v1.old.v1", "labels": labels}});
    world.send("POST", "configmaps", &record);
    let claim = json!({"meta.helm.sh/release-name": "old", "meta.helm.sh/release-namespace": "NS"});
    let metadata =
        json!({"annotations": claim, "labels": {"app.kubernetes.io/managed-by": "Helm"}});
    world.edit("services/beacon", &json!({"metadata": metadata}));
    assert_eq!(findings(&world)[0], "blocker helm.other-release service/NS/beacon");
}

#[test]
fn helm_is_told_the_name_in_the_servers_certificate() {
    let world = beacon(Helm::V4);
    let mut config: Value =
        std::fs::read_to_string(&world.cluster.kubeconfig).unwrap().parse().unwrap();
    let cluster = &mut config["clusters"][0]["cluster"];
    // The certificate does not name this spelling of the loopback address.
    cluster["server"] =
        cluster["server"].as_str().unwrap().replace("127.0.0.1", "[::ffff:127.0.0.1]").into();
    cluster["tls-server-name"] = "kubernetes.default".into();
    std::fs::write(world.path("direct"), config.to_string()).unwrap();
    world.migrate("apply plan.yaml --yes --kubeconfig direct").exits(0);
}

#[test]
fn the_printed_upgrade_command_works_as_it_is() {
    let world = beacon(Helm::V4);
    world.edit("configmaps/beacon", &json!({"data": {"logLevel": "debug"}}));
    world.write("my values.yaml", "logLevel: debug");
    for (inline, level) in [("{}", "debug"), ("{range: 5}", "debug"), ("{logLevel: warn}", "warn")]
    {
        adopt(
            &world,
            "accept: [helm.setting-lost]",
            &format!("valuesFiles: [my values.yaml], values: {inline}"),
        );
        let applied = world.apply().exits(0);
        let command = applied.stdout.lines().find_map(|line| line.split_once("To upgrade:"));
        world.shell(command.unwrap().1).exits(0).says("REVISION: 2");
        assert_eq!(world.get("configmaps/beacon")["data"]["logLevel"], level);
        world.send("DELETE", "secrets?labelSelector=owner=helm", &Value::Null);
    }
}
