//! Undoes a move of capacity with another move: the old capacity comes back first, then the new
//! capacity is drained, and only then is it removed.

use std::cell::RefCell;
use std::time::Duration;

use async_trait::async_trait;

use super::aws::instance::Instance;
use super::aws::nodegroup::{Nodegroup, Scaling};
use super::aws::scaling_group::{ScalingGroup, ScalingGroupSpec};
use super::codes::{DRAIN_LOCAL_DATA, DRAIN_SINGLE_REPLICA, DRAIN_TOLERATES_CORDON};
use super::drain::{self, Drain, NodePool, Roll, is_eviction, scaling_group};
use crate::engine::codes::{ROLLBACK_CHANGED, ROLLBACK_IN_USE};
use crate::engine::journal::History;
use crate::engine::{Change, Decision, Effect, Undo, UndoDecision, UndoItem, Undoer, Verb, View};
use crate::model::finding::{Checked, Finding};
use crate::model::object::ownership::UNDO_MANAGER;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource};

/// Holds the evictions and Auto Scaling writes so far, oldest first, so that a drain can resume.
pub struct CapacityUndo(RefCell<Vec<Effect>>);

impl CapacityUndo {
    pub fn new(history: &History) -> Self {
        let undo = Self(RefCell::default());
        history.confirmed_effects().for_each(|effect| undo.note(effect));
        undo
    }
}

#[async_trait(?Send)]
impl Undo for CapacityUndo {
    fn claims(&self, UndoItem { effect, .. }: &UndoItem) -> bool {
        moves_capacity(effect) || (is_on_one_machine(effect) && effect.delegated_to().is_none())
    }

    async fn decide(
        &self,
        undoer: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        let Effect { target, before, after, .. } = &item.effect;
        if is_on_one_machine(&item.effect) {
            let is_there = |live: &Object| {
                !live.is_terminating() && before.as_ref().is_some_and(|it| it.uid() == live.uid())
            };
            return match live.filter(is_there) {
                None => Ok(UndoDecision::Done),
                live => undoer.default_undo(view, item, live).await,
            };
        }
        let done = self.0.borrow().clone();
        match (before, after) {
            (Some(before), Some(after)) if ScalingGroup::is_at(target) => {
                restore_purchasing(view, [before, after].map(ScalingGroup::from), &done).await
            }
            (Some(before), Some(after)) => {
                restore_size(view, [before, after].map(Nodegroup::from)).await
            }
            (None, Some(made)) => delete_spot(view, made, done).await,
            (_, None) => Ok(UndoDecision::Done),
        }
    }

    fn note(&self, effect: &Effect) {
        if is_eviction(effect)
            || Instance::is_at(&effect.target)
            || ScalingGroup::is_at(&effect.target)
        {
            self.0.borrow_mut().push(effect.clone());
        }
    }

