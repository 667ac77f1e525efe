//! How much of a change can be taken back.

use serde::Serialize;

use super::Effect;
use crate::model::object::ObjectRef;

/// The variants are ordered from worst to best.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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
