//! `strategy: inPlace`: an Auto Scaling group gets a mixed-instances policy, and new instances.

use std::time::Duration;

use async_trait::async_trait;

use super::replace::no_such_nodegroup;
use super::types::{InstanceTypes, Present};
use crate::aws::Aws;
use crate::aws::instance::Instance;
use crate::aws::nodegroup::Nodegroup;
use crate::aws::scaling_group::{Mix, ScalingGroup, Spec};
use crate::change::Effect;
use crate::decision::Decision;
use crate::drain::{self, Roll, scaling_group};
use crate::finding::{Checked, Code, Finding};
use crate::k8s::Right;
use crate::steps::{Context, Step};
use crate::text::shell_word;

pub enum Subject {
    /// Whichever Auto Scaling group is behind it at the time.
    Nodegroup(String),
    ScalingGroup(String),
}

pub struct InPlace {
    pub subject: Subject,
    pub types: InstanceTypes,
    pub on_demand_base_capacity: i32,
    pub on_demand_percentage: i32,
}

#[async_trait(?Send)]
impl Step for InPlace {
    fn rights(&self) -> Vec<Right> {
        crate::drain::rights()
    }

    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let aws = cx.view.require_aws(cx.step)?;
        let group = self.find(cx, aws).await?;
        let (roll, wanted) = (Roll::of(cx.view, &group).await?, self.wanted(&group.spec));
        let mut decision = match group.spec == wanted {
            true => bring_over(cx, &roll).await?,
            false => {
                let findings = self.check(&roll, &wanted);
                Decision { findings, ..roll.reconfigure(wanted, |_| true) }
            }
        };
        if !decision.changes.is_empty() {
            decision.findings.extend(refresh(aws, &group).await?);
        }
        decision.summary = format!("{} launches Spot instances", group.target());
        Ok(decision)
    }

    fn default_timeout(&self) -> Duration {
        drain::PATIENCE
    }

    fn iam_actions(&self) -> Vec<&'static str> {
        let mut actions = vec![
            "autoscaling:DescribeAutoScalingGroups",
            "autoscaling:DescribeAutoScalingInstances",
            "autoscaling:DescribeInstanceRefreshes",
            "autoscaling:DescribeScalingActivities",
            "autoscaling:SetInstanceProtection",
            "autoscaling:TerminateInstanceInAutoScalingGroup",
            "autoscaling:UpdateAutoScalingGroup",
            // Auto Scaling checks these on the caller's behalf.
            "ec2:CreateTags",
            "ec2:RunInstances",
            "iam:PassRole",
        ];
        if let Subject::Nodegroup(_) = self.subject {
            actions.extend(["eks:DescribeNodegroup", "eks:ListNodegroups"]);
        }
        actions
    }
}

impl InPlace {
    async fn find(&self, cx: &Context<'_>, aws: &Aws) -> Checked<ScalingGroup> {
        let name = match &self.subject {
            Subject::ScalingGroup(name) => name.clone(),
            Subject::Nodegroup(name) => {
                let Some(managed) = cx.view.get(&Nodegroup::named(name)).await? else {
                    return Err(no_such_nodegroup(aws, name).await);
                };
                let managed = Nodegroup::from(&managed);
                managed.status.auto_scaling_group.clone().ok_or_else(|| {
                    let cause = format!("it has no Auto Scaling group; {}", managed.condition());
                    Finding::new(
                        Code::SpotGroupMissing,
                        managed.target(),
                        cause,
                        "apply again once it has",
                    )
                })?
            }
        };
        let group = scaling_group(cx.view, &name).await?.ok_or_else(|| {
            let cause = format!("there is no such group in {}", aws.region);
            Finding::new(
                Code::SpotGroupMissing,
                ScalingGroup::named(&name),
                cause,
                "check the name",
            )
        })?;
        if let Some(setting) = &group.status.unsupported {
            let remedy =
                "give it a launch template, with plain instance types as its only overrides";
            return Err(
                Finding::new(Code::SpotLaunchTemplate, group.target(), setting, remedy).into()
            );
        }
        Ok(group)
    }

