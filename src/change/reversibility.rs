//! How much of a change can be taken back.

use serde::Serialize;

use super::Effect;
use crate::command;
use crate::object::{Object, Resource, items};

/// Ordered worst first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "kind", content = "reason", rename_all = "lowercase")]
pub enum Reversibility {
    Irreversible(String),
    /// What was written comes back, but not everything is as it was.
    Compensable(String),
    Reversible,
}

impl Reversibility {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Irreversible(_) => "irreversible",
            Self::Compensable(_) => "compensable",
            Self::Reversible => "reversible",
        }
    }

    pub fn is_irreversible(&self) -> bool {
        matches!(self, Self::Irreversible(_))
    }
}

impl Effect {
    pub fn reversibility(&self) -> Reversibility {
        if let Some(record) = self.after.as_ref().filter(|_| self.is_command()) {
            return match command::undo_of(record) {
                Some(undo) => Reversibility::Compensable(format!("rollback runs `{undo}`")),
                None if self.restores.is_some() => Reversibility::Reversible,
                None => Reversibility::Irreversible("the command has no `undo`".into()),
            };
        }
        let resource = &self.target.resource;
        let loss = match (&self.before, &self.after) {
            (Some(_), None) => lost_by_deleting(resource),
            (Some(before), Some(after)) => one_way_edit(resource, before, after),
            (None, _) => None,
        };
        match loss {
            Some(loss) => Reversibility::Irreversible(format!("{}: {loss}", self.target)),
            None if self.after.is_none() => {
                Reversibility::Compensable("deleted objects come back with new UIDs".into())
            }
            None if self.restarts_pods() => Reversibility::Compensable("pods restart again".into()),
            None => Reversibility::Reversible,
        }
    }
}

/// Why a saved copy does not undo deleting an object of this kind, if it does not.
pub fn lost_by_deleting(resource: &Resource) -> Option<&'static str> {
    if *resource == Resource::namespaces() {
        Some("everything in it is deleted with it")
    } else if *resource == Resource::definitions() {
        Some("every object of its kind is deleted with it")
    } else if resource.is("", &["PersistentVolumeClaim", "PersistentVolume"]) {
        Some("its data may be deleted, and a saved copy would not bind again")
    } else if *resource == Resource::nodes() {
        Some("its pods are deleted, and only its kubelet can register it again")
    } else if resource.is("batch", &["Job"]) {
        Some("a saved copy would run it again")
    } else {
        None
    }
}

fn one_way_edit(resource: &Resource, before: &Object, after: &Object) -> Option<&'static str> {
    let stored_version = |definition: &Object| {
        let mut versions = items(&definition["spec"]["versions"]).iter();
        versions.find(|version| version["storage"] == true).map(|version| version["name"].clone())
    };
    let differs = |pointer: &str| before.pointer(pointer) != after.pointer(pointer);
    if resource.is_config() && after["immutable"] == true && differs("/immutable") {
        Some("`immutable` cannot be unset")
    } else if *resource == Resource::definitions()
        && stored_version(before) != stored_version(after)
    {
        Some("a version that has been the stored one cannot be removed")
    } else if resource.is("", &["PersistentVolumeClaim"])
        && differs("/spec/resources/requests/storage")
    {
        Some("a volume cannot shrink")
    } else {
        None
    }
}
