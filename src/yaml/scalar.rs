//! What an unquoted scalar means.

use serde_json::{Number, Value};

pub fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// The YAML 1.1 reading of kubectl and Helm.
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

/// A boolean or number only if printing it gives the same text again.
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
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    integer(&text).or_else(|| {
        let numeric = text.chars().all(|c| c.is_ascii_digit() || "+-.e".contains(c));
        let float: f64 = text.parse().ok().filter(|_| numeric)?;
        // Go prints a whole float without its fraction, so the server reads an integer.
        if float.fract() == 0.0 && float.abs() < 9e15 {
            Some((float as i64).into())
        } else {
            Number::from_f64(float)
        }
    })
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, unsigned.strip_prefix(prefix)?)))
        .filter(|(_, digits)| !digits.is_empty())
        .unwrap_or((10, unsigned));
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') {
        i64::try_from(-i128::from(magnitude)).ok().map(Number::from)
    } else {
        Some(magnitude.into())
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
