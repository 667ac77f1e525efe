//! Finds the dangers in a write to aws-auth, whichever step makes it.

use serde_json::Value;

use super::aws_auth::{AuthMap, List, ListName, Mapping};
use super::codes::AWSAUTH_WEAKENED;
use super::lockout::LockoutCheck;
use crate::engine::{Effect, View};
use crate::model::finding::Finding;

pub async fn of(view: &View, effect: &Effect) -> Vec<Finding> {
    let [before, after] = states(effect);
    let broken = broken_keys(before, after);
    if !broken.is_empty() {
        // Whoever is locked out by a typo is let in again by correcting it.
        return broken;
    }
    let [before, after] = [before, after].map(AuthMap::in_force);
    let check = LockoutCheck::new(view, &before, &after).await;
    let (Ok(caller) | Err(caller)) = check.caller().await;
    let lockouts = [check.nodes(|_| None).await, caller, check.last_administrators().await];
    let lockouts = lockouts.into_iter().flatten().map(|(_, finding)| finding);
    weakenings(&before, &after).into_iter().chain(lockouts).collect()
}

/// Returns the ConfigMap before and after an effect. An absent one is null, and so maps no one.
pub fn states(effect: &Effect) -> [&Value; 2] {
    [&effect.before, &effect.after].map(|state| state.as_deref().unwrap_or(&Value::Null))
}

/// Finds the keys that are given a text that does not parse.
fn broken_keys(before: &Value, after: &Value) -> Vec<Finding> {
    let is_written = |key: &ListName| key.path().get(before) != key.path().get(after);
    let written = ListName::ALL.into_iter().filter(is_written);
    let faults = written.filter_map(|key| List::of(key, Some(after)).err());
    let remedy = "correct that line in the text that this step writes";
    faults.map(|fault| Finding { remedy: remedy.to_owned(), ..fault.into() }).collect()
}

/// Finds the mappings that lose a group or username, as an entry is always replaced whole.
fn weakenings(before: &AuthMap, after: &AuthMap) -> Vec<Finding> {
    let finding = |old: &Mapping| {
        let loss = old.loss(Some(after.lookup(&old.arn)?))?;
        let cause = format!("{} is mapped already, and would lose {loss}", old.arn);
        let remedy = "an entry is replaced whole: repeat in the plan what it should keep";
        Some(Finding::new(AWSAUTH_WEAKENED, old.subject(), cause, remedy))
    };
    before.effective().filter_map(finding).collect()
}
