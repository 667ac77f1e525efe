//! What the manual says that steps and rollbacks do to objects of several kinds.

use std::collections::BTreeMap;

use serde_json::Value;

/// The original claims of the StatefulSet. Nothing brings one back.
pub const CLAIMS: [&str; 2] =
    ["persistentvolumeclaims/data-db-0", "persistentvolumeclaims/data-db-1"];
pub const DATABASE: &str = "statefulsets/db";
pub const OWNERS: [&str; 2] = ["configmaps/x", "configmaps/y"];
/// Both owners own this one.
pub const SHARED: &str = "secrets/shared";
/// The field of an object that stands for its content.
pub const VALUE: &str = "value";

#[derive(Clone, Debug, PartialEq)]
pub struct Thing {
    /// Tells an object from a later one of its name. A restored copy has the same.
    pub origin: u32,
    /// Each value, with who wrote it. A reference to an owner is a field of that owner's name.
    pub fields: BTreeMap<&'static str, (Value, &'static str)>,
}

#[derive(Clone, Debug)]
pub struct Edit {
    pub object: &'static str,
    before: Option<Thing>,
    after: Option<Thing>,
}

impl Edit {
    pub fn is_creation(&self) -> bool {
        self.before.is_none()
    }

    pub fn is_loss(&self) -> bool {
        CLAIMS.contains(&self.object)
    }
}

#[derive(Clone, Default)]
pub struct Model(pub BTreeMap<&'static str, Thing>);

impl Model {
    fn put(&mut self, object: &'static str, after: Option<Thing>) -> Edit {
        let before = match after.clone() {
            Some(thing) => self.0.insert(object, thing),
            None => self.0.remove(object),
        };
        Edit { object, before, after }
    }

    /// Sets an object's value, and creates the object if need be.
    pub fn set(
        &mut self,
        object: &'static str,
        value: Value,
        writer: &'static str,
        origin: u32,
    ) -> Vec<Edit> {
        let mut thing =
            self.0.get(object).cloned().unwrap_or(Thing { origin, fields: BTreeMap::new() });
        let kept = value.as_u64().filter(|_| object == DATABASE);
        thing.fields.insert(VALUE, (value, writer));
        let mut edits = vec![self.put(object, Some(thing))];
        edits.extend(
            kept.iter()
                .flat_map(|&kept| &CLAIMS[kept as usize..])
                .map(|claim| self.put(claim, None)),
        );
        edits.retain(|edit| edit.before != edit.after);
        edits
    }

    pub fn delete(&mut self, object: &'static str) -> Vec<Edit> {
        let mut edits = vec![self.put(object, None)];
        match object {
            DATABASE => edits.extend(CLAIMS.map(|claim| self.put(claim, None))),
            "services/web" => edits.push(self.put("endpoints/web", None)),
            _ if OWNERS.contains(&object) => {
                let mut shared = self.0[SHARED].clone();
                shared.fields.remove(object);
                let has_owner = OWNERS.iter().any(|owner| shared.fields.contains_key(owner));
                edits.push(self.put(SHARED, has_owner.then_some(shared)));
            }
            _ => {}
        }
        edits
    }

    /// Takes a plan's edits back, and returns whether that was possible for all of them.
    pub fn undo(&mut self, plan: &str, edits: &[Edit]) -> bool {
        let origin = |thing: &Option<Thing>| thing.as_ref().map(|thing| thing.origin);
        let made = Vec::from_iter(
            edits.iter().filter(|edit| edit.is_creation()).map(|edit| origin(&edit.after)),
        );
        let own = edits.iter().rev().filter(|edit| !made.contains(&origin(&edit.before)));
        own.filter(|edit| !self.undo_one(plan, edit)).count() == 0
    }

    fn undo_one(&mut self, plan: &str, edit: &Edit) -> bool {
        let now = self.0.get(edit.object).cloned();
        let same =
            now.clone().filter(|now| edit.after.as_ref().is_some_and(|it| it.origin == now.origin));
        let restored = match (&edit.before, &edit.after, same) {
            (None, _, None) => return true,
            (None, _, Some(now)) if now.fields[VALUE].1 == plan => None,
            (Some(before), None, _) if now.is_none() && !edit.is_loss() => Some(before.clone()),
            (Some(before), Some(after), Some(mut now)) => {
                let (name, old) = before
                    .fields
                    .iter()
                    .find(|(name, old)| after.fields.get(*name) != Some(old))
                    .unwrap();
                if now.fields.get(name).map(|it| &it.0) != after.fields.get(name).map(|it| &it.0) {
                    return now.fields.get(name).is_some_and(|it| it.0 == old.0);
                }
                now.fields.insert(name, old.clone());
                Some(now)
            }
            _ => return false,
        };
        self.put(edit.object, restored);
        true
    }
}
