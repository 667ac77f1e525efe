//! Counts how far long work has come, wherever it is done, for a progress bar to read.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

tokio::task_local!(static CURRENT: Tally);

/// The counts of one piece of work, such as a preview or a step.
#[derive(Clone, Debug, Default)]
pub struct Tally(Arc<Mutex<Vec<Weak<Count>>>>);

/// How many of some items are done. It is shown for as long as it is kept.
#[derive(Debug)]
pub struct Count {
    done: AtomicUsize,
    total: AtomicUsize,
}

impl Tally {
    /// Does `work`, and takes every count that it starts.
    pub async fn of<T>(&self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self.clone(), work).await
    }

    /// Returns what is done and the total: of the work as a whole, and of its largest present part.
    pub fn read(&self) -> [Option<(usize, usize)>; 2] {
        let counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let read = |count: Arc<Count>| {
            let total = count.total.load(Ordering::Relaxed);
            (count.done.load(Ordering::Relaxed).min(total), total)
        };
        let mut counts =
            counts.iter().filter_map(Weak::upgrade).map(read).filter(|(_, total)| *total > 1);
        [counts.next(), counts.max_by_key(|(_, total)| *total)]
    }
}

impl Count {
    pub fn start(total: usize) -> Arc<Self> {
        let count = Arc::new(Self { done: 0.into(), total: total.into() });
        let enter = |tally: &Tally| {
            let mut counts = tally.0.lock().unwrap_or_else(PoisonError::into_inner);
            counts.retain(|count| count.strong_count() > 0);
            counts.push(Arc::downgrade(&count));
        };
        // Work that no one shows needs no count.
        CURRENT.try_with(enter).ok();
        count
    }

    pub fn add(&self, done: usize) {
        self.done.fetch_add(done, Ordering::Relaxed);
    }

    /// Sets the total, for work whose size shows only as it goes.
    pub fn expect_more(&self, left: usize) {
        self.total.store(self.done.load(Ordering::Relaxed) + left, Ordering::Relaxed);
    }

    /// Counts all as done but `left`.
    pub fn leave(&self, left: usize) {
        self.done.store(self.total.load(Ordering::Relaxed).saturating_sub(left), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_tally_shows_the_counts_of_its_own_work_while_that_lasts() {
        let [ours, theirs] = [(); 2].map(|()| Tally::default());
        let few = ours.of(async { Count::start(3) }).await;
        let many = ours.of(async { Count::start(100) }).await;
        let _other = theirs.of(async { Count::start(500) }).await;
        few.add(5);
        many.leave(60);
        assert_eq!(ours.read(), [Some((3, 3)), Some((40, 100))]);
        drop(few);
        assert_eq!(ours.read(), [Some((40, 100)), None]);
    }
}
