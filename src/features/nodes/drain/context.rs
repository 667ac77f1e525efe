//! Who drains, what they have agreed to, and what the run has done so far.

use crate::engine::{Attempt, Context, Effect, Turn, View};
use crate::model::finding::Acceptance;

pub struct DrainContext<'a> {
    pub view: &'a View,
    pub manager: &'a str,
    /// The step's attempt. An undo has none.
    pub attempt: Option<&'a Attempt>,
    pub accept: Vec<Acceptance>,
    /// Whether a Deployment of one pod gets a second before that one is evicted.
    pub surge: bool,
    /// What this drain has done, oldest first. Its evictions say whose replacements to await.
    pub done: Vec<Effect>,
    /// The evictions of the whole run, oldest first.
    pub evictions: Vec<Effect>,
    /// No other step evicts between this drain's look at the pods and its own evictions.
    pub turn: Option<Turn>,
}

impl<'a> DrainContext<'a> {
    /// Waits for the step's turn among the drains of its run.
    pub async fn of_step(cx: &'a Context<'_>, surge: bool) -> Self {
        let turn = cx.take_turn().await;
        Self {
            view: cx.view,
            manager: cx.manager(),
            attempt: Some(cx.attempt),
            accept: cx.accept.to_vec(),
            surge,
            done: cx.done_so_far(),
            evictions: cx.effects_of_run(|effect| super::evicted_pod(effect).is_some()),
            turn,
        }
    }
}
