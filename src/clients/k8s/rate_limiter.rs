//! Limits the load on the API server: few requests at once, a cap on their rate, and a pause for
//! all of them when the server says that it is overloaded.

use std::num::NonZeroU16;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::MAX_IN_FLIGHT;

/// How many requests are in flight at most to a server that answers at once.
const NEARBY_IN_FLIGHT: usize = MAX_IN_FLIGHT / 2;
/// If no answer comes sooner, a request spends most of its time on the way and not in the server.
const FAR: Duration = Duration::from_millis(20);
/// The distance is judged by the quickest of this many answers, of which the first is a new connection's.
const SAMPLES: usize = 4;

pub(super) struct RateLimiter {
    slots: Semaphore,
    /// The least time from one request to the next.
    gap: Duration,
    /// No request starts before this time.
    next: Mutex<Instant>,
    /// How many answers have been timed, and the quickest of them.
    timed: Mutex<(usize, Duration)>,
}

fn is_far((answers, quickest): (usize, Duration)) -> bool {
    answers == SAMPLES && quickest >= FAR
}

impl RateLimiter {
    pub fn new(per_second: Option<NonZeroU16>) -> Self {
        let gap = per_second.map(|rate| Duration::from_secs(1) / u32::from(rate.get()));
        let slots = Semaphore::new(NEARBY_IN_FLIGHT);
        let next = Mutex::new(Instant::now());
        Self { slots, gap: gap.unwrap_or_default(), next, timed: Mutex::new((0, Duration::MAX)) }
    }

    /// Waits until a request may start. It counts as in flight until the permit is dropped.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let slot = self.slots.acquire().await.ok();
        while let Err(next) = self.try_start() {
            tokio::time::sleep_until(next).await;
        }
        slot
    }

    /// Notes how long an answer took to begin, and allows more at once if the server is far away.
    pub fn note_delay(&self, delay: Duration) {
        let mut timed = self.timed.lock().unwrap_or_else(PoisonError::into_inner);
        if timed.0 < SAMPLES {
            *timed = (timed.0 + 1, timed.1.min(delay));
            if is_far(*timed) {
                self.slots.add_permits(MAX_IN_FLIGHT - NEARBY_IN_FLIGHT);
            }
        }
    }

    pub fn most_in_flight(&self) -> usize {
        let timed = self.timed.lock().unwrap_or_else(PoisonError::into_inner);
        if is_far(*timed) { MAX_IN_FLIGHT } else { NEARBY_IN_FLIGHT }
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
    fn more_are_in_flight_only_if_every_first_answer_was_slow() {
        let slots = |delays: [u64; 6]| {
            let rate_limiter = RateLimiter::new(None);
            delays.into_iter().for_each(|it| rate_limiter.note_delay(Duration::from_millis(it)));
            assert_eq!(rate_limiter.slots.available_permits(), rate_limiter.most_in_flight());
            rate_limiter.most_in_flight()
        };
        assert_eq!(slots([90, 30, 30, 30, 30, 30]), 32);
        assert_eq!(slots([90, 2, 30, 30, 900, 900]), 16);
    }

    #[test]
    fn one_refusal_holds_every_request_back() {
        let (rate_limiter, hour) = (RateLimiter::new(None), Duration::from_secs(3600));
        assert!(rate_limiter.try_start().is_ok() && rate_limiter.try_start().is_ok());
        rate_limiter.hold_off(hour);
        rate_limiter.hold_off(Duration::ZERO);
        assert!(rate_limiter.try_start().unwrap_err() > Instant::now() + hour / 2);
    }
}
