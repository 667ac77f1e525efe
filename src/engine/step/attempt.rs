//! What lasts through the rounds of one attempt at a step.

use std::any::Any;
use std::cell::Cell;

use jiff::Timestamp;

pub struct Attempt {
    pub started: Timestamp,
    notes: Cell<Option<Box<dyn Any>>>,
}

impl Attempt {
    pub fn start() -> Self {
        Self { started: Timestamp::now(), notes: Cell::default() }
    }

    /// Keeps what spares the next round some work. A step must decide the same without it, since
    /// it is lost in a crash.
    pub fn keep<T: Any>(&self, notes: T) {
        self.notes.set(Some(Box::new(notes)));
    }

    pub fn take<T: Any>(&self) -> Option<T> {
        Some(*self.notes.take()?.downcast().ok()?)
    }
}
