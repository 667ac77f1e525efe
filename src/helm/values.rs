//! Helm values as a tree of keys.

use std::collections::HashSet;

use serde_json::Value;

use crate::object::{FieldPath, Segment};

/// As Helm merges its values files: maps merge, anything else replaces, and null is kept.
pub fn merge(base: &mut Value, layer: Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            for (key, value) in layer {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, layer) => *base = layer,
    }
}

/// Every key with its value, parents before their children. A list is one value.
pub fn keys(values: &Value) -> Vec<(FieldPath, &Value)> {
    let mut found = vec![(FieldPath::default(), values)];
    let mut next = 0;
    while let Some((path, value)) = found.get(next).cloned() {
        let children = value.as_object().into_iter().flatten();
        found.extend(children.map(|(key, value)| (path.join(Segment::Field(key.clone())), value)));
        next += 1;
    }
    found.split_off(1)
}

pub fn leaves(values: &Value) -> impl Iterator<Item = (FieldPath, &Value)> {
    keys(values).into_iter().filter(|(_, value)| !value.is_object())
}

/// A scalar as a template prints it.
pub fn printed(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn with(values: &Value, key: &FieldPath, value: Value) -> Value {
    let mut changed = values.clone();
    key.set(&mut changed, Some(value));
    changed
}

/// `bpf.lbMapMax` and `bpf-lb-map-max` have the same words.
pub fn words(name: &str) -> HashSet<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in name.chars() {
        if c.is_uppercase() && after_lower {
            spaced.push(' ');
        }
        after_lower = c.is_lowercase();
        spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
    }
    let stem = |word: &str| word.trim_end_matches("count").trim_end_matches(['s', 'd']).to_owned();
    spaced.split_whitespace().map(stem).filter(|word| !word.is_empty()).collect()
}
