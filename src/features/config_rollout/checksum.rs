//! The checksum. Its format is frozen: any change to it would restart every workload that has one.
//!
//! A Secret goes into it as a keyed hash, so that a reader of the workload cannot test guesses.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;

use crate::model::object::{Object, ObjectRef};
use crate::support::secrets::key::Key;
use crate::support::secrets::vault::Vault;

/// The content of the ConfigMaps and Secrets that exist, by `kind/name`.
#[derive(Default)]
pub struct ConfigContents(BTreeMap<String, Value>);

/// Returns a name like `configmap/app`. A workload only uses objects of its own namespace.
pub fn short_name(source: &ObjectRef) -> String {
    source.resource.named(None, &source.name).to_string()
}

impl ConfigContents {
    pub fn add(&mut self, source: &ObjectRef, object: &Object) {
        let part = |field: &'static str| {
            let entries = object[field].as_object().filter(|entries| !entries.is_empty())?;
            let composed = entries.iter().map(|(key, value)| {
                (key.as_str(), crate::model::object::text(value).nfc().collect::<String>())
            });
            Some((field, composed.collect::<Value>()))
        };
        let content = ["binaryData", "data"].into_iter().filter_map(part).collect();
        self.0.insert(short_name(source), content);
    }

    pub fn has_secret(&self) -> bool {
        self.0.keys().any(|name| is_secret(name))
    }

    /// Returns the contents as they are hashed. Without a key, this is how older stamps were made.
    pub fn under(&self, key: Option<&Key>) -> Hashed {
        let entry = |(name, content): (&String, &Value)| match key.filter(|_| is_secret(name)) {
            Some(key) => (name.clone(), key.hash(&content.to_string()).into()),
            None => (name.clone(), content.clone()),
        };
        Hashed { contents: self.0.iter().map(entry).collect(), key_id: key.map(Key::id) }
    }

    /// Returns the objects that were changed, added or removed since `hashes` was written.
    pub fn changed_since(&self, hashes: &str, vault: &Vault) -> BTreeSet<String> {
        let current =
            self.under(key_id(hashes).and_then(|id| vault.find_key(id)).as_ref()).hashes();
        let [then, now] = [hashes, &current].map(|hashes| BTreeSet::from_iter(hashes.split(',')));
        let differing = then.symmetric_difference(&now).filter_map(|entry| entry.split_once('='));
        differing.map(|(name, _)| name.to_owned()).collect()
    }

    /// Returns the contents of these objects, each with its kind, by which masking knows a Secret.
    pub fn of<'a>(&self, sources: impl Iterator<Item = &'a ObjectRef>) -> Value {
        let object = |source: &ObjectRef| {
            let mut object = self.0.get(&short_name(source))?.clone();
            object["kind"] = source.resource.kind.as_str().into();
            Some(object)
        };
        sources.map(object).collect()
    }
}

fn is_secret(short_name: &str) -> bool {
    short_name.starts_with("secret/")
}

/// Returns the id of the key under which these hashes were made, if there was one.
pub fn key_id(hashes: &str) -> Option<&str> {
    hashes.split(',').find_map(|entry| Some(entry.split_once('=')?.1.split_once(':')?.0))
}

pub struct Hashed {
    contents: BTreeMap<String, Value>,
    key_id: Option<String>,
}

impl Hashed {
    pub fn checksum(&self) -> String {
        match Vec::from_iter(&self.contents)[..] {
            [(name, content)]
                if name.starts_with("configmap/") && content["binaryData"].is_null() =>
            {
                hash(content.get("data").unwrap_or(&json!({})))
            }
            _ => hash(&json!(self.contents)),
        }
    }

    /// Returns `configmap/app=1a2b3c4d,secret/db=KEY-ID:5e6f7a8b`, to tell later which object has changed.
    pub fn hashes(&self) -> String {
        let entry = |(name, content): (&String, &Value)| {
            let id = self.key_id.as_ref().filter(|_| is_secret(name)).map(|id| format!("{id}:"));
            format!("{name}={}{}", id.unwrap_or_default(), &hash(content)[..8])
        };
        self.contents.iter().map(entry).collect::<Vec<_>>().join(",")
    }
}

