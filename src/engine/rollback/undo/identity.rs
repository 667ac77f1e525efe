//! Follows objects through deletions that were undone, since each of those gives a new UID.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use crate::engine::journal::History;
use crate::engine::{Effect, Purpose, UndoItem};
use crate::model::object::ownership::Ownership;
use crate::model::object::{FieldPath, Object, text};

#[derive(Default)]
pub(super) struct Identities {
    /// The next UID of each object that has been made again from its saved copy.
    successors: RefCell<HashMap<String, String>>,
    /// The UIDs that this plan's own writes account for.
    known: RefCell<HashSet<String>>,
    /// The UIDs that its rollbacks have written to.
    undone: HashSet<String>,
}

impl Identities {
    pub fn of(history: &History) -> Self {
        let mut identities = Self::default();
        for change in history.0.iter().flat_map(|run| run.changes.values()) {
            let states = change.effects().flat_map(|it| it.before.iter().chain(&it.after));
            let uids = states.map(|object| object.peek(|it| it.uid().to_owned()));
            if change.undoing {
                identities.undone.extend(uids)
            } else {
                identities.known.get_mut().extend(uids)
            }
        }
        history.confirmed_effects().for_each(|effect| identities.note(effect));
        identities
    }

    pub fn note(&self, effect: &Effect) {
        if let (Purpose::Restore(old), Some(made)) = (&effect.purpose, &effect.after) {
            self.link(old.clone(), made);
        }
    }

    /// Notes that `live` is the item's object, if a plan with another journal has deleted it and brought
    /// it back. Such a copy has a UID that this journal never saw, and yet our writer owns fields in it.
    pub fn recognise(&self, item: &UndoItem, live: &Object) {
        let Effect { after: Some(made), writer, purpose: Purpose::Ordinary, .. } = &item.effect
        else {
            return;
        };
        let is_new = !self.known.borrow().contains(live.uid());
        if is_new && (self.undone.contains(live.uid()) || Ownership::of(live).has(writer)) {
            self.link(self.latest_uid(made.uid()), live);
        }
    }

    fn link(&self, old: String, new: &Object) {
        self.successors.borrow_mut().insert(old, new.uid().to_owned());
        self.known.borrow_mut().insert(new.uid().to_owned());
    }

    pub fn latest_uid(&self, uid: &str) -> String {
        let successors = self.successors.borrow();
        let chain =
            std::iter::successors(Some(uid), |uid| successors.get(*uid).map(String::as_str));
        chain.take(successors.len() + 1).last().unwrap_or(uid).to_owned()
    }

    /// Returns a saved object with the present UIDs of its owners. Its field managers name them too.
    pub fn with_present_owners(&self, saved: &Object) -> Object {
        let mut object = saved.clone();
        for old in saved.owner_references().iter().map(|owner| text(&owner["uid"])) {
            let new = self.latest_uid(old);
            if new == old {
                continue;
            }
            for path in
                ["ownerReferences", "managedFields"].map(|it| FieldPath::of(["metadata", it]))
            {
                let renamed =
                    path.get(&object).and_then(|it| it.to_string().replace(old, &new).parse().ok());
                object = object.with(&path, renamed);
            }
        }
        object
    }
}
