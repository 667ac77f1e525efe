//! What the journal holds. This is a stored format: fields may be added, never renamed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::backup_file::Save;
use crate::engine::change::settle::WriteOutcome;
use crate::engine::{Effect, Reversibility};
use crate::model::object::FieldPath;
use crate::support::secrets::mask;

pub type RunId = i64;
/// An entry's position in the whole journal.
pub type Seq = i64;

#[derive(Clone, Debug)]
pub struct Entry {
    pub seq: Seq,
    pub at: Timestamp,
    pub record: Record,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EffectId {
    pub intent: Seq,
    pub index: usize,
}

/// A step's place in the graph, kept so that rollback does not need the plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepNode {
    pub id: String,
    pub kind: String,
    pub needs: Vec<String>,
    pub fingerprint: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Record {
    /// `apply` started or resumed the run.
    ApplyBegan {
        steps: Vec<StepNode>,
        by: String,
    },
    ApplyEnded(Ending),
    StepBegan {
        step: String,
    },
    StepEnded {
        step: String,
        fingerprint: String,
        outcome: StepOutcome,
    },
    /// The findings of checks, in their JSON form. With no step, they are about the whole run.
    Found {
        step: Option<String>,
        findings: Vec<serde_json::Value>,
    },
    Saved {
        step: String,
        save: Save,
        objects: usize,
    },
    /// This is on disk before the write is sent. It holds each object's prior state.
    Intent {
        step: String,
        /// Changes that were decided together share a batch, and may be undone together.
        batch: String,
        title: String,
        effects: Vec<Effect>,
        /// The verdict that was shown and consented to. An entry may lack it.
        #[serde(default)]
        verdict: Option<Reversibility>,
        /// Whether this write is part of a rollback.
        undoing: bool,
        /// Text that must not be shown.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        secrets: Vec<String>,
        /// The values of sensitive variables that the effects hold, for readers without the plan.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        sensitive: Vec<String>,
        /// The values from Secrets that the other effects hold, for readers that never see those.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        known: Vec<String>,
    },
    /// What became of those effects of an intent that were still unconfirmed.
    Settled {
        intent: Seq,
        #[serde(rename = "fates")]
        outcomes: Vec<WriteOutcome>,
        /// After this time, no write of the intent can still land.
        quiet_at: Timestamp,
    },
    RollbackBegan {
        /// The steps to undo. `None` means the whole run.
        steps: Option<Vec<String>>,
        by: String,
    },
    /// A rollback has handled these effects. `left` lists the fields that it could not restore.
    Undone {
        effects: Vec<EffectId>,
        left: Vec<FieldPath>,
    },
    RollbackEnded(Ending),
}

impl Record {
    /// Returns the record with secrets hidden in the text that is only for display.
    pub fn masked(mut self) -> Self {
        use StepOutcome::{Done, Failed, Paused, Skipped};
        if let Self::Intent {
            verdict: Some(Reversibility::Irreversible(text) | Reversibility::Compensable(text)),
            ..
        } = &mut self
        {
            *text = mask::hide(text).into_owned();
        }
        match &mut self {
            Self::Intent { title: text, .. }
            | Self::StepEnded {
                outcome: Done(text) | Skipped(text) | Paused(text) | Failed(text),
                ..
            } => *text = mask::hide(text).into_owned(),
            Self::Found { findings, .. } => *findings = findings.iter().map(mask::json).collect(),
            _ => {}
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Complete,
    /// Everything that could be done is done, but some work remains.
    Partial,
    Paused,
    Failed,
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Partial => "partial",
            Self::Paused => "paused",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", content = "message", rename_all = "camelCase")]
pub enum StepOutcome {
    Done(String),
    Skipped(String),
    Paused(String),
    Failed(String),
}

impl StepOutcome {
    /// Returns the outcome of a step that was stopped from outside.
    pub fn halted() -> Self {
        Self::Paused("stopped at a checkpoint".to_owned())
    }

    pub fn satisfies_needs(&self) -> bool {
        matches!(self, Self::Done(_) | Self::Skipped(_))
    }

    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Done(message) => ("done", message),
            Self::Skipped(message) => ("skipped", message),
            Self::Paused(message) => ("paused", message),
            Self::Failed(message) => ("failed", message),
        }
    }
}
