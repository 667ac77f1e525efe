//! Waits between writes. It reports what it waits for, and why it gives up.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::locked_session::LockedSession;
use super::{Event, Hold, View, Wait};
use crate::error::{Error, Result};
use crate::model::object::health::{Progress, not_ready_reason};
use crate::support::tally::Count;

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
        self.report_and_sleep(step, message, sleep_until(deadline.min(Instant::now() + pause)))
            .await?;
        Ok(if self.halt.is_cancelled() { Waited::Halted } else { Waited::Over })
    }

    async fn report_and_sleep(
        &self,
        step: &str,
        message: String,
        sleep: impl Future,
    ) -> Result<()> {
        self.session.emit(Event::Waiting { step: step.to_owned(), message });
        if let Some(reason) = self.lost_lease() {
            return Err(Error::new(reason));
        }
        self.halt.run_until_cancelled(sleep).await;
        Ok(())
    }

    /// Waits until every wait is over, and reports what for. It polls what it cannot watch.
    pub async fn wait(
        &self,
        step: &str,
        view: &View,
        mut waits: Vec<Wait>,
        deadline: Instant,
    ) -> Result<Waited> {
        let view = view.following();
        let count = Count::start(waits.len());
        let mut pause = FIRST_PAUSE;
        let mut trouble = None;
        let mut trouble_due = Instant::now() + TROUBLE_INTERVAL / 2;
        loop {
            let began = Instant::now();
            let out_of_time = began >= deadline;
            // A watch that has fallen behind must not be the reason to give up.
            let asked = if out_of_time { &view.not_following() } else { &view };
            let Some(unmet) =
                self.halt.run_until_cancelled(asked.unmet(waits)).await.transpose()?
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
            let took = began.elapsed();
            count.leave(unmet.len());
            if failing.is_some() || out_of_time || began >= trouble_due {
                let pods = view.unready_pods(&wait.target).await.unwrap_or_default();
                trouble = pods.iter().find_map(not_ready_reason).map(|it| (wait.clone(), it));
                trouble_due = Instant::now() + TROUBLE_INTERVAL;
            }
            let state = match &trouble {
                Some((of, trouble)) if of == wait => format!("{state}; {trouble}"),
                _ => state.clone(),
            };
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
            waits = unmet.into_iter().map(|(wait, _)| wait).collect();
            let next_look = async {
                let targets = || waits.iter().map(|wait| &wait.target);
                // Many waits are over at the second look, and need no watch.
                if pause > FIRST_PAUSE {
                    view.follow(targets()).await;
                }
                if !targets().all(|target| view.is_following(target)) {
                    return sleep(pause).await;
                }
                // However fast the changes come, looking at them takes only a small part of the time.
                tokio::join!(sleep(LONGEST_PAUSE.min(took * 10)), timeout(pause, view.changed()))
                    .1
                    .ok();
            };
            self.report_and_sleep(step, message, timeout_at(deadline, next_look)).await?;
            pause = pause.mul_f32(1.4).min(LONGEST_PAUSE);
        }
    }
}

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How often the pods of a workload are asked why they are not ready.
const TROUBLE_INTERVAL: Duration = Duration::from_secs(5);
