//! Carries a rollback out. One object's trouble never keeps another from being restored.

use std::cell::RefCell;
use std::collections::HashMap;

use tokio::time::Instant;

use super::{MOST_ROUNDS, Rollback, Target, verdict};
use crate::backup;
use crate::engine::session::operator;
use crate::engine::writing::{Place, Waited, Writing};
use crate::engine::{Event, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::finding::{Code, Finding};
use crate::helm::Release;
use crate::journal::{Ending, Record, StateLock, StepOutcome};
use crate::k8s;
use crate::object::health::{Condition, Progress, keeps_old_pods};
use crate::object::{FieldPath, ObjectRef};
use crate::undo::{Item, Successors, Verdict};
use crate::view::{View, Wait};

const HEALTH: &str = "health";

/// What remains of an item: nothing, or some fields with the reason for each.
type Left = Vec<(FieldPath, Finding)>;

impl Rollback<'_> {
    /// `None` if there was nothing to undo.
    pub async fn run(&self, lock: &StateLock) -> Result<Option<Outcome>> {
        let Some(newest) = self.targets.first() else {
            return Writing::tidy(self.session, lock).await.map(|()| None);
        };
        let writing = Writing::begin(self.session, lock, Some((&newest.run, false))).await?;
        let mut outcome = Outcome::new(newest.run.id, Ending::Complete);
        let result = self.unwind_all(&writing, &mut outcome).await;
        outcome.lost_lease = writing.lost_lease();
        writing.end().await;
        result.map(|()| Some(outcome))
    }

    async fn unwind_all(&self, writing: &Writing<'_>, outcome: &mut Outcome) -> Result<()> {
        // All are marked first, so that a rollback which is cut off remembers how far it was to go.
        for Target { run, steps } in self.targets.iter().rev() {
            writing
                .record(run.id, Record::RollbackBegan { steps: steps.clone(), by: operator() })
                .await?;
        }
        let successors = RefCell::new(Successors::of(&self.session.history.borrow()));
        let view = View::live(&self.session.api);
        for target in &self.targets {
            let waves = self.waves(target);
            let moved_on = self.moved_on(&view, &waves).await?;
            let unwinding = Unwinding {
                rollback: self,
                writing,
                target,
                view: &view,
                successors: &successors,
                moved_on,
            };
            let known = outcome.left.len();
            unwinding.run(waves, outcome).await?;
            let left = &outcome.left[known..];
            let ending = if writing.halt.is_cancelled() {
                Ending::Paused
            } else if left.iter().any(|finding| finding.code == Code::RollbackFailed) {
                Ending::Failed
            } else if left.is_empty() {
                Ending::Complete
            } else {
                Ending::Partial
            };
            writing.record(target.run.id, Record::RollbackEnded(ending)).await?;
            outcome.run = target.run.id;
            if ending != Ending::Complete {
                outcome.ending = ending;
            }
            if matches!(ending, Ending::Paused | Ending::Failed) {
                break;
            }
        }
        Ok(())
    }
}

/// One run, being undone.
struct Unwinding<'a> {
    rollback: &'a Rollback<'a>,
    writing: &'a Writing<'a>,
    target: &'a Target,
    view: &'a View,
    successors: &'a RefCell<Successors>,
    moved_on: HashMap<Release, Finding>,
}

