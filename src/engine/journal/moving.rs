//! Moves a state between a folder and a bucket. The source is kept, and refuses to be used again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::database::Database;
use super::rows::Rows;
use super::{Reading, StateDir, StateLock, Store, Upgrade, bucket, clear_files};
use crate::clients::k8s;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::support::files::{entries, remove, write_atomically};
use crate::support::secrets::key::Key;
use crate::support::secrets::vault::Vault;

/// The folders that hold a state's files.
const FOLDERS: [&str; 4] = ["backups", "campaigns", "leftovers", "logs"];
/// The folder that holds the state of each cluster of a fleet.
pub const MEMBERS: &str = "clusters";

/// A move that has been checked, and has both places locked.
pub struct Move {
    from: (StateDir, Reading),
    to: (StateDir, Reading),
    rows: Rows,
    files: Vec<PathBuf>,
    is_done: bool,
    _locks: [StateLock; 2],
}

impl StateDir {
    /// Whether this folder is a bucket's working copy, which has only the files that it has used.
    pub fn is_working_copy(&self) -> bool {
        self.bucket().is_none() && bucket::state_id(&self.journal()).is_some()
    }

    /// Whether there is a journal here. Unlike a lock, this makes no folder.
    pub async fn has_any(&self) -> Result<bool> {
        Ok(self.read_even_if_moved().await?.store.is_some())
    }

    /// Returns the names of the fleet members whose state is within this one.
    pub async fn members(&self) -> Result<BTreeSet<String>> {
        let folder = self.path().join(MEMBERS);
        let paths = match self.bucket() {
            Some(_) => self.list(&folder).await?,
            None => {
                entries(&folder).unwrap_or_default().into_iter().filter(|it| it.is_dir()).collect()
            }
        };
        let name = |path: &PathBuf| {
            Some(path.strip_prefix(&folder).ok()?.iter().next()?.to_str()?.to_owned())
        };
        Ok(paths.iter().filter_map(name).collect())
    }
}

impl Move {
    /// Checks that nothing would be lost. A move that was cut off may be prepared again.
    pub async fn prepare(from: StateDir, to: StateDir) -> Result<Self> {
        const PURPOSE: &str = "(moving)";
        let locks = [from.lock(PURPOSE).await?, to.lock(PURPOSE).await?];
        let (source, target) = (from.read_even_if_moved().await?, to.read_even_if_moved().await?);
        if let Some(place) = source.moved_to.as_ref().filter(|place| **place != to.place()) {
            return Err(Error::new(format!("the state in {from} has been moved to {place}"))
                .hint("move it from there"));
        }
        source.check_free_for(&locks[0].writer(PURPOSE, None))?;
        target.check_free_for(&locks[1].writer(PURPOSE, None))?;

        let rows = rows_of(&source)?;
        let held = rows_of(&target)?;
        // What the source has been moved to may have gone on since.
        let is_done =
            source.moved_to.is_some() && target.moved_to.is_none() && target.id == source.id;
        // A move that was cut off, or the one that brought the state here, has left an earlier copy.
        let is_earlier = match (held.newest(), &source.store) {
            (Some((seq, at)), Some(store)) => target.id == source.id && store.has_had(seq, at)?,
            _ => false,
        };
        let is_free = held.runs.is_empty() || held == rows || is_earlier;
        if !is_free && !is_done {
            return Err(Error::new(format!("{to} already holds other runs, so nothing was moved"))
                .hint("choose a place that is empty; two states cannot be merged"));
        }
        let mut files = Vec::new();
        for folder in FOLDERS {
            files.extend(from.list(&from.path().join(folder)).await?);
        }
        files.retain(|file| file.strip_prefix(from.path()).is_ok_and(is_own));
        Ok(Self { from: (from, source), to: (to, target), rows, files, is_done, _locks: locks })
    }

    /// Returns how many runs and files there are.
    pub fn size(&self) -> (usize, usize) {
        (self.rows.runs.len(), self.files.len())
    }

    /// The files go first and the note last, so the source is in use until all has arrived.
    ///
    /// What an earlier version has left in clear is encrypted on its way to a bucket. Without the
    /// `key` for that, and its cluster's UID, it fails with [`ErrorKind::KeyMissing`].
    pub async fn run(self, key: Option<(&Vault, &str)>) -> Result<()> {
        let Self { from: (from, source), to: (to, target), mut rows, files, is_done, _locks } =
            self;
        if is_done || (rows.runs.is_empty() && files.is_empty()) {
            return Ok(());
        }
        if upgrade(&from, key)? {
            rows = rows_of(&from.read_even_if_moved().await?)?;
        }
        let copy = async |file: &PathBuf| {
            from.require(file).await?;
            let name = file.strip_prefix(from.path()).unwrap_or(file);
            let path = to.path().join(name);
            write_atomically(&path, &std::fs::read(file).doing("read", file)?)?;
            if from.bucket().is_none() && to.bucket().is_some() && !name.starts_with("campaigns") {
                let vault = key.map_or(&to.vault, |(vault, _)| vault);
                clear_files::seal(&path, vault).map_err(|error| error.about(&path, file))?;
            }
            to.publish(&path).await
        };
        k8s::each(&files, copy).await.into_iter().collect::<Result<()>>()?;
        match target.chain {
            Some(mut chain) => chain.replace((&source.id, rows.clone()), None).await?,
            None => {
                let db = Database::write(&to.journal())?;
                to.set_id(&source.id)?;
                db.commit(true, |db| rows.clone().replace_all(db))?;
                remove(&to.moved_note())?;
            }
        }
        match source.chain {
            Some(mut chain) => chain.replace((&source.id, rows), Some(to.place())).await,
            None => write_atomically(&from.moved_note(), &(to.place() + "\n")),
        }
    }
}

/// Whether this program has made a file. The prefix or the folder may hold others' too.
fn is_own(name: &Path) -> bool {
    let is_of_run =
        name.iter().nth(2).is_some_and(|run| run.as_encoded_bytes().starts_with(b"run-"));
    let kind = name.extension().unwrap_or_default();
    (is_of_run && kind != "partial" && kind != "replaced")
        || (name.starts_with("campaigns") && kind == "json")
}

/// Upgrades the journal, and says whether it needed that.
fn upgrade(state: &StateDir, key: Option<(&Vault, &str)>) -> Result<bool> {
    let mut due = Upgrade::clusters_due(&state.journal())?;
    due.sort_by_key(|cluster| key.is_none_or(|(_, uid)| uid != cluster.uid));
    for cluster in &due {
        let own = key.filter(|(_, uid)| *uid == cluster.uid).map(|(vault, _)| vault);
        // Any key will do to find out whether one is needed.
        let trial = state.vault.with_keys(&[Key::generate()?]);
        let upgrade = Upgrade::prepare(&state.journal(), &cluster.uid, own.unwrap_or(&trial))?;
        if own.is_none() && upgrade.as_ref().is_some_and(Upgrade::uses_key) {
            let message =
                format!("{state} has secrets in clear, from runs on `{}`", cluster.context);
            return Err(Error::new(message)
                .hint("run this again with that cluster's --context, so that its key can encrypt them")
                .with_kind(ErrorKind::KeyMissing));
        }
        upgrade.map(Upgrade::run).transpose()?;
    }
    Ok(!due.is_empty())
}

fn rows_of(reading: &Reading) -> Result<Rows> {
    reading.store.as_ref().map_or(Ok(Rows::default()), Store::rows)
}
