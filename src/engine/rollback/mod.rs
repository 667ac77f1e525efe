//! Rolls runs back: chooses what to undo, and shows it before anything is written.

mod converge;
mod finish;
mod health;
pub(super) mod order;
mod preview;
mod targets;
#[cfg(test)]
mod tests;
mod undo;
mod unwind;

use std::time::Duration;

use jiff::Timestamp;

use super::journal::{History, RunId};
use super::view::DryRuns;
use super::{Effect, Event, Purpose, Session};

use crate::error::Result;
use crate::model::finding::Acceptance;
use crate::support::text::duration;
use targets::TargetRun;

pub use order::{Phase, UndoItem};
pub use undo::{Undo, UndoDecision, Undoer};

/// No effect takes more writes than this to undo, unless someone keeps redoing it.
const MAX_ROUNDS: usize = 16;

/// An item may take this long, unless its feature or the operator says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub struct RollbackOptions {
    /// The oldest run to undo. `None` means the latest run that changed something.
    pub run: Option<RunId>,
    /// If this is set, only this step and its dependents are undone.
    pub step: Option<String>,
    /// How long to wait for an object to go, a workload to recover or pods to move.
    pub timeout: Option<Duration>,
    /// Subjects that may stay as they are, if the rollback has to leave them.
    pub keep: Vec<String>,
    /// What the drains of the rollback may do, beyond what the plan has accepted for its own.
    pub accept: Vec<Acceptance>,
    /// The steps whose undo may destroy something.
    pub allow_irreversible: Vec<String>,
}

pub struct Rollback<'a> {
    session: &'a Session,
    options: RollbackOptions,
    /// The runs to undo, newest first.
    targets: Vec<TargetRun>,
    /// What other plans' rollbacks have brought back since.
    restored_by_others: Vec<Effect>,
    /// The preview's dry runs. Only the first wave uses them, since it changes the cluster.
    dry_runs: DryRuns,
}

/// Returns the effects with which later runs of other plans have brought deleted objects back.
fn restored_by_others(session: &Session, since: RunId) -> Result<Vec<Effect>> {
    let own = session.history.borrow().0.iter().filter(|run| run.header.id > since).count();
    if (since + 1..session.next_run).count() == own {
        return Ok(Vec::new());
    }
    let Some(store) = session.env.state.local_store()? else { return Ok(Vec::new()) };
    let mut restored = Vec::new();
    for header in store.headers(None)? {
        if header.id > since && !session.history.borrow().knows(&header.uid) {
            let history = History(vec![store.load(header)?]);
            let effects = history.confirmed_effects();
            restored
                .extend(effects.filter(|it| matches!(it.purpose, Purpose::Restore(_))).cloned());
        }
    }
    Ok(restored)
}

impl<'a> Rollback<'a> {
    pub fn new(session: &'a Session, options: &RollbackOptions) -> Result<Self> {
        let targets = targets::choose(session, options)?;
        let restored_by_others = match targets.last() {
            Some(oldest) => restored_by_others(session, oldest.run.id)?,
            None => Vec::new(),
        };
        Ok(Self {
            session,
            options: options.clone(),
            targets,
            restored_by_others,
            dry_runs: DryRuns::default(),
        })
    }

    /// Returns the latest run that still has changes in place.
    pub fn latest_run_in_place(&self) -> Option<RunId> {
        self.session
            .history
            .borrow()
            .0
            .iter()
            .rfind(|run| run.has_changes_in_place())
            .map(|run| run.header.id)
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    /// Waits for writes that were sent just before a crash. They may land late and escape the undo.
    pub async fn wait_for_unconfirmed(&self) -> Result<()> {
        loop {
            let quiet_at = (self.session.history.borrow().0.iter())
                .flat_map(|run| run.changes.values())
                .filter(|change| change.unconfirmed().next().is_some())
                .filter_map(|change| change.quiet_at)
                .max();
            let Some(quiet_at) = quiet_at else { return Ok(()) };
            let left =
                Duration::try_from(quiet_at.duration_since(Timestamp::now())).unwrap_or_default();
            let message = format!(
                "waiting {} in case an unanswered write still lands",
                duration(left + Duration::from_secs(1))
            );
            self.session.emit(Event::Notice { message });
            tokio::time::sleep(left).await;
            self.session.confirm_writes().await?;
        }
    }

    fn undoer(&self) -> Undoer {
        let history = self.session.history.borrow();
        Undoer::new(
            &history,
            self.session.env.registry,
            self.effects_in_place(),
            self.options.clone(),
        )
        .within(&self.session.env)
        .with_restored(&self.restored_by_others)
    }

    fn timeout_or(&self, usual: Duration) -> Duration {
        self.options.timeout.unwrap_or(usual)
    }

    fn waves(&self, target: &TargetRun, undoer: &Undoer) -> Vec<Vec<UndoItem>> {
        let history = self.session.history.borrow();
        let items = |target: &TargetRun| {
            let run = history.run(target.run.id);
            run.map(|run| order::items(run, |step| target.includes(step))).unwrap_or_default()
        };
        let older = self.targets.iter().rev().take_while(|other| other.run.id < target.run.id);
        order::waves(items(target), older.flat_map(items).collect(), undoer)
    }

    /// Returns every effect that is to be undone, oldest first.
    fn effects_in_place(&self) -> Vec<Effect> {
        let history = self.session.history.borrow();
        let runs = self
            .targets
            .iter()
            .rev()
            .filter_map(|target| Some((target, history.run(target.run.id)?)));
        let changes = runs.flat_map(|(target, run)| {
            run.changes.values().filter(|change| target.includes(&change.step))
        });
        changes
            .flat_map(|change| change.effects_in_place().map(|(_, effect)| effect.clone()))
            .collect()
    }
}
