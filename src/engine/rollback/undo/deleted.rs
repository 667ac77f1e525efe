//! Undoes a deletion by recreating the object from its saved copy, with its owners' new UIDs.

use serde_json::{Value, json};

use super::{UndoDecision, Undoer};
use crate::engine::codes::{OBJECT_MISSING, ROLLBACK_CHANGED, ROLLBACK_IRREVERSIBLE};
use crate::engine::dropped_by_schema;
use crate::engine::rollback::UndoItem;
use crate::engine::{Change, Purpose, View, Wait};
use crate::model::finding::{Checked, Finding};
use crate::model::object::ownership::{Ownership, UNDO_MANAGER};
use crate::model::object::{Object, ObjectRef, items, text};
use crate::support::text::some_of;

impl Undoer {
    pub async fn undo_deletion(
        &self,
        view: &View,
        item: &UndoItem,
        saved: &Object,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        let target = &item.effect.target;
        let saved = &self.identities.with_present_owners(saved);
        let content = saved.content();
        let owners = items(&content["metadata"]["ownerReferences"]);
        // A controller may not have come to delete it before the cause was undone.
        let is_untouched = |live: &Object| {
            live.uid() == saved.uid()
                && !live.is_terminating()
                && live.owner_references() == owners
                && !Ownership::of(live).has(UNDO_MANAGER)
        };
        if live.as_ref().is_some_and(is_untouched) {
            return Ok(UndoDecision::Done);
        }
        if let Some(loss) = view.lost_by_deleting(target, saved)? {
            let cause = format!("its deletion cannot be undone: {loss}");
            return Ok(UndoDecision::left(Finding::new(
                ROLLBACK_IRREVERSIBLE,
                target,
                cause,
                "rebuild it from the saved copy",
            )));
        }

        let Some(live) = live else { return recreate(self, view, target, saved, content).await };
        if live.is_terminating() {
            return Ok(UndoDecision::Wait(Wait::gone(target, &live)));
        }
        if !self.is_same(saved, &live) {
            // Its controller, or someone else, has already made it again.
            if saved.controller().is_some() || live.content() == content {
                return Ok(UndoDecision::Done);
            }
            let cause = "someone has made another object of this name since, so the deleted one is not brought back";
            return Ok(UndoDecision::left(Finding::new(
                ROLLBACK_CHANGED,
                target,
                cause,
                "compare it with the saved copy",
            )));
        }
        if live.uid() == saved.uid() && live.owner_references() != owners {
            // With none of its owners left, the garbage collector is about to delete it.
            if view.is_orphaned(target, live.owner_references()).await? {
                return Ok(UndoDecision::Wait(Wait::gone(target, &live)));
            }
            let patch = json!({"metadata": {"ownerReferences": owners}});
            let change = view.propose_merge(target, &live, patch, UNDO_MANAGER).await?;
            return Ok(change.map_or(UndoDecision::Done, UndoDecision::change));
        }
        if let Some(change) = view.propose_status(target, saved, &live, UNDO_MANAGER).await? {
            return Ok(UndoDecision::change(change));
        }
        let owners = Ownership::returned(&live, saved, &Ownership::default(), UNDO_MANAGER);
        if let Some(change) = Change::ownership(target, &live, &owners, UNDO_MANAGER) {
            return Ok(UndoDecision::change(change));
        }
        let dropped = dropped_by_schema(target, &content, &live);
        if dropped.is_empty() {
            return Ok(UndoDecision::Done);
        }
        let cause = format!(
            "it is back without {}, which its CRD does not have any more",
            some_of(dropped, 4)
        );
        Ok(UndoDecision::left(Finding::new(
            ROLLBACK_CHANGED,
            target,
            cause,
            "compare it with the saved copy",
        )))
    }
}

async fn recreate(
    undoer: &Undoer,
    view: &View,
    target: &ObjectRef,
    saved: &Object,
    mut content: Value,
) -> Checked<UndoDecision> {
    check_owners(view, target, &content).await?;
    let mut warning = None;
    for feature in undoer.features() {
        warning = warning.or(feature.prepare_copy(view, target, saved, &mut content).await?);
    }
    let (change, note) = view.propose_recreate(target, saved, content, UNDO_MANAGER).await?;
    let change = change.with_purpose(Purpose::Restore(saved.uid().to_owned()));
    Ok(UndoDecision::Change(Box::new(change), note.or(warning)))
}

/// Fails if all of an object's owners are gone, since the garbage collector would delete it again.
async fn check_owners(view: &View, target: &ObjectRef, body: &Value) -> Checked<()> {
    let owners = items(&body["metadata"]["ownerReferences"]);
    if !view.is_orphaned(target, owners).await? {
        return Ok(());
    }
    match owners.first() {
        None => Ok(()),
        Some(owner) => {
            let cause =
                format!("its owner, {} {}, is gone", text(&owner["kind"]), text(&owner["name"]));
            Err(Finding::new(OBJECT_MISSING, target, cause, "").into())
        }
    }
}
