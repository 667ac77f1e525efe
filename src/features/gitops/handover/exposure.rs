//! Finds the secret values of a release, which neither Git nor a GitOps object should hold.

use serde_json::Value;

use super::rendering::{Renderer, Rendering};
use crate::clients::helm::{Rendered, values};
use crate::engine::Context;
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::document::Document;
use crate::model::object::secret::spellings;
use crate::model::object::{FieldPath, printed};
use crate::support::secrets::mask;
use crate::support::secrets::names::sounds_secret;

/// Text that is shorter than this can appear inside a certificate or a file by chance.
const MIN_DISTINCTIVE_LEN: usize = 8;

#[derive(Clone)]
pub(super) struct SecretValue {
    /// Its key in the values. A list is one value.
    pub key: FieldPath,
    pub texts: Vec<String>,
    /// The words that follow "it" in a message.
    pub why: String,
    /// Whether more than one sign shows that it is a secret. A host's name may be in a Secret too.
    pub is_certain: bool,
}

/// Rendered text that is secret.
struct Sink {
    place: String,
    content: String,
    /// The part of `content` that is not secret.
    readable: String,
}

impl Rendering {
    /// Returns the secrets among `given`, which are the values that were rendered.
    pub(super) async fn secret_values(&self, cx: &Context<'_>, given: &Value) -> &[SecretValue] {
        let find = async || {
            let mut encoded = Vec::new();
            if let Some(renderer) = &self.renderer {
                let unseen = unseen(given, &self.rendered);
                encoded = self.feeding_secrets(cx, renderer, given, &unseen).await;
            }
            judge(given, &self.rendered, &encoded)
        };
        self.secret_values.get_or_init(find).await
    }

    /// Finds the `keys` that reach a sink hashed or encoded, by changing them and halving the set.
    async fn feeding_secrets(
        &self,
        cx: &Context<'_>,
        renderer: &Renderer,
        given: &Value,
        keys: &[FieldPath],
    ) -> Vec<(FieldPath, String)> {
        let mut found = Vec::new();
        let mut pending = Vec::from_iter((!keys.is_empty()).then_some(keys));
        while let Some(keys) = pending.pop() {
            let mut changed = given.clone();
            keys.iter().for_each(|key| key.set(&mut changed, key.get(given).map(altered)));
            let secret = renderer.with(cx, &changed).await.map(|other| {
                let differences = self.volatile.differences(&self.rendered, &other);
                let in_sink =
                    differences.into_iter().find(|(document, field)| match &*document.kind {
                        "Secret" => field.path.is_under(&["data"]),
                        _ => credentials(document).iter().any(|it| it.path.overlaps(&field.path)),
                    });
                in_sink.map(|(document, _)| place(document))
            });
            match (secret, keys) {
                // A value that the chart refuses once it is changed is one of a fixed set.
                (Ok(None), _) | (Err(_), [_]) => {}
                (Ok(Some(place)), [key]) => found.push((key.clone(), place)),
                _ => pending.extend(<[_; 2]>::from(keys.split_at(keys.len() / 2))),
            }
        }
        found
    }
}

/// Returns the keys with a text that no object shows. There are none if nothing secret is rendered.
fn unseen(given: &Value, rendered: &Rendered) -> Vec<FieldPath> {
    let sinks = sinks(rendered);
    if sinks.is_empty() {
        return Vec::new();
    }
    let in_secrets = sinks.into_iter().map(|sink| sink.content);
    let shown =
        rendered.everything().flat_map(|document| scalars(&document.body)).chain(in_secrets);
    let shown = Vec::from_iter(shown).join("\n");
    let is_unseen = |text: &String| text.len() >= mask::SHORTEST && !shown.contains(text.trim());
    let leaves = values::leaves(given).filter(|(_, value)| scalars(value).iter().any(is_unseen));
    leaves.map(|(key, _)| key).collect()
}

/// Changes the first letter or digit of each long text, so that its form stays valid.
fn altered(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(altered).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| (key.clone(), altered(it))).collect()
        }
        Value::String(text) if text.len() >= mask::SHORTEST => {
            let first = text.chars().find(char::is_ascii_alphanumeric).unwrap_or_default();
            text.replacen(first, if first == 'a' { "b" } else { "a" }, 1).into()
        }
        other => other.clone(),
    }
}

