//! The journal's SQLite file: how it is made, opened and checked.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};

use super::rows::highest_position;
use super::watermark::Watermark;
use super::{Seq, format};
use crate::error::{Error, IoContext, Result};
use crate::support::files::{AtomicFile, folder_of, is_on_network};

/// The size of SQLite's smallest page. No valid database is shorter.
const MIN_FILE_SIZE: u64 = 512;
/// Without a write-ahead log, a writer and its readers take turns.
const LONGEST_TURN: Duration = Duration::from_secs(60);

pub(super) struct Database {
    connection: Connection,
    pub path: PathBuf,
}

impl Database {
    /// Opens the journal for reading, even while a run writes it. Returns `None` if there is none.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let reached = Watermark::read(path).unwrap_or_default();
        if !path.exists() && reached == 0 {
            return Ok(None);
        }
        if !path.exists() {
            return Err(damaged(path, "it is gone, though it has had entries").hint(format!(
                "put back the whole directory; to start afresh and give up every undo, delete {}",
                Watermark::beside(path).display()
            )));
        }
        // SQLite would treat such a short file as a new database, and delete its log.
        if path.metadata().doing("read", path)?.len() < MIN_FILE_SIZE {
            return Err(damaged(path, "it is cut short"));
        }
        // Without a write-ahead log, whoever comes first has to undo a commit that was cut off.
        let flags = if path.with_extension("db-journal").exists() {
            OpenFlags::SQLITE_OPEN_READ_WRITE
        } else {
            OpenFlags::SQLITE_OPEN_READ_ONLY
        };
        let db = Self::open(path, flags)?;
        db.check_format()?;
        db.check_integrity(reached)?;
        Ok(Some(db))
    }

    /// Opens the journal for writing, and sets it up if need be. Every commit is synced.
    pub fn write(path: &Path) -> Result<Self> {
        Self::write_on(path, is_on_network(folder_of(path)))
    }

    pub fn write_on(path: &Path, is_on_network: bool) -> Result<Self> {
        if !path.exists() {
            Self::create(path)?;
        }
        let db = Self::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        db.check_format()?;
        // A write-ahead log needs shared memory, which a network file system cannot give.
        let (mode, sync) = if is_on_network { ("DELETE", "EXTRA") } else { ("WAL", "FULL") };
        db.sql(|db| {
            db.pragma_update(None, "journal_mode", mode)?;
            db.pragma_update(None, "synchronous", sync)?;
            // Without this, a page split leaves copies of entries that pruning never erases.
            db.pragma_update(None, "secure_delete", "FAST")
        })?;
        Ok(db)
    }

    pub fn open(path: &Path, flags: OpenFlags) -> Result<Self> {
        let opened = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)
            .and_then(|connection| connection.busy_timeout(LONGEST_TURN).map(|()| connection));
        Ok(Self {
            connection: opened.map_err(|cause| describe(path, &cause))?,
            path: path.to_owned(),
        })
    }

    /// Creates the journal atomically with its tables, so a file without them is always damaged.
    fn create(path: &Path) -> Result<()> {
        // Commands that only read a bucket make its working copy too, and hold no other lock.
        let folder = File::open(folder_of(path)).doing("open", folder_of(path))?;
        folder.lock().ok();
        if path.exists() {
            return Ok(());
        }
        for orphan in ["db-wal", "db-shm", "db-journal"].map(|end| path.with_extension(end)) {
            std::fs::remove_file(orphan).ok();
        }
        std::fs::remove_file(Watermark::beside(path)).ok();
        // SQLite gives its side files the permissions of the main one.
        let file = AtomicFile::create(path)?;
        let set_up = |db: Connection| {
            db.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")?;
            db.execute_batch(format::TABLES)?;
            db.pragma_update(None, "user_version", format::VERSION)?;
            if is_on_network(folder_of(path)) {
                Ok(())
            } else {
                db.pragma_update(None, "journal_mode", "WAL")
            }
        };
        Connection::open(file.draft()).and_then(set_up).map_err(|cause| describe(path, &cause))?;
        file.commit()
    }

    pub fn version(&self) -> Result<i64> {
        self.sql(|db| db.pragma_query_value(None, "user_version", |row| row.get(0)))
    }

    fn check_format(&self) -> Result<()> {
        match self.version()? {
            ..format::OLDEST => {
                Err(damaged(&self.path, "it is not a journal of any released version"))
            }
            format::OLDEST..=format::VERSION => Ok(()),
            other => Err(Error::new(format!(
                "{} has format {other}, which is newer than this program",
                self.path.display()
            ))
            .hint("use the version of migrate that wrote it, or a later one")),
        }
    }

    /// Checks that no entry is lost or hidden by a damaged index, since a rollback would miss it.
    fn check_integrity(&self, reached: Seq) -> Result<()> {
        let integrity: String =
            self.sql(|db| db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0)))?;
        if integrity != "ok" {
            return Err(damaged(&self.path, "its tables and indexes do not agree"));
        }
        let newest = self.sql(highest_position)?;
        if newest < reached {
            let cause = format!("it has had {reached} entries, and ends after {newest}");
            return Err(damaged(&self.path, &cause).hint(format!(
                "put back the whole directory, with journal.db-wal; to do without those entries \
                 and their undo, delete {}",
                Watermark::beside(&self.path).display()
            )));
        }
        Ok(())
    }

    pub fn sql<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&self.connection).map_err(|cause| describe(&self.path, &cause))
    }

    /// Does all of `work` or none. If it `erases`, what it deletes is overwritten, Secrets and all.
    pub fn commit(
        &self,
        erases: bool,
        work: impl FnOnce(&Connection) -> rusqlite::Result<()>,
    ) -> Result<()> {
        self.sql(|db| {
            if erases {
                db.pragma_update(None, "secure_delete", true)?;
            }
            let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
            work(db)?;
            transaction.commit()
        })
    }
}

