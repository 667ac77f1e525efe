//! `migrate decrypt`: prints a stored file as plain text.

use std::path::Path;

use super::read_stored;
use crate::cli::args::{ClusterArgs, StateArgs};
use crate::cli::terminal::Terminal;
use crate::engine::backup_file;
use crate::error::{Error, Result};
use crate::support::files;
use crate::support::secrets::mask;
use crate::support::secrets::vault::Vault;
use crate::support::text::some_of;

/// Prints the whole file or nothing, because half a backup could be piped into kubectl.
pub async fn run(file: &Path, cluster: &ClusterArgs, terminal: &Terminal) -> Result<()> {
    let mut no_state = StateArgs::at(Default::default());
    let text = read_stored(file, (cluster, no_state.following(cluster)), terminal, read).await?;
    // To see the secrets is what this command is for.
    mask::show_on_terminal();
    terminal.verbatim(&text)
}

fn read(file: &Path, vault: &Vault) -> Result<String> {
    if file.is_dir() {
        let all = files::under(file)?;
        let names = all.iter().filter_map(|it| it.strip_prefix(file).ok()).map(Path::display);
        return Err(Error::new(format!("{} is a folder", file.display()))
            .hint(format!("name a file in it: {}", some_of(names, 20))));
    }
    let text = vault.lines(file)?.collect::<Result<String>>()?;
    // The extension counts too, because a damaged backup may no longer look like one.
    if backup_file::is_backup(&text) || file.extension().is_some_and(|kind| kind == "yaml") {
        backup_file::read(file, vault, drop)?;
    }
    Ok(text)
}
