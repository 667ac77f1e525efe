//! Who owns what, and which components are recognised.

use serde_json::json;

use super::{add_deployment, fields, scan};
use crate::common::{World, config_map, deployment};

#[test]
fn each_tool_is_known_by_its_marks_and_the_outermost_wins() {
    let world = World::new();
    let parent = world.send(
        "POST",
        "beacons",
        &json!({"apiVersion": "example.test/v1", "kind": "Beacon", "metadata": {"name": "db"}}),
    );
    let owner = json!({"apiVersion": "example.test/v1", "kind": "Beacon", "name": "db", "uid": parent["metadata"]["uid"], "controller": true});
    let release =
        |name| json!({"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": "NS"});
    for (name, manager, metadata) in [
        ("plain", "kubectl-create", json!({})),
        ("templated", "kubectl", json!({"labels": {"app.kubernetes.io/managed-by": "Helm"}})),
        (
            "a",
            "argocd-controller",
            json!({"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:NS/a"}}),
        ),
        (
            "f",
            "helm-controller",
            json!({"annotations": release("x"), "labels": {"helm.toolkit.fluxcd.io/name": "podinfo"}}),
        ),
        ("orphan", "helm", json!({"annotations": release("lost")})),
        ("add-on", "eks", json!({})),
        ("typed", "HashiCorp", json!({})),
        ("t", "terraform-provider-helm", json!({"annotations": release("via-terraform")})),
        ("o", "manager", json!({"annotations": release("y"), "ownerReferences": [owner]})),
    ] {
        add_deployment(
            &world,
            name,
            "app:1",
            manager,
            &json!({"metadata": metadata, "spec": {"replicas": 0}}),
        );
    }
    let objects =
        [config_map("api", "{}"), deployment("api", "app:1"), deployment("worker", "app:1")];
    world.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    world
        .write("chart/templates/all.yaml", &objects.join("\n---\n"))
        .helm("install real ./chart")
        .exits(0);

    let components = &scan(&world, "-n NS")["components"];
    assert_eq!(
        fields(components, &["name", "owner", "evidence"]),
        [
            "add-on eks-add-on the field manager eks",
            "db operator its owner is beacon/db",
            "lost hand-installed it names release/NS/lost, which has no record",
            "plain hand-installed written by kubectl-create",
            "podinfo flux the label helm.toolkit.fluxcd.io/name=podinfo",
            "real helm the annotations of release/NS/real",
            "shop argocd the annotation argocd.argoproj.io/tracking-id",
            "templated hand-installed it has Helm's label, but no release",
            "typed terraform the field manager HashiCorp",
            "via-terraform terraform the field manager terraform-provider-helm",
        ]
    );
    let real = r#"real ["deployment/NS/api","deployment/NS/worker"] ["configmap/NS/api","configmap/NS/worker"]"#;
    assert!(
        fields(components, &["name", "workloads", "config"]).contains(&real.to_owned()),
        "{components}"
    );
}

#[test]
fn the_version_is_what_the_pods_run_and_companions_join_their_component() {
    let world = World::new();
    add_deployment(&world, "agent", "mirror.test/cilium/cilium:v1.17.6", "kubectl", &json!({}));
    add_deployment(
        &world,
        "operator",
        "mirror.test/cilium/operator-aws:v1.0.0",
        "kubectl",
        &json!({}),
    );
    let pod =
        json!({"containers": [{"name": "main", "image": "mirror.test/cilium/cilium:v1.18.0"}]});
    world
        .settle()
        .edit("deployments/agent", &json!({"spec": {"paused": true, "template": {"spec": pod}}}));
    let components = &scan(&world, "-n NS")["components"];
    assert_eq!(
        fields(components, &["name", "versions", "workloads"]),
        [r#"cilium ["v1.17.6"] ["deployment/NS/agent","deployment/NS/operator"]"#]
    );
    assert_eq!(components[0]["chart"]["version"], "1.17.6");
}
