//! `strategy: inPlace`: an Auto Scaling group gets a mixed-instances policy, and new instances.

use std::time::Duration;

use async_trait::async_trait;

use super::replace::no_such_nodegroup;
use super::types::{CurrentInstances, InstanceTypes};
use crate::clients::aws::Aws;
use crate::clients::aws::Grant;
use crate::clients::k8s::Right;
use crate::engine::{Context, Decision, Effect, GrantContext, Step};
use crate::error::Result;
use crate::features::nodes::aws::instance::Instance;
use crate::features::nodes::aws::nodegroup::Nodegroup;
use crate::features::nodes::aws::scaling_group::{
    MixedInstances, ScalingGroup, ScalingGroupSpec, running_refresh,
};
use crate::features::nodes::codes::{
    SPOT_AWS_REPLACES, SPOT_GROUP_MISSING, SPOT_LAUNCH_TEMPLATE, SPOT_MANAGED_GROUP,
    SPOT_NOT_A_NODE, SPOT_REFRESH_RUNNING,
};
use crate::features::nodes::drain::{self, Roll, scaling_group};
use crate::model::finding::{Checked, Finding};
use crate::support::text::shell_word;

pub enum Group {
    /// A managed node group. The step changes whichever Auto Scaling group it has at the time.
    Nodegroup(String),
    ScalingGroup(String),
}

pub struct InPlace {
    pub subject: Group,
    pub types: InstanceTypes,
    pub on_demand_base_capacity: i32,
    pub on_demand_percentage: i32,
}

#[async_trait(?Send)]
impl Step for InPlace {
    fn rights(&self) -> Vec<Right> {
        crate::features::nodes::drain::rights()
    }

    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let aws = cx.view.require_aws(cx.step)?;
        let group = self.find(cx, aws).await?;
        let roll = Roll::of(cx.view, &group).await?;
        let wanted = self.wanted(&group.spec);
        let mut decision = if group.spec == wanted {
            replace_instances(cx, &roll).await?
        } else {
            let findings = self.check(&roll, &wanted);
            Decision { findings, ..roll.reconfigure(wanted, |_| true) }
        };
        if !decision.changes.is_empty() {
            decision.findings.extend(refresh(aws, &group).await?);
        }
        decision.summary = format!("{} launches Spot instances", group.target());
        Ok(decision)
    }

    fn default_timeout(&self) -> Duration {
        drain::DEFAULT_TIMEOUT
    }

    fn calls_aws(&self) -> bool {
        true
    }

    async fn iam_grants(&self, cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
        super::grants::in_place(self, cx).await
    }
}

impl InPlace {
    async fn find(&self, cx: &Context<'_>, aws: &Aws) -> Checked<ScalingGroup> {
        let name = match &self.subject {
            Group::ScalingGroup(name) => name.clone(),
            Group::Nodegroup(name) => {
                let Some(managed) = cx.view.get(&Nodegroup::named(name)).await? else {
                    return Err(no_such_nodegroup(aws, name).await);
                };
                let managed = Nodegroup::from(&managed);
                managed.status.auto_scaling_group.clone().ok_or_else(|| {
                    let cause = format!("it has no Auto Scaling group; {}", managed.condition());
                    Finding::new(
                        SPOT_GROUP_MISSING,
                        managed.target(),
                        cause,
                        "apply again once it has",
                    )
                })?
            }
        };
        let group = scaling_group(cx.view, &name).await?.ok_or_else(|| {
            let cause = format!("there is no such group in {}", aws.region);
            Finding::new(SPOT_GROUP_MISSING, ScalingGroup::named(&name), cause, "check the name")
        })?;
        if let Some(setting) = &group.status.unsupported {
            let remedy =
                "give it a launch template, with plain instance types as its only overrides";
            return Err(Finding::new(SPOT_LAUNCH_TEMPLATE, group.target(), setting, remedy).into());
        }
        Ok(group)
    }

