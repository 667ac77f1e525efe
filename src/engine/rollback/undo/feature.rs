//! What a feature can add to a rollback.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::{UndoDecision, Undoer};
use crate::engine::rollback::{Phase, UndoItem};
use crate::engine::{Decision, Effect, View};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Object, ObjectRef};

/// A feature's part in one rollback. Like a step, it only looks and decides.
#[async_trait(?Send)]
pub trait Undo {
    /// Whether the default undo is wrong for this item, so that [`Self::decide`] takes its place.
    /// At most one feature may claim an item, so the order of the features does not matter.
    fn claims(&self, _item: &UndoItem) -> bool {
        false
    }

    /// Says what to do next about a claimed item, whose object is `live` now.
    async fn decide(
        &self,
        undoer: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        undoer.default_undo(view, item, live).await
    }

    /// Receives each effect that the rollback has had.
    fn note(&self, _effect: &Effect) {}

    /// Gives an effect another place in the order than the general one.
    fn phase(&self, _effect: &Effect) -> Option<Phase> {
        None
    }

    /// Whether the rollback must stop if this effect cannot be undone.
    fn stops_rollback(&self, _effect: &Effect) -> bool {
        false
    }

    /// Whether `--keep` may accept what is `left` of such an effect, so that the rollback goes on.
    fn may_keep(&self, _effect: &Effect, _left: &Finding) -> bool {
        false
    }

    /// Says how long undoing an effect may take, if that is longer than usual.
    fn timeout(&self, _effect: &Effect) -> Option<Duration> {
        None
    }

    /// Finds reasons why a rollback of these effects must not even start.
    async fn blockers(&self, _view: &View, _effects: &[Effect]) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Finds a reason to leave an item as it is, whichever feature claims it.
    async fn objection(
        &self,
        _undoer: &Undoer,
        _view: &View,
        _item: &UndoItem,
        _live: Option<&Object>,
    ) -> Result<Option<Finding>> {
        Ok(None)
    }

    /// Says why an object that the run created must not be deleted, if others rely on it by now.
    async fn in_use(
        &self,
        _undoer: &Undoer,
        _view: &View,
        _target: &ObjectRef,
        _live: &Object,
    ) -> Result<Option<String>> {
        Ok(None)
    }

    /// Says what else has to be done once every effect is undone. It is asked until it has no work,
    /// and its last findings are what is left.
    async fn finish(&self, _undoer: &Undoer, _view: &View) -> Result<Decision> {
        Ok(Decision::default())
    }

    /// Adjusts the `content` from which a deleted object is recreated, and warns of what is lost.
    async fn prepare_copy(
        &self,
        _view: &View,
        _target: &ObjectRef,
        _saved: &Object,
        _content: &mut Value,
    ) -> Result<Option<Finding>> {
        Ok(None)
    }
}
