//! Runs a rollback. A problem with one object never keeps another from being restored.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use super::preview::ClearRollback;
use super::{Rollback, TargetRun};
use crate::clients::k8s::WORTH_LISTING;
use crate::engine::codes::ROLLBACK_FAILED;
use crate::engine::journal::{Ending, Record, StateLock, StepOutcome};
use crate::engine::locked_session::{LockedSession, once_begun};
use crate::engine::session::operator;
use crate::engine::{Event, Outcome, UndoItem, Undoer, View, backup_file};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::support::secrets::mask;
use crate::support::tally::{Count, Tally};

impl ClearRollback<'_> {
    /// Returns `None` if there was nothing to undo.
    pub async fn run(&self, lock: &StateLock) -> Result<Option<Outcome>> {
        self.0.run(lock).await
    }
}

impl Rollback<'_> {
    async fn run(&self, lock: &StateLock) -> Result<Option<Outcome>> {
        let Some(newest) = self.targets.first() else {
            return LockedSession::catch_up(self.session, lock).await.map(|()| None);
        };
        let locked = LockedSession::begin(self.session, lock, Some((&newest.run, false))).await?;
        let mut outcome = Outcome::new(newest.run.id, Ending::Complete);
        let result = self.session.counting(self.undo_runs(&locked, &mut outcome)).await;
        outcome.lost_lease = locked.lost_lease();
        result.and(locked.end().await).map(|()| Some(outcome)).map_err(once_begun)
    }

    async fn undo_runs(&self, locked: &LockedSession<'_>, outcome: &mut Outcome) -> Result<()> {
        // All runs are marked first, so that an interrupted rollback knows how far it has to go.
        for TargetRun { run, steps } in self.targets.iter().rev() {
            locked
                .record(run.id, Record::RollbackBegan { steps: steps.clone(), by: operator() })
                .await?;
        }
        let undoer = self.undoer();
        let view = self.session.live.clone();
        for target in &self.targets {
            let waves = self.waves(target, &undoer);
            let run_rollback =
                RunRollback { rollback: self, locked, target, view: &view, undoer: &undoer };
            let mut left = run_rollback.run(waves, outcome).await?;
            locked.record_findings(target.run.id, None, &left).await?;
            left.retain(|finding| !finding.accepted);
            let ending = if locked.halt.is_cancelled() {
                Ending::Paused
            } else if left.iter().any(|finding| finding.code == ROLLBACK_FAILED) {
                Ending::Failed
            } else if left.is_empty() {
                Ending::Complete
            } else {
                Ending::Partial
            };
            locked.record(target.run.id, Record::RollbackEnded(ending)).await?;
            for finding in left {
                if !outcome.left.contains(&finding) {
                    outcome.left.push(finding);
                }
            }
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

/// The rollback of one run.
pub(super) struct RunRollback<'a> {
    pub rollback: &'a Rollback<'a>,
    pub locked: &'a LockedSession<'a>,
    pub target: &'a TargetRun,
    pub view: &'a View,
    pub undoer: &'a Undoer,
}

impl RunRollback<'_> {
    /// Returns what had to be left. Whatever the operator has chosen to keep is marked as accepted.
    async fn run(&self, waves: Vec<Vec<UndoItem>>, outcome: &mut Outcome) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let mut undone = Vec::new();
        let mut keeps_some = HashSet::new();
        let session = self.rollback.session;
        let mut unrestored = Vec::new();
        let mut steps: HashMap<&str, (Instant, usize, Tally)> = HashMap::new();
        let mut is_blocked = false;
        let last_waves: HashMap<_, _> =
            waves.iter().enumerate().map(|(at, wave)| (&*wave[0].step, at)).collect();
        let count = Count::start(waves.iter().map(Vec::len).sum());
        for (index, wave) in waves.iter().enumerate() {
            if is_blocked || self.locked.halt.is_cancelled() {
                break;
            }
            self.await_pods_before(wave).await;
            let step = &*wave[0].step;
            // A wave has to see all that has happened before its start.
            self.view.forget_shared();
            let (started, left_of_step, tally) =
                steps.entry(step).or_insert_with(|| (Instant::now(), 0, session.start_step(step)));
            for (item, left) in wave.iter().zip(tally.of(self.undo_all(wave)).await) {
                let Some(left) = left? else { continue };
                undone.push((item, left.is_empty()));
                if !left.is_empty() {
                    unrestored.extend(item.effect.before.iter().chain(&item.contents));
                }
                for (_, finding) in left {
                    is_blocked |= !finding.accepted && self.undoer.stops_rollback(item);
                    outcome.may_keep &= self.undoer.can_be_kept(item, &finding);
                    *left_of_step += usize::from(!finding.accepted);
                    keeps_some.extend(finding.accepted.then_some(step));
                    findings.push(finding);
                }
            }
            count.add(wave.len());
            let is_last = is_blocked || last_waves[step] == index;
            if is_last && !self.locked.halt.is_cancelled() {
                let result = match left_of_step {
                    0 if keeps_some.contains(step) => {
                        StepOutcome::Done("undone, but for what is kept".to_owned())
                    }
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
            if !session.env.state.vault.has_passphrase()
                && unrestored.iter().any(|it| mask::holds_secret("", it))
            {
                session.keep_keys().await?;
            }
            let mut file = backup_file::Writer::create(&path, &session.env.state.vault)?;
            unrestored
                .into_iter()
                .rev()
                .filter(|object| seen.insert(object.uid()))
                .try_for_each(|object| file.add(object))?;
            file.finish()?;
            session.env.state.publish(&path).await?;
            outcome.saved_copies = Some(session.env.state.shown(&path));
        }
        drop(count);
        let ended = outcome.steps.len();
        findings.extend(self.check_health(outcome).await);
        if self.rollback.targets.last().is_some_and(|last| last.run.id == self.target.run.id)
            && !is_blocked
        {
            findings.extend(self.finish(outcome).await);
        }
        // A large last wave has only just been listed, unless there was a wait since.
        let is_just_seen =
            |wave: &&Vec<_>| wave.len() >= WORTH_LISTING && outcome.steps.len() == ended;
        let just_seen = waves.last().filter(is_just_seen).into_iter().flatten();
        let just_seen: HashSet<_> = just_seen.map(|item| &item.effect.target).collect();
        undone.retain(|(item, _)| !just_seen.contains(&item.effect.target));
        findings.extend(self.look_again(undone).await?);
        Ok(findings)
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
}
