//! Runs one step: ask, journal, write, wait, and ask again.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::guard::PreviewGuard;
use crate::engine::journal::{Record, StepOutcome};
use crate::engine::locked_session::{ChangeContext, LockedSession};
use crate::engine::plan::{Body, PlanStep};
use crate::engine::preview::StepPreview;
use crate::engine::runner::STALE_RETRIES;
use crate::engine::step::Attempt;
use crate::engine::view::DryRuns;
use crate::engine::waiting::{PollState, Waited};
use crate::engine::{ApplyOptions, Change, Effect, Event, Reversibility, Runner, Step};
use crate::error::{Error, ErrorKind, Result};
use crate::model::finding::Finding;
use crate::support::tally::Count;
use crate::support::text;

const FINAL_CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a step stopped before it was done.
enum Stop {
    Halted,
    NeedsConsent(String),
    /// The text says what a person has to do first.
    Paused(String),
    Blocked(Vec<Finding>),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What a step keeps of its preview. The objects themselves are let go, since they may be many.
struct Shown {
    guard: PreviewGuard,
    findings: Vec<Finding>,
    changes: usize,
    dry_runs: DryRuns,
}

impl Shown {
    fn of(preview: StepPreview, foreseen: &HashSet<String>) -> Self {
        let (guard, changes) = (PreviewGuard::of(&preview, foreseen), preview.changes().count());
        Self { guard, findings: preview.findings, changes, dry_runs: preview.dry_runs }
    }
}

/// A step that is running.
pub(super) struct Execution<'a> {
    pub runner: &'a Runner<'a>,
    pub locked: &'a LockedSession<'a>,
    pub position: usize,
    pub options: &'a ApplyOptions,
}

