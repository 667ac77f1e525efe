//! The reading end of the journal.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use rusqlite::types::Type;
use rusqlite::{OptionalExtension, Row};

use super::database::Database;
use super::format::verify;
use super::rows::{Rows, highest_position};
use super::sealing::{self, Secrets};
use super::{Entry, Record, Run, RunHeader, RunId, Seq};
use crate::engine::Registry;
use crate::error::Result;
use crate::support::secrets::mask::{self, Origin};
use crate::support::secrets::vault::{self, Vault};

pub struct Store {
    db: Database,
    vault: Vault,
    registry: Registry,
}

impl Store {
    /// Returns `None` if there is no journal.
    pub(super) fn read(path: &Path, vault: &Vault, registry: Registry) -> Result<Option<Self>> {
        let Some(db) = Database::read(path)? else { return Ok(None) };
        let store = Self { db, vault: vault.clone(), registry };
        store.check_passphrase()?;
        Ok(Some(store))
    }

    pub(super) fn rows(&self) -> Result<Rows> {
        self.db.sql(Rows::read)
    }

    /// Whether the entry that was made at this position and time is here, or has been pruned.
    pub(super) fn has_had(&self, seq: Seq, at: Timestamp) -> Result<bool> {
        self.db.sql(|db| {
            let query = "SELECT at FROM entries WHERE seq = ?1";
            let own: Option<String> = db.query_row(query, [seq], |row| row.get(0)).optional()?;
            Ok(highest_position(db)? >= seq && own.is_none_or(|own| own == at.to_string()))
        })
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

    /// Returns the position of each run's newest entry.
    pub fn last_activity(&self) -> Result<HashMap<RunId, Seq>> {
        let query = "SELECT run, max(seq) FROM entries GROUP BY run";
        self.db.sql(|db| db.prepare(query)?.query_map([], |row| row.try_into())?.collect())
    }

    pub fn next_run_id(&self) -> Result<RunId> {
        self.db.sql(|db| {
            db.query_row("SELECT coalesce(max(id), 0) + 1 FROM runs", [], |row| row.get(0))
        })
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
