//! YAML, read once for everything: a tree that keeps each scalar's text and place.

mod de;
mod parse;
mod scalar;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::error::{Error, IoContext, Result, Source, Span};

pub use de::from_text;
pub(crate) use de::text_field;
pub use parse::{Duplicate, Parsed, parse};

const MAX_FILE_BYTES: u64 = 64 << 20;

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
    /// A node for a computed value, blamed on the text at `span`.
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

    /// A scalar as it was typed.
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

    /// What kubectl and Helm take this to mean: `on` is true and `0644` is 420.
    pub fn to_manifest_value(&self) -> Value {
        self.to_value(scalar::as_kubernetes)
    }

    /// A reading that loses nothing: `1.20`, `no` and `012345678901` stay text.
    pub fn to_lossless_value(&self) -> Value {
        self.to_value(scalar::lossless)
    }

    fn to_value(&self, resolve: fn(&str) -> Value) -> Value {
        match &self.kind {
            Kind::Plain(text) => resolve(text),
            Kind::Text(text) => text.as_str().into(),
            Kind::List(items) => items.iter().map(|item| item.to_value(resolve)).collect(),
            Kind::Map(entries) => entries
                .iter()
                .map(|(key, value)| match key.to_value(resolve) {
                    Value::String(key) => (key, value.to_value(resolve)),
                    key => (key.to_string(), value.to_value(resolve)),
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

/// Reads a text file in any of the encodings that editors and PowerShell save.
pub fn read(path: &Path, quotable: bool) -> Result<Arc<Source>> {
    use std::io::Read;

    let name = path.display().to_string();
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .doing("read", path)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::new(format!("{name} is larger than 64 MiB")).hint("split the file"));
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let units: Vec<_> = pairs.iter().map(|pair| unit(*pair)).collect();
        String::from_utf16(&units).ok().filter(|_| odd.is_empty())
    };
    let text = match bytes.as_slice() {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    let text = text.filter(|text| !text.contains('\0')).ok_or_else(|| {
        Error::new(format!("{name} is not UTF-8 or UTF-16 text")).hint("save it as UTF-8")
    })?;
    Ok(Arc::new(Source { name, text: text.replace("\r\n", "\n"), quotable }))
}

/// Parses text that a program wrote. As in kubectl and Helm, a repeated key's last value wins.
pub fn parse_generated(name: &str, text: &str) -> Result<Parsed> {
    parse(&Arc::new(Source { name: name.to_owned(), text: text.to_owned(), quotable: false }))
}

/// Writes a value so that kubectl and Helm read the same value back.
pub fn to_string(value: &Value) -> Result<String> {
    // Folding long lines is legal, but makes saved objects hard to search and compare.
    let options =
        serde_saphyr::ser_options! { min_fold_chars: usize::MAX, folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options)
        .map_err(|cause| Error::new(format!("cannot write YAML: {cause}")))
}

/// JSON that means the same when it is read as YAML, as the API server and Helm do. Left raw,
/// these characters would be folded as line breaks, or refused.
pub fn to_json(value: &Value) -> String {
    let mut json = String::new();
    for c in value.to_string().chars() {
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
            "\u{1b}", "{", "*",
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
