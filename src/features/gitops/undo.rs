//! Undoing a handover: dismiss the controller without it taking the workload along, then take back
//! what it did.

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::codes::ROLLBACK_GITOPS;
use super::kinds;
use crate::engine::{
    Change, Effect, Hold, Key, Phase, Survey, Undo, UndoDecision, UndoItem, Undoer, Verb, View,
    Wait,
};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::ownership::{Ownership, UNDO_MANAGER, owners};
use crate::model::object::provenance::managing_tool;
use crate::model::object::{Object, ObjectRef};

/// A controller that has not picked a sync up by then is taken to be down.
const PICKUP: SignedDuration = SignedDuration::from_secs(30);

pub struct HandoverUndo;

#[async_trait(?Send)]
impl Undo for HandoverUndo {
    fn claims(&self, item: &UndoItem) -> bool {
        item.effect.delegated_to().is_some() || creates_agent(&item.effect)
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
                delete_agent(view, &item.effect.target, undoer.if_same(made, live)).await
            }
            _ => undo_delegated(undoer, view, item, live).await,
        }
    }

    /// The controller would revert whatever was undone before it has stopped.
    fn phase(&self, effect: &Effect) -> Option<Phase> {
        creates_agent(effect).then_some(Phase::First)
    }

    fn stops_rollback(&self, effect: &Effect) -> bool {
        creates_agent(effect)
    }

    /// The Applications and HelmReleases behind `effects` that a rollback could not get rid of.
    async fn blockers(&self, view: &View, effects: &[Effect]) -> Result<Vec<Finding>> {
        let mut agents: Vec<_> =
            effects.iter().filter_map(|effect| effect.delegated_to()).collect();
        agents.dedup();
        let mut findings = Vec::new();
        for agent in agents {
            let Some(live) = view.get(agent).await? else { continue };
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
            let remedy = if agent.resource == kinds::applications() {
                "check that it has no finalizer, take it out of Git, and roll back again"
            } else {
                "set `suspend: true` in Git, only then take it out, and roll back again"
            };
            findings.push(Finding::new(ROLLBACK_GITOPS, agent, cause, remedy));
        }
        Ok(findings)
    }
}

pub fn creates_agent(effect: &Effect) -> bool {
    effect.verb() == Verb::Create && kinds::is_agent(&effect.target.resource)
}

/// Deletes an Application or a HelmRelease, and nothing with it.
async fn delete_agent(
    view: &View,
    target: &ObjectRef,
    live: Option<Object>,
) -> Checked<UndoDecision> {
    let Some(live) = live else { return Ok(UndoDecision::Done) };
    if let Some(patch) = patch_to_stop(target, &live) {
        // A dry run is refused here for an object that is terminating, when it is needed most.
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
    Ok(UndoDecision::change(
        view.propose_delete(target, &live, &Survey::default(), UNDO_MANAGER).await?,
    ))
}

/// What has to be changed before the object can go without its workload.
fn patch_to_stop(target: &ObjectRef, live: &Object) -> Option<Value> {
    if target.resource == kinds::helm_releases() {
        return (live["spec"]["suspend"] != true).then(|| json!({"spec": {"suspend": true}}));
    }
    let is_active =
        live.finalizers().next().is_some() || !live["spec"]["syncPolicy"]["automated"].is_null();
    is_active.then(
        || json!({"metadata": {"finalizers": null}, "spec": {"syncPolicy": {"automated": null}}}),
    )
}

fn may_sync(application: &Object) -> bool {
    let operation = &application["operation"];
    let is_ignored = kinds::requester(operation)
        .is_some_and(|(_, at)| Timestamp::now().duration_since(at) > PICKUP);
    kinds::is_syncing(application) || (operation.is_object() && !is_ignored)
}

/// The controller may have done all of an effect, some of it or none.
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
            let after = live
                .as_ref()
                .map_or(predicted.clone(), |live| with_real_values(effect, predicted, live));
            undoer.undo_update(view, item, (before, &after), live).await
        }
        (Some(saved), None) => undoer.undo_deletion(view, item, saved, live).await,
        (None, _) => {
            let made = live.filter(|live| Ownership::of(live).has(&effect.writer));
            undoer.undo_creation(view, item, made).await
        }
    }
}

/// The prediction, with the values that the controller really chose for its fields.
fn with_real_values(effect: &Effect, predicted: &Object, live: &Object) -> Object {
    if effect.is_release_record() {
        return predicted.with_content(live.content());
    }
    let mut content = predicted.content();
    for path in effect.paths().iter().filter(|path| !path.is_order()) {
        if owners(live, path).contains(&effect.writer.as_str()) {
            path.copy(live, &mut content);
        }
    }
    predicted.with_content(content)
}
