//! The special cases in undoing changes to Ingresses and their classes.

use async_trait::async_trait;
use k8s_openapi::api::networking::v1::IngressSpec;
use serde_json::Value;

use super::alb::{self, frontend};
use super::codes::INGRESS_NEW_ADDRESS;
use crate::clients::k8s::Query;
use crate::engine::{Undo, Undoer, View};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Object, ObjectRef};
use crate::support::text::some_of;

pub struct IngressUndo;

#[async_trait(?Send)]
impl Undo for IngressUndo {
    async fn in_use(
        &self,
        _: &Undoer,
        view: &View,
        target: &ObjectRef,
        _: &Object,
    ) -> Result<Option<String>> {
        if target.resource != alb::classes() {
            return Ok(None);
        }
        let mut users = Vec::new();
        for ingress in view.list(&Query::new(&alb::ingresses(), None)).await? {
            if ingress.spec::<IngressSpec>()?.ingress_class_name.as_ref() == Some(&target.name) {
                users.push(alb::ingresses().reference(&ingress));
            }
        }
        Ok((!users.is_empty()).then(|| format!("it is the class of {}", some_of(users, 3))))
    }

    /// Removes the finalizers from the saved copy, because the resources that they guarded are
    /// gone. Warns if the Ingress's address is gone too.
    async fn prepare_copy(
        &self,
        view: &View,
        target: &ObjectRef,
        saved: &Object,
        content: &mut Value,
    ) -> Result<Option<Finding>> {
        if target.resource != alb::ingresses() || !alb::has_finalizer(saved) {
            return Ok(None);
        }
        FieldPath::of(["metadata", "finalizers"]).set(content, None);
        let mut others = view.list(&Query::new(&alb::ingresses(), None)).await?;
        others.retain(|other| !other.is_terminating());
        // One that asks for no frontend NLB may show its address for a moment after it has gone.
        let keeps = |other: &Object, address: &str| {
            alb::address(other) == Some(address)
                || (frontend::is_wanted_by(other) && frontend::address(other) == Some(address))
        };
        let lost = alb::addresses(saved).filter(|it| !others.iter().any(|other| keeps(other, it)));
        let old = match Vec::from_iter(lost)[..] {
            [] if alb::address(saved).is_some() => return Ok(None),
            [] => "the old one".to_owned(),
            ref lost => lost.join(" or "),
        };
        let cause = format!("a new load balancer has a new address, and {old} does not come back");
        let remedy = format!(
            "point DNS records at the one that `kubectl get {}` will show",
            target.for_kubectl()
        );
        Ok(Some(Finding::new(INGRESS_NEW_ADDRESS, target, cause, remedy)))
    }
}
