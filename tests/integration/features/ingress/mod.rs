//! `ingressTeardown` and `ingressClass`, against the lab's load balancer controller.

mod causes;
mod class;
mod frontend;
mod hangs;
mod namespace;
mod protection;
mod teardown;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use crate::common::World;
use crate::common::outcome::{Outcome, each};
use crate::common::proxy::Fate;
use crate::lab::alb::{CLASS_PARAMS, Circumstances, Controller, ELB, real_program};
use crate::lab::aws::xml_values;
use crate::lab::{Cluster, eventually};

const CLASSES: &str = "/apis/networking.k8s.io/v1/ingressclasses";
const GROUP: &str = "alb.ingress.kubernetes.io/group.name";
const CLASS: &str = "kubernetes.io/ingress.class";
const ATTRIBUTES: &str = "alb.ingress.kubernetes.io/load-balancer-attributes";
const IMAGE: &str = "eks/aws-load-balancer-controller:v3";
pub const OWN_NAMESPACE: &str = "--watch-namespace=NS";

const ALL_NAMESPACES: &str = "--watch-namespace=";

pub fn at(name: &str) -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/NS/ingresses/{name}")
}

fn controller_pod(image: &str, flags: &str) -> Value {
    let args = Vec::from_iter(
        ["--cluster-name=lab", "--ingress-class=NS"].into_iter().chain(flags.split(' ')),
    );
    let container = json!({"name": "controller", "image": image, "args": args});
    json!({"metadata": {"labels": {"app": "lbc"}}, "spec": {"containers": [container]}})
}

/// A world whose controller is ready, and serves the class `NS`.
pub fn with_controller(flags: &str) -> World {
    // The real controller cannot be told to watch some namespaces and leave out the other worlds'.
    if flags == ALL_NAMESPACES && real_program().is_some() {
        return alone_with_controller(flags);
    }
    add_controller(World::new(), flags)
}

/// The same on a cluster of its own, for what would disturb other worlds or be disturbed by them.
pub fn alone_with_controller(flags: &str) -> World {
    add_controller(World::on(&Arc::new(Cluster::start())), flags)
}

fn add_controller(world: World, flags: &str) -> World {
    let spec = json!({"replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": {"app": "lbc"}}, "template": controller_pod(IMAGE, flags)});
    world.send("POST", "deployments", &json!({"metadata": {"name": "lbc"}, "spec": spec}));
    world.keep(Controller::start(&world.cluster, world.aws(), &world.name));
    world.keep(LogOnFailure(circumstances(&world)));
    add_backend(&world, "NS");
    world.settle().clone()
}

struct LogOnFailure(Arc<Circumstances>);

impl Drop for LogOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.0.log.lock().unwrap();
            let errors = log.lines().filter(|line| !line.contains(r#""level":"info""#));
            errors.rev().take(5).for_each(|line| eprintln!("controller: {line}"));
        }
    }
}

fn add_backend(world: &World, namespace: &str) {
    let service = json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
    world.send("POST", &format!("/api/v1/namespaces/{namespace}/services"), &service);
}

fn add_namespace(world: &World, name: &str) {
    world.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    add_backend(world, name);
}

/// Polls until something is so.
#[track_caller]
fn until(what: &str, is_so: impl Fn() -> bool) {
    eventually(|| is_so().then_some(()).ok_or(format!("it never came that {what}")));
}

fn circumstances(world: &World) -> Arc<Circumstances> {
    world.aws().service().unwrap()
}

pub fn scale_controller(world: &World, replicas: u8) {
    world.edit("deployments/lbc", &json!({"spec": {"replicas": replicas}})).settle();
    if replicas == 0 {
        until("it stopped", || !circumstances(world).has_process.load(Ordering::SeqCst));
    }
}

/// An Ingress of the class `NS` by annotation, unless `patch` says otherwise, once it has an address.
pub fn add_ingress(world: &World, name: &str, patch: &Value) -> String {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    // Only one member of a group may have a default backend.
    let path = json!({"path": format!("/{name}"), "pathType": "Exact", "backend": backend});
    let mut ingress = json!({
        "metadata": {"name": name, "namespace": "NS", "labels": {"served": "yes"}, "annotations": {CLASS: "NS"}},
        "spec": {"rules": [{"http": {"paths": [path]}}]},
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
    eventually(|| addresses(world, url).into_iter().next().ok_or(world.get(url).to_string()))
}

/// Returns an Ingress's DNS names as a world's outcomes have them.
fn addresses(world: &World, url: &str) -> Vec<String> {
    let ingress = world.get(url);
    let entries = each(&ingress["status"]["loadBalancer"]["ingress"]);
    entries.map(|entry| entry["hostname"].as_str().unwrap().replace(&world.name, "NS")).collect()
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

#[track_caller]
fn refused(world: &World, code: &str) -> Outcome {
    let outcome = world.without_changes(|| apply_with_consent(world));
    outcome.exits(1).says(&format!("blocker[ingress.{code}]"))
}

/// Stops a run for good just after its delete has landed.
fn kill_after_delete(world: &World) {
    world.proxy.once(|seen| seen.writes("/ingresses/web"), || Fate::KillAfter);
    assert_eq!(apply_with_consent(world).code, None);
}

fn protect_in_aws(world: &World, balancer: &str) {
    let on = [
        ("LoadBalancerArn", balancer),
        ("Attributes.member.1.Key", "deletion_protection.enabled"),
        ("Attributes.member.1.Value", "true"),
    ];
    world.aws().moto(ELB, "ModifyLoadBalancerAttributes", &on);
}

/// Returns the teardown of `web` with more fields for its step.
fn teardown_with(fields: &str) -> String {
    teardown("name: web").replace("id: down", &format!("id: down, {fields}"))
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
    // All load balancers share the one for traffic to the nodes.
    security_groups.retain(|name| name.starts_with("k8s-") && !name.starts_with("k8s-traffic-"));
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
