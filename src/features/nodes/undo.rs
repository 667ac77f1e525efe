//! Undoes a move of capacity with another move: the old capacity comes back first, then the new
//! capacity is drained, and only then is it removed.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;

use super::aws::attachment::{Attachment, TRAFFIC_SOURCE};
use super::aws::instance::Instance;
use super::aws::nodegroup::{Nodegroup, Scaling};
use super::aws::scaling_group::{ScalingGroup, ScalingGroupSpec};
use super::codes::NODES_ATTACHMENT;
use super::drain::machines::scaling_group;
use super::drain::{self, DrainContext, NodePool, Roll, Takeover, evicted_pod, surge};
use crate::engine::codes::{ROLLBACK_CHANGED, ROLLBACK_FAILED, ROLLBACK_IN_USE};
use crate::engine::journal::History;
use crate::engine::{Change, Decision, Effect, Undo, UndoDecision, UndoItem, Undoer, Verb, View};
use crate::model::finding::{Acceptance, Checked, Finding, Severity};
use crate::model::object::ownership::UNDO_MANAGER;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource};
use crate::support::text::shell_word;

#[derive(Default)]
pub struct CapacityUndo {
    /// What the drains have done so far, oldest first, so that one can resume.
    done: RefCell<Vec<Effect>>,
    /// The findings that the runs have accepted. The way back costs the same workloads the same.
    accepted: Vec<Acceptance>,
    /// Whether a run has surged a Deployment, so that the way back does too.
    may_surge: bool,
    /// The Deployments whose count a step has put back after a surge, each with that step.
    surged: HashSet<(String, ObjectRef)>,
    /// The objects that this rollback's drains have been about to change.
    proposed: RefCell<HashSet<ObjectRef>>,
    /// The groups that this very command has deleted.
    deleted: RefCell<HashSet<ObjectRef>>,
}

impl CapacityUndo {
    pub fn new(history: &History) -> Self {
        let mut undo = Self::default();
        for run in history.0.iter().filter(|run| run.has_changes_in_place()) {
            for change in run.changes.values().filter(|change| !change.undoing) {
                let ends = change.effects().filter(|it| it.has_no_undo() && surge::scales(it));
                undo.surged.extend(ends.map(|it| (change.step.clone(), it.target.clone())));
            }
            let moves = run.changes.values().filter(|it| it.effects().any(moves_capacity));
            let steps: HashSet<_> = moves.map(|change| &change.step).collect();
            let histories = steps.iter().filter_map(|step| run.steps.get(*step));
            undo.accepted.extend(histories.flat_map(|step| &step.accepted).cloned());
            for change in run.changes.values().filter(|change| steps.contains(&change.step)) {
                let confirmed = change.effects().filter(|effect| !effect.is_unconfirmed);
                undo.may_surge |= confirmed.clone().any(surge::is_surge);
                undo.done.get_mut().extend(confirmed.filter(|_| change.undoing).cloned());
            }
        }
        undo
    }

    fn context<'a>(&self, undoer: &Undoer, view: &'a View) -> DrainContext<'a> {
        let done = self.done.borrow().clone();
        DrainContext {
            view,
            attempt: None,
            manager: UNDO_MANAGER,
            accept: [&self.accepted, undoer.accepted()].concat(),
            surge: self.may_surge,
            evictions: done.iter().filter(|it| evicted_pod(it).is_some()).cloned().collect(),
            done,
            turn: None,
        }
    }
}

#[async_trait(?Send)]
impl Undo for CapacityUndo {
    fn claims(&self, UndoItem { effect, step, .. }: &UndoItem) -> bool {
        moves_capacity(effect)
            || (is_on_one_machine(effect) && effect.delegated_to().is_none())
            || (surge::is_surge(effect)
                && self.surged.contains(&(step.clone(), effect.target.clone())))
    }

