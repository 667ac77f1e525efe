//! Why an effect is made. That decides whether it counts as a change, and how it is undone.

use serde::{Deserialize, Serialize};

use crate::model::object::ObjectRef;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredPurpose", into = "StoredPurpose")]
pub enum Purpose {
    Ordinary,
    /// Kubernetes or a controller makes it, because of another effect of the same change.
    Consequence,
    /// The object only serves a check. It is journalled so that a crash cannot leak it.
    Transient,
    /// It leaves nothing to undo, as with a request for a sync.
    NoUndo,
    /// A controller is expected to make the effect, on the orders of this object. `after` stays the
    /// prediction, since no one can say when that controller has finished.
    Delegated(ObjectRef),
    /// It makes an object again from the saved copy of the one with this UID.
    Restore(String),
    /// It deletes a workload, and leaves its pods running.
    Detach,
    /// It labels a pod, ReplicaSet or revision, which its controller may delete at any time.
    Relabel,
}

/// The journal stores a purpose as these fields of its effect. At most one is set.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredPurpose {
    #[serde(skip_serializing_if = "Option::is_none")]
    restores: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    transient: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<ObjectRef>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    spent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    transfer: Option<Transfer>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    consequence: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Transfer {
    Detach,
    Relabel,
}

impl From<StoredPurpose> for Purpose {
    fn from(stored: StoredPurpose) -> Self {
        match stored {
            StoredPurpose { restores: Some(uid), .. } => Self::Restore(uid),
            StoredPurpose { transient: true, .. } => Self::Transient,
            StoredPurpose { agent: Some(agent), .. } => Self::Delegated(agent),
            StoredPurpose { spent: true, .. } => Self::NoUndo,
            StoredPurpose { transfer: Some(Transfer::Detach), .. } => Self::Detach,
            StoredPurpose { transfer: Some(Transfer::Relabel), .. } => Self::Relabel,
            StoredPurpose { consequence: true, .. } => Self::Consequence,
            _ => Self::Ordinary,
        }
    }
}

impl From<Purpose> for StoredPurpose {
    fn from(purpose: Purpose) -> Self {
        let mut stored = Self::default();
        match purpose {
            Purpose::Ordinary => {}
            Purpose::Consequence => stored.consequence = true,
            Purpose::Transient => stored.transient = true,
            Purpose::NoUndo => stored.spent = true,
            Purpose::Delegated(agent) => stored.agent = Some(agent),
            Purpose::Restore(uid) => stored.restores = Some(uid),
            Purpose::Detach => stored.transfer = Some(Transfer::Detach),
            Purpose::Relabel => stored.transfer = Some(Transfer::Relabel),
        }
        stored
    }
}
