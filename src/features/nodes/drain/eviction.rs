//! Evictions as changes, and dry runs of them.

use crate::clients::k8s::{Request, WriteError};
use crate::engine::{Action, Change, Effect, Purpose, Reversibility, View, rejection};
use crate::model::finding::Checked;
use crate::model::object::{Object, Resource};

/// Why the pod may not be evicted just now, if it may not.
pub async fn try_eviction(view: &View, pod: &Object, manager: &str) -> Checked<Option<String>> {
    let request = Request::eviction(pod, manager);
    match view.try_write(&request, pod).await {
        Ok(_) => Ok(None),
        Err(WriteError::Stale { .. }) => Ok(Some("it has just changed".to_owned())),
        Err(WriteError::Failed(error)) if error.puts_eviction_off() => Ok(Some(error.message)),
        Err(WriteError::Failed(error)) if error.lacks_dry_run() => Ok(None),
        Err(WriteError::Failed(error)) => Err(rejection(&request.target, error)),
    }
}

/// Its controller makes another pod, so there is nothing for a rollback to do.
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
