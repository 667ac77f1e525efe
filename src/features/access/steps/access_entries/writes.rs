//! Orders the writes so that, after each one, everyone still has the access that they had.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::comparison::EntryMove;
use crate::clients::aws::{self, RUN_TAG};
use crate::clients::k8s::{Method, Request};
use crate::engine::{Change, Context, Decision, Effect, Hold, Key, Purpose, Reversibility, Verb};
use crate::features::access::aws::{AccessEntry, AdminPolicy, AuthMode};
use crate::features::access::bridge;
use crate::model::finding::{CheckError, Checked, Finding};
use crate::model::object::{FieldPath, ObjectRef};

/// Adds the next round of work. Returns `true` if there is nothing left to do.
pub async fn advance(
    cx: &Context<'_>,
    moves: &[EntryMove],
    settle: Duration,
    decision: &mut Decision,
) -> Checked<bool> {
    let view = cx.view.actual();
    let bridge = bridge::of(&cx.shared.run.plan);
    let binding = view.get(&bridge).await?;
    if binding.is_none() && moves.iter().any(|each| each.wanted.is_admin) {
        let request =
            Request::new(Method::Post, &bridge, bridge::binding(&bridge, settle), cx.manager());
        let change = view.propose(request, None).await.map_err(explain_bridge);
        let change = decision.collect_finding(change)?.flatten();
        decision.changes.extend(change);
        return Ok(false);
    }

    let mut changes: Vec<_> = moves.iter().filter_map(|each| create(cx, each, &bridge)).collect();
    if changes.is_empty() {
        changes.extend(moves.iter().filter(|each| !each.has_policy).map(associate));
    }
    if changes.is_empty() && !moves.is_empty() {
        if !have_settled(cx, settle, decision) {
            return Ok(false);
        }
        changes.extend(moves.iter().filter_map(leave_bridge));
    }
    if let Some(late) = changes.iter().find(|change| was_just_sent(cx, change)) {
        let state = format!("it does not show the call to {} yet", late.title());
        decision.hold =
            Some(Hold::new(Key::new("call-shows"), "EKS", state, "run the same command again"));
        return Ok(false);
    }
    if changes.is_empty()
        && let Some(binding) = binding
    {
        let change = view.propose_delete(&bridge, &binding, cx.manager()).await?;
        changes.push(Change {
            reversibility: Reversibility::Reversible,
            is_cleanup: true,
            ..change
        });
    }
    decision.changes = changes;
    Ok(decision.changes.is_empty())
}

fn explain_bridge(error: CheckError) -> CheckError {
    let CheckError::Finding(refusal) = error else { return error };
    let cause = format!(
        "without this binding, administrators would be locked out between the creation of their entries and the arrival of their policy; {}",
        refusal.cause
    );
    Finding { cause, remedy: "run this as a cluster administrator".to_owned(), ..*refusal }
        .into_final()
        .into()
}

fn create(
    cx: &Context<'_>,
    EntryMove { target, wanted, entry, .. }: &EntryMove,
    bridge: &ObjectRef,
) -> Option<Change> {
    if entry.is_some() {
        return None;
    }
    let mut spec = json!({"type": wanted.entry_type(), "tags": {RUN_TAG: cx.shared.run.uid}});
    let groups: Vec<_> =
        wanted.groups.iter().chain(wanted.is_admin.then_some(&bridge.name)).collect();
    if !groups.is_empty() {
        spec["kubernetesGroups"] = json!(groups);
    }
    if let Some(username) = &wanted.username {
        spec["username"] = json!(username);
    }
    Some(Change::aws(target, None, Some(aws::object(target, spec, json!({})))))
}

/// Returns the change that adds the admin policy. It needs no undo: it goes with the entry.
fn associate(each: &EntryMove) -> Change {
    let policy = AdminPolicy::of(&each.target.name);
    Change::aws(&policy, None, Some(AdminPolicy::object(&policy))).with_purpose(Purpose::NoUndo)
}

fn leave_bridge(each: &EntryMove) -> Option<Change> {
    let entry = each.entry.as_ref()?;
    let mut groups = AccessEntry::groups(entry);
    groups.retain(|group| !bridge::is_group(group));
    let after = entry.with(&FieldPath::of(["spec", "kubernetesGroups"]), Some(json!(groups)));
    Some(Change::aws(&each.target, Some(entry.clone()), Some(after)))
}

/// Whether new entries and policies have had `settle` to take effect, and adds a hold if not. EKS
/// does not say when they are in effect.
pub fn have_settled(cx: &Context<'_>, settle: Duration, decision: &mut Decision) -> bool {
    let grants = |effect: &Effect| {
        let target = &effect.target;
        aws::is_aws_object(target)
            && effect.verb() == Verb::Create
            && *target != AuthMode::Both.stage()
    };
    let is_recent = |at: Timestamp| Timestamp::now().duration_since(at).unsigned_abs() < settle;
    let is_fresh = (!settle.is_zero() && cx.view.assumptions().any(grants))
        || cx.own_effects().iter().any(|(at, effect)| grants(effect) && is_recent(*at));
    let state = format!("they are given {}", crate::support::text::duration(settle));
    let hold = Hold::new(
        Key::new("entries-take-effect"),
        "the new entries to take effect",
        state,
        "raise the step's `timeout`",
    );
    !(is_fresh && decision.holds(cx.view, hold))
}

/// Whether this attempt has made the call already. Reads from EKS lag behind its writes.
pub fn was_just_sent(cx: &Context<'_>, change: &Change) -> bool {
    let is_same = |done: &Effect| {
        change
            .effects
            .iter()
            .any(|effect| effect.target == done.target && effect.verb() == done.verb())
    };
    cx.own_effects()
        .iter()
        .any(|(at, done)| *at >= cx.attempt.started && !done.is_unconfirmed && is_same(done))
}
