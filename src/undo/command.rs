//! Undoing a command: run its `undo`, until that has succeeded once.

use super::{Undoer, Verdict};
use crate::change::{Action, Change, Effect};
use crate::command;
use crate::finding::{Code, Finding};
use crate::object::Object;

pub(super) fn undo(undoer: &Undoer, effect: &Effect, record: &Object) -> Verdict {
    let target = &effect.target;
    let Some(undo) = command::undo_of(record) else {
        let (cause, remedy) = ("it has no `undo`", "take back what it did by hand");
        return Verdict::left(Finding::new(Code::RollbackIrreversible, target, cause, remedy));
    };
    if undoer.latest_uid(record.uid()) != record.uid() {
        return Verdict::Done;
    }
    let attempt = Effect::new(target, None, Some(command::record(target, "", None)), "");
    let effect = Effect { restores: Some(record.uid().to_owned()), ..attempt };
    Verdict::change(Change::new(Action::Run(undo), vec![effect]))
}
