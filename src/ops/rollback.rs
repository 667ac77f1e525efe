//! Rolls a plan back: lock, preview, confirm, undo.

use super::Operator;
use crate::engine::journal::RunId;
use crate::engine::{Environment, Outcome, Rollback, RollbackOptions, Session};
use crate::error::Result;

pub enum RolledBack {
    /// A signal came before the first write.
    Stopped,
    /// A dry run has shown what there is to undo.
    Previewed,
    /// There was nothing to undo. This holds the latest run whose changes are still in place.
    NothingToDo(Option<RunId>),
    Ran(Box<Outcome>),
}

pub async fn run(
    plan: &str,
    options: &RollbackOptions,
    is_dry_run: bool,
    env: Environment,
    operator: &impl Operator,
) -> Result<RolledBack> {
    let lock = if is_dry_run { None } else { Some(env.state.lock(plan).await?) };
    let stop = env.stop.clone();
    let opening = Session::open(Environment { is_undoing: true, ..env }, plan);
    let Some(session) = stop.run_until_cancelled(opening).await.transpose()? else {
        return Ok(RolledBack::Stopped);
    };
    let rollback = Rollback::new(&session, options)?;
    let confirmed = async {
        if let Some(lock) = &lock {
            session.check_lease_free(lock)?;
            rollback.wait_for_unconfirmed().await?;
        }
        let preview = operator.while_previewing(rollback.preview()).await?;
        operator.show(preview.report(), rollback.is_empty());
        let clear = preview.to_clear()?;
        if !is_dry_run {
            operator.confirm(preview.report()).await?;
        }
        Result::<_>::Ok(clear)
    };
    let Some(clear) = stop.run_until_cancelled(confirmed).await.transpose()? else {
        return Ok(RolledBack::Stopped);
    };
    let outcome = match &lock {
        Some(lock) => clear.run(lock).await?,
        None if rollback.is_empty() => None,
        None => return Ok(RolledBack::Previewed),
    };
    Ok(match outcome {
        Some(outcome) => RolledBack::Ran(Box::new(outcome)),
        None => RolledBack::NothingToDo(rollback.latest_run_in_place()),
    })
}
