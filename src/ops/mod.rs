//! Whole operations, from the lock to the last write. What a person sees and answers is the caller's.

pub mod apply;
pub mod expected;
pub mod fleet;
pub mod job;
pub mod rollback;

use crate::engine::Report;
use crate::error::Result;

/// Whoever runs an operation.
pub trait Operator {
    async fn while_previewing<T>(&self, preview: impl Future<Output = T>) -> T;

    /// `is_idle` says that the operation has nothing to do.
    fn show(&self, report: &Report, is_idle: bool);

    /// Fails unless they want what was shown to be done.
    async fn confirm(&self, report: &Report) -> Result<()>;
}
