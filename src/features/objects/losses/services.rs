//! What a Service takes with it: its load balancer, and Endpoints that someone wrote by hand.

use k8s_openapi::api::core::v1::{Endpoints, ServiceSpec, ServiceStatus};
use serde_json::Value;

use crate::engine::codes::SERVICE_NEW_ADDRESS;
use crate::engine::{Effect, Scene, is_automatic};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::selection::services;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource};

const ANNOTATION: &str = "service.beta.kubernetes.io/aws-load-balancer-";
/// The finalizers of the cloud provider, the AWS Load Balancer Controller and EKS Auto Mode.
pub const FINALIZERS: [&str; 3] = [
    "service.kubernetes.io/load-balancer-cleanup",
    "service.k8s.aws/resources",
    "service.eks.amazonaws.com/resources",
];

pub async fn endpoints_deleted(scene: &Scene<'_>, service: &Object) -> Result<Vec<Effect>> {
    let found = hand_made_endpoints(scene, service).await?;
    Ok(Vec::from_iter(found.map(|(target, saved)| Effect::new(&target, Some(saved), None, ""))))
}

async fn hand_made_endpoints(
    scene: &Scene<'_>,
    service: &Object,
) -> Result<Option<(ObjectRef, Object)>> {
    if has_selector(service)? {
        return Ok(None);
    }
    let target = Resource::of::<Endpoints>().named(service.namespace(), service.name());
    let found = scene.view.get(&target).await?.filter(|found| !is_automatic(&target, found));
    Ok(found.map(|found| (target, found)))
}

fn has_selector(service: &Object) -> Result<bool> {
    Ok(service.spec::<ServiceSpec>()?.selector.is_some_and(|labels| !labels.is_empty()))
}

pub async fn loss(scene: &Scene<'_>, effect: &Effect, before: &Object) -> Result<Option<String>> {
    if effect.target.resource != services() || before.is_terminating() {
        return Ok(None);
    }
    if let Some(after) = &effect.after
        && has_selector(after)?
        && let Some((endpoints, _)) = hand_made_endpoints(scene, before).await?
    {
        return Ok(Some(format!(
            "with a selector, Kubernetes overwrites the hand-made {endpoints}"
        )));
    }
    // One may be on its way. Only a rollback, which takes back that very request, ignores that.
    let address = address(before)?;
    let has_balancer = address.is_some()
        || before.finalizers().any(|name| FINALIZERS.contains(&name))
        || (is_balanced(before)? && !scene.is_undo);
    let how = match &effect.after {
        _ if !has_balancer => return Ok(None),
        None => "deleted",
        Some(after) if is_balanced(before)? && !is_balanced(after)? => "deleted",
        Some(after) if is_replaced(before, after) => "replaced",
        Some(_) => return Ok(None),
    };
    let address = address.map(|address| format!(", {address},")).unwrap_or_default();
    Ok(Some(format!("its load balancer is {how}, and the address{address} cannot be had again")))
}

fn is_balanced(service: &Object) -> Result<bool> {
    Ok(service.spec::<ServiceSpec>()?.type_.as_deref() == Some("LoadBalancer"))
}

fn address(service: &Object) -> Result<Option<String>> {
    let balancer = service.status::<ServiceStatus>()?.load_balancer.unwrap_or_default();
    Ok(balancer.ingress.into_iter().flatten().find_map(|it| it.hostname.or(it.ip)))
}

/// AWS can change neither the type nor the scheme of a load balancer. One that is given no scheme
/// keeps the one that it has.
fn is_replaced(before: &Object, after: &Object) -> bool {
    let setting = |service: &Object, name| {
        service.annotation(&format!("{ANNOTATION}{name}")).map(str::to_owned)
    };
    let is_internal = |service| match setting(service, "scheme") {
        Some(scheme) => Some(scheme == "internal"),
        None => setting(service, "internal").map(|flag| flag != "false"),
    };
    let kind = |service| setting(service, "type").map(|kind| kind.replace("nlb-ip", "external"));
    kind(before) != kind(after)
        || is_internal(after).is_some_and(|wanted| is_internal(before) != Some(wanted))
}

/// Takes the finalizers off a Service's saved copy, and warns that its load balancer is a new one.
pub fn prepare_service(
    target: &ObjectRef,
    saved: &Object,
    content: &mut Value,
) -> Result<Option<Finding>> {
    let others: Vec<_> = saved.finalizers().filter(|name| !FINALIZERS.contains(name)).collect();
    FieldPath::of(["metadata", "finalizers"])
        .set(content, (!others.is_empty()).then(|| others.into()));
    Ok(address(saved)?.map(|old| {
        let cause = format!("a new load balancer has a new address, and {old} does not come back");
        Finding::new(SERVICE_NEW_ADDRESS, target, cause, "point DNS records at the new address")
    }))
}
