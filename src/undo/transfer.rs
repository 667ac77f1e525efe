//! Undoing the replacement of a workload: its running pods are handed back as they were handed over.

use super::{Item, Undoer, Verdict, created, deleted};
use crate::change::Effect;
use crate::decision::{Decision, Hold};
use crate::error::Result;
use crate::finding::{Checked, Code, Finding};
use crate::k8s::Query;
use crate::object::container::port_number;
use crate::object::health::{Condition, Progress, keeps_old_pods};
use crate::object::ownership::{UNDO_MANAGER, is_ours};
use crate::object::selection::{selector_spec, services};
use crate::object::{Object, Resource, Selector, items};
use crate::text::some_of;
use crate::view::{View, Wait};

/// Deletes the workload that the run `made` without its pods, and readies those for the `old` one.
pub(super) async fn detach(
    view: &View,
    item: &Item,
    [made, old]: [&Object; 2],
    live: Option<Object>,
) -> Checked<Verdict> {
    let target = &item.effect.target;
    let Some(live) = live else {
        let changes = view.propose_transfer(target, [made, old], UNDO_MANAGER).await?;
        return Ok(match changes.is_empty() {
            true => Verdict::Done,
            false => Verdict::Work(Box::new(Decision { changes, ..Decision::default() })),
        });
    };
    if live.is_terminating() {
        return Ok(Verdict::Wait(Wait::gone(target, &live)));
    }
    let others = created::other_authors(item, &live);
    if others.is_empty() {
        return Ok(Verdict::change(view.propose_detach(target, &live, UNDO_MANAGER).await?));
    }
    let cause = format!(
        "{} has written to it since the run made it, so it stays, and so does all that its pods need",
        some_of(others, 3)
    );
    let remedy = format!(
        "to give that up, `kubectl delete {} --cascade=orphan` and roll back again",
        target.for_kubectl()
    );
    Ok(Verdict::left(Finding::new(Code::RollbackChanged, target, cause, remedy)))
}

/// Makes the old workload again, and waits until no pod needs what the run has created.
pub(super) async fn reattach(
    undoer: &Undoer,
    view: &View,
    item: &Item,
    saved: &Object,
    live: Option<Object>,
) -> Checked<Verdict> {
    let verdict = deleted::undo(undoer, view, item, saved, live.clone()).await?;
    let was_healthy =
        !keeps_old_pods(saved) && Condition::Rollout.check(Some(saved)) == Progress::Met;
    let target = &item.effect.target;
    let what = format!("{target} to roll out");
    Ok(match (verdict, Condition::Rollout.check(live.as_ref())) {
        (Verdict::Done, Progress::Pending(state)) if was_healthy && !view.has_outwaited(&what) => {
            Verdict::Hold(Hold::new(
                what,
                state,
                format!("see `kubectl describe {}`", target.for_kubectl()),
            ))
        }
        (verdict, _) => verdict,
    })
}

/// A Service that was given a port's number gets the name back only once its pods have that again.
pub(super) async fn await_ports(view: &View, effect: &Effect) -> Result<Option<Hold>> {
    let target = &effect.target;
    let is_pinned =
        target.resource == services() && effect.release.is_some() && is_ours(&effect.writer);
    let what = format!("the pods of {target} to have their old port names");
    let Some((before, after)) = effect
        .before
        .as_ref()
        .zip(effect.after.as_ref())
        .filter(|_| is_pinned && !view.has_outwaited(&what))
    else {
        return Ok(None);
    };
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
    Ok(waiting.map(|state| Hold::new(what, state, "see how their workload rolls out")))
}
