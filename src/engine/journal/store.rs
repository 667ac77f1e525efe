//! The journal on disk: SQLite in WAL mode, with every commit synced.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use jiff::Timestamp;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, params};
use tokio::sync::oneshot;

use super::format::{self, checksum};
use super::sealing::{self, Secrets};
use super::watermark::Watermark;
use super::{Entry, Record, Run, RunHeader, RunId, Seq};
use crate::engine::Registry;
use crate::error::{Error, IoContext, Result};
use crate::support::files::AtomicFile;
use crate::support::secrets::mask::{self, Origin};
use crate::support::secrets::vault::{self, Vault};

/// The size of SQLite's smallest page. No valid database is shorter.
const MIN_FILE_SIZE: u64 = 512;

/// The reading end of the journal.
pub struct Store {
    db: Database,
    vault: Vault,
    registry: Registry,
}

/// The SQLite file, which the reading and the writing end each open.
pub(super) struct Database {
    connection: Connection,
    path: PathBuf,
}

impl Store {
    /// Opens the journal for reading, even while a run writes it. Returns `None` if there is none.
    pub fn read(path: &Path, vault: &Vault, registry: Registry) -> Result<Option<Self>> {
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
        let db = Database::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        db.check_format()?;
        db.check_integrity(reached)?;
        let store = Self { db, vault: vault.clone(), registry };
        store.check_passphrase()?;
        Ok(Some(store))
    }

    /// Checks that the passphrase opens the journal, whichever plan is asked for. Every write
    /// passes this check first, so it is enough to try the newest entry.
    fn check_passphrase(&self) -> Result<()> {
        let open = |row: &Row<'_>| {
            verify(row, 2..4)?;
            decode(row, 3, |text| self.vault.open(text, &self.db.path).map(drop))
        };
        let query = "SELECT * FROM entries ORDER BY seq DESC LIMIT 1";
        self.db.sql(|db| db.query_row(query, [], open).optional().map(drop))
    }

    /// Whether its newest entry was saved without a passphrase.
    pub fn is_unencrypted(&self) -> Result<bool> {
        let query = "SELECT record FROM entries ORDER BY seq DESC LIMIT 1";
        let newest: Option<String> =
            self.db.sql(|db| db.query_row(query, [], |row| row.get(0)).optional())?;
        Ok(newest.is_some_and(|record| !vault::is_sealed(&record)))
    }

    /// Returns the headers of all runs, or of one plan's, oldest first.
    pub fn headers(&self, plan: Option<&str>) -> Result<Vec<RunHeader>> {
        let header = |row: &Row<'_>| {
            verify(row, 1..5)?;
            Ok(RunHeader {
                id: row.get(0)?,
                uid: row.get(1)?,
                plan: row.get(2)?,
                cluster: decode(row, 3, |json| serde_json::from_str(json))?,
                started: decode(row, 4, str::parse)?,
            })
        };
        let query = "SELECT * FROM runs WHERE ?1 IS NULL OR plan = ?1 ORDER BY id";
        self.db.sql(|db| db.prepare(query)?.query_map([plan], header)?.collect())
    }

    /// Loads a run with stand-ins for its secrets, which is enough to show it, and needs no key.
    pub fn load(&self, header: RunHeader) -> Result<Run> {
        self.load_as(header, Secrets::Masked)
    }

    pub(in crate::engine) fn load_with_secrets(&self, header: RunHeader) -> Result<Run> {
        self.load_as(header, Secrets::Opened)
    }

    fn load_as(&self, header: RunHeader, secrets: Secrets) -> Result<Run> {
        let mut run = Run::new(header);
        self.replay_as(run.header.id, secrets, |entry| run.apply_entry(entry))?;
        Ok(run)
    }

    /// Passes a run's entries to `take`, oldest first, with stand-ins for their secrets.
    pub fn replay(&self, run: RunId, take: impl FnMut(Entry)) -> Result<()> {
        self.replay_as(run, Secrets::Masked, take)
    }

    fn replay_as(&self, run: RunId, secrets: Secrets, mut take: impl FnMut(Entry)) -> Result<()> {
        let entry = |row: &Row<'_>| {
            verify(row, 2..4)?;
            let mut record = decode(row, 3, |text| -> Result<_, Cause> {
                Ok(sealing::open(text, secrets, (&self.vault, &self.db.path))?
                    .ok_or("no record")?)
            })?;
            if let Record::Intent { sensitive, known, effects, verdict, .. } = &mut record {
                effects.iter_mut().for_each(|effect| self.registry.attach_reader(effect));
                sensitive.iter().for_each(|value| mask::learn(value, Origin::Variable));
                known.iter().for_each(|value| mask::learn(value, Origin::Seen));
                if verdict.is_none() {
                    *verdict =
                        effects.iter().filter_map(|it| self.registry.reversibility(it).ok()).min();
                }
            }
            Ok(Entry { seq: row.get(0)?, at: decode(row, 2, str::parse)?, record })
        };
        self.db.sql(|db| {
            let mut query =
                db.prepare_cached("SELECT * FROM entries WHERE run = ?1 ORDER BY seq")?;
            query.query_map([run], entry)?.try_for_each(|entry| entry.map(&mut take))
        })
    }

    /// Returns the position of a run's newest entry, or zero.
    pub fn last_activity(&self, run: RunId) -> Result<Seq> {
        let query = "SELECT coalesce(max(seq), 0) FROM entries WHERE run = ?1";
        self.db.sql(|db| db.prepare_cached(query)?.query_row([run], |row| row.get(0)))
    }

    pub fn next_run_id(&self) -> Result<RunId> {
        self.db.sql(|db| {
            db.query_row("SELECT coalesce(max(id), 0) + 1 FROM runs", [], |row| row.get(0))
        })
    }
}

