//! The values that have been found, each with what it is for.

use serde_json::{Value, json};

use super::candidate::{Candidate, Means};
use super::gaps::{Assessment, Place};
use crate::clients::helm::values::{self, Explained};
use crate::model::object::FieldPath;
use crate::support::text::some_of;

#[derive(Clone)]
pub struct Entry {
    pub key: FieldPath,
    pub value: Value,
    /// The live settings that it keeps, as a finding names them.
    pub keeps: Vec<String>,
    /// What the chart would add without it.
    pub omits: Vec<String>,
    /// Whether a render has yet to show that it is needed beside the others.
    pub is_doubtful: bool,
}

#[derive(Clone, Default)]
pub struct Found(pub Vec<Entry>);

impl Found {
    pub fn values(&self) -> Value {
        let mut values = json!({});
        self.0.iter().for_each(|entry| entry.key.set(&mut values, Some(entry.value.clone())));
        values
    }

    /// These values, laid over `base`.
    pub fn over(&self, base: &Value) -> Value {
        let mut all = base.clone();
        values::merge(&mut all, self.values());
        all
    }

    /// Adds a candidate's edits. `base` has the values that hold without any that were found.
    pub fn add(&mut self, candidate: &Candidate, base: &Value, state: &Assessment) {
        for (key, edit) in &candidate.edits {
            let earlier =
                self.0.iter().position(|entry| entry.key == *key).map(|at| self.0.remove(at));
            let value =
                edit.applied_to(earlier.as_ref().map(|it| &it.value).or(key.get(&self.over(base))));
            self.0.retain(|entry| !entry.key.0.starts_with(&key.0));
            let (mut keeps, mut omits) = earlier.map(|it| (it.keeps, it.omits)).unwrap_or_default();
            let mut is_doubtful = candidate.edits.len() > 1
                || candidate.claims.iter().any(Place::is_name)
                // An autoscaler that is switched on later takes the count out of the render.
                || candidate.claims.iter().any(|it| it.path.is_under(&["spec", "replicas"]))
                || matches!(candidate.means, Means::Switch | Means::Guess) && value != false;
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
                    entry.is_doubtful = true;
                    is_doubtful = true;
                }
                let list = if gap.is_live { &mut keeps } else { &mut omits };
                if !list.contains(&subject) {
                    list.push(subject);
                }
            }
            let is_default = key.get(base).unwrap_or(&Value::Null) == &value;
            let is_inside_another = self.0.iter().any(|entry| entry.key.overlaps(key));
            if !is_default || is_inside_another {
                self.0.push(Entry { key: key.clone(), value, keeps, omits, is_doubtful });
            }
        }
    }

    pub fn without(&self, key: &FieldPath) -> Self {
        Self(self.0.iter().filter(|entry| entry.key != *key).cloned().collect())
    }

    pub fn explained(&self) -> Explained {
        let sentence = |verb: &str, subjects: &[String]| {
            let short = subjects.iter().map(|subject| subject.replace("spec.template.spec.", ""));
            (!subjects.is_empty()).then(|| format!("{verb} {}.", some_of(short, 2)))
        };
        let comment = |entry: &Entry| {
            let sentences = [sentence("Keeps", &entry.keeps), sentence("Leaves out", &entry.omits)];
            let text = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
            (
                entry.key.clone(),
                if text.is_empty() { "The chart needs this.".to_owned() } else { text },
            )
        };
        Explained { values: self.values(), comments: self.0.iter().map(comment).collect() }
    }
}
