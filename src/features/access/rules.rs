//! Checks every write to aws-auth, and treats the entries inside its strings as the changed fields.
//!
//! EKS writes to the same strings, and may create the ConfigMap at any moment. So a creation only
//! adds the first entries, and a write is recognised by its values, not by its field manager.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::aws_auth::{self, changes};
use super::lockout::LockoutCheck;
use super::{grants, hazards};
use crate::clients::aws::Grant;
use crate::clients::k8s::{Eks, Right};
use crate::engine::{Change, CustomEdit, EditReader, Effect, Rules, View};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::diff::{FieldChange, is_identity};
use crate::model::object::merge::Prefer;
use crate::model::object::{FieldPath, Object, ObjectRef};

/// The content before and after a write to aws-auth.
pub struct EntryEdit {
    pub before: Value,
    pub after: Value,
    pub fields: Vec<FieldChange>,
}

pub struct AccessRules;

#[async_trait(?Send)]
impl Rules for AccessRules {
    fn edit_reader(&self, target: &ObjectRef) -> Option<EditReader> {
        let read: EditReader = |effect| Some(Box::new(EntryEdit::of(effect)?));
        (*target == aws_auth::location()).then_some(read)
    }

    fn rights_to_check(&self, target: &ObjectRef) -> Vec<Right> {
        if *target == aws_auth::location() { LockoutCheck::rights().into() } else { Vec::new() }
    }

    fn grants_to_check(&self, eks: &Eks, target: &ObjectRef) -> Vec<Grant> {
        if *target == aws_auth::location() { grants::to_check_lockouts(eks) } else { Vec::new() }
    }

    async fn check_changes(&self, view: &View, changes: &[Change]) -> Result<Vec<Finding>> {
        let target = aws_auth::location();
        let effects = changes.iter().flat_map(|change| &change.effects);
        let mut findings = Vec::new();
        for effect in effects.filter(|effect| effect.target == target) {
            findings.extend(hazards::of(&view.actual(), effect).await);
        }
        Ok(findings)
    }
}

pub fn empty_config_map() -> Value {
    let target = aws_auth::location();
    let metadata = json!({"name": target.name, "namespace": target.namespace});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
}

impl EntryEdit {
    pub fn of(effect: &Effect) -> Option<Self> {
        // Helm and the GitOps controllers manage the ConfigMap as a whole.
        if effect.target != aws_auth::location()
            || effect.release.is_some()
            || effect.delegated_to().is_some()
        {
            return None;
        }
        let after = effect.after.as_ref()?.content();
        let before = effect.before.as_ref().map_or_else(empty_config_map, Object::content);
        Some(EntryEdit::new(before, after)).filter(|edit| edit.entries().next().is_some())
    }

    pub fn new(before: Value, after: Value) -> Self {
        let mut fields = changes::diff(&before, &after);
        fields.retain(|field| !is_identity(&field.path));
        Self { before, after, fields }
    }

    /// Returns the paths of the entries that this edit changes.
    pub fn entries(&self) -> impl Iterator<Item = &FieldPath> {
        self.fields.iter().map(|field| &field.path).filter(|path| changes::entry_at(path).is_some())
    }
}

impl CustomEdit for EntryEdit {
    fn fields(&self) -> &[FieldChange] {
        &self.fields
    }

    fn forward(&self, current: &Object) -> Object {
        replayed(&self.before, &self.after, current)
    }

    fn backward(&self, current: &Object) -> Object {
        replayed(&self.after, &self.before, current)
    }

    /// Returns the object as the write left it, if `live` shows any of the written entries.
    fn observed(&self, live: &Object) -> Option<Object> {
        changes::shows_any_of([&self.before, &self.after], live)
            .then(|| live.with_content(self.after.clone()))
    }
}

fn replayed(from: &Value, to: &Value, current: &Object) -> Object {
    current.with_content(changes::replay([from, to, &current.content()], Prefer::Edit, &[]).value)
}
