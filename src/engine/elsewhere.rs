//! What the cluster's Lease knows of runs that this state lacks.

use super::codes::{STATE_BEHIND, STATE_MISSING};
use super::journal::{Reading, StateDir, how_to_use};
use super::{Environment, connect};
use crate::clients::k8s::lease::{self, Lease, Reached, Unfinished};
use crate::error::Result;
use crate::model::finding::Finding;

/// Returns all that it knows better, or that which concerns one plan.
pub async fn news_of_lease(
    env: &Environment,
    reading: &Reading,
    plan: Option<&str>,
) -> Result<Vec<Finding>> {
    let connection = connect(env).await?;
    let lease = Lease::read(&connection.clients.api, &lease::location(&env.lock_namespace)).await?;
    if let Some(seen) = reading.behind(&lease, &env.state)? {
        return Ok(vec![behind(&seen, &env.state)]);
    }
    let known = reading.headers(None)?;
    let is_news = |(name, mark): &(String, Unfinished)| {
        plan.is_none_or(|plan| plan == name) && known.iter().all(|run| run.uid != mark.run)
    };
    let marks = lease.unfinished().into_iter().filter(is_news);
    Ok(marks.map(|(name, mark)| missing(&format!("`{name}`"), &mark)).collect())
}

pub(super) fn missing(plan: &str, Unfinished { run, state }: &Unfinished) -> Finding {
    let cause = format!(
        "the cluster has an unfinished run of {plan} whose journal is not here; it was in {state}. \
         Starting afresh would record half-migrated objects as the originals"
    );
    Finding::new(STATE_MISSING, format!("run/{run}"), cause, how_to_use(state))
}

pub(super) fn behind(Reached { entry, at, by, place }: &Reached, state: &StateDir) -> Finding {
    let at = at.strftime("%F %T");
    let cause =
        format!("this state is out of date: it lacks what {by} wrote to {place} at {at} UTC");
    let remedy = if state.bucket().is_some() && *place == state.place() {
        "put the newest objects under journal/ back, or `migrate move-state` that machine's working copy to a new prefix"
    } else {
        "use the state that has it; `migrate move-state` puts one in a bucket, for all to share"
    };
    Finding::new(STATE_BEHIND, format!("entry/{entry}"), cause, remedy)
}
