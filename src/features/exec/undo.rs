//! Undoes a command by running its `undo`, until that has succeeded once.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use async_trait::async_trait;

use super::scripts;
use crate::clients::command::{self, Command, CommandEnding};
use crate::engine::codes::{ROLLBACK_FAILED, ROLLBACK_IRREVERSIBLE};
use crate::engine::journal::History;
use crate::engine::{
    Action, Change, Effect, Purpose, Reversibility, Rules, Undo, UndoDecision, UndoItem, Undoer,
    View,
};
use crate::error::{Error, ErrorKind, Result};
use crate::model::finding::{Checked, Finding};
use crate::model::object::Object;
use crate::support::text::shell_word;

pub struct CommandRules;

impl Rules for CommandRules {
    fn reversibility(&self, effect: &Effect) -> Result<Option<Reversibility>> {
        let Some(record) = effect.after.as_ref().filter(|_| effect.is_command()) else {
            return Ok(None);
        };
        Ok(match command::undo_of(record) {
            Some(undo) => Some(Reversibility::Compensable(format!("rollback runs `{undo}`"))),
            None if undone_by(effect).is_some() => None,
            None => Some(Reversibility::Irreversible("the command has no `undo`".into())),
        })
    }
}

/// Undoes commands, and remembers the UIDs of those that are already undone.
pub struct CommandUndo(RefCell<HashSet<String>>);

impl CommandUndo {
    pub fn new(history: &History) -> Self {
        let succeeded = history.confirmed_effects().filter(|effect| {
            effect.is_command()
                && effect.after.as_ref().map(command::ending_of) == Some(CommandEnding::Succeeded)
        });
        Self(RefCell::new(succeeded.filter_map(undone_by).collect()))
    }
}

#[async_trait(?Send)]
impl Undo for CommandUndo {
    fn claims(&self, item: &UndoItem) -> bool {
        item.effect.is_command()
    }

    fn note(&self, effect: &Effect) {
        self.0.borrow_mut().extend(undone_by(effect));
    }

    async fn decide(
        &self,
        undoer: &Undoer,
        _: &View,
        item: &UndoItem,
        _: Option<Object>,
    ) -> Checked<UndoDecision> {
        let Effect { target, after: Some(record), .. } = &item.effect else {
            return Ok(UndoDecision::Done);
        };
        let Some(undo) = command::undo_of(record) else {
            let finding = Finding::new(
                ROLLBACK_IRREVERSIBLE,
                target,
                "it has no `undo`",
                "take back what it did by hand",
            );
            return Ok(UndoDecision::left(finding));
        };
        if self.0.borrow().contains(record.uid()) {
            return Ok(UndoDecision::Done);
        }
        let words = scripts::named(&undo.folder, &undo.argv, undo.env.values());
        let files = |folder: &Path| scripts::present(folder, &words).len();
        let Some(folder) = undoer.plan_folder.instead_of(&undo.folder, files) else {
            let cause = format!(
                "its `undo` runs in the plan's folder, which is no longer {}",
                undo.folder.display()
            );
            let remedy = "roll back by the plan's file, wherever that is now";
            let finding = Finding::new(ROLLBACK_FAILED, target, cause, remedy);
            if undoer.may_keep(&finding.subject) {
                return Ok(UndoDecision::left(finding));
            }
            // This stops the preview. To go on would undo what the command's `undo` may need.
            let error = Error::new(format!("{target}: {}", finding.cause)).hint(format!(
                "{remedy}; or do without it, with --keep {}",
                shell_word(&target.to_string())
            ));
            return Err(error.with_kind(ErrorKind::RollbackBlocked).into());
        };
        let reason = (folder != undo.folder).then(|| format!("in {}", folder.display()));
        let attempt = Effect::new(target, None, Some(command::record(target, "", None)), "");
        let change = Change {
            reason,
            ..Change::new(Action::Run(Command { folder, ..undo }), vec![attempt])
        };
        Ok(UndoDecision::change(change.with_purpose(Purpose::Restore(record.uid().to_owned()))))
    }
}

fn undone_by(effect: &Effect) -> Option<String> {
    if let Purpose::Restore(uid) = &effect.purpose { Some(uid.clone()) } else { None }
}
