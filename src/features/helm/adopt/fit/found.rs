//! The values that the search has found, each with the settings that it is for.

use serde_json::{Value, json};

use super::candidate::{Candidate, Strategy};
use super::gaps::{Assessment, Place};
use crate::clients::helm::values::{self, CommentedValues};
use crate::model::object::FieldPath;
use crate::support::text::some_of;

#[derive(Clone)]
pub struct FoundValue {
    pub key: FieldPath,
    pub value: Value,
    /// The live settings that it keeps, as a finding names them.
    pub keeps: Vec<String>,
    /// What the chart would add without it.
    pub omits: Vec<String>,
    /// Whether a render still has to show that this value is needed beside the others.
    pub needs_recheck: bool,
}

#[derive(Clone, Default)]
pub struct FoundValues(pub Vec<FoundValue>);

impl FoundValues {
    pub fn values(&self) -> Value {
        let mut values = json!({});
        self.0.iter().for_each(|entry| entry.key.set(&mut values, Some(entry.value.clone())));
        values
    }

    /// Returns `base` with these values merged over it.
    pub fn over(&self, base: &Value) -> Value {
        let mut all = base.clone();
        values::merge(&mut all, self.values());
        all
    }

    /// Adds a candidate's edits. `base` has the given values and the chart's defaults.
    pub fn add(&mut self, candidate: &Candidate, base: &Value, state: &Assessment) {
        for (key, edit) in &candidate.edits {
            let earlier =
                self.0.iter().position(|entry| entry.key == *key).map(|at| self.0.remove(at));
            let value =
                edit.applied_to(earlier.as_ref().map(|it| &it.value).or(key.get(&self.over(base))));
            self.0.retain(|entry| !entry.key.0.starts_with(&key.0));
            let (mut keeps, mut omits) = earlier.map(|it| (it.keeps, it.omits)).unwrap_or_default();
            let mut needs_recheck = candidate.edits.len() > 1
                || candidate.claims.iter().any(Place::is_name)
                // An autoscaler that is enabled later removes `replicas` from the render.
                || candidate.claims.iter().any(|it| it.path.is_under(&["spec", "replicas"]))
                || matches!(candidate.strategy, Strategy::Switch | Strategy::Guess) && value != false;
            for gap in state.gaps_at(&candidate.claims) {
                let object = &gap.place.object;
                let path = &gap.place.path;
                let subject = gap.place.to_string();
                let parent = FieldPath(path.0[..path.0.len().saturating_sub(1)].to_vec());
                let is_near = |kept: &String| {
                    *kept == subject
                        || (candidate.is_switch()
                            && parent.is_under(&["spec", "selector"])
                            && kept.starts_with(&format!("{object}#{parent}")))
                };
                // An earlier value was for the same field, and may not be needed any more.
                for entry in self.0.iter_mut().filter(|entry| entry.keeps.iter().any(is_near)) {
                    entry.needs_recheck = true;
                    needs_recheck = true;
                }
                let list = if gap.is_live { &mut keeps } else { &mut omits };
                if !list.contains(&subject) {
                    list.push(subject);
                }
            }
            let is_default = key.get(base).unwrap_or(&Value::Null) == &value;
            let is_inside_another = self.0.iter().any(|entry| entry.key.overlaps(key));
            if !is_default || is_inside_another {
                self.0.push(FoundValue { key: key.clone(), value, keeps, omits, needs_recheck });
            }
        }
    }

    pub fn without(&self, key: &FieldPath) -> Self {
        Self(self.0.iter().filter(|entry| entry.key != *key).cloned().collect())
    }

    pub fn explained(&self) -> CommentedValues {
        let sentence = |verb: &str, subjects: &[String]| {
            let short = subjects.iter().map(|subject| subject.replace("spec.template.spec.", ""));
            (!subjects.is_empty()).then(|| format!("{verb} {}.", some_of(short, 2)))
        };
        let comment = |entry: &FoundValue| {
            let sentences = [sentence("Keeps", &entry.keeps), sentence("Leaves out", &entry.omits)];
            let text = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
            (
                entry.key.clone(),
                if text.is_empty() { "The chart needs this.".to_owned() } else { text },
            )
        };
        CommentedValues { values: self.values(), comments: self.0.iter().map(comment).collect() }
    }
}
