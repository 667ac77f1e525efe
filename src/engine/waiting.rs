//! Waits between writes. It reports what it waits for, and why it gives up.

use std::time::Duration;

use tokio::time::Instant;

use super::locked_session::LockedSession;
use super::{Event, Hold, View, Wait};
use crate::error::{Error, Result};
use crate::model::object::health::{Progress, not_ready_reason};

pub(super) enum Waited {
    Over,
    Halted,
}

/// The latest message of a hold, and when that message first appeared.
#[derive(Default)]
pub(super) struct PollState(Option<(String, Instant)>);

impl LockedSession<'_> {
    /// Sleeps for one round of a hold. The longer its state stays the same, the longer the sleep.
    pub async fn hold(
        &self,
        step: &str,
        Hold { what, state, hint, .. }: Hold,
        poll_state: &mut PollState,
        deadline: Instant,
    ) -> Result<Waited> {
        let message = format!("waiting for {what}: {state}");
        if Instant::now() >= deadline {
            return Err(Error::new(format!("timed out {message}")).hint(hint));
        }
        poll_state.0.take_if(|(said, _)| *said != message);
        let (_, since) = poll_state.0.get_or_insert_with(|| (message.clone(), Instant::now()));
        let pause =
            (since.elapsed() / 5).clamp(Duration::from_millis(150), Duration::from_secs(15));
        self.report_and_sleep(step, message, deadline.min(Instant::now() + pause)).await?;
        Ok(if self.halt.is_cancelled() { Waited::Halted } else { Waited::Over })
    }

    async fn report_and_sleep(&self, step: &str, message: String, until: Instant) -> Result<()> {
        self.session.emit(Event::Waiting { step: step.to_owned(), message });
        if let Some(reason) = self.lost_lease() {
            return Err(Error::new(reason));
        }
        self.halt.run_until_cancelled(tokio::time::sleep_until(until)).await;
        Ok(())
    }

    /// Polls until every wait is over, and reports what it is waiting for.
    pub async fn wait(
        &self,
        step: &str,
        view: &View,
        mut waits: Vec<Wait>,
        deadline: Instant,
    ) -> Result<Waited> {
        let mut pause = Duration::from_millis(50);
        loop {
            let Some(unmet) = self.halt.run_until_cancelled(view.unmet(waits)).await.transpose()?
            else {
                return Ok(Waited::Halted);
            };
            let failing =
                unmet.iter().find(|(_, progress)| matches!(progress, Progress::Failed(_)));
            let Some((wait, Progress::Pending(state) | Progress::Failed(state))) =
                failing.or(unmet.first())
            else {
                return Ok(Waited::Over);
            };
            let out_of_time = Instant::now() >= deadline;
            let mut state = state.clone();
            if failing.is_some() || out_of_time || pause >= LONGEST_PAUSE / 2 {
                let pods = view.unready_pods(&wait.target).await.unwrap_or_default();
                state.extend(
                    pods.iter().find_map(not_ready_reason).map(|trouble| format!("; {trouble}")),
                );
            }
            if failing.is_some() || out_of_time {
                let gave_up = if failing.is_some() { "gave up" } else { "timed out" };
                let hint = format!("see `kubectl describe {}`", wait.target.for_kubectl());
                return Err(Error::new(format!("{gave_up} waiting for {wait}: {state}")).hint(hint));
            }
            let more = if unmet.len() > 1 {
                format!(" (and {} more)", unmet.len() - 1)
            } else {
                String::new()
            };
            let message = format!("waiting for {wait}: {state}{more}");
            self.report_and_sleep(step, message, deadline.min(Instant::now() + pause)).await?;
            waits = unmet.into_iter().map(|(wait, _)| wait).collect();
            pause = pause.mul_f32(1.4).min(LONGEST_PAUSE);
        }
    }
}

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
