//! The checks for Cilium, on a small chart that has its name and its habits.

use serde_json::json;

use super::adopt;
use super::loss::findings;
use crate::common::{World, private_cluster, repository_file};
use crate::lab::gitops::Tool;
use crate::lab::registry;

const TEMPLATES: &str = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: cilium-config}
data:
  debug: {{ .Values.debug | quote }}
  {{- if semverCompare ">=1.18" (default "1.18" .Values.upgradeCompatibility) }}
  enable-ipv4-masquerade: "false"
  {{- end }}
  {{- if .Values.bpf.masquerade }}
  enable-bpf-masquerade: "true"
  {{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium}
spec:
  selector: {matchLabels: {k8s-app: cilium}}
  template:
    metadata:
      labels: {k8s-app: cilium}
      {{- if .Values.rollOutCiliumPods }}
      annotations: {checksum: {{ toJson .Values | sha256sum | quote }}}
      {{- end }}
    spec:
      containers: [{name: cilium-agent, image: "cilium:v1.17.4@sha256:0"}]
"#;

const OVERRIDES: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ciliumnodeconfigs.cilium.io}, \
    spec: {group: cilium.io, scope: Namespaced, names: {kind: CiliumNodeConfig, plural: ciliumnodeconfigs}, versions: [{name: v2, served: true, \
    storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}";

fn install_by_hand(world: &World) {
    world
        .write("chart/Chart.yaml", "{apiVersion: v2, name: cilium, version: 1.18.0}")
        .write("chart/templates/all.yaml", TEMPLATES);
    world.write("chart/values.yaml", "{debug: false, bpf: {masquerade: false}}");
    world.by_hand(
        &world.helm("template c ./chart --set-string upgradeCompatibility=1.17").exits(0).stdout,
    );
    world.by_hand(OVERRIDES).await_kind("/apis/cilium.io/v2", "ciliumnodeconfigs");
}

fn add_override(world: &World, name: &str, interfaces: &str, selector: &serde_json::Value) {
    let spec =
        json!({"defaults": {"egress-masquerade-interfaces": interfaces}, "nodeSelector": selector});
    let object = json!({"apiVersion": "cilium.io/v2", "kind": "CiliumNodeConfig", "metadata": {"name": name, "labels": {"stale": "yes"}}, "spec": spec});
    world.send("POST", "/apis/cilium.io/v2/namespaces/NS/ciliumnodeconfigs", &object);
}

#[test]
fn upgrade_compatibility_must_be_text_and_no_newer_than_what_runs() {
    let world = World::new();
    install_by_hand(&world);
    for values in ["{}", "{upgradeCompatibility: '1.18'}"] {
        adopt(&world, "", &format!("values: {values}"));
        world
            .preview()
            .exits(1)
            .says("blocker[cilium.upgrade-compatibility]")
            .says(r#"enable-ipv4-masquerade unset -> "false""#);
    }
    adopt(&world, "", "values: {upgradeCompatibility: 1.17}");
    world.preview().exits(1).says("it is 1.17, not text");
    adopt(&world, "", "values: {upgradeCompatibility: '1.17'}");
    assert_eq!(findings(&world), [""; 0]);
}

#[test]
fn an_override_that_would_stop_agents_names_its_nodes_and_a_dormant_change_warns() {
    let world = World::new();
    install_by_hand(&world);
    add_override(&world, "a-all", "eth0", &json!({}));
    add_override(
        &world,
        "b-cured",
        "",
        &json!({"matchLabels": {"kubernetes.io/hostname": "node-1"}}),
    );
    add_override(&world, "c-none", "eth1", &json!(null));
    adopt(&world, "", "values: {upgradeCompatibility: '1.17', bpf: {masquerade: true}}");
    assert_eq!(
        findings(&world),
        [
            "blocker cilium.node-config-clash ciliumnodeconfig/NS/a-all",
            "warning cilium.config-dormant configmap/NS/cilium-config",
        ]
    );
    world.preview().says("would not start on 1 node: node-2");

    world.plan(
        "- {id: tidy, delete: {resource: ciliumnodeconfigs, name: a-all, namespace: NS}}
- id: adopt
  needs: [tidy]
  helmAdopt: {release: c, namespace: NS, chart: chart, values: {upgradeCompatibility: '1.17', bpf: {masquerade: true}, rollOutCiliumPods: true}}",
    );
    assert_eq!(findings(&world), ["warning helm.restart daemonset/NS/cilium"]);
}

#[test]
fn the_example_checklist_runs_and_rolls_back() {
    let cluster = private_cluster();
    let world = World::on(&cluster);
    install_by_hand(&world);
    add_override(&world, "old", "eth0", &json!({}));
    world.helm("package ./chart").exits(0);
    let archive = std::fs::read(world.path("cilium-1.18.0.tgz")).unwrap();
    let repo = registry::publish("cilium", &[("1.18.0", archive)]);
    for tool in [Tool::ArgoCd, Tool::Flux] {
        tool.install(&cluster, &world.name);
    }
    world.keep(Tool::ArgoCd.start(&cluster, &world.name));
    // The stand-in kubelet fails a pod by its image, and this plan has one probe that must fail.
    let plan = std::fs::read_to_string(repository_file("plans/adopt-cilium.yaml")).unwrap();
    world.write(
        "plan.yaml",
        &plan.replace(
            "expect: failure\n      image: \"{{ vars.probeImage }}\"",
            "expect: failure\n      image: broken",
        ),
    );
    world.write("cilium/values.yaml", "{}").write(
        "cilium/probe-target.yaml",
        &std::fs::read_to_string(repository_file("plans/cilium/probe-target.yaml")).unwrap(),
    );
    let vars = format!(
        "--var namespace=NS --var probeNamespace=NS --var installedVersion=1.17 --var staleOverrides=[old]
         --var repo={repo} --var chartVersion=1.18.0 --var argocdNamespace=NS --var fluxNamespace=NS"
    );
    world.migrate(&format!("plan plan.yaml {vars}")).exits(0).never_says("will do to");
    world
        .migrate(&format!("plan plan.yaml {vars} --var handOverTo=flux"))
        .exits(0)
        .says("what Flux will do");
    let apply = format!("apply plan.yaml --yes {vars} --var handOverTo=argocd");
    world
        .migrate(&apply)
        .exits(0)
        .says("done    egress")
        .says("done    policy")
        .says("done    cni-files")
        .says("done    to-argocd");
    assert!(world.path("cilium/application.yaml").exists());
    world.without_changes(|| world.migrate(&apply).exits(0));
    world.rollback().exits(0);
    assert_eq!(world.get("secrets?labelSelector=owner%3Dhelm")["items"], json!([]));
    assert!(world.find("/apis/cilium.io/v2/namespaces/NS/ciliumnodeconfigs/old").is_some());
}
