//! What people add to the Auto Scaling group of a managed node group. EKS knows nothing of it.

use std::fmt;

use aws_sdk_autoscaling::types as sdk;

use crate::clients::aws::{Aws, AwsError, IamContext};
use crate::support::text::shell_word;

/// EKS puts these on every group that it makes.
const OWN_HOOKS: [&str; 2] = ["Launch-LC-Hook", "Terminate-LC-Hook"];
const OWN_TAG_PREFIXES: [&str; 3] = ["aws:", "eks:", "kubernetes.io/cluster/"];

/// The kind of a load balancer or a target group.
pub const TRAFFIC_SOURCE: &str = "traffic-source";

pub struct Attachment {
    pub kind: &'static str,
    pub name: String,
    /// The arguments of `aws autoscaling` that add it to a group, or the start of them.
    pub command: String,
}

impl Attachment {
    pub fn is(&self, other: &Self) -> bool {
        (self.kind, &self.name) == (other.kind, &other.name)
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Returns the group's load balancers and target groups, without those that are being detached.
pub async fn traffic_sources(
    aws: &Aws,
    group: &str,
) -> Result<Vec<sdk::TrafficSourceState>, AwsError> {
    let call = aws.auto_scaling.describe_traffic_sources().auto_scaling_group_name(group);
    let pages = call.into_paginator().send().try_collect().await;
    let pages = pages.for_action("autoscaling:DescribeTrafficSources")?;
    let sources = pages.into_iter().flat_map(|page| page.traffic_sources.unwrap_or_default());
    Ok(sources.filter(|it| !matches!(it.state(), Some("Removing" | "Removed"))).collect())
}

/// Lists what `group` has, with the commands that would give it to `heir`.
pub async fn of(aws: &Aws, group: &str, heir: &str) -> Result<Vec<Attachment>, AwsError> {
    let on_heir = format!("--auto-scaling-group-name {}", shell_word(heir));
    let mut found = Vec::new();
    let mut add = |kind, name: Option<&str>, command: String| {
        found.push(Attachment { kind, name: name.unwrap_or_default().to_owned(), command });
    };
    let word = |text: Option<&str>| shell_word(text.unwrap_or_default());
    for it in traffic_sources(aws, group).await? {
        let source = format!("Identifier={},Type={}", word(it.identifier()), word(it.r#type()));
        let command = format!("attach-traffic-sources {on_heir} --traffic-sources {source}");
        add(TRAFFIC_SOURCE, it.identifier(), command);
    }

    let call = aws.auto_scaling.describe_auto_scaling_groups().auto_scaling_group_names(group);
    let groups = call.into_paginator().items().send().try_collect().await;
    for described in groups.for_action("autoscaling:DescribeAutoScalingGroups")? {
        for it in
            described.tags().iter().filter(|tag| !is_own_tag(aws, tag.key().unwrap_or_default()))
        {
            let tag = serde_json::json!([{
                "ResourceId": heir,
                "ResourceType": "auto-scaling-group",
                "Key": it.key(),
                "Value": it.value(),
                "PropagateAtLaunch": it.propagate_at_launch(),
            }]);
            add(
                "tag",
                it.key(),
                format!("create-or-update-tags --tags {}", shell_word(&tag.to_string())),
            );
        }
        for name in described.suspended_processes().iter().map(|it| it.process_name()) {
            add(
                "suspension",
                name,
                format!("suspend-processes {on_heir} --scaling-processes {}", word(name)),
            );
        }
    }

    let hooks =
        aws.auto_scaling.describe_lifecycle_hooks().auto_scaling_group_name(group).send().await;
    let hooks = hooks.for_action("autoscaling:DescribeLifecycleHooks")?;
    for name in hooks.lifecycle_hooks().iter().map(|it| it.lifecycle_hook_name()) {
        if !OWN_HOOKS.contains(&name.unwrap_or_default()) {
            add(
                "hook",
                name,
                format!("put-lifecycle-hook {on_heir} --lifecycle-hook-name {} ...", word(name)),
            );
        }
    }

    let call = aws.auto_scaling.describe_scheduled_actions().auto_scaling_group_name(group);
    let schedules = call.into_paginator().items().send().try_collect().await;
    for it in schedules.for_action("autoscaling:DescribeScheduledActions")? {
        let name = it.scheduled_action_name();
        let command = format!(
            "put-scheduled-update-group-action {on_heir} --scheduled-action-name {} ...",
            word(name)
        );
        add("schedule", name, command);
    }
    Ok(found)
}

fn is_own_tag(aws: &Aws, key: &str) -> bool {
    let for_autoscaler = key.strip_prefix("k8s.io/cluster-autoscaler/");
    OWN_TAG_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || for_autoscaler.is_some_and(|rest| rest == "enabled" || rest == aws.cluster)
}
