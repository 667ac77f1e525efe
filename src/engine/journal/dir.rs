//! The layout of the state directory, and the lock that keeps two local runs apart.

use std::fs::{File, Permissions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::watermark::Watermark;
use super::{RunHeader, Store, Writer};
use crate::clients::aws::Bucket;
use crate::engine::Registry;
use crate::engine::session::operator;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::support::digest::file_name;
use crate::support::files::{create_private_dir, open_private, write_atomically};
use crate::support::secrets::vault::Vault;

/// The files that this program keeps in the directory, as `.gitignore` patterns.
const OWN_FILES: [&str; 11] = [
    "/.gitignore",
    "/backups",
    "/campaigns",
    "/clusters",
    "/id",
    "/journal.db*",
    "/leftovers",
    "/lock",
    "/logs",
    "/moved",
    "/s3",
];

#[derive(Clone)]
pub struct StateDir {
    path: PathBuf,
    bucket: Option<Bucket>,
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
        Self { path: path.to_owned(), bucket: None, vault: vault.clone(), registry }
    }

    /// Returns the state in `bucket`. Its working copy is a folder within this one.
    pub fn with_bucket(self, bucket: Bucket) -> Self {
        let name = file_name(&format!("{}/{}", bucket.url.bucket, bucket.url.prefix));
        Self { path: self.path.join("s3").join(name), bucket: Some(bucket), ..self }
    }

    pub fn bucket(&self) -> Option<&Bucket> {
        self.bucket.as_ref()
    }

    /// Says where the state is, to someone on another machine.
    pub fn place(&self) -> String {
        if self.bucket.is_some() {
            return self.to_string();
        }
        let path = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        format!("{}:{}", gethostname::gethostname().display(), path.display())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join("journal.db")
    }

    /// Opens the journal in this directory as it is, without asking a bucket.
    pub(in crate::engine) fn local_store(&self) -> Result<Option<Store>> {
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

    /// Returns the backups, the logs and the leftovers of a run.
    pub(super) fn files_of(&self, run: &RunHeader) -> [PathBuf; 3] {
        [self.backups(run), self.logs(run), self.leftovers(run)]
    }

    /// Returns the file that says where the state has been moved.
    pub(super) fn moved_note(&self) -> PathBuf {
        self.path.join("moved")
    }

    /// Returns the name that this directory shares with its copies. It has none until it is locked.
    pub(super) fn id(&self) -> String {
        std::fs::read_to_string(self.path.join("id")).unwrap_or_default()
    }

    pub(super) fn set_id(&self, id: &str) -> Result<()> {
        write_atomically(&self.path.join("id"), id)
    }

    pub(super) fn lock_identity(&self) -> Option<String> {
        Some(format!("{}/{}", self.id(), self.path.join("lock").metadata().ok()?.ino()))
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
        // A directory whose journal has been deleted is a new state, and not one that is behind.
        let traces = [Watermark::beside(&self.journal()), self.journal(), self.moved_note()];
        let is_new = self.bucket.is_none() && !traces.iter().any(|file| file.exists());
        if is_new || self.id().is_empty() {
            self.set_id(&uuid::Uuid::new_v4().to_string())?;
        }
        Ok(StateLock { _file: file, identity: self.lock_identity().unwrap_or_default() })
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
        Error::new(format!("{self} is locked by another run{}", by.unwrap_or_default()))
            .hint("wait for it to end; `migrate status` shows how far it is")
            .with_kind(ErrorKind::Locked)
    }

    /// Makes a new directory private and invisible to git. A directory that holds other files keeps
    /// its mode, since each file that is written there is private anyway.
    pub(super) fn prepare(&self) -> Result<()> {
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

impl std::fmt::Display for StateDir {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.bucket {
            Some(bucket) => bucket.url.fmt(f),
            None => self.path.display().fmt(f),
        }
    }
}

impl StateLock {
    /// Describes this process to others who use the same bucket.
    pub fn writer(&self, plan: &str, lease: Option<String>) -> Writer {
        let who = format!("{} (process {}, plan {plan})", operator(), std::process::id());
        Writer { who, plan: plan.to_owned(), lease, lock: self.identity.clone() }
    }
}

/// Returns a run's folder. It includes the UID, since a new journal reuses run numbers.
fn run_folder(run: &RunHeader) -> PathBuf {
    let uid: String = run.uid.chars().take(8).collect();
    Path::new(&file_name(&run.plan)).join(file_name(&format!("run-{}-{uid}", run.id)))
}