    /// Returns the spec to write. It keeps the group's current launch template and version.
    fn wanted(&self, live: &ScalingGroupSpec) -> ScalingGroupSpec {
        let order = live.mixed_instances.as_ref().and_then(|mix| mix.on_demand_allocation.clone());
        let mix = MixedInstances {
            instance_types: self.types.0.clone(),
            on_demand_base_capacity: self.on_demand_base_capacity,
            on_demand_percentage: self.on_demand_percentage,
            on_demand_allocation: order.or_else(|| Some("prioritized".to_owned())),
            spot_allocation: Some("price-capacity-optimized".to_owned()),
            spot_pools: None,
        };
        ScalingGroupSpec { mixed_instances: Some(mix), capacity_rebalance: true, ..live.clone() }
    }

    fn check(&self, roll: &Roll<'_>, wanted: &ScalingGroupSpec) -> Vec<Finding> {
        let group = roll.group;
        let target = roll.group.target();
        let nodes: Vec<_> = group.in_service().filter_map(|it| roll.node_of(it)).cloned().collect();
        let types = group.spec.mixed_instances.as_ref().map_or(&[][..], |mix| &mix.instance_types);
        let mut findings =
            self.types.check(&target, &CurrentInstances { ami_type: None, types, nodes: &nodes });
        let managed = match &self.subject {
            Group::Nodegroup(name) => Some(name),
            Group::ScalingGroup(_) => group.status.nodegroup.as_ref(),
        };
        findings.extend(managed.map(|name| {
            let cause = "EKS owns its Auto Scaling group and may revert this at any update; it also goes on labelling the nodes ON_DEMAND";
            let remedy = "use `strategy: replace`, or accept this and apply on a schedule";
            Finding::new(SPOT_MANAGED_GROUP, Nodegroup::named(name), cause, remedy)
        }));
        if wanted.spot_terms() == group.spec.spot_terms() {
            return findings;
        }
        let cause = "once purchase options change, AWS replaces instances by itself and drains none; only their protection from scale-in holds that back";
        let remedy = "leave that protection on until the run, or its rollback, has ended";
        findings.push(Finding::new(SPOT_AWS_REPLACES, &target, cause, remedy));
        for non_node in group.in_service().filter(|instance| roll.node_of(instance).is_none()) {
            let cause =
                format!("it is in {target} but no node of this cluster, so it cannot be drained");
            let remedy = "check the group's name, or wait for the instance to join";
            findings.push(Finding::new(SPOT_NOT_A_NODE, non_node.target(), cause, remedy));
        }
        findings
    }
}

/// Replaces the instances from before this run changed the purchase options, then lifts the
/// protection from those that stay.
async fn replace_instances(cx: &Context<'_>, roll: &Roll<'_>) -> Checked<Decision> {
    let done = cx.done_so_far();
    let group = roll.group;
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

/// Returns the instances to replace. Auto Scaling does not say how an instance was bought, so some
/// can stay as the on-demand share only if all of them were on-demand.
fn outgoing<'a>(earlier: &'a ScalingGroup, wanted: &ScalingGroupSpec) -> Vec<&'a str> {
    let instances: Vec<_> = earlier.in_service().map(|instance| instance.id.as_str()).collect();
    let staying =
        if earlier.spec.spot_terms().is_none() { wanted.on_demand(instances.len()) } else { 0 };
    instances.into_iter().skip(staying).collect()
}

async fn refresh(aws: &Aws, group: &ScalingGroup) -> Checked<Option<Finding>> {
    Ok(running_refresh(aws, &group.name).await?.map(|id| {
        let cause = format!("the instance refresh {id} is replacing its instances");
        let name = shell_word(&group.name);
        let remedy = format!("let it end, or `aws autoscaling cancel-instance-refresh --auto-scaling-group-name {name}`");
        Finding::new(SPOT_REFRESH_RUNNING, group.target(), cause, remedy)
    }))
}
