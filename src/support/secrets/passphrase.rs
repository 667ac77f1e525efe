//! `MIGRATE_STATE_PASSPHRASE`, and the keys that are derived from it.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::Path;
use std::rc::Rc;
use std::sync::OnceLock;

use argon2::{Algorithm, Argon2, Params, Version};

use super::key::{Cipher, damaged, failed, random};
use crate::error::{Error, Result};

pub const VARIABLE: &str = "MIGRATE_STATE_PASSPHRASE";

static GIVEN: OnceLock<OsString> = OnceLock::new();

/// Takes the passphrase out of the environment, so that no other program inherits it. The AWS SDK
/// starts a `credential_process` itself, and cannot be told to leave a variable out.
///
/// Call this before any thread starts.
#[allow(unsafe_code)]
pub fn take_from_environment() {
    if let Some(given) = std::env::var_os(VARIABLE) {
        GIVEN.get_or_init(|| given);
        // SAFETY: The process has only one thread, so nothing reads the environment meanwhile.
        unsafe { std::env::remove_var(VARIABLE) };
    }
}

type Salt = [u8; 16];
/// Bytes that are derived along with the key. They tell a wrong passphrase from damaged text.
type KeyCheck = [u8; 8];

pub struct Passphrase {
    text: Vec<u8>,
    /// Cached keys, since deriving is slow. The first encrypts, so a state directory has one key.
    derived: RefCell<Vec<Rc<DerivedKey>>>,
}

struct DerivedKey {
    salt: Salt,
    check: KeyCheck,
    cipher: Cipher,
}

impl Passphrase {
    pub fn given() -> Option<Self> {
        GIVEN.get().map(|given| Self::new(given.as_encoded_bytes()))
    }

    /// Trims the passphrase's end: a Secret made from a file keeps a newline, and a shell does not.
    pub fn new(text: &[u8]) -> Self {
        Self { text: text.trim_ascii_end().to_vec(), derived: RefCell::default() }
    }

    /// Refuses an empty passphrase, which is most likely a CI secret that was never set.
    pub fn check(&self) -> Result<()> {
        if self.text.is_empty() {
            return Err(Error::new(format!("{VARIABLE} is set, but empty"))
                .hint("give it the passphrase, or unset it to encrypt only secrets"));
        }
        Ok(())
    }

    pub(super) fn seal(&self, text: &str) -> Result<Vec<u8>> {
        let key = self.key(None)?;
        Ok([&key.salt[..], &key.check, &key.cipher.seal(text)?].concat())
    }

    pub(super) fn open(&self, sealed: &mut [u8], path: &Path) -> Result<String> {
        let (salt, rest) = sealed.split_first_chunk_mut().ok_or_else(|| damaged(path))?;
        let (check, rest) = rest.split_first_chunk_mut().ok_or_else(|| damaged(path))?;
        let key = self.key(Some(*salt))?;
        if key.check != *check {
            return Err(Error::new(format!("{VARIABLE} does not open {}", path.display()))
                .hint("set it to the passphrase that this was written with; if it is that, the file is damaged"));
        }
        key.cipher.open(rest, path)
    }

    /// Returns the key for this salt, or any key if no salt is given.
    fn key(&self, salt: Option<Salt>) -> Result<Rc<DerivedKey>> {
        let mut keys = self.derived.borrow_mut();
        if let Some(key) = keys.iter().find(|key| salt.is_none_or(|salt| salt == key.salt)) {
            return Ok(key.clone());
        }
        let salt = salt.map_or_else(random, Ok)?;
        Ok(keys.push_mut(DerivedKey::derive(&self.text, salt)?.into()).clone())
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
        let (key, check) = derived.split_at(32);
        Ok(Self { salt, check: check.try_into().map_err(failed)?, cipher: Cipher::new(key)? })
    }
}
