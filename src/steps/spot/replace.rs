//! `strategy: replace`: a managed group's capacity type cannot change, so a Spot group takes over.

use std::time::Duration;

use async_trait::async_trait;

use super::role;
use super::types::{InstanceTypes, Present};
use crate::aws::nodegroup::{Nodegroup, REPLACES_TAG, Scaling, Status};
use crate::aws::{Aws, RUN_TAG};
use crate::change::{Change, Reversibility};
use crate::decision::{Decision, Hold};
use crate::drain::{self, Drain, Pool};
use crate::finding::{Checked, Code, Finding, Obstacle};
use crate::k8s::Right;
use crate::steps::{Context, Step};
use crate::text::{count, some_of, suggest};

const SPOT: &str = "SPOT";

/// The least that EKS allows.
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
        crate::drain::rights()
    }

    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let aws = cx.view.require_aws(cx.step)?;
        let spot = Pool::named(cx.view, &self.new).await?;
        // Scaling down ignores budgets, so the old group's nodes are the last thing to be listed.
        let old = Pool::named(cx.view, &self.old).await?;
        let (spot, old) = match (spot, old) {
            (Some(spot), old) => (spot, old),
            (None, Some(old)) => return Ok(self.create(cx, &old)),
            (None, None) => return Err(no_such_nodegroup(aws, &self.old).await),
        };
        self.recognise(&spot.group)?;
        let mut decision = Decision::default();
        match &old {
            Some(old) => decision = self.hand_over(cx, old, &spot).await?,
            None => decision.findings.extend(role::lost(cx, &spot.group).await?),
        }
        decision.findings.extend(self.other_types(&spot.group));
        let fate = if self.delete_old || old.is_none() { "is deleted" } else { "is at zero" };
        decision.summary =
            format!("{} runs on Spot, and `{}` {fate}", spot.group.target(), self.old);
        Ok(decision)
    }

    fn default_timeout(&self) -> Duration {
        drain::PATIENCE
    }

    fn iam_actions(&self) -> Vec<&'static str> {
        vec![
            "autoscaling:DescribeAutoScalingGroups",
            "eks:CreateNodegroup",
            "eks:DeleteNodegroup",
            "eks:DescribeNodegroup",
            "eks:ListNodegroups",
            "eks:TagResource",
            "eks:UpdateNodegroupConfig",
            // EKS checks these on the caller's behalf.
            "ec2:CreateTags",
            "ec2:DescribeLaunchTemplateVersions",
            "ec2:DescribeSubnets",
            "ec2:RunInstances",
            "iam:GetRole",
            "iam:ListAttachedRolePolicies",
            "iam:PassRole",
        ]
    }
}

