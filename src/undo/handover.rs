//! Undoing a handover: dismiss the controller without it taking the workload along, then take back
//! what it did.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Item, Undoer, Verdict, created, deleted, updated};
use crate::change::{Change, Effect, Verb};
use crate::decision::Hold;
use crate::error::Result;
use crate::finding::{Checked, Code, Finding};
use crate::helm::release::RUN_LABEL;
use crate::helm::{Record, Release};
use crate::journal::History;
use crate::object::ownership::{Ownership, UNDO_MANAGER, owners};
use crate::object::provenance::keeper;
use crate::object::{Object, ObjectRef, gitops};
use crate::view::{Survey, View, Wait};

/// A controller that has not picked a sync up by then is taken to be down.
const PICKUP: SignedDuration = SignedDuration::from_secs(30);

/// The Applications and HelmReleases behind `effects` that a rollback could not get rid of.
pub async fn obstacles(view: &View, effects: &[Effect]) -> Result<Vec<Finding>> {
    let mut agents: Vec<_> = effects.iter().filter_map(|effect| effect.agent.as_ref()).collect();
    agents.dedup();
    let mut findings = Vec::new();
    for agent in agents {
        let Some(live) = view.get(agent).await? else { continue };
        let is_ours = |effect: &Effect| {
            effect.verb() == Verb::Create
                && effect.after.as_ref().is_some_and(|made| made.uid() == live.uid())
        };
        let parent = keeper(&live).map(|(tool, mark)| format!("{} (going by {mark})", tool.name()));
        let cause = match parent.or_else(|| live.controller()) {
            Some(parent) => format!("{parent} delivers it, and would put it back"),
            None if effects.iter().any(is_ours) => continue,
            None => "this run did not create it, and it would take the objects over again".into(),
        };
        let remedy = match agent.resource == gitops::applications() {
            true => "check that it has no finalizer, take it out of Git, and roll back again",
            false => "set `suspend: true` in Git, only then take it out, and roll back again",
        };
        findings.push(Finding::new(Code::RollbackGitOps, agent, cause, remedy));
    }
    Ok(findings)
}

pub(super) fn expected_revisions(history: &History) -> HashMap<Release, u32> {
    let deeds = history.0.iter().flat_map(|run| run.deeds.values());
    let standing = deeds.filter(|deed| deed.standing().next().is_some());
    let revision = |effect: &Effect| {
        let is_expected = effect.agent.is_some() && effect.is_release_record();
        let record =
            Record(effect.after.clone().filter(|_| is_expected && effect.before.is_none())?);
        Some((effect.release.clone()?, record.revision()))
    };
    standing.flat_map(|deed| deed.effects.values()).filter_map(revision).collect()
}

/// Whether `live` is the release record `made`, which another plan's handover has retired and
/// brought back under a new UID.
pub(super) fn is_revived(made: &Object, live: &Object) -> bool {
    made.label(RUN_LABEL).is_some() && made.label(RUN_LABEL) == live.label(RUN_LABEL)
}

/// Deletes an Application or a HelmRelease, and nothing with it.
pub(super) async fn dismiss(
    view: &View,
    target: &ObjectRef,
    live: Option<Object>,
) -> Checked<Verdict> {
    let Some(live) = live else { return Ok(Verdict::Done) };
    if let Some(patch) = disarming(target, &live) {
        // A dry run is refused here for an object that is terminating, when it is needed most.
        return Ok(Verdict::change(Change::merge(target, &live, patch, UNDO_MANAGER)));
    }
    if live.is_terminating() {
        return Ok(Verdict::Wait(Wait::gone(target, &live)));
    }
    let what = format!("the sync of {target} to end");
    if may_sync(&live) && !view.has_outwaited(&what) {
        let hint = format!("stop it with `argocd app terminate-op {}`", target.name);
        return Ok(Verdict::Hold(Hold::new(what, "it would write over the rollback", hint)));
    }
    Ok(Verdict::change(view.propose_delete(target, &live, &Survey::default(), UNDO_MANAGER).await?))
}

/// What has to be changed before the object can go without its workload.
fn disarming(target: &ObjectRef, live: &Object) -> Option<Value> {
    if target.resource == gitops::helm_releases() {
        return (live["spec"]["suspend"] != true).then(|| json!({"spec": {"suspend": true}}));
    }
    let is_armed =
        live.finalizers().next().is_some() || !live["spec"]["syncPolicy"]["automated"].is_null();
    is_armed.then(
        || json!({"metadata": {"finalizers": null}, "spec": {"syncPolicy": {"automated": null}}}),
    )
}

fn may_sync(application: &Object) -> bool {
    let operation = &application["operation"];
    let is_ignored = gitops::requester(operation)
        .is_some_and(|(_, at)| Timestamp::now().duration_since(at) > PICKUP);
    gitops::is_syncing(application) || (operation.is_object() && !is_ignored)
}

/// The controller may have done all of an effect, some of it or none.
pub(super) async fn undo_delegated(
    undoer: &Undoer,
    view: &View,
    item: &Item,
    live: Option<Object>,
) -> Checked<Verdict> {
    let effect = &item.effect;
    match (&effect.before, &effect.after) {
        (Some(before), Some(predicted)) => {
            let live = live.filter(|live| undoer.is_same(before, live));
            let after =
                live.as_ref().map_or(predicted.clone(), |live| realised(effect, predicted, live));
            updated::undo(view, item, (before, &after), live).await
        }
        (Some(saved), None) => deleted::undo(undoer, view, item, saved, live).await,
        (None, _) => {
            let made = live.filter(|live| Ownership::of(live).has(&effect.writer));
            created::undo(undoer, view, item, made).await
        }
    }
}

/// The prediction, with the values that the controller really chose for its fields.
fn realised(effect: &Effect, predicted: &Object, live: &Object) -> Object {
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
