//! What an unquoted scalar means.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Number, Value};

use super::Kind;

pub fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// Reads a scalar as YAML 1.1, as kubectl and Helm do.
pub fn as_kubernetes(text: &str) -> Value {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        _ if is_null(text) => Value::Null,
        _ => go_number(text).map_or_else(|| text.into(), Value::Number),
    }
}

/// Reads a key as kubectl does. It is always text in the end: `on` is `true` and `1.10` is `1.1`.
pub fn as_kubernetes_key(text: &str) -> String {
    match (go_integer(text), go_float(text)) {
        (None, Some(float)) => go_short_form(float as f32),
        _ if is_not_finite(text) => text.trim_start_matches('+').to_lowercase(),
        _ => printed(as_kubernetes(text)),
    }
}

pub fn printed(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

/// Whether this is infinity or not-a-number, which JSON cannot hold.
pub fn is_not_finite(text: &str) -> bool {
    matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF")
        || matches!(text, ".nan" | ".NaN" | ".NAN")
}

/// What `!!` stands for.
pub const CORE_TAGS: &str = "tag:yaml.org,2002:";

/// Reads a scalar that has a tag, such as `!!int "3"`. Returns `None` if it does not fit the tag.
pub fn tagged(tag: &str, text: String) -> Option<Kind> {
    let fits = match tag.strip_prefix(CORE_TAGS) {
        Some("null") => is_null(&text),
        Some("bool") => as_kubernetes(&text).is_boolean(),
        Some("int") => go_integer(&text).is_some(),
        Some("float") => go_number(&text).is_some(),
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.replace('\n', "")).ok()?;
            return String::from_utf8(bytes).ok().map(Kind::Text);
        }
        _ => return Some(Kind::Text(text)),
    };
    fits.then_some(Kind::Plain(text))
}

/// Reads a scalar as a boolean or a number only if printing that gives the same text again.
pub fn lossless(text: &str) -> Value {
    match text {
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ if is_null(text) => Value::Null,
        _ => go_number(text)
            .filter(|number| number.to_string() == text)
            .map_or_else(|| text.into(), Value::Number),
    }
}

fn go_number(text: &str) -> Option<Number> {
    go_integer(text).or_else(|| {
        let float = go_float(text)?;
        // Go prints a whole float without its fraction, so the server reads an integer.
        float.to_string().parse::<i64>().ok().map(Number::from).or_else(|| Number::from_f64(float))
    })
}

fn go_integer(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    // Only binary numbers may have their sign after the prefix.
    if let Some(number) = text.strip_prefix("0b").and_then(|bits| i64::from_str_radix(bits, 2).ok())
    {
        return Some(number.into());
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text).to_ascii_lowercase();
    let (radix, digits) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, unsigned.strip_prefix(prefix)?)))
        .filter(|(_, digits)| !digits.is_empty())
        .unwrap_or((10, &unsigned));
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') {
        i64::try_from(-i128::from(magnitude)).ok().map(Number::from)
    } else {
        Some(magnitude.into())
    }
}

fn go_float(text: &str) -> Option<f64> {
    let is_digit = |c: char| c.is_ascii_digit();
    let is_numeric = text.chars().all(|c| is_digit(c) || "+-.eE_".contains(c));
    // After a leading point, an underscore has to stand between two digits.
    let is_between_digits = |(at, _): (usize, &str)| {
        text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit)
    };
    let begins_well = match text.chars().next()? {
        '.' => text.match_indices('_').all(is_between_digits),
        first => first != '_',
    };
    let float = (is_numeric && begins_well).then(|| text.replace('_', "").parse().ok())?;
    float.filter(|float: &f64| float.is_finite())
}

/// Formats a number as Go's `%g` does.
fn go_short_form(float: f32) -> String {
    let scientific = format!("{float:e}");
    match scientific.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>())) {
        Some((digits, Ok(power))) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        Some(_) => float.to_string(),
        None => scientific.replace("inf", ".inf"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_two_readings() {
        for (text, kubernetes, kept) in [
            ("on", json!(true), json!("on")),
            ("true", json!(true), json!(true)),
            ("0644", json!(420), json!("0644")),
            ("012345678901", json!(12_345_678_901_u64), json!("012345678901")),
            ("1.20", json!(1.2), json!("1.20")),
            ("1.0", json!(1), json!("1.0")),
            ("1.5", json!(1.5), json!(1.5)),
            ("1e3", json!(1000), json!("1e3")),
            ("1_000", json!(1000), json!("1_000")),
            ("-3", json!(-3), json!(-3)),
            ("0", json!(0), json!(0)),
            ("1.2.3", json!("1.2.3"), json!("1.2.3")),
            ("-inf", json!("-inf"), json!("-inf")),
            ("100m", json!("100m"), json!("100m")),
        ] {
            assert_eq!((as_kubernetes(text), lossless(text)), (kubernetes, kept), "{text}");
        }
    }
}
