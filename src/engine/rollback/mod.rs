//! Rolls runs back: chooses what to undo, and shows it before anything is written.

mod converge;
mod health;
pub(super) mod order;
mod targets;
#[cfg(test)]
mod tests;
mod undo;
mod unwind;

use std::rc::Rc;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use jiff::Timestamp;

use super::journal::RunId;
use super::report::{Report, StepReport};
use super::view::DryRuns;
use super::{Effect, Event, Session};
use crate::clients::k8s;
use crate::error::{Error, ErrorKind, Result};
use crate::support::text::duration;
use targets::TargetRun;

pub use order::{Phase, UndoItem};
pub use undo::{Undo, UndoDecision, Undoer};

/// No effect takes more writes than this to undo, unless someone keeps redoing it.
const MAX_ROUNDS: usize = 16;

/// An item may take this long, unless its feature or the operator says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct RollbackOptions {
    /// The oldest run to undo. `None` means the latest run that changed something.
    pub run: Option<RunId>,
    /// If this is set, only this step and its dependents are undone.
    pub step: Option<String>,
    /// How long to wait for an object to go, a workload to recover or pods to move.
    pub timeout: Option<Duration>,
}

pub struct Rollback<'a> {
    session: &'a Session,
    timeout: Option<Duration>,
    /// The runs to undo, newest first.
    targets: Vec<TargetRun>,
    /// The preview's dry runs. Only the first wave uses them, since it changes the cluster.
    dry_runs: DryRuns,
}

/// A rollback whose preview has no blocker. Only this can be run.
pub struct ClearRollback<'a>(&'a Rollback<'a>);

/// The preview of a rollback.
pub struct RollbackPreview<'a> {
    rollback: &'a Rollback<'a>,
    report: Report,
}

impl<'a> RollbackPreview<'a> {
    pub fn report(&self) -> &Report {
        &self.report
    }

    pub fn to_clear(&self) -> Result<ClearRollback<'a>> {
        if self.report.summary.blockers > 0 {
            return Err(Error::new("the rollback cannot start; nothing was changed")
                .hint("follow each remedy, and roll back again")
                .with_kind(ErrorKind::RollbackBlocked));
        }
        Ok(ClearRollback(self.rollback))
    }
}

impl<'a> Rollback<'a> {
    pub fn new(session: &'a Session, options: &RollbackOptions) -> Result<Self> {
        let targets = targets::choose(session, options)?;
        Ok(Self { session, timeout: options.timeout, targets, dry_runs: DryRuns::default() })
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
        Undoer::new(&self.session.history.borrow(), self.session.env.registry)
    }

    fn waves(&self, target: &TargetRun, undoer: &Undoer) -> Vec<Vec<UndoItem>> {
        let history = self.session.history.borrow();
        history
            .run(target.run.id)
            .map(|run| order::waves(run, undoer, |step| target.includes(step)))
            .unwrap_or_default()
    }

    /// Returns every effect that is to be undone.
    fn effects_in_place(&self) -> Vec<Effect> {
        let history = self.session.history.borrow();
        let runs =
            self.targets.iter().filter_map(|target| Some((target, history.run(target.run.id)?)));
        let changes = runs.flat_map(|(target, run)| {
            run.changes.values().filter(|change| target.includes(&change.step))
        });
        changes
            .flat_map(|change| change.effects_in_place().map(|(_, effect)| effect.clone()))
            .collect()
    }

    pub async fn preview(&self) -> Result<RollbackPreview<'_>> {
        Ok(RollbackPreview { rollback: self, report: self.report().await? })
    }

    /// Builds the preview from the decisions that the rollback will make, assuming each succeeds.
    async fn report(&self) -> Result<Report> {
        let mut report = Report::new(&self.session.plan, &self.session.cluster);
        report.rolls_back = self.targets.iter().map(|target| target.run.id).collect();
        let mut view = self.session.live.clone().after(&Rc::default(), FixedBitSet::new());
        let undoer = self.undoer();
        let effects = self.effects_in_place();
        for feature in undoer.features() {
            report.findings.extend(feature.blockers(&view, &effects).await?);
        }
        if !report.findings.is_empty() {
            return Ok(report.with_summary());
        }
        view = view.recording_dry_runs(&self.dry_runs);
        for target in &self.targets {
            for mut wave in self.waves(target, &undoer) {
                for _ in 0..MAX_ROUNDS {
                    let live = undo::read_live(&view, &Vec::from_iter(&wave)).await;
                    let decide = async |(item, live): (_, Result<_>)| {
                        undoer.decide(&view, item, live?).await
                    };
                    let decisions = k8s::each(wave.iter().zip(live), decide).await;
                    let mut unfinished = Vec::new();
                    for (item, decision) in wave.into_iter().zip(decisions) {
                        let step = self.section(&mut report, target, &item.step);
                        match decision? {
                            UndoDecision::Done => continue,
                            UndoDecision::Left(left) => {
                                step.add_findings(left.into_iter().map(|(_, finding)| finding));
                                continue;
                            }
                            UndoDecision::Wait(wait) => {
                                step.add_wait(&wait);
                                view.assume_gone(&wait.target).await?;
                            }
                            UndoDecision::Hold(hold) => {
                                step.add_wait(&hold.what);
                                view.assume_over(&hold);
                            }
                            UndoDecision::Work(work) => {
                                for change in &work.changes {
                                    step.add_change(change);
                                    view.assume(&change.effects);
                                    undoer.note(&change.effects);
                                }
                                if let Some(hold) = work.hold {
                                    step.add_wait(&hold.what);
                                    view.assume_over(&hold);
                                }
                                step.add_findings(work.findings);
                            }
                            UndoDecision::Change(change, note) => {
                                step.add_change(&change);
                                step.add_findings(note);
                                view.assume(&change.effects);
                                undoer.note(&change.effects);
                            }
                        }
                        unfinished.push(item);
                    }
                    wave = unfinished;
                }
            }
        }
        report.steps.retain(|step| !step.actions.is_empty() || !step.findings.is_empty());
        Ok(report.with_summary())
    }

    fn section<'r>(
        &self,
        report: &'r mut Report,
        target: &TargetRun,
        step: &str,
    ) -> &'r mut StepReport {
        let position =
            report.steps.iter().position(|known| known.id == step).unwrap_or_else(|| {
                let history = self.session.history.borrow();
                let node = history
                    .run(target.run.id)
                    .and_then(|run| run.graph.iter().find(|node| node.id == step));
                report.steps.push(StepReport::new(step, node.map_or("", |node| &node.kind)));
                report.steps.len() - 1
            });
        &mut report.steps[position]
    }
}
