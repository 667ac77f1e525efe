//! A cluster's controllers, classes and Ingresses, and how they belong together.

use k8s_openapi::api::networking::v1::IngressClassSpec;

use super::{
    AUTO_MODE, CLASS_ANNOTATION, CONTROLLER, Controller, class_params, finalizer_groups,
    has_finalizer, own_group, setting,
};
use crate::model::object::{Object, Selector};
use crate::support::text::some_of;

const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";

#[derive(Clone)]
pub struct AlbInventory {
    pub controllers: Vec<Controller>,
    pub classes: Vec<Object>,
    pub params: Vec<Object>,
    /// These are read only if some parameters select namespaces.
    pub namespaces: Vec<Object>,
    pub ingresses: Vec<Object>,
}

/// How the controller treats an Ingress's class.
pub enum Class<'a> {
    /// The controller serves it, with these parameters. The class annotation gives none.
    Served(Option<&'a Object>),
    /// The controller does not serve it, for this reason.
    Foreign(String),
    /// The controller cannot resolve the class, for this reason.
    Invalid(String),
}

impl AlbInventory {
    pub fn new(
        deployments: &[Object],
        classes: Vec<Object>,
        params: Vec<Object>,
        namespaces: Vec<Object>,
        ingresses: Vec<Object>,
    ) -> Self {
        let controllers = deployments.iter().filter_map(Controller::recognise).collect();
        Self { controllers, classes, params, namespaces, ingresses }
    }

    pub fn controller_for(&self, ingress: &Object) -> Option<&Controller> {
        self.controllers.iter().max_by_key(|each| (each.rank(ingress), each.is_ready()))
    }

    pub fn class_named(&self, name: &str) -> Option<&Object> {
        self.classes.iter().find(|class| class.name() == name)
    }

    /// Returns the IngressClass that applies to an Ingress that names none.
    pub fn default_class(&self) -> Option<&str> {
        self.classes.iter().find(|class| is_default(class)).map(|class| class.name())
    }

    pub fn class_of(&self, ingress: &Object) -> Class<'_> {
        let controller = self.controller_for(ingress);
        if super::is_auto_mode(ingress) {
            return Class::Foreign("its finalizer shows that EKS Auto Mode serves it".to_owned());
        }
        if let Some(annotated) = ingress.annotation(CLASS_ANNOTATION) {
            let served = controller.map_or("alb", Controller::class);
            let is_taken = controller
                .map_or(annotated == served || has_finalizer(ingress), |c| c.takes(annotated));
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
        match self.classes.iter().filter(|class| is_default(class)).collect::<Vec<_>>()[..] {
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
        let spec: IngressClassSpec = match class.spec() {
            Ok(spec) => spec,
            Err(error) => return Class::Invalid(error.message),
        };
        match spec.controller.as_deref().unwrap_or_default() {
            CONTROLLER => {
                let Some(wanted) = &spec.parameters else { return Class::Served(None) };
                let is_wanted = |params: &&Object| {
                    wanted.kind == class_params().kind && wanted.name == params.name()
                };
                match self.params.iter().find(is_wanted) {
                    Some(params) => Class::Served(Some(params)),
                    None => Class::Invalid(format!(
                        "the parameters of the IngressClass `{name}`, `{}`, do not exist",
                        wanted.name
                    )),
                }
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

    /// Says why the parameters of the Ingress's class do not admit its namespace, if they do not.
    pub fn why_barred(&self, ingress: &Object) -> Option<String> {
        let params = self.params_of(ingress)?;
        let selector = namespace_selector(params)?;
        let own = self.namespaces.iter().find(|it| Some(it.name()) == ingress.namespace());
        let params = class_params().reference(params);
        (!own.is_some_and(|namespace| selector.matches(namespace)))
            .then(|| format!("{params} is only for namespaces with {selector}"))
    }

    /// Returns the group that the Ingress asks to be in, if the controller serves it.
    pub fn group_of(&self, ingress: &Object) -> Option<String> {
        let Class::Served(params) = self.class_of(ingress) else { return None };
        let imposed = params.and_then(|params| params["spec"]["group"]["name"].as_str());
        Some(
            imposed
                .or(setting(ingress, "group.name"))
                .map_or_else(|| own_group(ingress), str::to_owned),
        )
    }

    /// Returns the Ingresses that keep a group's load balancer from being deleted. One with an
    /// invalid class, or one that bars it, counts if it has joined, because it stops the controller.
    pub fn members<'a>(&'a self, group: &str) -> Vec<&'a Object> {
        let has_joined = |ingress| finalizer_groups(ingress).iter().any(|held| held == group);
        let is_member = |ingress: &&'a Object| match self.class_of(ingress) {
            _ if ingress.is_terminating() => false,
            Class::Invalid(_) => has_joined(ingress),
            _ if self.why_barred(ingress).is_some() => has_joined(ingress),
            _ => {
                self.group_of(ingress).as_deref() == Some(group)
                    && self
                        .controller_for(ingress)
                        .is_none_or(|controller| controller.watches(ingress))
            }
        };
        self.ingresses.iter().filter(is_member).collect()
    }

    /// Returns a warning about Ingresses that may still get traffic through a group's load balancer.
    /// The controller does not count them as members, so it will not keep it for them.
    pub fn non_member_warning(&self, group: &str) -> Option<String> {
        let is_held = |other: &&Object| {
            !other.is_terminating() && finalizer_groups(other).iter().any(|held| held == group)
        };
        let names: Vec<_> = self
            .ingresses
            .iter()
            .filter(is_held)
            .map(|it| super::ingresses().reference(it))
            .collect();
        (!names.is_empty() && self.members(group).is_empty())
            .then(|| format!("; this load balancer may still serve {}", some_of(names, 8)))
    }

    /// Returns the scheme that the Ingress itself asks for, ignoring its group and the default.
    pub fn own_scheme<'a>(&'a self, ingress: &'a Object) -> Option<&'a str> {
        let imposed = self.params_of(ingress).and_then(|params| params["spec"]["scheme"].as_str());
        imposed.or(setting(ingress, "scheme"))
    }

    pub fn scheme_of<'a>(&'a self, ingress: &'a Object) -> &'a str {
        let members = self.group_of(ingress).map(|group| self.members(&group)).unwrap_or_default();
        let mut others = members.into_iter().filter(|member| member.uid() != ingress.uid());
        self.own_scheme(ingress)
            .or_else(|| others.find_map(|member| self.own_scheme(member)))
            .unwrap_or_else(|| self.default_scheme(ingress))
    }

    pub fn default_scheme(&self, ingress: &Object) -> &str {
        self.controller_for(ingress).map_or("internal", Controller::default_scheme)
    }
}

/// Returns the namespaces to which an IngressClassParams limits its class, if it does.
pub fn namespace_selector(params: &Object) -> Option<Selector> {
    let spec = &params["spec"]["namespaceSelector"];
    spec.is_object().then(|| Selector::from_spec(spec))
}

pub fn is_default(class: &Object) -> bool {
    class.annotation(DEFAULT_CLASS) == Some("true")
}
