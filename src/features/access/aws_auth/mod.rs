//! The aws-auth ConfigMap as aws-iam-authenticator reads it, and edits of it entry by entry.
//! Nothing here does I/O.

mod arn;
pub mod changes;
pub mod diagnose;
mod equivalent;
mod layout;
mod list;
mod mapping;
#[cfg(test)]
mod tests;

use serde_json::Value;

use super::codes::AWSAUTH_NOT_EDITABLE;
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, ObjectRef, Resource};

use list::Entry;

pub use arn::{Principal, PrincipalKind, is_account};
pub use equivalent::{Equivalent, username_fault};
pub use list::List;
pub use mapping::{ListName, MASTERS, Mapping, NodeKind};

pub fn location() -> ObjectRef {
    Resource::config_maps().named(Some("kube-system"), "aws-auth")
}

/// All three lists of a ConfigMap.
#[derive(Clone)]
pub struct AuthMap([List; 3]);

impl AuthMap {
    /// Parses the lists. An absent ConfigMap counts as empty, but a broken key is an error.
    pub fn read(config_map: Option<&Value>) -> Result<Self, Vec<Finding>> {
        match ListName::ALL.map(|key| List::of(key, config_map)) {
            [Ok(roles), Ok(users), Ok(accounts)] => Ok(Self([roles, users, accounts])),
            lists => Err(lists.into_iter().filter_map(Result::err).map(Finding::from).collect()),
        }
    }

    /// Parses the lists, without what is broken. Use it to check an edit, never to make one.
    pub fn in_force(config_map: &Value) -> Self {
        Self(ListName::ALL.map(|key| List::in_force(key, config_map)))
    }

    pub fn list(&self, key: ListName) -> &List {
        &self.0[key as usize]
    }

    /// Finds the effective mapping for an ARN. `mapRoles` wins over `mapUsers`, even for a user.
    pub fn lookup(&self, arn: &str) -> Option<&Mapping> {
        self.0.iter().find_map(|list| list.find(arn)?.mapping.as_ref())
    }

    /// Returns the mappings that let someone in: those that can match and are not overridden.
    pub fn effective(&self) -> impl Iterator<Item = &Mapping> {
        self.0.iter().flat_map(List::mappings).filter(|mapping| {
            mapping.can_match()
                && self.lookup(&mapping.arn).is_some_and(|winner| std::ptr::eq(winner, *mapping))
        })
    }

    /// Makes each mapping the effective one for its ARN. No two may have the same ARN.
    pub fn put<'a>(
        &mut self,
        mappings: impl IntoIterator<Item = &'a Mapping>,
    ) -> Result<(), Finding> {
        let is_due =
            |new: &&Mapping| !self.lookup(&new.arn).is_some_and(|known| known.grants_the_same(new));
        let due: Vec<_> = mappings.into_iter().filter(is_due).collect();
        self.edit(|list| {
            let (own, others): (Vec<&Mapping>, Vec<_>) =
                due.iter().partition(|it| it.key == list.key);
            let entries = Vec::from_iter(own.into_iter().map(Entry::from));
            list.without(&Vec::from_iter(others.iter().map(|it| &*it.arn)))?
                .with(&Vec::from_iter(&entries))
        })
    }

    pub fn remove(&mut self, arns: &[&str]) -> Result<(), Finding> {
        self.edit(|list| list.without(arns))
    }

    fn edit(&mut self, edit: impl Fn(&List) -> Option<List>) -> Result<(), Finding> {
        for list in &mut self.0 {
            *list = edit(list).ok_or_else(|| not_editable(&list.key.path()))?;
        }
        Ok(())
    }

    /// Returns the keys of the ConfigMap's `data` whose text differs from `earlier`.
    pub fn data_since(&self, earlier: &Self) -> serde_json::Map<String, Value> {
        let changed = self.0.iter().filter(|list| list.text != earlier.list(list.key).text);
        changed.map(|list| (list.key.name().to_owned(), list.text.as_str().into())).collect()
    }
}

fn not_editable(path: &FieldPath) -> Finding {
    Finding::new(
        AWSAUTH_NOT_EDITABLE,
        location().field(path),
        "the edited text would not read back as intended, so it is not written",
        "spell out its YAML anchors and aliases, and write it as a plain list",
    )
}
