//! The journal on disk: SQLite in WAL mode, with every commit synced.

use std::path::{Path, PathBuf};
use std::sync::mpsc;

use jiff::Timestamp;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, OpenFlags, Row, params};
use tokio::sync::oneshot;

use super::{Entry, Record, Run, RunHeader, RunId, Seq};
use crate::error::{Error, Result};
use crate::files::open_private;

const FORMAT: i64 = 1;

const SCHEMA: &str = "
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, uid TEXT NOT NULL UNIQUE, plan TEXT NOT NULL,
        cluster TEXT NOT NULL, started TEXT NOT NULL
    ) STRICT;
    CREATE INDEX runs_by_plan ON runs (plan, id);
    CREATE TABLE entries (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL REFERENCES runs (id),
        at TEXT NOT NULL, record TEXT NOT NULL
    ) STRICT;
    CREATE INDEX entries_by_run ON entries (run, seq);
";

pub struct Store {
    connection: Connection,
    path: PathBuf,
}

impl Store {
    /// Opens the journal for reading, which works while a run writes it. `None` if there is none.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let store = Self::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        Ok((store.format()? == FORMAT).then_some(store))
    }

    fn open(path: &Path, flags: OpenFlags) -> Result<Self> {
        let connection =
            Connection::open_with_flags(path, flags).map_err(|cause| describe(path, &cause))?;
        Ok(Self { connection, path: path.to_owned() })
    }

    /// Zero for a journal that has not been set up yet.
    fn format(&self) -> Result<i64> {
        match self.sql(|db| db.pragma_query_value(None, "user_version", |row| row.get(0)))? {
            known @ (0 | FORMAT) => Ok(known),
            other => Err(Error::new(format!(
                "{} has format {other}, which is newer than this program",
                self.path.display()
            ))
            .hint("use the version of migrate that wrote it, or a later one")),
        }
    }

    /// The headers of all runs, or of one plan's, oldest first.
    pub fn headers(&self, plan: Option<&str>) -> Result<Vec<RunHeader>> {
        let header = |row: &Row<'_>| {
            Ok(RunHeader {
                id: row.get(0)?,
                uid: row.get(1)?,
                plan: row.get(2)?,
                cluster: decode(row, 3, |json| serde_json::from_str(json))?,
                started: decode(row, 4, str::parse)?,
            })
        };
        let query = "SELECT id, uid, plan, cluster, started FROM runs WHERE ?1 IS NULL OR plan = ?1 ORDER BY id";
        self.sql(|db| db.prepare(query)?.query_map([plan], header)?.collect())
    }

    pub fn load(&self, header: RunHeader) -> Result<Run> {
        let mut run = Run::new(header);
        self.replay(run.header.id, |entry| run.absorb(entry))?;
        Ok(run)
    }

    /// Hands over a run's entries, oldest first.
    pub fn replay(&self, run: RunId, mut take: impl FnMut(Entry)) -> Result<()> {
        let entry = |row: &Row<'_>| {
            let record = decode(row, 2, |json| serde_json::from_str(json))?;
            Ok(Entry { seq: row.get(0)?, at: decode(row, 1, str::parse)?, record })
        };
        self.sql(|db| {
            let mut query = db.prepare_cached(
                "SELECT seq, at, record FROM entries WHERE run = ?1 ORDER BY seq",
            )?;
            query.query_map([run], entry)?.try_for_each(|entry| entry.map(&mut take))
        })
    }

    /// What it held is overwritten, since that may be Secrets. Later runs use the space.
    pub(super) fn remove(path: &Path, run: RunId) -> Result<()> {
        Self::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?.sql(|db| {
            db.pragma_update(None, "secure_delete", true)?;
            let transaction = db.unchecked_transaction()?;
            db.execute("DELETE FROM entries WHERE run = ?1", [run])?;
            db.execute("DELETE FROM runs WHERE id = ?1", [run])?;
            transaction.commit()
        })
    }

    /// The position of a run's newest entry, or zero.
    pub fn last_activity(&self, run: RunId) -> Result<Seq> {
        let query = "SELECT coalesce(max(seq), 0) FROM entries WHERE run = ?1";
        self.sql(|db| db.prepare_cached(query)?.query_row([run], |row| row.get(0)))
    }

    pub fn next_run_id(&self) -> Result<RunId> {
        self.sql(|db| {
            db.query_row("SELECT coalesce(max(id), 0) + 1 FROM runs", [], |row| row.get(0))
        })
    }

    fn sql<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&self.connection).map_err(|cause| describe(&self.path, &cause))
    }

    fn commit(&self, batch: &[Append]) -> Result<Vec<Seq>> {
        self.sql(|db| {
            let transaction = db.unchecked_transaction()?;
            let mut insert =
                db.prepare_cached("INSERT INTO entries (run, at, record) VALUES (?1, ?2, ?3)")?;
            let insert = |append: &Append| {
                insert.insert(params![append.run, append.at.to_string(), append.json])
            };
            let positions = batch.iter().map(insert).collect::<rusqlite::Result<_>>()?;
            transaction.commit().map(|()| positions)
        })
    }
}

