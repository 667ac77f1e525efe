//! Encrypts what is stored, if `MIGRATE_STATE_PASSPHRASE` is set.
//!
//! Each piece of text becomes one line that only needs the passphrase, so a file can be appended
//! to, streamed and moved. Text that was stored in clear passes through. This is a stored format:
//!
//! ```text
//! migrate-encrypted-v1:BASE64(salt, check, nonce, AES-256-GCM ciphertext and tag)
//! ```

use std::borrow::Cow;
use std::cell::RefCell;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::error::{Error, IoContext, Result};

pub const PASSPHRASE: &str = "MIGRATE_STATE_PASSPHRASE";

const ANY_VERSION: &str = "migrate-encrypted-v";
const PREFIX: &str = "migrate-encrypted-v1:";

type Salt = [u8; 16];
/// Bytes that are derived along with the key. They tell a wrong passphrase from damaged text.
type KeyCheck = [u8; 8];

/// Encrypts and decrypts stored text. With no passphrase, it stores text in clear.
#[derive(Clone, Default)]
pub struct Vault(Option<Rc<Keys>>);

impl Vault {
    pub fn from_env() -> Self {
        let given = std::env::var_os(PASSPHRASE);
        given.map(|given| Self::new(given.as_encoded_bytes())).unwrap_or_default()
    }

    /// Trims the passphrase's end: a Secret made from a file keeps a newline, and a shell does not.
    pub fn new(passphrase: &[u8]) -> Self {
        let passphrase = passphrase.trim_ascii_end().to_vec();
        Self(Some(Rc::new(Keys { passphrase, derived: RefCell::default() })))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Refuses an empty passphrase, which is most likely a CI secret that was never set.
    pub fn check_passphrase(&self) -> Result<()> {
        if self.0.as_ref().is_some_and(|keys| keys.passphrase.is_empty()) {
            return Err(Error::new(format!("{PASSPHRASE} is set, but empty"))
                .hint("give it the passphrase, or unset it to keep the state in clear"));
        }
        Ok(())
    }

    /// Returns `text` as it is to be stored. Encrypted text is one whole line.
    pub fn seal<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        self.0.as_ref().map_or(Ok(text.into()), |keys| keys.seal(text).map(Cow::from))
    }