    async fn decide(
        &self,
        undoer: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        let Effect { target, before, after, .. } = &item.effect;
        let is_surge = surge::is_surge(&item.effect);
        if is_surge || is_on_one_machine(&item.effect) {
            let is_due = |live: &Object| {
                before.as_ref().is_some_and(|it| it.uid() == live.uid())
                    && if is_surge {
                        is_left_of_surge(undoer, &item.effect, live)
                    } else {
                        !live.is_terminating()
                    }
            };
            return match live.filter(is_due) {
                None => Ok(UndoDecision::Done),
                live => undoer.default_undo(view, item, live).await,
            };
        }
        let cx = self.context(undoer, view);
        let decision = match (before, after) {
            (Some(before), Some(after)) if ScalingGroup::is_at(target) => {
                restore_purchasing(cx, [before, after].map(ScalingGroup::from)).await?
            }
            (Some(before), Some(after)) => {
                restore_size(view, [before, after].map(Nodegroup::from)).await?
            }
            (None, Some(made)) => {
                let was_deleted = self.deleted.borrow().contains(target);
                delete_new(cx, made, was_deleted).await?
            }
            (_, None) => UndoDecision::Done,
        };
        if let UndoDecision::Work(work) = &decision {
            let effects = work.changes.iter().flat_map(|change| &change.effects);
            self.proposed.borrow_mut().extend(effects.map(|effect| effect.target.clone()));
        }
        Ok(decision)
    }

    fn note(&self, effect: &Effect) {
        if self.proposed.borrow().contains(&effect.target) {
            self.done.borrow_mut().push(effect.clone());
        }
        if Nodegroup::is_at(&effect.target) && effect.verb() == Verb::Delete {
            self.deleted.borrow_mut().insert(effect.target.clone());
        }
    }

    fn stops_rollback(&self, effect: &Effect) -> bool {
        moves_capacity(effect)
    }

    fn may_keep(&self, effect: &Effect, left: &Finding) -> bool {
        effect.verb() == Verb::Create
            && left.code == ROLLBACK_IN_USE
            && left.subject.is_about(&effect.target)
    }

    fn timeout(&self, effect: &Effect) -> Option<Duration> {
        moves_capacity(effect).then_some(drain::DEFAULT_TIMEOUT)
    }
}

/// Whether undoing this moves pods between machines, and may take hours.
fn moves_capacity(effect: &Effect) -> bool {
    let is_group = Nodegroup::is_at(&effect.target) || ScalingGroup::is_at(&effect.target);
    is_group && effect.verb() != Verb::Delete
}

/// Whether this cordoned a node or protected an instance. If that is gone, no undo is needed.
fn is_on_one_machine(effect: &Effect) -> bool {
    let is_cordon = effect.target.resource == Resource::nodes()
        && effect.paths() == [FieldPath::of(["spec", "unschedulable"])];
    is_cordon || Instance::is_at(&effect.target)
}

/// Whether a crash has left anything of this surge to put back: the count, or only its owner.
fn is_left_of_surge(undoer: &Undoer, effect: &Effect, live: &Object) -> bool {
    let latest = undoer.effects_on(&effect.target).iter().rfind(|it| surge::scales(it));
    surge::count_is_set_by(live, &[&effect.writer, UNDO_MANAGER])
        && (live["spec"]["replicas"] == 1 || latest.is_some_and(surge::is_surge))
}

async fn restore_size(view: &View, [before, after]: [Nodegroup; 2]) -> Checked<UndoDecision> {
    // If the group is gone, the undo of the new group reports that, and keeps the new group.
    let pool = NodePool::named(view, &before.name).await?;
    let Some(pool) = pool.filter(|pool| !pool.group.is_being_deleted()) else {
        return Ok(UndoDecision::Done);
    };
    if let Some(hold) = pool.until_updated().and_then(|hold| view.unless_over(hold)) {
        return Ok(UndoDecision::Hold(hold));
    }
    let [before, after, now] = [&before, &after, &pool.group].map(|group| group.spec.scaling);
    let size = restored(before, after, Scaling { desired: pool.desired, ..now });
    // What an autoscaler has asked for is not sent again, in case it has asked for more since.
    let desired = if size.desired == pool.desired && now.desired >= size.min {
        now.desired
    } else {
        size.desired
    };
    Ok(pool.resized(Scaling { desired, ..size }).map_or(UndoDecision::Done, UndoDecision::change))
}