fn decode<T, E: std::error::Error + Send + Sync + 'static>(
    row: &Row<'_>,
    column: usize,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> rusqlite::Result<T> {
    parse(row.get_ref(column)?.as_str()?).map_err(|cause| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into())
    })
}

fn describe(path: &Path, cause: &rusqlite::Error) -> Error {
    let path = path.display();
    match (cause, cause.sqlite_error_code()) {
        // The decoder's message could quote a saved Secret.
        (rusqlite::Error::FromSqlConversionFailure(..), _)
        | (_, Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)) => Error::new(format!(
            "the journal {path} is damaged, or was written by a later version"
        ))
        .hint("it has been left as it is; restore it from a copy, or choose another --state-dir"),
        _ => Error::new(format!("cannot use the journal {path}: {cause}")).hint(
            "check the free space and the permissions there, then run the same command again",
        ),
    }
}

struct Append {
    run: RunId,
    at: Timestamp,
    json: String,
    reply: oneshot::Sender<Result<Seq>>,
}

/// The writing end. Entries that arrive while a commit is being synced share the next one.
pub struct Journal {
    queue: Option<mpsc::Sender<Append>>,
    writer: Option<std::thread::JoinHandle<()>>,
}

impl Journal {
    /// Opens the journal, setting it up if need be, and adds `new_run` to it.
    pub fn open(path: &Path, new_run: Option<&RunHeader>) -> Result<Self> {
        // SQLite gives its side files the permissions of the main one.
        if !path.exists() {
            open_private(path)?;
        }
        let store = Store::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let is_new = store.format()? == 0;
        store
            .sql(|db| db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"))?;
        if is_new {
            store.sql(|db| {
                db.execute_batch(&format!(
                    "BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
                ))
            })?;
        }
        if let Some(RunHeader { id, uid, plan, cluster, started }) = new_run {
            let row =
                params![id, uid, plan, serde_json::json!(cluster).to_string(), started.to_string()];
            store.sql(|db| db.execute("INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5)", row))?;
        }
        let (queue, appends) = mpsc::channel::<Append>();
        let writer = std::thread::spawn(move || {
            while let Ok(first) = appends.recv() {
                let batch: Vec<_> = [first].into_iter().chain(appends.try_iter()).collect();
                let positions = store.commit(&batch);
                for (index, append) in batch.into_iter().enumerate() {
                    let position = positions.as_ref().map(|positions| positions[index]);
                    append.reply.send(position.map_err(Error::clone)).ok();
                }
            }
        });
        Ok(Self { queue: Some(queue), writer: Some(writer) })
    }

    /// Returns once the entry is on disk.
    pub async fn append(&self, run: RunId, record: Record) -> Result<Entry> {
        let json = serde_json::to_string(&record).map_err(|cause| Error::new(cause.to_string()))?;
        let (at, (reply, replied)) = (Timestamp::now(), oneshot::channel());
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
        self.writer.take().map(std::thread::JoinHandle::join);
    }
}