    fn stops_rollback(&self, effect: &Effect) -> bool {
        moves_capacity(effect)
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

async fn restore_size(view: &View, [before, after]: [Nodegroup; 2]) -> Checked<UndoDecision> {
    // If the group is gone, the undo of the Spot group reports that, and keeps the Spot group.
    let pool = NodePool::named(view, &before.name).await?;
    let Some(pool) = pool.filter(|pool| !pool.group.is_being_deleted()) else {
        return Ok(UndoDecision::Done);
    };
    if let Some(hold) = pool.until_updated().and_then(|hold| view.unless_over(hold)) {
        return Ok(UndoDecision::Hold(hold));
    }
    let [before, after, now] = [&before, &after, &pool.group].map(|group| group.spec.scaling);
    Ok(pool.resized(restored(before, after, now)).map_or(UndoDecision::Done, UndoDecision::change))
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

/// Deletes a Spot group, once the group that it replaced has taken its pods back.
async fn delete_spot(view: &View, made: &Object, mut done: Vec<Effect>) -> Checked<UndoDecision> {
    let spot = NodePool::named(view, made.name()).await?;
    let Some(spot) =
        spot.filter(|spot| crate::clients::aws::was_created_as(made, &spot.group.object()))
    else {
        return Ok(UndoDecision::Done);
    };
    let target = spot.group.target();
    let mut decision = Decision::default();
    if spot.group.is_being_deleted() {
        decision.holds(view, spot.until_deleted());
        return Ok(to_undo_decision(&target, decision));
    }
    let old_name = Nodegroup::from(made).replaces().unwrap_or_default().to_owned();
    let old = NodePool::named(view, &old_name).await?;
    let Some(old) = old.filter(|old| !old.group.is_being_deleted()) else {
        let cause = format!("it stays, because the group `{old_name}` that it replaced is deleted");
        let remedy = "create an on-demand group, drain this one, and delete it by hand";
        return Ok(UndoDecision::left(Finding::new(ROLLBACK_IN_USE, target, cause, remedy)));
    };
    let hint = "the Spot nodes stay until they are; roll back again to go on waiting";
    let until_ready = if spot.nodes.is_empty() { None } else { old.until_ready(hint) };
    if until_ready.into_iter().chain(spot.until_updated()).any(|hold| decision.holds(view, hold)) {
        return Ok(to_undo_decision(&target, decision));
    }
    done.retain(|effect| spot.nodes.iter().any(|node| is_from(effect, node)));
    let scope = spot.scope();
    let expected = old.expected_nodes(&spot);
    let drain = Drain { view, manager: UNDO_MANAGER, scope, done: &done, at_once: 1, expected };
    decision = drain.decide(&spot.nodes).await?;
    if !decision.has_work() {
        decision.changes.push(Change::aws(&target, Some(spot.group.object()), None));
    }
    Ok(to_undo_decision(&target, decision))
}

fn is_from(eviction: &Effect, node: &Object) -> bool {
    eviction.before.as_ref().is_some_and(|pod| pod["spec"]["nodeName"] == node.name())
}

/// Restores the earlier purchase options, and replaces the instances launched under the new ones.
async fn restore_purchasing(
    view: &View,
    [before, after]: [ScalingGroup; 2],
    done: &[Effect],
) -> Checked<UndoDecision> {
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
        return Ok(to_undo_decision(&target, roll.reconfigure(wanted, is_new)));
    }
    // The journalled write that restored the options lists the instances of that moment.
    let restoring = done.iter().rfind(|effect| effect.target == target);
    let then = restoring.and_then(|effect| effect.before.as_ref()).map(ScalingGroup::from);
    let then = then.filter(|then| then.spec.spot_terms() != wanted.spot_terms());
    let outgoing = then.iter().flat_map(ScalingGroup::in_service).filter(|it| is_new(it));
    let outgoing: Vec<_> = outgoing.map(|instance| instance.id.as_str()).collect();
    Ok(to_undo_decision(&target, roll.replace(&outgoing, UNDO_MANAGER, done).await?))
}

/// Converts a drain's decision for a rollback, which has no `accept`. What only costs a restart
/// becomes a warning. What would hang, or lose a pod for good, leaves the capacity in place.
fn to_undo_decision(target: &ObjectRef, mut decision: Decision) -> UndoDecision {
    let is_tolerable = |finding: &Finding| {
        let tolerable = [DRAIN_LOCAL_DATA, DRAIN_SINGLE_REPLICA, DRAIN_TOLERATES_CORDON];
        !finding.blocks() || tolerable.contains(&finding.code)
    };
    let (warnings, blockers): (Vec<_>, Vec<_>) =
        decision.findings.drain(..).partition(is_tolerable);
    if !blockers.is_empty() {
        let left = |Finding { subject, cause, .. }| {
            let cause = format!("the Spot nodes of {target} stay because of this: {cause}");
            let remedy = "remove the cause, and roll back again";
            (FieldPath::default(), Finding::new(ROLLBACK_IN_USE, subject, cause, remedy))
        };
        return UndoDecision::Left(blockers.into_iter().map(left).collect());
    }
    let remedy = "the rollback goes on regardless";
    decision.findings = warnings
        .into_iter()
        .map(|it| Finding { remedy: remedy.into(), ..it.into_warning() })
        .collect();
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
