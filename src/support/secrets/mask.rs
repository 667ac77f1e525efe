//! The one place that decides what is hidden, for every output.
//!
//! A secret is recognised by its name or its form, or because it is known. Whatever reads a plan,
//! a Secret or an object that is to be written calls [`learn_from`]. Text is masked when it is
//! printed or sent, and earlier only if it is about to be cut or stored.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};

use super::credential::{Found, Place, Rewriter};
pub use super::known::Origin;
use super::known::{self, is_word};
use super::names::{is_secret_name, sounds_secret};
use super::patterns::{self, Scanner, Spans, Style, TAG};

pub const HIDDEN: &str = "(hidden)";
/// Stands for a secret that the other side of a diff does not have.
const HIDDEN_NEW: &str = "(hidden:new)";
/// The shortest text that is looked for. Hiding less would garble other words, and so give it away.
pub const SHORTEST: usize = 6;

static IS_SHOWN: AtomicBool = AtomicBool::new(false);

/// Lets secrets through to the terminal. Files, JSON and notices stay masked.
pub fn show_on_terminal() {
    IS_SHOWN.store(true, Ordering::Relaxed);
}

pub fn is_shown_on_terminal() -> bool {
    IS_SHOWN.load(Ordering::Relaxed)
}

pub fn learn(value: &str, origin: Origin) {
    if value.trim().len() >= SHORTEST || origin == Origin::Variable {
        known::write().add(value, origin);
    }
}

/// Learns the secrets in an object, a Secret or any other value of this name.
pub fn learn_from(name: &str, value: &Value) {
    // Helm's record is a whole release, packed, and no program prints it as it is.
    if value["type"] == "helm.sh/release.v1" {
        return;
    }
    let replacement = &mut |Found { name, text, place }: Found<'_>| {
        let decoded = BASE64_STANDARD.decode(text).ok().filter(|_| place == Place::Data);
        let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
        let text = decoded.as_deref().unwrap_or(text);
        let is_in_secret = place != Place::Anywhere;
        // A Secret's `username: postgres` or `ENV: production` would hide that word everywhere.
        if !is_public(name, text)
            && (!is_word(text.trim()) || (is_in_secret && is_secret_name(name)))
        {
            learn(text.trim_end_matches(['\r', '\n']), Origin::Seen);
        }
        if is_in_secret {
            learn_from("", &text.into());
        }
        String::new()
    };
    Rewriter { known: None, replacement }.value(name, value);
}

/// Whether a value is one that Secrets hold beside their secrets, and that readers need elsewhere.
fn is_public(name: &str, text: &str) -> bool {
    let is_named = |word| name.to_lowercase().contains(word) && !is_secret_name(name);
    (text.starts_with("-----BEGIN CERTIFICATE") && !text.contains("PRIVATE"))
        || (is_named("region") && text.len() < 20)
        || (is_named("account") && text.len() == 12 && text.parse::<u64>().is_ok())
}

/// Notes the name of a cluster, a step or an object, which stays readable though a Secret holds it.
pub fn learn_name(name: &str) {
    known::write().add_name(name);
}

/// Returns the known secrets of one origin that `data` holds, in any encoding.
pub fn found_in(data: &impl Serialize, origin: Origin) -> Vec<String> {
    fn search(value: &Value, take: &mut impl FnMut(&str)) {
        match value {
            Value::String(text) => take(text),
            Value::Array(items) => items.iter().for_each(|item| search(item, take)),
            Value::Object(fields) => fields.iter().for_each(|(key, field)| {
                take(key);
                search(field, take);
            }),
            scalar => take(&scalar.to_string()),
        }
    }
    if known::read().is_empty() {
        return Vec::new();
    }
    let data = json!(data);
    let known = known::read();
    let mut found = BTreeSet::new();
    search(&data, &mut |text| {
        let secrets = known.find(text).into_iter().filter(|(_, secret)| secret.origin == origin);
        found.extend(secrets.map(|(_, secret)| secret.value.to_string()));
    });
    found.into_iter().collect()
}

/// Whether `data` holds the value of a sensitive variable.
pub fn holds_variable(data: &impl Serialize) -> bool {
    !found_in(data, Origin::Variable).is_empty()
}

/// Whether a value of this name holds anything that is hidden.
pub fn holds_secret(name: &str, value: &Value) -> bool {
    rewrite(name, value, |_| String::new()).is_some()
}

/// Whether a `--var` must be kept out of a command line. A doubt is enough, as that costs little.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    sounds_secret(name) || holds_secret(name, &value.into())
}

