//! Undoes a write to aws-auth: only the entries that it changed, and none that someone now needs.

use jiff::Timestamp;
use serde_json::Value;

use crate::engine::codes::{ROLLBACK_CHANGED, ROLLBACK_IN_USE};
use crate::engine::{UndoDecision, UndoItem, Undoer, View};
use crate::features::access::aws_auth::changes::{entry_at, replay};
use crate::features::access::aws_auth::{AuthMap, List, ListName, location};
use crate::features::access::hazards::states;
use crate::features::access::lockout::LockoutCheck;
use crate::features::access::rules::{EntryEdit, empty_config_map};
use crate::model::finding::{Checked, Finding};
use crate::model::object::merge::Prefer;
use crate::model::object::ownership::{Ownership, is_ours};
use crate::model::object::{FieldPath, Object, items, text};

type Left = Vec<(FieldPath, Finding)>;

/// Returns the edit to undo entry by entry. A deletion counts too, if EKS has recreated aws-auth.
pub(super) fn edit_of<'a>(
    undoer: &Undoer,
    item: &UndoItem,
    live: Option<&'a Object>,
) -> Option<(EntryEdit, &'a Object)> {
    let effect = &item.effect;
    let live = live.filter(|live| !live.is_terminating())?;
    let edit = match (&effect.before, &effect.after) {
        (Some(saved), None) if effect.target == location() && !undoer.is_same(saved, live) => {
            EntryEdit::new(saved.content(), empty_config_map())
        }
        _ => EntryEdit::of(effect)?,
    };
    Some((edit, live))
}

/// Refuses to undo the repair of a key, because a key that does not parse lets no one in.
pub(super) fn would_break(item: &UndoItem, live: Option<&Object>) -> Option<Finding> {
    if item.effect.target != location() {
        return None;
    }
    let before = item.effect.before.as_deref()?;
    let live = live?;
    let breaks = |key: &ListName| {
        List::of(*key, Some(before)).is_err() && List::of(*key, Some(live)).is_ok()
    };
    let subject = location().field(&ListName::ALL.into_iter().find(breaks)?.path());
    let cause = "it did not parse before the run, so putting it back would shut everyone in it out";
    Some(Finding::new(ROLLBACK_IN_USE, subject, cause, "keep the repair"))
}

pub(super) async fn undo(
    undoer: &Undoer,
    view: &View,
    item: &UndoItem,
    edit: &EntryEdit,
    live: &Object,
) -> Checked<UndoDecision> {
    let is_due = |path: &FieldPath| {
        item.remaining.as_ref().is_none_or(|paths| paths.iter().any(|due| due.overlaps(path)))
    };
    let mut skipped: Vec<_> = edit.entries().filter(|path| !is_due(path)).cloned().collect();
    let now = live.content();
    let take_back =
        |skipped: &[FieldPath]| replay([&edit.after, &edit.before, &now], Prefer::Current, skipped);
    let mut left = lockouts(view, item, [&now, &take_back(&skipped).value]).await;
    skipped.extend(left.iter().map(|(path, _)| path.clone()));
    let restored = take_back(&skipped);

    let made = item.effect.after.as_ref().unwrap_or(live);
    let is_emptied = ListName::ALL
        .iter()
        .all(|key| List::of(*key, Some(&restored.value)).is_ok_and(|list| list.is_empty()));
    if item.effect.before.is_none()
        && undoer.is_same(made, live)
        && is_emptied
        && Ownership::of(live).authors().all(is_ours)
    {
        return undoer.undo_creation(view, item, Some(live.clone())).await;
    }

    // The three lists are now merged, so the rest is undone like any other update.
    let mut from = edit.after.clone();
    let mut to = edit.before.clone();
    let mut item = item.clone();
    for path in ListName::ALL.map(ListName::path) {
        path.copy(&now, &mut from);
        path.copy(&restored.value, &mut to);
        if let Some(paths) = &mut item.remaining {
            paths.push(path);
        }
    }
    let before = item.effect.before.as_ref().map_or(to.clone().into(), |it| it.with_content(to));
    let states = (&before, &made.with_content(from));
    match undoer.undo_update(view, &item, states, Some(live.clone())).await? {
        UndoDecision::Done => {}
        UndoDecision::Left(more) => left.extend(more),
        unfinished => return Ok(unfinished),
    }
    let is_in_a_list = |path: &FieldPath| ListName::ALL.iter().any(|key| key.path().overlaps(path));
    left.extend(restored.conflicts.into_iter().filter(is_in_a_list).map(changed_since));
    Ok(if left.is_empty() { UndoDecision::Done } else { UndoDecision::Left(left) })
}

/// Undoes a write that cannot be taken back entry by entry, such as Helm's, or leaves all of it.
pub(super) async fn undo_whole(
    undoer: &Undoer,
    view: &View,
    item: &UndoItem,
    live: Option<Object>,
) -> Checked<UndoDecision> {
    let decision = undoer.default_undo(view, item, live).await?;
    let UndoDecision::Change(change, _) = &decision else { return Ok(decision) };
    let mut left = Left::new();
    for effect in change.effects.iter().filter(|effect| effect.target == location()) {
        let lockouts = lockouts(view, item, states(effect)).await;
        left.extend(lockouts.into_iter().map(|(_, finding)| (FieldPath::default(), finding)));
    }
    Ok(if left.is_empty() { decision } else { UndoDecision::Left(left) })
}

/// Returns when the run wrote to aws-auth, by the API server's clock.
fn written_at(item: &UndoItem) -> Option<Timestamp> {
    let managers = items(&item.effect.after.as_ref()?["metadata"]["managedFields"]);
    let ours = managers.iter().find(|entry| entry["manager"] == *item.effect.writer)?;
    text(&ours["time"]).parse().ok()
}

/// Finds the entries that must stay, because going from `now` to `then` would lock someone out.
async fn lockouts(view: &View, item: &UndoItem, [now, then]: [&Value; 2]) -> Left {
    let [original, _] = states(&item.effect);
    let [original, now, then] = [original, now, then].map(AuthMap::in_force);
    let written = written_at(item);
    let check = LockoutCheck::new(view, &now, &then).await;
    let mut lockouts =
        check.nodes(|mapping| written.filter(|_| original.lookup(&mapping.arn).is_none())).await;
    // An entry that was added without AWS access can also be removed without it.
    let if_unknown = |possible| if view.aws().is_some() { possible } else { Vec::new() };
    lockouts.extend(check.caller().await.unwrap_or_else(if_unknown));
    // A cluster that had no administrator in aws-auth has one elsewhere: whoever ran the plan.
    if check.has_administrator(&original).await {
        lockouts.extend(check.last_administrators().await);
    }
    let stays = |(path, finding): (FieldPath, Finding)| {
        let cause = format!("it stays as the run left it, because {}", finding.cause);
        let remedy =
            "roll back again once that is no longer so, or change it with an `awsAuth` step";
        (path, Finding::new(ROLLBACK_IN_USE, finding.subject, cause, remedy))
    };
    lockouts.into_iter().map(stays).collect()
}

fn changed_since(path: FieldPath) -> (FieldPath, Finding) {
    let cause = match entry_at(&path) {
        Some(_) => "someone has changed this entry since the run, so it stays",
        None => "someone has rewritten it since, and it cannot be taken back entry by entry",
    };
    let subject = location().field(&path);
    let remedy = "keep their change, or set it back by hand from the saved copy";
    (path, Finding::new(ROLLBACK_CHANGED, subject, cause, remedy))
}
