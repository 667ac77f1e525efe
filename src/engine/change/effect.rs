//! An effect: the state of one object before and after a write.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Purpose;
use crate::clients::aws;
use crate::clients::helm::recipe::RELEASE_NAME;
use crate::clients::helm::release::RUN_LABEL;
use crate::clients::helm::{Release, ReleaseRecord};
use crate::engine::Remote;
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::merge::{Prefer, replay};
use crate::model::object::ownership::{Ownership, owners};
use crate::model::object::{FieldPath, Object, ObjectRef, health, read_packed};
use crate::support::secrets::mask;

/// Marks a new object as ours when it has no field that a field manager could own.
pub const CREATED_BY: &str = "eks-migrate/created-by";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Update,
    Delete,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Effect {
    pub target: ObjectRef,
    #[serde(default, deserialize_with = "read_packed")]
    pub before: Option<Object>,
    #[serde(default, deserialize_with = "read_packed")]
    pub after: Option<Object>,
    /// The field manager that writes it.
    pub writer: String,
    /// The Helm release that it is part of. Undo skips a release that has changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    #[serde(flatten)]
    pub purpose: Purpose,
    /// The cluster of the object that a delegated effect names, if that is not the run's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_cluster: Option<Box<Remote>>,
    /// In the preview of a creation, this is the object of the same name that the run deleted.
    #[serde(skip)]
    pub replaces: Option<Object>,
    /// Whether the write was sent but not confirmed. `after` is then still the prediction.
    #[serde(skip)]
    pub is_unconfirmed: bool,
    /// What the server warned of in the dry run.
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// The engine sets this from the features' rules.
    #[serde(skip)]
    pub reader: Option<EditReader>,
}

pub type EditReader = fn(&Effect) -> Option<Box<dyn CustomEdit>>;

/// An effect on an object whose fields are not those of its JSON, such as entries inside a string.
/// To create such an object counts as an update of an empty one.
pub trait CustomEdit {
    fn fields(&self) -> &[FieldChange];
    fn forward(&self, current: &Object) -> Object;
    fn backward(&self, current: &Object) -> Object;
    /// Returns the object as the write left it, if `live` shows that the write has landed.
    fn observed(&self, live: &Object) -> Option<Object>;
}

impl Effect {
    pub fn new(
        target: &ObjectRef,
        before: Option<Object>,
        after: Option<Object>,
        writer: &str,
    ) -> Self {
        let target = target.clone();
        let writer = writer.to_owned();
        Self {
            target,
            before,
            after,
            writer,
            release: None,
            purpose: Purpose::Ordinary,
            agent_cluster: None,
            reader: None,
            warnings: Vec::new(),
            replaces: None,
            is_unconfirmed: false,
        }
    }

    pub fn verb(&self) -> Verb {
        match (&self.before, &self.after) {
            (None, _) => Verb::Create,
            (Some(_), Some(_)) => Verb::Update,
            (Some(_), None) => Verb::Delete,
        }
    }

    pub fn is_transient(&self) -> bool {
        self.purpose == Purpose::Transient
    }

    /// Returns the UID of the object that it creates, if it creates one.
    pub fn made_uid(&self) -> Option<&str> {
        self.after.as_ref().filter(|_| self.before.is_none()).map(Object::uid)
    }

    pub fn is_consequence(&self) -> bool {
        self.purpose == Purpose::Consequence
    }

    pub fn has_no_undo(&self) -> bool {
        self.purpose == Purpose::NoUndo
    }

    /// Whether it stays in place after its step, for a rollback to undo.
    pub fn is_lasting(&self) -> bool {
        !self.is_transient() && !self.has_no_undo()
    }

    /// Returns the object that tells a controller to make this effect, if it is delegated.
    pub fn delegated_to(&self) -> Option<&ObjectRef> {
        if let Purpose::Delegated(agent) = &self.purpose { Some(agent) } else { None }
    }

    fn custom_edit(&self) -> Option<Box<dyn CustomEdit>> {
        self.reader?(self)
    }

