//! Evictions as changes, and when one may be sent.

use jiff::{SignedDuration, Timestamp};

use crate::clients::k8s::{Request, WriteError};
use crate::engine::{Action, Change, Effect, Purpose, Reversibility, View, rejection};
use crate::model::finding::Checked;
use crate::model::object::{FieldPath, Object, Resource, text};

/// How soon an eviction that a webhook has refused is sent again.
const RESEND_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// The same, if it was refused only once and its dry run now passes.
const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(5);

/// The field of the pod's status in which the journal keeps the time of the request.
const SENT_AT: &str = "evictionSentAt";

/// Returns why the eviction should not be sent now, if it should not. `done` has the earlier ones.
///
/// Some operators refuse every eviction through a webhook, and then move the pod themselves. A dry
/// run does not tell them to, so the real request is sent in spite of their refusal.
pub async fn why_not_yet(
    view: &View,
    pod: &Object,
    manager: &str,
    done: &[Effect],
) -> Checked<Option<String>> {
    let earlier: Vec<_> =
        done.iter().filter_map(refused_pod).filter(|it| it.uid() == pod.uid()).collect();
    let unless_sent_within = |pause: SignedDuration, state: String| {
        let sent =
            earlier.last().and_then(|it| text(&it["status"][SENT_AT]).parse::<Timestamp>().ok());
        sent.filter(|sent| Timestamp::now().duration_since(*sent).abs() < pause).map(|_| state)
    };
    let pause = if earlier.len() > 1 { RESEND_AFTER } else { RETRY_AFTER };
    let allowed = || unless_sent_within(pause, "a webhook has just refused it".into());
    let request = Request::eviction(pod, manager);
    Ok(match view.try_write(&request, pod).await {
        Ok(_) => allowed(),
        Err(WriteError::Stale { .. }) => Some("it has just changed".to_owned()),
        Err(WriteError::Failed(error)) if error.lacks_dry_run() => allowed(),
        Err(WriteError::Failed(error)) if error.is_put_off_by_webhook() => {
            unless_sent_within(RESEND_AFTER, error.message)
        }
        Err(WriteError::Failed(error)) if error.is_eviction_blocked() => Some(error.message),
        Err(WriteError::Failed(error)) => return Err(rejection(&request.target, error)),
    })
}

/// Returns the change that evicts a pod. It has no undo, as the controller makes another pod.
pub fn eviction(pod: &Object, manager: &str) -> Change {
    let request = Request::eviction(pod, manager);
    let now = Timestamp::now().to_string();
    let pod = pod.with(&FieldPath::of(["status", SENT_AT]), Some(now.into()));
    let cost = "evicted pods are replaced, and do not move back";
    let effect = Effect::new(&request.target, Some(pod), None, manager);
    let change = Change::new(Action::Write(request), vec![effect]).with_purpose(Purpose::NoUndo);
    Change { reversibility: Reversibility::Compensable(cost.into()), ..change }
}

/// Returns the pod that this effect has evicted, or has asked a webhook's operator to move.
pub fn evicted_pod(effect: &Effect) -> Option<&Object> {
    let is_eviction = effect.has_no_undo() && effect.target.resource == Resource::pods();
    effect.before.as_ref().filter(|_| is_eviction)
}

/// Returns the pod that this effect has asked for, if a webhook refused the eviction.
pub fn refused_pod(effect: &Effect) -> Option<&Object> {
    evicted_pod(effect).filter(|_| effect.after.is_some())
}
