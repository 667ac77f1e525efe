//! Whole operations, from the lock to the last write. The caller handles output and prompts.

pub mod apply;
pub mod expected;
pub mod fleet;
pub mod job;
pub mod rollback;

use crate::engine::Report;
use crate::error::Result;

/// The person or program that runs an operation.
pub trait Operator {
    async fn while_previewing<T>(&self, preview: impl Future<Output = T>) -> T;

    /// Shows the preview. `is_idle` says that the operation has nothing to do.
    fn show(&self, report: &Report, is_idle: bool);

    /// Fails unless the operator agrees to what was shown.
    async fn confirm(&self, report: &Report) -> Result<()>;
}
