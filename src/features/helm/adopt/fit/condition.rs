//! A template's conditions, and the values that would make one true or false.

use serde_json::{Value, json};

use crate::model::object::{FieldPath, printed};

/// Each way to meet a condition costs a render, so only this many are tried.
const MAX_WAYS: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum TemplateCondition {
    /// The value is set: true, or not empty.
    Set(FieldPath),
    Equals(FieldPath, String),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    Unknown,
}

/// A key and its new value. `None` stands for any text.
pub type Setting = (FieldPath, Option<Value>);

pub fn is_set(value: &Value) -> bool {
    ![Value::Null, json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}

impl TemplateCondition {
    pub fn not(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// Returns the simple conditions inside this one.
    pub fn terms(&self) -> Vec<&Self> {
        match self {
            Self::Not(inner) => inner.terms(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::terms).collect(),
            term => vec![term],
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &FieldPath> {
        self.terms().into_iter().filter_map(|term| match term {
            Self::Set(key) | Self::Equals(key, _) => Some(key),
            _ => None,
        })
    }

    /// Returns the ways to make the condition `wanted`. One empty way means that it already is.
    pub fn ways(&self, wanted: bool, values: &Value) -> Vec<Vec<Setting>> {
        let now = |key: &FieldPath| key.get(values).unwrap_or(&Value::Null);
        match (self, wanted) {
            (Self::Unknown, _) => Vec::new(),
            (Self::Not(inner), _) => inner.ways(!wanted, values),
            (Self::Set(key), _) if is_set(now(key)) == wanted => vec![Vec::new()],
            (Self::Set(key), _) => {
                let is_switch =
                    ["enable", "create"].iter().any(|it| key.last_name().starts_with(it));
                let value = match (now(key), wanted) {
                    (Value::Bool(_), _) => Some(wanted.into()),
                    (Value::Null, _) if is_switch => Some(wanted.into()),
                    (Value::String(_) | Value::Null, true) => None,
                    (_, true) => return Vec::new(),
                    (value, false) => Some(unset(value)),
                };
                vec![vec![(key.clone(), value)]]
            }
            (Self::Equals(key, text), _) => {
                match (printed(now(key)).unwrap_or_default() == *text, wanted) {
                    (is, wanted) if is == wanted => vec![Vec::new()],
                    (_, true) => vec![vec![(key.clone(), Some(text.as_str().into()))]],
                    (_, false) if text.is_empty() => vec![vec![(key.clone(), None)]],
                    (_, false) => vec![vec![(key.clone(), Some("none".into()))]],
                }
            }
            (Self::All(parts), true) | (Self::Any(parts), false) => {
                let is_known = |part: &&Self| part.keys().next().is_some();
                parts.iter().filter(is_known).fold(vec![Vec::new()], |ways, part| {
                    let more = part.ways(wanted, values);
                    let both =
                        ways.iter().flat_map(|way| more.iter().map(|it| [&way[..], it].concat()));
                    both.take(MAX_WAYS).collect()
                })
            }
            (Self::All(parts), false) | (Self::Any(parts), true) => {
                let ways: Vec<_> =
                    parts.iter().flat_map(|part| part.ways(wanted, values)).collect();
                if ways.iter().any(Vec::is_empty) { vec![Vec::new()] } else { ways }
            }
        }
    }
}

/// Returns what to put in place of `value` so that a template treats it as not set.
pub fn unset(value: &Value) -> Value {
    match value {
        Value::String(_) => json!(""),
        Value::Array(_) => json!([]),
        _ => Value::Null,
    }
}
