//! JSON that is fit to be shown: sensitive values are hidden, and nothing steers a terminal.

use serde::Serialize;

use crate::mask;
use crate::text::steers;

pub fn document(data: &impl Serialize) -> String {
    harmless(&format!("{:#}\n", mask::json(data)))
}

pub fn line(data: &impl Serialize) -> String {
    harmless(&format!("{}\n", mask::json(data)))
}

/// JSON itself escapes only the controls below U+0020.
fn harmless(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if steers(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
