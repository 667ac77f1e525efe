//! The order of a replacement: create, wait, cap, drain, scale to zero, and perhaps delete.

use std::time::Duration;

use async_trait::async_trait;

use super::successor::Successor;
use super::{Replace, advice, pause, role};
use crate::clients::aws::{Aws, Grant};
use crate::clients::k8s::Right;
use crate::engine::{Change, Context, Decision, Effect, GrantContext, Reversibility, Step, Verb};
use crate::error::Result;
use crate::features::nodes::aws::nodegroup::{Nodegroup, REPLACES_TAG, SPOT, Scaling};
use crate::features::nodes::codes::{
    NODES_ALREADY_REPLACED, NODES_DEGRADED, NODES_DELETE_FAILED, NODES_SETTINGS_DIFFER,
    SPOT_GROUP_MISSING, SPOT_NAME_TAKEN, SPOT_NO_CAPACITY, SPOT_TYPES_DIFFER,
};
use crate::features::nodes::drain::{
    self, DrainContext, NodePool, Takeover, left_behind, machines,
};
use crate::features::nodes::steps::grants;
use crate::model::finding::{CheckError, Checked, Finding};
use crate::support::text::{count, some_of, suggest};

/// The smallest size that EKS allows.
const NO_NODES: Scaling = Scaling { min: 0, desired: 0, max: 1 };

#[async_trait(?Send)]
impl Step for Replace {
    fn rights(&self) -> Vec<Right> {
        [drain::rights(self.surge), left_behind::rights()].concat()
    }

    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let aws = cx.view.require_aws(cx.step)?;
        let new = NodePool::named(cx.view, &self.new).await?;
        // Scaling down ignores disruption budgets, so list the old group's nodes last.
        let old = NodePool::named(cx.view, &self.old).await?;
        let (new, old) = match (new, old) {
            (Some(new), old) => (new, old),
            (None, Some(old)) => return self.create(cx, aws, &old).await,
            (None, None) => return Err(no_such_nodegroup(aws, &self.old).await),
        };
        self.recognise(&new.group)?;
        let mut decision = Decision::default();
        match &old {
            Some(old) => decision = self.hand_over(cx, aws, old, &new).await?,
            None => decision.findings.extend(role::check_unmapped(cx, &new.group).await?),
        }
        decision.findings.extend(self.other_types(&new.group));
        if decision.findings.iter().all(|it| it.code != NODES_SETTINGS_DIFFER) {
            decision.findings.extend(self.other_settings(&new.group).map(Finding::into_warning));
        }
        let state =
            if new.group.spec.capacity_type == SPOT { "runs on Spot" } else { "has taken over" };
        let fate = if old.is_none() { "is deleted" } else { "is at zero" };
        decision.summary = format!("{} {state}, and `{}` {fate}", new.group.target(), self.old);
        Ok(decision)
    }

    fn reminder(&self, eks_name: &str, effects: &[&Effect]) -> Option<String> {
        let effect = effects.iter().find(|effect| Nodegroup::is_at(&effect.target))?;
        let group = Nodegroup::from(effect.after.as_ref().or(effect.before.as_ref())?);
        Some(advice::reminder(self, eks_name, &group.spec))
    }

    fn default_timeout(&self) -> Duration {
        drain::DEFAULT_TIMEOUT
    }

    fn calls_aws(&self) -> bool {
        true
    }

    async fn iam_grants(&self, cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
        grants::to_replace(self, cx).await
    }
}

impl Replace {
    async fn create(&self, cx: &Context<'_>, aws: &Aws, old: &NodePool) -> Checked<Decision> {
        let successor = Successor::of(self, old, aws, &cx.shared.run.uid).await?;
        let mut findings = successor.check(aws).await?;
        if !matches!(&*old.group.status.state, "ACTIVE" | "UPDATING") {
            let cause = format!("EKS may refuse to shrink it; {}", old.group.condition());
            findings.push(Finding::new(
                NODES_DEGRADED,
                old.group.target(),
                cause,
                "repair it first",
            ));
        }
        findings.extend(self.earlier_successor(cx, aws).await?);
        let new = successor.group;
        let cost = "pods are evicted again, back to the old group";
        let change = Change {
            reversibility: Reversibility::Compensable(cost.into()),
            ..Change::aws(&new.target(), None, Some(new.object()))
        };
        Ok(Decision { findings, ..Decision::default() }.with(change))
    }

