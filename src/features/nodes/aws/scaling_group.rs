//! Auto Scaling groups. Only what they launch, and how they buy it, is ever written.

use async_trait::async_trait;
use aws_sdk_autoscaling::types as sdk;
use serde::{Deserialize, Serialize};

use super::instance::Instance;
use super::lag::until_shown;
use super::shape::{self, Template};
use crate::clients::aws::{self, Aws, AwsError, AwsKind, IamContext};
use crate::model::object::{Object, ObjectRef, Resource};

#[derive(Clone)]
pub struct ScalingGroup {
    pub name: String,
    pub spec: ScalingGroupSpec,
    pub status: ScalingGroupStatus,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScalingGroupSpec {
    /// AWS keeps it inside the mixed-instances policy if there is one.
    pub launch_template: Template,
    pub mixed_instances: Option<MixedInstances>,
    pub capacity_rebalance: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MixedInstances {
    pub instance_types: Vec<String>,
    pub on_demand_base_capacity: i32,
    pub on_demand_percentage: i32,
    pub on_demand_allocation: Option<String>,
    pub spot_allocation: Option<String>,
    pub spot_pools: Option<i32>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScalingGroupStatus {
    pub desired: usize,
    pub instances: Vec<Instance>,
    /// The managed node group that EKS created this Auto Scaling group for.
    pub nodegroup: Option<String>,
    /// A setting that the spec cannot hold, and that a write would therefore lose.
    pub unsupported: Option<String>,
    /// The names of its suspended processes.
    pub suspended: Vec<String>,
    pub zones: Vec<String>,
    pub has_warm_pool: bool,
    pub spot_max_price: Option<String>,
}

impl ScalingGroupSpec {
    /// Returns the on-demand base and percentage, or `None` if every instance is on-demand.
    pub fn spot_terms(&self) -> Option<(i32, i32)> {
        let mix = self.mixed_instances.as_ref().filter(|mix| mix.on_demand_percentage < 100)?;
        Some((mix.on_demand_base_capacity, mix.on_demand_percentage))
    }

    /// Returns how many of `total` instances are on-demand. AWS rounds that number up.
    pub fn on_demand(&self, total: usize) -> usize {
        let Some((base, percentage)) = self.spot_terms() else { return total };
        let [base, percentage] = [base, percentage].map(|it| it.unsigned_abs() as usize);
        total.min(base) + (total.saturating_sub(base) * percentage).div_ceil(100)
    }
}

impl ScalingGroup {
    pub fn named(name: &str) -> ObjectRef {
        ScalingGroups.resource().named(None, name)
    }

    pub fn is_at(target: &ObjectRef) -> bool {
        target.resource == ScalingGroups.resource()
    }

    pub fn target(&self) -> ObjectRef {
        Self::named(&self.name)
    }

    pub fn object(&self) -> Object {
        shape::object(&self.target(), &self.spec, &self.status, false)
    }

    pub fn evens_out_zones(&self) -> bool {
        self.status.suspended.iter().all(|it| it != "AZRebalance" && it != "Launch")
    }

    pub fn in_service(&self) -> impl Iterator<Item = &Instance> {
        self.status.instances.iter().filter(|instance| instance.state == "InService")
    }
}

impl From<&Object> for ScalingGroup {
    fn from(object: &Object) -> Self {
        let (spec, status) = shape::parts(object);
        Self { name: object.name().to_owned(), spec, status }
    }
}

/// Returns the id of an instance refresh that has not ended.
pub async fn running_refresh(aws: &Aws, group: &str) -> Result<Option<String>, AwsError> {
    const RUNNING: [&str; 5] =
        ["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"];
    let call = aws.auto_scaling.describe_instance_refreshes().auto_scaling_group_name(group);
    let pages = call.into_paginator().send().try_collect().await;
    let pages = pages.for_action("autoscaling:DescribeInstanceRefreshes")?;
    let mut refreshes = pages.iter().flat_map(|page| page.instance_refreshes());
    let running = refreshes.find(|it| it.status().is_some_and(|it| RUNNING.contains(&it.as_str())));
    Ok(running.and_then(|refresh| refresh.instance_refresh_id.clone()))
}

pub struct ScalingGroups;

#[async_trait(?Send)]
impl AwsKind for ScalingGroups {
    fn resource(&self) -> Resource {
        aws::resource("AutoScalingGroup", "autoscalinggroups")
    }

    async fn read(&self, aws: &Aws, target: &ObjectRef) -> Result<Option<Object>, AwsError> {
        let call = aws.auto_scaling.describe_auto_scaling_groups();
        let pages = call.auto_scaling_group_names(&target.name).into_paginator();
        let groups = pages.items().send().try_collect().await;
        let groups = groups.for_action("autoscaling:DescribeAutoScalingGroups")?;
        Ok(groups.first().map(|group| described(&target.name, group).object()))
    }

    async fn write(
        &self,
        aws: &Aws,
        target: &ObjectRef,
        before: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<(), AwsError> {
        let after = after.ok_or_else(|| AwsError::local(format!("{target} is never deleted")))?;
        let ScalingGroupSpec {
            launch_template: Template { id, version },
            mixed_instances,
            capacity_rebalance,
        } = ScalingGroup::from(after).spec;
        let template = sdk::LaunchTemplateSpecification::builder();
        let template = template.set_launch_template_id(id).set_version(version).build();
        let call = (aws.auto_scaling.update_auto_scaling_group())
            .auto_scaling_group_name(&target.name)
            .capacity_rebalance(capacity_rebalance);
        let call = match mixed_instances {
            Some(mix) => call.mixed_instances_policy(policy(template, mix)),
            None => call.launch_template(template),
        };
        call.send().await.for_action("autoscaling:UpdateAutoScalingGroup")?;
        until_shown(aws, target, |live| {
            live.is_none_or(|live| before.is_none_or(|it| it["spec"] != live["spec"]))
        })
        .await;
        Ok(())
    }
}

fn policy(
    template: sdk::LaunchTemplateSpecification,
    mix: MixedInstances,
) -> sdk::MixedInstancesPolicy {
    let of_type = |name| sdk::LaunchTemplateOverrides::builder().instance_type(name).build();
    let launch = sdk::LaunchTemplate::builder()
        .launch_template_specification(template)
        .set_overrides(Some(mix.instance_types.into_iter().map(of_type).collect()));
    let distribution = sdk::InstancesDistribution::builder()
        .on_demand_base_capacity(mix.on_demand_base_capacity)
        .on_demand_percentage_above_base_capacity(mix.on_demand_percentage)
        .set_on_demand_allocation_strategy(mix.on_demand_allocation)
        .set_spot_allocation_strategy(mix.spot_allocation)
        .set_spot_instance_pools(mix.spot_pools);
    let policy = sdk::MixedInstancesPolicy::builder().launch_template(launch.build());
    policy.instances_distribution(distribution.build()).build()
}

fn described(name: &str, group: &sdk::AutoScalingGroup) -> ScalingGroup {
    let policy = group.mixed_instances_policy();
    let launch = policy.and_then(|policy| policy.launch_template());
    let overrides = launch.map_or(&[][..], |launch| launch.overrides());
    let template =
        group.launch_template().or(launch.and_then(|it| it.launch_template_specification()));
    let is_plain = |it: &sdk::LaunchTemplateOverrides| {
        *it == sdk::LaunchTemplateOverrides::builder()
            .set_instance_type(it.instance_type.clone())
            .build()
    };
    let terms = policy.and_then(|policy| policy.instances_distribution());
    let unsupported = match template {
        None => {
            Some("it has a launch configuration, and a mix of instances needs a launch template")
        }
        Some(_) if terms.is_some_and(|it| !it.distribution_segments().is_empty()) => {
            Some("it has distribution segments, which a change of its purchase options removes")
        }
        Some(_) if overrides.iter().all(is_plain) => None,
        Some(_) => Some("its overrides have weights, requirements or templates of their own"),
    };
    let mix = |terms: &sdk::InstancesDistribution| MixedInstances {
        instance_types: overrides.iter().filter_map(|it| it.instance_type.clone()).collect(),
        on_demand_base_capacity: terms.on_demand_base_capacity.unwrap_or(0),
        on_demand_percentage: terms.on_demand_percentage_above_base_capacity.unwrap_or(100),
        on_demand_allocation: terms.on_demand_allocation_strategy.clone(),
        spot_allocation: terms.spot_allocation_strategy.clone(),
        // AWS may report pools for other strategies too, but refuses them in a request.
        spot_pools: (terms.spot_instance_pools)
            .filter(|_| terms.spot_allocation_strategy() == Some("lowest-price")),
    };
    let spec = ScalingGroupSpec {
        launch_template: Template {
            id: template.and_then(|template| template.launch_template_id.clone()),
            version: template.and_then(|template| template.version.clone()),
        },
        mixed_instances: terms.map(mix),
        capacity_rebalance: group.capacity_rebalance.unwrap_or_default(),
    };
    let instance = |it: &sdk::Instance| Instance {
        id: it.instance_id.clone().unwrap_or_default(),
        group: name.to_owned(),
        state: it.lifecycle_state().map(ToString::to_string).unwrap_or_default(),
        is_protected: it.protected_from_scale_in.unwrap_or_default(),
        zone: it.availability_zone.clone().unwrap_or_default(),
    };
    let mut instances: Vec<_> = group.instances().iter().map(instance).collect();
    instances.sort_by(|a, b| a.id.cmp(&b.id));
    let owner = group.tags().iter().find(|tag| tag.key() == Some("eks:nodegroup-name"));
    let status = ScalingGroupStatus {
        desired: group.desired_capacity.unwrap_or_default().unsigned_abs() as usize,
        instances,
        nodegroup: owner.and_then(|tag| tag.value.clone()),
        unsupported: unsupported.map(str::to_owned),
        suspended: group
            .suspended_processes()
            .iter()
            .filter_map(|it| it.process_name.clone())
            .collect(),
        zones: group.availability_zones().to_vec(),
        has_warm_pool: group.warm_pool_configuration().is_some(),
        spot_max_price: terms.and_then(|it| it.spot_max_price.clone()).filter(|it| !it.is_empty()),
    };
    ScalingGroup { name: name.to_owned(), spec, status }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_on_demand_share_is_the_base_and_the_rest_rounded_up() {
        let share = |on_demand_base_capacity, on_demand_percentage, total| {
            let mix = MixedInstances {
                on_demand_base_capacity,
                on_demand_percentage,
                ..MixedInstances::default()
            };
            ScalingGroupSpec { mixed_instances: Some(mix), ..ScalingGroupSpec::default() }
                .on_demand(total)
        };
        assert_eq!(
            [share(0, 0, 5), share(2, 0, 1), share(1, 25, 6), share(0, 100, 3)],
            [0, 1, 3, 3]
        );
    }
}
