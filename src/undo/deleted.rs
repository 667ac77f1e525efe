//! Undoing a deletion: make the object again from its saved copy, under its owners' new UIDs.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Item, Successors, Verdict};
use crate::change::{Action, Change, Effect, lost_by_deleting};
use crate::finding::{Checked, Code, Finding};
use crate::k8s::{Method, Query, Request};
use crate::object::ownership::{Ownership, UNDO_MANAGER};
use crate::object::{FieldPath, Object, ObjectRef, allocated, items, text};
use crate::view::{View, Wait};

pub(super) async fn undo(
    view: &View,
    item: &Item,
    saved: &Object,
    live: Option<Object>,
    successors: &Successors,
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
    let content = with_new_owners(saved, successors);
    let Some(live) = live else { return recreate(view, target, saved, content).await };
    if live.is_terminating() {
        return Ok(Verdict::Wait(Wait::gone(target, &live)));
    }
    if !successors.same(saved, &live) {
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
    if let Some(change) = restore_status(view, target, saved, &live).await? {
        return Ok(Verdict::change(change));
    }
    let owners =
        Ownership::of(&live).returned(&Ownership::of(saved), &Ownership::default(), UNDO_MANAGER);
    Ok(Change::ownership(target, &live, &owners, UNDO_MANAGER)
        .map_or(Verdict::Done, Verdict::change))
}

fn with_new_owners(saved: &Object, successors: &Successors) -> Value {
    let mut content = saved.content();
    if let Some(Value::Array(owners)) = content.pointer_mut("/metadata/ownerReferences") {
        for owner in owners {
            let uid = successors.latest(text(&owner["uid"])).into();
            FieldPath::of(["uid"]).set(owner, Some(uid));
        }
    }
    content
}

async fn recreate(
    view: &View,
    target: &ObjectRef,
    saved: &Object,
    mut body: Value,
) -> Checked<Verdict> {
    check_owners(view, target, &body).await?;
    // A kind with no status subresource takes its status here, and any other ignores it.
    FieldPath::of(["status"]).copy(saved, &mut body);
    let taken = taken_addresses(view, target, &body).await;
    taken.iter().for_each(|field| field.set(&mut body, None));
    let request = Request::new(Method::Post, target, body, UNDO_MANAGER);
    let mut change = view.predict(Request { strict: false, ..request }, None).await?;
    let note = (!taken.is_empty()).then(|| new_address(target));
    for effect in &mut change.effects {
        effect.restores = Some(saved.uid().to_owned());
    }
    Ok(Verdict::Change(Box::new(change), note))
}

/// An object whose owners are all gone would be collected again at once.
async fn check_owners(view: &View, target: &ObjectRef, body: &Value) -> Checked<()> {
    let owners = items(&body["metadata"]["ownerReferences"]);
    for owner in owners {
        let of_kind = view
            .served(|s| {
                owner["kind"] == *s.resource.kind && owner["apiVersion"] == s.resource.api_version()
            })
            .await?;
        if let Some(served) = of_kind.first()
            && let Some(live) = view
                .get(&served.resource.named(target.namespace.as_deref(), text(&owner["name"])))
                .await?
            && owner["uid"] == live.uid()
        {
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

/// The IPs and ports of a Service that others have been given since. A dry run does not check them.
async fn taken_addresses(view: &View, target: &ObjectRef, saved: &Value) -> Vec<FieldPath> {
    let mut fields = allocated::fields(&target.resource, saved);
    if !fields.is_empty() {
        // Without the right to list them all, the create itself will tell.
        let others = view.list(&Query::new(&target.resource, None)).await.unwrap_or_default();
        let held = others.iter().flat_map(|other| {
            allocated::fields(&target.resource, other)
                .into_iter()
                .filter_map(|field| field.get(other))
        });
        let held: HashSet<_> = held.collect();
        fields.retain(|field| field.get(saved).is_some_and(|value| held.contains(value)));
    }
    fields
}

fn new_address(target: &ObjectRef) -> Finding {
    let cause = "its IP or node port has gone to another Service, so it comes back with new ones";
    Finding::new(
        Code::RollbackNewAddress,
        target,
        cause,
        "update whatever reaches it by address rather than by name",
    )
}

/// A custom resource starts with no status, and may have no controller to write one.
async fn restore_status(
    view: &View,
    target: &ObjectRef,
    saved: &Object,
    live: &Object,
) -> Checked<Option<Change>> {
    if !live["status"].is_null() || saved["status"].is_null() {
        return Ok(None);
    }
    let has_status = !view
        .served(|served| served.resource == target.resource && served.has_status)
        .await?
        .is_empty();
    let after = live.with(&FieldPath::of(["status"]), Some(saved["status"].clone()));
    let request =
        Request::new(Method::Status, target, json!({"status": saved["status"]}), UNDO_MANAGER);
    let effect = Effect::new(target, Some(live.clone()), Some(after), UNDO_MANAGER);
    Ok(has_status
        .then(|| Change::new(Action::Write(Request { strict: false, ..request }), vec![effect])))
}