    /// Reports another group that was made to replace the old one, which may have been shrunk for it.
    async fn earlier_successor(&self, cx: &Context<'_>, aws: &Aws) -> Result<Option<Finding>> {
        for name in aws.nodegroup_names().await?.into_iter().filter(|name| *name != self.new) {
            let group = cx.view.get(&Nodegroup::named(&name)).await?.as_ref().map(Nodegroup::from);
            if group.is_some_and(|it| it.replaces() == Some(&self.old) && !it.is_being_deleted()) {
                let cause = format!(
                    "`{name}` was made to replace it, so the sizes to copy may be those that were lowered then"
                );
                let remedy = format!("roll that back first, or replace `{name}` instead");
                return Ok(Some(Finding::new(
                    NODES_ALREADY_REPLACED,
                    Nodegroup::named(&self.old),
                    cause,
                    remedy,
                )));
            }
        }
        Ok(None)
    }

    /// Fails unless the group with the new name was made to replace the old one, and is usable.
    fn recognise(&self, new: &Nodegroup) -> Checked<()> {
        let capacity = self.wanted.capacity_type.as_ref().unwrap_or(&new.spec.capacity_type);
        let (code, cause, remedy) = if new.replaces() != Some(&self.old) {
            let cause = format!(
                "it exists, and is not a {capacity} group tagged {REPLACES_TAG}={}",
                self.old
            );
            (SPOT_NAME_TAKEN, cause, "choose another `newNodegroup`")
        } else if new.spec.capacity_type != *capacity {
            let cause =
                format!("it has replaced `{}` already, and is not a {capacity} group", self.old);
            (
                SPOT_NAME_TAKEN,
                cause,
                "roll back and apply again, or replace this group with a further one",
            )
        } else if new.is_being_deleted() || new.has_failed_to_go() {
            (
                SPOT_NAME_TAKEN,
                format!("it is being deleted; {}", new.condition()),
                "apply again once it is gone",
            )
        } else if new.status.state == "CREATE_FAILED" {
            let remedy = "the old group is untouched; roll back, fix that, and apply again";
            (SPOT_NO_CAPACITY, new.condition(), remedy)
        } else {
            return Ok(());
        };
        Err(Finding::new(code, new.target(), cause, remedy).into())
    }

    fn other_types(&self, new: &Nodegroup) -> Option<Finding> {
        let (live, wanted) = (&new.spec.instance_types, self.wanted.instance_types.as_ref()?);
        (live.len() != wanted.len() || wanted.iter().any(|name| !live.contains(name))).then(|| {
            let cause = format!("it has {}, and a group's types cannot change", some_of(live, 5));
            let remedy = "roll back and apply again, or replace this group with a further one";
            Finding::new(SPOT_TYPES_DIFFER, new.target(), cause, remedy)
        })
    }

    /// Reports a new group that was made from an earlier form of the step.
    fn other_settings(&self, new: &Nodegroup) -> Option<Finding> {
        let (wanted, spec) = (&self.wanted, &new.spec);
        let template = spec.launch_template.as_ref().and_then(|it| it.version.clone());
        let numbered = wanted.template_version.clone().filter(|it| !it.starts_with('$'));
        let pairs = [
            (&wanted.ami_type, &spec.ami_type),
            (&wanted.version, &spec.version),
            (&wanted.release_version, &spec.release_version),
            (&numbered, &template),
        ];
        let mut pairs =
            pairs.into_iter().filter_map(|(wanted, live)| wanted.as_ref().zip(live.as_ref()));
        let (wanted, live) = pairs.find(|(wanted, live)| wanted != live)?;
        let cause = format!("it has {live} where the step now says {wanted}");
        Some(Finding::new(NODES_SETTINGS_DIFFER, new.target(), cause, "roll back, and apply again"))
    }

