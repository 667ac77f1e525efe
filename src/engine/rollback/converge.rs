//! Undoes one wave: looks, decides and writes, until each of its items is settled.

use std::collections::{HashMap, HashSet};

use futures::StreamExt;
use tokio::time::Instant;

use super::unwind::RunRollback;
use super::{DEFAULT_TIMEOUT, MAX_ROUNDS, undo};
use crate::clients::k8s;
use crate::engine::codes::ROLLBACK_FAILED;
use crate::engine::journal::Record;
use crate::engine::locked_session::ChangeContext;
use crate::engine::waiting::PollState;
use crate::engine::{Action, Change, Decision, Effect, Event, UndoDecision, UndoItem, View};
use crate::error::{Error, ErrorKind, Result};
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Object};
use crate::support::tally::Count;

/// What remains of an item: nothing, or some fields with the reason for each.
type Unrestored = Vec<(FieldPath, Finding)>;

/// Three rounds restore the values, restore their owners, and check the result.
const SHARED_ROUNDS: usize = 3;

/// The result for one item of a round that it shares with other items.
enum RoundResult {
    Wrote,
    Settled(Result<Unrestored>),
    /// The item has to wait, so it is undone separately and does not delay the others.
    MustWait,
}

impl RunRollback<'_> {
    /// Undoes a wave. A halted item gives `None`. An `Err` is a journal failure, and is fatal.
    pub(super) async fn undo_all(&self, wave: &[UndoItem]) -> Vec<Result<Option<Unrestored>>> {
        let mut settled = self.undo_together(wave).await;
        let items = wave.iter().enumerate().map(|(at, item)| (item, settled.remove(&at)));
        let finish = async |(item, settled): (_, Option<Result<Unrestored>>)| match settled {
            Some(result) => self.record_result(item, result.map(Some)).await,
            None => {
                self.record_result(item, self.converge(item, wave.len() < k8s::WORTH_LISTING).await)
                    .await
            }
        };
        k8s::each(items, finish).await
    }

    /// Undoes many items in shared rounds, so that one listing serves them all.
    async fn undo_together(&self, wave: &[UndoItem]) -> HashMap<usize, Result<Unrestored>> {
        let mut first_view = Some(self.view.reusing_dry_runs(&self.rollback.dry_runs));
        let mut pending = Vec::from_iter(0..wave.len());
        let mut settled = HashMap::new();
        for _ in 0..SHARED_ROUNDS {
            if pending.len() < k8s::WORTH_LISTING {
                break;
            }
            let view = first_view.take().unwrap_or_else(|| self.view.clone());
            let items: Vec<_> = pending.iter().map(|&at| &wave[at]).collect();
            let seen = items.iter().zip(undo::read_live(&view, &items).await);
            let rounds = futures::stream::iter(seen)
                .map(|(item, live)| self.shared_round(&view, item, live));
            let count = Count::start(items.len());
            let rounds = rounds.buffered(self.locked.width()).inspect(|_| count.add(1));
            let rounds: Vec<_> = rounds.collect().await;
            for (at, round) in std::mem::take(&mut pending).into_iter().zip(rounds) {
                match round {
                    RoundResult::Wrote => pending.push(at),
                    RoundResult::Settled(result) => {
                        settled.insert(at, result);
                    }
                    RoundResult::MustWait => {}
                }
            }
        }
        settled
    }

    async fn shared_round(
        &self,
        view: &View,
        item: &UndoItem,
        live: Result<Option<Object>>,
    ) -> RoundResult {
        if self.locked.halt.is_cancelled() || self.locked.lost_lease().is_some() {
            return RoundResult::MustWait;
        }
        let round = async {
            Ok::<_, Error>(match self.undoer.decide(view, item, live?).await? {
                UndoDecision::Done => RoundResult::Settled(Ok(Unrestored::new())),
                UndoDecision::Left(left) => RoundResult::Settled(Ok(left)),
                UndoDecision::Change(change, note) => {
                    self.perform_change(&change, note, &self.change_context(item)).await?;
                    RoundResult::Wrote
                }
                UndoDecision::Wait(_) | UndoDecision::Hold(_) | UndoDecision::Work(_) => {
                    RoundResult::MustWait
                }
            })
        };
        round.await.unwrap_or_else(|error| match error.kind {
            ErrorKind::Stale => RoundResult::MustWait,
            _ => RoundResult::Settled(Err(error)),
        })
    }

    async fn converge(
        &self,
        item: &UndoItem,
        is_in_small_wave: bool,
    ) -> Result<Option<Unrestored>> {
        let cx = self.change_context(item);
        let mut rounds = 0;
        let mut poll_state = PollState::default();
        let mut reported = HashSet::new();
        let mut written = None;
        while rounds < MAX_ROUNDS {
            rounds += 1;
            if self.locked.halt.is_cancelled() {
                return Ok(None);
            }
            let round = async {
                let view = self.view.looking_once();
                let live = match written.take() {
                    None => undo::read_live(&view, &[item]).await.pop().transpose()?.flatten(),
                    written => written,
                };
                match self.undoer.decide(&view, item, live).await? {
                    UndoDecision::Done => return Ok(Some(Unrestored::new())),
                    UndoDecision::Left(left) => return Ok(Some(left)),
                    UndoDecision::Wait(wait) => {
                        self.locked.wait(&item.step, self.view, vec![wait], cx.deadline).await?;
                    }
                    UndoDecision::Hold(hold) => {
                        rounds -= 1;
                        self.locked.hold(&item.step, hold, &mut poll_state, cx.deadline).await?;
                    }
                    UndoDecision::Work(mut work) => {
                        // A scope's size decides its rounds, so only the deadline limits them.
                        if work.changes.iter().all(|it| it.scope.is_some()) {
                            rounds -= 1;
                        }
                        work.findings.retain(|finding| reported.insert(finding.identity()));
                        self.work(*work, &cx, &mut poll_state).await?;
                    }
                    UndoDecision::Change(change, note) => {
                        let effects = self.perform_change(&change, note, &cx).await?;
                        // The reply stands in for a read, since the end looks at the object again.
                        if matches!(change.action, Action::Write(_))
                            && is_in_small_wave
                            && self.is_checked_again(item)
                        {
                            let own =
                                effects.into_iter().find(|it| it.target == item.effect.target);
                            written = own.and_then(|effect| effect.after);
                        }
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

    /// Returns the context for undoing an item. The item's timeout starts with this call.
    fn change_context<'a>(&'a self, item: &'a UndoItem) -> ChangeContext<'a> {
        let by_feature = self.undoer.features().filter_map(|feature| feature.timeout(&item.effect));
        let usual = by_feature.max().unwrap_or(DEFAULT_TIMEOUT);
        let deadline = Instant::now() + self.rollback.timeout_or(usual);
        let target = self.rollback.targets.iter().find(|target| target.run.id == item.run);
        ChangeContext {
            run: &target.unwrap_or(self.target).run,
            step: &item.step,
            batch: String::new(),
            undoing: true,
            deadline,
        }
    }

    async fn perform_change(
        &self,
        change: &Change,
        note: Option<Finding>,
        cx: &ChangeContext<'_>,
    ) -> Result<Vec<Effect>> {
        let performed = self.locked.perform_if(change, cx, || !self.locked.halt.is_cancelled());
        let Some(effects) = performed.await? else { return Ok(Vec::new()) };
        self.undoer.note(&effects);
        if let Some(finding) = note {
            self.rollback.session.emit(Event::Finding { step: cx.step.to_owned(), finding });
        }
        Ok(effects)
    }

    pub(super) async fn work(
        &self,
        work: Decision,
        cx: &ChangeContext<'_>,
        poll_state: &mut PollState,
    ) -> Result<()> {
        for finding in work.findings {
            self.rollback.session.emit(Event::Finding { step: cx.step.to_owned(), finding });
        }
        if let Some(hold) = work.hold
            && work.changes.is_empty()
        {
            self.locked.hold(cx.step, hold, poll_state, cx.deadline).await?;
        }
        for change in &work.changes {
            if self.locked.halt.is_cancelled() {
                break;
            }
            if Instant::now() >= cx.deadline {
                return Err(Error::new(format!("timed out before it could {}", change.title())));
            }
            self.perform_change(change, None, cx).await?;
        }
        Ok(())
    }

    /// Journals how far an item has been undone.
    pub(super) async fn record_result(
        &self,
        item: &UndoItem,
        result: Result<Option<Unrestored>>,
    ) -> Result<Option<Unrestored>> {
        let left = match result {
            Ok(None) => return Ok(None),
            Ok(Some(left)) => left,
            Err(error) => {
                if self.locked.lost_lease().is_some() {
                    self.locked.halt.cancel();
                }
                let remedy = error.hint.clone().unwrap_or_else(|| "roll back again".to_owned());
                let mut failure =
                    Finding::new(ROLLBACK_FAILED, &item.effect.target, error.message, remedy);
                self.undoer.apply_keep(Some(item), &mut failure);
                vec![(FieldPath::default(), failure)]
            }
        };
        let open = left.iter().filter(|(_, finding)| !finding.accepted);
        let mut paths: Vec<_> = open.map(|(path, _)| path.clone()).collect();
        if let Some(remaining) = &item.remaining
            && paths.contains(&FieldPath::default())
        {
            paths.clone_from(remaining);
        }
        self.locked
            .record(item.run, Record::Undone { effects: item.covers.clone(), left: paths })
            .await?;
        Ok(Some(left))
    }
}
