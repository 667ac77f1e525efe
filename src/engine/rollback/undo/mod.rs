//! Inverts effects, from the journal alone.
//!
//! Like a step, undo only looks and decides. Each decision compares three states (before the run,
//! after it, and now), so asking again after a crash is always safe.

mod aws;
mod created;
mod deleted;
mod feature;
mod updated;

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use tokio::sync::Mutex;

use super::UndoItem;
use crate::engine::codes::{KIND_UNKNOWN, OBJECT_MISSING, ROLLBACK_CHANGED, ROLLBACK_FAILED};
use crate::engine::journal::History;
use crate::engine::{Change, Decision, Effect, Hold, Purpose, Registry, Survey, View, Wait};
use crate::error::{Error, Result};
use crate::model::finding::{CheckError, Checked, Finding};
use crate::model::object::{FieldPath, Object, ObjectRef};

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
    registry: Registry,
    features: Vec<Box<dyn Undo>>,
    /// The new UID of each deleted object that has been made again from its saved copy.
    new_uids: RefCell<HashMap<String, String>>,
    /// Objects that had to be left. What they refer to has to stay as well.
    kept: RefCell<Vec<(ObjectRef, Object)>>,
    surveys: Mutex<HashMap<Option<String>, Rc<Survey>>>,
}

impl Undoer {
    pub(in crate::engine) fn new(history: &History, registry: Registry) -> Self {
        Self {
            registry,
            features: registry.0.iter().map(|feature| (feature.undo)(history)).collect(),
            new_uids: RefCell::new(history.confirmed_effects().filter_map(uid_change).collect()),
            kept: RefCell::default(),
            surveys: Mutex::default(),
        }
    }

    pub(super) fn features(&self) -> impl Iterator<Item = &dyn Undo> {
        self.features.iter().map(AsRef::as_ref)
    }

    /// Takes note of what a decision's change has done.
    pub(super) fn note(&self, effects: &[Effect]) {
        self.new_uids.borrow_mut().extend(effects.iter().filter_map(uid_change));
        for effect in effects {
            self.features().for_each(|feature| feature.note(effect));
        }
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
                UndoDecision::left(Finding::new(code, refusal.subject, refusal.cause, remedy))
            }
        };
        match &mut decision {
            UndoDecision::Change(change, _) => self.registry.apply_rules(change)?,
            UndoDecision::Work(work) => {
                work.changes.iter_mut().try_for_each(|it| self.registry.apply_rules(it))?
            }
            UndoDecision::Left(_) => {
                self.kept.borrow_mut().extend(live.map(|live| (item.effect.target.clone(), live)))
            }
            UndoDecision::Done | UndoDecision::Wait(_) | UndoDecision::Hold(_) => {}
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
        for feature in self.features() {
            if let Some(objection) = feature.objection(view, item, live.as_ref()).await? {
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

    fn latest_uid(&self, uid: &str) -> String {
        let new_uids = self.new_uids.borrow();
        let chain = std::iter::successors(Some(uid), |uid| new_uids.get(*uid).map(String::as_str));
        chain.take(new_uids.len() + 1).last().unwrap_or(uid).to_owned()
    }

    /// Whether `live` is the object `known`, or a restored copy of it.
    pub fn is_same(&self, known: &Object, live: &Object) -> bool {
        self.latest_uid(known.uid()) == live.uid()
    }

    /// Lists the objects that could depend on `owner`. Each namespace is listed only once.
    async fn survey(&self, view: &View, owner: &ObjectRef) -> Result<Rc<Survey>> {
        let mut surveys = self.surveys.lock().await;
        Ok(match surveys.entry(owner.namespace.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                slot.insert(Rc::new(view.survey(owner.namespace.as_deref()).await?)).clone()
            }
        })
    }
}

/// Returns the old and the new UID of an object that an effect has made again.
fn uid_change(effect: &Effect) -> Option<(String, String)> {
    let Purpose::Restore(old) = &effect.purpose else { return None };
    Some((old.clone(), effect.after.as_ref()?.uid().to_owned()))
}
