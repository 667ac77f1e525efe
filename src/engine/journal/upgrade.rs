//! Brings a journal of format 2, which has its secrets in clear, to format 3.
//!
//! The format's number is raised last, so an upgrade that is cut off is simply done again.

use std::path::Path;

use rusqlite::{OpenFlags, params};
use serde_json::Value;

use super::Seq;
use super::format::{self, checksum};
use super::sealing::{self, Sealed};
use super::store::Database;
use crate::error::{Error, Result};
use crate::model::object::config::secret_hashes;
use crate::model::object::{items, text};
use crate::support::secrets::mask::{self, Origin};
use crate::support::secrets::vault::Vault;

pub struct Upgrade {
    db: Database,
    /// The entries to rewrite, each with its time.
    entries: Vec<(Seq, String, Sealed)>,
}

impl Upgrade {
    /// Works out the new entries, and writes nothing. Returns `None` if the journal needs none.
    pub fn prepare(path: &Path, vault: &Vault) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let db = Database::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        if db.version()? == format::VERSION {
            return Ok(None);
        }
        let query = "SELECT seq, at, record, checksum FROM entries ORDER BY seq";
        let rows: Vec<(Seq, String, String, i64)> =
            db.sql(|db| db.prepare(query)?.query_map([], |row| row.try_into())?.collect())?;
        // A damaged entry must not get a valid checksum, and an encrypted one is no JSON.
        let intact = rows.into_iter().filter(|(_, at, text, sum)| checksum(&[at, text]) == *sum);
        let clear: Vec<(Seq, String, Value)> = intact
            .filter_map(|(seq, at, text, _)| Some((seq, at, serde_json::from_str(&text).ok()?)))
            .collect();
        // One entry's Secret may be quoted in any other.
        clear.iter().for_each(|(.., record)| learn_from(record));
        let mut entries = Vec::new();
        for (seq, at, record) in clear {
            let sealed = sealing::seal(&record, vault)?;
            if sealed.uses_key || vault.has_passphrase() {
                entries.push((seq, at, sealed));
            }
        }
        Ok(Some(Self { db, entries }))
    }

    pub fn uses_key(&self) -> bool {
        self.entries.iter().any(|(.., sealed)| sealed.uses_key)
    }

    pub fn run(self) -> Result<()> {
        let is_busy: bool = self.db.sql(|db| {
            db.execute_batch(
                "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;",
            )?;
            let transaction = db.unchecked_transaction()?;
            for (seq, at, Sealed { text, .. }) in &self.entries {
                let update = "UPDATE entries SET record = ?2, checksum = ?3 WHERE seq = ?1";
                db.execute(update, params![seq, text, checksum(&[at, text])])?;
            }
            transaction.commit()?;
            // Freed pages and the write-ahead log still hold the old text.
            db.execute_batch("VACUUM")?;
            db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))
        })?;
        if is_busy {
            return Err(Error::new(
                "the journal cannot be upgraded while another program reads it",
            )
            .hint("close that program, then run the same command again"));
        }
        self.db.sql(|db| db.pragma_update(None, "user_version", format::VERSION))
    }
}

fn learn_from(record: &Value) {
    let intent = &record["intent"];
    items(&intent["sensitive"]).iter().for_each(|value| mask::learn(text(value), Origin::Variable));
    for state in items(&intent["effects"]).iter().flat_map(|it| [&it["before"], &it["after"]]) {
        mask::learn_from("", state);
        secret_hashes(state).iter().for_each(|hash| mask::learn(hash, Origin::Seen));
    }
}
