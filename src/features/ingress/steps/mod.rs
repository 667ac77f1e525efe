//! `ingressClass` and `ingressTeardown`.

pub mod class;
pub mod teardown;

use super::alb::{self, AlbInventory, Class};
use super::codes::{INGRESS_CLASS_MISMATCH, INGRESS_CLASS_MISSING};
use crate::engine::CompileContext;
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::{Name, Object, Selector};

/// The Ingresses that a step is about.
struct IngressSelection {
    namespace: Name,
    name: Option<Name>,
    selector: Option<Selector>,
}

impl IngressSelection {
    fn new(
        cx: &CompileContext<'_>,
        namespace: Name,
        name: Option<Name>,
        selector: Option<Selector>,
    ) -> Result<Self> {
        if name.is_some() == selector.is_some() {
            let hint = "`name` takes one Ingress, `selector` all that have some labels";
            return Err(cx.error("selector", "give exactly one of `name` and `selector`", hint));
        }
        Ok(Self { namespace, name, selector })
    }

    fn among<'a>(&self, inventory: &'a AlbInventory) -> Vec<&'a Object> {
        let is_chosen = |ingress: &&Object| {
            ingress.namespace() == Some(&self.namespace)
                && self.name.as_deref().is_none_or(|name| name == ingress.name())
                && self.selector.as_ref().is_none_or(|selector| selector.matches(ingress))
        };
        inventory.ingresses.iter().filter(is_chosen).collect()
    }

    /// Returns the subject for a finding about all of these Ingresses.
    fn subject(&self) -> String {
        alb::ingresses()
            .named(Some(&self.namespace), self.name.as_deref().unwrap_or("*"))
            .to_string()
    }
}

/// Reports why the controller does not serve an Ingress, if it does not.
fn class_finding(inventory: &AlbInventory, ingress: &Object, if_foreign: &str) -> Option<Finding> {
    let target = alb::ingresses().reference(ingress);
    match inventory.class_of(ingress) {
        Class::Served(_) => None,
        Class::Foreign(cause) => {
            Some(Finding::new(INGRESS_CLASS_MISMATCH, target, cause, if_foreign))
        }
        Class::Invalid(cause) => {
            let remedy = "put the class right in an earlier step; with no IngressClass, the controller's webhook refuses every update of this Ingress";
            Some(Finding::new(INGRESS_CLASS_MISSING, target, cause, remedy))
        }
    }
}
