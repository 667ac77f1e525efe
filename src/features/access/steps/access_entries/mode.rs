//! One switch of the authentication mode: ask for it, and wait until EKS has finished.

use super::writes::was_just_sent;
use crate::clients::aws::Aws;
use crate::engine::{Change, Context, Decision, Hold, Key, Reversibility, View};
use crate::error::{Error, Result};
use crate::features::access::aws::{AuthMode, failed_switch};

/// Adds the change or the hold that gets the cluster to `mode`. Returns whether it is there.
pub async fn switch_to(
    cx: &Context<'_>,
    aws: &Aws,
    mode: AuthMode,
    decision: &mut Decision,
) -> Result<bool> {
    let stage = mode.stage();
    match cx.view.actual().get(&stage).await? {
        Some(reached) if !AuthMode::is_pending(&reached) => return Ok(true),
        Some(_) => {}
        None => {
            let change = Change::aws(&stage, None, Some(mode.begun()));
            if !was_just_sent(cx, &change) {
                let reversibility = Reversibility::Irreversible(loss(mode));
                decision.changes.push(Change { reversibility, ..change });
                return Ok(false);
            }
            if let Some(reason) = failed_switch(aws, mode).await? {
                return Err(Error::new(format!("the switch to mode {mode} failed: {reason}"))
                    .hint("remove the cause, and run the same command again"));
            }
        }
    }
    Ok(!decision.holds(cx.view, in_progress(mode)))
}

/// Returns the hold for a switch that EKS is busy with, unless a preview has shown it already.
pub async fn under_way(view: &View, goal: AuthMode) -> Result<Option<Hold>> {
    for mode in [AuthMode::Both, AuthMode::Api].into_iter().filter(|mode| *mode <= goal) {
        if let Some(hold) = view.unless_over(in_progress(mode))
            && is_pending(view, mode).await?
        {
            return Ok(Some(hold));
        }
    }
    Ok(None)
}

/// Whether EKS has yet to make the entries that come with the first switch.
pub async fn is_first_switch_ahead(view: &View, mode: AuthMode) -> Result<bool> {
    Ok(mode == AuthMode::ConfigMap
        || view.is_foreseen(&AuthMode::Both.stage())
        || is_pending(view, AuthMode::Both).await?)
}

async fn is_pending(view: &View, mode: AuthMode) -> Result<bool> {
    Ok(view.get(&mode.stage()).await?.as_ref().is_some_and(AuthMode::is_pending))
}

fn in_progress(mode: AuthMode) -> Hold {
    let hint = "the update goes on in EKS; run the same command again";
    let key = Key::of("switch", &mode.stage());
    Hold::new(key, format!("mode {mode}"), "the update is in progress", hint)
}

fn loss(mode: AuthMode) -> String {
    match mode {
        AuthMode::Api => "in mode API, aws-auth is ignored for good".to_owned(),
        _ => format!("EKS never goes back from mode {mode}"),
    }
}
