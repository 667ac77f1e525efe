//! `strategy: replace`: a managed group's capacity type cannot change, so a Spot group takes over.

use std::time::Duration;

use async_trait::async_trait;

use super::role;
use super::types::{CurrentInstances, InstanceTypes};
use crate::clients::aws::Grant;
use crate::clients::aws::{Aws, RUN_TAG};
use crate::clients::k8s::Right;
use crate::engine::{Change, Context, Decision, GrantContext, Hold, Key, Reversibility, Step};
use crate::error::Result;
use crate::features::nodes::aws::nodegroup::{Nodegroup, NodegroupStatus, REPLACES_TAG, Scaling};
use crate::features::nodes::codes::{
    SPOT_ALREADY_SPOT, SPOT_GROUP_MISSING, SPOT_LAUNCH_TEMPLATE, SPOT_NAME_TAKEN, SPOT_NO_CAPACITY,
    SPOT_TYPES_DIFFER,
};
use crate::features::nodes::drain::{self, Drain, NodePool};
use crate::model::finding::{CheckError, Checked, Finding};
use crate::support::text::{count, some_of, suggest};

const SPOT: &str = "SPOT";

/// The smallest size that EKS allows.
const NO_NODES: Scaling = Scaling { min: 0, desired: 0, max: 1 };

pub struct Replace {
    pub old: String,
    pub new: String,
    pub types: InstanceTypes,
    pub template_version: Option<String>,
    pub delete_old: bool,
}

#[async_trait(?Send)]
impl Step for Replace {
    fn rights(&self) -> Vec<Right> {
        crate::features::nodes::drain::rights()
    }

    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let aws = cx.view.require_aws(cx.step)?;
        let spot = NodePool::named(cx.view, &self.new).await?;
        // Scaling down ignores disruption budgets, so list the old group's nodes last.
        let old = NodePool::named(cx.view, &self.old).await?;
        let (spot, old) = match (spot, old) {
            (Some(spot), old) => (spot, old),
            (None, Some(old)) => return Ok(self.create(cx, &old)),
            (None, None) => return Err(no_such_nodegroup(aws, &self.old).await),
        };
        self.recognise(&spot.group)?;
        let mut decision = Decision::default();
        match &old {
            Some(old) => decision = self.hand_over(cx, old, &spot).await?,
            None => decision.findings.extend(role::check_unmapped(cx, &spot.group).await?),
        }
        decision.findings.extend(self.other_types(&spot.group));
        let outcome = if self.delete_old || old.is_none() { "is deleted" } else { "is at zero" };
        decision.summary =
            format!("{} runs on Spot, and `{}` {outcome}", spot.group.target(), self.old);
        Ok(decision)
    }

    fn default_timeout(&self) -> Duration {
        drain::DEFAULT_TIMEOUT
    }

    fn calls_aws(&self) -> bool {
        true
    }

    async fn iam_grants(&self, cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
        super::grants::to_replace(self, cx).await
    }
}

impl Replace {
    fn create(&self, cx: &Context<'_>, old: &NodePool) -> Decision {
        let target = old.group.target();
        let was = &old.group.spec;
        let present = CurrentInstances {
            ami_type: was.ami_type.as_deref(),
            types: &was.instance_types,
            nodes: &old.nodes,
        };
        let mut findings = self.types.check(&target, &present);
        findings.extend(self.check_template(&old.group));
        if was.capacity_type == SPOT {
            let remedy = "accept this to move it to other instance types";
            findings.push(Finding::new(SPOT_ALREADY_SPOT, target, "it is a Spot group", remedy));
        }
        let spot = self.successor(&old.group, &cx.shared.run.uid);
        let change = Change {
            reversibility: Reversibility::Compensable(
                "pods are evicted again, back to the old group".into(),
            ),
            ..Change::aws(&spot.target(), None, Some(spot.object()))
        };
        Decision { findings, ..Decision::default() }.with(change)
    }

    /// Returns a Spot copy of `old`, without the fields that EKS reports but refuses on creation.
    fn successor(&self, old: &Nodegroup, run: &str) -> Nodegroup {
        let mut spec = old.spec.clone();
        spec.capacity_type = SPOT.to_owned();
        spec.instance_types = self.types.0.clone();
        spec.tags.retain(|key, _| !key.starts_with("aws:"));
        spec.tags
            .extend([(RUN_TAG, run), (REPLACES_TAG, &old.name)].map(|(k, v)| (k.into(), v.into())));
        if let Some(template) = &mut spec.launch_template {
            template.version = self.template_version.clone().or(template.version.take());
            spec.disk_size = None;
            spec.ssh_key = None;
            spec.ssh_security_groups = Vec::new();
        }
        if spec.ami_type.as_deref() == Some("CUSTOM") {
            spec.ami_type = None;
            spec.version = None;
            spec.release_version = None;
        }
        Nodegroup { name: self.new.clone(), spec, status: NodegroupStatus::default() }
    }

