//! The one YAML reader of this program. Its tree keeps each scalar's text and place.

mod de;
mod lookalikes;
mod parse;
mod scalar;

use std::sync::Arc;

use serde_json::Value;

use super::limits::Size;
use crate::error::{Error, Result, Source, Span};
use parse::Dialect;

pub use de::from_text;
pub(crate) use de::text_field;
pub use parse::{Duplicate, Parsed};

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// An unquoted scalar, whose type depends on who reads it.
    Plain(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// Makes a node for a computed value. Errors about it point at `span`.
    pub fn from_value(value: &Value, span: &Span) -> Self {
        let text = |text: &str| Self { span: span.clone(), kind: Kind::Text(text.to_owned()) };
        let kind = match value {
            Value::String(string) => return text(string),
            Value::Array(items) => {
                Kind::List(items.iter().map(|item| Self::from_value(item, span)).collect())
            }
            Value::Object(map) => Kind::Map(
                map.iter().map(|(key, value)| (text(key), Self::from_value(value, span))).collect(),
            ),
            scalar => Kind::Plain(scalar.to_string()),
        };
        Self { span: span.clone(), kind }
    }

    /// Returns a scalar as it was typed.
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Plain(text) | Kind::Text(text) => Some(text),
            Kind::List(_) | Kind::Map(_) => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Plain(text) if scalar::is_null(text))
    }

    pub fn entries(&self) -> &[(Self, Self)] {
        if let Kind::Map(entries) = &self.kind { entries } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Kind::List(items) = &self.kind { items } else { &[] }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.entries().iter().find(|(key, _)| key.text() == Some(name)).map(|(_, value)| value)
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        self.items().iter().chain(self.entries().iter().flat_map(|(key, value)| [key, value]))
    }

    pub fn size(&self) -> Size {
        Size::of_text(self.text().unwrap_or_default()) + self.children().map(Self::size).sum()
    }

    /// Returns the number of levels below this node.
    pub fn height(&self) -> usize {
        self.children().map(|child| child.height() + 1).max().unwrap_or(0)
    }

    /// Returns the value as kubectl and Helm read it: `on` is true and `0644` is 420.
    pub fn to_manifest_value(&self) -> Value {
        self.to_value(scalar::as_kubernetes, scalar::as_kubernetes_key)
    }

    /// Returns the value without losing anything: `1.20`, `no` and `012345678901` stay text.
    pub fn to_lossless_value(&self) -> Value {
        self.to_value(scalar::lossless, |text| scalar::printed(scalar::lossless(text)))
    }

    fn to_value(&self, resolve: fn(&str) -> Value, name: fn(&str) -> String) -> Value {
        match &self.kind {
            Kind::Plain(text) => resolve(text),
            Kind::Text(text) => text.as_str().into(),
            Kind::List(items) => items.iter().map(|item| item.to_value(resolve, name)).collect(),
            Kind::Map(entries) => entries
                .iter()
                .map(|(key, value)| match &key.kind {
                    Kind::Plain(text) => (name(text), value.to_value(resolve, name)),
                    _ => (
                        scalar::printed(key.to_value(resolve, name)),
                        value.to_value(resolve, name),
                    ),
                })
                .collect(),
        }
    }

    /// Rewrites every scalar, keys included.
    pub fn map_scalars(&self, rewrite: &impl Fn(&Self, &str) -> Result<Self>) -> Result<Self> {
        let kind = match &self.kind {
            Kind::Plain(text) | Kind::Text(text) => return rewrite(self, text),
            Kind::List(items) => {
                Kind::List(items.iter().map(|i| i.map_scalars(rewrite)).collect::<Result<_>>()?)
            }
            Kind::Map(entries) => Kind::Map(
                entries
                    .iter()
                    .map(|(key, value)| {
                        Ok((key.map_scalars(rewrite)?, value.map_scalars(rewrite)?))
                    })
                    .collect::<Result<_>>()?,
            ),
        };
        Ok(Self { span: self.span.clone(), kind })
    }
}

/// Parses one of this program's own formats: a plan, variables or a fleet.
pub fn parse(source: &Arc<Source>) -> Result<Parsed> {
    parse::parse(source, Dialect::Standard).and_then(lookalikes::refuse)
}

/// Parses a file that is written for kubectl or Helm: manifests or values.
pub fn parse_manifest(source: &Arc<Source>) -> Result<Parsed> {
    let parsed = parse::parse(source, Dialect::Kubernetes)?;
    lookalikes::refuse(parsed).and_then(lookalikes::refuse_tight_colons)
}

/// Parses text that a program wrote. As in kubectl and Helm, a repeated key's last value wins.
pub fn parse_generated(name: &str, text: &str) -> Result<Parsed> {
    parse::parse(&Source::unquotable(name, text), Dialect::Kubernetes)
}

/// Writes a value so that kubectl and Helm read the same value back.
pub fn to_string(value: &Value) -> Result<String> {
    // Folding long lines is legal, but makes saved objects hard to search and compare.
    let options =
        serde_saphyr::ser_options! { min_fold_chars: usize::MAX, folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options)
        .map_err(|cause| Error::new(format!("cannot write YAML: {cause}")))
}

/// Writes JSON that means the same when it is read as YAML, as the API server and Helm do. It
/// escapes the characters that they would fold as line breaks, or refuse.
pub fn to_json(value: &Value) -> String {
    let plain = value.to_string();
    if plain.bytes().all(|byte| byte < 0x7f) {
        return plain;
    }
    let mut json = String::new();
    for c in plain.chars() {
        match c {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => json += &format!("\\u{:04x}", u32::from(c)),
            c => json.push(c),
        }
    }
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_strings_survive_writing_and_reading() {
        let pieces = [
            "on", "y", "0644", "1e3", "1_000", "0x1F", "1.20", "~", "null", "<<", "=", " ", "\n",
            "\t", "\r", "#", ": ", "- ", "---", "'", "\"", "\\", "한글", "\u{85}", "\u{2028}",
            "\u{1b}", "{", "*", ".inf", ".nan", "0b", "-", ".", "_", "1",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text: String =
                (0..random.usize(0..5)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let value = serde_json::json!({ "a": [&text], &text: { "b": &text } });
            let written = to_string(&value).unwrap();
            let read = parse_generated("test", &written).unwrap().documents;
            assert_eq!(read[0].to_manifest_value(), value, "{written}");
        }
    }
}
