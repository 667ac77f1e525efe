//! JSON that is fit to be shown: sensitive values are hidden, and nothing steers a terminal.

use serde::Serialize;

use crate::support::secrets::mask;
use crate::support::text::steers;

pub fn document(data: &impl Serialize) -> String {
    into_warning(&format!("{:#}\n", mask::json(data)))
}

pub fn line(data: &impl Serialize) -> String {
    into_warning(&format!("{}\n", mask::json(data)))
}

/// JSON itself escapes only the controls below U+0020.
fn into_warning(json: &str) -> String {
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
