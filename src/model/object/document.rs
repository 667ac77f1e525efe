//! Objects as they are written in manifests, before the cluster has said what their kind is.

use serde::Serialize;
use serde_json::Value;

use super::{FieldPath, Name, Object, ObjectRef, content_of, items, secret, text};
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Document {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
    /// The object without status or server fields, so that a dump from kubectl is a manifest too.
    pub body: Object,
}

impl Document {
    /// Returns the objects in one YAML document: itself, or the items of a `List`.
    pub fn expand(value: Value) -> Result<Vec<Self>> {
        let item_kind = text(&value["kind"]).strip_suffix("List");
        let Some(item_kind) = item_kind.filter(|_| value.get("items").is_some()) else {
            return Ok(vec![Self::new(value)?]);
        };
        if !matches!(value["items"], Value::Array(_) | Value::Null) {
            return Err(Error::new("this list's `items` are not a list"));
        }
        let mut documents = Vec::new();
        for mut item in items(&value["items"]).iter().cloned() {
            // In the server's own lists, such as a `ConfigMapList`, only the list has a type.
            if let Some(fields) = item.as_object_mut().filter(|item| !item.contains_key("kind")) {
                fields.insert("kind".to_owned(), item_kind.into());
                fields.entry("apiVersion").or_insert_with(|| value["apiVersion"].clone());
            }
            documents.extend(Self::expand(item)?);
        }
        Ok(documents)
    }

    /// Removes kubectl's last-applied annotation, which a dump has and kubectl never applies.
    pub fn forget_last_applied(&mut self) {
        if self.body.annotation(secret::LAST_APPLIED).is_some() {
            self.body =
                self.body.with(&FieldPath::annotation(secret::LAST_APPLIED), None).content().into();
        }
    }

    fn new(value: Value) -> Result<Self> {
        let required = |field: &Value, name: &str| {
            field.as_str().filter(|text| !text.is_empty()).map(str::to_owned).ok_or_else(|| {
                Error::new(format!("this object's `{name}` is missing or is not text"))
                    .hint("every object needs `apiVersion`, `kind` and `metadata.name`")
            })
        };
        let api_version = required(&value["apiVersion"], "apiVersion")?;
        let kind = required(&value["kind"], "kind")?;
        let name = required(&value["metadata"]["name"], "metadata.name")?;
        let namespace = match &value["metadata"]["namespace"] {
            Value::Null => None,
            namespace if namespace == "" => None,
            namespace => Some(required(namespace, "metadata.namespace")?),
        };
        for name in namespace.iter().chain([&name]) {
            name.parse::<Name>().map_err(Error::new)?;
        }
        let mut body = content_of(value);
        if api_version == "v1" && kind == "Secret" {
            secret::fold_string_data(&mut body);
        }
        Ok(Self { api_version, kind, namespace, name, body: body.into() })
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether this describes `target`. One that names no namespace describes it in any.
    pub fn is(&self, target: &ObjectRef) -> bool {
        self.name == target.name
            && target.resource.is(self.group(), &[&self.kind])
            && (self.namespace.is_none()
                || target.namespace.is_none()
                || self.namespace == target.namespace)
    }

    pub const LAST_TIER: u8 = 3;

    pub fn tier(&self) -> u8 {
        tier_of(&self.kind)
    }

    /// Returns the body to send for `target`, whose namespace may have come from a default.
    pub fn body_for(&self, target: &ObjectRef) -> Value {
        let mut body = self.body.to_value();
        let namespace = target.namespace.as_deref().map(Value::from);
        FieldPath::of(["metadata", "namespace"]).set(&mut body, namespace);
        body
    }
}

/// Returns a kind's place in the creation order: after what it needs, and before any webhook.
pub fn tier_of(kind: &str) -> u8 {
    match kind {
        "Namespace" | "CustomResourceDefinition" => 0,
        "ServiceAccount" | "ConfigMap" | "Secret" | "Role" | "ClusterRole" | "PriorityClass"
        | "StorageClass" | "IngressClass" | "RuntimeClass" => 1,
        "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" | "APIService" => {
            Document::LAST_TIER
        }
        _ => 2,
    }
}
