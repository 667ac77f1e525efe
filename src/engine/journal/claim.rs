//! Keeps other machines away from a state that has no runs of its own, as a fleet's has none.

use super::{Journal, StateDir, StateLock};
use crate::error::Result;

/// It is held until it is dropped.
pub struct Claim {
    journal: Option<Journal>,
    _lock: StateLock,
}

impl StateDir {
    pub async fn claim(&self, plan: &str) -> Result<Claim> {
        let lock = self.lock(plan).await?;
        let (reading, writer) = (self.read().await?, lock.writer(plan, None));
        reading.check_free_for(&writer)?;
        let journal = self.bucket().map(|_| Journal::open(self, &reading, writer)).transpose()?;
        let claim = Claim { journal, _lock: lock };
        claim.confirm().await.map(|()| claim)
    }
}

impl Claim {
    /// Fails if another machine has taken over.
    pub async fn confirm(&self) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        journal.flush().await
    }
}
