//! Effects on aws-auth, whose fields are the entries inside its strings.
//!
//! EKS writes to the same strings, and may create the ConfigMap at any moment. So a creation is
//! just the first entries, and a write is known by its values and not by who owns the string.

use serde_json::{Value, json};

use super::Effect;
use crate::aws_auth::{self, changes};
use crate::object::diff::{FieldChange, is_identity};
use crate::object::merge::Prefer;
use crate::object::{FieldPath, Object};

/// The content before and after a write to aws-auth.
pub struct Entrywise {
    pub before: Value,
    pub after: Value,
    pub fields: Vec<FieldChange>,
}

impl Effect {
    pub fn entrywise(&self) -> Option<Entrywise> {
        // Helm and the GitOps controllers keep the ConfigMap as a whole.
        if self.target != aws_auth::location() || self.release.is_some() || self.agent.is_some() {
            return None;
        }
        let after = self.after.as_ref()?.content();
        let before = self.before.as_ref().map_or_else(empty_config_map, Object::content);
        Some(Entrywise::new(before, after)).filter(|edit| edit.entries().next().is_some())
    }

    /// What a field that this effect writes held before it.
    pub fn overwritten(&self, path: &FieldPath) -> Option<Value> {
        changes::get(self.before.as_ref()?, path)
    }
}

pub fn empty_config_map() -> Value {
    let target = aws_auth::location();
    let metadata = json!({"name": target.name, "namespace": target.namespace});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
}

impl Entrywise {
    pub fn new(before: Value, after: Value) -> Self {
        let mut fields = changes::diff(&before, &after);
        fields.retain(|field| !is_identity(&field.path));
        Self { before, after, fields }
    }

    /// The addresses of the entries that it changes.
    pub fn entries(&self) -> impl Iterator<Item = &FieldPath> {
        self.fields.iter().map(|field| &field.path).filter(|path| changes::entry_at(path).is_some())
    }

    pub(super) fn forward(&self, current: &Object) -> Object {
        replayed(&self.before, &self.after, current)
    }

    pub(super) fn backward(&self, current: &Object) -> Object {
        replayed(&self.after, &self.before, current)
    }

    /// The object as the write left it, if `live` has any of its entries.
    pub(super) fn observed(&self, live: &Object) -> Option<Object> {
        let has_landed = |entry| {
            changes::has_entry_of(live, &self.after, entry)
                && !changes::has_entry_of(live, &self.before, entry)
        };
        self.entries().any(has_landed).then(|| live.with_content(self.after.clone()))
    }
}

fn replayed(from: &Value, to: &Value, current: &Object) -> Object {
    current.with_content(changes::replay([from, to, &current.content()], Prefer::Edit, &[]).value)
}
