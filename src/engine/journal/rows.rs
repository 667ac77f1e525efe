//! The journal's rows as they are stored, to be added to it or carried to another place.
//!
//! Their field names are a stored format, since a bucket's pieces hold them.

use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};

use super::format::{checksum, verify};
use super::{RunHeader, RunId, Seq};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    pub runs: Vec<RunRow>,
    pub entries: Vec<EntryRow>,
    /// The highest position that an entry has ever had. That entry may have been pruned.
    pub reached: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRow {
    id: RunId,
    uid: String,
    plan: String,
    cluster: String,
    started: String,
    checksum: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryRow {
    seq: Seq,
    run: RunId,
    at: String,
    record: String,
    checksum: i64,
}

/// What one commit does to the journal.
#[derive(Default)]
pub struct Batch {
    pub added: Rows,
    pub removed: Vec<RunId>,
}

impl Batch {
    pub fn of_run(RunHeader { id, uid, plan, cluster, started }: &RunHeader) -> Self {
        let (cluster, started) = (serde_json::json!(cluster).to_string(), started.to_string());
        let checksum = checksum(&[uid, plan, &cluster, &started]);
        let row =
            RunRow { id: *id, uid: uid.clone(), plan: plan.clone(), cluster, started, checksum };
        Self { added: Rows { runs: vec![row], ..Rows::default() }, ..Self::default() }
    }

    pub fn of_entry(seq: Seq, run: RunId, at: Timestamp, record: String) -> Self {
        let at = at.to_string();
        let row = EntryRow { seq, run, checksum: checksum(&[&at, &record]), at, record };
        Self {
            added: Rows { runs: Vec::new(), entries: vec![row], reached: seq },
            ..Self::default()
        }
    }

    pub fn extend(&mut self, later: Self) {
        self.added.extend(later.added);
        self.removed.extend(later.removed);
    }

    /// This has to be called within a transaction.
    pub fn write(&self, db: &Connection) -> rusqlite::Result<()> {
        let Rows { runs, entries, reached } = &self.added;
        for RunRow { id, uid, plan, cluster, started, checksum } in runs {
            let mut insert =
                db.prepare_cached("INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
            insert.execute(params![id, uid, plan, cluster, started, checksum])?;
        }
        let mut insert = db.prepare_cached("INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5)")?;
        for EntryRow { seq, run, at, record, checksum } in entries {
            insert.execute(params![seq, run, at, record, checksum])?;
        }
        if *reached > highest_position(db)? {
            db.execute("DELETE FROM sqlite_sequence WHERE name = 'entries'", [])?;
            db.execute("INSERT INTO sqlite_sequence VALUES ('entries', ?1)", [reached])?;
        }
        for run in &self.removed {
            db.execute("DELETE FROM entries WHERE run = ?1", [run])?;
            db.execute("DELETE FROM runs WHERE id = ?1", [run])?;
        }
        Ok(())
    }
}

impl Rows {
    /// Reads all rows, and fails if one is not as it was written.
    pub fn read(db: &Connection) -> rusqlite::Result<Self> {
        let run = |row: &Row<'_>| {
            verify(row, 1..5)?;
            let (id, uid, plan, cluster, started, checksum) = row.try_into()?;
            Ok(RunRow { id, uid, plan, cluster, started, checksum })
        };
        let entry = |row: &Row<'_>| {
            verify(row, 2..4)?;
            let (seq, run, at, record, checksum) = row.try_into()?;
            Ok(EntryRow { seq, run, at, record, checksum })
        };
        let _one_moment = db.unchecked_transaction()?;
        Ok(Self {
            runs: db
                .prepare("SELECT * FROM runs ORDER BY id")?
                .query_map([], run)?
                .collect::<Result<_, _>>()?,
            entries: db
                .prepare("SELECT * FROM entries ORDER BY seq")?
                .query_map([], entry)?
                .collect::<Result<_, _>>()?,
            reached: highest_position(db)?,
        })
    }

    /// Puts these rows in the place of all others. This has to be called within a transaction.
    pub fn replace_all(self, db: &Connection) -> rusqlite::Result<()> {
        db.execute_batch("DELETE FROM entries; DELETE FROM runs; DELETE FROM sqlite_sequence;")?;
        Batch { added: self, removed: Vec::new() }.write(db)
    }

    pub fn newest(&self) -> Option<(Seq, Timestamp)> {
        self.entries.last().and_then(|entry| Some((entry.seq, entry.at.parse().ok()?)))
    }

    pub fn extend(&mut self, later: Self) {
        self.runs.extend(later.runs);
        self.entries.extend(later.entries);
        self.reached = self.reached.max(later.reached);
    }

    /// Returns what a journal with these rows holds once `batch` is written to it.
    pub fn after(mut self, batch: &Batch) -> Self {
        self.extend(batch.added.clone());
        self.runs.retain(|run| !batch.removed.contains(&run.id));
        self.entries.retain(|entry| !batch.removed.contains(&entry.run));
        self
    }
}

pub fn highest_position(db: &Connection) -> rusqlite::Result<Seq> {
    let query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'entries'";
    db.prepare_cached(query)?.query_row([], |row| row.get(0))
}