/// Returns the size to restore. Limits that someone has set since are kept. An autoscaler may have
/// set the desired size, so that is only ever raised.
fn restored(before: Scaling, after: Scaling, now: Scaling) -> Scaling {
    let min = if now.min == after.min { before.min } else { now.min };
    let max = if now.max == after.max { before.max } else { now.max };
    let lost = if before.desired == after.desired { 0 } else { before.desired };
    let desired = now.desired.max(lost).max(min);
    Scaling { min, desired, max: max.max(desired) }
}

/// Deletes a new group, once the group that it replaced has taken its pods back.
async fn delete_new(
    mut cx: DrainContext<'_>,
    made: &Object,
    was_deleted: bool,
) -> Checked<UndoDecision> {
    let view = cx.view;
    let new = NodePool::named(view, made.name()).await?;
    let Some(new) =
        new.filter(|new| crate::clients::aws::was_created_as(made, &new.group.object()))
    else {
        return Ok(UndoDecision::Done);
    };
    let target = new.group.target();
    let mut decision = Decision::default();
    if new.group.is_being_deleted() {
        decision.holds(view, new.until_deleted());
        return Ok(to_undo_decision(&cx, &target, decision));
    } else if new.group.has_failed_to_go() && was_deleted {
        let remedy = "remove what holds it, and roll back again";
        return Ok(UndoDecision::left(Finding::new(
            ROLLBACK_FAILED,
            target,
            new.group.condition(),
            remedy,
        )));
    }
    let old_name = Nodegroup::from(made).replaces().unwrap_or_default().to_owned();
    let old = NodePool::named(view, &old_name).await?;
    let Some(old) =
        old.filter(|old| !old.group.is_being_deleted() && !old.group.has_failed_to_go())
    else {
        let cause = format!("it stays, because the group `{old_name}` that it replaced is deleted");
        let remedy = "keep it; a `nodegroupReplace` step can replace it in its turn";
        return Ok(UndoDecision::left(Finding::new(ROLLBACK_IN_USE, target, cause, remedy)));
    };
    cx.done.retain(|effect| {
        evicted_pod(effect)
            .is_none_or(|pod| new.nodes.iter().any(|node| drain::node_of(pod) == node.name()))
    });
    let takeover = Takeover { aws: view.require_aws(made.name())?, from: &new, to: &old };
    if !new.nodes.is_empty() {
        decision = prepare(&cx, &takeover, Nodegroup::from(made).spec.scaling.desired).await?;
    }
    if !decision.has_work() && !new.until_updated().is_some_and(|hold| decision.holds(view, hold)) {
        decision = decision.then(takeover.drain(&cx).await?);
    }
    if !decision.has_work() {
        decision = decision.then(takeover.release(view, &cx.done).await?);
    }
    if !decision.has_work() {
        decision.changes.push(Change::aws(&target, Some(new.group.object()), None));
    }
    Ok(to_undo_decision(&cx, &target, decision))
}

/// Makes the old group fit to take the pods back. It had `size` nodes when the run began.
async fn prepare(cx: &DrainContext<'_>, takeover: &Takeover<'_>, size: i32) -> Checked<Decision> {
    let old = takeover.to;
    let mut decision = Decision::default();
    // An autoscaler removes nodes as they are emptied, so the size that the run took away is less.
    let now = old.group.spec.scaling;
    let desired = size.min(now.max);
    let may_grow =
        old.desired < desired && cx.done.iter().all(|it| it.target != old.group.target());
    if old.until_updated().is_some_and(|hold| decision.holds(cx.view, hold)) {
        return Ok(decision);
    } else if let Some(grow) = old.resized(Scaling { desired, ..now }).filter(|_| may_grow) {
        return Ok(decision.with(grow.because("it had as many nodes before the run")));
    }
    let hint = "the new nodes stay until they are; roll back again to go on waiting";
    if old.until_ready(hint).is_some_and(|hold| decision.holds(cx.view, hold)) {
        return Ok(decision);
    }
    let missing = takeover.missing_attachments().await?;
    let lost = |it: &Attachment| {
        let cause = format!(
            "it is not attached to {}, and would be left with no instance",
            old.group.target()
        );
        let finding = Finding::new(NODES_ATTACHMENT, it.to_string(), cause, "").in_group(it.kind);
        Finding { severity: Severity::Blocker, ..finding }
    };
    decision.findings.extend(missing.iter().filter(|it| it.kind == TRAFFIC_SOURCE).map(lost));
    Ok(decision)
}

