//! How an object is held: as a tree to work with, or as text, which takes a fifth of the memory.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Object;

pub(super) enum Storage {
    Tree(Value),
    /// The tree is built if the object is ever read.
    Packed(Box<str>, OnceLock<Value>),
}

impl Object {
    /// Returns an equal object, for keeping one that will probably not be read again.
    pub fn packed(&self) -> Self {
        match &*self.0 {
            Storage::Tree(value) => {
                Self(Arc::new(Storage::Packed(value.to_string().into(), OnceLock::new())))
            }
            Storage::Packed(..) => self.clone(),
        }
    }

    /// Reads it once, and leaves it packed if it is.
    pub fn peek<T>(&self, read: impl FnOnce(&Self) -> T) -> T {
        match &*self.0 {
            Storage::Packed(text, tree) if tree.get().is_none() => read(&unpack(text).into()),
            _ => read(self),
        }
    }
}

/// Reads a stored object without building its tree, since most of a journal is never looked at.
pub fn read_packed<'de, D: Deserializer<'de>>(stored: D) -> Result<Option<Object>, D::Error> {
    let text = Option::<Box<RawValue>>::deserialize(stored)?;
    Ok(text.map(|text| Object(Arc::new(Storage::Packed(text.into(), OnceLock::new())))))
}

/// The text is valid JSON, and it was a tree once, so it is not too deep.
fn unpack(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        Self(Arc::new(Storage::Tree(value)))
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        match &*self.0 {
            Storage::Tree(value) => value,
            Storage::Packed(text, tree) => tree.get_or_init(|| unpack(text)),
        }
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::fmt(self, f)
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::serialize(self, serializer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_packed_object_is_the_same_to_the_last_digit() {
        let mut random = fastrand::Rng::with_seed(0);
        let numbers: Value = (0..2000).map(|_| random.f64() * 1e9).collect();
        let object =
            Object::from(json!({"spec": {"n": numbers, "text": "é\u{0}\"", "none": null}}));
        assert_eq!(object.packed(), object);
    }
}
