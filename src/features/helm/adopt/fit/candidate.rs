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

/// How a candidate closes its gaps. For the same gaps, an earlier variant is tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strategy {
    /// Sets a value that exists for exactly this field.
    Scalar,
    /// Changes the innermost template condition around the field.
    Switch,
    /// Edits an entry of a map or a list that the chart passes on, such as `extraArgs`.
    Entry,
    /// Makes any other change, which is less likely to work.
    Guess,
    /// Leaves a live object out of the release, because the chart would damage it.
    Omission,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub edits: Edits,
    pub strategy: Strategy,
    /// The gaps that it is meant to close.
    pub claims: Vec<Place>,
    /// Every place that its values are known to feed.
    pub affects: Vec<Place>,
    /// The expected cost of changing fields that are already right.
    pub harm: usize,
}

impl Candidate {
    pub fn new(edits: Edits, strategy: Strategy, claim: Place) -> Self {
        Self { edits, strategy, claims: vec![claim], affects: Vec::new(), harm: 0 }
    }

    /// Whether it comes from a template condition, so that its other effects are unknown.
    pub fn is_switch(&self) -> bool {
        self.affects.is_empty()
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
    /// Returns the value that a key has after this edit, if it has the value `now` before.
    pub fn applied_to(&self, now: Option<&Value>) -> Value {
        match self {
            Self::Set(value) => value.clone(),
            Self::Items { remove, add } => {
                let mut list = now.map_or(&[][..], items).to_vec();
                let found = list.windows(remove.len().max(1)).position(|run| run == remove);
                if let Some(at) = found {
                    list.splice(at..at + remove.len(), add.iter().cloned());
                } else {
                    list.extend(add.iter().cloned());
                }
                list.into()
            }
        }
    }
}

/// Merges candidates that make the same edits, and keeps their order.
pub fn merged(candidates: Vec<Candidate>) -> Vec<Candidate> {
    let mut positions = std::collections::HashMap::new();
    let mut all = Vec::<Candidate>::new();
    for candidate in candidates {
        let at = *positions.entry(candidate.edits.clone()).or_insert(all.len());
        let Some(known) = all.get_mut(at) else {
            all.push(candidate);
            continue;
        };
        known.strategy = known.strategy.min(candidate.strategy);
        for claim in candidate.claims {
            if !known.claims.contains(&claim) {
                known.claims.push(claim);
            }
        }
    }
    all
}
