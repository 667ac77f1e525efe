//! Evictions as changes, and dry runs of them.

use crate::clients::k8s::{Request, WriteError};
use crate::engine::{Action, Change, Effect, Purpose, Reversibility, View, rejection};
use crate::model::finding::Checked;
use crate::model::object::{Object, Resource};

/// Tries the eviction in a dry run, and returns why it is not allowed now, if it is not.
pub async fn try_eviction(view: &View, pod: &Object, manager: &str) -> Checked<Option<String>> {
    let request = Request::eviction(pod, manager);
    match view.try_write(&request, pod).await {
        Ok(_) => Ok(None),
        Err(WriteError::Stale { .. }) => Ok(Some("it has just changed".to_owned())),
        Err(WriteError::Failed(error)) if error.is_eviction_blocked() => Ok(Some(error.message)),
        Err(WriteError::Failed(error)) if error.lacks_dry_run() => Ok(None),
        Err(WriteError::Failed(error)) => Err(rejection(&request.target, error)),
    }
}

/// Returns the change that evicts a pod. It has no undo, as the controller makes another pod.
pub fn eviction(pod: Object, manager: &str) -> Change {
    let request = Request::eviction(&pod, manager);
    let cost = "evicted pods are replaced, and do not move back";
    let effect = Effect::new(&request.target, Some(pod), None, manager);
    let change = Change::new(Action::Write(request), vec![effect]).with_purpose(Purpose::NoUndo);
    Change { reversibility: Reversibility::Compensable(cost.into()), ..change }
}

pub fn is_eviction(effect: &Effect) -> bool {
    effect.has_no_undo() && effect.after.is_none() && effect.target.resource == Resource::pods()
}
