//! A cluster's controllers, classes and Ingresses, and how they belong together.

use super::{
    AUTO_MODE, CLASS_ANNOTATION, CONTROLLER, Controller, class_params, held_for, is_held,
    own_group, setting,
};
use crate::model::object::{Object, text};

const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";

#[derive(Clone)]
pub struct AlbInventory {
    pub controllers: Vec<Controller>,
    pub classes: Vec<Object>,
    pub params: Vec<Object>,
    pub ingresses: Vec<Object>,
}

/// What the controller makes of an Ingress's class.
pub enum Class<'a> {
    /// Its own, with the parameters that apply. Under the annotation, none do.
    Served(Option<&'a Object>),
    /// Not its own, and why.
    Foreign(String),
    /// It cannot tell, and why.
    Invalid(String),
}

impl AlbInventory {
    pub fn controller_for(&self, ingress: &Object) -> Option<&Controller> {
        self.controllers.iter().max_by_key(|each| (each.fitness(ingress), each.is_ready()))
    }

    pub fn class_named(&self, name: &str) -> Option<&Object> {
        self.classes.iter().find(|class| class.name() == name)
    }

    /// The IngressClass of an Ingress that names none.
    pub fn default_class(&self) -> Option<&str> {
        let is_default = |class: &&Object| class.annotation(DEFAULT_CLASS) == Some("true");
        self.classes.iter().find(is_default).map(|class| class.name())
    }

    pub fn class_of(&self, ingress: &Object) -> Class<'_> {
        let controller = self.controller_for(ingress);
        if ingress.finalizers().any(|name| name.contains("ingress.eks.amazonaws.com/")) {
            return Class::Foreign("its finalizer shows that EKS Auto Mode serves it".to_owned());
        }
        if let Some(annotated) = ingress.annotation(CLASS_ANNOTATION) {
            let served = controller.map_or("alb", Controller::class);
            let is_taken =
                controller.map_or(annotated == served || is_held(ingress), |c| c.takes(annotated));
            return if is_taken {
                Class::Served(None)
            } else {
                Class::Foreign(format!(
                    "its class annotation is `{annotated}`, and the controller serves `{served}`"
                ))
            };
        }
        if let Some(name) = ingress["spec"]["ingressClassName"].as_str() {
            return self.resolve(name);
        }
        let is_default = |class: &&Object| class.annotation(DEFAULT_CLASS) == Some("true");
        match self.classes.iter().filter(is_default).collect::<Vec<_>>()[..] {
            [] if controller.is_some_and(|controller| controller.class().is_empty()) => {
                Class::Served(None)
            }
            [] => Class::Foreign("it has no class, and no IngressClass is the default".to_owned()),
            [default] => self.resolve(default.name()),
            _ => {
                Class::Invalid("it has no class, and several IngressClasses are the default".into())
            }
        }
    }

    fn resolve(&self, name: &str) -> Class<'_> {
        let Some(class) = self.class_named(name) else {
            return Class::Invalid(format!("the IngressClass `{name}` does not exist"));
        };
        let wanted = &class["spec"]["parameters"];
        match text(&class["spec"]["controller"]) {
            CONTROLLER if wanted.is_null() => Class::Served(None),
            CONTROLLER => {
                let is_wanted = |params: &&Object| {
                    wanted["kind"] == *class_params().kind && wanted["name"] == params.name()
                };
                let missing = || {
                    format!(
                        "the parameters of the IngressClass `{name}`, `{}`, do not exist",
                        text(&wanted["name"])
                    )
                };
                self.params
                    .iter()
                    .find(is_wanted)
                    .map_or_else(|| Class::Invalid(missing()), |params| Class::Served(Some(params)))
            }
            AUTO_MODE => Class::Foreign(format!(
                "the IngressClass `{name}` belongs to EKS Auto Mode, which shares no load balancer with the controller"
            )),
            other => Class::Foreign(format!("the IngressClass `{name}` belongs to {other}")),
        }
    }

    pub fn params_of(&self, ingress: &Object) -> Option<&Object> {
        if let Class::Served(params) = self.class_of(ingress) { params } else { None }
    }

    /// The group that it asks to be in, if the controller serves it.
    pub fn group_of(&self, ingress: &Object) -> Option<String> {
        let Class::Served(params) = self.class_of(ingress) else { return None };
        let imposed = params.and_then(|params| params["spec"]["group"]["name"].as_str());
        Some(
            imposed
                .or(setting(ingress, "group.name"))
                .map_or_else(|| own_group(ingress), str::to_owned),
        )
    }

    /// Those that keep a group's load balancer in being. One with an invalid class does, by
    /// stopping the controller.
    pub fn members(&self, group: &str) -> Vec<&Object> {
        let is_member = |ingress: &&Object| match self.class_of(ingress) {
            _ if ingress.is_terminating() => false,
            Class::Invalid(_) => held_for(ingress).iter().any(|held| held == group),
            _ => {
                self.group_of(ingress).as_deref() == Some(group)
                    && self
                        .controller_for(ingress)
                        .is_none_or(|controller| controller.watches(ingress))
            }
        };
        self.ingresses.iter().filter(is_member).collect()
    }

    /// The scheme that it asks for itself, as opposed to one that its group or a default gives it.
    pub fn own_scheme<'a>(&'a self, ingress: &'a Object) -> Option<&'a str> {
        let imposed = self.params_of(ingress).and_then(|params| params["spec"]["scheme"].as_str());
        imposed.or(setting(ingress, "scheme"))
    }

    pub fn scheme_of<'a>(&'a self, ingress: &'a Object) -> &'a str {
        let members = self.group_of(ingress).map(|group| self.members(&group)).unwrap_or_default();
        let mut others = members.into_iter().filter(|member| member.uid() != ingress.uid());
        self.own_scheme(ingress)
            .or_else(|| others.find_map(|member| self.own_scheme(member)))
            .or_else(|| self.controller_for(ingress)?.flag("default-load-balancer-scheme"))
            .unwrap_or("internal")
    }
}
