//! Takes runs back: chooses what to undo, and shows it before anything is written.

mod converge;
mod health;
mod targets;
mod unwind;

use std::rc::Rc;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use jiff::Timestamp;

use super::report::{Report, StepReport};
use super::{Event, Session};
use crate::change::Effect;
use crate::error::Result;
use crate::journal::RunId;
use crate::k8s;
use crate::text::duration;
use crate::undo::{self, Item, Undoer, Verdict};
use crate::view::{DryRuns, View};
use targets::Target;

/// No effect takes more writes than this to undo, unless someone keeps redoing it.
const MOST_ROUNDS: usize = 16;

/// How long anything but a move of capacity is waited for, unless the operator says otherwise.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct RollbackScope {
    /// Unwind back through this run. `None` is the latest that changed something.
    pub run: Option<RunId>,
    /// Only this step and its dependents.
    pub step: Option<String>,
    /// How long to wait for an object to go, a workload to recover or pods to move.
    pub timeout: Option<Duration>,
}

pub struct Rollback<'a> {
    session: &'a Session,
    timeout: Option<Duration>,
    /// Newest first.
    targets: Vec<Target>,
    /// The preview's. Only the first wave uses them, as the later ones meet a cluster that has changed.
    dry_runs: DryRuns,
}

impl<'a> Rollback<'a> {
    pub fn new(session: &'a Session, scope: &RollbackScope) -> Result<Self> {
        let targets = targets::choose(session, scope)?;
        Ok(Self { session, timeout: scope.timeout, targets, dry_runs: DryRuns::default() })
    }

    /// The latest run that still has changes in place.
    pub fn latest_standing(&self) -> Option<RunId> {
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

    /// A write that was sent just before a crash may land later. Undoing first would miss it.
    pub async fn wait_out_doubts(&self) -> Result<()> {
        loop {
            let quiet_at = (self.session.history.borrow().0.iter())
                .flat_map(|run| run.deeds.values())
                .filter(|deed| deed.doubts().next().is_some())
                .filter_map(|deed| deed.quiet_at)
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
            self.session.settle_doubts().await?;
        }
    }

    fn waves(&self, target: &Target) -> Vec<Vec<Item>> {
        let history = self.session.history.borrow();
        history
            .run(target.run.id)
            .map(|run| undo::waves(run, |step| target.includes(step)))
            .unwrap_or_default()
    }

    /// Every effect that is to be undone.
    fn standing(&self) -> Vec<Effect> {
        let history = self.session.history.borrow();
        let runs =
            self.targets.iter().filter_map(|target| Some((target, history.run(target.run.id)?)));
        let deeds = runs.flat_map(|(target, run)| {
            run.deeds.values().filter(|deed| target.includes(&deed.step))
        });
        deeds.flat_map(|deed| deed.standing().map(|(_, effect)| effect.clone())).collect()
    }

    /// Goes through the same verdicts as the rollback will, assuming each one carried out.
    pub async fn preview(&self) -> Result<Report> {
        let mut report = Report::new(&self.session.plan, &self.session.cluster);
        report.rolls_back = self.targets.iter().map(|target| target.run.id).collect();
        let mut view = View::live(&self.session.reach).after(&Rc::default(), FixedBitSet::new());
        report.findings = undo::obstacles(&view, &self.standing()).await?;
        if !report.findings.is_empty() {
            return Ok(report.summed());
        }
        let undoer = Undoer::new(&self.session.history.borrow());
        view = view.recording(&self.dry_runs);
        for target in &self.targets {
            for mut wave in self.waves(target) {
                for _ in 0..MOST_ROUNDS {
                    let live = undo::look(&view, &Vec::from_iter(&wave)).await;
                    let decide = async |(item, live): (_, Result<_>)| {
                        undoer.decide(&view, item, live?).await
                    };
                    let verdicts = k8s::each(wave.iter().zip(live), decide).await;
                    let mut unfinished = Vec::new();
                    for (item, verdict) in wave.into_iter().zip(verdicts) {
                        let step = self.section(&mut report, target, &item.step);
                        match verdict? {
                            Verdict::Done => continue,
                            Verdict::Left(left) => {
                                step.add_findings(left.into_iter().map(|(_, finding)| finding));
                                continue;
                            }
                            Verdict::Wait(wait) => {
                                step.add_wait(&wait);
                                view.assume_gone(&wait.target).await?;
                            }
                            Verdict::Hold(hold) => {
                                step.add_wait(&hold.what);
                                view.outwait(&hold.what);
                            }
                            Verdict::Work(work) => {
                                for change in &work.changes {
                                    step.add_change(change);
                                    view.assume(&change.effects);
                                    undoer.note(&change.effects);
                                }
                                if let Some(hold) = work.hold {
                                    step.add_wait(&hold.what);
                                    view.outwait(&hold.what);
                                }
                                step.add_findings(work.findings);
                            }
                            Verdict::Change(change, note) => {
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
        Ok(report.summed())
    }

    fn section<'r>(
        &self,
        report: &'r mut Report,
        target: &Target,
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
