//! `migrate decrypt`: prints a stored file as plain text.

use std::path::Path;

use crate::cli::terminal::Terminal;
use crate::engine::backup_file;
use crate::error::Result;
use crate::support::secrets::vault::Vault;

/// Prints the whole file or nothing, because half a backup could be piped into kubectl.
pub fn run(file: &Path, terminal: &Terminal) -> Result<()> {
    let vault = Vault::from_env();
    let text = vault.lines(file)?.collect::<Result<String>>()?;
    // The extension counts too, because a damaged backup may no longer look like one.
    if backup_file::is_backup(&text) || file.extension().is_some_and(|kind| kind == "yaml") {
        backup_file::read(file, &vault, drop)?;
    }
    terminal.verbatim(&text)
}