/// Computes Terraform's `sha256(jsonencode(value))`, which escapes five more characters than serde.
fn hash(value: &Value) -> String {
    let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    let json = ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(value.to_string(), escape);
    hex::encode(Sha256::digest(json))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::object::Resource;

    fn contents(objects: &Value) -> ConfigContents {
        let mut contents = ConfigContents::default();
        for (name, object) in objects.as_object().unwrap() {
            let (kind, name) = name.split_once('/').unwrap();
            contents.add(
                &Resource::custom("v1", kind, "").named(Some("n"), name),
                &object.clone().into(),
            );
        }
        contents
    }

    /// Each checksum is what `terraform console` printed for the documented expression.
    #[test]
    fn the_format_is_frozen_and_is_terraforms() {
        let awkward = json!({"Z": "e\u{301} \u{2028}\u{2029}>", "a": "\u{8}\u{c}\r\t\u{1}\u{7f}/\\\"\u{1f600}"});
        let vectors = [
            (json!({}), "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"),
            (
                json!({"ConfigMap/app": {"metadata": {"labels": {"a": "b"}}}}),
                "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
            ),
            (
                json!({"ConfigMap/app": {"data": {"b": "1\n", "a": "x<y&z"}}}),
                "986e6681536ccbe15a2178115634f3c349956a05ded909e7e5413e1d3c52698c",
            ),
            (
                json!({"ConfigMap/app": {"data": awkward, "binaryData": {}}}),
                "2e57cc12ab8945d6e1ffdf629c05b071636fed70e0ce35949591ec50b1a69f61",
            ),
            (
                json!({"ConfigMap/app": {"data": {"a": "1"}, "binaryData": {"b": "AAE="}}}),
                "aa3aa177d286d25230d7ebc883aec4531cb8739e1b5698886d4b7f3473d19d27",
            ),
            (
                json!({"ConfigMap/app": {"data": {"a": "1"}}, "Secret/db": {"data": {"pw": "aGk="}, "type": "Opaque"}, "Secret/empty": {}}),
                "4f6e43a57c0879ad425c8caf6c00628738d6d2aa17fbb3beb7dcaa4d8a2466b8",
            ),
        ];
        for (objects, checksum) in vectors {
            assert_eq!(contents(&objects).under(None).checksum(), checksum, "{objects}");
        }
    }

    /// The checksum was computed apart from this program, with Python's `hmac` and `hashlib`.
    #[test]
    fn a_secret_is_hashed_under_the_key_and_a_config_map_is_not() {
        let [key, other] = ["01", "02"].map(|byte| Key::parse(&byte.repeat(32)).unwrap());
        let secret = contents(&json!({"Secret/db": {"data": {"pw": "aGk="}}}));
        assert_eq!(
            secret.under(Some(&key)).checksum(),
            "6ec3d5386e183ae7bfd91fc9ec7a22af76a7e60da4bf64b5f5f8f251379848a9"
        );
        assert_eq!(key_id(&secret.under(Some(&key)).hashes()), Some(&*key.id()));
        assert_ne!(secret.under(Some(&key)).checksum(), secret.under(Some(&other)).checksum());
        let plain = contents(&json!({"ConfigMap/a": {"data": {"k": "v"}}, "ConfigMap/b": {}}));
        assert_eq!(plain.under(Some(&key)).checksum(), plain.under(None).checksum());
        assert_eq!(plain.under(Some(&key)).hashes(), plain.under(None).hashes());
    }

    #[test]
    fn the_hashes_tell_what_changed_came_and_went() {
        let [one, two] = ["1", "2"].map(|value| json!({"data": {"k": value}}));
        let then =
            contents(&json!({"ConfigMap/same": one, "ConfigMap/edited": one, "Secret/gone": one}));
        let now =
            contents(&json!({"ConfigMap/same": one, "ConfigMap/edited": two, "Secret/new": one}));
        let key = Key::generate().unwrap();
        let vault = Vault::default().with_keys(std::slice::from_ref(&key));
        let changed = Vec::from_iter(now.changed_since(&then.under(Some(&key)).hashes(), &vault));
        assert_eq!(changed, ["configmap/edited", "secret/gone", "secret/new"]);
    }
}
