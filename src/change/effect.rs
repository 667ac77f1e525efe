//! One object going from one state to another.

use serde::{Deserialize, Serialize};

use crate::aws;
use crate::helm::{Record, Release, recipe::RELEASE_NAME, release::RUN_LABEL};
use crate::object::diff::{FieldChange, diff};
use crate::object::merge::{Prefer, replay};
use crate::object::ownership::{Ownership, owners};
use crate::object::{FieldPath, Object, ObjectRef, Resource, health};

/// Marks a new object that has no field for a manager to own, so that it can be known as ours.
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

/// A write that helps running pods from one workload or selector to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transfer {
    /// Deletes a workload, and leaves its pods running.
    Detach,
    /// Adds labels to a pod, a ReplicaSet or a revision. Its controller may remove it at any time.
    Relabel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Effect {
    pub target: ObjectRef,
    pub before: Option<Object>,
    pub after: Option<Object>,
    /// The field manager that writes it.
    pub writer: String,
    /// The Helm release that it is part of. Undo leaves a release that has moved on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// For an object made from a saved copy: the UID that it had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restores: Option<String>,
    /// For an object that only serves a check, and is removed afterwards. It is journalled so that
    /// a crash cannot leak it, but does not count as a change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub transient: bool,
    /// For what a controller is expected to do: the object that tells it to. `after` stays the
    /// prediction, since no one can say when that controller has finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<ObjectRef>,
    /// For a deed that leaves nothing to undo, such as a request for a sync.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Transfer>,
    /// For the preview of a creation: the object of this name that the run has deleted.
    #[serde(skip)]
    pub replaces: Option<Object>,
    /// Set while the write is sent but not seen. `after` is then still the prediction.
    #[serde(skip)]
    pub in_doubt: bool,
}

impl Effect {
    pub fn new(
        target: &ObjectRef,
        before: Option<Object>,
        after: Option<Object>,
        writer: &str,
    ) -> Self {
        let (target, writer) = (target.clone(), writer.to_owned());
        Self {
            target,
            before,
            after,
            writer,
            release: None,
            restores: None,
            transient: false,
            agent: None,
            spent: false,
            transfer: None,
            replaces: None,
            in_doubt: false,
        }
    }

    pub fn verb(&self) -> Verb {
        match (&self.before, &self.after) {
            (None, _) => Verb::Create,
            (Some(_), Some(_)) => Verb::Update,
            (Some(_), None) => Verb::Delete,
        }
    }

    /// Its verb, but for the creation of aws-auth, which counts as an update of an empty one.
    pub fn broad_verb(&self) -> Verb {
        if self.entrywise().is_some() { Verb::Update } else { self.verb() }
    }

    /// The fields that an update changes.
    pub fn fields(&self) -> Vec<FieldChange> {
        if let Some(edit) = self.entrywise() {
            return edit.fields;
        }
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => diff(&before.content(), &after.content()),
            _ => Vec::new(),
        }
    }

    /// What it writes: the changed fields, or the empty path for a whole object.
    pub fn paths(&self) -> Vec<FieldPath> {
        match self.broad_verb() {
            Verb::Update => self.fields().into_iter().map(|field| field.path).collect(),
            Verb::Create | Verb::Delete => vec![FieldPath::default()],
        }
    }

    pub fn only_moves_ownership(&self) -> bool {
        self.paths().is_empty()
    }

    pub fn restarts_pods(&self) -> bool {
        let rolls = matches!((&self.before, &self.after), (Some(before), Some(after))
            if before["spec"]["template"] != after["spec"]["template"]
                && !health::keeps_old_pods(after));
        self.target.resource.is_workload() && (rolls || self.replaces.is_some())
    }

    pub fn is_eviction(&self) -> bool {
        self.spent && self.after.is_none() && self.target.resource == Resource::pods()
    }

    pub fn is_command(&self) -> bool {
        self.target.resource == crate::command::resource()
    }

    pub fn is_release_record(&self) -> bool {
        Record::is_at(&self.target)
    }

    /// What `current` becomes if this effect comes on top of it.
    pub fn forward(&self, current: Option<Object>) -> Option<Object> {
        if let Some((edit, current)) = self.entrywise().zip(current.as_ref()) {
            return Some(edit.forward(current));
        }
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return self.after.clone();
        };
        let content =
            replay(&before.content(), &after.content(), &current?.content(), Prefer::Edit);
        Some(after.with_content(content.value))
    }

    /// What `current` would be had this effect not happened.
    pub fn backward(&self, current: Option<Object>) -> Option<Object> {
        if self.in_doubt {
            return current;
        }
        if let Some((edit, current)) = self.entrywise().zip(current.as_ref()) {
            return Some(edit.backward(current));
        }
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return self.before.clone();
        };
        let current = current?;
        let content = replay(&after.content(), &before.content(), &current.content(), Prefer::Edit);
        Some(current.with_content(content.value))
    }

    /// This prediction as it turned out, if `live` shows the writer's hand.
    pub fn observed(&self, live: Option<&Object>) -> Option<Self> {
        let after = match (&self.before, &self.after, live) {
            _ if self.agent.is_some() || self.is_command() => self.after.clone(),
            _ if let Some(edit) = self.entrywise() => Some(edit.observed(live?)?),
            // An update may take minutes to show, and undoing one that never came does no harm.
            _ if aws::holds(&self.target) => (self.verb() == Verb::Update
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
        Some(Self { after, in_doubt: false, ..self.clone() })
    }

    /// AWS does not say who wrote what, so this goes by values and by the run's tag.
    pub fn shows_in_aws(&self, live: Option<&Object>) -> bool {
        match (&self.before, &self.after, live) {
            (_, None, live) => live.is_none_or(Object::is_terminating),
            (None, Some(predicted), Some(live)) => aws::is_made_as(predicted, live),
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

    /// `live` without what others have done to it. It differs from the prediction where the server
    /// allocated a value or a chart made a random one.
    fn own_part(&self, predicted: &Object, live: &Object) -> Object {
        let mut content = live.content();
        let expected = predicted.content();
        for field in diff(&expected, &content) {
            let theirs = match (&field.after, &self.before) {
                // Someone removed it: the writer, if the field was the writer's to remove.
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
