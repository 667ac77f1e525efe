//! A write to one object. It always says which version of the object it is meant for.

use serde_json::{Value, json};

use super::transport::{Call, JSON};
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, in_place};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Server-side apply. For an absent object it can only create.
    Apply,
    /// A plain create.
    Post,
    Replace,
    Merge,
    /// A strategic merge patch where the kind has one, and a merge patch elsewhere.
    Strategic,
    /// A merge patch of the status subresource.
    Status,
    Delete,
    /// Deletes a pod if its disruption budget allows.
    Evict,
}

impl Method {
    pub fn removes(self) -> bool {
        matches!(self, Self::Delete | Self::Evict)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub target: ObjectRef,
    pub method: Method,
    pub body: Object,
    pub manager: String,
    /// Whether an unknown field is an error. If not, the server drops it.
    pub strict: bool,
}

impl Request {
    pub fn new(method: Method, target: &ObjectRef, body: impl Into<Object>, manager: &str) -> Self {
        Self {
            target: target.clone(),
            method,
            body: body.into(),
            manager: manager.to_owned(),
            strict: true,
        }
    }

    /// Lets the server drop unknown fields. This is for objects that were not written in the plan.
    pub fn lenient(self) -> Self {
        Self { strict: false, ..self }
    }

    pub fn eviction(pod: &Object, manager: &str) -> Self {
        let metadata = json!({"name": pod.name(), "namespace": pod.namespace()});
        // Its status keeps changing, so the UID alone says which pod is meant.
        let options = json!({"preconditions": {"uid": pod.uid()}});
        let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
        Self::new(Method::Evict, &Resource::pods().reference(pod), body, manager)
    }

    /// Whether the live object alone proves that this request would not change it.
    pub fn changes_nothing_in(&self, live: &Object) -> bool {
        // Of all built-in maps, a strategic patch replaces only a budget's selector whole.
        let replaces_maps = self.target.resource.is("policy", &["PodDisruptionBudget"]);
        match self.method {
            Method::Apply => in_place::is_applied(&self.body, &self.manager, live),
            Method::Merge => in_place::is_merged(&self.body, live),
            Method::Strategic => !replaces_maps && in_place::is_merged(&self.body, live),
            Method::Replace => self.body.content() == live.content(),
            _ => false,
        }
    }

    pub(super) fn call(&self, current: Option<&Object>, dry_run: bool) -> Call {
        let Self { target, method, .. } = self;
        let url = target.url();
        let (verb, url, content_type) = match method {
            Method::Apply => (http::Method::PATCH, url, "application/apply-patch+yaml"),
            Method::Post => {
                (http::Method::POST, target.resource.url(target.namespace.as_deref()), JSON)
            }
            Method::Replace => (http::Method::PUT, url, JSON),
            Method::Merge => (http::Method::PATCH, url, MERGE_PATCH),
            Method::Strategic => {
                (http::Method::PATCH, url, "application/strategic-merge-patch+json")
            }
            Method::Status => (http::Method::PATCH, url + "/status", MERGE_PATCH),
            Method::Delete => (http::Method::DELETE, url, JSON),
            Method::Evict => (http::Method::POST, url + "/eviction", JSON),
        };
        let action = match (method, current) {
            (Method::Delete, _) => "delete",
            (Method::Evict, _) => "evict",
            (_, None) => "create",
            (_, Some(_)) => "update",
        };
        let mut call = Call {
            content_type,
            body: crate::support::yaml::to_json(&self.guarded_body(current, dry_run)).into_bytes(),
            about_secret: target.resource == Resource::secrets(),
            ..Call::new(format!("{action} {target}"), verb, url)
        };
        if *method != Method::Delete {
            let validation = if self.strict { "Strict" } else { "Ignore" };
            call = call.param("fieldManager", &self.manager).param("fieldValidation", validation);
        }
        if *method == Method::Apply {
            // Forcing is safe, because the preview has shown and checked whose fields are taken.
            call = call.param("force", "true");
        }
        if dry_run { call.param("dryRun", "All") } else { call }
    }

    fn guarded_body(&self, current: Option<&Object>, dry_run: bool) -> Value {
        let guards = match current {
            _ if self.method == Method::Evict => Vec::new(),
            Some(object) => {
                vec![("uid", object.uid()), ("resourceVersion", object.resource_version())]
            }
            // No stored object has this version, so the apply creates or else conflicts.
            None if self.method == Method::Apply => vec![("resourceVersion", "1")],
            None => Vec::new(),
        };
        if self.method == Method::Delete {
            // The server reads a delete's options from the body alone when there is one.
            let dry_run = Vec::from_iter(dry_run.then_some("All"));
            let guards = Value::from_iter(guards);
            let policy = self.body["propagationPolicy"].as_str().unwrap_or("Background");
            return json!({"propagationPolicy": policy, "preconditions": guards, "dryRun": dry_run});
        }
        let mut body = self.body.to_value();
        for (field, value) in guards {
            FieldPath::of(["metadata", field]).set(&mut body, Some(value.into()));
        }
        body
    }
}

const MERGE_PATCH: &str = "application/merge-patch+json";
