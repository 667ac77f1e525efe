//! How an entry's secrets are kept apart from the rest of it. This is a stored format.
//!
//! An entry with secrets has two lines. The first is its JSON with a stand-in for each secret,
//! which is enough to show the run. The second is encrypted, and lists what to put back:
//!
//! ```text
//! {"intent":{"effects":[{"before":{"data":{"password":"(hidden:5d41402a)"}}}]}}
//! migrate-encrypted-v2:...       [["/intent/effects/0/before/data/password","aGk="]]
//! ```

use std::path::Path;

use serde_json::Value;

use crate::error::Result;
use crate::model::object::items;
use crate::support::secrets::mask;
use crate::support::secrets::vault::Vault;

/// JSON pointers, each with the value that belongs there.
type Originals = Vec<(String, Value)>;

pub struct Sealed {
    pub text: String,
    /// Whether it opens only with the generated key, which must therefore be kept first.
    pub uses_key: bool,
}

pub fn seal(record: &Value, vault: &Vault) -> Result<Sealed> {
    let whole = || {
        Ok(Sealed { text: vault.seal(&record.to_string(), false)?.into_owned(), uses_key: false })
    };
    if vault.has_passphrase() {
        return whole();
    }
    let key = vault.key()?;
    let tag = |secret: &str| key.hash(secret);
    let mut masked = record.clone();
    // These lists hold secrets that only the writer knew, and that nothing else would give away.
    for list in ["/intent/secrets", "/intent/sensitive", "/intent/known"] {
        if let Some(secrets) = masked.pointer_mut(list) {
            *secrets = Value::Array(Vec::new());
        }
    }
    Masker { tag: &tag, listed: items(&record["intent"]["secrets"]) }.entry("", &mut masked);
    if masked == *record {
        return whole();
    }
    let mut originals = Originals::new();
    collect(String::new(), record, &masked, &mut originals);
    let originals = serde_json::json!(originals).to_string();
    Ok(Sealed { text: format!("{masked}\n{}", vault.seal(&originals, true)?), uses_key: true })
}

struct Masker<'a> {
    tag: &'a dyn Fn(&str) -> String,
    /// The values that the entry's writer knew to be secret, however short or plain.
    listed: &'a [Value],
}

impl Masker<'_> {
    /// Masks an entry, but not the keys, words and numbers of its own format, which have to parse
    /// even if someone's password is `target`.
    fn entry(&self, name: &str, value: &mut Value) {
        let is_own_word = |text: &str| name != "name" && text.chars().all(char::is_alphabetic);
        match value {
            Value::String(text)
                if name == "quietAt" || (is_own_word(text) && !mask::holds_variable(text)) => {}
            Value::String(_) => self.content(value),
            _ if ["before", "after"].contains(&name) => self.content(value),
            Value::Object(fields) => fields.iter_mut().for_each(|(key, it)| self.entry(key, it)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.entry(name, item)),
            _ => {}
        }
    }

    fn content(&self, value: &mut Value) {
        if let Some(masked) = mask::tagged(value, self.tag) {
            *value = masked;
        }
        if !self.listed.is_empty() {
            self.hide_listed(value);
        }
    }

    fn hide_listed(&self, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                let content = fields
                    .iter_mut()
                    .filter(|(key, _)| !["metadata", "kind", "apiVersion"].contains(&key.as_str()));
                content.for_each(|(_, field)| self.hide_listed(field));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_listed(item)),
            Value::String(text) if self.listed.iter().any(|secret| secret == text) => {
                *text = mask::stand_in(&(self.tag)(text));
            }
            _ => {}
        }
    }
}

fn collect(pointer: String, original: &Value, masked: &Value, found: &mut Originals) {
    match (original, masked) {
        _ if original == masked => {}
        (Value::Object(all), Value::Object(shown)) if all.keys().eq(shown.keys()) => {
            for (key, field) in all {
                let step = key.replace('~', "~0").replace('/', "~1");
                collect(format!("{pointer}/{step}"), field, &shown[key], found);
            }
        }
        (Value::Array(all), Value::Array(shown)) if all.len() == shown.len() => {
            for (at, (item, shown)) in all.iter().zip(shown).enumerate() {
                collect(format!("{pointer}/{at}"), item, shown, found);
            }
        }
        _ => found.push((pointer, original.clone())),
    }
}

/// Whether to put an entry's secrets back, which needs their key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    Masked,
    Opened,
}

/// Returns `None` if the entry is not of this type. A parser's message could quote a secret.
pub fn open<T: serde::de::DeserializeOwned>(
    stored: &str,
    secrets: Secrets,
    (vault, path): (&Vault, &Path),
) -> Result<Option<T>> {
    let stored = vault.open(stored, path)?;
    let (json, sealed) = stored.split_once('\n').unwrap_or((&stored, ""));
    if sealed.is_empty() || secrets == Secrets::Masked {
        return Ok(serde_json::from_str(json).ok());
    }
    let originals = vault.open(sealed, path)?;
    let restore = || {
        let mut record: Value = serde_json::from_str(json).ok()?;
        for (pointer, original) in serde_json::from_str::<Originals>(&originals).ok()? {
            *record.pointer_mut(&pointer)? = original;
        }
        serde_json::from_value(record).ok()
    };
    Ok(restore())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::support::secrets::key::Key;

    #[test]
    fn an_entry_keeps_its_own_words_and_loses_the_secrets_that_it_lists() {
        mask::learn("qtarget", mask::Origin::Seen);
        let after = json!({"spec": {"mode": "q1", "note": "qtarget"}});
        let effect = json!({"qtarget": "qtarget", "after": after});
        let record = json!({"intent": {"effects": [effect], "secrets": ["q1"]}});
        let vault = Vault::default().with_keys(&[Key::generate().unwrap()]);
        let text = seal(&record, &vault).unwrap().text;
        let read =
            |secrets| open::<Value>(&text, secrets, (&vault, Path::new(""))).unwrap().unwrap();
        let shown = &read(Secrets::Masked)["intent"]["effects"][0];
        assert_eq!(shown["qtarget"], "qtarget");
        assert_eq!(shown["after"].to_string().matches("(hidden:").count(), 2);
        assert_eq!(read(Secrets::Opened), record);
    }
}
