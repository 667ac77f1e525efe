//! The controller's Deployment, and what its flags make it serve.

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::Value;

use super::class_name;
use crate::model::object::{Object, ObjectRef, Resource, container, items, text};
use crate::support::text::shell_word;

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

    fn flag(&self, name: &str) -> Option<&str> {
        container::flag(&self.container, name)
    }

    /// Returns the name that it puts in its tags, unless only the kubelet can tell.
    pub fn cluster_name(&self) -> Option<&str> {
        let flag = self.flag("cluster-name")?;
        let name = match flag.strip_prefix("$(").and_then(|rest| rest.strip_suffix(')')) {
            Some(variable) => container::variable(&self.container, variable)?,
            None => flag,
        };
        (!name.contains("$(")).then_some(name)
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

    /// Returns the command that shows the logs of all its pods, since any may be the leader.
    pub fn logs_command(&self) -> String {
        let namespace = self.target.namespace.as_deref().unwrap_or_default();
        format!("kubectl logs deploy/{} -n {namespace} --all-pods", shell_word(&self.target.name))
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

    #[test]
    fn the_clusters_name_may_come_from_a_variable_that_the_spec_gives() {
        let env = json!([{"name": "PLAIN", "value": "green"}, {"name": "FAR", "valueFrom": {}}]);
        for (flag, name) in [("$(PLAIN)", Some("green")), ("$(FAR)", None), ("a-$(PLAIN)", None)] {
            let container = json!({"name": NAMES[0], "args": ["--cluster-name", flag], "env": env});
            let deployment = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
            assert_eq!(Controller::recognise(&deployment.into()).unwrap().cluster_name(), name);
        }
    }
}
