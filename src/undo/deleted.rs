//! Undoing a deletion: make the object again from its saved copy, under its owners' new UIDs.

use serde_json::Value;

use super::{Item, Undoer, Verdict};
use crate::change::{Change, lost_by_deleting};
use crate::finding::{Checked, Code, Finding};
use crate::object::ownership::{Ownership, UNDO_MANAGER};
use crate::object::{FieldPath, Object, ObjectRef, items, text};
use crate::view::{View, Wait};

pub(super) async fn undo(
    undoer: &Undoer,
    view: &View,
    item: &Item,
    saved: &Object,
    live: Option<Object>,
) -> Checked<Verdict> {
    let target = &item.effect.target;
    if let Some(loss) = lost_by_deleting(&target.resource) {
        let cause = format!("its deletion cannot be undone: {loss}");
        return Ok(Verdict::left(Finding::new(
            Code::RollbackIrreversible,
            target,
            cause,
            "rebuild it from the saved copy",
        )));
    }
    let content = with_new_owners(saved, undoer);
    let Some(live) = live else { return recreate(view, target, saved, content).await };
    if live.is_terminating() {
        return Ok(Verdict::Wait(Wait::gone(target, &live)));
    }
    if !undoer.is_same(saved, &live) {
        // Its controller, or someone else, has already made it again.
        if saved.controller().is_some() || live.content() == content {
            return Ok(Verdict::Done);
        }
        let cause = "someone has made another object of this name since, so the deleted one is not brought back";
        return Ok(Verdict::left(Finding::new(
            Code::RollbackChanged,
            target,
            cause,
            "compare it with the saved copy",
        )));
    }
    if live.uid() == saved.uid() {
        // Its owner has been replaced, so the garbage collector is about to take it.
        let orphaned = live.owner_references() != items(&content["metadata"]["ownerReferences"]);
        return Ok(if orphaned { Verdict::Wait(Wait::gone(target, &live)) } else { Verdict::Done });
    }
    if let Some(change) = view.propose_status(target, saved, &live, UNDO_MANAGER).await? {
        return Ok(Verdict::change(change));
    }
    let owners = Ownership::returned(&live, saved, &Ownership::default(), UNDO_MANAGER);
    Ok(Change::ownership(target, &live, &owners, UNDO_MANAGER)
        .map_or(Verdict::Done, Verdict::change))
}

fn with_new_owners(saved: &Object, undoer: &Undoer) -> Value {
    let mut content = saved.content();
    if let Some(Value::Array(owners)) = content.pointer_mut("/metadata/ownerReferences") {
        for owner in owners {
            let uid = undoer.latest_uid(text(&owner["uid"])).into();
            FieldPath::of(["uid"]).set(owner, Some(uid));
        }
    }
    content
}

async fn recreate(
    view: &View,
    target: &ObjectRef,
    saved: &Object,
    mut content: Value,
) -> Checked<Verdict> {
    check_owners(view, target, &content).await?;
    let new_address = super::ingress::renew(view, target, saved, &mut content).await?;
    let (mut change, note) = view.propose_revival(target, saved, content, UNDO_MANAGER).await?;
    for effect in &mut change.effects {
        effect.restores = Some(saved.uid().to_owned());
    }
    Ok(Verdict::Change(Box::new(change), note.or(new_address)))
}

/// An object whose owners are all gone would be collected again at once.
async fn check_owners(view: &View, target: &ObjectRef, body: &Value) -> Checked<()> {
    let owners = items(&body["metadata"]["ownerReferences"]);
    for owner in owners {
        if view.owner(target, owner).await?.is_some_and(|live| owner["uid"] == live.uid()) {
            return Ok(());
        }
    }
    match owners.first() {
        None => Ok(()),
        Some(owner) => {
            let cause =
                format!("its owner, {} {}, is gone", text(&owner["kind"]), text(&owner["name"]));
            Err(Finding::new(Code::ObjectMissing, target, cause, "").into())
        }
    }
}
