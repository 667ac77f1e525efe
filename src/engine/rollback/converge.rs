//! Undoes one wave: looks, decides and writes, until each of its items is settled.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use super::unwind::Unwinding;
use super::{MOST_ROUNDS, PATIENCE};
use crate::change::Change;
use crate::decision::Decision;
use crate::drain;
use crate::engine::Event;
use crate::engine::waiting::Vigil;
use crate::engine::writing::Place;
use crate::error::{Error, ErrorKind, Result};
use crate::finding::{Code, Finding};
use crate::journal::Record;
use crate::k8s;
use crate::object::{FieldPath, Object};
use crate::undo::{self, Item, Verdict, moves_capacity};
use crate::view::View;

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

impl Unwinding<'_> {
    /// For each item, `None` if it was halted first. An `Err` is the journal's, and ends the rollback.
    pub(super) async fn undo_all(&self, wave: &[Item]) -> Vec<Result<Option<Left>>> {
        let mut settled = self.together(wave).await;
        let items = wave.iter().enumerate().map(|(at, item)| (item, settled.remove(&at)));
        let finish = async |(item, settled): (_, Option<Result<Left>>)| match settled {
            Some(result) => self.conclude(item, result.map(Some)).await,
            None => self.conclude(item, self.converge(item).await).await,
        };
        k8s::each(items, finish).await
    }

    /// Takes many items through their writes side by side, so that one listing serves them all.
    async fn together(&self, wave: &[Item]) -> HashMap<usize, Result<Left>> {
        let mut first_view = Some(self.view.recalling(&self.rollback.dry_runs));
        let (mut moving, mut settled) = (Vec::from_iter(0..wave.len()), HashMap::new());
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

    async fn turn(&self, view: &View, item: &Item, live: Result<Option<Object>>) -> Turn {
        if self.writing.halt.is_cancelled() || self.writing.lost_lease().is_some() {
            return Turn::Apart;
        }
        let turn = async {
            Ok::<_, Error>(match self.undoer.decide(view, item, live?).await? {
                Verdict::Done => Turn::Settled(Ok(Left::new())),
                Verdict::Left(left) => Turn::Settled(Ok(left)),
                Verdict::Change(change, note) => {
                    self.make(&change, note, &self.place(item)).await?;
                    Turn::Wrote
                }
                Verdict::Wait(_) | Verdict::Hold(_) | Verdict::Work(_) => Turn::Apart,
            })
        };
        turn.await.unwrap_or_else(|error| match error.kind {
            ErrorKind::Stale => Turn::Apart,
            _ => Turn::Settled(Err(error)),
        })
    }

    async fn converge(&self, item: &Item) -> Result<Option<Left>> {
        let place = self.place(item);
        let (mut rounds, mut vigil, mut told) = (0, Vigil::default(), HashSet::new());
        while rounds < MOST_ROUNDS {
            rounds += 1;
            if self.writing.halt.is_cancelled() {
                return Ok(None);
            }
            let round = async {
                let live = undo::look(self.view, &[item]).await.pop().transpose()?.flatten();
                match self.undoer.decide(self.view, item, live).await? {
                    Verdict::Done => return Ok(Some(Left::new())),
                    Verdict::Left(left) => return Ok(Some(left)),
                    Verdict::Wait(wait) => {
                        self.writing
                            .wait(&item.step, self.view, vec![wait], place.deadline)
                            .await?;
                    }
                    Verdict::Hold(hold) => {
                        rounds -= 1;
                        self.writing.hold(&item.step, hold, &mut vigil, place.deadline).await?;
                    }
                    Verdict::Work(mut work) => {
                        // How many rounds a scope takes depends on its members. The deadline ends it.
                        rounds -= usize::from(work.changes.iter().all(|it| it.scope.is_some()));
                        work.findings.retain(|finding| told.insert(finding.identity()));
                        self.work(*work, &place, &mut vigil).await?;
                    }
                    Verdict::Change(change, note) => self.make(&change, note, &place).await?,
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
    fn place<'a>(&'a self, item: &'a Item) -> Place<'a> {
        let usual = if moves_capacity(&item.effect) { drain::PATIENCE } else { PATIENCE };
        let deadline = Instant::now() + self.rollback.timeout.unwrap_or(usual);
        Place {
            run: &self.target.run,
            step: &item.step,
            batch: String::new(),
            undoing: true,
            deadline,
        }
    }

    async fn make(&self, change: &Change, note: Option<Finding>, place: &Place<'_>) -> Result<()> {
        self.undoer.note(&self.writing.perform(change, place).await?);
        if let Some(finding) = note {
            self.rollback.session.emit(Event::Finding { step: place.step.to_owned(), finding });
        }
        Ok(())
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
            self.make(change, None, place).await?;
        }
        Ok(())
    }

    /// Journals how far an item has been undone.
    async fn conclude(&self, item: &Item, result: Result<Option<Left>>) -> Result<Option<Left>> {
        let left = match result {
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
}
