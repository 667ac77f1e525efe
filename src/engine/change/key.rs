//! Names by which the engine recognises a hold or a scope, whatever words describe it.

use serde::Serialize;

use crate::model::object::ObjectRef;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Key {
    name: &'static str,
    target: Option<ObjectRef>,
}

impl Key {
    /// Makes a key. The name has to be unique only within its step, or within a rollback.
    pub const fn new(name: &'static str) -> Self {
        Self { name, target: None }
    }

    pub fn of(name: &'static str, target: &ObjectRef) -> Self {
        Self { name, target: Some(target.clone()) }
    }
}
