//! The values of sensitive variables, known to the whole process so that no output can miss them.
//!
//! Whatever reads one, from a plan, a journal or a backup, calls [`learn`]. Text is masked when it
//! is printed or sent, and earlier only if it is about to be cut or stored.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

pub const HIDDEN: &str = "(hidden)";

/// The shortest text that is hidden. Hiding less would garble ordinary words, and so give it away.
pub const SHORTEST: usize = 6;

const URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Each value with its spellings.
static KNOWN: RwLock<BTreeMap<String, BTreeSet<String>>> = RwLock::new(BTreeMap::new());

fn known() -> RwLockReadGuard<'static, BTreeMap<String, BTreeSet<String>>> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner)
}

pub fn learn(value: &str) {
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    known.entry(value.to_owned()).or_insert_with(|| spellings(value));
}

pub fn is_in_use() -> bool {
    !known().is_empty()
}

/// Returns the length of the longest text that is hidden.
pub fn longest_hidden() -> usize {
    known().values().flatten().map(String::len).max().unwrap_or(0)
}

/// Returns the sensitive values that `data` holds, in any encoding.
pub fn found_in(data: &impl Serialize) -> Vec<String> {
    let known = known();
    if known.is_empty() {
        return Vec::new();
    }
    let text = json!(data).to_string();
    let is_there = |spelling: &String| text.contains(&escaped(spelling));
    let found = known.iter().filter(|(_, spellings)| spellings.iter().any(is_there));
    found.map(|(value, _)| value.clone()).collect()
}

pub fn reveals(data: &impl Serialize) -> bool {
    !found_in(data).is_empty()
}

pub fn hide(text: &str) -> Cow<'_, str> {
    let known = known();
    let matches = known.values().flatten().flat_map(|spelling| text.match_indices(spelling));
    let mut spans: Vec<_> = matches.map(|(at, found)| (at, at + found.len())).collect();
    if spans.is_empty() {
        return text.into();
    }
    // Values may overlap, so hiding one after another could leave a part of the second.
    spans.sort_unstable();
    let mut shown = String::new();
    let mut done = 0;
    for (start, end) in spans {
        if start >= done {
            shown.extend([&text[done..start], HIDDEN]);
        }
        done = done.max(end);
    }
    (shown + &text[done..]).into()
}

/// Returns `data` as JSON with its sensitive values hidden. The names of its fields stay.
pub fn json(data: &impl Serialize) -> Value {
    fn hide_in(value: &mut Value) {
        match value {
            Value::String(text) => *text = hide(text).into_owned(),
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

/// Returns each form in which this program, the API server, Helm or a shell may write a value.
/// Output comes line by line, so each line of the value counts by itself too.
fn spellings(value: &str) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for text in value.lines().map(str::trim).chain([value]).filter(|text| text.len() >= SHORTEST) {
        let once = escaped(text);
        let by_go = once.replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026");
        let ascii = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x80) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        all.insert(once.encode_utf16().map(ascii).collect());
        all.extend([escaped(&once), escaped(&by_go), once, by_go, text.to_owned()]);
        all.extend([r"'\''", "''"].map(|quote| text.replace('\'', quote)));
        all.insert(text.replace('\'', r"'\''").replace('!', r"'\!'"));
        let in_url = utf8_percent_encode(text, URL).to_string();
        all.extend([in_url.replace("%2F", "/"), in_url.replace("%20", "+"), in_url]);
    }
    let encoded = BASE64_STANDARD.encode(value);
    let wrapped = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy);
    all.extend(
        wrapped.map(Cow::into_owned).chain((0..3).map(|offset| within_base64(value, offset))),
    );
    all.insert(encoded);
    all.retain(|spelling| spelling.len() >= SHORTEST);
    all
}

/// Returns `text` as a JSON string, without the quotes.
fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Returns the base64 characters that depend on `value` alone, when `offset` bytes come before it.
fn within_base64(value: &str, offset: usize) -> String {
    let encoded = BASE64_STANDARD.encode(" ".repeat(offset) + value);
    let own = (offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6;
    encoded.get(own).unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_however_it_is_quoted() {
        let value = "it's \"<q7>\" \\ é/1";
        learn(value);
        let once = json!(value).to_string();
        assert_eq!(hide(&format!("a {value} b")), "a (hidden) b");
        assert_eq!(hide(&once), r#""(hidden)""#);
        assert_eq!(hide(&json!(once).to_string()), r#""\"(hidden)\"""#);
        assert_eq!(hide(r#"it's \"\u003cq7\u003e\" \\ é/1"#), HIDDEN);
        assert_eq!(hide(&crate::support::text::shell_word(value)), "'(hidden)'");
        learn("q4 isn't! shown");
        assert_eq!(hide(&crate::support::text::shell_word("q4 isn't! shown")), "'(hidden)'");
        assert_eq!(hide("it%27s%20%22%3Cq7%3E%22%20%5C%20%C3%A9%2F1"), HIDDEN);
        assert_eq!(hide("it%27s%20%22%3Cq7%3E%22%20%5C%20%C3%A9/1"), HIDDEN);
        assert_eq!(hide("it%27s+%22%3Cq7%3E%22+%5C+%C3%A9%2F1"), HIDDEN);
        assert_eq!(hide(r#"it's \"<q7>\" \\ \u00e9/1"#), HIDDEN);
        assert_eq!(found_in(&json!({"a": [once]})), [value]);
        assert!(!reveals(&"it's"));
    }

    #[test]
    fn a_value_is_found_at_any_place_in_base64() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |lengths: std::ops::Range<usize>| -> String {
            (0..random.usize(lengths)).map(|_| random.alphanumeric()).collect()
        };
        for _ in 0..200 {
            let (value, before, after) = (word(SHORTEST..120), word(0..9), word(0..9));
            let encoded = BASE64_STANDARD.encode(format!("{before}{value}{after}"));
            assert!(spellings(&value).iter().any(|spelling| encoded.contains(spelling)), "{value}");
        }
    }

    #[test]
    fn no_part_is_left_of_values_that_overlap_or_have_lines() {
        ["q8-first-shared", "shared-q8-last", "q9-line-one\n  q9-line-two\n"]
            .into_iter()
            .for_each(learn);
        assert_eq!(hide("<q8-first-shared-q8-last>"), "<(hidden)>");
        assert_eq!(hide("> q9-line-two"), "> (hidden)");
    }

    #[test]
    fn a_number_is_hidden_only_whole() {
        learn("90817263");
        assert_eq!(json(&json!([90817263, 0.90817263])), json!([HIDDEN, 0.90817263]));
    }
}
