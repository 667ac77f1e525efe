//! How far the journal has got, noted beside it.
//!
//! After a crash the newest entries are in SQLite's log file. If that is cut short or left out of
//! a copy, what remains is a sound database that knows nothing of the last writes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Seq;
use crate::error::Result;
use crate::support::files::open_private;

pub struct Watermark(File);

impl Watermark {
    pub fn beside(journal: &Path) -> PathBuf {
        journal.with_extension("db-mark")
    }

    pub fn open(journal: &Path) -> Result<Self> {
        open_private(&Self::beside(journal)).map(Self)
    }

    /// For an entry that is on disk. A mark that lags does no harm, so this may fail.
    pub fn raise(&self, seq: Seq) {
        // Twice, so that a reader can tell a write that is under way.
        self.0.write_all_at(format!("{seq:020} {seq:020}\n").as_bytes(), 0).ok();
    }

    pub fn read(journal: &Path) -> Option<Seq> {
        let text = std::fs::read_to_string(Self::beside(journal)).ok()?;
        let (first, second) = text.trim_end().split_once(' ')?;
        first.parse().ok().filter(|_| first == second)
    }
}
