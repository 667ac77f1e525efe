//! Takes runs back: chooses what to undo, and shows it before anything is written.

mod health;
mod unwind;

use std::time::Duration;

use jiff::Timestamp;

use super::report::{Report, StepReport};
use super::{Event, Session};
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::journal::{Ending, Run, RunHeader, RunId, RunState};
use crate::k8s;
use crate::plan::names_step;
use crate::text::{duration, suggest};
use crate::undo::{self, Item, Undoer, Verdict};
use crate::view::View;

/// No effect takes more writes than this to undo, unless someone keeps redoing it.
const MOST_ROUNDS: usize = 8;

pub struct RollbackScope {
    /// Unwind back through this run. `None` is the latest that changed something.
    pub run: Option<RunId>,
    /// Only this step and its dependents.
    pub step: Option<String>,
    /// How long to wait for an object to go, or for a workload to recover.
    pub timeout: Duration,
}

pub struct Rollback<'a> {
    session: &'a Session,
    timeout: Duration,
    /// Newest first.
    targets: Vec<Target>,
}

struct Target {
    run: RunHeader,
    /// `None` is the whole run.
    steps: Option<Vec<String>>,
}

impl Target {
    fn includes(&self, step: &str) -> bool {
        self.steps.as_ref().is_none_or(|steps| steps.iter().any(|id| id == step))
    }
}

impl<'a> Rollback<'a> {
    pub fn new(session: &'a Session, scope: &RollbackScope) -> Result<Self> {
        let history = session.history.borrow();
        if let Some(mark) = session.foreign_run() {
            let message = format!(
                "the cluster has an unfinished run of `{}` whose journal is not here (state.missing)",
                session.plan
            );
            return Err(Error::new(message)
                .hint(format!("it was in {}; pass that directory as --state-dir", mark.state)));
        }
        let foreign = session.elsewhere.iter().find(|run| {
            scope.run.map_or(history.0.is_empty() || run.is_unfinished(), |wanted| {
                wanted == run.header.id
            })
        });
        if let Some(Finding { code, cause, remedy, .. }) =
            foreign.map(|run| session.other_cluster(&run.header))
        {
            return Err(Error::new(format!("{cause} ({code})")).hint(remedy));
        }
        let pending = history.unfinished_rollback();
        let changes = |run: &&Run| match &scope.step {
            Some(step) => run.deeds.values().any(|deed| {
                with_dependents(run, step).contains(&deed.step) && !deed.effects.is_empty()
            }),
            None => run.changed_something(),
        };
        let oldest = match scope.run {
            Some(id) => Some(history.run(id).ok_or_else(|| {
                Error::new(format!("`{}` has no run {id} on this cluster", session.plan))
                    .hint("`migrate history` lists the runs")
            })?),
            None => pending.or_else(|| history.0.iter().rfind(changes)).or(history.0.last()),
        };
        let mut targets = Vec::new();
        for run in history
            .0
            .iter()
            .rev()
            .take_while(|run| oldest.is_some_and(|oldest| run.header.id >= oldest.header.id))
        {
            let steps = match (&scope.step, scope.run, pending) {
                (Some(step), ..) => Some(with_dependents(run, step)),
                // One that was cut off is carried to its own end, and no further.
                (None, None, Some(pending)) => pending.rollback_steps.clone(),
                (None, ..) => None,
            };
            targets.push(Target { run: run.header.clone(), steps });
        }
        if let (Some(step), Some(run)) = (&scope.step, oldest)
            && targets.iter().all(|target| target.steps.as_ref().is_some_and(Vec::is_empty))
        {
            let hint = suggest(step, run.graph.iter().map(|node| node.id.as_str()));
            return Err(
                Error::new(format!("run {} has no step `{step}`", run.header.id)).hint(hint)
            );
        }
        targets
            .retain(|target| history.run(target.run.id).is_some_and(|run| has_work(run, target)));
        Ok(Self { session, timeout: scope.timeout, targets })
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

    /// Goes through the same verdicts as the rollback will, assuming each one carried out.
    pub async fn preview(&self) -> Result<Report> {
        let mut report = Report::new(&self.session.plan, &self.session.cluster);
        report.rolls_back = self.targets.iter().map(|target| target.run.id).collect();
        let mut view = View::live(&self.session.api);
        let undoer = Undoer::new(&self.session.history.borrow());
        for target in &self.targets {
            for mut wave in self.waves(target) {
                for _ in 0..MOST_ROUNDS {
                    let verdicts = k8s::each(&wave, |item| undoer.decide(&view, item)).await;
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

/// Whether rolling back would do anything, if only to close a run or look at its workloads again.
fn has_work(run: &Run, target: &Target) -> bool {
    let stands = run
        .deeds
        .values()
        .any(|deed| target.includes(&deed.step) && deed.standing().next().is_some());
    let incomplete =
        matches!(run.state, RunState::Rollback { ending, .. } if ending != Some(Ending::Complete));
    stands || incomplete || (run.is_resumable() && target.steps.is_none())
}

fn with_dependents(run: &Run, name: &str) -> Vec<String> {
    let mut chosen: Vec<_> =
        run.graph.iter().map(|node| &node.id).filter(|id| names_step(name, id)).cloned().collect();
    let mut next = 0;
    while let Some(step) = chosen.get(next).cloned() {
        let dependents = run
            .graph
            .iter()
            .filter(|node| node.needs.contains(&step) && !chosen.contains(&node.id));
        chosen.extend(dependents.map(|node| node.id.clone()).collect::<Vec<_>>());
        next += 1;
    }
    chosen
}
