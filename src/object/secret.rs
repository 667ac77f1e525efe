//! Keeps the content of Secrets out of everything that is shown.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{FieldPath, Resource, text};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub const HIDDEN: &str = "(hidden)";

/// Whether a field's value must not be shown.
pub fn is_sensitive(resource: &Resource, path: &FieldPath) -> bool {
    // kubectl, kapp and others keep a copy of the whole object in an annotation.
    let copies =
        path.is_under(&["metadata", "annotations"]) && !path.to_string().contains("meta.helm.sh/");
    *resource == Resource::secrets()
        && (copies || path.is_under(&["data"]) || path.is_under(&["stringData"]))
}

/// Moves `stringData` into `data`, as the server does, so that the two can be compared.
pub fn fold_string_data(secret: &mut Value) {
    let all_text = |plain: &serde_json::Map<_, Value>| {
        plain.values().all(|value| value.is_string() || value.is_null())
    };
    let Some(plain) = secret["stringData"].as_object().filter(|plain| all_text(plain)).cloned()
    else {
        return;
    };
    FieldPath::of(["stringData"]).set(secret, None);
    for (key, value) in plain {
        let encoded = value.as_str().map(|text| BASE64_STANDARD.encode(text));
        FieldPath::of(["data", &key]).set(secret, Some(encoded.into()));
    }
}

/// Every form in which a Secret's values could turn up in another program's message.
pub fn spellings(secret: &Value) -> impl Iterator<Item = String> {
    let values = secret["data"].as_object().into_iter().flat_map(|data| data.values());
    values.flat_map(|value| [text(value).to_owned(), decoded(value)])
}

/// Whether any text inside `value` holds one of `secrets`.
pub fn reveals(value: &Value, secrets: &[String]) -> bool {
    match value {
        Value::String(text) => secrets.iter().any(|secret| text.contains(secret)),
        Value::Array(items) => items.iter().any(|item| reveals(item, secrets)),
        Value::Object(fields) => fields.values().any(|field| reveals(field, secrets)),
        scalar => secrets.contains(&scalar.to_string()),
    }
}

/// A value of `data`, as text.
pub fn decoded(value: &Value) -> String {
    String::from_utf8_lossy(&BASE64_STANDARD.decode(text(value)).unwrap_or_default()).into_owned()
}

/// A field's value in one short line, for a message.
pub fn show(resource: &Resource, path: &FieldPath, value: Option<&Value>) -> String {
    const MOST: usize = 120;
    match value.map(Value::to_string) {
        None => "(none)".to_owned(),
        Some(_) if is_sensitive(resource, path) => HIDDEN.to_owned(),
        Some(json) if json.len() > MOST => {
            format!("{}...", &json[..json.floor_char_boundary(MOST)])
        }
        Some(json) => json,
    }
}

/// Whether the name of a variable or a Helm value suggests that it holds a secret.
pub fn sounds_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    ["pass", "pw", "secret", "token", "key", "cred", "auth", "private", "dsn"]
        .iter()
        .any(|word| name.contains(word))
}
