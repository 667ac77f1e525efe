//! Brings a journal of format 2, which has its secrets in clear, to format 3.
//!
//! It takes one cluster's runs at a time, since each cluster keeps only its own key. They are marked
//! as done last, so an upgrade that is cut off is simply done again.

use std::path::Path;

use rusqlite::{OpenFlags, params};
use serde_json::Value;

use super::database::Database;
use super::format::{self, checksum};
use super::sealing::{self, Sealed};
use super::{RunId, Seq};
use crate::clients::k8s::Cluster;
use crate::error::{Error, Result};
use crate::model::object::config::secret_hashes;
use crate::model::object::{items, text};
use crate::support::secrets::mask::{self, Origin};
use crate::support::secrets::vault::Vault;

pub struct Upgrade {
    db: Database,
    runs: Vec<RunId>,
    /// The entries to rewrite, each with its time.
    entries: Vec<(Seq, String, Sealed)>,
}

impl Upgrade {
    /// Returns the clusters whose runs are still to be upgraded.
    pub fn clusters_due(path: &Path) -> Result<Vec<Cluster>> {
        let Some(db) = Database::read(path)? else { return Ok(Vec::new()) };
        let Some(clear_runs) = clear_runs(&db)? else { return Ok(Vec::new()) };
        let query = format!(
            "SELECT cluster FROM runs WHERE id IN ({clear_runs}) GROUP BY cluster ->> 'uid'"
        );
        let all: Vec<String> =
            db.sql(|db| db.prepare(&query)?.query_map([], |row| row.get(0))?.collect())?;
        Ok(all.iter().filter_map(|json| serde_json::from_str(json).ok()).collect())
    }

    /// Works out the new entries, and writes nothing. Returns `None` if the journal needs none.
    pub fn prepare(path: &Path, cluster: &str, vault: &Vault) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let db = Database::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let is_old = db.version()? < format::VERSION;
        let Some(clear_runs) = clear_runs(&db)? else { return Ok(None) };
        let due =
            format!("SELECT id FROM runs WHERE cluster ->> 'uid' = ?1 AND id IN ({clear_runs})");
        let runs: Vec<RunId> =
            db.sql(|db| db.prepare(&due)?.query_map([cluster], |row| row.get(0))?.collect())?;
        if runs.is_empty() && !is_old {
            return Ok(None);
        }
        let query = format!("SELECT seq, at, record, checksum FROM entries WHERE run IN ({due})");
        let rows: Vec<(Seq, String, String, i64)> =
            db.sql(|db| db.prepare(&query)?.query_map([cluster], |row| row.try_into())?.collect())?;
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
        Ok(Some(Self { db, runs, entries }))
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
        let is_old = self.db.version()? < format::VERSION;
        self.db.sql(|db| {
            let transaction = db.unchecked_transaction()?;
            if is_old {
                db.execute_batch(format::CLEAR_RUNS)?;
                db.pragma_update(None, "user_version", format::VERSION)?;
            }
            for run in &self.runs {
                db.execute("DELETE FROM clear_runs WHERE run = ?1", [run])?;
            }
            transaction.commit()
        })
    }
}

/// Returns the query for the runs that are not upgraded, unless this journal never had any.
fn clear_runs(db: &Database) -> Result<Option<&'static str>> {
    if db.version()? < format::VERSION {
        return Ok(Some("SELECT id FROM runs"));
    }
    Ok(db.sql(|db| db.table_exists(None, "clear_runs"))?.then_some("SELECT run FROM clear_runs"))
}

fn learn_from(record: &Value) {
    let intent = &record["intent"];
    items(&intent["sensitive"]).iter().for_each(|value| mask::learn(text(value), Origin::Variable));
    items(&intent["secrets"]).iter().for_each(|value| mask::learn(text(value), Origin::Seen));
    for state in items(&intent["effects"]).iter().flat_map(|it| [&it["before"], &it["after"]]) {
        mask::learn_from("", state);
        secret_hashes(state).iter().for_each(|hash| mask::learn(hash, Origin::Seen));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::support::secrets::key::Key;

    #[test]
    fn each_clusters_secrets_are_sealed_under_its_own_key() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.db");
        let db = rusqlite::Connection::open(&path).unwrap();
        db.execute_batch(&format!("{} PRAGMA user_version = 2;", format::TABLES)).unwrap();
        let record =
            json!({"intent": {"effects": [{"before": {"kind": "Secret", "data": {"k": "b2xk"}}}]}})
                .to_string();
        for (id, uid) in [(1, "a"), (2, "b")] {
            db.execute(
                "INSERT INTO runs VALUES (?1, ?1, 'p', ?2, '', 0)",
                params![id, json!({"uid": uid}).to_string()],
            )
            .unwrap();
            db.execute(
                "INSERT INTO entries VALUES (?1, ?1, '', ?2, ?3)",
                params![id, record, checksum(&["", &record])],
            )
            .unwrap();
        }
        for (id, uid) in [(1, "a"), (2, "b")] {
            let stored = || -> String {
                db.query_row("SELECT record FROM entries WHERE run = ?1", [id], |row| row.get(0))
                    .unwrap()
            };
            assert_eq!(stored(), record);
            let key = Key::generate().unwrap();
            let vault = Vault::default().with_keys(std::slice::from_ref(&key));
            Upgrade::prepare(&path, uid, &vault).unwrap().unwrap().run().unwrap();
            assert!(stored().contains(&key.id()) && !stored().contains("b2xk"));
            assert!(Upgrade::prepare(&path, uid, &vault).unwrap().is_none());
        }
    }
}