    /// Returns what a field that this effect writes held before it.
    pub fn overwritten(&self, path: &FieldPath) -> Option<Value> {
        match self.custom_edit() {
            Some(edit) => edit.fields().iter().find(|field| field.path == *path)?.before.clone(),
            None => path.get(self.before.as_ref()?).cloned(),
        }
    }

    /// Returns its verb, except that a [`CustomEdit`] is always an update.
    pub fn field_verb(&self) -> Verb {
        if self.custom_edit().is_some() { Verb::Update } else { self.verb() }
    }

    /// Returns the fields that an update changes.
    pub fn fields(&self) -> Vec<FieldChange> {
        if let Some(edit) = self.custom_edit() {
            return edit.fields().to_vec();
        }
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => diff(&before.content(), &after.content()),
            _ => Vec::new(),
        }
    }

    /// Returns the paths that it writes. The empty path means the whole object.
    pub fn paths(&self) -> Vec<FieldPath> {
        self.overwrites().into_iter().map(|(path, _)| path).collect()
    }

    /// Returns each of its [paths](Self::paths), with the value that an update finds there.
    pub fn overwrites(&self) -> Vec<(FieldPath, Option<Value>)> {
        match self.field_verb() {
            Verb::Update => self.fields().into_iter().map(|it| (it.path, it.before)).collect(),
            Verb::Create | Verb::Delete => vec![(FieldPath::default(), None)],
        }
    }

    pub fn only_moves_ownership(&self) -> bool {
        self.paths().is_empty()
    }

    pub fn restarts_pods(&self) -> bool {
        let rolls = || {
            matches!((&self.before, &self.after), (Some(before), Some(after))
            if before["spec"]["template"] != after["spec"]["template"]
                && !health::keeps_old_pods(after))
        };
        self.target.resource.is_workload() && (rolls() || self.replaces.is_some())
    }

    pub fn holds_secret(&self) -> bool {
        self.before.iter().chain(&self.after).any(|object| mask::holds_secret("", object))
    }

    pub fn is_command(&self) -> bool {
        self.target.resource == crate::clients::command::resource()
    }

    pub fn is_release_record(&self) -> bool {
        ReleaseRecord::is_at(&self.target)
    }

    /// Returns `current` with this effect applied.
    pub fn forward(&self, current: Option<Object>) -> Option<Object> {
        if let Some((edit, current)) = self.custom_edit().zip(current.as_ref()) {
            return Some(edit.forward(current));
        }
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return self.after.clone();
        };
        let current = current?;
        if current == *before {
            return Some(after.clone());
        }
        let content = replay(&before.content(), &after.content(), &current.content(), Prefer::Edit);
        Some(after.with_content(content.value))
    }

    /// Returns `current` as it would be without this effect.
    pub fn backward(&self, current: Option<Object>) -> Option<Object> {
        if self.is_unconfirmed {
            return current;
        }
        if let Some((edit, current)) = self.custom_edit().zip(current.as_ref()) {
            return Some(edit.backward(current));
        }
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return self.before.clone();
        };
        let current = current?;
        let content = replay(&after.content(), &before.content(), &current.content(), Prefer::Edit);
        Some(current.with_content(content.value))
    }

    /// Returns this effect with its real result, if `live` shows that our write has landed.
    pub fn observed(&self, live: Option<&Object>) -> Option<Self> {
        let after = match (&self.before, &self.after, live) {
            _ if self.delegated_to().is_some() || self.is_command() => self.after.clone(),
            _ if let Some(edit) = self.custom_edit() => Some(edit.observed(live?)?),
            // An update may take minutes to show, and it is safe to undo one that never landed.
            _ if aws::is_aws_object(&self.target) => (self.verb() == Verb::Update
                || self.shows_in_aws(live))
            .then(|| self.after.clone())?,
            (Some(before), None, live) => {
                let gone =
                    live.is_none_or(|live| live.uid() != before.uid() || live.is_terminating());
                gone.then_some(None)?
            }
            (None, Some(predicted), Some(live)) => {
                self.created(predicted, live).then(|| Some(self.own_part(predicted, live)))?
            }
            (Some(before), Some(predicted), Some(live)) if live.uid() == before.uid() => {
                self.updated(before, live).then(|| Some(self.own_part(predicted, live)))?
            }
            _ => return None,
        };
        Some(Self { after, is_unconfirmed: false, ..self.clone() })
    }

    /// Whether `live` shows this effect. AWS records no writer, so values and the run's tag decide.
    pub fn shows_in_aws(&self, live: Option<&Object>) -> bool {
        match (&self.before, &self.after, live) {
            (_, None, live) => live.is_none_or(Object::is_terminating),
            (None, Some(predicted), Some(live)) => aws::was_created_as(predicted, live),
            (Some(_), Some(_), Some(live)) => {
                self.fields().iter().all(|field| field.path.get(live) == field.after.as_ref())
            }
            (_, Some(_), None) => false,
        }
    }

    fn created(&self, predicted: &Object, live: &Object) -> bool {
        let marks = [
            FieldPath::annotation(CREATED_BY),
            FieldPath::annotation(RELEASE_NAME),
            FieldPath::label(RUN_LABEL),
        ];
        let mut marks = marks.iter().filter(|mark| mark.get(predicted).is_some()).peekable();
        match marks.peek() {
            Some(_) => marks.all(|mark| mark.get(predicted) == mark.get(live)),
            None => Ownership::of(live).has(&self.writer),
        }
    }

    fn updated(&self, before: &Object, live: &Object) -> bool {
        let written = |field: &FieldChange| match field.path.get(live) {
            _ if field.path.is_order() => field.path.get(live) != field.path.get(before),
            now if now == field.before.as_ref() => false,
            now => now.is_none() || self.owns(live, &field.path),
        };
        match self.fields().as_slice() {
            [] => Ownership::of(before) != Ownership::of(live),
            fields => fields.iter().any(written),
        }
    }

    /// Returns `live` without the changes of other writers. It differs from the prediction where
    /// the server allocated a value or a chart made a random one.
    fn own_part(&self, predicted: &Object, live: &Object) -> Object {
        let mut content = live.content();
        let expected = predicted.content();
        for field in diff(&expected, &content) {
            let theirs = match (&field.after, &self.before) {
                // The field was removed. That was our writer's doing only if it owned the field.
                (None, Some(before)) => !self.owns(before, &field.path),
                (None, None) => false,
                (Some(_), _) => {
                    !self.owns(live, &field.path) && !owners(live, &field.path).is_empty()
                }
            };
            if theirs && !field.path.is_order() {
                field.path.copy(&expected, &mut content);
            }
        }
        live.with_content(content)
    }

    fn owns(&self, object: &Object, path: &FieldPath) -> bool {
        // Helm writes its records under a capitalised name.
        owners(object, path).iter().any(|owner| owner.eq_ignore_ascii_case(&self.writer))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::object::Resource;

    /// A Secret whose keys each have a value and an owner.
    fn secret(keys: &[(&str, &str, &str)]) -> Object {
        let data: Value = keys.iter().map(|(key, value, _)| (*key, *value)).collect();
        let owner = |(key, _, manager): &(&str, &str, &str)| json!({"manager": manager, "fieldsV1": {"f:data": {format!("f:{key}"): {}}}});
        let managed: Value = keys.iter().map(owner).collect();
        json!({"metadata": {"uid": "1", "managedFields": managed}, "data": data}).into()
    }

    fn effect(before: Option<Object>, after: Object) -> Effect {
        Effect::new(&Resource::secrets().named(Some("n"), "s"), before, Some(after), "us")
    }

    #[test]
    fn an_observed_effect_has_our_real_values_and_none_of_theirs() {
        let predicted =
            effect(Some(secret(&[("a", "old", "them")])), secret(&[("a", "guess", "us")]));
        let live = secret(&[("a", "random", "us"), ("b", "later", "them")]);
        let after = predicted.observed(Some(&live)).unwrap().after.unwrap();
        assert_eq!(after["data"], json!({"a": "random"}));
    }

    #[test]
    fn the_same_write_by_someone_else_is_not_ours() {
        let theirs = secret(&[("a", "new", "them")]);
        for before in [None, Some(secret(&[("a", "old", "them")]))] {
            assert!(
                effect(before, secret(&[("a", "new", "us")])).observed(Some(&theirs)).is_none()
            );
        }
    }
}
