//! Finds the secrets in the lines that a YAML key announces.

use std::ops::Range;

use super::names::{decoded, is_credential, is_secret_group, is_secret_member, is_secret_name};

#[derive(Clone, Copy)]
pub struct Block {
    /// The indentation of its key.
    indent: usize,
    pub holds: Holds,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    /// Every line is secret.
    Text,
    /// It is the `data` of an object whose kind comes later, as kubectl prints it.
    Data,
    /// Its key sounds secret, which may go for plain values under it, and for those with a key.
    Values { plain: bool, members: bool },
}

impl Block {
    /// Returns the block that this line opens. The flags say whether the object is a Secret, and
    /// whether the latest `name:` was a secret's.
    pub fn opened_by(line: &str, is_in_secret: bool, is_named: bool) -> Option<Self> {
        let entry = line.trim_start_matches([' ', '-']);
        let (name, rest) = entry.split_once(':')?;
        let holds = match (name, rest.trim()) {
            ("stringData", "") => Holds::Text,
            ("data", "") if is_in_secret => Holds::Text,
            ("data", "") | ("\"data\"", "{") => Holds::Data,
            (_, "") if !name.contains(' ') && (is_secret_name(name) || is_secret_group(name)) => {
                Holds::Values { plain: is_secret_name(name), members: is_secret_group(name) }
            }
            (_, "|" | "|-" | "|+" | ">" | ">-" | ">+")
                if is_secret_name(name) || (name == "value" && is_named) =>
            {
                Holds::Text
            }
            _ => return None,
        };
        Some(Self { indent: line.len() - entry.len(), holds })
    }

    /// Whether this line is still a part of it. What is nested deeper is judged by its own name.
    pub fn has(self, line: &str) -> bool {
        let indent = line.len() - line.trim_start().len();
        match self.holds {
            Holds::Text | Holds::Data => indent > self.indent,
            Holds::Values { .. } => {
                let is_item = indent == self.indent && line[indent..].starts_with("- ");
                (indent > self.indent || is_item) && !line.ends_with(':')
            }
        }
    }

    pub fn secret_in(self, line: &str) -> Option<Range<usize>> {
        let entry = line.trim_start();
        let (name, value) = match entry.split_once(": ") {
            Some((name, value)) => (Some(name), value),
            None => (None, entry.trim_start_matches("- ")),
        };
        let bare = value.trim_matches(['"', '\'', ',']);
        let is_secret = match (self.holds, name) {
            (_, Some(_)) if is_placeholder(bare) => false,
            (Holds::Text, _) => return Some(line.len() - entry.len()..line.len()),
            _ if entry.starts_with('#') || value.starts_with(['|', '>']) => false,
            (Holds::Data, name) => name.is_some() && is_base64(bare),
            (Holds::Values { members, .. }, Some(name)) => members && is_secret_member(name, bare),
            (Holds::Values { plain, .. }, None) => plain && is_credential("password", bare),
        };
        is_secret.then(|| line.len() - value.len()..line.len())
    }
}

/// Whether a value is nothing but a template's expression, or words such as `<your key>`.
fn is_placeholder(value: &str) -> bool {
    let between = |start, end| value.strip_prefix(start)?.strip_suffix(end);
    let is_words =
        |text: &str| text.contains(' ') && text.chars().all(|c| c.is_alphanumeric() || c == ' ');
    between("<", ">").is_some_and(is_words)
        || between("{{", "}}").is_some_and(|it| !it.contains("}}"))
}

/// Whether a value is base64 beyond doubt. A short word may be that by chance, but not of a text.
fn is_base64(value: &str) -> bool {
    let is_encoded = value.len().is_multiple_of(4)
        && value.bytes().all(|it| it.is_ascii_alphanumeric() || b"+/=".contains(&it));
    let is_mixed = value.contains(char::is_uppercase) && value.contains(char::is_numeric);
    is_encoded
        && !value.is_empty()
        && (value.ends_with('=') || (value.len() >= 24 && is_mixed) || decoded(value).is_some())
}
