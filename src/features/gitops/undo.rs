//! Undoes a handover: deletes the Application, HelmRelease or Kustomization without deleting the
//! workload, then reverts what the controller did.

use std::collections::HashSet;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::codes::{ROLLBACK_GITOPS, ROLLBACK_GITOPS_STAYS};
use super::home::Home;
use super::kinds;
use super::surprises::surprises;
use crate::engine::{
    Change, Effect, Hold, Key, Phase, Undo, UndoDecision, UndoItem, Undoer, Verb, View, Wait,
};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::ownership::{Ownership, UNDO_MANAGER, owners};
use crate::model::object::provenance::managing_tool;
use crate::model::object::secret::LAST_APPLIED;
use crate::model::object::{FieldPath, Object, ObjectRef};
use crate::support::text::some_of;

/// If a requested sync has not started after this long, the controller is assumed to be down.
const SYNC_START_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

pub struct HandoverUndo;

#[async_trait(?Send)]
impl Undo for HandoverUndo {
    fn claims(&self, item: &UndoItem) -> bool {
        item.effect.delegated_to().is_some() || creates_app(&item.effect)
    }

    async fn decide(
        &self,
        undoer: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        match &item.effect.after {
            Some(made) if item.effect.delegated_to().is_none() => {
                delete_app(view, &item.effect.target, undoer.if_same(made, live)).await
            }
            _ => undo_delegated(undoer, view, item, live).await,
        }
    }

    /// Puts stopping the controller first, because it would revert anything undone before that.
    fn phase(&self, effect: &Effect) -> Option<Phase> {
        creates_app(effect).then_some(Phase::First)
    }

    fn stops_rollback(&self, effect: &Effect) -> bool {
        creates_app(effect)
    }

    /// Reports the apps behind `effects` that a rollback cannot remove.
    async fn blockers(&self, view: &View, effects: &[Effect]) -> Result<Vec<Finding>> {
        let mut seen = HashSet::new();
        let apps =
            effects.iter().filter_map(|it| Some((it.delegated_to()?, it.agent_cluster.as_deref())));
        let mut findings = Vec::new();
        for (app, hub) in apps.filter(|app| seen.insert(*app)) {
            let home = Home::open(view, hub, &app.resource).await?;
            let Some(live) = home.get(app).await? else { continue };
            let is_ours = |effect: &Effect| {
                effect.verb() == Verb::Create
                    && effect.after.as_ref().is_some_and(|made| made.uid() == live.uid())
            };
            let parent = managing_tool(&live)
                .map(|(tool, mark)| format!("{} (going by {mark})", tool.name()));
            let cause = match parent.or_else(|| live.controller()) {
                Some(parent) => format!("{parent} delivers it, and would put it back"),
                None if effects.iter().any(is_ours) => continue,
                None => {
                    "this run did not create it, and it would take the objects over again".into()
                }
            };
            let place = hub.map(|hub| format!("it is on the hub {hub}; ")).unwrap_or_default();
            findings.push(Finding::new(
                ROLLBACK_GITOPS,
                app,
                place + &cause,
                safe_removal(app, &live),
            ));
        }
        Ok(findings)
    }
}

/// Says how a person removes an app, and nothing with it.
fn safe_removal(app: &ObjectRef, live: &Object) -> String {
    let is_flux = app.resource != kinds::applications();
    if is_flux && live["spec"]["suspend"] == true {
        return "it is suspended, so take it out of Git now, and roll back again once it is gone"
            .into();
    }
    if is_flux {
        return "do not take it out of Git yet, or Flux may delete the workload; commit \
                `suspend: true` alone, and roll back again to see that it has arrived"
            .into();
    }
    if live.finalizers().next().is_none() {
        return "take it out of Git, see that it is deleted with no finalizer, and roll back again"
            .into();
    }
    format!(
        "its finalizers would delete the workload or run uninstall hooks; commit it without them and with the annotation \
         {}: \"true\", remove any that remain, only then take it out of Git, and roll back again",
        kinds::SKIP_RECONCILE
    )
}

pub fn creates_app(effect: &Effect) -> bool {
    effect.verb() == Verb::Create && kinds::is_app(&effect.target.resource)
}

