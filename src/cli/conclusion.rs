//! A command's result on one cluster, in brief, for tables, notices and metrics.

use serde::Serialize;

use super::Exit;
use super::render::ending;
use super::terminal::Terminal;
use crate::engine::Outcome;
use crate::engine::journal::{RunId, StepOutcome};
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunResult {
    Done,
    NothingToDo,
    Pending,
    /// Its window is closed, or an earlier wave is not done.
    NotStarted,
    Paused,
    Locked,
    Failed,
    RolledBack,
    RollbackIncomplete,
}

impl RunResult {
    pub fn words(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::NothingToDo => "nothing to do",
            Self::Pending => "changes pending",
            Self::NotStarted => "not started",
            Self::Paused => "paused",
            Self::Locked => "locked",
            Self::Failed => "failed",
            Self::RolledBack => "rolled back",
            Self::RollbackIncomplete => "rollback incomplete",
        }
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Conclusion {
    #[serde(rename = "exitCode", serialize_with = "code")]
    pub exit: Exit,

    pub result: RunResult,
    /// The fleet member's name, or else the context's name. It is empty until that is known.
    pub cluster: String,
    pub run: Option<RunId>,
    pub message: String,
}

fn code<S: serde::Serializer>(exit: &Exit, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u8(*exit as u8)
}

impl Conclusion {
    pub fn new(exit: Exit, result: RunResult, message: impl Into<String>) -> Self {
        let message = crate::support::secrets::mask::hide(&message.into()).into_owned();
        Self { exit, result, cluster: String::new(), run: None, message }
    }

    pub fn stopped(terminal: &Terminal) -> Self {
        Self::new(ending::not_started(terminal), RunResult::NotStarted, "it was stopped")
    }

    fn of_exit(exit: Exit, message: String) -> Self {
        let result = match exit {
            Exit::Done => RunResult::Done,
            Exit::Failed => RunResult::Failed,
            Exit::ChangesPending => RunResult::Pending,
            Exit::Paused => RunResult::Paused,
            Exit::Locked => RunResult::Locked,
            Exit::RollbackIncomplete => RunResult::RollbackIncomplete,
        };
        Self::new(exit, result, message)
    }

    pub fn of(exit: Exit, outcome: Option<&Outcome>) -> Self {
        let Some(outcome) = outcome else { return Self::new(exit, RunResult::NothingToDo, "") };
        let stopped = outcome
            .steps
            .iter()
            .filter(|(_, result)| !result.satisfies_needs() && *result != StepOutcome::halted());
        let reasons = stopped.map(|(step, result)| {
            format!("{step}: {}", result.parts().1.lines().next().unwrap_or_default())
        });
        let window =
            outcome.reopens.iter().map(|opening| format!("the window opens again on {opening}"));
        let message = reasons.chain(window).collect::<Vec<_>>().join("; ");
        let conclusion = Self { run: Some(outcome.run), ..Self::of_exit(exit, message) };
        if outcome.changed_something || exit != Exit::Done {
            conclusion
        } else {
            Self { result: RunResult::NothingToDo, ..conclusion }
        }
    }

    /// Returns the conclusion in `result`. An error is printed, and becomes a conclusion too.
    pub fn or_print_error(result: Result<Self>, terminal: &Terminal) -> Self {
        result
            .unwrap_or_else(|error| Self::of_exit(super::fail(terminal, &error), error.to_string()))
    }

    pub fn on(self, cluster: &str) -> Self {
        Self { cluster: cluster.to_owned(), ..self }
    }

    /// Returns the exit code of the result that most needs attention.
    pub fn worst(all: &[Self]) -> Exit {
        let order = [
            Exit::RollbackIncomplete,
            Exit::Failed,
            Exit::Locked,
            Exit::Paused,
            Exit::ChangesPending,
        ];
        order.into_iter().find(|exit| all.iter().any(|one| one.exit == *exit)).unwrap_or(Exit::Done)
    }
}
