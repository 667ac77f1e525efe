//! The state directory and its journal: an append-only log from which all status is derived.

mod dir;
mod format;
mod history;
mod prune;
mod record;
mod run;
mod sealing;
mod store;
#[cfg(test)]
mod tests;
mod upgrade;
mod watermark;

pub use dir::{StateDir, StateLock};
pub use history::History;
pub use prune::{Pruned, Retention};
pub use record::{EffectId, Ending, Entry, Record, RunId, Seq, StepNode, StepOutcome};
pub use run::{JournaledChange, Run, RunHeader, RunState};
pub use store::{Journal, Store};
pub use upgrade::Upgrade;
