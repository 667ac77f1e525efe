//! `migrate decrypt`: a stored file as it would be without a passphrase.

use std::path::Path;

use crate::cli::terminal::Terminal;
use crate::error::Result;
use crate::{backup, vault};

/// It prints all or nothing, since half a backup may well be piped into kubectl.
pub fn run(file: &Path, terminal: &Terminal) -> Result<()> {
    let text = vault::lines(file)?.collect::<Result<String>>()?;
    // A backup may be damaged beyond recognition, but it keeps its name.
    if backup::is_backup(&text) || file.extension().is_some_and(|kind| kind == "yaml") {
        backup::read(file, drop)?;
    }
    terminal.verbatim(&text)
}
