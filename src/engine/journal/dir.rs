//! The layout of the state directory, and the lock that keeps two local runs apart.

use std::fs::{File, Permissions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{RunHeader, Store};
use crate::engine::Registry;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::support::digest::file_name;
use crate::support::files::{create_private_dir, open_private, write_atomically};
use crate::support::secrets::vault::Vault;

/// The files that this program keeps in the directory, as `.gitignore` patterns.
const OWN_FILES: [&str; 9] = [
    "/.gitignore",
    "/backups",
    "/campaigns",
    "/clusters",
    "/id",
    "/journal.db*",
    "/leftovers",
    "/lock",
    "/logs",
];

#[derive(Clone)]
pub struct StateDir {
    path: PathBuf,
    pub vault: Vault,
    pub(super) registry: Registry,
}

/// The lock is held until this is dropped. The system releases it if the process dies.
pub struct StateLock {
    _file: File,
    /// This is the same for every run from this directory, and different for a copy of it.
    pub identity: String,
}

impl StateDir {
    pub fn new(path: &Path, vault: &Vault, registry: Registry) -> Self {
        Self { path: path.to_owned(), vault: vault.clone(), registry }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join("journal.db")
    }

    pub fn store(&self) -> Result<Option<Store>> {
        Store::read(&self.journal(), &self.vault, self.registry)
    }

    pub fn backups(&self, run: &RunHeader) -> PathBuf {
        self.path.join("backups").join(run_folder(run))
    }

    /// Returns the folder for the output of a run's commands.
    pub fn logs(&self, run: &RunHeader) -> PathBuf {
        self.path.join("logs").join(run_folder(run))
    }

    /// Returns the file where a rollback saves the earlier state of what it could not restore.
    pub fn leftovers(&self, run: &RunHeader) -> PathBuf {
        self.path.join("leftovers").join(run_folder(run)).with_added_extension("yaml")
    }

    pub async fn lock(&self, plan: &str) -> Result<StateLock> {
        self.prepare()?;
        let path = self.path.join("lock");
        let file = open_private(&path)?;
        // `status` holds the lock for an instant to see whether anyone else does.
        for tries_left in (0..5).rev() {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(cause)) => return Err(Error::io("lock", &path, &cause)),
                Err(TryLockError::WouldBlock) if tries_left > 0 => {
                    tokio::time::sleep(Duration::from_millis(40)).await;
                }
                Err(TryLockError::WouldBlock) => return Err(self.in_use()),
            }
        }
        let note = format!("{plan} {}", std::process::id());
        file.set_len(0)
            .and_then(|()| file.write_all_at(note.as_bytes(), 0))
            .doing("write", &path)?;
        let id = self.path.join("id");
        if !id.exists() {
            write_atomically(&id, &uuid::Uuid::new_v4().to_string())?;
        }
        let inode = file.metadata().doing("read", &path)?.ino();
        let identity = format!("{}/{inode}", std::fs::read_to_string(&id).doing("read", &id)?);
        Ok(StateLock { _file: file, identity })
    }

    /// Returns the plan and the process id of the run that holds the lock now, if one does.
    pub fn holder(&self) -> Option<(String, String)> {
        let file = File::open(self.path.join("lock")).ok()?;
        file.try_lock_shared().err()?;
        let note = std::io::read_to_string(file).ok()?;
        note.split_once(' ').map(|(plan, pid)| (plan.to_owned(), pid.to_owned()))
    }

    fn in_use(&self) -> Error {
        let by = self.holder().map(|(plan, pid)| format!(" of `{plan}` (process {pid})"));
        Error::new(format!(
            "{} is locked by another run{}",
            self.path.display(),
            by.unwrap_or_default()
        ))
        .hint("wait for it to end; `migrate status` shows how far it is")
        .with_kind(ErrorKind::Locked)
    }

    /// Makes a new directory private and invisible to git. A directory that holds other files keeps
    /// its mode, since each file that is written there is private anyway.
    fn prepare(&self) -> Result<()> {
        create_private_dir(&self.path)?;
        let ignore = self.path.join(".gitignore");
        let mut entries = std::fs::read_dir(&self.path).doing("read", &self.path)?;
        let is_new = entries.all(|entry| entry.is_ok_and(|entry| entry.path() == ignore));
        if is_new {
            // A mounted volume may belong to someone else, and cannot be changed.
            std::fs::set_permissions(&self.path, Permissions::from_mode(0o700)).ok();
        }
        // An existing `.gitignore` may be the user's own, or be empty because the disk was full.
        let ignored = std::fs::read(&ignore).unwrap_or_default();
        let ignored = String::from_utf8_lossy(&ignored);
        let has = |pattern: &str| ignored.lines().any(|line| line == "*" || line == pattern);
        let wanted: &[_] = if is_new && ignored.is_empty() { &["*"] } else { &OWN_FILES };
        let missing = Vec::from_iter(wanted.iter().copied().filter(|pattern| !has(pattern)));
        if missing.is_empty() {
            return Ok(());
        }
        let gap = if ignored.is_empty() || ignored.ends_with('\n') { "" } else { "\n" };
        let file = File::options().create(true).append(true).open(&ignore);
        file.and_then(|mut file| writeln!(file, "{gap}{}", missing.join("\n")))
            .doing("write", &ignore)
    }
}

/// Returns a run's folder. It includes the UID, since a new journal reuses run numbers.
fn run_folder(run: &RunHeader) -> PathBuf {
    let uid: String = run.uid.chars().take(8).collect();
    Path::new(&file_name(&run.plan)).join(file_name(&format!("run-{}-{uid}", run.id)))
}
