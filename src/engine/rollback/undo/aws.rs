//! Undoes an AWS call with the opposite call.

use super::UndoDecision;
use crate::clients::aws;
use crate::engine::codes::{ROLLBACK_CHANGED, ROLLBACK_IRREVERSIBLE};
use crate::engine::{Change, Effect, Wait};
use crate::model::finding::Finding;
use crate::model::object::merge::{Merged, Prefer, replay};
use crate::model::object::{FieldPath, Object, secret};

pub(super) fn undo(effect: &Effect, live: Option<Object>) -> UndoDecision {
    let target = &effect.target;
    let left =
        |code, cause: &str, remedy| UndoDecision::left(Finding::new(code, target, cause, remedy));
    match (&effect.before, &effect.after, live) {
        (None, Some(made), Some(live)) if aws::was_created_as(made, &live) => {
            if live.is_terminating() {
                UndoDecision::Wait(Wait::gone(target, &live))
            } else {
                UndoDecision::change(Change::aws(target, Some(live), None))
            }
        }
        (None, ..) => UndoDecision::Done,
        (Some(_), None, Some(live)) if !live.is_terminating() => UndoDecision::Done,
        (Some(_), None, _) => left(
            ROLLBACK_IRREVERSIBLE,
            "its deletion cannot be undone",
            "rebuild it from the saved copy",
        ),
        (Some(before), Some(after), Some(live)) => restore(effect, [before, after], live),
        (Some(_), Some(_), None) => {
            left(ROLLBACK_CHANGED, "it has been deleted since", "compare it with the saved copy")
        }
    }
}

fn restore(effect: &Effect, [before, after]: [&Object; 2], live: Object) -> UndoDecision {
    let target = &effect.target;
    let Merged { value, conflicts } =
        replay(&after.content(), &before.content(), &live.content(), Prefer::Current);
    if value != live.content() {
        let restored = live.with_content(value);
        return UndoDecision::change(Change::aws(target, Some(live), Some(restored)));
    }
    let left = |path: FieldPath| {
        let [before, after, now] = secret::show(
            &target.resource,
            &path,
            [before, after, &live].map(|state| path.get(state)),
        );
        let cause =
            format!("the run changed {before} to {after}, and it is {now} now, so it stays");
        let remedy = "keep that, or set it back by hand";
        let finding = Finding::new(ROLLBACK_CHANGED, target.field(&path), cause, remedy);
        (path, finding)
    };
    if conflicts.is_empty() {
        UndoDecision::Done
    } else {
        UndoDecision::Left(conflicts.into_iter().map(left).collect())
    }
}
