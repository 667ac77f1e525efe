//! The Auto Scaling API. Lists come one item to a page.

use super::group::ZONES;
use super::{Cloud, Group, Mix, NO_SPOT};
use crate::lab::aws::{Call, REGION, Reply};

const TEMPLATE: &str = "lt-0123";

fn element(name: &str, content: impl std::fmt::Display) -> String {
    format!("<{name}>{content}</{name}>")
}

fn list(name: &str, members: impl IntoIterator<Item = String>) -> String {
    element(name, members.into_iter().map(|member| element("member", member)).collect::<String>())
}

fn page(call: &Call, name: &str, members: Vec<String>) -> Reply {
    let start = call.field("NextToken").parse().unwrap_or(0);
    let next = (start + 1 < members.len()).then(|| element("NextToken", start + 1));
    call.result(&(list(name, members.into_iter().skip(start).take(1)) + &next.unwrap_or_default()))
}

fn instance_id(call: &Call) -> String {
    [call.field("InstanceId"), call.field("InstanceIds.member.1")].concat()
}

impl Cloud {
    /// Returns the name of the group that a call is about, or that has its instance.
    pub fn group_of(&self, call: &Call) -> Option<String> {
        let name =
            [call.field("AutoScalingGroupName"), call.field("AutoScalingGroupNames.member.1")]
                .concat();
        let id = instance_id(call);
        let is_meant = |(known, group): &(&String, &Group)| {
            **known == name || group.instances.iter().any(|it| it.id == id)
        };
        self.groups.iter().find(is_meant).map(|(name, _)| name.clone())
    }

    pub(super) fn answer_auto_scaling(&mut self, call: &Call) -> Reply {
        let invalid = |message| call.refuse(400, "ValidationError", message);
        let Some(name) = &self.group_of(call) else {
            return if call.is_write() { invalid("not found") } else { call.result("") };
        };
        let (id, group) = (instance_id(call), self.groups.get_mut(name).unwrap());
        let named = |field, names: &[&str]| {
            names.iter().map(|name| element(field, name)).collect::<Vec<_>>()
        };
        let instance = group.instances.iter().position(|instance| instance.id == id);
        match (call.action(), instance) {
            ("DescribeAutoScalingGroups", _) => {
                page(call, "AutoScalingGroups", vec![group.xml(name)])
            }
            ("DescribeAutoScalingInstances", Some(at)) => {
                let xml = group.instance_xml(at) + &element("AutoScalingGroupName", name);
                page(call, "AutoScalingInstances", vec![xml])
            }
            ("DescribeInstanceRefreshes", _) => {
                let refresh = |(at, status)| {
                    element("InstanceRefreshId", format!("refresh-{at}"))
                        + &element("Status", status)
                };
                page(
                    call,
                    "InstanceRefreshes",
                    group.refreshes.iter().enumerate().map(refresh).collect(),
                )
            }
            ("DescribeScalingActivities", _) => {
                let is_busy =
                    group.is_uneven() || group.instances.iter().any(|it| !it.has_booted());
                let start =
                    jiff::Timestamp::now() - jiff::SignedDuration::from_hours(i64::from(!is_busy));
                let activity = |what: &str, status: &str| {
                    element("Description", what)
                        + &element("StatusCode", status)
                        + &element("StartTime", start)
                };
                let failure = activity("Launching a new EC2 instance.", "Failed")
                    + &element("StatusMessage", NO_SPOT);
                let launch = if group.failures > 0 {
                    failure
                } else {
                    activity("Launching a new EC2 instance: i", "Successful")
                };
                call.result(&list(
                    "Activities",
                    [activity("Terminating EC2 instance: i", "Successful"), launch],
                ))
            }
            ("DescribeTrafficSources", _) => {
                let is_healthy = group.count(|it| it.has_booted()) > 0
                    && self.faults.unhealthy_group.as_ref() != Some(name);
                let state = element("State", if is_healthy { "InService" } else { "Added" });
                let source = |arn| element("Identifier", arn) + &element("Type", "elbv2") + &state;
                page(
                    call,
                    "TrafficSources",
                    group.extras.target_groups.iter().map(source).collect(),
                )
            }
            ("DescribeLifecycleHooks", _) => call
                .result(&list("LifecycleHooks", named("LifecycleHookName", &group.extras.hooks))),
            ("DescribeScheduledActions", _) => page(
                call,
                "ScheduledUpdateGroupActions",
                named("ScheduledActionName", &group.extras.schedules),
            ),
            ("UpdateAutoScalingGroup", _) => {
                group.update(call).map_or_else(invalid, |()| call.result(""))
            }
            (_, Some(at)) if group.instances[at].state != "InService" => {
                invalid("The instance is not InService.")
            }
            ("SetInstanceProtection", Some(at)) => {
                group.instances[at].is_protected = call.field("ProtectedFromScaleIn") == "true";
                call.result("")
            }
            ("TerminateInstanceInAutoScalingGroup", Some(at)) => {
                group.desired -=
                    usize::from(call.field("ShouldDecrementDesiredCapacity") == "true");
                group.instances[at].terminate();
                call.result("")
            }
            _ => invalid("no such instance, or no such operation in the lab"),
        }
    }
}

