//! Keeps the content of Secrets, and what is plainly a credential, out of everything that is shown.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Object;
use super::ObjectRef;
use super::provenance::ARGO_SECRET_TYPE;

use super::{FieldPath, Resource, Segment, text};
use crate::support::secrets::mask;
use crate::support::text::around_difference;

pub use crate::support::secrets::mask::HIDDEN;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether a field's value must not be shown.
fn is_sensitive(resource: &Resource, path: &FieldPath) -> bool {
    // kubectl, kapp and others keep a copy of the whole object in an annotation.
    let copies =
        path.is_under(&["metadata", "annotations"]) && !path.to_string().contains("meta.helm.sh/");
    path.names().any(|name| name == "stringData")
        || (*resource == Resource::secrets() && (copies || path.is_under(&["data"])))
}

/// Returns the versions of one field as they may be shown, or `None` if none may. If one version
/// is a secret all are hidden, since the others most likely hold the value it replaces.
pub fn concealed<const N: usize>(
    resource: &Resource,
    path: &FieldPath,
    versions: [Option<&Value>; N],
) -> Option<[Option<Value>; N]> {
    let present = || versions.iter().flatten();
    let has_parts = present().count() == 1 && present().all(|v| v.is_object() || v.is_array());
    if is_sensitive(resource, path) || (!has_parts && mask::holds_variable(&versions.as_slice())) {
        return None;
    }
    let shown = mask::versions(setting_name(path), versions);
    (!shown.iter().flatten().any(mask::is_hidden)).then_some(shown)
}

/// Whether anything of this value would be hidden.
pub fn is_concealed(resource: &Resource, path: &FieldPath, value: Option<&Value>) -> bool {
    concealed(resource, path, [value]).is_none_or(|[shown]| shown.as_ref() != value)
}

/// Returns the name of the variable, flag or field at a path.
pub fn setting_name(path: &FieldPath) -> &str {
    match path.0.as_slice() {
        [.., Segment::Item { value: name, .. }, Segment::Field(field)] if field == "value" => {
            text(name)
        }
        _ => path.last_name(),
    }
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

/// Returns every form in which a Secret's values could turn up in another program's message.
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

/// Decodes a base64 value of a Secret's `data` as text.
pub fn decoded(value: &Value) -> String {
    String::from_utf8_lossy(&BASE64_STANDARD.decode(text(value)).unwrap_or_default()).into_owned()
}

/// Formats each version of one field as one short line, for a message.
pub fn show<const N: usize>(
    resource: &Resource,
    path: &FieldPath,
    versions: [Option<&Value>; N],
) -> [String; N] {
    const MAX_LENGTH: usize = 120;
    let texts = match concealed(resource, path, versions) {
        Some(shown) => shown.map(|version| version.as_ref().map(Value::to_string)),
        None => versions.map(|version| version.map(|_| HIDDEN.to_owned())),
    };
    let is_long = texts.iter().flatten().any(|text| text.len() > MAX_LENGTH);
    let texts = if is_long { around_difference(texts) } else { texts };
    texts.map(|text| match text {
        None => "(none)".to_owned(),
        Some(json) if json.len() > MAX_LENGTH => {
            format!("{}...", &json[..json.floor_char_boundary(MAX_LENGTH)])
        }
        Some(json) => json,
    })
}

/// The annotation in which a token Secret names its ServiceAccount.
pub const TOKEN_ACCOUNT: &str = "kubernetes.io/service-account.name";

/// Returns the ServiceAccount that this Secret is a token of, if it is one.
pub fn token_account(secret: &Object) -> Option<ObjectRef> {
    let name = secret.annotation(TOKEN_ACCOUNT)?;
    (secret["type"] == "kubernetes.io/service-account-token")
        .then(|| Resource::service_accounts().named(secret.namespace(), name))
}

/// Learns the secrets in an object or in a patch for it, so that no message can quote them.
pub fn learn_from(target: &ObjectRef, content: &Value) {
    learn_names(target);
    if target.resource == Resource::secrets() && content["kind"].is_null() {
        mask::learn_from("", &json!({"kind": "Secret", "data": content["data"]}));
    }
    mask::learn_from("", content);
}

pub fn learn_if_secret(object: &Object) {
    if object["kind"] != "Secret" {
        return;
    }
    // Argo CD keeps its clusters and repositories in Secrets, and messages have to name them.
    let is_address_book = object.label(ARGO_SECRET_TYPE).is_some();
    let mut secret = object.clone();
    for key in ["name", "namespaces", "project", "server", "url"].iter().filter(|_| is_address_book)
    {
        secret = secret.with(&FieldPath::of(["data", key]), None);
    }
    mask::learn_from("", &secret);
}

pub fn learn_names(target: &ObjectRef) {
    target.namespace.iter().chain([&target.name]).for_each(|name| mask::learn_name(name));
}