impl Database {
    pub(super) fn open(path: &Path, flags: OpenFlags) -> Result<Self> {
        let connection =
            Connection::open_with_flags(path, flags).map_err(|cause| describe(path, &cause))?;
        Ok(Self { connection, path: path.to_owned() })
    }

    /// Creates the journal atomically with its tables, so a file without them is always damaged.
    fn create(path: &Path) -> Result<()> {
        for orphan in ["db-wal", "db-shm"].map(|extension| path.with_extension(extension)) {
            std::fs::remove_file(orphan).ok();
        }
        std::fs::remove_file(Watermark::beside(path)).ok();
        // SQLite gives its side files the permissions of the main one.
        let file = AtomicFile::create(path)?;
        let set_up = |db: Connection| {
            db.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")?;
            db.execute_batch(format::TABLES)?;
            db.pragma_update(None, "user_version", format::VERSION)?;
            db.execute_batch("PRAGMA journal_mode = WAL;")
        };
        Connection::open(file.draft()).and_then(set_up).map_err(|cause| describe(path, &cause))?;
        file.commit()
    }

    pub(super) fn version(&self) -> Result<i64> {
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
        let query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'entries'";
        let newest: Seq = self.sql(|db| db.query_row(query, [], |row| row.get(0)))?;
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

    /// Deletes a run and overwrites its data, which may hold Secrets. Later runs reuse the space.
    pub(super) fn remove(path: &Path, run: RunId) -> Result<()> {
        Self::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?.sql(|db| {
            db.pragma_update(None, "secure_delete", true)?;
            let transaction = db.unchecked_transaction()?;
            db.execute("DELETE FROM entries WHERE run = ?1", [run])?;
            db.execute("DELETE FROM runs WHERE id = ?1", [run])?;
            transaction.commit()
        })
    }

    pub(super) fn sql<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        work(&self.connection).map_err(|cause| describe(&self.path, &cause))
    }

    fn commit(&self, batch: &[Append]) -> Result<Vec<Seq>> {
        self.sql(|db| {
            let transaction = db.unchecked_transaction()?;
            let mut insert = db.prepare_cached(
                "INSERT INTO entries (run, at, record, checksum) VALUES (?1, ?2, ?3, ?4)",
            )?;
            let insert = |Append { run, at, json, .. }: &Append| {
                let at = at.to_string();
                insert.insert(params![run, at, json, checksum(&[&at, json])])
            };
            let positions = batch.iter().map(insert).collect::<rusqlite::Result<_>>()?;
            transaction.commit().map(|()| positions)
        })
    }
}

