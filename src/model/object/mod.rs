//! Kubernetes objects as plain JSON, and everything about them that needs no I/O.
//!
//! Typed structs drop the fields that they do not know, and a rollback has to restore every field.
//! So they are used only for checks: see [`Object::typed`].

pub mod allocated;
pub mod config;
pub mod container;
pub mod diff;
pub mod document;
pub mod health;
pub mod in_place;
mod label_index;
pub mod meaning;
pub mod merge;
pub mod ownership;
mod path;
mod path_set;
pub mod provenance;
pub mod quantity;
mod reference;
pub mod secret;
pub mod selection;
mod selector;
mod storage;

use std::sync::Arc;

use crate::error::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use label_index::{LabelIndex, SelectorIndex};
pub use path::{FieldPath, Segment};
pub use path_set::PathSet;
pub use reference::{Name, ObjectRef, Resource, ResourceNames};
pub use selector::Selector;
use storage::Storage;
pub use storage::read_packed;

/// The API groups of things that are shown as objects, but are in AWS or on this machine.
pub const AWS_GROUP: &str = "aws";
pub const LOCAL_GROUP: &str = "local";

const SERVER_METADATA: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// Counters that Kubernetes keeps in annotations.
const SERVER_ANNOTATIONS: [&str; 3] = [
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "endpoints.kubernetes.io/last-change-trigger-time",
];

/// An object as the server returned it, or as it is expected to. Cheap to clone.
#[derive(Clone, Deserialize)]
#[serde(from = "Value")]
pub struct Object(Arc<Storage>);

impl Object {
    pub fn to_value(&self) -> Value {
        Value::clone(self)
    }

    fn metadata(&self, field: &str) -> &str {
        text(&self["metadata"][field])
    }

    pub fn name(&self) -> &str {
        self.metadata("name")
    }

    pub fn namespace(&self) -> Option<&str> {
        self["metadata"]["namespace"].as_str()
    }

    pub fn uid(&self) -> &str {
        self.metadata("uid")
    }

    pub fn resource_version(&self) -> &str {
        self.metadata("resourceVersion")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn is_terminating(&self) -> bool {
        !self.metadata("deletionTimestamp").is_empty()
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        items(&self["metadata"]["finalizers"]).iter().map(text)
    }

    pub fn owner_references(&self) -> &[Value] {
        items(&self["metadata"]["ownerReferences"])
    }

    pub fn controller_reference(&self) -> Option<&Value> {
        self.owner_references().iter().find(|owner| owner["controller"] == true)
    }

    /// Returns the controller among its owners, as `kind/name`.
    pub fn controller(&self) -> Option<String> {
        let owner = self.controller_reference()?;
        Some(format!("{}/{}", text(&owner["kind"]).to_lowercase(), text(&owner["name"])))
    }

    /// Returns what people wrote: the object without its status and the server's metadata.
    pub fn content(&self) -> Value {
        // Status and field owners can be most of an object, so they are not even copied.
        fn without(map: &Value, left_out: &[&str]) -> Value {
            let Value::Object(fields) = map else { return map.clone() };
            let kept = fields.iter().filter(|(key, _)| !left_out.contains(&key.as_str()));
            kept.map(|(key, value)| (key.clone(), value.clone())).collect()
        }
        self.peek(|object| {
            let mut copy = without(object, &["status", "metadata"]);
            if let Some(metadata) = object.get("metadata") {
                copy["metadata"] = without(metadata, &SERVER_METADATA);
            }
            content_of(copy)
        })
    }

    /// Returns this object with other content. Its status and the server's metadata stay.
    pub fn with_content(&self, mut content: Value) -> Self {
        let metadata = SERVER_METADATA.map(|field| FieldPath::of(["metadata", field]));
        let annotations = SERVER_ANNOTATIONS.map(FieldPath::annotation);
        for path in metadata.iter().chain(&annotations).chain([&FieldPath::of(["status"])]) {
            path.copy(self, &mut content);
        }
        content.into()
    }

    /// Returns this object without `managedFields`, which can be most of its size.
    pub fn without_ownership(&self) -> Self {
        self.with(&FieldPath::of(["metadata", "managedFields"]), None)
    }

    /// Returns the time when its deletion was requested.
    pub fn deleted_at(&self) -> Option<jiff::Timestamp> {
        self.metadata("deletionTimestamp").parse().ok()
    }

    pub fn created_at(&self) -> Option<jiff::Timestamp> {
        self.metadata("creationTimestamp").parse().ok()
    }

    /// Whether nothing at all has been written to it since `other` was. Resource versions count up
    /// across kinds, which settles what times in whole seconds cannot.
    pub fn is_older_version_than(&self, other: &Self) -> bool {
        let number = |object: &Self| object.resource_version().parse::<u64>().ok();
        number(self).zip(number(other)).is_some_and(|(own, other)| own < other)
    }

    /// Whether its content has certainly stayed the same since `other` was created.
    pub fn was_last_edited_before(&self, other: &Self) -> bool {
        let edits = ownership::entries(self).iter().filter(|entry| entry["subresource"].is_null());
        let latest =
            edits.filter_map(|entry| text(&entry["time"]).parse::<jiff::Timestamp>().ok()).max();
        latest.zip(other.created_at()).is_some_and(|(edited, created)| {
            edited < created || (edited == created && self.is_older_version_than(other))
        })
    }

    /// Reads it as a `k8s-openapi` type, so that a misspelt field cannot make a safety check pass.
    pub fn typed<K: DeserializeOwned + Default>(&self) -> Result<K> {
        self.read_as(self)
    }

    pub fn spec<K: DeserializeOwned + Default>(&self) -> Result<K> {
        self.read_as(&self["spec"])
    }

    pub fn status<K: DeserializeOwned + Default>(&self) -> Result<K> {
        self.read_as(&self["status"])
    }

    fn read_as<K: DeserializeOwned + Default>(&self, part: &Value) -> Result<K> {
        Option::deserialize(part).map(Option::unwrap_or_default).map_err(|cause| {
            Error::new(format!("cannot read {} {}: {cause}", text(&self["kind"]), self.name()))
                .hint("correct that field")
        })
    }

    /// Returns this object with one field set, or removed if `value` is `None`.
    pub fn with(&self, path: &FieldPath, value: Option<Value>) -> Self {
        let mut changed = self.to_value();
        path.set(&mut changed, value);
        changed.into()
    }
}

pub fn content_of(mut object: Value) -> Value {
    let Some(fields) = object.as_object_mut() else { return object };
    fields.remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|field, _| !SERVER_METADATA.contains(&field.as_str()));
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|key, _| !SERVER_ANNOTATIONS.contains(&key.as_str()));
            if annotations.is_empty() {
                metadata.remove("annotations");
            }
        }
    }
    object
}

/// Returns the string, or `""` for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns a list's items, or none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns a map's entries, or none for anything else.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Returns a scalar as a template prints it.
pub fn printed(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}
