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
        if text.lines().any(vault::is_sealed) {
            return Ok(());
        }
        let mut objects = Vec::new();
        backup_file::read(path, vault, |object| objects.push(object))?;
        if is_due(objects.iter().any(|object| mask::holds_secret("", &object.content())))? {
            let mut file = backup_file::Writer::create(path, vault)?;
            objects.iter().try_for_each(|object| file.add(object))?;
            file.finish()?;
        }
        return Ok(());
    }
    // A later version may have added to a log.
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    let mut sealed = String::new();
    for part in lines.chunk_by(|a, b| vault::is_sealed(a) == vault::is_sealed(b)).map(<[_]>::concat)
    {
        let needs_it = !vault::is_sealed(&part) && is_due(mask::hide_content(&part) != part)?;
        sealed += &if needs_it { vault.seal(&part, true)? } else { part.as_str().into() };
    }
    if sealed == text { Ok(()) } else { write_atomically(path, &sealed) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::secrets::key::Key;

    #[test]
    fn a_log_that_is_partly_encrypted_loses_its_other_secrets_and_reads_the_same() {
        let (folder, vault) =
            (tempfile::tempdir().unwrap(), Vault::default().with_keys(&[Key::generate().unwrap()]));
        let path = folder.path().join("step.log");
        std::fs::write(
            &path,
            format!("password=from-of-old\n{}plain\n", vault.seal("new\n", true).unwrap()),
        )
        .unwrap();
        seal(&path, &vault).unwrap();
        let stored = std::fs::read_to_string(&path).unwrap();
        assert!(!stored.contains("from-of-old") && stored.ends_with("\nplain\n"), "{stored}");
        let read: Result<String> = vault.lines(&path).unwrap().collect();
        assert_eq!(read.unwrap(), "password=from-of-old\nnew\nplain\n");
    }
}
