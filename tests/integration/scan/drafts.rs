//! `scan --draft`.

use serde_json::json;

use super::{add_deployment, fields, only_reading, only_view, scan};
use crate::common::outcome::each;
use crate::common::rights::{RBAC, await_right};
use crate::common::{World, repository_file};
use crate::lab::registry;

/// The beacon by hand and with an edited setting, and its chart in a repository.
fn beacon(more: &str) -> World {
    let world = World::new();
    let chart = repository_file("plans/beacon/chart");
    world.by_hand(&world.helm(&format!("template beacon {}", chart.display())).exits(0).stdout);
    world.edit("configmaps/beacon", &json!({"data": {"logLevel": "debug"}}));
    world.helm(&format!("package {}", chart.display())).exits(0);
    let repo = registry::publish(
        "beacon",
        &[("1.0.0", std::fs::read(world.path("beacon-1.0.0.tgz")).unwrap())],
    );
    world.write(
        "known.yaml",
        &format!("beacon: {{images: [beacon], repo: '{repo}', chart: beacon, {more}}}"),
    );
    world
}

#[test]
fn a_viewers_draft_has_the_live_settings_and_applies_as_it_is() {
    let world = beacon("");
    world.kubectl(&["label", "deployment/beacon", "helm.sh/chart=beacon-1.0.0"]);
    only_view(&world, "clusterrolebindings");
    only_reading(&world, || world.migrate("scan -n NS --known known.yaml --draft drafts"))
        .exits(0)
        .says("next: migrate plan drafts/adopt-beacon.yaml\n");

    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    let binding = json!({"metadata": {"name": "NS"}, "roleRef": role, "subjects": [{"kind": "User", "name": "NS"}]});
    world.send("POST", &format!("{RBAC}/clusterrolebindings"), &binding);
    await_right(&world, &json!({"verb": "*", "group": "*", "resource": "*"}), true);
    let uid = world.uid("deployments/beacon");
    world.migrate("apply drafts/adopt-beacon.yaml --yes").exits(0);
    assert_eq!(world.get("configmaps/beacon")["data"]["logLevel"], "debug");
    assert_eq!(world.uid("deployments/beacon"), uid);
    assert_eq!(fields(&scan(&world, "-n NS")["components"], &["name", "owner"]), ["beacon helm"]);
}

#[test]
fn what_is_not_known_is_required_and_the_drafts_own_command_finds_the_values() {
    let world = beacon("values: [{key: interval, var: interval, about: how often it flashes}]");
    (world.migrate("scan -n NS --known known.yaml --draft .").exits(0))
        .says("It needs chartVersion and interval.")
        .says("No values are suggested yet: the chart's version is not known, as none in");
    let draft = std::fs::read_to_string(world.path("adopt-beacon.yaml")).unwrap();
    let command = draft.lines().find_map(|line| line.strip_prefix("#   migrate ")).unwrap();
    let command = command.replacen("VALUE", "1.0.0", 1).replacen("VALUE", "30s", 1);
    world.migrate(&command).exits(1).says("helm.setting-lost");
    let (vars, _) = command.trim_start_matches("plan").split_once("--suggest").unwrap();
    world.migrate(&format!("apply {vars} --yes")).exits(0);
    assert_eq!(world.get("configmaps/beacon")["data"]["logLevel"], "debug");

    world.migrate("rollback adopt-beacon --yes").exits(0);
    world.write("adopt-beacon.yaml", "mine");
    world
        .migrate("scan -n NS --known known.yaml --draft .")
        .exits(0)
        .says("exists, and is left as it is");
    assert_eq!(std::fs::read_to_string(world.path("adopt-beacon.yaml")).unwrap(), "mine");
}

