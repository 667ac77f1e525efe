//! Gives a released add-on back to EKS, and keeps the edits that people have made to its objects.
//!
//! A creation either overwrites such edits or fails on them, and only an update can keep them. So
//! the add-on is created with `NONE`, and updated with `PRESERVE` if that fails.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;

use super::addon::{Addon, AddonStatus};
use super::aws::{kept_and_lost, why_not_offered};
use super::codes::ADDON_IDENTITY_UNOWNED;
use super::workloads;
use crate::engine::codes::{ROLLBACK_CHANGED, ROLLBACK_IRREVERSIBLE};
use crate::engine::{Change, Effect, Hold, Undo, UndoDecision, UndoItem, Undoer, Verb, View};
use crate::error::{Error, Result};
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Object, ObjectRef};
use crate::support::text::some_of;

/// EKS waits for an add-on's pods, which can take long for a DaemonSet.
pub const TIMEOUT: Duration = Duration::from_secs(20 * 60);

#[derive(Default)]
pub struct AddonUndo {
    /// This rollback's latest write to each add-on, which reads may not show yet.
    written: RefCell<HashMap<ObjectRef, Effect>>,
}

#[async_trait(?Send)]
impl Undo for AddonUndo {
    fn claims(&self, item: &UndoItem) -> bool {
        is_addon(&item.effect) && item.effect.verb() == Verb::Delete
    }

    async fn decide(
        &self,
        _: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        let Some(saved) = item.effect.before.as_ref().map(Addon::from) else {
            return Ok(UndoDecision::Done);
        };
        let live = live.as_ref().map(Addon::from);
        let written = self.written.borrow().get(&item.effect.target).cloned();
        let was_created = written.as_ref().is_some_and(|it| it.after.is_some());
        // Reads may still show the old add-on, and only then the gap before the new one.
        let is_going = |it: &Addon| it.is_same(&saved) || it.status.state.starts_with("DELET");
        match live {
            Some(live) if !is_going(&live) => return Ok(conclude(view, &saved, &live, written)?),
            _ if was_created => return Ok(UndoDecision::Hold(expected(&saved).await_rest())),
            Some(live) if live.is("DELETE_FAILED") => return Ok(finish_release(&live, written)?),
            _ => {}
        }
        match live.and_then(|live| view.unless_over(live.await_release())) {
            Some(hold) => Ok(UndoDecision::Hold(hold)),
            None => create(view, &item.step, &saved).await,
        }
    }

    fn note(&self, effect: &Effect) {
        if is_addon(effect) {
            self.written.borrow_mut().insert(effect.target.clone(), effect.clone());
        }
    }

    fn timeout(&self, effect: &Effect) -> Option<Duration> {
        is_addon(effect).then_some(TIMEOUT)
    }
}

fn is_addon(effect: &Effect) -> bool {
    effect.target.resource == Addon::resource()
}

/// Returns a saved add-on as it is just after it has been created again.
fn expected(saved: &Addon) -> Addon {
    let status = AddonStatus { state: "CREATING".to_owned(), ..AddonStatus::default() };
    Addon { status, ..saved.clone() }
}

async fn create(view: &View, step: &str, saved: &Addon) -> Checked<UndoDecision> {
    let aws = view.require_aws(step)?;
    let target = saved.target();
    if let Some(why) = workloads::obstacle(view, saved).await? {
        let cause = format!("it stays released, because {why}");
        let remedy = "undo that first and roll back again, or leave it released with `--keep`";
        return Ok(UndoDecision::left(Finding::new(ROLLBACK_CHANGED, target, cause, remedy)));
    }
    if let Some(why) = why_not_offered(aws, saved).await? {
        let cause = format!("it stays released, because {why}");
        let remedy = "create it from the saved copy, in a version that `aws eks describe-addon-versions` lists";
        return Ok(UndoDecision::left(Finding::new(ROLLBACK_IRREVERSIBLE, target, cause, remedy)));
    }
    // An add-on can only own an association that it makes, and to delete one would cut pods off.
    let [kept, lost] = kept_and_lost(aws, saved).await?;
    let mut addon = expected(saved);
    addon.spec.pod_identities = lost;
    addon.spec.resolve_conflicts = Some("NONE".to_owned());
    let note = (!kept.is_empty()).then(|| {
        let accounts = some_of(kept.iter().map(|it| &it.service_account), 3);
        let mut cause = format!(
            "the Pod Identity association of {accounts} stays in force, but EKS does not let the new add-on own it"
        );
        // Without an association of its own, the add-on would switch the pods to its role.
        if let Some(role) = addon.spec.service_account_role.take_if(|_| saved.status.ignores_role) {
            cause += &format!("; the role {role}, which it overrides, is left out");
        }
        let remedy = "if Terraform or eksctl declares it inside the add-on, declare it by itself instead";
        Finding::new(ADDON_IDENTITY_UNOWNED, &target, cause, remedy)
    });
    let reason = "EKS takes the objects back, and fields that people have edited keep their values";
    let change = Change::aws(&target, None, Some(addon.object())).because(reason);
    Ok(UndoDecision::Change(Box::new(change), note))
}

/// Asks once more for a release that EKS has failed at, since such an add-on can only be deleted.
fn finish_release(live: &Addon, written: Option<Effect>) -> Result<UndoDecision> {
    match written.and_then(|it| it.before) {
        None => Ok(UndoDecision::change(Change::aws(&live.target(), Some(live.object()), None))),
        Some(before) => unless_failed(live, &before, live.await_release()),
    }
}

/// Decides about an add-on that has been created again, by this rollback or by anyone else.
fn conclude(
    view: &View,
    saved: &Addon,
    live: &Addon,
    written: Option<Effect>,
) -> Result<UndoDecision> {
    let target = live.target();
    let settings = |Addon { spec, .. }: &Addon| {
        let role = spec.service_account_role.clone().filter(|_| !saved.status.ignores_role);
        (spec.version.clone(), spec.configuration_values.clone(), role)
    };
    if written.is_none() && settings(live) != settings(saved) {
        let cause = "someone has created it again with other settings, so it stays";
        let remedy = "keep that with `--keep`, or update it from the saved copy";
        return Ok(UndoDecision::left(Finding::new(ROLLBACK_CHANGED, target, cause, remedy)));
    }
    let is_settling = live.is_busy() || (live.is("DEGRADED") && saved.is("ACTIVE"));
    if let Some(hold) = view.unless_over(live.await_rest()).filter(|_| is_settling) {
        return Ok(UndoDecision::Hold(hold));
    }
    // An add-on that EKS had never managed to apply is as it was, and must not be applied now.
    let has_failed = live.is("CREATE_FAILED") || live.is("UPDATE_FAILED");
    if !has_failed || saved.is("CREATE_FAILED") {
        return Ok(UndoDecision::Done);
    }
    if let Some(Effect { before: Some(before), after: Some(_), .. }) = written {
        return unless_failed(live, &before, live.await_rest());
    }
    let mut updated = live.clone();
    updated.spec.resolve_conflicts = Some("PRESERVE".to_owned());
    Ok(UndoDecision::change(Change::aws(&target, Some(live.object()), Some(updated.object()))))
}

/// Holds while a failure may still be the one from before this rollback's write.
fn unless_failed(live: &Addon, before: &Object, hold: Hold) -> Result<UndoDecision> {
    if live.lags_behind(&before.into()) {
        return Ok(UndoDecision::Hold(hold));
    }
    Err(Error::new(live.condition()).hint(
        "remove the cause and roll back again; to delete the add-on without `--preserve` would delete its objects",
    ))
}