impl Group {
    fn update(&mut self, call: &Call) -> Result<(), &'static str> {
        let policy = |field: &str| call.field(&format!("MixedInstancesPolicy.{field}"));
        let terms = |field: &str| policy(&format!("InstancesDistribution.{field}"));
        let mixed = policy("LaunchTemplate.LaunchTemplateSpecification.Version");
        let version = match (call.field("LaunchTemplate.Version"), mixed) {
            (version, "") | ("", version) => version,
            _ => return Err("LaunchTemplate and MixedInstancesPolicy exclude each other."),
        };
        if self.extras.has_warm_pool && !mixed.is_empty() {
            return Err("A group with a warm pool cannot request Spot Instances.");
        }
        self.template_version = version.parse().map_err(|_| "No launch template version.")?;
        let types =
            (1..).map(|at| policy(&format!("LaunchTemplate.Overrides.member.{at}.InstanceType")));
        self.mix = (!mixed.is_empty()).then(|| Mix {
            types: types.take_while(|name| !name.is_empty()).map(str::to_owned).collect(),
            base: terms("OnDemandBaseCapacity").parse().unwrap_or(0),
            percentage: terms("OnDemandPercentageAboveBaseCapacity").parse().unwrap_or(100),
            spot_allocation: terms("SpotAllocationStrategy").to_owned(),
            max_price: self.mix.as_ref().and_then(|mix| mix.max_price),
            has_segments: false,
        });
        self.rebalances = call.field("CapacityRebalance").parse().unwrap_or(self.rebalances);
        Ok(())
    }

    fn xml(&self, name: &str) -> String {
        let template =
            element("LaunchTemplateId", TEMPLATE) + &element("Version", self.template_version);
        let launch = self.mix.as_ref().map_or(element("LaunchTemplate", &template), |mix| {
            let overrides =
                list("Overrides", mix.types.iter().map(|it| element("InstanceType", it)));
            let launch = element("LaunchTemplateSpecification", &template) + &overrides;
            let terms = [
                element("OnDemandAllocationStrategy", "prioritized"),
                element("OnDemandBaseCapacity", mix.base),
                element("OnDemandPercentageAboveBaseCapacity", mix.percentage),
                element("SpotAllocationStrategy", &mix.spot_allocation),
                mix.max_price.map(|price| element("SpotMaxPrice", price)).unwrap_or_default(),
                list("DistributionSegments", mix.has_segments.then(String::new)),
            ];
            let policy = element("LaunchTemplate", launch)
                + &element("InstancesDistribution", terms.concat());
            element("MixedInstancesPolicy", policy)
        });
        let owner = self.nodegroup.iter().map(|name| ("eks:nodegroup-name", name));
        let tags = self.extras.tags.iter().map(|(key, value)| (key.as_str(), value)).chain(owner);
        let tag = |(key, value)| {
            element("Key", key) + &element("Value", value) + &element("PropagateAtLaunch", true)
        };
        let warm_pool = self
            .extras
            .has_warm_pool
            .then(|| element("WarmPoolConfiguration", element("MinSize", 1)));
        [
            element("AutoScalingGroupName", name),
            element("DesiredCapacity", self.desired),
            element("CapacityRebalance", self.rebalances),
            launch,
            list("Instances", (0..self.instances.len()).map(|at| self.instance_xml(at))),
            list("Tags", tags.map(tag)),
            element("MinSize", self.min) + &element("MaxSize", self.max),
            list("AvailabilityZones", ZONES.map(|zone| format!("{REGION}{zone}"))),
            list("TargetGroupARNs", self.extras.target_groups.clone()),
            list(
                "SuspendedProcesses",
                self.extras.suspended.iter().map(|it| element("ProcessName", it)),
            ),
            warm_pool.unwrap_or_default(),
        ]
        .concat()
    }

    fn instance_xml(&self, at: usize) -> String {
        let instance = &self.instances[at];
        element("InstanceId", &instance.id)
            + &element("AvailabilityZone", format!("{REGION}{}", instance.zone))
            + &element("LifecycleState", instance.state)
            + &element("ProtectedFromScaleIn", instance.is_protected)
    }
}
