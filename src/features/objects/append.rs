//! Adds items to a list, unless it has them already in the form in which the server stores them.

use serde_json::Value;

use crate::engine::codes::OBJECT_INVALID;
use crate::model::finding::Finding;

use crate::model::object::{FieldPath, ObjectRef, Segment, items, printed, quantity, text};

pub fn append(
    target: &ObjectRef,
    object: &mut Value,
    path: &FieldPath,
    wanted: &[Value],
) -> Result<(), Finding> {
    let mut parents = (1..=path.0.len()).map(|length| FieldPath(path.0[..length].to_vec()));
    let unusable = parents.find(|parent| match (parent.get(object), parent.0.last()) {
        (None, Some(Segment::Item { .. })) => true,
        (Some(value), _) if parent == path => !value.is_array(),
        (value, _) => value.is_some_and(|value| !value.is_object() && !value.is_array()),
    });
    if let Some(field) = unusable {
        let cause = "there is no list to append to here";
        let remedy = "check the path against the object";
        return Err(Finding::new(OBJECT_INVALID, target.field(&field), cause, remedy));
    }
    let mut list = path.get(object).map(items).unwrap_or_default().to_vec();
    // In a command line a flag goes with its values: `--b 1` is not there just because `--a 1` is.
    let is_command_line = matches!(path.last_name(), "args" | "command");
    // A further field of a toleration or of a role's rule is no default, but narrows it.
    let gets_defaults = path.last_name() != "tolerations" && *path != FieldPath::of(["rules"]);
    for group in wanted.chunk_by(|_, next| is_command_line && !text(next).starts_with('-')) {
        let is_it = |run: &[Value]| {
            run.iter().zip(group).all(|(it, wanted)| {
                is_stored_form(it, wanted, ["", ""])
                    && (gets_defaults || is_stored_form(wanted, it, ["", ""]))
            })
        };
        if !list.windows(group.len()).any(is_it) {
            list.extend_from_slice(group);
        }
    }
    path.set(object, Some(list.into()));
    Ok(())
}

/// Whether `present` is `wanted` as stored: with defaults added, empty fields dropped and
/// quantities spelt the server's way. `names` are the two innermost fields that it is in.
pub fn is_stored_form(present: &Value, wanted: &Value, names: [&str; 2]) -> bool {
    let amount = |value| quantity::parse(&printed(value)?);
    let is_quantity = matches!(names, ["limits" | "requests", _] | [_, "sizeLimit" | "divisor"]);
    match (present, wanted) {
        (Value::Object(_) | Value::Null, Value::Object(fields)) => fields
            .iter()
            .all(|(name, wanted)| is_stored_form(&present[name], wanted, [names[1], name])),
        (Value::Array(_) | Value::Null, Value::Array(wanted)) => {
            let present = items(present);
            present.len() == wanted.len()
                && present.iter().zip(wanted).all(|(it, wanted)| is_stored_form(it, wanted, names))
        }
        (Value::Null, wanted) => {
            wanted.is_null() || *wanted == "" || *wanted == false || *wanted == 0
        }
        _ => {
            present == wanted
                || (is_quantity && amount(present).is_some() && amount(present) == amount(wanted))
        }
    }
}
