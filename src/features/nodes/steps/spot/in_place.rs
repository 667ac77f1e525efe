//! `strategy: inPlace`: an Auto Scaling group gets a mixed-instances policy, and new instances.

use std::time::Duration;

use async_trait::async_trait;

use super::checks;
use crate::clients::aws::{Aws, Grant};
use crate::clients::k8s::Right;
use crate::engine::{Context, Decision, Effect, GrantContext, Step};
use crate::error::Result;
use crate::features::nodes::steps::grants;
use crate::features::nodes::steps::instance_types::Launch;
use crate::features::nodes::steps::replace::no_such_nodegroup;

use crate::features::nodes::aws::nodegroup::Nodegroup;
use crate::features::nodes::aws::scaling_group::{
    MixedInstances, ScalingGroup, ScalingGroupSpec, running_refresh,
};
use crate::features::nodes::codes::{
    SPOT_AWS_REPLACES, SPOT_GROUP_MISSING, SPOT_LAUNCH_TEMPLATE, SPOT_MANAGED_GROUP,
    SPOT_NOT_A_NODE, SPOT_REFRESH_RUNNING,
};
use crate::features::nodes::drain::machines::scaling_group;
use crate::features::nodes::drain::{self, ARCHITECTURE_LABEL, DrainContext, Roll};
use crate::model::finding::{Checked, Finding};
use crate::support::text::shell_word;

pub enum Group {
    /// A managed node group. The step changes whichever Auto Scaling group it has at the time.
    Nodegroup(String),
    ScalingGroup(String),
}

pub struct InPlace {
    pub subject: Group,
    pub types: Vec<String>,
    pub surge: bool,
    pub on_demand_base_capacity: i32,
    pub on_demand_percentage: i32,
}

#[async_trait(?Send)]
impl Step for InPlace {
    fn rights(&self) -> Vec<Right> {
        drain::rights(self.surge)
    }

    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let aws = cx.view.require_aws(cx.step)?;
        let group = self.find(cx, aws).await?;
        let roll = Roll::of(cx.view, &group).await?;
        let wanted = self.wanted(&group.spec);
        let mut decision = if group.spec == wanted {
            self.replace_instances(cx, &roll).await?
        } else {
            let findings = self.check(cx, aws, &roll, &wanted).await?;
            Decision { findings, ..roll.reconfigure(wanted, |_| true) }
        };
        if !decision.changes.is_empty() {
            decision.findings.extend(refresh(aws, &group).await?);
            decision.findings.extend(checks::suspended(&group));
        }
        decision.summary = format!("{} launches Spot instances", group.target());
        Ok(decision)
    }

    fn reminder(&self, _: &str, effects: &[&Effect]) -> Option<String> {
        let group = &effects.iter().find(|effect| ScalingGroup::is_at(&effect.target))?.target;
        Some(format!(
            "If Terraform, eksctl or CloudFormation keeps {group}, its next run takes Spot away again. Give it the same mixed-instances policy and capacity rebalancing there, with any instance refresh turned off."
        ))
    }

    fn default_timeout(&self) -> Duration {
        drain::DEFAULT_TIMEOUT
    }

    fn calls_aws(&self) -> bool {
        true
    }

    async fn iam_grants(&self, cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
        grants::in_place(self, cx).await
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
            let remedy = "give it a launch template, plain instance types as its only overrides, and no segments";
            return Err(Finding::new(SPOT_LAUNCH_TEMPLATE, group.target(), setting, remedy).into());
        }
        Ok(group)
    }

    /// Returns the spec to write. It keeps the group's current launch template and version.
    fn wanted(&self, live: &ScalingGroupSpec) -> ScalingGroupSpec {
        let order = live.mixed_instances.as_ref().and_then(|mix| mix.on_demand_allocation.clone());
        let mix = MixedInstances {
            instance_types: self.types.clone(),
            on_demand_base_capacity: self.on_demand_base_capacity,
            on_demand_percentage: self.on_demand_percentage,
            on_demand_allocation: order.or_else(|| Some("prioritized".to_owned())),
            spot_allocation: Some("price-capacity-optimized".to_owned()),
            spot_pools: None,
        };
        ScalingGroupSpec { mixed_instances: Some(mix), capacity_rebalance: true, ..live.clone() }
    }

    async fn check(
        &self,
        cx: &Context<'_>,
        aws: &Aws,
        roll: &Roll<'_>,
        wanted: &ScalingGroupSpec,
    ) -> Checked<Vec<Finding>> {
        let group = roll.group;
        let target = roll.group.target();
        let boots = group.in_service().find_map(|it| roll.node_of(it)?.label(ARCHITECTURE_LABEL));
        let is_spot = wanted.spot_terms().is_some();
        let mut findings =
            Launch { group: &target, types: &self.types, boots, is_spot }.check(aws).await?;
        findings.extend(checks::settings(group));
        let managed = match &self.subject {
            Group::Nodegroup(name) => Some(name),
            Group::ScalingGroup(_) => group.status.nodegroup.as_ref(),
        };
        findings.extend(managed.map(|name| {
            let cause = "EKS owns its Auto Scaling group and may revert this at any update; it also goes on labelling the nodes ON_DEMAND";
            let remedy = "use `strategy: replace`, or accept this and apply on a schedule";
            Finding::new(SPOT_MANAGED_GROUP, Nodegroup::named(name), cause, remedy)
        }));
        if managed.is_none() && is_spot && !group.spec.capacity_rebalance {
            findings.extend(checks::termination_handler(cx.view, group).await?);
        }
        if wanted.spot_terms() == group.spec.spot_terms() {
            return Ok(findings);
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
        Ok(findings)
    }

    /// Replaces the instances from before this run changed the purchase options.
    async fn replace_instances(&self, cx: &Context<'_>, roll: &Roll<'_>) -> Checked<Decision> {
        let context = DrainContext::of_step(cx, self.surge).await;
        let group = roll.group;
        let states = context.done.iter().rev().filter(|effect| effect.target == group.target());
        let mut states = states.filter_map(|effect| effect.before.as_ref()).map(ScalingGroup::from);
        match states.find(|earlier| earlier.spec.spot_terms() != group.spec.spot_terms()) {
            Some(start) => roll.replace(&context, &start, &outgoing(&start, &group.spec)).await,
            None => {
                Ok(Decision { changes: roll.lift_protection(&context.done), ..Decision::default() })
            }
        }
    }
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
