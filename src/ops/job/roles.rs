//! Rights as RBAC roles.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::clients::k8s::Right;
use crate::error::{Error, Result};
use crate::model::object::{items, text};

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Default)]
pub struct Rules {
    rights: BTreeSet<Right>,
    /// The rules of the roles that the plan writes, each with its namespace.
    held: Vec<(Option<String>, Value)>,
}

impl Rules {
    pub fn of(rights: BTreeSet<Right>) -> Self {
        Self { rights, held: Vec::new() }
    }

    /// Adds what Kubernetes asks of whoever writes this object, if it is a role or a binding.
    ///
    /// A role's writer holds its rules, since `escalate` would let it write any others as well.
    pub fn allow_writing(&mut self, namespace: Option<&str>, object: &Value) {
        if !text(&object["apiVersion"]).starts_with(RBAC) {
            return;
        }
        let namespace = namespace.filter(|_| !text(&object["kind"]).starts_with("Cluster"));
        let on = |verb, kind: &Value, name: &Value| Right {
            namespace: namespace.map(str::to_owned),
            group: RBAC.to_owned(),
            resource: format!("{}s", text(kind).to_lowercase()),
            name: Some(text(name).to_owned()),
            verb,
        };
        if let role @ Value::Object(_) = &object["roleRef"] {
            self.rights.insert(on("bind", &role["kind"], &role["name"]));
        } else if object["aggregationRule"].is_object() {
            // It may come to have any rule, so only an administrator holds all of them.
            self.rights.insert(on("escalate", &object["kind"], &object["metadata"]["name"]));
        } else {
            let rules = items(&object["rules"]).iter();
            self.held.extend(rules.map(|rule| (namespace.map(str::to_owned), rule.clone())));
        }
    }

    /// Adds `other`. A namespace that the plan makes or deletes cannot hold a Role, so its rules
    /// apply to the whole cluster. That is refused for those that it takes to grant rights.
    pub fn absorb(&mut self, other: Self, passing: &[&str]) -> Result<()> {
        let binds = other.rights.iter().filter(|it| it.verb == "bind").map(|it| &it.namespace);
        let mut granting = binds.chain(other.held.iter().map(|(namespace, _)| namespace)).flatten();
        if let Some(namespace) = granting.find(|it| passing.contains(&it.as_str())) {
            return Err(Error::new(format!(
                "the plan makes or deletes the namespace {namespace} together with roles or bindings in it, so its Job could grant those rights in every namespace"
            ))
            .hint("make that namespace beforehand, or delete it afterwards, yourself"));
        }
        let lasting =
            |namespace: Option<String>| namespace.filter(|it| !passing.contains(&it.as_str()));
        let rights = other.rights.into_iter();
        self.rights.extend(rights.map(|it| Right { namespace: lasting(it.namespace), ..it }));
        self.held.extend(other.held);
        Ok(())
    }

    /// Returns one role for each namespace, and one with no namespace for the whole cluster.
    pub fn roles(&self) -> Vec<Value> {
        let rights = &self.rights;
        let is_covered = |right: &&Right| {
            let wider = [right.unnamed(), Right { namespace: None, ..right.unnamed() }];
            wider.iter().any(|wider| wider != *right && rights.contains(wider))
        };
        let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for right in rights.iter().filter(|right| !is_covered(right)) {
            names
                .entry((&right.namespace, &right.group, &right.resource, right.verb))
                .or_default()
                .extend(&right.name);
        }
        let mut verbs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ((namespace, group, resource, verb), names) in names {
            verbs.entry((namespace, group, resource, names)).or_default().push(verb);
        }
        let mut rules: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ((namespace, group, resource, names), verbs) in verbs {
            let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
            if !names.is_empty() {
                rule["resourceNames"] = json!(names);
            }
            rules.entry(namespace).or_default().push(rule);
        }

        for (namespace, rule) in &self.held {
            let known = rules.entry(namespace).or_default();
            if !known.contains(rule) {
                known.push(rule.clone());
            }
        }
        let role = |(namespace, rules): (&Option<String>, Vec<Value>)| json!({"namespace": namespace.as_deref().unwrap_or_default(), "rules": rules});
        rules.into_iter().map(role).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_takes_bind_on_its_role_alone_and_a_role_takes_its_own_rules() {
        let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]});
        let version = format!("{RBAC}/v1");
        let view = json!({"kind": "ClusterRole", "name": "view"});
        let rules = || {
            let mut rules = Rules::default();
            rules.allow_writing(
                Some("a"),
                &json!({"apiVersion": version, "kind": "RoleBinding", "roleRef": view}),
            );
            rules.allow_writing(
                Some("new"),
                &json!({"apiVersion": version, "kind": "Role", "rules": [rule, rule]}),
            );
            rules
        };
        let mut all = Rules::default();
        for passing in ["a", "new"] {
            assert!(
                all.absorb(rules(), &[passing]).unwrap_err().message.contains("in every namespace")
            );
        }
        all.absorb(rules(), &["other"]).unwrap();
        let bind = json!({"apiGroups": [RBAC], "resources": ["clusterroles"], "verbs": ["bind"], "resourceNames": ["view"]});
        assert_eq!(
            all.roles(),
            [
                json!({"namespace": "a", "rules": [bind]}),
                json!({"namespace": "new", "rules": [rule]})
            ]
        );
    }
}
