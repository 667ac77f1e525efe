//! Gives each chart value a unique mark, so that a render shows which field the value feeds.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::condition::TemplateCondition;
use super::outline::Outline;
use crate::clients::helm::values;
use crate::model::object::{FieldPath, entries, items, text};

/// A number's mark is this plus the marker's position, so it is still a valid port.
const FIRST_NUMBER: usize = 56_000;
/// Some charts compare versions, so the mark for a version starts with this prefix.
const VERSION: &str = "99.0.0-";
/// How a template prints the item that marks a list.
const PRINTED_ITEM: [&str; 2] = ["map[name:", "]"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Text,
    Number,
    /// One more entry in a map.
    Entry,
    /// One more map in a list.
    Item,
    /// One more text in a list.
    Word,
}

pub struct Marker {
    pub key: FieldPath,
    pub form: Form,
    /// Whether a condition compares the value with a text. A mark would then disable chart parts.
    pub is_compared: bool,
    /// Whether a condition tests that the value is set, so that clearing it may remove a field.
    pub is_optional: bool,
}

pub struct Markers(pub Vec<Marker>);

/// A piece of rendered text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    Literal(&'a str),
    /// The value of the marker at this position.
    Value(usize),
    /// The key of the entry that marks a map.
    Key(usize),
}

pub fn mark(id: usize) -> String {
    format!("zq{id}v")
}

impl Markers {
    /// Makes a marker for every value that has a default in the chart, or that a template prints.
    pub fn of(outline: &Outline, all: &Value) -> Self {
        let mut printed = HashMap::new();
        for line in outline.lines() {
            let is_block = ["toYaml", "range", "merge"].iter().any(|word| line.text.contains(word));
            line.uses.iter().for_each(|key| *printed.entry(key).or_default() |= is_block);
        }
        let terms: Vec<_> =
            outline.lines().filter_map(|it| it.guards.last()).flat_map(|it| it.terms()).collect();
        let mut compared = HashSet::new();
        let mut optional = HashSet::new();
        for term in terms {
            match term {
                TemplateCondition::Equals(key, text) if !text.is_empty() => compared.insert(key),
                TemplateCondition::Equals(key, _) | TemplateCondition::Set(key) => {
                    optional.insert(key)
                }
                _ => false,
            };
        }
        let parents: HashSet<_> = (printed.keys().chain(&optional))
            .flat_map(|key| (1..key.0.len()).map(|length| &key.0[..length]))
            .collect();
        let mut keys: Vec<_> = values::keys(all).into_iter().map(|(key, _)| key).collect();
        // If a template prints an empty map whole, the map's mark covers all keys inside it.
        let is_in_open_map = |key: &FieldPath| {
            let mut outer = (1..key.0.len()).map(|length| FieldPath(key.0[..length].to_vec()));
            outer.any(|outer| {
                printed.get(&outer) == Some(&true) && outer.get(all) == Some(&json!({}))
            })
        };
        let mut undeclared: Vec<_> =
            printed.keys().filter(|key| can_be_added(key, all) && !is_in_open_map(key)).collect();
        undeclared.sort_by_cached_key(ToString::to_string);
        keys.extend(undeclared.into_iter().map(|key| FieldPath::clone(key)));
        let marker = |key: FieldPath| {
            let is_compared = compared.contains(&key);
            let is_optional = optional.contains(&key);
            let form = match key.get(all).unwrap_or(&Value::Null) {
                Value::Object(_) => Form::Entry,
                Value::Array(list) if list.first().is_some_and(|it| !it.is_object()) => Form::Word,
                Value::Array(_) => Form::Item,
                Value::Bool(_) => return None,
                _ if (is_compared || is_optional) && !printed.contains_key(&key) => return None,
                Value::Null if parents.contains(&key.0[..]) => return None,
                Value::Null if printed.get(&key) == Some(&true) => Form::Entry,
                Value::Number(_) => Form::Number,
                Value::Null | Value::String(_) => Form::Text,
            };
            Some(Marker { key, form, is_compared, is_optional })
        };
        Self(keys.into_iter().filter_map(marker).collect())
    }

    pub fn find(&self, key: &FieldPath) -> Option<usize> {
        self.0.iter().position(|marker| marker.key == *key)
    }

