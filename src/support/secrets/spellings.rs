//! The forms that a secret takes on its way through other programs.

use std::borrow::Cow;
use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::mask::SHORTEST;

const URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Returns each form in which this program, the API server, Helm or a shell may write a value.
/// Output comes line by line, so each of `lines` counts by itself too.
pub fn spellings<'a>(value: &'a str, lines: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for text in lines.chain([value]).filter(|text| text.len() >= SHORTEST) {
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
