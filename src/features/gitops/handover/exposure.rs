//! Finds the secret values of a release, which neither Git nor a GitOps object should hold.

use std::collections::HashSet;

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

/// What Helm's `bcrypt` and `htpasswd` render for a password of over 72 bytes.
const BCRYPT_REFUSAL: &str = "failed to encrypt string with bcrypt";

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
                let probe = Probe { cx, renderer, given };
                encoded = probe.search(&unseen, altered, |other| self.changed_sink(other)).await;
                encoded.extend(self.salted(&probe, &unseen).await);
            }
            judge(given, &self.rendered, &encoded)
        };
        self.secret_values.get_or_init(find).await
    }

    /// Returns the place of a sink that is different in `other`, and not in every render.
    fn changed_sink(&self, other: &Rendered) -> Option<String> {
        let differences = self.volatile.differences(&self.rendered, other);
        let in_sink = differences.into_iter().find(|(document, field)| match &*document.kind {
            "Secret" => field.path.is_under(&["data"]),
            _ => credentials(document).iter().any(|it| it.path.overlaps(&field.path)),
        });
        in_sink.map(|(document, _)| place(document))
    }

    /// Finds the `keys` that reach a sink with a random salt. That sink is different in every render,
    /// but a very long value still shows there: bcrypt refuses it, and a cipher's text grows with it.
    async fn salted(&self, probe: &Probe<'_>, keys: &[FieldPath]) -> Vec<(FieldPath, String)> {
        if self.volatile.is_empty() {
            return Vec::new();
        }
        let longest = sinks(&self.rendered).iter().map(|sink| sink.content.len()).max();
        let padding = "a".repeat(2 * longest.unwrap_or_default() + 100);
        let has_grown = |Sink { content, .. }: &Sink| {
            content.contains(BCRYPT_REFUSAL) || content.len() >= padding.len()
        };
        let grown = |other: &Rendered| Some(sinks(other).into_iter().find(has_grown)?.place);
        probe.search(keys, |text| format!("{text}{padding}"), grown).await
    }
}

/// Renders a chart with some of its values changed, to see where they go.
struct Probe<'a> {
    cx: &'a Context<'a>,
    renderer: &'a Renderer,
    given: &'a Value,
}

impl Probe<'_> {
    /// Finds each of `keys` whose `change` makes `shows` name a place, by halving the set.
    async fn search(
        &self,
        keys: &[FieldPath],
        change: impl Fn(&str) -> String,
        shows: impl Fn(&Rendered) -> Option<String>,
    ) -> Vec<(FieldPath, String)> {
        let Self { cx, renderer, given } = *self;
        let mut found = Vec::new();
        let mut pending = Vec::from_iter((!keys.is_empty()).then_some(keys));
        while let Some(keys) = pending.pop() {
            let mut changed = given.clone();
            for key in keys {
                key.set(&mut changed, key.get(given).map(|value| with_each_text(value, &change)));
            }
            match (renderer.with(cx, &changed).await.map(|other| shows(&other)), keys) {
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
    let whole: HashSet<_> =
        rendered.everything().flat_map(|it| scalars(&it.body)).chain(in_secrets).collect();
    let joined = Vec::from_iter(whole.iter().map(String::as_str)).join("\n");
    let is_shown = |text: &String| match text.trim() {
        "" => true,
        short if short.len() < MIN_DISTINCTIVE_LEN => whole.contains(text),
        long => joined.contains(long),
    };
    let leaves = values::leaves(given).filter(|(_, value)| !scalars(value).iter().all(is_shown));
    leaves.map(|(key, _)| key).collect()
}

/// Changes each text and number in a value. A number stays one if it can.
fn with_each_text(value: &Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|it| with_each_text(it, change)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| (key.clone(), with_each_text(it, change))).collect()
        }
        Value::String(text) if !text.is_empty() => change(text).into(),
        Value::Number(number) => {
            let text = change(&number.to_string());
            text.parse().unwrap_or_else(|_| text.into())
        }
        other => other.clone(),
    }
}

/// Changes the first letter or digit to another, so that the text's form stays valid.
fn altered(text: &str) -> String {
    let first = text.chars().find(char::is_ascii_alphanumeric).or(text.chars().next());
    let other = match first {
        Some('1') => "2",
        Some('0'..='9') => "1",
        Some('a') => "b",
        _ => "a",
    };
    text.replacen(first.unwrap_or_default(), other, 1)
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
            (format!("goes into the making of {place}"), texts.clone(), is_named)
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
