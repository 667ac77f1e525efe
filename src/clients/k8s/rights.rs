//! Permissions: those that requests have used, and whether this user has one.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use serde_json::{Value, json};

use super::transport::Call;
use super::{Api, ApiError, Method};
use crate::model::object::{ObjectRef, Resource};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    /// `None` means the whole cluster.
    pub namespace: Option<String>,
    pub group: String,
    /// The plural, and any subresource after a slash.
    pub resource: String,
    /// `None` means every object of the kind.
    pub name: Option<String>,
    pub verb: &'static str,
}

impl Right {
    pub fn on_all(verb: &'static str, resource: &Resource, namespace: Option<&str>) -> Self {
        let group = resource.group.clone();
        let namespace = namespace.map(str::to_owned);
        Self { namespace, group, resource: resource.plural.clone(), name: None, verb }
    }

    pub fn on(verb: &'static str, target: &ObjectRef) -> Self {
        let all = Self::on_all(verb, &target.resource, target.namespace.as_deref());
        Self { name: Some(target.name.clone()), ..all }.with_verb(verb)
    }

    /// Returns this right with another verb. RBAC cannot limit a create to one name.
    pub fn with_verb(&self, verb: &'static str) -> Self {
        Self { verb, name: self.name.clone().filter(|_| verb != "create"), ..self.clone() }
    }

    pub fn within(self, subresource: &str) -> Self {
        Self { resource: format!("{}/{subresource}", self.resource), ..self }
    }

    pub fn to_send(method: Method, target: &ObjectRef, exists: bool) -> Vec<Self> {
        let on = |verb| Self::on(verb, target);
        match method {
            Method::Apply if !exists => vec![on("patch"), on("create")],
            Method::Apply | Method::Merge | Method::Strategic => vec![on("patch")],
            Method::Post => vec![on("create")],
            Method::Replace => vec![on("update")],
            Method::Status => vec![on("patch").within("status")],
            Method::Delete => vec![on("delete")],
            Method::Evict => vec![on("create").within("eviction")],
        }
    }

    pub fn unnamed(&self) -> Self {
        Self { name: None, ..self.clone() }
    }
}

/// Prints as `patch deployments.apps app in web`.
impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = if self.group.is_empty() { String::new() } else { format!(".{}", self.group) };
        write!(f, "{} {}{group}", self.verb, self.resource)?;
        self.name.iter().try_for_each(|name| write!(f, " {name}"))?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

/// The rights that requests have used, each with whether it was refused.
#[derive(Clone, Default)]
pub struct RightsLog(Arc<Mutex<BTreeMap<Right, bool>>>);

impl RightsLog {
    pub fn add(&self, used: Vec<Right>, is_refused: bool) {
        if let Ok(mut rights) = self.0.lock() {
            rights.extend(used.into_iter().map(|right| (right, is_refused)));
        }
    }

    pub fn take(&self) -> BTreeMap<Right, bool> {
        self.0.lock().map(|mut rights| std::mem::take(&mut *rights)).unwrap_or_default()
    }
}

impl Api {
    /// Returns the same connection, which now records the rights that it uses in `rights_log`.
    pub fn logging_rights(&self, rights_log: &RightsLog) -> Self {
        Self { rights_log: Some(rights_log.clone()), ..self.clone() }
    }

    pub(super) fn log_reply<T>(
        &self,
        used: impl FnOnce() -> Vec<Right>,
        reply: &Result<T, ApiError>,
    ) {
        self.add_to_log(used, reply.as_ref().is_err_and(|error| error.code == 403));
    }

    /// Records the rights of a request that was skipped this time. A later run may have to send it.
    pub(super) fn log_rights(&self, used: impl FnOnce() -> Vec<Right>) {
        self.add_to_log(used, false);
    }

    fn add_to_log(&self, used: impl FnOnce() -> Vec<Right>, is_refused: bool) {
        if let Some(log) = &self.rights_log {
            log.add(used(), is_refused);
        }
    }

    pub async fn may(&self, right: &Right) -> Result<bool, ApiError> {
        let Right { namespace, group, resource, name, verb } = right;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({
            "namespace": namespace, "group": group, "resource": resource,
            "subresource": subresource, "name": name, "verb": verb,
        });
        let spec = json!({"resourceAttributes": attributes});
        let reply = self.review(Resource::of::<SelfSubjectAccessReview>(), spec).await?;
        Ok(reply["status"]["allowed"] == true)
    }

    /// Returns who the server takes us for.
    pub async fn user(&self) -> Result<UserInfo, ApiError> {
        let mut reply = self.review(Resource::of::<SelfSubjectReview>(), Value::Null).await?;
        let user = reply.pointer_mut("/status/userInfo").map(Value::take);
        Ok(user.and_then(|user| serde_json::from_value(user).ok()).unwrap_or_default())
    }

    /// Returns our user name as the server sees it, if the server says.
    pub async fn whoami(&self) -> Option<String> {
        self.user().await.ok()?.username
    }

    /// Sends a self-subject review. It goes as a dry run, since it stores nothing.
    async fn review(&self, resource: Resource, spec: Value) -> Result<Value, ApiError> {
        let body =
            json!({"apiVersion": resource.api_version(), "kind": resource.kind, "spec": spec});
        let call =
            Call::new("ask what this user may do".into(), http::Method::POST, resource.url(None));
        self.transport
            .send(Call { body: body.to_string().into(), ..call.param("dryRun", "All") }, None)
            .await
    }
}
