//! The right to write, which lasts as long as the Lease is known to be ours.

use std::task::Poll;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;

#[derive(Clone, Debug)]
pub(super) enum LeaseState {
    /// Writes may start until this time. The wall clock keeps counting while the machine sleeps.
    Until(SystemTime),
    Lost(String),
}

/// Proof that the Lease is held. No change can be sent without one.
#[derive(Clone)]
pub struct Permit {
    pub(super) state: watch::Receiver<LeaseState>,
    /// How long to wait for an overdue renewal.
    pub(super) renewal_timeout: Duration,
}

const OVERDUE: &str = "the cluster's Lease could not be renewed, so another run may take over";

impl Permit {
    /// Succeeds if it is safe to start a write, and otherwise returns the reason.
    pub async fn confirm(&self) -> Result<(), String> {
        let mut state = self.state.clone();
        let known = state.wait_for(
            |state| !matches!(state, LeaseState::Until(end) if *end <= SystemTime::now()),
        );
        match tokio::time::timeout(self.renewal_timeout, known).await {
            Ok(Ok(state)) => match &*state {
                LeaseState::Until(_) => Ok(()),
                LeaseState::Lost(reason) => Err(reason.clone()),
            },
            _ => Err(OVERDUE.to_owned()),
        }
    }

    /// Runs work that retries its own writes, and polls it only while it is safe to write.
    pub async fn run_while_held<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        let mut work = std::pin::pin!(work);
        loop {
            self.confirm().await?;
            let is_safe = || matches!(*self.state.borrow(), LeaseState::Until(end) if SystemTime::now() < end);
            let while_safe = std::future::poll_fn(|cx| {
                if is_safe() { work.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) }
            });
            if let Some(done) = while_safe.await {
                return Ok(done);
            }
        }
    }

    /// Waits until the Lease is lost or overdue, and returns why. Helm must then be stopped.
    pub async fn wait_until_lost(&self) -> String {
        loop {
            match &*self.state.borrow() {
                LeaseState::Lost(reason) => return reason.clone(),
                LeaseState::Until(end) if *end <= SystemTime::now() => return OVERDUE.to_owned(),
                LeaseState::Until(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Returns why the Lease is no longer ours, or `None` if it still is.
    pub fn lost(&self) -> Option<String> {
        match &*self.state.borrow() {
            LeaseState::Lost(reason) => Some(reason.clone()),
            LeaseState::Until(_) => None,
        }
    }
}
