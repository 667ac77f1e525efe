//! Undoes changes to cluster access, without locking anyone out.

mod aws_auth;
mod entries;

use std::cell::OnceCell;
use std::time::Instant;

use async_trait::async_trait;

use super::aws_auth::location;
use super::rules::EntryEdit;
use crate::engine::{Effect, Phase, Undo, UndoDecision, UndoItem, Undoer, Verb, View};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::Object;

#[derive(Default)]
pub struct AccessUndo {
    /// When the last access entry stopped using the temporary admin binding.
    binding_unused_since: OnceCell<Instant>,
}

#[async_trait(?Send)]
impl Undo for AccessUndo {
    fn claims(&self, UndoItem { effect, .. }: &UndoItem) -> bool {
        effect.delegated_to().is_none()
            && (effect.target == location()
                || (effect.verb() == Verb::Create && entries::concerns(&effect.target)))
    }

    async fn decide(
        &self,
        undoer: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        if let Some(made) = &item.effect.after
            && entries::concerns(&item.effect.target)
        {
            return entries::undo(&self.binding_unused_since, undoer, view, item, made, live).await;
        }
        match aws_auth::edit_of(undoer, item, live.as_ref()) {
            Some((edit, live)) => aws_auth::undo(undoer, view, item, &edit, live).await,
            None => aws_auth::undo_whole(undoer, view, item, live).await,
        }
    }

    /// Undoes aws-auth late: no pod reads it, and the access entries made from it must go first.
    fn phase(&self, effect: &Effect) -> Option<Phase> {
        EntryEdit::of(effect).map(|_| Phase::Rest)
    }

    async fn objection(
        &self,
        _: &Undoer,
        _: &View,
        item: &UndoItem,
        live: Option<&Object>,
    ) -> Result<Option<Finding>> {
        Ok(aws_auth::would_break(item, live))
    }
}