    /// Whatever launch template and version the group has now are kept.
    fn wanted(&self, live: &Spec) -> Spec {
        let order = live.mixed_instances.as_ref().and_then(|mix| mix.on_demand_allocation.clone());
        let mix = Mix {
            instance_types: self.types.0.clone(),
            on_demand_base_capacity: self.on_demand_base_capacity,
            on_demand_percentage: self.on_demand_percentage,
            on_demand_allocation: order.or_else(|| Some("prioritized".to_owned())),
            spot_allocation: Some("price-capacity-optimized".to_owned()),
            spot_pools: None,
        };
        Spec { mixed_instances: Some(mix), capacity_rebalance: true, ..live.clone() }
    }

    fn check(&self, roll: &Roll<'_>, wanted: &Spec) -> Vec<Finding> {
        let (group, target) = (roll.group, roll.group.target());
        let nodes: Vec<_> = group.in_service().filter_map(|it| roll.node_of(it)).cloned().collect();
        let types = group.spec.mixed_instances.as_ref().map_or(&[][..], |mix| &mix.instance_types);
        let mut findings =
            self.types.check(&target, &Present { ami_type: None, types, nodes: &nodes });
        let managed = match &self.subject {
            Subject::Nodegroup(name) => Some(name),
            Subject::ScalingGroup(_) => group.status.nodegroup.as_ref(),
        };
        findings.extend(managed.map(|name| {
            let cause = "EKS owns its Auto Scaling group and may revert this at any update; it also goes on labelling the nodes ON_DEMAND";
            let remedy = "use `strategy: replace`, or accept this and apply on a schedule";
            Finding::new(Code::SpotManagedGroup, Nodegroup::named(name), cause, remedy)
        }));
        if wanted.spot_terms() == group.spec.spot_terms() {
            return findings;
        }
        let cause = "once purchase options change, AWS replaces instances by itself and drains none; only their protection from scale-in holds that back";
        let remedy = "leave that protection on until the run, or its rollback, has ended";
        findings.push(Finding::new(Code::SpotAwsReplaces, &target, cause, remedy));
        for stranger in group.in_service().filter(|instance| roll.node_of(instance).is_none()) {
            let cause =
                format!("it is in {target} but no node of this cluster, so it cannot be drained");
            let remedy = "check the group's name, or wait for the instance to join";
            findings.push(Finding::new(Code::SpotNotANode, stranger.target(), cause, remedy));
        }
        findings
    }
}

/// Replaces the instances from before this run changed the purchase options, then lifts the
/// protection from those that stay.
async fn bring_over(cx: &Context<'_>, roll: &Roll<'_>) -> Checked<Decision> {
    let (done, group) = (cx.done_so_far(), roll.group);
    let states = done.iter().rev().filter(|effect| effect.target == group.target());
    let mut states = states.filter_map(|effect| effect.before.as_ref()).map(ScalingGroup::from);
    let earlier = states.find(|earlier| earlier.spec.spot_terms() != group.spec.spot_terms());
    let outgoing =
        earlier.as_ref().map(|earlier| outgoing(earlier, &group.spec)).unwrap_or_default();
    let mut decision = roll.replace(&outgoing, cx.manager(), &done).await?;
    if !decision.has_work() {
        let protected = |effect: &&Effect| {
            effect.after.as_ref().is_some_and(|it| Instance::from(it).is_protected)
        };
        let is_ours = |instance: &Instance| {
            !outgoing.contains(&instance.id.as_str())
                && done.iter().filter(protected).any(|effect| effect.target == instance.target())
        };
        decision.changes = roll.protect(false, is_ours);
    }
    Ok(decision)
}

/// Auto Scaling does not say how an instance was bought. So only if all were on-demand can as many
/// stay as are still to be on-demand.
fn outgoing<'a>(earlier: &'a ScalingGroup, wanted: &Spec) -> Vec<&'a str> {
    let instances: Vec<_> = earlier.in_service().map(|instance| instance.id.as_str()).collect();
    let staying =
        if earlier.spec.spot_terms().is_none() { wanted.on_demand(instances.len()) } else { 0 };
    instances.into_iter().skip(staying).collect()
}

async fn refresh(aws: &Aws, group: &ScalingGroup) -> Checked<Option<Finding>> {
    Ok(aws.running_refresh(&group.name).await?.map(|id| {
        let cause = format!("the instance refresh {id} is replacing its instances");
        let name = shell_word(&group.name);
        let remedy = format!("let it end, or `aws autoscaling cancel-instance-refresh --auto-scaling-group-name {name}`");
        Finding::new(Code::SpotRefreshRunning, group.target(), cause, remedy)
    }))
}
