//! Keeps the content of Secrets, and what is plainly a credential, out of everything that is shown.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{FieldPath, Resource, Segment, text};
use crate::mask;
pub use crate::mask::HIDDEN;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether a field's value must not be shown.
fn is_sensitive(resource: &Resource, path: &FieldPath) -> bool {
    // kubectl, kapp and others keep a copy of the whole object in an annotation.
    let copies =
        path.is_under(&["metadata", "annotations"]) && !path.to_string().contains("meta.helm.sh/");
    let is_credential = matches!(
        path.0.as_slice(),
        [.., Segment::Item { value: name, .. }, Segment::Field(field)]
            if field == "value" && names_credential(text(name))
    );
    is_credential
        || (*resource == Resource::secrets()
            && (copies || path.is_under(&["data"]) || path.is_under(&["stringData"])))
}

/// The versions of one field as they may be shown, or `None` if none of them may. Beside a version
/// with a sensitive value, the others most likely hold the one that it replaces.
pub fn concealed<const N: usize>(
    resource: &Resource,
    path: &FieldPath,
    versions: [Option<&Value>; N],
) -> Option<[Option<Value>; N]> {
    let present = || versions.iter().flatten();
    let has_parts = present().count() == 1 && present().all(|v| v.is_object() || v.is_array());
    if is_sensitive(resource, path) || (!has_parts && mask::reveals(&versions.as_slice())) {
        return None;
    }
    let mut shown = versions.map(|version| version.map(mask::json));
    shown.iter_mut().flatten().for_each(hide_credentials);
    (!mask::reveals(&shown.as_slice())).then_some(shown)
}

/// Where the password is, if this is a URL with a login.
fn password_in(url: &str) -> Option<Range<usize>> {
    let start = url.find("://").filter(|_| !url.contains(['\n', ' ', '"']))? + "://".len();
    let (login, _) = url[start..].split('/').next()?.rsplit_once('@')?;
    let (user, password) = login.split_once(':')?;
    // `$(NAME)` only says where it comes from.
    (!password.starts_with('$')).then_some(start + user.len() + 1..start + login.len())
}

/// Hides entries such as `{name: DB_PASSWORD, value: ...}`, and kubectl's copy of an object with one.
fn hide_credentials(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            let is_credential = fields.get("name").is_some_and(|name| names_credential(text(name)));
            if let Some(credential) = fields.get_mut("value").filter(|_| is_credential) {
                *credential = HIDDEN.into();
            }
            fields.values_mut().for_each(hide_credentials);
        }
        Value::Array(items) => items.iter_mut().for_each(hide_credentials),
        Value::String(url) if let Some(password) = password_in(url) => {
            url.replace_range(password, HIDDEN)
        }
        Value::String(json) if json.starts_with('{') => {
            let copy: Value = serde_json::from_str(json).unwrap_or_default();
            let mut hidden = copy.clone();
            hide_credentials(&mut hidden);
            if hidden != copy {
                *json = hidden.to_string();
            }
        }
        _ => {}
    }
}

/// Whether anything of this value would be hidden.
pub fn is_concealed(resource: &Resource, path: &FieldPath, value: Option<&Value>) -> bool {
    concealed(resource, path, [value]).is_none_or(|[shown]| shown.as_ref() != value)
}

/// The name of the variable, flag or field at a path.
pub fn setting_name(path: &FieldPath) -> &str {
    match path.0.as_slice() {
        [.., Segment::Item { value: name, .. }, Segment::Field(field)] if field == "value" => {
            text(name)
        }
        _ => path.last_name(),
    }
}

