//! A change of values that is expected to close some gaps.

use serde_json::Value;

use super::gaps::Place;
use crate::model::object::{FieldPath, items};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Edit {
    Set(Value),
    /// Takes items out of a list, and adds others at its end.
    Items {
        remove: Vec<Value>,
        add: Vec<Value>,
    },
}

pub type Edits = Vec<(FieldPath, Edit)>;

/// Where several would close the same gaps, the first of these is tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Means {
    /// A value that is there for this very field.
    Scalar,
    /// The condition right around the field.
    Switch,
    /// An entry of a map or a list that the chart passes on, such as `extraArgs`.
    Entry,
    /// Anything less likely to work.
    Guess,
    /// Leaving a live object out of the release, since the chart would spoil it.
    Omission,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub edits: Edits,
    pub means: Means,
    /// The gaps that it is meant to close.
    pub claims: Vec<Place>,
    /// Every place that its values are known to feed.
    pub reach: Vec<Place>,
    /// What it is expected to cost at places that are right already.
    pub harm: usize,
}

impl Candidate {
    pub fn new(edits: Edits, means: Means, claim: Place) -> Self {
        Self { edits, means, claims: vec![claim], reach: Vec::new(), harm: 0 }
    }

    /// Whether it comes from a condition, so that it is not known what else it changes.
    pub fn is_switch(&self) -> bool {
        self.reach.is_empty()
    }

    /// Whether the two cannot be tried in one render, or could not be told apart in it.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let contradicts = |(key, edit): &(FieldPath, Edit)| {
            other.edits.iter().any(|(theirs, their_edit)| match (edit, their_edit) {
                (Edit::Items { .. }, Edit::Items { .. }) => false,
                _ => key.overlaps(theirs) && (key, edit) != (theirs, their_edit),
            })
        };
        self.edits.iter().any(contradicts)
            || self
                .claims
                .iter()
                .any(|ours| other.claims.iter().any(|theirs| ours.overlaps(theirs)))
    }
}

impl Edit {
    /// The value that it gives a key which has the value `now`.
    pub fn applied_to(&self, now: Option<&Value>) -> Value {
        match self {
            Self::Set(value) => value.clone(),
            Self::Items { remove, add } => {
                let mut list = now.map_or(&[][..], items).to_vec();
                let found = list.windows(remove.len().max(1)).position(|run| run == remove);
                match found {
                    Some(at) => drop(list.splice(at..at + remove.len(), add.iter().cloned())),
                    None => list.extend(add.iter().cloned()),
                }
                list.into()
            }
        }
    }
}

/// Joins those that make the same edits, and keeps their order.
pub fn merged(candidates: Vec<Candidate>) -> Vec<Candidate> {
    let mut positions = std::collections::HashMap::new();
    let mut all = Vec::<Candidate>::new();
    for candidate in candidates {
        let at = *positions.entry(candidate.edits.clone()).or_insert(all.len());
        let Some(known) = all.get_mut(at) else {
            all.push(candidate);
            continue;
        };
        known.means = known.means.min(candidate.means);
        for claim in candidate.claims {
            if !known.claims.contains(&claim) {
                known.claims.push(claim);
            }
        }
    }
    all
}
