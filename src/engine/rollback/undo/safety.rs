//! Keeps a rollback from doing harm of its own, whichever feature has decided on the change.

use super::{UndoDecision, Undoer};
use crate::engine::codes::{POD_REFUSED, ROLLBACK_DESTRUCTIVE, ROLLBACK_IN_USE};
use crate::engine::plan::names_step;
use crate::engine::verdict::judge;
use crate::engine::{Change, Effect, UndoItem, View};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::ownership::Ownership;
use crate::model::object::{Object, ObjectRef, Resource};
use crate::support::text::{shell_word, some_of};

impl Undoer {
    /// Judges a decision's changes, and returns the reason why they must not be made, if any.
    pub(super) async fn danger(
        &self,
        view: &View,
        item: &UndoItem,
        decision: &mut UndoDecision,
    ) -> Result<Option<Finding>> {
        let changes = match decision {
            UndoDecision::Change(change, _) => std::slice::from_mut(&mut **change),
            UndoDecision::Work(work) => &mut work.changes[..],
            _ => return Ok(None),
        };
        judge(view, changes, true, &self.surveys).await?;
        let consent = format!("pass `--allow-irreversible {}`", shell_word(&item.step));
        let target = &item.effect.target;
        let has_consent =
            self.options.allow_irreversible.iter().any(|name| names_step(name, &item.step));
        if let Some(loss) = self.loss(target, changes, &consent).filter(|_| !has_consent) {
            return Ok(Some(loss));
        }
        // A preview cannot try pods in a namespace whose labels are still to be put back.
        let is_untried =
            target.parent_namespace().is_some_and(|namespace| view.is_foreseen(&namespace));
        let refusals = if is_untried { Vec::new() } else { view.check_new_pods(changes).await? };
        let Some(refusal) = refusals.into_iter().find(|finding| finding.code == POD_REFUSED) else {
            return Ok(None);
        };
        // Consent to a loss must not also stop a workload, so this one has to be kept or mended.
        let cause = format!("it stays, because {}", refusal.cause);
        Ok(Some(Finding::new(
            ROLLBACK_DESTRUCTIVE,
            target,
            cause,
            "satisfy that, and roll back again",
        )))
    }

    fn loss(&self, target: &ObjectRef, changes: &[Change], consent: &str) -> Option<Finding> {
        let remedy = format!("if that may be lost, {consent}");
        let destructive = changes.iter().find(|change| change.destroys);
        if let Some(loss) = destructive.and_then(|change| change.reversibility.loss()) {
            let cause = format!("it stays, because undoing it is irreversible: {loss}");
            return Some(Finding::new(ROLLBACK_DESTRUCTIVE, target, cause, remedy));
        }
        let attached: Vec<_> = changes.iter().flat_map(|change| self.attached(change)).collect();
        (!attached.is_empty()).then(|| {
            let cause = format!(
                "the run created it, but it stays because deleting it would also delete {}",
                some_of(attached, 3)
            );
            Finding::new(ROLLBACK_IN_USE, target, cause, remedy)
        })
    }

    /// Returns what someone has attached to an object that is to be deleted. What a controller or
    /// the run itself made may go.
    fn attached<'c>(&self, change: &'c Change) -> impl Iterator<Item = &'c ObjectRef> {
        let is_namespace =
            change.effects.first().is_some_and(|it| it.target.resource == Resource::namespaces());
        let is_theirs = move |effect: &&Effect| match (&effect.before, &effect.after) {
            (Some(object), None) if effect.is_consequence() && !object.is_terminating() => {
                // A namespace's content has been looked at more recently than the survey was made.
                let is_content = is_namespace && object.namespace().is_some();
                !is_content
                    && object.controller().is_none()
                    && !self.is_wholly_ours(&effect.target, object)
            }
            _ => false,
        };
        change.effects.iter().filter(is_theirs).map(|effect| &effect.target)
    }

    fn is_wholly_ours(&self, target: &ObjectRef, object: &Object) -> bool {
        let effects = self.effects_on(target);
        let has_written = |author: &str| effects.iter().any(|effect| effect.writer == author);
        effects.iter().any(|effect| effect.before.is_none())
            && Ownership::of(object).authors().all(has_written)
    }
}
