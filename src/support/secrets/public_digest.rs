//! Digests that go into saved previews and approvals, where anyone may read them.
//!
//! They are made before any key exists, and compared on other machines. So one that covers a secret
//! is salted and slow, as the hash of a password is.

use std::cell::OnceCell;

use argon2::Argon2;
use serde::{Serialize, Serializer};

use crate::support::digest::digest;

const SLOW: &str = "argon2id:";

#[derive(Default)]
pub struct PublicDigest {
    plain: String,
    salt: String,
    is_secret: bool,
    slow: OnceCell<String>,
}

impl PublicDigest {
    pub fn new(value: &impl Serialize, salt: &str, is_secret: bool) -> Self {
        Self { plain: digest(value), salt: digest(salt), is_secret, slow: OnceCell::new() }
    }

    pub fn text(&self) -> &str {
        if self.is_secret { self.slow() } else { self.quick() }
    }

    /// Compares in the form of `published`, whose writer may have known of more secrets, or fewer.
    pub fn matches(&self, published: &str) -> bool {
        published == if published.starts_with(SLOW) { self.slow() } else { self.quick() }
    }

    fn quick(&self) -> &str {
        self.plain.get(..32).unwrap_or_default()
    }

    /// Uses Argon2id with 19 MiB and two passes.
    fn slow(&self) -> &str {
        self.slow.get_or_init(|| {
            let mut hash = [0; 16];
            let (text, salt) = (self.plain.as_bytes(), self.salt.as_bytes());
            match Argon2::default().hash_password_into(text, salt, &mut hash) {
                Ok(()) => SLOW.to_owned() + &hex::encode(hash),
                // Memory has run out. A random digest matches nothing, which is safe.
                Err(_) => format!("{SLOW}{}", uuid::Uuid::new_v4()),
            }
        })
    }
}

impl Serialize for PublicDigest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_one_is_salted_and_either_form_can_be_compared() {
        let of = |value: &str, salt, is_secret| PublicDigest::new(&value, salt, is_secret);
        let (secret, plain) = (of("a", "x", true), of("a", "x", false));
        assert!(!secret.text().contains(plain.text()));
        assert!(plain.matches(secret.text()) && secret.matches(plain.text()));
        assert!(!of("b", "x", true).matches(secret.text()));
        assert!(!of("a", "y", true).matches(secret.text()));
    }
}
