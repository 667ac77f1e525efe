//! Undoes one wave: looks, decides and writes, until each of its items is settled.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use super::unwind::RunRollback;
use super::{DEFAULT_TIMEOUT, MOST_ROUNDS, undo};
use crate::clients::k8s;
use crate::engine::codes::ROLLBACK_FAILED;
use crate::engine::journal::Record;
use crate::engine::locked_session::ChangeContext;
use crate::engine::waiting::PollState;
use crate::engine::{Change, Decision, Event, UndoDecision, UndoItem, View};
use crate::error::{Error, ErrorKind, Result};
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Object};

/// What remains of an item: nothing, or some fields with the reason for each.
type Left = Vec<(FieldPath, Finding)>;

/// Enough to restore the values, then their owners, and then to see the result.
const ROUNDS_TOGETHER: usize = 3;

/// What has come of an item in a round that it shares with others.
enum Turn {
    Wrote,
    Settled(Result<Left>),
    /// It has to wait, which must not hold the others up.
    Apart,
}

impl RunRollback<'_> {
    /// For each item, `None` if it was halted first. An `Err` is the journal's, and ends the rollback.
    pub(super) async fn undo_all(&self, wave: &[UndoItem]) -> Vec<Result<Option<Left>>> {
        let mut settled = self.together(wave).await;
        let items = wave.iter().enumerate().map(|(at, item)| (item, settled.remove(&at)));
        let finish = async |(item, settled): (_, Option<Result<Left>>)| match settled {
            Some(result) => self.conclude(item, result.map(Some)).await,
            None => self.conclude(item, self.converge(item).await).await,
        };
        k8s::each(items, finish).await
    }

    /// Takes many items through their writes side by side, so that one listing serves them all.
    async fn together(&self, wave: &[UndoItem]) -> HashMap<usize, Result<Left>> {
        let mut first_view = Some(self.view.recalling(&self.rollback.dry_runs));
        let mut moving = Vec::from_iter(0..wave.len());
        let mut settled = HashMap::new();
        for _ in 0..ROUNDS_TOGETHER {
            if moving.len() < k8s::WORTH_LISTING {
                break;
            }
            let view = first_view.take().unwrap_or_else(|| self.view.clone());
            let items: Vec<_> = moving.iter().map(|&at| &wave[at]).collect();
            let seen = items.iter().zip(undo::look(&view, &items).await);
            let turns = k8s::each(seen, |(item, live)| self.turn(&view, item, live)).await;
            for (at, turn) in std::mem::take(&mut moving).into_iter().zip(turns) {
                match turn {
                    Turn::Wrote => moving.push(at),
                    Turn::Settled(result) => drop(settled.insert(at, result)),
                    Turn::Apart => {}
                }
            }
        }
        settled
    }

    async fn turn(&self, view: &View, item: &UndoItem, live: Result<Option<Object>>) -> Turn {
        if self.locked.halt.is_cancelled() || self.locked.lost_lease().is_some() {
            return Turn::Apart;
        }
        let turn = async {
            Ok::<_, Error>(match self.undoer.decide(view, item, live?).await? {
                UndoDecision::Done => Turn::Settled(Ok(Left::new())),
                UndoDecision::Left(left) => Turn::Settled(Ok(left)),
                UndoDecision::Change(change, note) => {
                    self.make(&change, note, &self.place(item)).await?;
                    Turn::Wrote
                }
                UndoDecision::Wait(_) | UndoDecision::Hold(_) | UndoDecision::Work(_) => {
                    Turn::Apart
                }
            })
        };
        turn.await.unwrap_or_else(|error| match error.kind {
            ErrorKind::Stale => Turn::Apart,
            _ => Turn::Settled(Err(error)),
        })
    }

    async fn converge(&self, item: &UndoItem) -> Result<Option<Left>> {
        let place = self.place(item);
        let mut rounds = 0;
        let mut poll_state = PollState::default();
        let mut told = HashSet::new();
        while rounds < MOST_ROUNDS {
            rounds += 1;
            if self.locked.halt.is_cancelled() {
                return Ok(None);
            }
            let round = async {
                let live = undo::look(self.view, &[item]).await.pop().transpose()?.flatten();
                match self.undoer.decide(self.view, item, live).await? {
                    UndoDecision::Done => return Ok(Some(Left::new())),
                    UndoDecision::Left(left) => return Ok(Some(left)),
                    UndoDecision::Wait(wait) => {
                        self.locked.wait(&item.step, self.view, vec![wait], place.deadline).await?;
                    }
                    UndoDecision::Hold(hold) => {
                        rounds -= 1;
                        self.locked.hold(&item.step, hold, &mut poll_state, place.deadline).await?;
                    }
                    UndoDecision::Work(mut work) => {
                        // How many rounds a scope takes depends on its members. The deadline ends it.
                        if work.changes.iter().all(|it| it.scope.is_some()) {
                            rounds -= 1;
                        }
                        work.findings.retain(|finding| told.insert(finding.identity()));
                        self.work(*work, &place, &mut poll_state).await?;
                    }
                    UndoDecision::Change(change, note) => self.make(&change, note, &place).await?,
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

    /// Its time starts now.
    fn place<'a>(&'a self, item: &'a UndoItem) -> ChangeContext<'a> {
        let by_feature = self.undoer.features().filter_map(|feature| feature.timeout(&item.effect));
        let usual = by_feature.max().unwrap_or(DEFAULT_TIMEOUT);
        let deadline = Instant::now() + self.rollback.timeout.unwrap_or(usual);
        ChangeContext {
            run: &self.target.run,
            step: &item.step,
            batch: String::new(),
            undoing: true,
            deadline,
        }
    }

    async fn make(
        &self,
        change: &Change,
        note: Option<Finding>,
        place: &ChangeContext<'_>,
    ) -> Result<()> {
        self.undoer.note(&self.locked.perform(change, place).await?);
        if let Some(finding) = note {
            self.rollback.session.emit(Event::Finding { step: place.step.to_owned(), finding });
        }
        Ok(())
    }

    async fn work(
        &self,
        work: Decision,
        place: &ChangeContext<'_>,
        poll_state: &mut PollState,
    ) -> Result<()> {
        for finding in work.findings {
            self.rollback.session.emit(Event::Finding { step: place.step.to_owned(), finding });
        }
        if let Some(hold) = work.hold.filter(|_| work.changes.is_empty()) {
            self.locked.hold(place.step, hold, poll_state, place.deadline).await?;
        }
        for change in work.changes.iter().take_while(|_| !self.locked.halt.is_cancelled()) {
            if Instant::now() >= place.deadline {
                return Err(Error::new(format!("timed out before it could {}", change.title())));
            }
            self.make(change, None, place).await?;
        }
        Ok(())
    }

    /// Journals how far an item has been undone.
    async fn conclude(
        &self,
        item: &UndoItem,
        result: Result<Option<Left>>,
    ) -> Result<Option<Left>> {
        let left = match result {
            Ok(None) => return Ok(None),
            Ok(Some(left)) => left,
            Err(error) => {
                if self.locked.lost_lease().is_some() {
                    self.locked.halt.cancel();
                }
                let remedy = error.hint.clone().unwrap_or_else(|| "roll back again".to_owned());
                vec![(
                    FieldPath::default(),
                    Finding::new(ROLLBACK_FAILED, &item.effect.target, error.message, remedy),
                )]
            }
        };
        let mut paths: Vec<_> = left.iter().map(|(path, _)| path.clone()).collect();
        if let Some(remaining) =
            item.remaining.as_ref().filter(|_| paths.contains(&FieldPath::default()))
        {
            paths.clone_from(remaining);
        }
        self.locked
            .record(
                self.target.run.id,
                Record::Undone { effects: item.covers.clone(), left: paths },
            )
            .await?;
        Ok(Some(left))
    }
}
