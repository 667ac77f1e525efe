//! `ingressClass` and `ingressTeardown`.

pub mod class;
pub mod teardown;

use super::Site;
use crate::error::Result;
use crate::finding::{Code, Finding};
use crate::object::alb::{self, Class, Estate};
use crate::object::{Name, Object, Selector};

/// The Ingresses that a step is about.
struct Choice {
    namespace: Name,
    name: Option<Name>,
    selector: Option<Selector>,
}

impl Choice {
    fn new(
        site: &Site<'_>,
        namespace: Name,
        name: Option<Name>,
        selector: Option<Selector>,
    ) -> Result<Self> {
        if name.is_some() == selector.is_some() {
            let hint = "`name` takes one Ingress, `selector` all that have some labels";
            return Err(site.error("selector", "give exactly one of `name` and `selector`", hint));
        }
        Ok(Self { namespace, name, selector })
    }

    fn among<'a>(&self, estate: &'a Estate) -> Vec<&'a Object> {
        let is_chosen = |ingress: &&Object| {
            ingress.namespace() == Some(&self.namespace)
                && self.name.as_deref().is_none_or(|name| name == ingress.name())
                && self.selector.as_ref().is_none_or(|selector| selector.matches(ingress))
        };
        estate.ingresses.iter().filter(is_chosen).collect()
    }

    /// The subject of a finding about them all.
    fn subject(&self) -> String {
        alb::ingresses()
            .named(Some(&self.namespace), self.name.as_deref().unwrap_or("*"))
            .to_string()
    }
}

/// Why the controller does not count an Ingress as its own, if it does not.
fn class_finding(estate: &Estate, ingress: &Object, if_foreign: &str) -> Option<Finding> {
    let target = alb::ingresses().reference(ingress);
    match estate.class_of(ingress) {
        Class::Served(_) => None,
        Class::Foreign(cause) => {
            Some(Finding::new(Code::IngressClassMismatch, target, cause, if_foreign))
        }
        Class::Invalid(cause) => {
            let remedy = "put the class right in an earlier step; until then the controller's webhook refuses every update of this Ingress";
            Some(Finding::new(Code::IngressClassMissing, target, cause, remedy))
        }
    }
}