    async fn hand_over(
        &self,
        cx: &Context<'_>,
        aws: &Aws,
        old: &NodePool,
        new: &NodePool,
    ) -> Checked<Decision> {
        let mut decision = Decision::default();
        if old.group.is_being_deleted() {
            decision.holds(cx.view, old.until_deleted());
            return Ok(decision);
        }
        let is_in_use = old.desired > 0 || old.lasting().next().is_some();
        let hint = "nothing more moves until they are; the same command carries on, or roll back";
        let until_ready = new.until_ready(hint).filter(|_| is_in_use || self.delete_old);
        if until_ready
            .into_iter()
            .chain(old.until_updated())
            .any(|hold| decision.holds(cx.view, hold))
        {
            return Ok(decision);
        }
        let takeover = Takeover { aws, from: old, to: new };
        let has_begun = cx.done_so_far().iter().any(|effect| effect.target != new.group.target());
        if is_in_use && !has_begun {
            decision = pause::for_attachments(cx, &takeover).await?;
            decision.findings.extend(self.other_settings(&new.group));
            decision.findings.extend(shrunk(cx, aws, new).await?);
            decision.findings.extend(left_behind::check(cx.view, &takeover).await?);
        }
        if !decision.has_work() {
            decision =
                decision.then(takeover.drain(&DrainContext::of_step(cx, self.surge).await).await?);
        }
        if !decision.has_work() {
            decision.turn = None;
            decision = decision.then(scale_to_zero(cx, &takeover).await?);
        }
        if !decision.has_work() {
            self.retire(cx, [old, new], &mut decision).await?;
        }
        Ok(decision)
    }

    /// Waits for the old group's nodes to go, and deletes it if the step says so.
    async fn retire(
        &self,
        cx: &Context<'_>,
        [old, new]: [&NodePool; 2],
        decision: &mut Decision,
    ) -> Checked<()> {
        let what = format!("the nodes of {} to go", old.group.target());
        let state = format!("{} left", count(old.nodes.len(), "node"));
        let hint = "look for scale-in protection or a lifecycle hook; the same command carries on";
        let until_gone = old.hold("nodes-gone", what, state, hint);
        if (!old.nodes.is_empty() && decision.holds(cx.view, until_gone)) || !self.delete_old {
            return Ok(());
        }
        let is_deletion = |(at, effect): &(_, Effect)| {
            *at >= cx.attempt.started
                && effect.target == old.group.target()
                && effect.verb() == Verb::Delete
        };
        if old.group.has_failed_to_go() && cx.own_effects().iter().any(is_deletion) {
            let remedy = "remove what holds it, and the same command deletes it again";
            return Err(Finding::new(
                NODES_DELETE_FAILED,
                old.group.target(),
                old.group.condition(),
                remedy,
            )
            .into());
        }
        role::delete(cx, &old.group, &new.group, decision).await
    }
}

/// Takes away the old group's machines, once its nodes are empty.
async fn scale_to_zero(cx: &Context<'_>, takeover: &Takeover<'_>) -> Result<Decision> {
    let old = takeover.from;
    // A group that EKS has failed to delete takes no update, and has been scaled to zero.
    let Some(zero) = old.resized(NO_NODES).filter(|_| !old.group.has_failed_to_go()) else {
        return takeover.release(cx.view, &cx.done_so_far()).await;
    };
    // Something may have been attached while the pods moved.
    let mut decision = pause::for_attachments(cx, takeover).await?;
    if !decision.has_work() {
        decision = decision.then(takeover.release(cx.view, &cx.done_so_far()).await?);
    }
    if !decision.has_work() {
        decision.changes.push(zero.within(&old.scope()).because("once its nodes are empty"));
    }
    Ok(decision)
}

/// Reports a new group that is whole only because something has lowered its size since it was made.
async fn shrunk(cx: &Context<'_>, aws: &Aws, new: &NodePool) -> Result<Option<Finding>> {
    let done = cx.done_so_far();
    let made = done.iter().rfind(|it| it.target == new.group.target() && it.verb() == Verb::Create);
    let size = made
        .and_then(|it| it.after.as_ref())
        .map_or(0, |it| Nodegroup::from(it).spec.scaling.desired);
    match &new.generated {
        Some(generated) if new.desired < size => {
            let had = size.unsigned_abs() as usize;
            Ok(Some(machines::shrunk(aws, generated, new.group.target(), had).await?))
        }
        _ => Ok(None),
    }
}

pub async fn no_such_nodegroup(aws: &Aws, name: &str) -> CheckError {
    match aws.nodegroup_names().await {
        Err(error) => error.into(),
        Ok(known) => {
            let cause = format!("the cluster `{}` has no such managed group", aws.cluster);
            let remedy = suggest(name, known.iter().map(String::as_str));
            Finding::new(SPOT_GROUP_MISSING, Nodegroup::named(name), cause, remedy).into()
        }
    }
}
