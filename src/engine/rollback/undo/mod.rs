//! Inverts effects, from the journal alone.
//!
//! Like a step, undo only looks and decides. Each decision compares three states (before the run,
//! after it, and now), so asking again after a crash is always safe.

mod aws;
mod created;
mod deleted;
mod feature;
mod identity;
mod safety;
mod updated;
mod versions;

use std::cell::RefCell;
use std::collections::HashMap;

use super::finish::PODS;
use super::{RollbackOptions, UndoItem};
use crate::engine::codes::{KIND_UNKNOWN, OBJECT_MISSING, ROLLBACK_CHANGED, ROLLBACK_FAILED};
use crate::engine::journal::History;
use crate::engine::verdict::Surveys;
use crate::engine::{
    Change, Decision, Effect, Environment, Hold, PlanFolder, Registry, View, Wait,
};
use crate::error::{Error, Result};
use crate::model::finding::{Acceptance, CheckError, Checked, Finding, Subject};
use crate::model::object::{FieldPath, Object, ObjectRef};
use crate::support::secrets::vault::Vault;
use identity::Identities;

pub use feature::Undo;

pub enum UndoDecision {
    Done,
    /// A change to make, with anything that the operator should know about it.
    Change(Box<Change>, Option<Finding>),
    Wait(Wait),
    Hold(Hold),
    /// One round of a longer undo. It holds changes or a hold, and any warnings.
    Work(Box<Decision>),
    /// Nothing more can be undone. The paths are what remains; an empty one means the whole effect.
    Left(Vec<(FieldPath, Finding)>),
}

impl UndoDecision {
    pub fn change(change: Change) -> Self {
        Self::Change(Box::new(change), None)
    }

    pub fn left(finding: Finding) -> Self {
        Self::Left(vec![(FieldPath::default(), finding)])
    }
}

/// Reads each item's live object. An item that has nothing to undo gives `None` without a read.
pub async fn read_live(view: &View, items: &[&UndoItem]) -> Vec<Result<Option<Object>>> {
    let lasting = items.iter().filter(|item| !item.effect.has_no_undo());
    let mut found = view.get_all(lasting.map(|item| &item.effect.target)).await.into_iter();
    let next =
        |item: &&UndoItem| if item.effect.has_no_undo() { Some(Ok(None)) } else { found.next() };
    items.iter().filter_map(next).collect()
}

/// What one rollback has learnt so far. The preview has a separate `Undoer`.
pub struct Undoer {
    pub vault: Vault,
    pub plan_folder: PlanFolder,
    registry: Registry,
    features: Vec<Box<dyn Undo>>,
    options: RollbackOptions,
    /// The effects that are to be undone, by their object and oldest first.
    effects: HashMap<ObjectRef, Vec<Effect>>,
    identities: Identities,
    /// Objects that had to be left. What they refer to has to stay as well.
    kept: RefCell<Vec<(ObjectRef, Object)>>,
    surveys: Surveys,
}

impl Undoer {
    pub(in crate::engine) fn new(
        history: &History,
        registry: Registry,
        in_place: Vec<Effect>,
        options: RollbackOptions,
    ) -> Self {
        let mut effects: HashMap<_, Vec<_>> = HashMap::new();
        for effect in in_place {
            effects.entry(effect.target.clone()).or_default().push(effect);
        }
        Self {
            vault: Vault::default(),
            plan_folder: PlanFolder::default(),
            registry,
            options,
            effects,
            features: registry.0.iter().map(|feature| (feature.undo)(history)).collect(),
            identities: Identities::of(history),
            kept: RefCell::default(),
            surveys: Surveys::default(),
        }
    }

    pub(super) fn within(self, env: &Environment) -> Self {
        Self { vault: env.state.vault.clone(), plan_folder: env.plan_folder.clone(), ..self }
    }

    pub(super) fn with_restored(self, restored: &[Effect]) -> Self {
        restored.iter().for_each(|effect| self.identities.note(effect));
        self
    }

    pub(super) fn features(&self) -> impl Iterator<Item = &dyn Undo> {
        self.features.iter().map(AsRef::as_ref)
    }

    /// Takes note of what a decision's change has done.
    pub(super) fn note(&self, effects: &[Effect]) {
        for effect in effects {
            self.identities.note(effect);
            self.features().for_each(|feature| feature.note(effect));
        }
    }

    /// Returns the effects on an object that this rollback set out to undo, oldest first.
    pub fn effects_on(&self, target: &ObjectRef) -> &[Effect] {
        self.effects.get(target).map_or(&[], Vec::as_slice)
    }

    pub(super) fn is_claimed(&self, item: &UndoItem) -> bool {
        self.features().any(|feature| feature.claims(item))
    }

    /// Whether it would be unsafe to go on while this item is left.
    pub(super) fn stops_rollback(&self, item: &UndoItem) -> bool {
        item.replaced.is_some() || self.features().any(|it| it.stops_rollback(&item.effect))
    }

    /// Whether `--keep` can accept this finding about an item.
    pub(super) fn can_be_kept(&self, item: &UndoItem, left: &Finding) -> bool {
        !self.stops_rollback(item) || self.features().any(|it| it.may_keep(&item.effect, left))
    }

