//! What features know about changes to their objects.
//!
//! Every feature is asked about every effect, whichever step or rollback makes it. So a danger that
//! one feature knows cannot be missed by another feature's step.

use async_trait::async_trait;

use super::{Change, EditReader, Effect, PreviewedPlan, Registry, Reversibility, Scene, View};
use crate::clients::aws::Grant;
use crate::clients::k8s::{Eks, Right};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::ObjectRef;

#[async_trait(?Send)]
pub trait Rules {
    /// Returns the reader for edits of this object, if its fields are not those of its JSON.
    fn edit_reader(&self, _target: &ObjectRef) -> Option<EditReader> {
        None
    }

    /// Says how far a saved copy can take an effect back, if the feature knows better than the
    /// engine. This does not stop a rollback from making such an effect.
    fn reversibility(&self, _effect: &Effect) -> Result<Option<Reversibility>> {
        Ok(None)
    }

    /// Returns what controllers do to other objects after an effect, besides deleting dependents.
    async fn consequences(&self, _scene: &Scene<'_>, _effect: &Effect) -> Result<Vec<Effect>> {
        Ok(Vec::new())
    }

    /// Says what an effect destroys that is not in any saved copy, such as a disk or an address.
    /// Neither a run nor a rollback makes such an effect without consent.
    async fn loss(&self, _scene: &Scene<'_>, _effect: &Effect) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether this finalizer is harmless, or [`Self::loss`] judges what it removes.
    fn knows_finalizer(&self, _target: &ObjectRef, _name: &str) -> bool {
        false
    }

    /// Lists the rights that the feature's own undo of an effect needs, beyond the usual ones.
    fn undo_rights(&self, _effect: &Effect) -> Vec<Right> {
        Vec::new()
    }

    /// Lists the rights with which a Job checks a write to this object, or its undo, where a
    /// preview may not come to use them.
    fn rights_to_check(&self, _target: &ObjectRef) -> Vec<Right> {
        Vec::new()
    }

    /// Lists the IAM statements with which a write to this object, or its undo, is checked.
    fn grants_to_check(&self, _eks: &Eks, _target: &ObjectRef) -> Vec<Grant> {
        Vec::new()
    }

    /// Lists the IAM statements for checks that depend on what the object holds.
    fn grants_for_effect(&self, _eks: &Eks, _effect: &Effect) -> Vec<Grant> {
        Vec::new()
    }

    /// Finds the dangers in the changes that a step is about to make.
    async fn check_changes(&self, _view: &View, _changes: &[Change]) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Finds the dangers that only the whole plan shows. Each comes with the position of its step.
    async fn check_plan(&self, _plan: &PreviewedPlan<'_>) -> Result<Vec<(usize, Finding)>> {
        Ok(Vec::new())
    }
}

impl Registry {
    /// Sets an effect's `reader`. Call this for every effect that is new or read from the journal.
    pub(super) fn attach_reader(self, effect: &mut Effect) {
        effect.reader = self.rules().find_map(|rules| rules.edit_reader(&effect.target));
    }

    /// Returns the worst reversibility that any feature gives an effect.
    pub(super) fn reversibility_by_rules(self, effect: &Effect) -> Result<Option<Reversibility>> {
        let answers = self.rules().map(|rules| rules.reversibility(effect));
        Ok(answers.collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
    }

    /// Judges an effect without the cluster. The verdict in the journal is better, if there is one.
    pub fn reversibility(self, effect: &Effect) -> Result<Reversibility> {
        let ruled = self.reversibility_by_rules(effect)?;
        Ok(ruled.map_or_else(|| effect.usual_reversibility(), |it| it.naming(&effect.target)))
    }

    pub(super) async fn check_changes(
        self,
        view: &View,
        changes: &[Change],
    ) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for rules in self.rules() {
            findings.extend(rules.check_changes(view, changes).await?);
        }
        Ok(findings)
    }
}
