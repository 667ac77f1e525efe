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
    let masked = mask::tagged(record, tag);
    // These lists hold secrets that only the writer knew, and that nothing else would give away.
    let lists = ["/intent/secrets", "/intent/sensitive", "/intent/known"];
    let has_list = lists.iter().any(|list| record.pointer(list).is_some());
    let Some(mut masked) = masked.or_else(|| has_list.then(|| record.clone())) else {
        return whole();
    };
    for list in lists {
        if let Some(secrets) = masked.pointer_mut(list) {
            *secrets = Value::Array(Vec::new());
        }
    }
    let mut originals = Originals::new();
    collect(String::new(), record, &masked, &mut originals);
    let originals = serde_json::json!(originals).to_string();
    Ok(Sealed { text: format!("{masked}\n{}", vault.seal(&originals, true)?), uses_key: true })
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
