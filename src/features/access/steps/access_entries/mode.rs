//! One switch of the authentication mode: ask for it, and wait until EKS has finished.

use super::writes::was_just_sent;
use crate::clients::aws::Aws;
use crate::engine::{Change, Context, Decision, Hold, Key, Reversibility};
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
    let hint = "the update goes on in EKS; run the same command again";
    let hold = Hold::new(
        Key::of("switch", &mode.stage()),
        format!("mode {mode}"),
        "the update is in progress",
        hint,
    );
    Ok(!decision.holds(cx.view, hold))
}

fn loss(mode: AuthMode) -> String {
    match mode {
        AuthMode::Api => "in mode API, aws-auth is ignored for good".to_owned(),
        _ => format!("EKS never goes back from mode {mode}"),
    }
}
