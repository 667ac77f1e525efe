//! Applies a plan: lock, preview, confirm, run.

use super::Operator;
use super::expected::Expected;
use crate::engine::plan::{Opening, Plan};
use crate::engine::{ApplyOptions, ClearPreview, Environment, Outcome, Role, Runner, Session};
use crate::error::{Error, Result};

pub struct Apply<'a> {
    pub plan: &'a Plan,
    pub targets: &'a [String],
    pub expected: Option<Expected>,
    pub options: &'a ApplyOptions,
}

pub enum Applied {
    /// A signal came before the first write.
    Stopped,
    /// A blocker, the saved preview or the operator said no.
    Refused(Error),
    OutsideWindow(Opening),
    Ran {
        /// This is `None` if there was nothing to do.
        outcome: Option<Box<Outcome>>,
        upgrade_commands: Vec<String>,
        reminders: Vec<String>,
    },
}

impl Apply<'_> {
    /// Applies the plan. Also returns the context's name, which is empty if it never connected.
    pub async fn run(
        &self,
        env: Environment,
        operator: &impl Operator,
    ) -> Result<(Applied, String)> {
        for step in self.options.allow_irreversible.iter().chain(self.targets) {
            self.plan.find(step)?;
        }
        let name = &self.plan.header.name.0;
        let lock = env.state.lock(name).await?;
        let stop = env.stop.clone();
        let runs_commands = self.plan.steps.iter().any(|step| step.role == Role::Runs);
        let opening = Session::open(Environment { runs_commands, ..env }, name);
        let Some(session) = stop.run_until_cancelled(opening).await.transpose()? else {
            return Ok((Applied::Stopped, String::new()));
        };
        session.check_lease_free(&lock)?;
        let runner = Runner::new(&session, self.plan, self.targets)?;
        let confirmed = stop.run_until_cancelled(self.confirmed(&runner, operator)).await;
        let applied = match confirmed.filter(|_| !stop.is_cancelled()) {
            None => Applied::Stopped,
            Some(Err(error)) => Applied::Refused(error),
            Some(Ok((preview, Some(opening)))) if !runner.is_idle(&preview) => {
                Applied::OutsideWindow(opening)
            }
            Some(Ok((preview, _))) => {
                let upgrade_commands = runner.upgrade_commands(&preview);
                let busy_steps = runner.busy_steps(&preview);
                let outcome = runner.apply(preview, &lock, self.options).await?.map(Box::new);
                Applied::Ran { outcome, upgrade_commands, reminders: runner.reminders(&busy_steps) }
            }
        };
        Ok((applied, session.cluster.context.clone()))
    }

    /// Returns the preview, and the window's next opening if it is closed.
    async fn confirmed(
        &self,
        runner: &Runner<'_>,
        operator: &impl Operator,
    ) -> Result<(ClearPreview, Option<Opening>)> {
        let preview = operator.while_previewing(runner.preview()).await?;
        let report = runner.report(&preview);
        operator.show(&report, runner.is_idle(&preview));
        let preview = preview.into_clear()?;
        if let Some(expected) = &self.expected {
            expected.check(&report)?;
        }
        // No one confirms while the window is closed, so keep this answer even if it opens now.
        if let Some(opening) = runner.closed_until() {
            return Ok((preview, Some(opening)));
        }
        operator.confirm(&report).await?;
        Ok((preview, runner.closed_until()))
    }
}
