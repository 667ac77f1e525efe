//! Carries a rollback out. One object's trouble never keeps another from being restored.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use super::{MOST_ROUNDS, PATIENCE, Rollback, Target};
use crate::backup;
use crate::decision::Decision;
use crate::drain;
use crate::engine::session::operator;
use crate::engine::waiting::Vigil;
use crate::engine::writing::{Place, Writing};
use crate::engine::{Event, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::finding::{Code, Finding};
use crate::journal::{Ending, Record, StateLock, StepOutcome};
use crate::k8s;
use crate::object::FieldPath;
use crate::undo::{Item, Undoer, Verdict, moves_capacity};
use crate::view::View;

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
        let undoer = Undoer::new(&self.session.history.borrow());
        let view = View::live(&self.session.reach);
        for target in &self.targets {
            let waves = self.waves(target);
            let unwinding =
                Unwinding { rollback: self, writing, target, view: &view, undoer: &undoer };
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
pub(super) struct Unwinding<'a> {
    pub rollback: &'a Rollback<'a>,
    pub writing: &'a Writing<'a>,
    pub target: &'a Target,
    pub view: &'a View,
    undoer: &'a Undoer,
}

impl Unwinding<'_> {
    async fn run(&self, waves: Vec<Vec<Item>>, outcome: &mut Outcome) -> Result<()> {
        let session = self.rollback.session;
        let mut unrestored = Vec::new();
        let mut steps: HashMap<&str, (Instant, usize)> = HashMap::new();
        let mut is_barred = false;
        for (index, wave) in waves.iter().enumerate() {
            if is_barred || self.writing.halt.is_cancelled() {
                break;
            }
            let step = wave.first().map_or("", |item| &item.step);
            let (started, left_of_step) = steps.entry(step).or_insert_with(|| {
                session.emit(Event::StepStarted { step: step.to_owned() });
                (Instant::now(), 0)
            });
            for (item, left) in wave.iter().zip(k8s::each(wave, |item| self.undo(item)).await) {
                let left = left?.unwrap_or_default();
                if !left.is_empty() {
                    is_barred |= item.is_gate();
                    unrestored.extend(item.effect.before.iter().chain(&item.contents));
                }
                for (_, finding) in left {
                    *left_of_step += 1;
                    if !outcome.left.contains(&finding) {
                        outcome.left.push(finding);
                    }
                }
            }
            let is_last = is_barred || waves[index + 1..].iter().all(|later| later[0].step != step);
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
            let mut seen = HashSet::new();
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

    pub(super) fn end_step(
        &self,
        step: &str,
        result: StepOutcome,
        started: Instant,
        outcome: &mut Outcome,
    ) {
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

    async fn work(&self, work: Decision, place: &Place<'_>, vigil: &mut Vigil) -> Result<()> {
        for finding in work.findings {
            self.rollback.session.emit(Event::Finding { step: place.step.to_owned(), finding });
        }
        if let Some(hold) = work.hold.filter(|_| work.changes.is_empty()) {
            self.writing.hold(place.step, hold, vigil, place.deadline).await?;
        }
        for change in work.changes.iter().take_while(|_| !self.writing.halt.is_cancelled()) {
            if Instant::now() >= place.deadline {
                return Err(Error::new(format!("timed out before it could {}", change.title())));
            }
            self.undoer.note(&self.writing.perform(change, place).await?);
        }
        Ok(())
    }

    async fn converge(&self, item: &Item) -> Result<Option<Left>> {
        let usual = if moves_capacity(&item.effect) { drain::PATIENCE } else { PATIENCE };
        let deadline = Instant::now() + self.rollback.timeout.unwrap_or(usual);
        let place = Place {
            run: &self.target.run,
            step: &item.step,
            batch: String::new(),
            undoing: true,
            deadline,
        };
        let (mut rounds, mut vigil, mut told) = (0, Vigil::default(), HashSet::new());
        while rounds < MOST_ROUNDS {
            rounds += 1;
            if self.writing.halt.is_cancelled() {
                return Ok(None);
            }
            let round = async {
                match self.undoer.decide(self.view, item).await? {
                    Verdict::Done => return Ok(Some(Left::new())),
                    Verdict::Left(left) => return Ok(Some(left)),
                    Verdict::Wait(wait) => {
                        self.writing.wait(&item.step, self.view, vec![wait], deadline).await?;
                    }
                    Verdict::Hold(hold) => {
                        rounds -= 1;
                        self.writing.hold(&item.step, hold, &mut vigil, deadline).await?;
                    }
                    Verdict::Work(mut work) => {
                        // How many rounds a scope takes depends on its members. The deadline ends it.
                        rounds -= usize::from(work.changes.iter().all(|it| it.scope.is_some()));
                        work.findings.retain(|finding| told.insert(finding.identity()));
                        self.work(*work, &place, &mut vigil).await?;
                    }
                    Verdict::Change(change, note) => {
                        let effects = self.writing.perform(&change, &place).await?;
                        self.undoer.note(&effects);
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
}
