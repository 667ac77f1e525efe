//! Limits the load on the API server: few requests at once, a cap on their rate, and a pause for
//! all of them when the server says that it is overloaded.

use std::num::NonZeroU16;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::MAX_IN_FLIGHT;

pub(super) struct RateLimiter {
    slots: Semaphore,
    /// The least time from one request to the next.
    gap: Duration,
    /// No request starts before this time.
    next: Mutex<Instant>,
}

impl RateLimiter {
    pub fn new(per_second: Option<NonZeroU16>) -> Self {
        let gap = per_second.map(|rate| Duration::from_secs(1) / u32::from(rate.get()));
        let slots = Semaphore::new(MAX_IN_FLIGHT);
        let next = Mutex::new(Instant::now());
        Self { slots, gap: gap.unwrap_or_default(), next }
    }

    /// Waits until a request may start. It counts as in flight until the permit is dropped.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let slot = self.slots.acquire().await.ok();
        while let Err(next) = self.try_start() {
            tokio::time::sleep_until(next).await;
        }
        slot
    }

    pub fn hold_off(&self, pause: Duration) {
        let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
        *next = (Instant::now() + pause).max(*next);
    }

    fn try_start(&self) -> Result<(), Instant> {
        let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        if now < *next {
            return Err(*next);
        }
        *next = now + self.gap;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_refusal_holds_every_request_back() {
        let (rate_limiter, hour) = (RateLimiter::new(None), Duration::from_secs(3600));
        assert!(rate_limiter.try_start().is_ok() && rate_limiter.try_start().is_ok());
        rate_limiter.hold_off(hour);
        rate_limiter.hold_off(Duration::ZERO);
        assert!(rate_limiter.try_start().unwrap_err() > Instant::now() + hour / 2);
    }
}
