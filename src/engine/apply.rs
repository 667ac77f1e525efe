//! Runs a previewed plan under both locks, and records how it ended.

use std::cell::RefCell;
use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;

use super::execution::Execution;
use super::preview::{Preview, StepPreview};
use super::schedule::walk;
use super::session::operator;
use super::writing::Writing;
use super::{Event, Outcome, Runner};
use crate::change::Action;
use crate::error::Result;
use crate::journal::{Ending, Record, Run, StateLock, StepNode, StepOutcome};
use crate::plan::{Opening, PlanStep, names_step};
use crate::steps::Role;

pub struct Options {
    /// The steps that may make irreversible changes.
    pub allow_irreversible: Vec<String>,
}

impl Options {
    pub fn consents_to(&self, step: &str) -> bool {
        self.allow_irreversible.iter().any(|name| names_step(name, step))
    }
}

impl Runner<'_> {
    /// Whether a run would do nothing, or only take backups for changes that are not coming.
    pub fn is_idle(&self, preview: &Preview) -> bool {
        let steps = &self.plan.steps;
        let is_precaution = |position: usize| {
            let PlanStep { id, fingerprint, .. } = &steps[position];
            let mut behind = self.lineage.descendants(position).map(|later| steps[later].role);
            behind.any(|role| role != Role::Looks)
                && self.session.history.borrow().last_done(id, fingerprint).is_some()
        };
        let is_idle = |step: &StepPreview| {
            let saves = step.changes().filter(|change| matches!(change.action, Action::Save(_)));
            !step.is_deferred()
                && (step.work.is_empty()
                    || (saves.count() == step.work.len() && is_precaution(step.position)))
        };
        !self.resumes && preview.steps.iter().all(is_idle)
    }

    /// The window's next opening, if it is closed now.
    pub fn closed_until(&self) -> Option<Opening> {
        let now = Timestamp::now();
        self.plan.header.window.as_ref()?.around(now).filter(|opening| !opening.includes(now))
    }

    /// `None` if there was nothing to do, in which case no run is recorded.
    pub async fn apply(
        &self,
        preview: &Preview,
        lock: &StateLock,
        options: &Options,
    ) -> Result<Option<Outcome>> {
        let session = self.session;
        if self.is_idle(preview) {
            return Writing::tidy(session, lock).await.map(|()| None);
        }
        let writing =
            Writing::begin(session, lock, Some((&self.shared.run, !self.resumes))).await?;
        self.enrol();
        let outcome = tokio::select! {
            biased;
            never = self.halt_when_closed(&writing) => match never {},
            outcome = self.run(&writing, preview, options) => outcome,
        };
        writing.end().await;
        session.env.state.forget_routine(&session.history.borrow(), lock)?;
        outcome.map(Some)
    }

    /// It looks at the wall clock, which a timer would fall behind while the machine sleeps.
    async fn halt_when_closed(&self, writing: &Writing<'_>) -> Infallible {
        while self.closed_until().is_none() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        writing.halt.cancel();
        std::future::pending().await
    }

    async fn run(
        &self,
        writing: &Writing<'_>,
        preview: &Preview,
        options: &Options,
    ) -> Result<Outcome> {
        let (session, run, steps) = (self.session, self.shared.run.id, &self.plan.steps);
        let node = |step: &PlanStep| StepNode {
            id: step.id.clone(),
            kind: step.kind.to_owned(),
            fingerprint: step.fingerprint.clone(),
            needs: step.needs.iter().map(|&need| steps[need].id.clone()).collect(),
        };
        writing
            .record(
                run,
                Record::ApplyBegan { steps: steps.iter().map(node).collect(), by: operator() },
            )
            .await?;
        writing.record_findings(run, None, &preview.findings).await?;
        session.emit(Event::RunStarted { run, resumed: self.resumes });

        let outcome = RefCell::new(Outcome::new(run, Ending::Complete));
        walk(self.plan, &self.selected, session.env.parallelism, &writing.halt, async |position| {
            let Ok(at) = preview.steps.binary_search_by_key(&position, |step| step.position) else {
                return false;
            };
            let execution =
                Execution { runner: self, writing, preview: &preview.steps[at], options };
            let (result, needs_consent) = execution.run().await;
            let (mut outcome, id) = (outcome.borrow_mut(), &steps[position].id);
            outcome.needs_consent.extend(needs_consent.then(|| id.clone()));
            outcome.steps.push((id.clone(), result.clone()));
            result.satisfies_needs()
        })
        .await;

        let mut outcome = outcome.into_inner();
        let ended: HashSet<_> = outcome.steps.iter().map(|(id, _)| id).collect();
        outcome.not_started = self
            .selected
            .ones()
            .map(|at| &steps[at].id)
            .filter(|id| !ended.contains(id))
            .cloned()
            .collect();
        let results = || outcome.steps.iter().map(|(_, result)| result);
        outcome.ending = if results().any(|result| matches!(result, StepOutcome::Failed(_))) {
            Ending::Failed
        } else if !outcome.not_started.is_empty() || !results().all(StepOutcome::satisfies_needs) {
            Ending::Paused
        } else if self.resumes && !self.selected.is_full() {
            // The steps outside the targets may be half done.
            Ending::Partial
        } else {
            Ending::Complete
        };
        writing.record(run, Record::ApplyEnded(outcome.ending)).await?;
        outcome.changed_something =
            session.history.borrow().run(run).is_some_and(|run| run.changed_something());
        outcome.detached = session.history.borrow().run(run).map(Run::detached).unwrap_or_default();
        outcome.lost_lease = writing.lost_lease();
        outcome.reopens = self.closed_until().filter(|_| outcome.ending == Ending::Paused);
        Ok(outcome)
    }
}
