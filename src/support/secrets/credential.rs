//! Walks a JSON value, and replaces each secret in it. Masking, learning and encrypting all do that.

use serde_json::{Map, Value};

use super::known::Known;
use super::names::{decoded, is_credential, is_secret_group, is_secret_member};
use super::patterns::{self, Spans, Style};

/// A secret, and where it was.
pub struct Found<'a> {
    pub name: &'a str,
    pub text: &'a str,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// Its name or its form gave it away.
    Anywhere,
    /// It is in a Secret's `data`, in base64.
    Data,
    StringData,
}

pub struct Rewriter<'a> {
    /// The secrets to look for, besides those that can be recognised.
    pub known: Option<&'a Known>,
    pub replacement: &'a mut dyn FnMut(Found<'_>) -> String,
}

/// Each method returns `None` if there is nothing to replace, so that nothing is copied in vain.
impl Rewriter<'_> {
    /// `name` is that of the key, the flag or the variable that has this value.
    pub fn value(&mut self, name: &str, value: &Value) -> Option<Value> {
        match value {
            Value::Object(fields) => self.fields(name, fields).map(Value::from),
            Value::Array(items) => self.items(name, items).map(Value::from),
            Value::String(text) => self.string(name, text).map(Value::from),
            Value::Number(number) => {
                let text = &number.to_string();
                let mut known = self.known.into_iter().flat_map(|known| known.find(text));
                let is_known = known.any(|(span, _)| span.len() == text.len());
                (is_known || is_credential(name, text)).then(|| self.whole(name, text).into())
            }
            Value::Bool(_) | Value::Null => None,
        }
    }

    fn fields(&mut self, name: &str, fields: &Map<String, Value>) -> Option<Map<String, Value>> {
        let is_secret = fields.get("kind").is_some_and(|kind| kind == "Secret");
        let variable = fields.get("name").and_then(Value::as_str).unwrap_or(name);
        let is_group = is_secret_group(name);
        let mut copy = None;
        for (key, field) in fields {
            let new = match (key.as_str(), field) {
                // A schema only describes secrets, and the names of owned fields are not values.
                ("openAPIV3Schema", _) => continue,
                ("managedFields", _) if self.known.is_none_or(Known::is_empty) => continue,
                ("data", Value::Object(data)) if is_secret => self.data(data, Place::Data),
                ("stringData", Value::Object(data)) => self.data(data, Place::StringData),
                ("binaryData", Value::Object(files)) => self.files(files),
                (_, Value::String(text)) if is_group && is_secret_member(key, text) => {
                    Some(self.whole(key, text).into())
                }
                ("value", _) => self.value(variable, field),
                _ => self.value(key, field),
            };
            let new_key = self.spans("", key, Spans::new());
            if new.is_some() || new_key.is_some() {
                let copy = copy.get_or_insert_with(|| fields.clone());
                copy.remove(key);
                copy.insert(new_key.unwrap_or(key.clone()), new.unwrap_or_else(|| field.clone()));
            }
        }
        copy
    }

    fn data(&mut self, data: &Map<String, Value>, place: Place) -> Option<Value> {
        let mut replace = |name: &String, value: &Value| match value {
            Value::Null => Value::Null,
            Value::String(text) => (self.replacement)(Found { name, text, place }).into(),
            other => (self.replacement)(Found { name, text: &other.to_string(), place }).into(),
        };
        let replaced = data.iter().map(|(name, value)| (name.clone(), replace(name, value)));
        (!data.is_empty()).then(|| replaced.collect())
    }

    /// Replaces each file, given in base64, that holds a secret.
    fn files(&mut self, files: &Map<String, Value>) -> Option<Value> {
        let mut copy = None;
        for (name, file) in files {
            let Some(encoded) = file.as_str() else { continue };
            let new = match decoded(encoded).and_then(|text| self.string(name, &text)) {
                Some(_) => Some(self.whole(name, encoded)),
                None => self.string(name, encoded),
            };
            if let Some(new) = new {
                copy.get_or_insert_with(|| files.clone())[name] = new.into();
            }
        }
        copy.map(Value::from)
    }

    /// Reads a list as a command line too, in which a flag names the word after it.
    fn items(&mut self, name: &str, items: &[Value]) -> Option<Vec<Value>> {
        let mut copy = None;
        let mut flag = None;
        for (at, item) in items.iter().enumerate() {
            let word =
                item.as_str().filter(|word| word.starts_with('-') && !word.starts_with("---"));
            let new = match (word.map(|word| (word, word.split_once('='))), item) {
                (Some((_, Some((flag, value)))), _) if is_credential(flag, value) => {
                    Some(format!("{flag}={}", self.whole(flag, value)).into())
                }
                (Some(_), _) | (_, Value::Object(_)) => self.value("", item),
                (None, Value::String(login)) if matches!(flag, Some("-u" | "--user")) => {
                    let spans = patterns::spans(&format!("-u {login}"), Style::Content).into_iter();
                    let spans = spans.map(|span| span.start.saturating_sub(3)..span.end - 3);
                    self.spans("", login, spans.collect()).map(Value::from)
                }
                (None, _) => self.value(flag.unwrap_or(name), item),
            };
            flag = word.filter(|word| !word.contains('='));
            if let Some(new) = new {
                copy.get_or_insert_with(|| items.to_vec())[at] = new;
            }
        }
        copy
    }

    fn string(&mut self, name: &str, text: &str) -> Option<String> {
        if is_credential(name, text) {
            return Some(self.whole(name, text));
        }
        // kubectl's copy of an object is JSON, in which a file's lines are all on one.
        if text.trim_start().starts_with(['{', '['])
            && let Ok(parsed) = serde_json::from_str::<Value>(text)
            && let Some(new) = self.value("", &parsed)
        {
            let is_indented = text.trim().contains('\n');
            return Some(if is_indented { format!("{new:#}\n") } else { new.to_string() });
        }
        let mut spans = patterns::spans(text, Style::Content);
        spans.extend(patterns::tags(text));
        self.spans(name, text, spans)
    }

    fn whole(&mut self, name: &str, text: &str) -> String {
        (self.replacement)(Found { name, text, place: Place::Anywhere })
    }

    /// Replaces these parts of a text, and the known secrets in it.
    pub fn spans(&mut self, name: &str, text: &str, mut spans: Spans) -> Option<String> {
        spans.extend(self.known.iter().flat_map(|known| known.find(text)).map(|(span, _)| span));
        spans.retain(|span| !span.is_empty() && text.get(span.clone()).is_some());
        // Secrets may overlap, so replacing one after another could leave a part of the second.
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        let end = spans.last()?.end;

        let mut new = String::new();
        let mut done = 0;
        for span in spans {
            new += &text[done..span.start];
            new += &self.whole(name, &text[span.clone()]);
            done = span.end;
        }
        Some(new + &text[end..])
    }
}
