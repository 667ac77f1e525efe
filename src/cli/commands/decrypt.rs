//! `migrate decrypt`: a stored file as it would be without a passphrase.

use std::path::Path;

use crate::cli::terminal::Terminal;
use crate::engine::backup_file;
use crate::error::Result;
use crate::support::secrets::vault::Vault;

/// It prints all or nothing, since half a backup may well be piped into kubectl.
pub fn run(file: &Path, terminal: &Terminal) -> Result<()> {
    let vault = Vault::from_env();
    let text = vault.lines(file)?.collect::<Result<String>>()?;
    // A backup may be damaged beyond recognition, but it keeps its name.
    if backup_file::is_backup(&text) || file.extension().is_some_and(|kind| kind == "yaml") {
        backup_file::read(file, &vault, drop)?;
    }
    terminal.verbatim(&text)
}