fn describe(path: &Path, cause: &rusqlite::Error) -> Error {
    use ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
    match (cause, cause.sqlite_error_code()) {
        // The decoder's message could quote a saved Secret.
        (rusqlite::Error::FromSqlConversionFailure(.., cause), _) => {
            match cause.downcast_ref::<Error>() {
                Some(unopened) => unopened.clone(),
                None => damaged(path, "an entry cannot be read, or was written by a later version"),
            }
        }
        (_, None | Some(NotADatabase | DatabaseCorrupt | Unknown)) => {
            damaged(path, "it is not as it was written")
        }
        _ => Error::new(format!("cannot use the journal {}: {cause}", path.display())).hint(
            "check the free space and the permissions there, then run the same command again",
        ),
    }
}

fn damaged(path: &Path, cause: &str) -> Error {
    Error::new(format!("the journal {} is damaged: {cause}", path.display())).hint(
        "it has been left as it is; put the directory back from a copy, or choose another --state-dir",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::journal::rows::{Batch, Rows};
    use crate::engine::testing::header;

    #[test]
    fn on_a_network_volume_there_is_no_shared_memory_and_a_cut_off_commit_is_undone() {
        let [here, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let path = here.path().join("journal.db");
        let add = |db: &Database, id| {
            db.commit(false, |db| Batch::of_run(&header(id)).write(db)).unwrap()
        };
        add(&Database::write_on(&path, false).unwrap(), 1);
        let db = Database::write_on(&path, true).unwrap();
        add(&db, 2);
        assert_eq!(
            crate::support::files::entries(here.path()).unwrap(),
            std::slice::from_ref(&path)
        );

        // With so small a cache, the file is changed before the commit.
        db.sql(|db| db.execute_batch("PRAGMA cache_size = 1; BEGIN")).unwrap();
        db.sql(|db| (3..2000).try_for_each(|id| Batch::of_run(&header(id)).write(db))).unwrap();
        for file in ["journal.db", "journal.db-journal"] {
            std::fs::copy(here.path().join(file), copy.path().join(file)).unwrap();
        }
        let crashed = Database::read(&copy.path().join("journal.db")).unwrap().unwrap();
        assert_eq!(crashed.sql(Rows::read).unwrap().runs.len(), 2);
    }
}
