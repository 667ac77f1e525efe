//! Encrypts what is stored: secrets under a generated key, or everything under a passphrase.
//!
//! Each piece of text becomes one line that only needs its key, so a file can be appended to,
//! streamed and moved. Text that was stored in clear passes through. This is a stored format:
//!
//! ```text
//! migrate-encrypted-v1:BASE64(salt, check, nonce, AES-256-GCM ciphertext and tag)
//! migrate-encrypted-v2:KEY-ID:BASE64(nonce, AES-256-GCM ciphertext and tag)
//! ```

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::key::{Key, KeyFolder, damaged};
use super::passphrase::{self, Passphrase};
use crate::error::{Error, ErrorKind, IoContext, Result};

/// The name of the Secret in which a cluster keeps its keys.
pub const KEY_SECRET: &str = "eks-migrate-key";

const ANY_VERSION: &str = "migrate-encrypted-v";
const BY_PASSPHRASE: &str = "migrate-encrypted-v1:";
const BY_KEY: &str = "migrate-encrypted-v2:";

#[derive(Clone, Default)]
pub struct Vault {
    passphrase: Option<Rc<Passphrase>>,
    pub folder: Option<KeyFolder>,
    /// The key that new secrets are encrypted with. Only a session with a cluster has one.
    key: Option<Key>,
    /// The keys that have been found so far, by their ids.
    found: Rc<RefCell<HashMap<String, Key>>>,
}

impl Vault {
    pub fn from_env() -> Self {
        Self { folder: KeyFolder::from_env(), ..Self::new(Passphrase::given()) }
    }

    pub fn new(passphrase: Option<Passphrase>) -> Self {
        Self { passphrase: passphrase.map(Rc::new), ..Self::default() }
    }

    /// Returns a vault that encrypts with the first of `keys`, and opens what any of them sealed.
    pub fn with_keys(&self, keys: &[Key]) -> Self {
        self.found.borrow_mut().extend(keys.iter().map(|key| (key.id(), key.clone())));
        Self { key: keys.first().cloned(), ..self.clone() }
    }

    pub fn has_passphrase(&self) -> bool {
        self.passphrase.is_some()
    }

    pub fn key(&self) -> Result<&Key> {
        self.key.as_ref().ok_or_else(|| Error::new("there is no key to encrypt a secret with"))
    }

    pub fn find_key(&self, id: &str) -> Option<Key> {
        let mut found = self.found.borrow_mut();
        if !found.contains_key(id) {
            found.insert(id.to_owned(), self.folder.as_ref()?.find(id)?);
        }
        found.get(id).cloned()
    }

    /// Returns `text` as it is to be stored. Encrypted text is one whole line.
    pub fn seal<'a>(&self, text: &'a str, is_secret: bool) -> Result<Cow<'a, str>> {
        let (prefix, sealed) = match &self.passphrase {
            Some(passphrase) => (BY_PASSPHRASE.to_owned(), passphrase.seal(text)?),
            None if is_secret => {
                let key = self.key()?;
                (format!("{BY_KEY}{}:", key.id()), key.cipher()?.seal(text)?)
            }
            None => return Ok(text.into()),
        };
        Ok(format!("{prefix}{}\n", BASE64_STANDARD.encode(sealed)).into())
    }

    /// Returns what [`Self::seal`] was given. `path` is where it was stored.
    pub fn open<'a>(&self, stored: &'a str, path: &Path) -> Result<Cow<'a, str>> {
        let line = stored.trim_start_matches('\u{feff}');
        let decode =
            |sealed: &str| BASE64_STANDARD.decode(sealed.trim_end()).map_err(|_| damaged(path));
        if let Some(sealed) = line.strip_prefix(BY_PASSPHRASE) {
            let passphrase = self.passphrase.as_ref().ok_or_else(|| {
                let name = passphrase::VARIABLE;
                Error::new(format!("{} is encrypted", path.display()))
                    .hint(format!("set {name} to the passphrase that it was written with"))
            })?;
            Ok(passphrase.open(&mut decode(sealed)?, path)?.into())
        } else if let Some(sealed) = line.strip_prefix(BY_KEY) {
            let (id, sealed) = sealed.split_once(':').ok_or_else(|| damaged(path))?;
            let key = self.find_key(id).ok_or_else(|| self.missing(id, path))?;
            Ok(key.cipher()?.open(&mut decode(sealed)?, path)?.into())
        } else if is_sealed(line) {
            Err(Error::new(format!("{} is encrypted in a newer way", path.display()))
                .hint("use the version of migrate that wrote it, or a later one"))
        } else {
            Ok(stored.into())
        }
    }

    fn missing(&self, id: &str, path: &Path) -> Error {
        let folder = self.folder.as_ref().map_or(Path::new("$MIGRATE_KEY_DIR"), |it| &it.path);
        let (path, folder) = (path.display(), folder.display());
        Error::new(format!(
            "the secrets in {path} are encrypted with the key {id}, which is neither in {folder} \
             nor in a Secret {KEY_SECRET} that this user can read; nothing was changed"
        ))
        .hint(format!(
            "use the cluster and --lock-namespace of the run, with `get` on that Secret; or copy the \
             file {id} there, inside its own folder, from a machine that has run it. If it is lost \
             for good, another --state-dir starts afresh, with no rollback"
        ))
        .with_kind(ErrorKind::KeyMissing)
    }

    /// Reads the lines of a file that was written through [`Self::seal`], each with its line end.
    pub fn lines(&self, path: &Path) -> Result<impl Iterator<Item = Result<String>>> {
        let mut file = BufReader::new(File::open(path).doing("read", path)?);
        let stored = std::iter::from_fn(move || {
            let mut line = String::new();
            file.read_line(&mut line).map(|read| (read > 0).then_some(line)).transpose()
        });
        let split =
            |text: &str| text.split_inclusive('\n').map(|line| Ok(line.to_owned())).collect();
        Ok(stored.flat_map(move |line| {
            let line = line.map_err(|cause| match cause.kind() {
                std::io::ErrorKind::InvalidData => {
                    Error::new(format!("{} is not UTF-8 text", path.display()))
                        .hint("name a backup, a log or a leftovers file, as it was written")
                }
                _ => Error::io("read", path, &cause),
            });
            let lines = line.and_then(|line| Ok(split(&self.open(&line, path)?)));
            lines.unwrap_or_else(|error| vec![Err(error)])
        }))
    }
}

pub fn is_sealed(stored: &str) -> bool {
    stored.trim_start_matches('\u{feff}').starts_with(ANY_VERSION)
}