    /// Returns what [`Self::seal`] was given. `path` is where it was stored.
    pub fn open<'a>(&self, stored: &'a str, path: &Path) -> Result<Cow<'a, str>> {
        if !is_sealed(stored) {
            return Ok(stored.into());
        }
        let Some(sealed) = stored.trim_start_matches('\u{feff}').strip_prefix(PREFIX) else {
            return Err(Error::new(format!("{} is encrypted in a newer way", path.display()))
                .hint("use the version of migrate that wrote it, or a later one"));
        };
        let Some(keys) = &self.0 else {
            return Err(Error::new(format!("{} is encrypted", path.display()))
                .hint(format!("set {PASSPHRASE} to the passphrase that it was written with")));
        };
        keys.open(sealed, path).map(Cow::from)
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
                ErrorKind::InvalidData => {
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

struct Keys {
    passphrase: Vec<u8>,
    /// Cached keys, since deriving is slow. The first encrypts, so a state directory has one key.
    derived: RefCell<Vec<Rc<DerivedKey>>>,
}

struct DerivedKey {
    salt: Salt,
    check: KeyCheck,
    cipher: RandomizedNonceKey,
}

impl Keys {
    fn seal(&self, text: &str) -> Result<String> {
        let key = self.key(None)?;
        let mut body = text.as_bytes().to_vec();
        let nonce = key.cipher.seal_in_place_append_tag(Aad::empty(), &mut body).map_err(failed)?;
        let nonce: &[u8; NONCE_LEN] = nonce.as_ref();
        let bytes = [&key.salt[..], &key.check, nonce, &body].concat();
        Ok(format!("{PREFIX}{}\n", BASE64_STANDARD.encode(bytes)))
    }

    fn open(&self, sealed: &str, path: &Path) -> Result<String> {
        let damaged = || {
            Error::new(format!("{} is damaged: a part of it does not decrypt", path.display()))
                .hint("put back an untouched copy of this file")
        };
        let mut bytes = BASE64_STANDARD.decode(sealed.trim_end()).map_err(|_| damaged())?;
        let (salt, rest) = bytes.split_first_chunk_mut().ok_or_else(damaged)?;
        let (check, rest) = rest.split_first_chunk_mut().ok_or_else(damaged)?;
        let (nonce, body) = rest.split_first_chunk_mut().ok_or_else(damaged)?;
        let key = self.key(Some(*salt))?;
        if key.check != *check {
            return Err(Error::new(format!("{PASSPHRASE} does not open {}", path.display()))
                .hint("set it to the passphrase that this was written with; if it is that, the file is damaged"));
        }
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let text = key.cipher.open_in_place(nonce, Aad::empty(), body).map_err(|_| damaged())?;
        String::from_utf8(text.to_vec()).map_err(|_| damaged())
    }

    /// Returns the key for this salt, or any key if no salt is given.
    fn key(&self, salt: Option<Salt>) -> Result<Rc<DerivedKey>> {
        let mut keys = self.derived.borrow_mut();
        if let Some(key) = keys.iter().find(|key| salt.is_none_or(|salt| salt == key.salt)) {
            return Ok(key.clone());
        }
        let mut fresh = Salt::default();
        aws_lc_rs::rand::fill(&mut fresh).map_err(failed)?;
        Ok(keys
            .push_mut(DerivedKey::derive(&self.passphrase, salt.unwrap_or(fresh))?.into())
            .clone())
    }
}

impl DerivedKey {
    /// Derives a key by Argon2id with 64 MiB, three passes and four lanes.
    fn derive(passphrase: &[u8], salt: Salt) -> Result<Self> {
        let costs = Params::new(64 << 10, 3, 4, None).map_err(failed)?;
        let mut derived = [0; 32 + size_of::<KeyCheck>()];
        Argon2::new(Algorithm::Argon2id, Version::V0x13, costs)
            .hash_password_into(passphrase, &salt, &mut derived)
            .map_err(failed)?;
        let (key, check) = derived.split_at(AES_256_GCM.key_len());
        let cipher = RandomizedNonceKey::new(&AES_256_GCM, key).map_err(failed)?;
        Ok(Self { salt, check: check.try_into().map_err(failed)?, cipher })
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot use {PASSPHRASE}: {cause}"))
        .hint("check that 64 MiB of memory are free, then run the same command again")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(vault: &Vault, stored: &str) -> Result<String, String> {
        vault.open(stored, "f".as_ref()).map(Cow::into_owned).map_err(|error| error.message)
    }

    #[test]
    fn only_the_passphrase_opens_what_is_sealed() {
        let (writer, text) = (Vault::new(b"right"), "two\n줄\n");
        let stored = writer.seal(text).unwrap();
        assert_eq!(stored.lines().count(), 1);
        assert_ne!(stored, writer.seal(text).unwrap());
        assert_eq!(opened(&Vault::new(b"right\n"), &stored).unwrap(), text);
        assert!(opened(&Vault::new(b"wrong"), &stored).unwrap_err().contains("does not open"));
    }

    #[test]
    fn every_cut_and_every_flipped_byte_past_the_keys_check_is_damage() {
        let vault = Vault::new(b"right");
        let stored = vault.seal("text").unwrap();
        let whole = BASE64_STANDARD.decode(stored[PREFIX.len()..].trim_end()).unwrap();
        let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
        let flipped = (size_of::<(Salt, KeyCheck)>()..whole.len()).map(|at| {
            let mut bytes = whole.clone();
            bytes[at] ^= 1;
            bytes
        });
        for bytes in cut.chain(flipped) {
            let stored = format!("{PREFIX}{}", BASE64_STANDARD.encode(bytes));
            assert!(opened(&vault, &stored).unwrap_err().contains("is damaged"));
        }
    }

    /// The line was made from the format's description with Python's `cryptography`.
    #[test]
    fn the_stored_format_stays_readable() {
        let stored = "migrate-encrypted-v1:78Jr3AKHBfVusoWV6uGQEzSXYxVdwvlajzRJuNpXNlg5Rp9m6/qvLkhlH0LqWDAu5N+I+6+ElzU=";
        assert_eq!(opened(&Vault::new(b"right"), stored).unwrap(), "text");
    }
}