impl Execution<'_> {
    fn planned(&self) -> &PlanStep {
        &self.runner.plan.steps[self.position]
    }

    fn emit(&self, event: impl FnOnce(String) -> Event) {
        self.runner.session.emit(event(self.planned().id.clone()));
    }

    async fn note(&self, findings: &[Finding]) -> Result<()> {
        self.locked
            .record_findings(self.runner.shared.run.id, Some(&self.planned().id), findings)
            .await
    }

    /// Runs the step. Returns its outcome, and whether it paused for `--allow-irreversible`.
    /// `foreseen` has the UIDs of objects that the preview showed before they existed.
    pub async fn run(
        &self,
        preview: StepPreview,
        foreseen: &HashSet<String>,
    ) -> (StepOutcome, bool) {
        let planned = self.planned();
        let run = self.runner.shared.run.id;
        let started = Instant::now();
        let tally = self.runner.session.start_step(&planned.id);
        let result = async {
            self.locked.record(run, Record::StepBegan { step: planned.id.clone() }).await?;
            self.note(&preview.findings).await?;
            match &planned.body {
                Body::Skipped(reason) => Ok(StepOutcome::Skipped((*reason).to_owned())),
                Body::Run(step) => self
                    .with_retries(step.as_ref(), Shown::of(preview, foreseen))
                    .await
                    .map(StepOutcome::Done),
            }
        };
        let result = tally.of(result).await;

        let needs_consent = matches!(result, Err(Stop::NeedsConsent(_)));
        let mut outcome = result.unwrap_or_else(|stop| self.describe(stop));
        let step = planned.id.clone();
        let fingerprint = planned.fingerprint.clone();
        if let Err(error) = self
            .locked
            .record(run, Record::StepEnded { step, fingerprint, outcome: outcome.clone() })
            .await
        {
            outcome = self.describe(error.into());
        }
        self.emit(|step| Event::StepEnded {
            step,
            outcome: outcome.clone(),
            seconds: started.elapsed().as_secs_f64(),
        });
        (outcome, needs_consent)
    }

    /// Turns a stop into an outcome. A failure halts all steps; a pause only blocks dependents.
    fn describe(&self, stop: Stop) -> StepOutcome {
        let message = match stop {
            Stop::Halted => return StepOutcome::halted(),
            Stop::Paused(reason) => return StepOutcome::Paused(reason),
            Stop::NeedsConsent(loss) => {
                return StepOutcome::Paused(format!("its next change is irreversible: {loss}"));
            }
            Stop::Failed(error) => error
                .hint
                .iter()
                .fold(error.to_string(), |message, hint| format!("{message}\nhelp: {hint}")),
            Stop::Blocked(blockers) => {
                let message = blocked_by(&blockers);
                for finding in blockers {
                    self.emit(|step| Event::Finding { step, finding });
                }
                message
            }
        };
        self.locked.halt.cancel();
        StepOutcome::Failed(message)
    }

    async fn with_retries(&self, step: &dyn Step, mut shown: Shown) -> Result<String, Stop> {
        let planned = self.planned();
        let backoff = ExponentialBuilder::new()
            .with_max_delay(Duration::from_secs(60))
            .with_max_times(planned.retries as usize);
        let mut pauses = backoff.build();

        loop {
            let result = self.converge(step, &mut shown).await;
            let (cause, pause) = match (&result, pauses.next()) {
                (Err(Stop::Failed(error)), Some(pause)) => (error.to_string(), pause),
                (Err(Stop::Blocked(blockers)), Some(pause)) => (blocked_by(blockers), pause),
                _ => return result,
            };
            let message =
                format!("{}: {cause}; trying again in {}", planned.id, text::duration(pause));
            self.runner.session.emit(Event::Notice { message });
            if self.locked.halt.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return result;
            }
            let history = self.runner.session.history.borrow();
            let made = history
                .run(self.runner.shared.run.id)
                .into_iter()
                .flat_map(|run| run.effects_of(&planned.id));
            shown.guard.retry(made.map(|(_, effect)| effect.clone()));
        }
    }

    async fn converge(&self, step: &dyn Step, shown: &mut Shown) -> Result<String, Stop> {
        let planned = self.planned();
        let position = self.position;
        let Shown { guard, findings, changes, dry_runs } = shown;
        let attempt = Attempt::start();
        let count = Count::start(*changes);
        let deadline = Instant::now() + planned.timeout;
        let view = self.runner.view(position, step);
        let mut first_view = Some(view.reusing_dry_runs(dry_runs));
        let mut stale_retries = STALE_RETRIES;
        let mut reported: HashSet<_> = findings.iter().map(Finding::identity).collect();
        let mut poll_state = PollState::default();
        self.emit(|step| Event::Working { step, message: "checking".to_owned() });
        loop {
            let first_view = first_view.take();
            // One check is allowed after the deadline, so work that ended just in time counts.
            let asking = timeout_at(
                deadline.max(Instant::now() + FINAL_CHECK_TIMEOUT),
                self.runner.ask(position, step, first_view.as_ref().unwrap_or(&view), &attempt),
            );
            let decision = self
                .locked
                .halt
                .run_until_cancelled(asking)
                .await
                .ok_or(Stop::Halted)?
                .map_err(|_| self.timed_out())??;
            drop(first_view);
            let (blockers, warnings): (Vec<_>, Vec<_>) =
                decision.findings.into_iter().partition(Finding::blocks);
            if !blockers.is_empty() {
                self.note(&blockers).await?;
                return Err(Stop::Blocked(blockers));
            }
            for finding in warnings.into_iter().filter(|new| reported.insert(new.identity())) {
                self.note(std::slice::from_ref(&finding)).await?;
                self.emit(|step| Event::Finding { step, finding });
            }
            if !decision.changes.is_empty() {
                guard.check(&decision.changes)?;
                match self.perform_all(decision.changes, guard, deadline, &count).await {
                    Err(Stop::Failed(error))
                        if error.kind == ErrorKind::Stale && stale_retries > 0 =>
                    {
                        stale_retries -= 1
                    }
                    performed => stale_retries = performed.map(|()| STALE_RETRIES)?,
                }
                continue;
            }
            drop(decision.turn);
            let waited = match (decision.hold, decision.pause) {
                _ if !decision.waits.is_empty() => {
                    let view = decision.following.as_ref().unwrap_or(&view);
                    self.locked.wait(&planned.id, view, decision.waits, deadline).await?
                }
                (Some(hold), _) => {
                    self.locked.hold(&planned.id, hold, &mut poll_state, deadline).await?
                }
                (None, Some(reason)) => return Err(Stop::Paused(reason)),
                (None, None) => return Ok(decision.summary),
            };
            if let Waited::Halted = waited {
                return Err(Stop::Halted);
            }
        }
    }

    fn timed_out(&self) -> Error {
        let hint = match self.runner.session.env.connect.qps {
            Some(_) => "raise --qps, or the step's `timeout`",
            None => "raise the step's `timeout`",
        };
        Error::new(format!("timed out after {}", text::duration(self.planned().timeout))).hint(hint)
    }

    /// Performs one change. If others have edited other fields of its object, only it is tried again.
    async fn perform_if(
        &self,
        change: &Change,
        cx: &ChangeContext<'_>,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Option<Vec<Effect>>> {
        let mut result = self.locked.perform_if(change, cx, &is_wanted).await;
        for _ in 0..STALE_RETRIES {
            if !result.as_ref().is_err_and(|error| error.kind == ErrorKind::Stale) {
                break;
            }
            let Some(refreshed) = self.runner.session.live.refreshed(change).await? else { break };
            result = self.locked.perform_if(&refreshed, cx, &is_wanted).await;
        }
        result
    }

    /// Performs the changes. It can stop between two changes, but never during one.
    async fn perform_all(
        &self,
        changes: Vec<Change>,
        guard: &mut PreviewGuard,
        deadline: Instant,
        count: &Count,
    ) -> Result<(), Stop> {
        let step = self.planned().id.as_str();
        let verdicts = Vec::from_iter(changes.iter().map(|change| &change.reversibility));
        if let Reversibility::Irreversible(loss) = Reversibility::worst_of(&verdicts)
            && !self.options.consents_to(step)
        {
            return Err(Stop::NeedsConsent(loss));
        }
        let batch = uuid::Uuid::new_v4().to_string();
        let cx =
            ChangeContext { run: &self.runner.shared.run, step, batch, undoing: false, deadline };
        let stop = RefCell::new(None);
        let guard = RefCell::new(guard);

        let may_go_on = || {
            if self.locked.halt.is_cancelled() {
                Err(Stop::Halted)
            } else if Instant::now() >= deadline {
                Err(self.timed_out().into())
            } else {
                Ok(stop.borrow().is_none())
            }
        };
        let attempt = async |change: &Change| {
            let begin = || {
                let is_wanted = matches!(may_go_on(), Ok(true));
                if is_wanted {
                    self.emit(|step| Event::Working { step, message: change.title() });
                }
                is_wanted
            };
            if may_go_on()?
                && let Some(effects) = self.perform_if(change, &cx, begin).await?
            {
                count.add(1);
                return Ok(guard.borrow_mut().performed(change, &effects)?);
            }
            may_go_on().map(drop)
        };
        let perform = async |change: Change| {
            let result = attempt(&change).await;
            // A real failure tells the operator more than a pause or a write conflict does.
            let is_failure =
                |stop: &Stop| matches!(stop, Stop::Failed(error) if error.kind != ErrorKind::Stale);
            if result.is_err() && !stop.borrow().as_ref().is_some_and(is_failure) {
                stop.replace(result.err());
            }
        };
        futures::stream::iter(changes).for_each_concurrent(self.locked.width(), perform).await;
        stop.take().map_or(Ok(()), Err)
    }
}

fn blocked_by(blockers: &[Finding]) -> String {
    let each = blockers.iter().map(|blocker| format!("{} on {}", blocker.code, blocker.subject));
    format!("blocked by {}", text::some_of(each, 3))
}