    /// Puts the marks of `ids` into `given`. `all` is `given` with the chart's defaults.
    pub fn put(&self, ids: &[usize], all: &Value, given: &mut Value) {
        for &id in ids {
            let Marker { key, form, .. } = &self.0[id];
            let now = key.get(all).unwrap_or(&Value::Null);
            let is_version =
                ["tag", "version"].iter().any(|it| key.last_name().to_lowercase().contains(it));
            let (key, value) = match form {
                Form::Text if is_version => (key.clone(), format!("{VERSION}{}", mark(id)).into()),
                Form::Text => (key.clone(), mark(id).into()),
                Form::Number => (key.clone(), (FIRST_NUMBER + id).into()),
                Form::Entry => (key.child(&format!("zq{id}k")), mark(id).into()),
                Form::Word => (key.clone(), json!([mark(id)])),
                Form::Item => {
                    let like = items(now).first().filter(|first| first.is_object());
                    let mut item = like.cloned().unwrap_or(json!({}));
                    item["name"] = mark(id).into();
                    (key.clone(), json!([item]))
                }
            };
            key.set(given, Some(value));
        }
    }

    /// Changes the form of a marker that the chart refused. Returns false if none is left to try.
    pub fn try_next_form(&mut self, id: usize, all: &Value) -> bool {
        let Marker { key, form, .. } = &mut self.0[id];
        let now = key.get(all).unwrap_or(&Value::Null);
        *form = match *form {
            Form::Item if items(now).is_empty() => Form::Word,
            Form::Entry if now.is_null() => Form::Item,
            _ => return false,
        };
        true
    }

    /// Splits a text at its marks.
    pub fn pieces<'a>(&self, text: &'a str) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        let mut from = 0;
        let mut at = 0;
        while let Some(length) = text[at..].find(|c: char| c.is_ascii_digit()) {
            let start = at + length;
            at = text[start..]
                .find(|c: char| !c.is_ascii_digit())
                .map_or(text.len(), |it| start + it);
            let Ok(number) = text[start..at].parse::<usize>() else { continue };
            let before = &text[from..start];
            let after = &text[at..];
            let named = before
                .strip_suffix("zq")
                .or(before.strip_suffix("ZQ"))
                .filter(|_| number < self.0.len());
            let is_number = |id: &usize| self.0.get(*id).is_some_and(|it| it.form == Form::Number);
            let (mut before, piece) = match (named, after.chars().next()) {
                (Some(before), Some('v' | 'V')) => (before, Piece::Value(number)),
                (Some(before), Some('k' | 'K')) => (before, Piece::Key(number)),
                _ => match number.checked_sub(FIRST_NUMBER).filter(is_number) {
                    Some(id) => (before, Piece::Value(id)),
                    None => continue,
                },
            };
            if named.is_some() && after.starts_with(['v', 'V', 'k', 'K']) {
                at += 1;
            }
            before = before.strip_suffix(VERSION).unwrap_or(before);
            let [opening, closing] = PRINTED_ITEM;
            if let Some(outside) =
                before.strip_suffix(opening).filter(|_| text[at..].starts_with(closing))
            {
                before = outside;
                at += closing.len();
            }
            pieces.extend((!before.is_empty()).then_some(Piece::Literal(before)));
            pieces.push(piece);
            from = at;
        }
        pieces.extend((from < text.len()).then_some(Piece::Literal(&text[from..])));
        pieces
    }

    /// Returns every marker that appears anywhere in `value`.
    pub fn found_in(&self, value: &Value) -> Vec<usize> {
        let mut found = match value {
            Value::Number(number) => self.found_in_text(&number.to_string()),
            other => self.found_in_text(text(other)),
        };
        for (key, field) in entries(value) {
            found.extend(self.found_in_text(key));
            found.extend(self.found_in(field));
        }
        found.extend(items(value).iter().flat_map(|item| self.found_in(item)));
        found
    }

    pub fn found_in_text(&self, text: &str) -> Vec<usize> {
        self.pieces(text).iter().filter_map(Piece::marker).collect()
    }
}

impl Piece<'_> {
    pub fn marker(&self) -> Option<usize> {
        match self {
            Self::Literal(_) => None,
            Self::Value(id) | Self::Key(id) => Some(*id),
        }
    }
}

/// Whether a key that has no default can be set without turning a text or a list into a map.
fn can_be_added(key: &FieldPath, all: &Value) -> bool {
    let mut value = Some(all);
    for segment in &key.0 {
        if value.is_some_and(|value| !value.is_object() && !value.is_null()) {
            return false;
        }
        value = value.and_then(|value| segment.get(value));
    }
    value.is_none()
}
