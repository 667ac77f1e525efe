//! Previews, runs and takes back plans. It never prints: all that it has to say is an [`Event`] or
//! a [`Report`].

mod apply;
mod approval;
mod conflicts;
mod connect;
mod deferral;
mod event;
mod execution;
mod hazards;
mod ingress;
mod permissions;
mod preview;
pub mod report;
mod rollback;
mod runner;
mod schedule;
mod selectors;
mod session;
mod signoff;
mod waiting;
mod writing;

pub use apply::Options;
pub use connect::{Connection, Doubt, connect};
pub use event::Event;
pub use report::Report;
pub use rollback::{Rollback, RollbackScope};
pub use runner::Runner;
pub use session::{Environment, Session};

use crate::finding::Finding;
use crate::journal::{Ending, RunId, StepOutcome};
use crate::plan::Opening;

/// How an `apply` or a `rollback` came out.
pub struct Outcome {
    pub run: RunId,
    pub ending: Ending,
    /// The steps that ended, in the order in which they did.
    pub steps: Vec<(String, StepOutcome)>,
    pub not_started: Vec<String>,
    /// Steps that paused for `--allow-irreversible`.
    pub needs_consent: Vec<String>,
    /// What a rollback had to leave, and the file that holds the earlier state of it.
    pub left: Vec<Finding>,
    pub saved_copies: Option<std::path::PathBuf>,
    /// Whether the run has anything for a rollback to undo.
    pub changed_something: bool,
    /// The workloads that the run has deleted from around their pods, and has yet to make again.
    pub detached: Vec<String>,
    /// Why the run had to stop, if the Lease went to someone else.
    pub lost_lease: Option<String>,
    /// The next opening, if the run stopped because its window closed.
    pub reopens: Option<Opening>,
}

impl Outcome {
    fn new(run: RunId, ending: Ending) -> Self {
        Self {
            run,
            ending,
            steps: Vec::new(),
            not_started: Vec::new(),
            needs_consent: Vec::new(),
            left: Vec::new(),
            saved_copies: None,
            changed_something: false,
            detached: Vec::new(),
            lost_lease: None,
            reopens: None,
        }
    }
}
