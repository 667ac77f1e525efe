//! The demo's cluster, before and after its problems are planted.

use std::process::Command;
use std::sync::Arc;

use super::{fields, only_reading, only_view, problems, scan};
use crate::common::outcome::Outcome;
use crate::common::{World, config_map, deployment, repository_file};
use crate::lab::{Cluster, tool};

const AWS_AUTH: &str = "configmap/kube-system/aws-auth#data";

fn plant(cluster: &Cluster) {
    let path = format!("{}:/usr/bin:/bin", tool("cluster", "helm").parent().unwrap().display());
    let mut script = Command::new(repository_file("scripts/demo-legacy"));
    script.env_clear().env("PATH", path).env("KUBECONFIG", &cluster.kubeconfig);
    Outcome::of(script.env("LAB", &cluster.folder).env("HOME", &cluster.folder)).exits(0);
}

#[test]
fn nothing_is_found_while_it_is_healthy_and_then_every_planted_problem() {
    let world = World::on(&Arc::new(Cluster::start()));
    world.kubectl(&["apply", "-f", repository_file("plans/beacon/chart/crds").to_str().unwrap()]);
    world.await_kind("/apis/example.test/v1", "beacons");
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 1, selector: {}}}";
    world.by_hand(
        &[&config_map("web", "{a: b}"), &deployment("web", "web:1"), budget].join("\n---\n"),
    );
    world.kubectl(&["wait", "--for=jsonpath={.status.disruptionsAllowed}=1", "pdb/web"]);
    world.migrate("scan --detailed-exitcode").exits(0).says("1 hand-installed. No problems");

    plant(&world.cluster);
    let mut planted = vec![
        format!("awsauth.duplicate {AWS_AUTH}.mapRoles(line 4)"),
        format!("awsauth.misspelt {AWS_AUTH}.mapUser"),
        format!(
            "awsauth.never-matches {AWS_AUTH}.mapRoles[rolearn=arn:aws:iam::111122223333:role/teams/payments]"
        ),
        "config.stale deployment/beacon/beacon".to_owned(),
        "drain.budget-never poddisruptionbudget/shop/checkout".to_owned(),
        "helm.release-stuck release/lighthouse/lighthouse".to_owned(),
        "ingress.old-class ingress/shop/storefront".to_owned(),
        "ingress.stuck ingress/retired/old-shop".to_owned(),
        "namespace.stuck namespace/retired".to_owned(),
    ];
    let found = only_reading(&world, || scan(&world, ""));
    assert_eq!(problems(&found), planted);
    assert_eq!(
        fields(&found["components"], &["name", "owner"]),
        [
            "aws-load-balancer-controller hand-installed",
            "beacon hand-installed",
            "checkout hand-installed",
            "coredns eks-add-on",
            "lighthouse helm",
            "web hand-installed",
        ]
    );
    (world.migrate("scan --detailed-exitcode").exits(2))
        .says("aws-load-balancer-controller: it is scaled to zero")
        .says("it waits for ingress/retired/old-shop")
        .says("helm rollback lighthouse 1 -n lighthouse");
    assert_eq!(problems(&scan(&world, "-n shop")), [planted[4].clone(), planted[6].clone()]);

    only_view(&world, "clusterrolebindings");
    planted.retain(|problem| !problem.starts_with("helm."));
    let seen = scan(&world, "");
    assert_eq!((problems(&seen), &seen["components"]), (planted, &found["components"]));
    (world.migrate("scan").exits(0))
        .says("it is scaled to zero")
        .says("Helm releases; changes to Secrets: you may not list secrets");
}
