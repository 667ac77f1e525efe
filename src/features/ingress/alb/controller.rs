//! The controller's Deployment, and what its flags make it serve.

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::Value;

use super::class_name;
use crate::model::object::{Object, ObjectRef, Resource, container, items, text};

const NAMES: [&str; 2] = ["aws-load-balancer-controller", "aws-alb-ingress-controller"];

#[derive(Clone)]
pub struct Controller {
    pub target: ObjectRef,
    pub deployment: Object,
    container: Value,
}

impl Controller {
    pub fn resource() -> Resource {
        Resource::of::<Deployment>()
    }

    /// Recognises the controller by its image, or by the container name that its chart uses.
    pub fn recognise(deployment: &Object) -> Option<Self> {
        let is_it = |container: &&Value| {
            NAMES
                .iter()
                .any(|name| text(&container["image"]).contains(name) || container["name"] == *name)
        };
        let container =
            items(&deployment["spec"]["template"]["spec"]["containers"]).iter().find(is_it)?;
        let target = Self::resource().reference(deployment);
        Some(Self { target, deployment: deployment.clone(), container: container.clone() })
    }

    pub fn container_name(&self) -> &str {
        text(&self.container["name"])
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        container::flag(&self.container, name)
    }

    pub fn class(&self) -> &str {
        self.flag("ingress-class").unwrap_or("alb")
    }

    pub fn default_scheme(&self) -> &str {
        self.flag("default-load-balancer-scheme").unwrap_or("internal")
    }

    /// Whether the controller serves an Ingress whose class annotation has this value.
    pub fn takes(&self, annotation: &str) -> bool {
        annotation == self.class() || (self.class().is_empty() && annotation == "alb")
    }

    pub fn watched_namespace(&self) -> Option<&str> {
        self.flag("watch-namespace").filter(|namespace| !namespace.is_empty())
    }

    pub fn watches(&self, ingress: &Object) -> bool {
        self.watched_namespace().is_none_or(|watched| Some(watched) == ingress.namespace())
    }

    pub fn is_ready(&self) -> bool {
        self.deployment["spec"]["replicas"] != 0
            && self.deployment["status"]["readyReplicas"].as_i64() > Some(0)
    }

    /// Ranks this controller for an Ingress. Of several, the highest is the one meant for it.
    pub fn rank(&self, ingress: &Object) -> (bool, bool) {
        (class_name(ingress).is_some_and(|class| self.takes(class)), self.watches(ingress))
    }

    pub fn service_account(&self) -> ObjectRef {
        let name = self.deployment["spec"]["template"]["spec"]["serviceAccountName"].as_str();
        Resource::service_accounts()
            .named(self.target.namespace.as_deref(), name.unwrap_or("default"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn flags_are_read_in_both_spellings_and_the_last_wins() {
        let args = [
            "--ingress-class=a",
            "--ingress-class",
            "b",
            "--ingress-class-x=c",
            "--watch-namespace=",
        ];
        let container = json!({"image": "mirror/aws-load-balancer-controller:v3", "args": args});
        let deployment = json!({"spec": {"template": {"spec": {"containers": [{}, container]}}}});
        let controller = Controller::recognise(&deployment.into()).unwrap();
        assert_eq!((controller.class(), controller.watched_namespace()), ("b", None));
    }
}
