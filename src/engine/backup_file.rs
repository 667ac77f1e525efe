//! The backup file: YAML that kubectl can apply, with its count and checksum on the last line.
//!
//! ```text
//! --- # uid: 6f1c...
//! apiVersion: ...
//! # eks-migrate backup v1 objects=1 sha256=9a0b...
//! ```
//!
//! An object that holds a secret is stored [encrypted](Vault), but for its first line. Under a
//! passphrase, every object and the last line are.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::clients::k8s::keys::is_key_secret;
use crate::clients::k8s::{Api, Page, Query};
use crate::error::{Error, Result};
use crate::model::object::secret::learn_if_secret;
use crate::model::object::{FieldPath, Object, ObjectRef};
use crate::support::files::AtomicFile;
use crate::support::secrets::mask::{self, Origin};
use crate::support::secrets::vault::Vault;
use crate::support::yaml;

/// Starts each object. The UID is in a comment, because kubectl refuses to apply an outdated UID.
const DOCUMENT: &str = "--- # uid: ";
/// These start the lines that list an object's known secrets, in hex, so `restore` can hide them.
const HIDDEN_VALUES: [(&str, Origin); 2] =
    [("# sensitive: ", Origin::Variable), ("# known: ", Origin::Seen)];
const TRAILER: &str = "# eks-migrate backup v1 ";

/// What goes into one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SavedItem {
    Objects(Query),
    Definition(ObjectRef),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Save {
    pub subject: SavedItem,
    /// Relative to the run's backup folder.
    pub file: PathBuf,
    /// The step's fingerprint. An edited step may need other files.
    pub fingerprint: String,
}

impl Save {
    /// Streams the objects into the file, and returns how many there were. A file that the run has
    /// already made is kept, because it is from before the run's changes.
    pub async fn perform(&self, api: &Api, folder: &Path, vault: &Vault) -> Result<usize> {
        let path = folder.join(&self.file);
        if path.exists() {
            let mut count = 0;
            return read(&path, vault, |_| count += 1).map(|()| count);
        }
        let mut writer = Writer::create(&path, vault)?;
        match &self.subject {
            SavedItem::Definition(target) => {
                api.get(target).await?.iter().try_for_each(|o| writer.add(o))?
            }
            SavedItem::Objects(query) => {
                api.pages(query, |page| match page {
                    Page::Objects(objects) => {
                        // A restore must never replace the keys of the cluster that it goes into.
                        let mut saved = objects.iter().filter(|object| !is_key_secret(object));
                        saved.try_for_each(|object| writer.add(object))
                    }
                    Page::Restart => writer.clear(),
                })
                .await?;
            }
        }
        writer.finish()
    }
}

pub struct Writer {
    file: AtomicFile,
    vault: Vault,
    hasher: Sha256,
    count: usize,
}

impl Writer {
    pub fn create(path: &Path, vault: &Vault) -> Result<Self> {
        Ok(Self {
            file: AtomicFile::create(path)?,
            vault: vault.clone(),
            hasher: Sha256::new(),
            count: 0,
        })
    }

    fn clear(&mut self) -> Result<()> {
        self.hasher = Sha256::new();
        self.count = 0;
        self.file.clear()
    }

    pub fn add(&mut self, object: &Object) -> Result<()> {
        let mut saved = object.content();
        FieldPath::of(["status"]).copy(object, &mut saved);
        let head = format!("{DOCUMENT}{}\n", object.uid());
        let mut body = String::new();
        let is_secret = mask::holds_secret("", &saved);
        if is_secret {
            // Without this, the file's checksum would let a reader test guesses at the secret.
            body += &format!("# salt: {}\n", uuid::Uuid::new_v4().simple());
            let is_known =
                |(_, origin): &(_, _)| *origin == Origin::Variable || saved["kind"] != "Secret";
            for (prefix, origin) in HIDDEN_VALUES.into_iter().filter(is_known) {
                let values = mask::found_in(&saved, origin).into_iter();
                body.extend(values.map(|value| format!("{prefix}{}\n", hex::encode(value))));
            }
        }
        body += &yaml::to_string(&saved)?;
        self.count += 1;
        [(head, false), (body, is_secret)].iter().try_for_each(|(text, is_secret)| {
            self.hasher.update(text);
            self.file.append(&*self.vault.seal(text, *is_secret)?)
        })
    }

