//! Runs a previewed plan under both locks, and records how it ended.

mod execution;
mod guard;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;

use super::journal::{Ending, Record, Run, StateLock, StepNode, StepOutcome};
use super::locked_session::{LockedSession, once_begun};
use super::plan::{Opening, PlanStep, names_step};
use super::preview::{Preview, StepPreview};
use super::schedule::walk;
use super::session::operator;
use super::{Action, ClearPreview, Event, Outcome, Role, Runner};
use crate::error::Result;
use execution::Execution;

pub struct ApplyOptions {
    /// The steps that may make irreversible changes.
    pub allow_irreversible: Vec<String>,
}

impl ApplyOptions {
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
            let mut behind = self.ancestry.descendants(position).map(|later| steps[later].role);
            behind.any(|role| role != Role::ReadOnly)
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

    /// Returns the window's next opening, if it is closed now.
    pub fn closed_until(&self) -> Option<Opening> {
        let now = Timestamp::now();
        self.plan.header.window.as_ref()?.around(now).filter(|opening| !opening.includes(now))
    }

    /// Runs the plan. If there is nothing to do, it records no run and returns `None`.
    pub async fn apply(
        &self,
        preview: ClearPreview,
        lock: &StateLock,
        options: &ApplyOptions,
    ) -> Result<Option<Outcome>> {
        let session = self.session;
        if self.is_idle(&preview) {
            return LockedSession::catch_up(session, lock).await.map(|()| None);
        }
        let locked =
            LockedSession::begin(session, lock, Some((&self.shared.run, !self.resumes))).await?;
        self.add_run_to_history();
        let outcome = tokio::select! {
            biased;
            never = self.halt_when_closed(&locked) => match never {},
            outcome = session.counting(self.run(&locked, preview.0, options)) => outcome,
        };
        let dropped = locked.drop_redundant_run().await;
        let ended = locked.end().await;
        outcome.and_then(|outcome| dropped.and(ended).map(|()| Some(outcome))).map_err(once_begun)
    }

    /// Halts the run when the window closes. Polls the clock, as timers stop during system sleep.
    async fn halt_when_closed(&self, locked: &LockedSession<'_>) -> Infallible {
        while self.closed_until().is_none() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        locked.halt.cancel();
        std::future::pending().await
    }

    async fn run(
        &self,
        locked: &LockedSession<'_>,
        preview: Preview,
        options: &ApplyOptions,
    ) -> Result<Outcome> {
        let session = self.session;
        let run = self.shared.run.id;
        let steps = &self.plan.steps;
        let node = |step: &PlanStep| StepNode {
            id: step.id.clone(),
            kind: step.kind.to_owned(),
            fingerprint: step.fingerprint.clone(),
            needs: step.needs.iter().map(|&need| steps[need].id.clone()).collect(),
        };
        locked
            .record(
                run,
                Record::ApplyBegan { steps: steps.iter().map(node).collect(), by: operator() },
            )
            .await?;
        locked.record_findings(run, None, &preview.findings).await?;
        session.emit(Event::RunStarted { run, resumed: self.resumes });

        let foreseen = &Preview::foreseen_uids(&preview.steps);
        let previews: HashMap<_, _> =
            preview.steps.into_iter().map(|step| (step.position, step)).collect();
        let previews = RefCell::new(previews);

        let outcome = RefCell::new(Outcome::new(run, Ending::Complete));
        walk(self.plan, &self.selected, session.env.parallelism, &locked.halt, async |position| {
            let Some(preview) = previews.borrow_mut().remove(&position) else { return false };
            // A step has to see all that has happened before its start.
            session.live.forget_shared();
            let (result, needs_consent) =
                Execution { runner: self, locked, position, options }.run(preview, foreseen).await;
            let mut outcome = outcome.borrow_mut();
            let id = &steps[position].id;
            if needs_consent {
                outcome.needs_consent.push(id.clone());
            }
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
        locked.record(run, Record::ApplyEnded(outcome.ending)).await?;
        outcome.changed_something =
            session.history.borrow().run(run).is_some_and(|run| run.changed_something());
        outcome.detached = session.history.borrow().run(run).map(Run::detached).unwrap_or_default();
        outcome.lost_lease = locked.lost_lease();
        outcome.reopens = self.closed_until().filter(|_| outcome.ending == Ending::Paused);
        Ok(outcome)
    }
}
