//! Shows what a rollback will do, by asking its own decisions against a forecast.

use std::rc::Rc;

use fixedbitset::FixedBitSet;

use super::{MAX_ROUNDS, Rollback, UndoDecision, UndoItem, Undoer, undo};
use crate::clients::k8s;
use crate::engine::codes::ROLLBACK_FAILED;
use crate::engine::plan::names_step;
use crate::engine::report::{Report, StepReport};
use crate::engine::{Change, Decision, View};
use crate::error::{Error, ErrorKind, Result};
use crate::model::finding::Finding;
use crate::support::tally::Count;
use crate::support::text::suggest;

/// A rollback whose preview has no blocker. Only this can be run.
pub struct ClearRollback<'a>(pub(super) &'a Rollback<'a>);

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

impl Rollback<'_> {
    pub async fn preview(&self) -> Result<RollbackPreview<'_>> {
        let mut report = Report::new(&self.session.plan, &self.session.cluster);
        report.rolls_back = self.targets.iter().map(|target| target.run.id).collect();
        let view = self
            .session
            .live
            .clone()
            .after(&Rc::default(), FixedBitSet::new())
            .within(&Rc::default());
        let undoer = self.undoer();
        let effects = self.effects_in_place();
        for feature in undoer.features() {
            report.findings.extend(feature.blockers(&view, &effects).await?);
        }
        if report.findings.is_empty() && !self.is_empty() {
            let mut forecast = Forecast { view: view.recording_dry_runs(&self.dry_runs), undoer };
            for target in &self.targets {
                let waves = self.waves(target, &forecast.undoer);
                // A few listings now spare each small wave its own reads.
                let in_cluster =
                    waves.iter().flatten().filter(|it| it.effect.target.resource.is_in_cluster());
                undo::read_live(&forecast.view, &Vec::from_iter(in_cluster)).await;
                let count = Count::start(waves.iter().map(Vec::len).sum());
                for wave in waves {
                    let size = wave.len();
                    self.preview_wave(wave, &mut forecast, &mut report).await?;
                    count.add(size);
                }
            }
            let mut last = StepReport::new(super::finish::PODS, "rollback");
            let work = forecast.undoer.finish(&forecast.view).await?;
            forecast.add_work(&mut last, work);
            report.steps.push(last);
            report.steps.retain(|step| !step.actions.is_empty() || !step.findings.is_empty());
            self.check_options(&report)?;
        }
        Ok(RollbackPreview { rollback: self, report: report.with_summary() })
    }

    async fn preview_wave(
        &self,
        mut wave: Vec<UndoItem>,
        forecast: &mut Forecast,
        report: &mut Report,
    ) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            if wave.is_empty() {
                break;
            }
            let Forecast { view, undoer } = &*forecast;
            let live = undo::read_live(view, &Vec::from_iter(&wave)).await;
            let decide =
                async |(item, live): (_, Result<_>)| undoer.decide(view, item, live?).await;
            let decisions = k8s::each(wave.iter().zip(live), decide).await;
            for (item, decision) in std::mem::take(&mut wave).into_iter().zip(decisions) {
                if decision.as_ref().is_err_and(|error| error.kind == ErrorKind::Stale) {
                    forecast.view.look_again();
                    wave.push(item);
                } else if forecast.add(self.section(report, &item), decision?).await? {
                    wave.push(item);
                }
            }
        }
        for item in wave {
            let cause =
                format!("it is still not undone after the {MAX_ROUNDS} rounds that are shown");
            let remedy = "look for a webhook that rewrites it";
            let finding = Finding::new(ROLLBACK_FAILED, &item.effect.target, cause, remedy);
            self.section(report, &item).add_findings([finding]);
        }
        Ok(())
    }

    /// Refuses a `--keep` that names nothing, since its change would be undone against the user's wish.
    fn check_options(&self, report: &Report) -> Result<()> {
        let history = self.session.history.borrow();
        let runs = || self.targets.iter().filter_map(|target| history.run(target.run.id));
        let found = || report.steps.iter().flat_map(|step| &step.findings);
        for pattern in &self.options.keep {
            let was_left = runs().flat_map(|run| &run.left_subjects).any(|it| it.matches(pattern));
            if !was_left && !found().any(|finding| finding.subject.matches(pattern)) {
                let message = format!(
                    "the rollback does not have to leave `{pattern}`, so it cannot be kept; nothing was changed"
                );
                return Err(Error::new(message)
                    .hint("`--keep` takes a subject that `rollback --dry-run` lists"));
            }
        }
        let steps = || runs().flat_map(|run| &run.graph).map(|node| node.id.as_str());
        let is_unknown = |name: &&String| !steps().any(|step| names_step(name, step));
        match self.options.allow_irreversible.iter().find(is_unknown) {
            Some(name) => {
                Err(Error::new(format!("the run has no step `{name}`"))
                    .hint(suggest(name, steps())))
            }
            None => Ok(()),
        }
    }

    fn section<'r>(&self, report: &'r mut Report, item: &UndoItem) -> &'r mut StepReport {
        let UndoItem { run, step, .. } = item;
        let position =
            report.steps.iter().rposition(|known| known.id == *step).unwrap_or_else(|| {
                let history = self.session.history.borrow();
                let node = history
                    .run(*run)
                    .and_then(|run| run.graph.iter().find(|node| node.id == *step));
                report.steps.push(StepReport::new(step, node.map_or("", |node| &node.kind)));
                report.steps.len() - 1
            });
        &mut report.steps[position]
    }
}

/// The cluster and the undoer's knowledge, as if each decision so far had succeeded.
struct Forecast {
    view: View,
    undoer: Undoer,
}

impl Forecast {
    /// Shows a decision and assumes it. Returns whether its item has to be asked again.
    async fn add(&mut self, step: &mut StepReport, decision: UndoDecision) -> Result<bool> {
        match decision {
            UndoDecision::Done => return Ok(false),
            UndoDecision::Left(left) => {
                step.add_findings(left.into_iter().map(|(_, finding)| finding));
                return Ok(false);
            }
            UndoDecision::Wait(wait) => {
                step.add_wait(&wait);
                self.view.assume_gone(&wait.target).await?;
            }
            UndoDecision::Hold(hold) => {
                self.add_work(step, Decision { hold: Some(hold), ..Decision::default() })
            }
            UndoDecision::Work(work) => self.add_work(step, *work),
            UndoDecision::Change(change, note) => {
                self.add_change(step, &change);
                step.add_findings(note);
            }
        }
        Ok(true)
    }

    fn add_work(&mut self, step: &mut StepReport, work: Decision) {
        work.changes.iter().for_each(|change| self.add_change(step, change));
        if let Some(hold) = work.hold {
            step.add_wait(&hold.what);
            self.view.assume_over(&hold);
        }
        step.add_findings(work.findings);
    }

    fn add_change(&mut self, step: &mut StepReport, change: &Change) {
        step.add_change(change);
        self.view.assume(&change.effects);
        self.undoer.note(&change.effects);
    }
}
