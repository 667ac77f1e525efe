//! Converts between typed groups or instances and the objects that the engine works with.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::clients::aws;
use crate::model::object::{FieldPath, Object, ObjectRef};

/// One version of a launch template.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    pub id: Option<String>,
    pub version: Option<String>,
}

pub(super) fn object(
    target: &ObjectRef,
    spec: &impl Serialize,
    status: &impl Serialize,
    is_going: bool,
) -> Object {
    let object = aws::object(target, without_blanks(json!(spec)), without_blanks(json!(status)));
    // AWS does not say when the deletion began.
    let since = is_going.then(|| "unknown".into());
    object.with(&FieldPath::of(["metadata", "deletionTimestamp"]), since)
}

/// Returns the spec and the status of an object that [`object`] has made.
pub(super) fn parts<A, B>(object: &Object) -> (A, B)
where
    A: DeserializeOwned + Default,
    B: DeserializeOwned + Default,
{
    let spec = A::deserialize(&object["spec"]).unwrap_or_default();
    (spec, B::deserialize(&object["status"]).unwrap_or_default())
}

/// Removes null and empty fields, which would only clutter a preview.
fn without_blanks(value: Value) -> Value {
    let is_set = |value: &Value| ![json!(null), json!([]), json!({})].contains(value);
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, value)| (name, without_blanks(value)));
            fields.filter(|(_, value)| is_set(value)).collect()
        }
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        scalar => scalar,
    }
}
