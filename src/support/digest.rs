//! Stable names for values: digests, and file names that are safe.

use std::fs::File;
use std::io;
use std::path::Path;

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::files::entries;
use crate::error::{IoContext, Result};

/// Returns the SHA-256 of a JSON value. Its maps are sorted, so equal values have equal digests.
pub fn digest(value: &(impl Serialize + ?Sized)) -> String {
    let mut hasher = Sha256::new();
    // A hasher takes all that it is given, and JSON values always serialize.
    serde_json::to_writer(&mut hasher, value).ok();
    hex::encode(hasher.finalize())
}

/// Hashes a file, or a folder's names and contents without hidden entries such as `.git`.
pub fn of_path(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    if path.is_dir() {
        for entry in entries(path)? {
            let name = entry.file_name().unwrap_or_default().as_encoded_bytes();
            if !name.starts_with(b".") {
                hasher.update(name);
                hasher.update(of_path(&entry)?);
            }
        }
    } else if path.is_file() {
        File::open(path)
            .and_then(|mut file| io::copy(&mut file, &mut hasher))
            .doing("read", path)?;
    }
    Ok(hex::encode(hasher.finalize()))
}

/// Returns a file name for `name` that stays inside its folder and differs for different names.
pub fn file_name(name: &str) -> String {
    let safe = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.len() <= 150 && name.chars().all(safe) && name.starts_with(|c| c != '.') {
        return name.to_owned();
    }
    let stem: String =
        name.chars().take(100).map(|c| if safe(c) && c != '.' { c } else { '_' }).collect();
    format!("{stem}-{}", &digest(name)[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_cannot_leave_their_folder_or_collide() {
        assert_eq!(file_name("widgets.example.test"), "widgets.example.test");
        for hostile in ["..", "../x", "/etc", "", "a[b/c]"] {
            let name = file_name(hostile);
            assert!(!name.contains('/') && !name.starts_with('.') && !name.is_empty(), "{name}");
        }
        assert_ne!(file_name("a/b"), file_name("a b"));
    }
}
