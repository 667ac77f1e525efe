//! How the AWS Load Balancer Controller reads Ingresses.

mod controller;
pub mod frontend;
mod inventory;

use k8s_openapi::api::networking::v1::{Ingress, IngressClass, IngressClassSpec};
use serde_json::{Value, json};

use crate::model::object::{Object, Resource, items, text};

pub use controller::Controller;
pub use inventory::{AlbInventory, Class, is_default, namespace_selector};

/// The `spec.controller` of its IngressClasses, and of those of EKS Auto Mode.
pub const CONTROLLER: &str = "ingress.k8s.aws/alb";
pub const AUTO_MODE: &str = "eks.amazonaws.com/alb";

pub const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
pub const ATTRIBUTES: &str = "alb.ingress.kubernetes.io/load-balancer-attributes";
pub const PROTECTION: &str = "deletion_protection.enabled";

pub const SERVICE_FINALIZER: &str = "service.k8s.aws/resources";
pub const SERVICE_ATTRIBUTES: &str = "service.beta.kubernetes.io/aws-load-balancer-attributes";
const OWN_FINALIZER: &str = "ingress.k8s.aws/resources";
const GROUP_FINALIZER: &str = "group.ingress.k8s.aws/";

pub fn ingresses() -> Resource {
    Resource::of::<Ingress>()
}

pub fn classes() -> Resource {
    Resource::of::<IngressClass>()
}

pub fn class_params() -> Resource {
    Resource::custom("elbv2.k8s.aws/v1beta1", "IngressClassParams", "ingressclassparams")
        .cluster_wide()
}

/// Whether an IngressClass is the controller's. One that cannot be read may be.
pub fn is_controllers_class(class: &Object) -> bool {
    class
        .spec()
        .map_or(true, |spec: IngressClassSpec| spec.controller.as_deref() == Some(CONTROLLER))
}

pub fn is_finalizer(name: &str) -> bool {
    name == OWN_FINALIZER || name.starts_with(GROUP_FINALIZER)
}

/// Whether the Ingress has a finalizer of the controller, so that its deletion must wait.
pub fn has_finalizer(ingress: &Object) -> bool {
    ingress.finalizers().any(is_finalizer)
}

pub fn is_auto_mode(ingress: &Object) -> bool {
    ingress.finalizers().any(|name| name.contains("ingress.eks.amazonaws.com/"))
}

/// Returns the merge patch that removes the controller's finalizers, and no others.
pub fn release_patch(ingress: &Object) -> Value {
    let others: Vec<_> = ingress.finalizers().filter(|name| !is_finalizer(name)).collect();
    json!({"metadata": {"finalizers": (!others.is_empty()).then_some(others)}})
}

/// Returns `namespace/name`, which is the group name of an Ingress that joins no other group.
pub fn own_group(ingress: &Object) -> String {
    format!("{}/{}", ingress.namespace().unwrap_or_default(), ingress.name())
}

/// Returns the groups whose finalizers the Ingress has. Each group has one load balancer.
pub fn finalizer_groups(ingress: &Object) -> Vec<String> {
    let group = |finalizer: &str| match finalizer {
        OWN_FINALIZER => Some(own_group(ingress)),
        other => other.strip_prefix(GROUP_FINALIZER).map(str::to_owned),
    };
    ingress.finalizers().filter_map(group).collect()
}

/// Returns the class that the Ingress asks for. The annotation wins over the spec.
pub fn class_name(ingress: &Object) -> Option<&str> {
    ingress.annotation(CLASS_ANNOTATION).or(ingress["spec"]["ingressClassName"].as_str())
}

/// Returns the value of the annotation `alb.ingress.kubernetes.io/NAME`.
pub fn setting<'a>(ingress: &'a Object, name: &str) -> Option<&'a str> {
    ingress.annotation(&format!("alb.ingress.kubernetes.io/{name}"))
}

/// Returns the DNS names of all its load balancers.
pub fn addresses(ingress: &Object) -> impl Iterator<Item = &str> {
    let entries = items(&ingress["status"]["loadBalancer"]["ingress"]).iter();
    entries.filter_map(|entry| entry["hostname"].as_str())
}

/// Returns the DNS name of its ALB.
pub fn address(ingress: &Object) -> Option<&str> {
    addresses(ingress).next()
}

/// Returns whether the Ingress's annotation turns deletion protection on, if it sets it at all.
pub fn annotated_protection(ingress: &Object) -> Option<bool> {
    protection_in(ingress.annotation(ATTRIBUTES)?)
}

/// Returns whether a list of attributes turns deletion protection on, if it sets it at all.
pub fn protection_in(attributes: &str) -> Option<bool> {
    let pairs = attributes.split(',').filter_map(|pair| pair.split_once('='));
    let mut values = pairs.filter(|(key, _)| key.trim() == PROTECTION);
    // A value that the controller cannot parse stops it just as `true` does.
    values.next_back().map(|(_, value)| !is_false(value))
}

/// Returns whether an IngressClassParams turns deletion protection on, if it sets it at all.
pub fn params_protection(params: &Value) -> Option<bool> {
    let mut attributes = items(&params["spec"]["loadBalancerAttributes"]).iter();
    let attribute = attributes.find(|attribute| attribute["key"] == PROTECTION)?;
    Some(!is_false(text(&attribute["value"])))
}

fn is_false(value: &str) -> bool {
    matches!(value.trim(), "false" | "False" | "FALSE" | "f" | "F" | "0")
}
