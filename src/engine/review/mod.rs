//! What a person has reviewed, so that `--expect` and approvals let nothing else run.

mod approval;
mod step;

pub use approval::Approvable;
pub(super) use step::Reviewed;
