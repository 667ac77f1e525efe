//! Undoes the move to access entries, without locking out anyone who now depends on one.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::time::Instant;

use crate::clients::aws;
use crate::engine::codes::{ROLLBACK_CHANGED, ROLLBACK_IN_USE, ROLLBACK_IRREVERSIBLE};
use crate::engine::{Change, Hold, Key, UndoDecision, UndoItem, Undoer, View};
use crate::features::access::aws::{ADMIN_POLICY, AccessEntry, AuthMode};
use crate::features::access::aws_auth::{AuthMap, Equivalent, Principal, location};
use crate::features::access::bridge;
use crate::features::access::entries::ExistingEntries;
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Object, ObjectRef};

pub(super) fn concerns(target: &ObjectRef) -> bool {
    bridge::is_binding(target)
        || target.resource == AccessEntry::of("").resource
        || target.resource == AuthMode::Api.stage().resource
}

/// Decides how to undo an access entry, a mode switch or an admin binding that the run created.
pub(super) async fn undo(
    unused_since: &OnceCell<Instant>,
    undoer: &Undoer,
    view: &View,
    item: &UndoItem,
    made: &Object,
    live: Option<Object>,
) -> Checked<UndoDecision> {
    let target = &item.effect.target;
    match live {
        Some(live) if bridge::is_binding(target) && undoer.is_same(made, &live) => {
            delete_binding(unused_since, undoer, view, item, live).await
        }
        Some(live) if !aws::is_aws_object(target) || !aws::was_created_as(made, &live) => {
            Ok(UndoDecision::Done)
        }
        Some(live) if target.resource == AccessEntry::of("").resource => {
            delete_entry(view, target, made, live).await
        }
        Some(_) => Ok(UndoDecision::left(Finding::new(
            ROLLBACK_IRREVERSIBLE,
            target,
            "EKS never goes back to an earlier authentication mode",
            if *target == AuthMode::Api.stage() {
                "keep the access entries: aws-auth is ignored for good, so they are the only way in"
            } else {
                "nothing can be done; until mode API, aws-auth works for whoever has no access entry"
            },
        ))),
        None => Ok(UndoDecision::Done),
    }
}

fn own_groups(entry: &Object) -> BTreeSet<&str> {
    AccessEntry::groups(entry).into_iter().filter(|group| !bridge::is_group(group)).collect()
}

/// Deletes the entry and its policy in one call, if its principal can fall back on aws-auth.
async fn delete_entry(
    view: &View,
    target: &ObjectRef,
    made: &Object,
    live: Object,
) -> Checked<UndoDecision> {
    let stays = |code, reason: &str| {
        let cause = format!("the run created it, but it stays because {reason}");
        let remedy = "if it is not needed, delete it with `aws eks delete-access-entry`";
        Ok(UndoDecision::left(Finding::new(code, target, cause, remedy)))
    };
    let is_admin = AccessEntry::groups(made).into_iter().any(bridge::is_group);
    let username = &made["spec"]["username"];
    let is_edited = own_groups(made) != own_groups(&live)
        || (username.is_string() && *username != live["spec"]["username"])
        || AccessEntry::policies(&live).iter().any(|policy| !is_admin || *policy != ADMIN_POLICY);
    if is_edited && made["spec"]["type"] == "STANDARD" {
        return stays(ROLLBACK_CHANGED, "someone has changed it since");
    }
    if view.get(&AuthMode::Api.stage()).await?.is_some() {
        return stays(ROLLBACK_IN_USE, "in mode API it is its principal's only way in");
    }
    let map = AuthMap::read(view.get(&location()).await?.as_deref()).ok();
    let principal = target.name.parse::<Principal>().ok();
    let fallback = map
        .zip(principal)
        .and_then(|(map, principal)| Equivalent::of(map.lookup(&principal.to_string())?).ok());
    let is_as_good = fallback.is_some_and(|fallback| {
        made["spec"]["type"] == fallback.entry_type()
            && fallback.is_admin >= is_admin
            && own_groups(made).iter().all(|group| fallback.groups.contains(*group))
    });
    if is_as_good {
        Ok(UndoDecision::change(Change::aws(target, Some(live), None)))
    } else {
        stays(ROLLBACK_IN_USE, "aws-auth no longer gives its principal the same access")
    }
}

/// Deletes the temporary admin binding, once no entry uses it and EKS has had time to notice.
async fn delete_binding(
    unused_since: &OnceCell<Instant>,
    undoer: &Undoer,
    view: &View,
    item: &UndoItem,
    live: Object,
) -> Checked<UndoDecision> {
    let target = &item.effect.target;
    for principal in ExistingEntries::read(view).await?.principals {
        let entry = view.get(&AccessEntry::of(&principal)).await?;
        if entry.is_some_and(|entry| AccessEntry::groups(&entry).contains(&&*target.name)) {
            let cause = format!("it stays because the access entry of {principal} has its group");
            let remedy =
                format!("give that entry {ADMIN_POLICY}, take the group off, and roll back again");
            return Ok(UndoDecision::left(Finding::new(ROLLBACK_IN_USE, target, cause, remedy)));
        }
    }
    let hold = Hold::new(
        Key::of("entries-forgotten", target),
        "EKS to go back to aws-auth",
        "deleted entries linger",
        "raise --timeout",
    );
    let waited = unused_since.get_or_init(Instant::now).elapsed();
    if waited < bridge::settle(&live)
        && let Some(hold) = view.unless_over(hold)
    {
        return Ok(UndoDecision::Hold(hold));
    }
    undoer.undo_creation(view, item, Some(live)).await
}
