//! A file beside the journal that holds the position of its newest entry.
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

    /// Records an entry that is on disk. Errors are ignored, since a mark that lags does no harm.
    pub fn raise(&self, seq: Seq) {
        // The number is written twice, so that a reader can detect a half-finished write.
        self.0.write_all_at(format!("{seq:020} {seq:020}\n").as_bytes(), 0).ok();
    }

    pub fn read(journal: &Path) -> Option<Seq> {
        let text = std::fs::read_to_string(Self::beside(journal)).ok()?;
        let (first, second) = text.trim_end().split_once(' ')?;
        first.parse().ok().filter(|_| first == second)
    }
}