    /// Checks the launch template. A group that lists no instance types gets its type from there.
    fn check_template(&self, old: &Nodegroup) -> Option<Finding> {
        let (cause, remedy) = match (&old.spec.launch_template, &self.template_version) {
            (Some(_), None) if old.spec.instance_types.is_empty() => (
                "its launch template names the instance type, so EKS would refuse a list of them",
                "add a template version without a type, and name it in `launchTemplateVersion`",
            ),
            (None, Some(_)) => ("it has no launch template", "remove `launchTemplateVersion`"),
            _ => return None,
        };
        Some(Finding::new(SPOT_LAUNCH_TEMPLATE, old.target(), cause, remedy))
    }

    /// Fails unless the group with the new name was made to replace the old one, and is usable.
    fn recognise(&self, spot: &Nodegroup) -> Checked<()> {
        let (code, cause, remedy) = if spot.replaces() != Some(&self.old)
            || spot.spec.capacity_type != SPOT
        {
            let cause =
                format!("it exists, and is not a Spot group tagged {REPLACES_TAG}={}", self.old);
            (SPOT_NAME_TAKEN, cause, "choose another `newNodegroup`")
        } else if spot.is_being_deleted() {
            (SPOT_NAME_TAKEN, "it is being deleted".to_owned(), "apply again once it is gone")
        } else if spot.status.state == "CREATE_FAILED" {
            let remedy = "the old group is untouched; roll back, fix that, and apply again";
            (SPOT_NO_CAPACITY, spot.condition(), remedy)
        } else {
            return Ok(());
        };
        Err(Finding::new(code, spot.target(), cause, remedy).into())
    }

    fn other_types(&self, spot: &Nodegroup) -> Option<Finding> {
        let live = &spot.spec.instance_types;
        let wanted = &self.types.0;
        (live.len() != wanted.len() || wanted.iter().any(|name| !live.contains(name))).then(|| {
            let cause = format!("it has {}, and a group's types cannot change", some_of(live, 5));
            let remedy = "roll back and apply again, or convert this group to a further one";
            Finding::new(SPOT_TYPES_DIFFER, spot.target(), cause, remedy)
        })
    }

    async fn hand_over(
        &self,
        cx: &Context<'_>,
        old: &NodePool,
        spot: &NodePool,
    ) -> Checked<Decision> {
        let view = cx.view;
        let scope = old.scope();
        let mut decision = Decision::default();
        if old.group.is_being_deleted() {
            decision.holds(view, old.until_deleted());
            return Ok(decision);
        }
        let size = old.group.spec.scaling;
        let is_needed = size.desired > 0 || !old.nodes.is_empty() || self.delete_old;
        let hint = "nothing more moves until they are; the same command carries on, or roll back";
        let until_ready = if is_needed { spot.until_ready(hint) } else { None };
        let mut holds = until_ready.into_iter().chain(old.until_updated());
        if holds.any(|hold| decision.holds(view, hold)) {
            return Ok(decision);
        }
        let done = cx.done_so_far();
        let expected = spot.expected_nodes(old);
        let drain = Drain {
            view,
            manager: cx.manager(),
            scope: scope.clone(),
            done: &done,
            at_once: 1,
            expected,
        };
        decision = drain.decide(&old.nodes).await?;
        let because = |reason: &str, change: Change| Change {
            reason: Some(reason.into()),
            ..change.within(&scope)
        };
        if let Some(cap) = old.resized(Scaling { max: size.desired.max(1), ..size }) {
            decision.changes = vec![because("so that evicted pods cannot make it grow", cap)];
        }
        if decision.has_work() {
            return Ok(decision);
        }
        if let Some(zero) = old.resized(NO_NODES) {
            return Ok(decision.with(because("once its nodes are empty", zero)));
        }
        let what = format!("the nodes of {} to go", old.group.target());
        let state = format!("{} left", count(old.nodes.len(), "node"));
        let hint = "look for scale-in protection or a lifecycle hook; the same command carries on";
        if !old.nodes.is_empty()
            && decision.holds(
                view,
                Hold::new(Key::of("nodes-gone", &old.group.target()), what, state, hint),
            )
        {
            return Ok(decision);
        }
        if self.delete_old {
            role::delete(cx, &old.group, &spot.group, &mut decision).await?;
        }
        Ok(decision)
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