impl Unwinding<'_> {
    async fn run(&self, waves: Vec<Vec<Item>>, outcome: &mut Outcome) -> Result<()> {
        let session = self.rollback.session;
        let mut unrestored = Vec::new();
        let mut steps: HashMap<&str, (Instant, usize)> = HashMap::new();
        for (index, wave) in
            waves.iter().enumerate().take_while(|_| !self.writing.halt.is_cancelled())
        {
            let step = wave.first().map_or("", |item| &item.step);
            let (started, left_of_step) = steps.entry(step).or_insert_with(|| {
                session.emit(Event::StepStarted { step: step.to_owned() });
                (Instant::now(), 0)
            });
            for (item, left) in wave.iter().zip(k8s::each(wave, |item| self.undo(item)).await) {
                let left = left?.unwrap_or_default();
                if !left.is_empty() {
                    unrestored.extend(item.effect.before.iter().chain(&item.contents));
                }
                for (_, finding) in left {
                    *left_of_step += 1;
                    if !outcome.left.contains(&finding) {
                        outcome.left.push(finding);
                    }
                }
            }
            let is_last = waves[index + 1..].iter().all(|later| later[0].step != step);
            if is_last && !self.writing.halt.is_cancelled() {
                let result = match left_of_step {
                    0 => StepOutcome::Done("undone".to_owned()),
                    _ => StepOutcome::Failed("not wholly undone".to_owned()),
                };
                self.end_step(step, result, *started, outcome);
            }
        }
        if !unrestored.is_empty() {
            // Items come newest first, and it is each object's oldest state that is wanted.
            let mut seen = std::collections::HashSet::new();
            let path = session.env.state.leftovers(&self.target.run);
            let mut file = backup::Writer::create(&path)?;
            unrestored
                .into_iter()
                .rev()
                .filter(|object| seen.insert(object.uid()))
                .try_for_each(|object| file.add(object))?;
            file.finish()?;
            outcome.saved_copies = Some(path);
        }
        self.check_health(outcome).await;
        Ok(())
    }

    fn end_step(&self, step: &str, result: StepOutcome, started: Instant, outcome: &mut Outcome) {
        let seconds = started.elapsed().as_secs_f64();
        self.rollback.session.emit(Event::StepEnded {
            step: step.to_owned(),
            outcome: result.clone(),
            seconds,
        });
        outcome.steps.push((step.to_owned(), result));
    }

    /// `None` if it was halted first. An `Err` is the journal's, and ends the rollback.
    async fn undo(&self, item: &Item) -> Result<Option<Left>> {
        let left = match self.converge(item).await {
            Ok(None) => return Ok(None),
            Ok(Some(left)) => left,
            Err(error) => {
                if self.writing.lost_lease().is_some() {
                    self.writing.halt.cancel();
                }
                let remedy = error.hint.clone().unwrap_or_else(|| "roll back again".to_owned());
                vec![(
                    FieldPath::default(),
                    Finding::new(Code::RollbackFailed, &item.effect.target, error.message, remedy),
                )]
            }
        };
        let mut paths: Vec<_> = left.iter().map(|(path, _)| path.clone()).collect();
        if let Some(remaining) =
            item.remaining.as_ref().filter(|_| paths.contains(&FieldPath::default()))
        {
            paths.clone_from(remaining);
        }
        self.writing
            .record(
                self.target.run.id,
                Record::Undone { effects: item.covers.clone(), left: paths },
            )
            .await?;
        Ok(Some(left))
    }

    async fn converge(&self, item: &Item) -> Result<Option<Left>> {
        let deadline = Instant::now() + self.rollback.timeout;
        let place = Place {
            run: &self.target.run,
            step: &item.step,
            batch: String::new(),
            undoing: true,
            deadline,
        };
        for _ in 0..2 * MOST_ROUNDS {
            if self.writing.halt.is_cancelled() {
                return Ok(None);
            }
            let successors = self.successors.borrow().clone();
            let round = async {
                match verdict(self.view, item, &successors, &self.moved_on).await? {
                    Verdict::Done => return Ok(Some(Left::new())),
                    Verdict::Left(left) => return Ok(Some(left)),
                    Verdict::Wait(wait) => {
                        self.writing.wait(&item.step, self.view, vec![wait], deadline).await?;
                    }
                    Verdict::Change(change, note) => {
                        let effects = self.writing.perform(&change, &place).await?;
                        self.successors.borrow_mut().note(&effects);
                        note.into_iter().for_each(|finding| {
                            self.rollback
                                .session
                                .emit(Event::Finding { step: item.step.clone(), finding })
                        });
                    }
                }
                Ok::<_, Error>(None)
            };
            match round.await {
                Err(error) if error.kind == ErrorKind::Stale => {}
                Ok(None) => {}
                settled => return settled,
            }
        }
        Err(Error::new("it changes again as soon as it is restored")
            .hint("stop whatever else writes to it, and roll back again"))
    }

    /// Waits for the restored workloads that were healthy before the run to be so again.
    async fn check_health(&self, outcome: &mut Outcome) {
        let workloads = self.restored_workloads();
        if workloads.is_empty() || self.writing.halt.is_cancelled() {
            return;
        }
        self.rollback.session.emit(Event::StepStarted { step: HEALTH.to_owned() });
        let (started, known) = (Instant::now(), outcome.left.len());
        for workload in &workloads {
            if let Err(Error { message, hint, .. }) =
                self.await_recovery(workload, started + self.rollback.timeout).await
            {
                outcome.left.push(Finding::new(
                    Code::RollbackUnhealthy,
                    workload,
                    message,
                    hint.unwrap_or_default(),
                ));
            }
        }
        let result = match outcome.left.len() - known {
            _ if self.writing.halt.is_cancelled() => {
                StepOutcome::Paused("stopped at a checkpoint".to_owned())
            }
            0 => StepOutcome::Done(format!(
                "{} rolled out",
                crate::text::count(workloads.len(), "workload")
            )),
            unhealthy => StepOutcome::Failed(format!(
                "{} not rolled out",
                crate::text::count(unhealthy, "workload")
            )),
        };
        self.end_step(HEALTH, result, started, outcome);
    }

    fn restored_workloads(&self) -> Vec<ObjectRef> {
        let history = self.rollback.session.history.borrow();
        let deeds = history.run(self.target.run.id).into_iter().flat_map(|run| run.deeds.values());
        let deeds: Vec<_> = deeds.filter(|deed| self.target.includes(&deed.step)).collect();
        let mut first = HashMap::new();
        for effect in deeds.iter().flat_map(|deed| deed.effects.values()) {
            first.entry(&effect.target).or_insert(&effect.before);
        }
        let mut workloads = Vec::new();
        for effect in
            deeds.iter().filter(|deed| deed.undoing).flat_map(|deed| deed.effects.values())
        {
            let was_healthy = first[&effect.target].as_ref().is_some_and(|original| {
                !keeps_old_pods(original)
                    && Condition::Rollout.check(Some(original)) == Progress::Met
            });
            let moves_pods =
                effect.paths().iter().any(|path| path.overlaps(&FieldPath::of(["spec"])));
            if effect.target.resource.is_workload()
                && was_healthy
                && moves_pods
                && !workloads.contains(&effect.target)
            {
                workloads.push(effect.target.clone());
            }
        }
        workloads
    }

    async fn await_recovery(&self, workload: &ObjectRef, deadline: Instant) -> Result<Waited> {
        let waits = vec![Wait::new(workload, Condition::Rollout)];
        self.writing.wait(HEALTH, self.view, waits, deadline).await.map_err(|error| match workload
            .resource
            .kind
            .as_str()
        {
            "StatefulSet" => error.hint(
                "a StatefulSet does not replace a pod that never became ready; delete that pod",
            ),
            _ => error,
        })
    }
}
