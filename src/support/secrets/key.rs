//! The keys that are generated where there is no passphrase, and their copies on this machine.

use std::path::{Path, PathBuf};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use rustix::fs::{Access, access};

use crate::error::{Error, Result};
use crate::support::digest::file_name;
use crate::support::files::{entries, write_atomically};

pub const FOLDER_VARIABLE: &str = "MIGRATE_KEY_DIR";

/// 256 random bits. Each use has a key of its own, which is derived from these.
#[derive(Clone, PartialEq, Eq)]
pub struct Key([u8; 32]);

impl Key {
    pub fn generate() -> Result<Self> {
        random().map(Self)
    }

    /// Reads what [`Self::text`] wrote.
    pub fn parse(text: &str) -> Option<Self> {
        hex::decode(text.trim()).ok()?.try_into().ok().map(Self)
    }

    pub fn text(&self) -> String {
        hex::encode(self.0) + "\n"
    }

    /// Returns its public name.
    pub fn id(&self) -> String {
        hex::encode(&self.derive("id").as_ref()[..8])
    }

    /// Returns a hash of `text` that no one can compute, or test a guess against, without the key.
    pub fn hash(&self, text: &str) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.derive("hash").as_ref());
        hex::encode(hmac::sign(&key, text.as_bytes()))
    }

    pub(super) fn cipher(&self) -> Result<Cipher> {
        Cipher::new(self.derive("encrypt").as_ref())
    }

    fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), purpose.as_bytes())
    }
}

/// The user's own copies: a folder for each cluster, and in that a file for each key.
#[derive(Clone)]
pub struct KeyFolder {
    pub path: PathBuf,
    /// This is false in a pod or a CI job, whose home folder may be thrown away.
    pub is_lasting: bool,
}

impl KeyFolder {
    pub fn from_env() -> Option<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        if let Some(path) = variable(FOLDER_VARIABLE) {
            return Some(Self { path: path.into(), is_lasting: true });
        }
        let config = variable("XDG_CONFIG_HOME").map(PathBuf::from);
        let config = config.or_else(|| Some(std::env::home_dir()?.join(".config")))?;
        let is_throwaway = ["KUBERNETES_SERVICE_HOST", "CI", "CODEBUILD_BUILD_ID", "TF_BUILD"]
            .into_iter()
            .any(|name| variable(name).is_some());
        Some(Self { path: config.join("eks-migrate/keys"), is_lasting: !is_throwaway })
    }

    /// Returns the keys of the cluster with this UID.
    pub fn of_cluster(&self, cluster: &str) -> Vec<Key> {
        let files = entries(&self.path.join(file_name(cluster))).unwrap_or_default();
        files.iter().filter_map(|file| read(file)).collect()
    }

    /// Finds a key of any cluster, since a backup may be restored into another.
    pub fn find(&self, id: &str) -> Option<Key> {
        let folders =
            entries(&self.path).unwrap_or_default().into_iter().chain([self.path.clone()]);
        folders.filter_map(|folder| read(&folder.join(file_name(id)))).find(|key| key.id() == id)
    }

    pub fn is_writable(&self) -> bool {
        let nearest =
            self.path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
        nearest.is_dir() && access(nearest, Access::WRITE_OK).is_ok()
    }

    pub fn save(&self, cluster: &str, key: &Key) -> Result<()> {
        let path = self.path.join(file_name(cluster)).join(key.id());
        if read(&path).as_ref() == Some(key) {
            Ok(())
        } else {
            write_atomically(&path, &key.text())
        }
    }
}

fn read(file: &Path) -> Option<Key> {
    Key::parse(&std::fs::read_to_string(file).ok()?)
}

/// AES-256-GCM. What it seals is a random nonce, the ciphertext and its tag.
pub(super) struct Cipher(RandomizedNonceKey);

impl Cipher {
    pub fn new(key: &[u8]) -> Result<Self> {
        RandomizedNonceKey::new(&AES_256_GCM, key).map(Self).map_err(failed)
    }

    pub fn seal(&self, text: &str) -> Result<Vec<u8>> {
        let mut body = text.as_bytes().to_vec();
        let nonce = self.0.seal_in_place_append_tag(Aad::empty(), &mut body).map_err(failed)?;
        let nonce: &[u8; NONCE_LEN] = nonce.as_ref();
        Ok([&nonce[..], &body].concat())
    }

    pub fn open(&self, sealed: &mut [u8], path: &Path) -> Result<String> {
        let (nonce, body) = sealed.split_first_chunk_mut().ok_or_else(|| damaged(path))?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let text = self.0.open_in_place(nonce, Aad::empty(), body).map_err(|_| damaged(path))?;
        String::from_utf8(text.to_vec()).map_err(|_| damaged(path))
    }
}

pub(super) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map(|()| bytes).map_err(failed)
}

pub(super) fn damaged(path: &Path) -> Error {
    Error::new(format!("{} is damaged: a part of it does not decrypt", path.display()))
        .hint("put back an untouched copy of this file")
}

pub(super) fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot use the encryption key: {cause}"))
        .hint("check that 64 MiB of memory are free, then run the same command again")
}