/// Returns the contents of Secrets, and the fields of other objects that hold a credential.
fn sinks(rendered: &Rendered) -> Vec<Sink> {
    let mut sinks = Vec::new();
    for document in rendered.everything() {
        let sink = |content, readable| Sink { place: place(document), content, readable };
        if document.kind == "Secret" {
            sinks.extend(spellings(&document.body).map(|content| sink(content, String::new())));
        }
        for field in credentials(document) {
            let [content, readable] = [field.before, field.after]
                .map(|value| scalars(&value.unwrap_or_default()).join("\n"));
            sinks.push(sink(content, readable));
        }
    }
    sinks
}

/// Returns the fields outside Secrets that hold a credential, each in clear and masked.
fn credentials(Document { kind, body, .. }: &Document) -> Vec<FieldChange> {
    match kind.as_str() {
        "Secret" | "CustomResourceDefinition" => Vec::new(),
        _ => diff(body, &mask::value("", body)),
    }
}

fn place(Document { kind, name, .. }: &Document) -> String {
    let part = if kind == "Secret" { "" } else { "a credential in " };
    format!("{part}the {kind} {name}")
}

/// `encoded` has the keys that are known to feed a sink, each with its place.
fn judge(given: &Value, rendered: &Rendered, encoded: &[(FieldPath, String)]) -> Vec<SecretValue> {
    let sinks = sinks(rendered);
    let masked = mask::value("", given);
    let judge = |(key, value): (FieldPath, &Value)| {
        let readable = key.get(&masked).map(scalars).unwrap_or_default();
        let mut texts = scalars(value);
        texts.retain(|text| !text.is_empty());
        let hidden: Vec<_> =
            texts.iter().filter(|text| !readable.contains(text)).cloned().collect();
        let is_named = !hidden.is_empty() || sounds_secret(key.last_name());
        let sink_of = |text: &String| {
            let is_distinctive = text.len() >= MIN_DISTINCTIVE_LEN || is_named;
            sinks.iter().find(|Sink { content, readable, .. }| {
                (content == text || (is_distinctive && content.contains(text)))
                    && !readable.contains(text)
            })
        };
        let mut sunk =
            texts.iter().filter_map(|text| Some((text.clone(), sink_of(text)?))).peekable();
        let (why, texts, is_certain) = if mask::holds_variable(value) {
            ("holds a sensitive variable".to_owned(), hidden, true)
        } else if let Some((_, sink)) = sunk.peek() {
            let why = format!("ends up in {}", sink.place);
            (why, sunk.map(|(text, _)| text).collect(), is_named)
        } else if let Some((_, place)) = encoded.iter().find(|(known, _)| *known == key) {
            (format!("ends up hashed or encoded in {place}"), texts.clone(), is_named)
        } else if hidden.is_empty() {
            return None;
        } else {
            ("looks like a secret".to_owned(), hidden, false)
        };
        Some(SecretValue { key, texts, why, is_certain })
    };
    values::leaves(given).filter_map(judge).collect()
}

fn scalars(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(fields) => fields.values().flat_map(scalars).collect(),
        Value::Bool(_) | Value::Null => Vec::new(),
        scalar => Vec::from_iter(printed(scalar)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secrets(given: &Value, manifest: &str) -> Vec<(String, bool)> {
        let rendered = Rendered::parse(&format!("---\n# Source: a\n{manifest}")).unwrap();
        judge(given, &rendered, &[]).iter().map(|it| (it.key.to_string(), it.is_certain)).collect()
    }

    #[test]
    fn a_short_value_counts_only_if_it_is_the_whole_secret_or_is_named_like_one() {
        let manifest = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n\
                        stringData: {url: 'pg://app:hunter2@eu/main', pin: '4711', on: 'true'}";
        let given =
            json!({"region": "eu", "db": {"password": "hunter2"}, "codes": [4711], "on": true});
        assert_eq!(
            secrets(&given, manifest),
            [("codes".into(), false), ("db.password".into(), true)]
        );
    }

    #[test]
    fn a_value_counts_if_it_feeds_a_credential_and_not_if_it_only_stands_beside_one() {
        let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\n\
                        data: {app.ini: \"host = db.example.test\\npassword = Zq8-into-a-file\\n\"}";
        let given =
            json!({"host": "db.example.test", "login": "Zq8-into-a-file", "existingSecret": "db"});
        assert_eq!(secrets(&given, manifest), [("login".into(), false)]);
    }

    #[test]
    fn a_sensitive_variable_counts_wherever_the_chart_puts_it() {
        mask::learn("q5-in-a-value", mask::Origin::Variable);
        let given = json!({"url": "pg://q5-in-a-value@db", "a": "b"});
        assert_eq!(secrets(&given, ""), [("url".into(), true)]);
    }
}
