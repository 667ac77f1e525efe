//! Encrypts the secrets in a backup or a log that an earlier version has written in clear.

use std::path::Path;

use crate::engine::backup_file;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::support::files::write_atomically;
use crate::support::secrets::mask;
use crate::support::secrets::vault::{self, Vault};

/// Rewrites the file if it needs that. It fails with [`ErrorKind::KeyMissing`] if `vault` cannot.
pub fn seal(path: &Path, vault: &Vault) -> Result<()> {
    let bytes = std::fs::read(path).doing("read", path)?;
    let text = String::from_utf8_lossy(&bytes);
    if text.lines().any(vault::is_sealed) {
        return Ok(());
    }
    let is_due = |holds_secret: bool| {
        if holds_secret && !vault.has_passphrase() && vault.key().is_err() {
            return Err(Error::new(format!("{} has secrets in clear", path.display()))
                .hint(
                    "run this again with the --context of its cluster, whose key can encrypt them",
                )
                .with_kind(ErrorKind::KeyMissing));
        }
        Ok(holds_secret || vault.has_passphrase())
    };
    if backup_file::is_backup(&text) {
        let mut objects = Vec::new();
        backup_file::read(path, vault, |object| objects.push(object))?;
        if is_due(objects.iter().any(|object| mask::holds_secret("", &object.content())))? {
            let mut file = backup_file::Writer::create(path, vault)?;
            objects.iter().try_for_each(|object| file.add(object))?;
            file.finish()?;
        }
    } else if is_due(mask::hide_content(&text) != text)? {
        write_atomically(path, &*vault.seal(&text, true)?)?;
    }
    Ok(())
}
