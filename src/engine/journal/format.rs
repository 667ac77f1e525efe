//! The journal's tables. This is a stored format.

use std::ops::Range;

use rusqlite::Row;
use sha2::{Digest, Sha256};

/// The file's `user_version`.
pub const VERSION: i64 = 3;
/// The first released format. It has the same tables, and no entry with a sealed part.
pub const OLDEST: i64 = 2;

pub const TABLES: &str = "
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        uid TEXT NOT NULL UNIQUE,
        plan TEXT NOT NULL,
        cluster TEXT NOT NULL,
        started TEXT NOT NULL,
        checksum INTEGER
    ) STRICT;
    CREATE INDEX runs_by_plan ON runs (plan, id);
    CREATE TABLE entries (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        run INTEGER NOT NULL REFERENCES runs (id),
        at TEXT NOT NULL,
        record TEXT NOT NULL,
        checksum INTEGER
    ) STRICT;
    CREATE INDEX entries_by_run ON entries (run, seq);";

/// The runs of an upgraded journal whose secrets are still in clear. A new journal lacks this table.
pub const CLEAR_RUNS: &str = "CREATE TABLE clear_runs (run INTEGER PRIMARY KEY) STRICT;
    INSERT INTO clear_runs SELECT id FROM runs;";

/// Returns a row's checksum. SQLite checks its own structures, but not the text in them.
pub fn checksum(texts: &[&str]) -> i64 {
    let hasher = texts.iter().fold(Sha256::new(), |hasher, text| hasher.chain_update(text));
    hasher.finalize()[..8].iter().fold(0, |sum, byte| sum << 8 | i64::from(*byte))
}

/// Checks these columns against the checksum that follows them.
pub fn verify(row: &Row<'_>, columns: Range<usize>) -> rusqlite::Result<()> {
    let expected: i64 = row.get(columns.end)?;
    let texts = columns.map(|column| Ok(row.get_ref(column)?.as_str()?));
    if checksum(&texts.collect::<rusqlite::Result<Vec<_>>>()?) == expected {
        Ok(())
    } else {
        Err(rusqlite::Error::InvalidQuery)
    }
}