    /// Returns the entries of `--accept`.
    pub fn accepted(&self) -> &[Acceptance] {
        &self.options.accept
    }

    /// Whether the operator wants this to stay as it is.
    pub fn may_keep(&self, subject: &Subject) -> bool {
        self.options.keep.iter().any(|pattern| subject.matches(pattern))
    }

    /// Marks a finding as accepted, if the operator wants what it reports to stay.
    pub(super) fn apply_keep(&self, item: Option<&UndoItem>, finding: &mut Finding) {
        finding.accepted = self.may_keep(&finding.subject)
            && item.is_none_or(|item| self.can_be_kept(item, finding));
    }

    /// Returns the next work of the first feature that has any, once all effects are undone.
    pub(super) async fn finish(&self, view: &View) -> Result<Decision> {
        if self.may_keep(&PODS.into()) {
            return Ok(Decision::default());
        }
        let mut findings = Vec::new();
        let mut work = Decision::default();
        for feature in self.features() {
            work = feature.finish(self, view).await?;
            findings.append(&mut work.findings);
            if work.has_work() {
                break;
            }
        }
        findings.iter_mut().for_each(|finding| self.apply_keep(None, finding));
        Ok(Decision { findings, ..work })
    }

    /// Says what to do next about one item, whose object is `live` now.
    pub(super) async fn decide(
        &self,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Result<UndoDecision> {
        let mut decision = match self.ask_features(view, item, live.clone()).await {
            Ok(decision) => decision,
            Err(CheckError::Error(error)) => return Err(error),
            Err(CheckError::Finding(refusal)) => {
                // A missing object or kind does not count as a failure, since no retry can fix it.
                let is_lasting = [OBJECT_MISSING, KIND_UNKNOWN].contains(&refusal.code);
                let code = if is_lasting { ROLLBACK_CHANGED } else { ROLLBACK_FAILED };
                let remedy = "remove the cause and roll back again, or restore it by hand from the saved copy";
                // None of the object is restored, whichever field the server has blamed.
                let target = &item.effect.target;
                let subject =
                    if refusal.subject.is_about(target) { target.into() } else { refusal.subject };
                UndoDecision::left(Finding::new(code, subject, refusal.cause, remedy))
            }
        };
        if let Some(danger) = self.danger(view, item, &mut decision).await? {
            decision = UndoDecision::left(danger);
        }
        if let UndoDecision::Left(left) = &mut decision {
            left.iter_mut().for_each(|(_, finding)| self.apply_keep(Some(item), finding));
            self.kept.borrow_mut().extend(live.map(|live| (item.effect.target.clone(), live)));
        }
        Ok(decision)
    }

    async fn ask_features(
        &self,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        if item.effect.has_no_undo() {
            return Ok(UndoDecision::Done);
        }
        let (cause, remedy) = ("an earlier rollback left it, and it stays as it is", "");
        let mut kept = Finding::new(ROLLBACK_CHANGED, &item.effect.target, cause, remedy);
        self.apply_keep(Some(item), &mut kept);
        if kept.accepted && item.remaining.is_some() {
            return Ok(UndoDecision::left(kept));
        }
        let moved = match live {
            None => versions::as_served(view, item).await?,
            Some(_) => None,
        };
        let (item, live) = moved.as_ref().map_or((item, live), |(item, live)| (item, live.clone()));
        live.iter().for_each(|live| self.identities.recognise(item, live));
        for feature in self.features() {
            if let Some(objection) = feature.objection(self, view, item, live.as_ref()).await? {
                return Ok(UndoDecision::left(objection));
            }
        }
        match Vec::from_iter(self.features().filter(|feature| feature.claims(item)))[..] {
            [] => self.default_undo(view, item, live).await,
            [feature] => feature.decide(self, view, item, live).await,
            _ => Err(Error::new(format!(
                "{} is not undone, because several features claim to know how",
                item.effect.target
            ))
            .hint("this is a fault in migrate; restore it by hand from the saved copy")
            .into()),
        }
    }

    /// Undoes an effect by its verb alone.
    pub async fn default_undo(
        &self,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        if crate::clients::aws::is_aws_object(&item.effect.target) {
            return Ok(aws::undo(&item.effect, live));
        }
        match (&item.effect.before, &item.effect.after) {
            (None, Some(made)) => self.undo_creation(view, item, self.if_same(made, live)).await,
            (Some(before), Some(after)) => {
                self.undo_update(view, item, (before, after), self.if_same(after, live)).await
            }
            (Some(saved), None) => self.undo_deletion(view, item, saved, live).await,
            (None, None) => Ok(UndoDecision::Done),
        }
    }

    pub fn if_same(&self, known: &Object, live: Option<Object>) -> Option<Object> {
        live.filter(|live| self.is_same(known, live))
    }

    /// Whether `live` is the object `known`, or a restored copy of it.
    pub fn is_same(&self, known: &Object, live: &Object) -> bool {
        self.identities.latest_uid(known.uid()) == live.uid()
    }
}
