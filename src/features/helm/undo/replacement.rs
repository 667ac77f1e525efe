//! Undoes the replacement of a workload, by moving its running pods back in the same way.

use crate::clients::k8s::Query;
use crate::engine::codes::ROLLBACK_CHANGED;
use crate::engine::{
    Decision, Effect, Hold, Key, UndoDecision, UndoItem, Undoer, Verb, View, Wait,
};
use crate::error::Result;
use crate::features::helm::transfer::{propose_detach, propose_transfer};
use crate::model::finding::{Checked, Finding};
use crate::model::object::container::port_number;
use crate::model::object::health::{Condition, Progress, keeps_old_pods};
use crate::model::object::ownership::{UNDO_MANAGER, is_ours};
use crate::model::object::selection::{selector_spec, services};
use crate::model::object::{Object, Resource, Selector, items};
use crate::support::text::some_of;

/// Deletes the workload that the run `made`, keeps its pods, and relabels them for the `old` one.
pub(super) async fn detach(
    view: &View,
    item: &UndoItem,
    [made, old]: [&Object; 2],
    live: Option<Object>,
) -> Checked<UndoDecision> {
    let target = &item.effect.target;
    let Some(live) = live else {
        let changes = propose_transfer(view, target, [made, old], UNDO_MANAGER).await?;
        return Ok(if changes.is_empty() {
            UndoDecision::Done
        } else {
            UndoDecision::Work(Box::new(Decision { changes, ..Decision::default() }))
        });
    };
    if live.is_terminating() {
        return Ok(UndoDecision::Wait(Wait::gone(target, &live)));
    }
    let others = item.other_authors(&live);
    if others.is_empty() {
        return Ok(UndoDecision::change(propose_detach(view, target, &live, UNDO_MANAGER).await?));
    }
    let cause = format!(
        "{} has written to it since the run made it, so it stays, and so does all that its pods need",
        some_of(others, 3)
    );
    let remedy = format!(
        "to give that up, `kubectl delete {} --cascade=orphan` and roll back again",
        target.for_kubectl()
    );
    Ok(UndoDecision::left(Finding::new(ROLLBACK_CHANGED, target, cause, remedy)))
}

/// Makes the old workload again, and waits until no pod needs what the run has created.
pub(super) async fn reattach(
    undoer: &Undoer,
    view: &View,
    item: &UndoItem,
    saved: &Object,
    live: Option<Object>,
) -> Checked<UndoDecision> {
    let decision = undoer.undo_deletion(view, item, saved, live.clone()).await?;
    let was_healthy =
        !keeps_old_pods(saved) && Condition::Rollout.check(Some(saved)) == Progress::Met;
    let target = &item.effect.target;
    let (UndoDecision::Done, Progress::Pending(state)) =
        (&decision, Condition::Rollout.check(live.as_ref()))
    else {
        return Ok(decision);
    };
    let hint = format!("see `kubectl describe {}`", target.for_kubectl());
    let hold = Hold::new(Key::of("rollout", target), format!("{target} to roll out"), state, hint);
    Ok(view.unless_over(hold).filter(|_| was_healthy).map_or(decision, UndoDecision::Hold))
}

/// Whether the adoption itself updated a Service, which it does to replace a port name by a number.
pub(super) fn may_pin_ports(effect: &Effect) -> bool {
    effect.target.resource == services()
        && effect.verb() == Verb::Update
        && effect.release.is_some()
        && is_ours(&effect.writer)
}

/// Holds back restoring a Service's port names until its pods have those names again.
pub(super) async fn await_ports(view: &View, effect: &Effect) -> Result<Option<Hold>> {
    let target = &effect.target;
    let (Some(before), Some(after)) = (&effect.before, &effect.after) else { return Ok(None) };
    let ports = items(&before["spec"]["ports"]).iter().zip(items(&after["spec"]["ports"]));
    let ports = ports.map(|(old, new)| (&old["targetPort"], &new["targetPort"]));
    let names: Vec<_> =
        ports.filter(|(old, new)| old.is_string() && new.is_number()).map(|(old, _)| old).collect();
    let Some(selector) = selector_spec(&target.resource, before).filter(|_| !names.is_empty())
    else {
        return Ok(None);
    };
    let pods = Query::new(&Resource::pods(), target.namespace.as_deref())
        .selecting(Selector::from_spec(&selector));
    let lacks_one = |pod: &&Object| {
        !pod.is_terminating()
            && names
                .iter()
                .any(|name| port_number(items(&pod["spec"]["containers"]), name).is_none())
    };
    let waiting = view
        .list(&pods)
        .await?
        .iter()
        .find(lacks_one)
        .map(|pod| format!("pod {} has not", pod.name()));
    let what = format!("the pods of {target} to have their old port names");
    let hold = |state| {
        Hold::new(Key::of("port-names", target), what, state, "see how their workload rolls out")
    };
    Ok(waiting.and_then(|state| view.unless_over(hold(state))))
}
