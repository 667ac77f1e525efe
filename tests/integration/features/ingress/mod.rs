//! `ingressTeardown` and `ingressClass`, against a stand-in for the load balancer controller.

mod causes;
mod class;
mod namespace;
mod teardown;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::common::World;
use crate::common::outcome::Outcome;
use crate::lab::alb::{CLASS_PARAMS, Circumstances, Controller, ELB};
use crate::lab::aws::xml_values;
use crate::lab::eventually;

const CLASSES: &str = "/apis/networking.k8s.io/v1/ingressclasses";
const GROUP: &str = "alb.ingress.kubernetes.io/group.name";
const CLASS: &str = "kubernetes.io/ingress.class";
const IMAGE: &str = "eks/aws-load-balancer-controller:v3";
pub const OWN_NAMESPACE: &str = "--watch-namespace=NS";

pub fn at(name: &str) -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/NS/ingresses/{name}")
}

fn controller_pod(image: &str, watch: &str) -> Value {
    let container = json!({"name": "controller", "image": image, "args": ["--cluster-name=lab", "--ingress-class=NS", watch]});
    json!({"metadata": {"labels": {"app": "lbc"}}, "spec": {"containers": [container]}})
}

/// A world whose controller is ready, and serves the class `NS`.
pub fn with_controller(watch: &str) -> World {
    let world = World::new();
    let spec = json!({"replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": {"app": "lbc"}}, "template": controller_pod(IMAGE, watch)});
    world.send("POST", "deployments", &json!({"metadata": {"name": "lbc"}, "spec": spec}));
    world.keep(Controller::start(&world.cluster.admin, world.aws(), &world.name));
    world.settle().clone()
}

fn circumstances(world: &World) -> Arc<Circumstances> {
    world.aws().service().unwrap()
}

fn scale_controller(world: &World, replicas: u8) {
    world.edit("deployments/lbc", &json!({"spec": {"replicas": replicas}})).settle();
}

/// An Ingress of the class `NS` by annotation, unless `patch` says otherwise, once it has an address.
pub fn add_ingress(world: &World, name: &str, patch: &Value) -> String {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let mut ingress = json!({
        "metadata": {"name": name, "namespace": "NS", "labels": {"served": "yes"}, "annotations": {CLASS: "NS"}},
        "spec": {"defaultBackend": backend},
    });
    json_patch::merge(&mut ingress, patch);
    let list = format!(
        "/apis/networking.k8s.io/v1/namespaces/{}/ingresses",
        ingress["metadata"]["namespace"].as_str().unwrap()
    );
    world.send("POST", &list, &ingress);
    address(world, &format!("{list}/{name}"))
}

pub fn address(world: &World, url: &str) -> String {
    eventually(|| {
        let ingress = world.get(url);
        let address = ingress["status"]["loadBalancer"]["ingress"][0]["hostname"].as_str();
        address.map(str::to_owned).ok_or(ingress.to_string())
    })
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn by_class_name() -> Value {
    json!({"metadata": {"annotations": {CLASS: null}}, "spec": {"ingressClassName": "NS"}})
}

/// An IngressClass of the controller, with IngressClassParams unless `params` is null.
fn add_class(world: &World, name: &str, params: &Value) {
    let mut spec = json!({"controller": "ingress.k8s.aws/alb"});
    if !params.is_null() {
        CLASS_PARAMS.install(&world.cluster);
        let object = json!({"apiVersion": "elbv2.k8s.aws/v1beta1", "kind": "IngressClassParams", "metadata": {"name": name}, "spec": params});
        world.send("POST", "/apis/elbv2.k8s.aws/v1beta1/ingressclassparams", &object);
        spec["parameters"] =
            json!({"apiGroup": "elbv2.k8s.aws", "kind": "IngressClassParams", "name": name});
    }
    world.send("POST", CLASSES, &json!({"metadata": {"name": name}, "spec": spec}));
}

fn teardown(fields: &str) -> String {
    format!("- {{id: down, ingressTeardown: {{namespace: NS, {fields}}}}}")
}

/// A healthy controller, its Ingress `web`, and a plan to tear that down.
fn web() -> World {
    let world = with_controller(OWN_NAMESPACE);
    add_ingress(&world, "web", &json!({}));
    world.eks_plan(&teardown("name: web")).clone()
}

fn apply_with_consent(world: &World) -> Outcome {
    world.migrate("apply plan.yaml --yes --allow-irreversible down")
}

fn balancers(world: &World) -> Vec<String> {
    xml_values(&world.aws().moto(ELB, "DescribeLoadBalancers", &[]), "LoadBalancerArn")
}

/// How many load balancers, target groups and security groups the controller has in AWS.
fn in_aws(world: &World) -> [usize; 3] {
    let target_groups =
        xml_values(&world.aws().moto(ELB, "DescribeTargetGroups", &[]), "TargetGroupArn");
    let mut security_groups =
        xml_values(&world.aws().moto("ec2", "DescribeSecurityGroups", &[]), "groupName");
    security_groups.retain(|name| name.starts_with("k8s-"));
    [balancers(world).len(), target_groups.len(), security_groups.len()]
}

/// The controller's webhook for this world alone, on a loopback port where nothing can listen.
fn add_dead_webhook(world: &World) {
    let webhook = json!({
        "name": "vingress.elbv2.k8s.aws",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:0/validate"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "NS"}},
        "rules": [{"apiGroups": ["networking.k8s.io"], "apiVersions": ["v1"], "resources": ["ingresses"], "operations": ["CREATE", "UPDATE"]}],
    });
    let configuration = json!({"metadata": {"name": "NS"}, "webhooks": [webhook]});
    world.send(
        "POST",
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
        &configuration,
    );
    eventually(|| {
        let (status, reply) = world.cluster.admin.send(
            "PATCH",
            &world.url(&at("web?dryRun=All")),
            &annotated("a", "b"),
        );
        (status == 500).then_some(()).ok_or(reply.to_string())
    });
}
