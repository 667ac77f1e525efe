//! Undoing an update: first the values that are still as the run left them, then their owners.

use serde_json::{Value, json};

use super::{Item, Verdict};
use crate::change::{Change, Transfer};
use crate::finding::{Checked, Code, Finding, Obstacle};
use crate::k8s::{Method, Request};
use crate::object::diff::diff;
use crate::object::merge::{Merged, Prefer, replay};
use crate::object::ownership::{Ownership, UNDO_MANAGER, owners};
use crate::object::{FieldPath, Object, secret};
use crate::text::some_of;
use crate::view::{View, replacing};

/// `live` is the object only if it is still the one that the run changed.
pub(super) async fn undo(
    view: &View,
    item: &Item,
    (before, after): (&Object, &Object),
    live: Option<Object>,
) -> Checked<Verdict> {
    let target = &item.effect.target;
    let Some(live) = live.filter(|live| !live.is_terminating()) else {
        if item.effect.only_moves_ownership() || item.effect.transfer == Some(Transfer::Relabel) {
            return Ok(Verdict::Done);
        }
        let cause = "someone has deleted or replaced it since, so it is left as it is";
        return Ok(Verdict::left(Finding::new(
            Code::RollbackChanged,
            target,
            cause,
            "compare it with the saved copy",
        )));
    };
    let mut wanted = before.content();
    if let Some(remaining) = &item.remaining {
        let original = std::mem::replace(&mut wanted, after.content());
        remaining.iter().for_each(|path| path.copy(&original, &mut wanted));
    }
    let Merged { value, conflicts } =
        replay(&after.content(), &wanted, &live.content(), Prefer::Current);
    let mut refused = Vec::new();
    if value != live.content() {
        let request = replacing(
            &Request::new(Method::Replace, target, Value::Null, UNDO_MANAGER),
            &live,
            value.clone(),
        );
        match view.propose(request.lenient(), Some(&live)).await {
            Ok(Some(change)) => return Ok(Verdict::change(change)),
            Ok(None) => {
                let is_empty = |value: &Option<Value>| {
                    value.as_ref().is_none_or(|value| *value == json!({}) || *value == json!([]))
                };
                let stuck = diff(&live.content(), &value)
                    .into_iter()
                    .filter(|field| !is_empty(&field.before) || !is_empty(&field.after));
                refused.extend(stuck.map(|field| {
                    let cause = "the server or a webhook puts the run's value back, so it stays";
                    let finding = Finding::new(
                        Code::RollbackChanged,
                        target.field(&field.path),
                        cause,
                        "look for a mutating webhook",
                    );
                    (field.path, finding)
                }));
            }
            Err(Obstacle::Finding(refusal)) if item.effect.reversibility().is_irreversible() => {
                let remedy =
                    "only deleting it and making it again from the saved copy can restore it";
                return Ok(Verdict::left(Finding::new(
                    Code::RollbackIrreversible,
                    target,
                    refusal.cause,
                    remedy,
                )));
            }
            Err(obstacle) => return Err(obstacle),
        }
    }
    // The server would give the restored fields to us if their owners were sent along with them.
    let owners = Ownership::returned(&live, before, &Ownership::of(after), &item.effect.writer);
    let has_left = item.effect.agent.is_some() && !Ownership::of(before).has(&item.effect.writer);
    let owners = if has_left { owners.without(&item.effect.writer) } else { owners };
    if let Some(change) = Change::ownership(target, &live, &owners, UNDO_MANAGER) {
        return Ok(Verdict::change(change));
    }
    let left = |path: FieldPath| (path.clone(), changed_since(item, &path, [before, after, &live]));
    let left: Vec<_> = conflicts.into_iter().map(left).chain(refused).collect();
    Ok(if left.is_empty() { Verdict::Done } else { Verdict::Left(left) })
}

fn changed_since(item: &Item, path: &FieldPath, states: [&Object; 3]) -> Finding {
    let target = &item.effect.target;
    let [before, after, now] =
        secret::show(&target.resource, path, states.map(|object| path.get(object)));
    let writers = owners(states[2], path);
    let who = if writers.is_empty() { "someone".to_owned() } else { some_of(writers, 2) };
    let cause = format!(
        "the run changed {before} to {after}, and {who} has since made it {now}, so it stays"
    );
    Finding::new(
        Code::RollbackChanged,
        target.field(path),
        cause,
        "keep their change, or set the field back by hand",
    )
}
