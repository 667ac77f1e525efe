//! What a finding is about.

use std::fmt;

use serde::{Serialize, Serializer};
use wildmatch::WildMatch;

use crate::model::object::{FieldPath, ObjectRef};

/// Code compares subjects as values. Only output and `accept` entries use their text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// A field of an object, or the whole object if the path is empty.
    Object(Box<(ObjectRef, FieldPath)>),
    /// Something that is not an object, such as a step, a release or an ARN.
    Name(Box<str>),
}

impl Subject {
    pub fn name(name: impl fmt::Display) -> Self {
        Self::Name(name.to_string().into())
    }

    /// Whether a pattern, which may have wildcards, names this subject or something that holds it.
    pub fn matches(&self, pattern: &str) -> bool {
        // Names may contain dots, so a dot separates parts only within a field path.
        let separators = if pattern.contains('#') { ".[(" } else { "#" };
        let subject = self.to_string();
        let parents =
            subject.match_indices(|c| separators.contains(c)).map(|(at, _)| &subject[..at]);
        let pattern = WildMatch::new(pattern);
        parents.chain([subject.as_str()]).any(|part| pattern.matches(part))
    }

    /// Whether it is this object, or one of its fields.
    pub fn is_about(&self, target: &ObjectRef) -> bool {
        matches!(self, Self::Object(place) if place.0 == *target)
    }
}

impl ObjectRef {
    pub fn field(&self, path: &FieldPath) -> Subject {
        Subject::Object(Box::new((self.clone(), path.clone())))
    }
}

impl From<&ObjectRef> for Subject {
    fn from(target: &ObjectRef) -> Self {
        target.field(&FieldPath::default())
    }
}

impl From<ObjectRef> for Subject {
    fn from(target: ObjectRef) -> Self {
        Self::from(&target)
    }
}

impl From<&str> for Subject {
    fn from(name: &str) -> Self {
        Self::Name(name.into())
    }
}

impl From<&String> for Subject {
    fn from(name: &String) -> Self {
        Self::from(name.as_str())
    }
}

impl From<String> for Subject {
    fn from(name: String) -> Self {
        Self::Name(name.into())
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(place) if place.1.0.is_empty() => place.0.fmt(f),
            Self::Object(place) => write!(f, "{}#{}", place.0, place.1),
            Self::Name(name) => f.write_str(name),
        }
    }
}

impl Serialize for Subject {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}