/// Checks these columns against the checksum that follows them.
fn verify(row: &Row<'_>, columns: Range<usize>) -> rusqlite::Result<()> {
    let expected: i64 = row.get(columns.end)?;
    let texts = columns.map(|column| Ok(row.get_ref(column)?.as_str()?));
    if checksum(&texts.collect::<rusqlite::Result<Vec<_>>>()?) == expected {
        Ok(())
    } else {
        Err(rusqlite::Error::InvalidQuery)
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

fn decode<T, E: Into<Cause>>(
    row: &Row<'_>,
    column: usize,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> rusqlite::Result<T> {
    parse(row.get_ref(column)?.as_str()?).map_err(|cause| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into())
    })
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

struct Append {
    run: RunId,
    at: Timestamp,
    json: String,
    reply: oneshot::Sender<Result<Seq>>,
}

/// The writing end. Entries that arrive while a commit is being synced share the next one.
pub struct Journal {
    vault: Vault,
    queue: Option<mpsc::Sender<Append>>,
    writer: Option<std::thread::JoinHandle<()>>,
}

impl Journal {
    /// Opens the journal, setting it up if need be, and adds `new_run` to it.
    pub fn open(path: &Path, vault: &Vault, new_run: Option<&RunHeader>) -> Result<Self> {
        if !path.exists() {
            Database::create(path)?;
        }
        let store = Database::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        store.check_format()?;
        store.sql(|db| db.pragma_update(None, "synchronous", "FULL"))?;
        // Without this, a page split leaves copies of entries that pruning never erases.
        store.sql(|db| db.pragma_update(None, "secure_delete", "FAST"))?;

        if let Some(RunHeader { id, uid, plan, cluster, started }) = new_run {
            let cluster = serde_json::json!(cluster).to_string();
            let started = started.to_string();
            let sum = checksum(&[uid, plan, &cluster, &started]);
            let row = params![id, uid, plan, cluster, started, sum];
            store.sql(|db| db.execute("INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6)", row))?;
        }
        let watermark = Watermark::open(path)?;
        let (queue, appends) = mpsc::channel::<Append>();
        let writer = std::thread::spawn(move || {
            while let Ok(first) = appends.recv() {
                let batch: Vec<_> = [first].into_iter().chain(appends.try_iter()).collect();
                let positions = store.commit(&batch);
                if let Ok([.., newest]) = positions.as_deref() {
                    watermark.raise(*newest);
                }
                for (index, append) in batch.into_iter().enumerate() {
                    let position = positions.as_ref().map(|positions| positions[index]);
                    append.reply.send(position.map_err(Error::clone)).ok();
                }
            }
        });
        Ok(Self { vault: vault.clone(), queue: Some(queue), writer: Some(writer) })
    }

    /// Returns once the entry is on disk. `keep_key` is awaited first, if the entry needs the key.
    pub async fn append(
        &self,
        run: RunId,
        record: Record,
        keep_key: impl Future<Output = Result<()>>,
    ) -> Result<Entry> {
        let sealing::Sealed { text: json, uses_key } =
            sealing::seal(&serde_json::json!(record), &self.vault)?;
        if uses_key {
            keep_key.await?;
        }
        let at = Timestamp::now();
        let (reply, replied) = oneshot::channel();
        if let Some(queue) = &self.queue {
            queue.send(Append { run, at, json, reply }).ok();
        }
        let seq = replied.await.map_err(|_| Error::new("the journal's writer has stopped"))??;
        Ok(Entry { seq, at, record })
    }
}

/// Lets SQLite fold its write-ahead log into the main file before the process ends.
impl Drop for Journal {
    fn drop(&mut self) {
        self.queue = None;
        if let Some(writer) = self.writer.take() {
            writer.join().ok();
        }
    }
}
