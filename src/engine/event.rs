//! One stream of progress, which bars, plain lines and JSON all render.

use serde::Serialize;

use super::journal::{RunId, StepOutcome};
use crate::model::finding::Finding;
use crate::support::tally::Tally;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Event {
    RunStarted {
        run: RunId,
        resumed: bool,
    },
    /// The work of all steps begins. Only a terminal shows how far it has come.
    Counting {
        #[serde(skip)]
        tally: Tally,
    },
    StepStarted {
        step: String,
        #[serde(skip)]
        tally: Tally,
    },
    /// What a step is doing this moment.
    Working {
        step: String,
        message: String,
    },
    Waiting {
        step: String,
        message: String,
    },
    Changed {
        step: String,
        change: String,
    },
    /// A line that a command has printed.
    Output {
        step: String,
        line: String,
    },
    Finding {
        step: String,
        finding: Finding,
    },
    /// Something about the run as a whole, or a step's failed attempt.
    Notice {
        message: String,
    },
    StepEnded {
        step: String,
        #[serde(flatten)]
        outcome: StepOutcome,
        seconds: f64,
    },
}
