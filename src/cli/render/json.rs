//! JSON that is safe to print: sensitive values are hidden, and control characters are escaped.

use serde::Serialize;

use crate::support::secrets::mask;
use crate::support::text::is_unsafe_to_print;

pub fn document(data: &impl Serialize) -> String {
    escape_controls(&format!("{:#}\n", mask::json(data)))
}

pub fn line(data: &impl Serialize) -> String {
    escape_controls(&format!("{}\n", mask::json(data)))
}

/// Escapes the control characters that JSON leaves as they are. It escapes only those below U+0020.
fn escape_controls(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unsafe_to_print(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
