//! The journal's tables, and how those of an earlier version become today's.

use rusqlite::Connection;
use sha2::{Digest, Sha256};

/// Each leads from one format to the next, from an empty file on. Add to the end, and never edit.
const UPGRADES: &[&str] = &[
    "CREATE TABLE runs (
        id INTEGER PRIMARY KEY, uid TEXT NOT NULL UNIQUE, plan TEXT NOT NULL,
        cluster TEXT NOT NULL, started TEXT NOT NULL
    ) STRICT;
    CREATE INDEX runs_by_plan ON runs (plan, id);
    CREATE TABLE entries (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL REFERENCES runs (id),
        at TEXT NOT NULL, record TEXT NOT NULL
    ) STRICT;
    CREATE INDEX entries_by_run ON entries (run, seq);",
    "ALTER TABLE runs ADD COLUMN checksum INTEGER;
    ALTER TABLE entries ADD COLUMN checksum INTEGER;",
];

pub const CURRENT: i64 = UPGRADES.len() as i64;

pub fn of(db: &Connection) -> rusqlite::Result<i64> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Happens wholly or not at all. Only a writer does it: readers take each format as it is.
pub fn upgrade(db: &Connection) -> rusqlite::Result<()> {
    let due = UPGRADES.iter().skip(of(db)?.try_into().unwrap_or_default());
    match due.copied().collect::<String>().as_str() {
        "" => Ok(()),
        due => db.execute_batch(&format!("BEGIN; {due} PRAGMA user_version = {CURRENT}; COMMIT;")),
    }
}

/// SQLite checks its structures, but not the text in them. Rows from format 1 have none.
pub fn checksum(texts: &[&str]) -> i64 {
    let hasher = texts.iter().fold(Sha256::new(), |hasher, text| hasher.chain_update(text));
    hasher.finalize()[..8].iter().fold(0, |sum, byte| sum << 8 | i64::from(*byte))
}