/// Restores the earlier purchase options, and replaces the instances launched under the new ones.
async fn restore_purchasing(
    mut cx: DrainContext<'_>,
    [before, after]: [ScalingGroup; 2],
) -> Checked<UndoDecision> {
    let view = cx.view;
    let target = before.target();
    let left = |cause| {
        let remedy = "compare it with the saved copy";
        Ok(UndoDecision::left(Finding::new(ROLLBACK_CHANGED, &target, cause, remedy)))
    };
    let Some(group) = scaling_group(view, &before.name).await? else {
        return left("it has been deleted since");
    };
    let mix = &group.spec.mixed_instances;
    if *mix != after.spec.mixed_instances && *mix != before.spec.mixed_instances {
        return left("someone has set another mixed-instances policy since, so that stays");
    }
    let is_new =
        |instance: &Instance| before.status.instances.iter().all(|it| it.id != instance.id);
    let roll = Roll::of(view, &group).await?;
    let wanted = ScalingGroupSpec {
        launch_template: group.spec.launch_template.clone(),
        ..before.spec.clone()
    };
    if group.spec != wanted {
        return Ok(to_undo_decision(&cx, &target, roll.reconfigure(wanted, is_new)));
    }
    // The journalled write that restored the options lists the instances of that moment.
    let restoring = cx.done.iter().rposition(|effect| effect.target == target);
    cx.done.drain(..restoring.unwrap_or(cx.done.len()));
    let then = cx.done.first().and_then(|effect| effect.before.as_ref()).map(ScalingGroup::from);
    let Some(then) = then.filter(|then| then.spec.spot_terms() != wanted.spot_terms()) else {
        return Ok(UndoDecision::Done);
    };
    let outgoing: Vec<_> =
        then.in_service().filter(|it| is_new(it)).map(|it| it.id.as_str()).collect();
    let decision = roll.replace(&cx, &then, &outgoing).await?;
    Ok(to_undo_decision(&cx, &target, decision))
}

/// Converts a drain's decision for a rollback. A blocker that nobody has accepted leaves the
/// capacity in place.
fn to_undo_decision(
    cx: &DrainContext<'_>,
    target: &ObjectRef,
    mut decision: Decision,
) -> UndoDecision {
    decision.findings.iter_mut().for_each(|finding| finding.apply_accept(&cx.accept));
    let left = |Finding { subject, cause, accept, .. }| {
        let cause = format!("the new nodes of {target} stay because of this: {cause}");
        let or_accept = accept.map(|entry| format!(", or add `--accept {}`", shell_word(&entry)));
        let remedy =
            format!("remove the cause and roll back again{}", or_accept.unwrap_or_default());
        (FieldPath::default(), Finding::new(ROLLBACK_IN_USE, subject, cause, remedy))
    };
    let blockers: Vec<_> = decision.findings.extract_if(.., |it| it.blocks()).map(left).collect();
    if !blockers.is_empty() {
        return UndoDecision::Left(blockers);
    }
    if decision.has_work() { UndoDecision::Work(Box::new(decision)) } else { UndoDecision::Done }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_comes_back_without_undoing_what_others_did_to_it() {
        let restore = |sizes: [[i32; 3]; 3]| {
            let [before, after, now] =
                sizes.map(|[min, desired, max]| Scaling { min, desired, max });
            let Scaling { min, desired, max } = restored(before, after, now);
            [min, desired, max]
        };
        assert_eq!(restore([[2, 3, 3], [0, 0, 1], [0, 1, 1]]), [2, 3, 3]);
        assert_eq!(restore([[2, 3, 3], [0, 0, 1], [0, 5, 8]]), [2, 5, 8]);
        assert_eq!(restore([[1, 3, 9], [1, 3, 3], [1, 2, 3]]), [1, 2, 9]);
    }
}
