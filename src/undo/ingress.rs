//! What is particular about bringing back an Ingress that had a load balancer.

use serde_json::Value;

use crate::error::Result;
use crate::finding::{Code, Finding};
use crate::k8s::Query;
use crate::object::{FieldPath, Object, ObjectRef, alb};
use crate::view::View;

/// Takes the finalizers off its copy, since they stood for things that are gone, and warns if its
/// address is gone too.
pub(super) async fn renew(
    view: &View,
    target: &ObjectRef,
    saved: &Object,
    content: &mut Value,
) -> Result<Option<Finding>> {
    if target.resource != alb::ingresses() || !alb::is_held(saved) {
        return Ok(None);
    }
    FieldPath::of(["metadata", "finalizers"]).set(content, None);
    let address = alb::address(saved);
    let keeps_it = |other: &Object| {
        address.is_some() && alb::address(other) == address && !other.is_terminating()
    };
    if view.list(&Query::new(&alb::ingresses(), None)).await?.iter().any(keeps_it) {
        return Ok(None);
    }
    let old = address.unwrap_or("the old one");
    let cause = format!("a new load balancer has a new address, and {old} does not come back");
    let remedy = format!(
        "point DNS records at the one that `kubectl get {}` will show",
        target.for_kubectl()
    );
    Ok(Some(Finding::new(Code::IngressNewAddress, target, cause, remedy)))
}