impl Replace {
    fn create(&self, cx: &Context<'_>, old: &Pool) -> Decision {
        let (target, was) = (old.group.target(), &old.group.spec);
        let present = Present {
            ami_type: was.ami_type.as_deref(),
            types: &was.instance_types,
            nodes: &old.nodes,
        };
        let mut findings = self.types.check(&target, &present);
        findings.extend(self.template_trouble(&old.group));
        if was.capacity_type == SPOT {
            let remedy = "accept this to move it to other instance types";
            findings.push(Finding::new(
                Code::SpotAlreadySpot,
                target,
                "it is a Spot group",
                remedy,
            ));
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

    /// A copy of `old`, less what EKS reports of a group but refuses in a request for one.
    fn successor(&self, old: &Nodegroup, run: &str) -> Nodegroup {
        let mut spec = old.spec.clone();
        (spec.capacity_type, spec.instance_types) = (SPOT.to_owned(), self.types.0.clone());
        spec.tags.retain(|key, _| !key.starts_with("aws:"));
        spec.tags
            .extend([(RUN_TAG, run), (REPLACES_TAG, &old.name)].map(|(k, v)| (k.into(), v.into())));
        if let Some(template) = &mut spec.launch_template {
            template.version = self.template_version.clone().or(template.version.take());
            (spec.disk_size, spec.ssh_key, spec.ssh_security_groups) = (None, None, Vec::new());
        }
        if spec.ami_type.as_deref() == Some("CUSTOM") {
            (spec.ami_type, spec.version, spec.release_version) = (None, None, None);
        }
        Nodegroup { name: self.new.clone(), spec, status: Status::default() }
    }

    /// A group that lists no instance types takes its type from its launch template.
    fn template_trouble(&self, old: &Nodegroup) -> Option<Finding> {
        let (cause, remedy) = match (&old.spec.launch_template, &self.template_version) {
            (Some(_), None) if old.spec.instance_types.is_empty() => (
                "its launch template names the instance type, so EKS would refuse a list of them",
                "add a template version without a type, and name it in `launchTemplateVersion`",
            ),
            (None, Some(_)) => ("it has no launch template", "remove `launchTemplateVersion`"),
            _ => return None,
        };
        Some(Finding::new(Code::SpotLaunchTemplate, old.target(), cause, remedy))
    }

    /// Fails unless the group of the new name is the old one's successor, and can still serve.
    fn recognise(&self, spot: &Nodegroup) -> Checked<()> {
        let (code, cause, remedy) = if spot.replaces() != Some(&self.old)
            || spot.spec.capacity_type != SPOT
        {
            let cause =
                format!("it exists, and is not a Spot group tagged {REPLACES_TAG}={}", self.old);
            (Code::SpotNameTaken, cause, "choose another `newNodegroup`")
        } else if spot.is_being_deleted() {
            (Code::SpotNameTaken, "it is being deleted".to_owned(), "apply again once it is gone")
        } else if spot.status.state == "CREATE_FAILED" {
            let remedy = "the old group is untouched; roll back, cure that, and apply again";
            (Code::SpotNoCapacity, spot.condition(), remedy)
        } else {
            return Ok(());
        };
        Err(Finding::new(code, spot.target(), cause, remedy).into())
    }

    fn other_types(&self, spot: &Nodegroup) -> Option<Finding> {
        let (live, wanted) = (&spot.spec.instance_types, &self.types.0);
        (live.len() != wanted.len() || wanted.iter().any(|name| !live.contains(name))).then(|| {
            let cause = format!("it has {}, and a group's types cannot change", some_of(live, 5));
            let remedy = "roll back and apply again, or convert this group to a further one";
            Finding::new(Code::SpotTypesDiffer, spot.target(), cause, remedy)
        })
    }

    async fn hand_over(&self, cx: &Context<'_>, old: &Pool, spot: &Pool) -> Checked<Decision> {
        let (view, scope, mut decision) = (cx.view, old.scope(), Decision::default());
        if old.group.is_being_deleted() {
            decision.holds(view, old.until_deleted());
            return Ok(decision);
        }
        let size = old.group.spec.scaling;
        let is_needed = size.desired > 0 || !old.nodes.is_empty() || self.delete_old;
        let hint = "nothing more moves until they are; the same command carries on, or roll back";
        let mut holds =
            spot.until_ready(hint).filter(|_| is_needed).into_iter().chain(old.until_updated());
        if holds.any(|hold| decision.holds(view, hold)) {
            return Ok(decision);
        }
        let (done, coming) = (cx.done_so_far(), spot.coming(old));
        let drain = Drain {
            view,
            manager: cx.manager(),
            scope: scope.clone(),
            done: &done,
            at_once: 1,
            coming,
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
        if !old.nodes.is_empty() && decision.holds(view, Hold::new(what, state, hint)) {
            return Ok(decision);
        }
        if self.delete_old {
            role::delete(cx, &old.group, &spot.group, &mut decision).await?;
        }
        Ok(decision)
    }
}

pub async fn no_such_nodegroup(aws: &Aws, name: &str) -> Obstacle {
    match aws.nodegroup_names().await {
        Err(error) => error.into(),
        Ok(known) => {
            let cause = format!("the cluster `{}` has no such managed group", aws.cluster);
            let remedy = suggest(name, known.iter().map(String::as_str));
            Finding::new(Code::SpotGroupMissing, Nodegroup::named(name), cause, remedy).into()
        }
    }
}