/// Whether a value of this name, or any variable, flag or line inside it, looks like a credential.
///
/// This is wider than what a diff hides, since it decides what may go into a file that people commit.
pub fn holds_secret(name: &str, value: &Value) -> bool {
    let in_line = |line: &str| {
        let mut settings = line.split(['&', '?', ';', ',']).chain(line.split(' ')).chain([line]);
        line.contains("PRIVATE KEY-----")
            || line.split_whitespace().any(|word| password_in(word.trim_matches('"')).is_some())
            || settings.any(|setting| {
                let parts = setting.split_once(['=', ':']);
                parts.is_some_and(|(name, value)| is_credential(name, value.trim()))
            })
    };
    match value {
        Value::String(text) => is_credential(name, text) || text.lines().any(in_line),
        Value::Number(number) => is_credential(name, &number.to_string()),
        Value::Array(items) => {
            let is_flag_with_one = |pair: &[Value]| {
                let (flag, next) = (text(&pair[0]), text(&pair[1]));
                flag.starts_with('-') && !flag.contains('=') && is_credential(flag, next)
            };
            items.iter().any(|item| holds_secret("", item))
                || items.windows(2).any(is_flag_with_one)
        }
        Value::Object(fields) => fields.iter().any(|(key, field)| {
            holds_secret(if key == "value" { text(&value["name"]) } else { key }, field)
        }),
        _ => false,
    }
}

/// A switch, a path, a reference or the name of a Secret is no credential, whatever it is called.
fn is_credential(name: &str, value: &str) -> bool {
    const LAST: [&str; 10] = [
        "password",
        "passwd",
        "pass",
        "pwd",
        "passphrase",
        "token",
        "apikey",
        "credentials",
        "dsn",
        "secretkey",
    ];
    const KEYS: [&str; 8] =
        ["secret", "private", "api", "access", "license", "signing", "encryption", "auth"];
    const NAMING: [&str; 6] = ["existing", "tls", "pull", "from", "ca", "cert"];
    let words = crate::text::split_words(name);
    let is_named = match Vec::from_iter(words.iter().map(String::as_str))[..] {
        [.., kind, "key"] => KEYS.contains(&kind),
        [.., kind, "secret"] => !NAMING.contains(&kind),
        [.., last] => last == "secret" || LAST.contains(&last),
        [] => false,
    };
    let value = value.trim_matches(['"', '\'']);
    is_named && !["", "true", "false"].contains(&value) && !value.starts_with(['$', '/', '-', '|'])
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

/// The versions of one field, each in one short line, for a message.
pub fn show<const N: usize>(
    resource: &Resource,
    path: &FieldPath,
    versions: [Option<&Value>; N],
) -> [String; N] {
    const MOST: usize = 120;
    let texts = match concealed(resource, path, versions) {
        Some(shown) => shown.map(|version| version.as_ref().map(Value::to_string)),
        None => versions.map(|version| version.map(|_| HIDDEN.to_owned())),
    };
    texts.map(|text| match text {
        None => "(none)".to_owned(),
        Some(json) if json.len() > MOST => {
            format!("{}...", &json[..json.floor_char_boundary(MOST)])
        }
        Some(json) => json,
    })
}

/// Narrow on purpose: whoever reviews a change has to see what it does.
pub fn names_credential(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_'], "");
    ["password", "passwd", "token", "apikey", "accesskey", "clientsecret"]
        .iter()
        .any(|word| name.ends_with(*word))
}

/// Whether the name of a variable or a Helm value suggests that it holds a secret.
pub fn sounds_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    ["pass", "pw", "secret", "token", "key", "cred", "auth", "private", "dsn"]
        .iter()
        .any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_are_told_from_settings_that_only_sound_like_them() {
        for secret in [
            json!({"DB_PASS": "x"}),
            json!([{"name": "JWT_SECRET", "value": "x"}]),
            json!(["--api-key=x"]),
            json!(["--password", "x"]),
            json!("user: a\nsecretKey: x y\n"),
            json!("https://db/x?ssl=1&password=x"),
            json!("url = pg://me:x@db"),
            json!("-----BEGIN RSA PRIVATE KEY-----"),
        ] {
            assert!(holds_secret("", &secret), "{secret}");
        }
        for setting in [
            json!({"secretName": "tls", "tokenExpirySeconds": 60, "existingSecret": "db"}),
            json!({"automountServiceAccountToken": true, "key": "zone"}),
            json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]),
            json!(["--password=$(PASSWORD)", "--private-key=/etc/tls/key", "--token", "--v=2"]),
        ] {
            assert!(!holds_secret("", &setting), "{setting}");
        }
    }
}
