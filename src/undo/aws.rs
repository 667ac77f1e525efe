//! Undoing an AWS call with the opposite call.

use super::Verdict;
use crate::aws;
use crate::change::{Change, Effect};
use crate::finding::{Code, Finding};
use crate::object::merge::{Merged, Prefer, replay};
use crate::object::{FieldPath, Object, secret};
use crate::view::Wait;

pub(super) fn undo(effect: &Effect, live: Option<Object>) -> Verdict {
    let target = &effect.target;
    let left = |code, cause: &str, remedy| Verdict::left(Finding::new(code, target, cause, remedy));
    match (&effect.before, &effect.after, live) {
        (None, Some(made), Some(live)) if aws::is_made_as(made, &live) => {
            match live.is_terminating() {
                true => Verdict::Wait(Wait::gone(target, &live)),
                false => Verdict::change(Change::aws(target, Some(live), None)),
            }
        }
        (None, ..) => Verdict::Done,
        (Some(_), None, Some(live)) if !live.is_terminating() => Verdict::Done,
        (Some(_), None, _) => left(
            Code::RollbackIrreversible,
            "its deletion cannot be undone",
            "rebuild it from the saved copy",
        ),
        (Some(before), Some(after), Some(live)) => restore(effect, [before, after], live),
        (Some(_), Some(_), None) => left(
            Code::RollbackChanged,
            "it has been deleted since",
            "compare it with the saved copy",
        ),
    }
}

fn restore(effect: &Effect, [before, after]: [&Object; 2], live: Object) -> Verdict {
    let target = &effect.target;
    let Merged { value, conflicts } =
        replay(&after.content(), &before.content(), &live.content(), Prefer::Current);
    if value != live.content() {
        let restored = live.with_content(value);
        return Verdict::change(Change::aws(target, Some(live), Some(restored)));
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
        let finding = Finding::new(Code::RollbackChanged, target.field(&path), cause, remedy);
        (path, finding)
    };
    if conflicts.is_empty() {
        Verdict::Done
    } else {
        Verdict::Left(conflicts.into_iter().map(left).collect())
    }
}
