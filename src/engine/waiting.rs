//! Waits between writes: says what for, and gives up with the reason.

use std::time::Duration;

use tokio::time::Instant;

use super::locked_session::LockedSession;
use super::{Event, Hold, View, Wait};
use crate::error::{Error, Result};
use crate::model::object::health::{Progress, pod_trouble};

pub(super) enum Waited {
    Over,
    Halted,
}

/// How things have stood during a hold, and since when.
#[derive(Default)]
pub(super) struct PollState(Option<(String, Instant)>);

impl LockedSession<'_> {
    /// Lets some time pass: the longer nothing has moved, the more.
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
        self.rest(step, message, deadline.min(Instant::now() + pause)).await?;
        Ok(if self.halt.is_cancelled() { Waited::Halted } else { Waited::Over })
    }

    async fn rest(&self, step: &str, message: String, until: Instant) -> Result<()> {
        self.session.emit(Event::Waiting { step: step.to_owned(), message });
        if let Some(reason) = self.lost_lease() {
            return Err(Error::new(reason));
        }
        self.halt.run_until_cancelled(tokio::time::sleep_until(until)).await;
        Ok(())
    }

    /// Polls until every wait is over, telling what it is waiting for.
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
                    pods.iter().find_map(pod_trouble).map(|trouble| format!("; {trouble}")),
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
            self.rest(step, message, deadline.min(Instant::now() + pause)).await?;
            waits = unmet.into_iter().map(|(wait, _)| wait).collect();
            pause = pause.mul_f32(1.4).min(LONGEST_PAUSE);
        }
    }
}

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
