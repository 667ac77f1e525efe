//! The journal that is made from a bucket's pieces. It holds nothing that the bucket has not had.
//!
//! Any command may bring it up to date, also during a run, so it only ever moves forward.

use std::collections::HashSet;
use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::chain::Tip;
use crate::engine::journal::StateDir;
use crate::engine::journal::database::Database;
use crate::engine::journal::rows::{Batch, Rows};
use crate::error::Result;
use crate::support::files;

/// Returns the pieces that the journal was made from, or none if it cannot say.
pub(super) fn tip(journal: &Path) -> Tip {
    let db = Database::open(journal, OpenFlags::SQLITE_OPEN_READ_ONLY);
    db.and_then(|db| tip_of(&db)).unwrap_or_default()
}

pub(super) fn tip_of(db: &Database) -> Result<Tip> {
    db.sql(|db| Ok(tip_in(db)))
}

/// Returns the name of the state that a journal is a working copy of, if it is one.
pub fn state_id(journal: &Path) -> Option<String> {
    Some(tip(journal).head.state).filter(|id| !id.is_empty())
}

fn tip_in(db: &Connection) -> Tip {
    let text = db.query_row("SELECT json FROM tip", [], |row| row.get::<_, String>(0));
    text.ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

fn set_tip(db: &Connection, tip: &Tip) -> rusqlite::Result<()> {
    db.execute_batch(
        "CREATE TABLE IF NOT EXISTS tip (json TEXT NOT NULL) STRICT; DELETE FROM tip;",
    )?;
    db.execute("INSERT INTO tip VALUES (?1)", [serde_json::json!(tip).to_string()]).map(drop)
}

/// Adds the batch that has made the newest piece of `tip`.
pub(super) fn advance(db: &Database, tip: &Tip, batch: &Batch) -> Result<()> {
    // The bucket has it, so there is no need to wait for the disk too.
    db.sql(|db| db.pragma_update(None, "synchronous", "NORMAL"))?;
    db.commit(!batch.removed.is_empty(), |db| {
        if tip_in(db).head.number >= tip.head.number {
            return Ok(());
        }
        batch.write(db).and_then(|()| set_tip(db, tip))
    })
}

/// Makes `rows` the whole journal, and drops the files of runs that others have pruned.
pub(super) fn replace(state: &StateDir, tip: &Tip, rows: Rows) -> Result<()> {
    state.prepare()?;
    let runs = || state.local_store().ok().flatten().and_then(|store| store.headers(None).ok());
    let earlier = runs().unwrap_or_default();
    Database::write(&state.journal())?.commit(true, |db| {
        if tip_in(db).head.number > tip.head.number {
            return Ok(());
        }
        rows.replace_all(db).and_then(|()| set_tip(db, tip))
    })?;
    let Some(kept) = (!earlier.is_empty()).then(runs).flatten() else { return Ok(()) };
    let kept: HashSet<_> = kept.into_iter().map(|run| run.uid).collect();
    for run in earlier.iter().filter(|run| !kept.contains(&run.uid)) {
        state.files_of(run).iter().try_for_each(|path| files::remove(path))?;
    }
    Ok(())
}
