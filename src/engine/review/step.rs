//! Reduces a previewed step to what decides its outcome, without what differs in each preview.

use std::collections::HashSet;

use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use crate::clients::k8s::Method;
use crate::engine::change::{Action, Change, Effect, Verb};
use crate::engine::plan::PlanStep;
use crate::engine::preview::{Preview, StepPreview};
use crate::engine::runner::Runner;
use crate::model::object::diff::FieldChange;
use crate::model::object::secret::is_concealed;
use crate::model::object::{FieldPath, Resource, content_of};
use crate::support::secrets::mask;
use crate::support::secrets::public_digest::PublicDigest;

pub(in crate::engine) struct Reviewed<'a> {
    pub(super) runner: &'a Runner<'a>,
    foreseen: HashSet<String>,
    /// The UIDs of the objects that this run has made so far.
    made: HashSet<String>,
}

impl<'a> Reviewed<'a> {
    pub fn new(runner: &'a Runner<'a>, steps: &[StepPreview]) -> Self {
        let history = runner.session.history.borrow();
        let changes =
            history.run(runner.shared.run.id).into_iter().flat_map(|run| run.changes.values());
        let made = changes.flat_map(|it| it.effects()).filter_map(Effect::made_uid);
        Self {
            runner,
            foreseen: Preview::foreseen_uids(steps),
            made: made.map(str::to_owned).collect(),
        }
    }

    /// Returns what must stay the same for a saved preview of this step to be valid.
    pub fn digest(&self, step: &StepPreview) -> PublicDigest {
        let planned = &self.runner.plan.steps[step.position];
        let effect = |effect: &Effect| {
            let overwritten = effect.fields().into_iter().map(|it| json!([it.path, it.before]));
            // A preview from before the run could not know the UID of what that has made.
            let deleted =
                self.deleted_uid(effect).map(|uid| if self.made.contains(uid) { "" } else { uid });
            json!([effect.target.to_string(), deleted, overwritten.collect::<Value>()])
        };
        let input = |change: &Change| match &change.scope {
            _ if change.is_transient() => json!(change.sources),
            // The members of a scope change all the time, which is no reason for another review.
            Some(scope) => json!({"scope": scope}),
            None => {
                let effects: Value = change.effects.iter().map(effect).collect();
                let is_irreversible = change.reversibility.is_irreversible();
                json!([change.title(), change.sources, is_irreversible, effects])
            }
        };
        let mut changes: Vec<_> = step.changes().map(input).collect();
        changes.dedup_by(|a, b| a.is_object() && a == b);
        // A command's files are only hashed, so it is not known whether they hold a secret.
        let is_secret = |change: &Change| {
            matches!(change.action, Action::Run(_)) || change.effects.iter().any(overwrites_secret)
        };
        let mut is_secret = planned.holds_secret || step.changes().any(is_secret);
        // The parts are as large as the step's objects, so only their text is kept.
        let mut text = |part: Value| {
            is_secret = is_secret || mask::holds_secret("", &part);
            to_raw_value(&part).ok()
        };
        let definition = text(self.definition(planned));
        let changes = Vec::from_iter(changes.into_iter().map(&mut text));
        let values = Vec::from_iter(self.new_values(step).map(&mut text));
        PublicDigest::new(
            &(definition, changes, values),
            &self.runner.session.cluster.uid,
            is_secret,
        )
    }

    pub fn definition_digest(&self, step: &PlanStep) -> PublicDigest {
        self.publish(&self.definition(step), step.holds_secret)
    }

    /// Returns the step as the plan has it, with its place in the graph.
    pub(super) fn definition(&self, step: &PlanStep) -> Value {
        let needs = step.needs.iter().map(|&need| &self.runner.plan.steps[need].id);
        let mut needs: Vec<_> = needs.collect();
        needs.sort();
        json!([step.id, step.fingerprint, step.accept, needs])
    }

    /// Returns what the step writes. It takes what is asked for, since the server may add to that.
    pub(super) fn new_values(&self, step: &StepPreview) -> impl Iterator<Item = Value> {
        let run = &self.runner.shared.run;
        let marks = [run.uid.clone(), format!("{:.3}", run.started)];
        let mut basis = None;
        let changes = step.changes().filter(|it| !it.is_transient() && it.scope.is_none());
        changes.flat_map(move |change| {
            let mut all = Vec::new();
            if change.basis.is_some() && change.basis != basis {
                basis.clone_from(&change.basis);
                all.push(json!(basis.as_deref()));
            }
            if let Action::Export(_, text) = &change.action {
                all.push(text.as_str().into());
            }
            let writes =
                |it: &&Effect| it.after.is_some() && !it.is_consequence() && !it.is_command();
            for effect in change.effects.iter().filter(writes) {
                let mut values = written(change, effect);
                blank(&mut values, &marks);
                all.push(json!([effect.target.to_string(), effect.verb(), values]));
            }
            all
        })
    }

    /// Returns the UID of what an effect deletes. It is empty if the plan is still to make that.
    pub(super) fn deleted_uid<'e>(&self, effect: &'e Effect) -> Option<&'e str> {
        let uid = effect.before.as_ref().filter(|_| effect.after.is_none())?.uid();
        Some(if self.foreseen.contains(uid) { "" } else { uid })
    }

    pub(super) fn publish(&self, input: &Value, is_secret: bool) -> PublicDigest {
        let is_secret = is_secret || mask::holds_secret("", input);
        PublicDigest::new(input, &self.runner.session.cluster.uid, is_secret)
    }
}

pub(super) fn overwrites_secret(effect: &Effect) -> bool {
    let is_secret = |FieldChange { path, before, after }: &FieldChange| {
        let resource = &effect.target.resource;
        [before, after].iter().any(|it| is_concealed(resource, path, it.as_ref()))
    };
    effect.target.resource == Resource::secrets() || effect.fields().iter().any(is_secret)
}

/// Returns each field that an effect writes with its value, or the content of a new object.
fn written(change: &Change, effect: &Effect) -> Value {
    // A controller's writes follow from the object that tells it what to do.
    let has_values = change.basis.is_none() && !matches!(change.action, Action::Expect(_));
    let asked = match &change.action {
        Action::Write(request) if request.method != Method::Status && effect.reader.is_none() => {
            Some(&*request.body)
        }
        _ => None,
    };
    if effect.field_verb() == Verb::Update {
        let field = |FieldChange { path, after, .. }: FieldChange| {
            let value = asked.map_or(after, |body| path.get(body).cloned());
            json!([path, value.filter(|_| has_values)])
        };
        return effect.fields().into_iter().map(field).collect();
    }
    let Some(made) = asked.or(effect.after.as_deref()).filter(|_| has_values) else {
        return Value::Null;
    };
    let mut content = content_of(made.clone());
    // An owner that is still to be made has no UID yet.
    let owners = FieldPath::of(["metadata", "ownerReferences"]);
    if let Some(Value::Array(mut references)) = owners.get(&content).cloned() {
        references.iter_mut().for_each(|reference| FieldPath::of(["uid"]).set(reference, None));
        owners.set(&mut content, Some(references.into()));
    }
    content
}

/// Empties each text that starts with one of the run's own marks.
fn blank(value: &mut Value, marks: &[String]) {
    match value {
        Value::String(text) if marks.iter().any(|mark| text.starts_with(mark)) => text.clear(),
        Value::Array(items) => items.iter_mut().for_each(|item| blank(item, marks)),
        Value::Object(fields) => fields.values_mut().for_each(|field| blank(field, marks)),
        _ => {}
    }
}