/// Returns a value of this name with its secrets hidden, and the rest of it left to be read.
pub fn value(name: &str, value: &Value) -> Value {
    rewrite(name, value, |_| HIDDEN.to_owned()).unwrap_or_else(|| value.clone())
}

/// Masks the versions of one value, oldest first, so that a diff still shows which secret is new.
pub fn versions<const N: usize>(name: &str, versions: [Option<&Value>; N]) -> [Option<Value>; N] {
    let mut earlier: Option<HashSet<String>> = None;
    versions.map(|version| {
        let version = version?;
        let mut own = HashSet::new();
        let masked = rewrite(name, version, |secret| {
            let is_new = earlier.as_ref().is_some_and(|earlier| !earlier.contains(secret));
            own.insert(secret.to_owned());
            if is_new { HIDDEN_NEW } else { HIDDEN }.to_owned()
        });
        earlier = Some(own);
        Some(masked.unwrap_or_else(|| version.clone()))
    })
}

/// Whether masking has left nothing of a value.
pub fn is_hidden(value: &Value) -> bool {
    value == HIDDEN || value == HIDDEN_NEW
}

/// Replaces each secret by a stand-in with a tag, or returns `None` if there is none. Equal secrets
/// get equal tags, so a reader who has only the stand-ins still sees which have changed.
pub fn tagged(value: &Value, tag: impl Fn(&str) -> String) -> Option<Value> {
    rewrite("", value, |secret| stand_in(&tag(secret)))
}

pub fn stand_in(tag: &str) -> String {
    format!("(hidden:{tag:.TAG$})")
}

fn rewrite(name: &str, value: &Value, mut with: impl FnMut(&str) -> String) -> Option<Value> {
    let replacement = &mut |found: Found<'_>| with(found.text);
    Rewriter { known: Some(&known::read()), replacement }.value(name, value)
}

/// Masks one of this program's own messages, which may quote those of others.
pub fn hide(text: &str) -> Cow<'_, str> {
    hide_spans(text, patterns::spans(text, Style::Message))
}

/// Masks a file, or what a program has printed.
pub fn hide_content(text: &str) -> Cow<'_, str> {
    hide_spans(text, patterns::spans(text, Style::Content))
}

pub fn for_terminal(text: &str) -> Cow<'_, str> {
    if is_shown_on_terminal() { text.into() } else { hide(text) }
}

fn hide_spans(text: &str, spans: Spans) -> Cow<'_, str> {
    let replacement = &mut |_: Found<'_>| HIDDEN.to_owned();
    let hidden = Rewriter { known: Some(&known::read()), replacement }.spans("", text, spans);
    hidden.map_or(text.into(), Cow::from)
}

/// Returns `data` as JSON with each of its texts masked as a message. The names of its fields stay.
pub fn json(data: &impl Serialize) -> Value {
    fn hide_in(value: &mut Value) {
        match value {
            Value::String(text) if let Cow::Owned(hidden) = hide(text) => *text = hidden,
            Value::Number(number) if hide(&number.to_string()) == HIDDEN => *value = HIDDEN.into(),
            Value::Array(items) => items.iter_mut().for_each(hide_in),
            Value::Object(fields) => fields.values_mut().for_each(hide_in),
            _ => {}
        }
    }
    let mut value = json!(data);
    hide_in(&mut value);
    value
}

/// Masks a program's output as it comes.
pub struct Stream {
    scanner: Scanner,
    /// The end of a line that is not over yet, and the secrets that reach into it.
    held: (String, Spans),
}

/// A part of a program's output.
pub struct Piece {
    pub raw: String,
    pub shown: String,
}

impl Stream {
    pub fn new() -> Self {
        Self { scanner: Scanner::new(Style::Content), held: Default::default() }
    }

    /// Takes a line, or with `is_cut` a part of one, whose end is held back until the rest is known.
    pub fn push(&mut self, text: &str, is_cut: bool) -> Piece {
        const HELD: usize = 4096;
        let (mut raw, mut spans) = std::mem::take(&mut self.held);
        raw += text;
        spans.extend(self.scanner.line(&raw));
        spans.extend(known::read().find(&raw).into_iter().map(|(span, _)| span));
        let held = if is_cut { known::read().longest.max(HELD) } else { 0 };
        let cut = raw.floor_char_boundary(raw.len().saturating_sub(held));
        let later = spans.iter().filter(|span| span.end > cut);
        let later = later.map(|span| span.start.saturating_sub(cut)..span.end - cut).collect();
        self.held = (raw.split_off(cut), later);
        let spans = spans.into_iter().map(|span| span.start..span.end.min(cut)).collect();
        Piece { shown: hide_spans(&raw, spans).into_owned(), raw }
    }
}

#[cfg(test)]
mod tests;
