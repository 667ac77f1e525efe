//! `migrate decrypt`: a stored file as it would be without a passphrase.

use std::path::Path;

use crate::cli::terminal::Terminal;
use crate::error::Result;
use crate::vault;

/// It prints all or nothing, since half a backup may well be piped into kubectl.
pub fn run(file: &Path, terminal: &Terminal) -> Result<()> {
    terminal.verbatim(&vault::lines(file)?.collect::<Result<String>>()?)
}
