//! The end of a rollback: the features' last work, and a second look at all that was restored.

use std::collections::HashMap;

use tokio::time::Instant;

use super::unwind::RunRollback;
use super::{DEFAULT_TIMEOUT, UndoDecision, UndoItem, undo};
use crate::clients::k8s;
use crate::engine::codes::ROLLBACK_FAILED;
use crate::engine::journal::StepOutcome;
use crate::engine::locked_session::ChangeContext;
use crate::engine::waiting::PollState;
use crate::engine::{Effect, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::model::finding::Finding;
use crate::model::object::Object;

/// The name under which the features' last work is shown.
pub(super) const PODS: &str = "pods";

impl RunRollback<'_> {
    /// Does what the features still need once every effect is undone, and returns what is left.
    pub(super) async fn finish(&self, outcome: &mut Outcome) -> Vec<Finding> {
        let started = Instant::now();
        let deadline = started + self.rollback.timeout_or(DEFAULT_TIMEOUT);
        let run = &self.target.run;
        let cx = ChangeContext { run, step: PODS, batch: String::new(), undoing: true, deadline };
        let mut poll_state = PollState::default();
        let mut has_begun = false;
        let mut left = Vec::new();
        while !self.locked.halt.is_cancelled() {
            let round = async {
                let mut work = self.undoer.finish(self.view).await?;
                left = std::mem::take(&mut work.findings);
                if !work.has_work() {
                    return Ok(false);
                }
                if !std::mem::replace(&mut has_begun, true) {
                    self.rollback.session.start_step(PODS);
                }
                self.work(work, &cx, &mut poll_state).await.map(|()| true)
            };
            match round.await {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) if error.kind == ErrorKind::Stale && Instant::now() < deadline => {}
                Err(Error { message, hint, .. }) => {
                    let mut failure =
                        Finding::new(ROLLBACK_FAILED, PODS, message, hint.unwrap_or_default());
                    self.undoer.apply_keep(None, &mut failure);
                    left.push(failure);
                    break;
                }
            }
        }
        if has_begun {
            let result = match left.len() {
                _ if self.locked.halt.is_cancelled() => StepOutcome::halted(),
                0 => StepOutcome::Done("replaced".to_owned()),
                _ => StepOutcome::Failed("not all replaced".to_owned()),
            };
            self.end_step(PODS, result, started, outcome);
        }
        left
    }

    /// Whether [`Self::look_again`] can tell how an item's object should end.
    pub(super) fn is_checked_again(&self, item: &UndoItem) -> bool {
        let Effect { target, before, .. } = &item.effect;
        let is_controlled = before.as_ref().and_then(Object::controller).is_some();
        target.resource.is_in_cluster() && !is_controlled && !self.undoer.is_claimed(item)
    }

    /// Finds objects whose undo has not lasted, as when a controller has put the run's value back.
    /// `undone` has the items in the order of the rollback, each with whether nothing was left.
    pub(super) async fn look_again(&self, undone: Vec<(&UndoItem, bool)>) -> Result<Vec<Finding>> {
        // Only an object's oldest effect says how it should end.
        let oldest: HashMap<_, _> =
            undone.into_iter().map(|it| (&it.0.effect.target, it)).collect();
        let is_due =
            |(item, is_whole): &(&UndoItem, bool)| *is_whole && self.is_checked_again(item);
        let items: Vec<_> = oldest.into_values().filter(is_due).map(|(item, _)| item).collect();
        if self.locked.halt.is_cancelled() {
            return Ok(Vec::new());
        }
        let look = async |(item, live): (&&UndoItem, Result<_>)| {
            let decision = async { self.undoer.decide(self.view, item, live?).await };
            let error = match decision.await {
                Ok(UndoDecision::Change(change, _))
                    if !change.effects.iter().all(Effect::only_moves_ownership) =>
                {
                    Error::new("it was restored, and has changed back since")
                        .hint("stop whatever else writes to it, and roll back again")
                }
                Ok(_) => return Ok(None),
                Err(error) => error,
            };
            self.record_result(item, Err(error)).await
        };
        let live = undo::read_live(self.view, &items).await;
        let mut findings = Vec::new();
        for left in k8s::each(items.iter().zip(live), look).await {
            findings.extend(left?.into_iter().flatten().map(|(_, finding)| finding));
        }
        Ok(findings)
    }
}
