//! How much of a change can be taken back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Effect;
use crate::model::object::ObjectRef;

/// The variants are ordered from worst to best.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", content = "reason", rename_all = "lowercase")]
pub enum Reversibility {
    Irreversible(String),
    /// What was written comes back, but not everything is as it was.
    Compensable(String),
    Reversible,
}

impl Reversibility {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Irreversible(_) => "irreversible",
            Self::Compensable(_) => "compensable",
            Self::Reversible => "reversible",
        }
    }

    pub fn is_irreversible(&self) -> bool {
        matches!(self, Self::Irreversible(_))
    }

    /// Returns the worst of some verdicts. An irreversible one names the losses of them all.
    pub fn worst_of(verdicts: &[&Self]) -> Self {
        let losses: BTreeSet<_> = verdicts.iter().filter_map(|verdict| verdict.loss()).collect();
        if losses.is_empty() {
            return verdicts.iter().copied().min().cloned().unwrap_or(Self::Reversible);
        }
        Self::Irreversible(Vec::from_iter(losses).join("; "))
    }

    /// Returns what is lost, if it is irreversible.
    pub fn loss(&self) -> Option<&str> {
        if let Self::Irreversible(loss) = self { Some(loss) } else { None }
    }

    /// Puts the object's name before a loss, since one change may touch many objects.
    pub(in crate::engine) fn naming(self, target: &ObjectRef) -> Self {
        match self {
            Self::Irreversible(loss) if target.resource.is_in_cluster() => {
                Self::Irreversible(format!("{target}: {loss}"))
            }
            other => other,
        }
    }
}

impl Effect {
    /// Returns the default for any kind of object. The features' rules know the exceptions.
    pub(in crate::engine) fn usual_reversibility(&self) -> Reversibility {
        if self.after.is_none() {
            Reversibility::Compensable("deleted objects come back with new UIDs".into())
        } else if self.restarts_pods() {
            Reversibility::Compensable("pods restart again".into())
        } else {
            Reversibility::Reversible
        }
    }
}
