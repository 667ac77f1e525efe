//! Undoes an update: restores the values that are still as the run left them, then their owners.

use serde_json::{Value, json};

use super::{UndoDecision, Undoer};
use crate::clients::k8s::{Method, Request};
use crate::engine::codes::{ROLLBACK_CHANGED, ROLLBACK_IRREVERSIBLE};
use crate::engine::rollback::UndoItem;
use crate::engine::{Change, Purpose, View, replacing};
use crate::model::finding::{CheckError, Checked, Finding};
use crate::model::object::diff::diff;
use crate::model::object::merge::{Merged, Prefer, replay};
use crate::model::object::ownership::{Ownership, UNDO_MANAGER, owners};
use crate::model::object::{FieldPath, Object, secret};
use crate::support::text::some_of;

impl Undoer {
    /// Undoes an update. `live` must be `None` unless it is the same object that the run changed.
    pub async fn undo_update(
        &self,
        view: &View,
        item: &UndoItem,
        (before, after): (&Object, &Object),
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        let target = &item.effect.target;
        let Some(live) = live.filter(|live| !live.is_terminating()) else {
            if item.effect.only_moves_ownership() || item.effect.purpose == Purpose::Relabel {
                return Ok(UndoDecision::Done);
            }
            let cause = "someone has deleted or replaced it since, so it is left as it is";
            return Ok(UndoDecision::left(Finding::new(
                ROLLBACK_CHANGED,
                target,
                cause,
                "compare it with the saved copy",
            )));
        };
        let [before, after] = &[before, after].map(|it| self.identities.with_present_owners(it));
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
                Ok(Some(change)) => return Ok(UndoDecision::change(change)),
                Ok(None) => {
                    let is_empty = |value: &Option<Value>| {
                        value
                            .as_ref()
                            .is_none_or(|value| *value == json!({}) || *value == json!([]))
                    };
                    let stuck = diff(&live.content(), &value)
                        .into_iter()
                        .filter(|field| !is_empty(&field.before) || !is_empty(&field.after));
                    refused.extend(stuck.map(|field| {
                        let cause =
                            "the server or a webhook puts the run's value back, so it stays";
                        let finding = Finding::new(
                            ROLLBACK_CHANGED,
                            target.field(&field.path),
                            cause,
                            "look for a mutating webhook",
                        );
                        (field.path, finding)
                    }));
                }
                Err(CheckError::Finding(refusal))
                    if self.registry.reversibility(&item.effect)?.is_irreversible() =>
                {
                    let remedy =
                        "only deleting it and making it again from the saved copy can restore it";
                    return Ok(UndoDecision::left(Finding::new(
                        ROLLBACK_IRREVERSIBLE,
                        target,
                        refusal.cause,
                        remedy,
                    )));
                }
                Err(obstacle) => return Err(obstacle),
            }
        }
        // Owners are restored in a second write, or the server would give the fields to us.
        let owners = Ownership::returned(&live, before, &Ownership::of(after), &item.effect.writer);
        let has_left =
            item.effect.delegated_to().is_some() && !Ownership::of(before).has(&item.effect.writer);
        let owners = if has_left { owners.without(&item.effect.writer) } else { owners };
        if let Some(change) = Change::ownership(target, &live, &owners, UNDO_MANAGER) {
            return Ok(UndoDecision::change(change));
        }
        let left =
            |path: FieldPath| (path.clone(), changed_since(item, &path, [before, after, &live]));
        let mut left: Vec<_> = conflicts.into_iter().map(left).chain(refused).collect();
        left.retain(|(path, _)| !is_stamped(path, &item.effect.writer, after, &live));
        Ok(if left.is_empty() { UndoDecision::Done } else { UndoDecision::Left(left) })
    }
}

fn changed_since(item: &UndoItem, path: &FieldPath, states: [&Object; 3]) -> Finding {
    let target = &item.effect.target;
    let [before, after, now] =
        secret::show(&target.resource, path, states.map(|object| path.get(object)));
    let writers = owners(states[2], path);
    let who = if writers.is_empty() { "someone".to_owned() } else { some_of(writers, 2) };
    let cause = format!(
        "the run changed {before} to {after}, and {who} has since made it {now}, so it stays"
    );
    Finding::new(
        ROLLBACK_CHANGED,
        target.field(path),
        cause,
        "keep their change with `--keep`, or set the field back by hand",
    )
}

/// Whether a webhook or the server put a value into the run's write, and no one has set it since.
fn is_stamped(path: &FieldPath, writer: &str, written: &Object, live: &Object) -> bool {
    let had = owners(written, path);
    Ownership::of(written).managers().next().is_some()
        && path.get(written).is_some()
        && !had.iter().any(|owner| owner.eq_ignore_ascii_case(writer))
        && owners(live, path).iter().all(|owner| had.contains(owner))
}