#[test]
fn a_login_in_a_live_setting_stays_out_of_the_values() {
    let world = beacon("");
    world.kubectl(&["label", "deployment/beacon", "helm.sh/chart=beacon-1.0.0"]);
    world.edit("configmaps/beacon", &json!({"data": {"interval": "pg://me:hunter2@db/x"}}));
    world.migrate("scan -n NS --known known.yaml --draft .").exits(0);
    let values = std::fs::read_to_string(world.path("adopt-beacon.values.yaml")).unwrap();
    assert!(values.contains("debug") && !values.contains("hunter2"), "{values}");
    world
        .migrate("plan adopt-beacon.yaml")
        .exits(1)
        .says("pg://me:(hidden)@db/x")
        .never_says("hunter2");
}

#[test]
fn a_workload_that_the_chart_would_not_take_is_pointed_out() {
    let world = beacon("");
    world.write(
        "known.yaml",
        &format!(
            "beacon: {{images: [beacon], chart: '{}'}}",
            repository_file("plans/beacon/chart").display()
        ),
    );
    add_deployment(&world, "second", "beacon:1.0", "kubectl", &json!({}));
    world
        .migrate("scan -n NS --known known.yaml --draft drafts")
        .exits(0)
        .says("the chart does not render deployment/NS/second.");
}

#[test]
fn each_known_component_gets_a_valid_plan_even_if_its_chart_cannot_be_had() {
    let world = World::new();
    let images = [
        "eks/aws-load-balancer-controller:v2.13.4",
        "amazon-k8s-cni:v1.20.1-eksbuild.1",
        "jetstack/cert-manager-controller:v1.18.2",
        "cilium/cilium:v1.17.6",
        "autoscaling/cluster-autoscaler:v1.33.0",
        "eks/coredns:v1.12.1",
        "ingress-nginx/controller:v1.13.0",
        "karpenter/controller:1.6.2",
        "metrics-server/metrics-server:v0.8.0",
    ];
    for (n, image) in images.into_iter().enumerate() {
        let container = json!({"name": "main", "image": format!("mirror.test/{image}"), "args": ["--cluster-name={{ it's }}", "--watch-namespace=NS"]});
        let spec = json!({"replicas": 0, "template": {"spec": {"containers": [container]}}});
        add_deployment(&world, &format!("d{n}"), "", "kubectl", &json!({"spec": spec}));
    }
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    for name in ["a.b", "a-b"] {
        let metadata = json!({"name": name, "annotations": {"kubernetes.io/ingress.class": "alb"}});
        let ingress = json!({"metadata": metadata, "spec": {"defaultBackend": backend}});
        world.send("POST", "/apis/networking.k8s.io/v1/namespaces/NS/ingresses", &ingress);
    }
    // With no Helm, no repository is asked.
    let found = scan(&world, "-n NS --draft drafts --helm none");
    world.kubectl(&["delete", "deployments,ingresses", "--all"]);
    assert_eq!(
        fields(&found["drafts"], &["file", "requiredVars"]),
        [
            r#"drafts/adopt-aws-load-balancer-controller.yaml ["chartVersion"]"#,
            r#"drafts/adopt-aws-vpc-cni.yaml ["chartVersion"]"#,
            r#"drafts/adopt-cert-manager.yaml []"#,
            r#"drafts/adopt-cilium.yaml ["installedVersion"]"#,
            r#"drafts/adopt-cluster-autoscaler.yaml ["chartVersion"]"#,
            r#"drafts/adopt-coredns.yaml ["chartVersion"]"#,
            r#"drafts/adopt-ingress-nginx.yaml ["chartVersion"]"#,
            r#"drafts/adopt-karpenter.yaml []"#,
            r#"drafts/adopt-metrics-server.yaml ["chartVersion"]"#,
            r#"drafts/ingress-class.yaml []"#,
        ]
    );
    for draft in each(&found["drafts"]) {
        let vars = each(&draft["requiredVars"])
            .map(|name| format!(" --var {}=1.2", name.as_str().unwrap()));
        world
            .migrate(&format!(
                "validate {}{}",
                draft["file"].as_str().unwrap(),
                String::from_iter(vars)
            ))
            .exits(0);
    }
}