/// Deletes an app, and nothing with it.
async fn delete_app(
    view: &View,
    target: &ObjectRef,
    live: Option<Object>,
) -> Checked<UndoDecision> {
    let Some(live) = live else { return Ok(UndoDecision::Done) };
    if let Some(patch) = patch_to_stop(target, &live) {
        // Skip the dry run: it is refused for a terminating object, which needs this patch most.
        return Ok(UndoDecision::change(Change::merge(target, &live, patch, UNDO_MANAGER)));
    }
    if live.is_terminating() {
        return Ok(UndoDecision::Wait(Wait::gone(target, &live)));
    }
    let hint = format!("stop it with `argocd app terminate-op {}`", target.name);
    let hold = Hold::new(
        Key::of("sync-ends", target),
        format!("the sync of {target} to end"),
        "it would write over the rollback",
        hint,
    );
    if may_sync(&live)
        && let Some(hold) = view.unless_over(hold)
    {
        return Ok(UndoDecision::Hold(hold));
    }
    Ok(UndoDecision::change(view.propose_delete(target, &live, UNDO_MANAGER).await?))
}

/// Returns the patch that is needed before the object can be deleted without its workload.
fn patch_to_stop(target: &ObjectRef, live: &Object) -> Option<Value> {
    if target.resource != kinds::applications() {
        return (live["spec"]["suspend"] != true).then(|| json!({"spec": {"suspend": true}}));
    }
    let is_active =
        live.finalizers().next().is_some() || !live["spec"]["syncPolicy"]["automated"].is_null();
    let mut patch =
        json!({"metadata": {"finalizers": null}, "spec": {"syncPolicy": {"automated": null}}});
    // Argo CD puts the finalizers for delete hooks back, but it also has to end a running sync.
    if !may_sync(live) {
        FieldPath::annotation(kinds::SKIP_RECONCILE).set(&mut patch, Some("true".into()));
    }
    is_active.then_some(patch)
}

fn may_sync(application: &Object) -> bool {
    let operation = &application["operation"];
    let is_ignored = kinds::requester(operation)
        .is_some_and(|(_, at)| Timestamp::now().duration_since(at) > SYNC_START_TIMEOUT);
    kinds::is_syncing(application) || (operation.is_object() && !is_ignored)
}

/// Undoes an effect of the controller, which may have applied all, some or none of it.
async fn undo_delegated(
    undoer: &Undoer,
    view: &View,
    item: &UndoItem,
    live: Option<Object>,
) -> Checked<UndoDecision> {
    let effect = &item.effect;
    match (&effect.before, &effect.after) {
        (Some(before), Some(predicted)) => {
            let live = live.filter(|live| undoer.is_same(before, live));
            // Someone else's upgrade has superseded this revision, before the controller could.
            let is_untouched = |live: &Object| {
                let owners = Ownership::of(live);
                !owners.has(&effect.writer) && !owners.has(UNDO_MANAGER)
            };
            if effect.is_release_record() && live.as_ref().is_some_and(is_untouched) {
                return Ok(UndoDecision::Done);
            }
            let after = live
                .as_ref()
                .map_or(predicted.clone(), |live| with_real_values(effect, predicted, live));
            let warning = live.as_ref().and_then(|live| unpredicted_fields(effect, live));
            Ok(match undoer.undo_update(view, item, (before, &after), live).await? {
                UndoDecision::Change(change, None) => UndoDecision::Change(change, warning),
                other => other,
            })
        }
        (Some(saved), None) => undoer.undo_deletion(view, item, saved, live).await,
        (None, _) => {
            let made = live.filter(|live| Ownership::of(live).has(&effect.writer));
            undoer.undo_creation(view, item, made).await
        }
    }
}

/// Warns of what the controller has changed beyond the prediction, since the undo leaves that.
fn unpredicted_fields(effect: &Effect, live: &Object) -> Option<Finding> {
    if effect.is_release_record() || !Ownership::of(live).has(&effect.writer) {
        return None;
    }
    let fields = surprises(effect, live);
    let paths = some_of(fields.iter().map(|field| &field.path), 5);
    let cause = format!("what has changed beyond the prediction stays: {paths}");
    let remedy = "set that back if you want it undone too; a release's records do not know of it";
    (!fields.is_empty()).then(|| Finding::new(ROLLBACK_GITOPS_STAYS, &effect.target, cause, remedy))
}

/// Returns the prediction, with the values that the controller really chose for its fields.
fn with_real_values(effect: &Effect, predicted: &Object, live: &Object) -> Object {
    if effect.is_release_record() {
        return predicted.with_content(live.content());
    }
    let mut content = predicted.content();
    // An Application that Git delivers may apply client-side, which adds this annotation.
    let paths = effect.paths().into_iter().chain([FieldPath::annotation(LAST_APPLIED)]);
    for path in paths.filter(|path| !path.is_order()) {
        if owners(live, &path).contains(&effect.writer.as_str()) {
            path.copy(live, &mut content);
        }
    }
    predicted.with_content(content)
}
