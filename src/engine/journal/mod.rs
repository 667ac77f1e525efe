//! The state and its journal: an append-only log from which all status is derived.

mod bucket;
mod claim;
mod clear_files;
mod database;
mod dir;
mod format;
mod history;
mod moving;
mod prune;
mod reading;
mod record;
mod rows;
mod run;
mod sealing;
mod store;
#[cfg(test)]
mod tests;
mod upgrade;
mod watermark;
mod writer;

pub use bucket::{Writer, download};
pub use claim::Claim;
pub use dir::{StateDir, StateLock};
pub use history::History;
pub use moving::{MEMBERS, Move};
pub use prune::{Pruned, Retention};
pub use reading::{Reading, how_to_use};
pub use record::{EffectId, Ending, Entry, Record, RunId, Seq, StepNode, StepOutcome};
pub use run::{JournaledChange, Run, RunHeader, RunState};
pub use store::Store;
pub use upgrade::Upgrade;
pub use writer::Journal;
