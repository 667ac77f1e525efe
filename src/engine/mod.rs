//! Previews, runs and rolls back plans.
//!
//! It is handed a [`Registry`] of features, and names none of them. It never prints: all that it
//! has to say is an [`Event`] or a [`Report`].

mod apply;
pub mod backup_file;
mod change;
pub mod codes;
mod connect;
mod elsewhere;
mod event;
mod feature;
pub mod journal;
mod keys;
mod locked_session;
mod lockout;
pub mod plan;
mod plan_folder;
mod preview;
mod remote;
pub mod report;
mod review;
mod rollback;
mod rules;
mod runner;
mod schedule;
mod session;
mod step;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod verdict;
mod view;
mod waiting;

use crate::model::finding::Finding;
use journal::{Ending, RunId, StepOutcome};
use plan::Opening;

pub use apply::ApplyOptions;
pub use change::{
    Action, CREATED_BY, Change, CustomEdit, EditReader, Effect, Key, Purpose, Reversibility, Verb,
};
pub use connect::{AccountProblem, Connection, connect};
pub use elsewhere::news_of_lease;
pub use event::Event;
pub use feature::{Feature, Registry};
pub use keys::vault_of_cluster;
pub use plan_folder::PlanFolder;
pub use preview::{ClearPreview, NO_DRY_RUN, Preview, PreviewedPlan};
pub use remote::{Remote, RemoteView};
pub use report::Report;
pub use rollback::{Phase, Rollback, RollbackOptions, Undo, UndoDecision, UndoItem, Undoer};
pub use rules::Rules;
pub use runner::Runner;
pub use session::{Environment, Session};
pub use step::{
    Attempt, Compile, CompileContext, Context, Decision, GrantContext, Hold, Placed, Role, Step,
    StepKind, StepReference, Turn, place,
};
pub use verdict::Scene;
pub use view::{
    Survey, View, Wait, composed_object, dropped_by_schema, is_automatic, rejection, replacing,
};

/// The result of an `apply` or a `rollback`.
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
    pub saved_copies: Option<String>,
    /// Whether `--keep` would close the rollback. It would not if something stopped it short.
    pub may_keep: bool,
    /// Whether the run has anything for a rollback to undo.
    pub changed_something: bool,
    /// The workloads that the run deleted without their pods, and has not yet recreated.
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
            may_keep: true,
            changed_something: false,
            detached: Vec::new(),
            lost_lease: None,
            reopens: None,
        }
    }
}