    pub fn finish(mut self) -> Result<usize> {
        self.file.append(&*self.vault.seal(&trailer(self.count, self.hasher), false)?)?;
        self.file.commit()?;
        Ok(self.count)
    }
}

fn trailer(count: usize, hasher: Sha256) -> String {
    format!("{TRAILER}objects={count} sha256={}\n", hex::encode(hasher.finalize()))
}

/// Whether `text` is a backup, or a part of one.
pub fn is_backup(text: &str) -> bool {
    text.lines().any(|line| line.starts_with(DOCUMENT) || line.starts_with(TRAILER))
}

/// Passes each saved object, with its UID, to `take`. The file is intact only if this returns `Ok`.
pub fn read(path: &Path, vault: &Vault, mut take: impl FnMut(Object)) -> Result<()> {
    let damaged = |cause: &str| {
        Error::new(format!("the backup {} is damaged: {cause}", path.display()))
            .hint("put back an untouched copy of this file")
    };
    let mut lines = vault.lines(path)?;
    let mut hasher = Sha256::new();
    let mut count = 0;
    let mut document = String::new();
    loop {
        let line = lines.next().ok_or_else(|| damaged("it ends before its checksum"))??;
        if count == 0 && document.is_empty() && !is_backup(&line) {
            return Err(damaged("it does not begin as one does, if it is a backup at all"));
        }
        if line.starts_with(DOCUMENT) && line.ends_with("\r\n") {
            return Err(damaged("its line ends have been changed to CRLF"));
        }
        if !document.is_empty() && (line.starts_with(DOCUMENT) || line.starts_with(TRAILER)) {
            take(
                parse(&std::mem::take(&mut document))
                    .ok_or_else(|| damaged("an object does not parse"))?,
            );
            count += 1;
        }
        if line.starts_with(TRAILER) {
            let whole = lines.next().is_none() && line == trailer(count, hasher);
            return if whole { Ok(()) } else { Err(damaged("its checksum does not match")) };
        }
        hasher.update(&line);
        document += &line;
    }
}

fn parse(document: &str) -> Option<Object> {
    let uid = document.lines().next()?.strip_prefix(DOCUMENT)?;
    for (prefix, origin) in HIDDEN_VALUES {
        for value in document.lines().filter_map(|line| line.strip_prefix(prefix)) {
            mask::learn(str::from_utf8(&hex::decode(value).ok()?).ok()?, origin);
        }
    }
    let parsed = yaml::parse_generated("saved object", document).ok()?;
    let mut object = parsed.documents.first()?.to_manifest_value();
    FieldPath::of(["metadata", "uid"]).set(&mut object, Some(uid.into()));
    Some(Object::from(object)).inspect(learn_if_secret)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_backup_reads_back_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("configmaps.yaml");
        let lookalike = format!("a\n{DOCUMENT}x\n{TRAILER}\n\n");
        let objects = ["1", "2"].map(|uid| {
            Object::from(json!({"metadata": {"name": "a", "uid": uid}, "zdata": {"k": lookalike}}))
        });
        let mut writer = Writer::create(&path, &Vault::default()).unwrap();
        objects.iter().try_for_each(|object| writer.add(object)).unwrap();
        assert!(!path.exists());
        assert_eq!(writer.finish().unwrap(), 2);

        let mut found = Vec::new();
        read(&path, &Vault::default(), |object| found.push(object)).unwrap();
        assert_eq!(found, objects);

        let whole = std::fs::read_to_string(&path).unwrap();
        for damaged in
            [&whole[..whole.len() / 2], &whole.replace("name: a", "name: b"), &whole.repeat(2)]
        {
            std::fs::write(&path, damaged).unwrap();
            assert!(
                read(&path, &Vault::default(), drop).unwrap_err().message.contains("is damaged")
            );
        }
    }
}
