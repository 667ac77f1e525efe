//! What the AWS Load Balancer Controller has made for a group of Ingresses.

use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_resourcegroupstagging::types::{ResourceTagMapping, TagFilter};
use serde::{Deserialize, Serialize};

use super::{Attempted, Aws, AwsError};
use crate::object::alb::PROTECTION;
use crate::text::shell_word;

/// In the order in which they can be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PartKind {
    LoadBalancer,
    TargetGroup,
    SecurityGroup,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    pub kind: PartKind,
    pub arn: String,
    /// The controller's name for it. A target group's is `NAMESPACE/INGRESS-SERVICE:PORT`.
    pub role: String,
}

impl Part {
    fn of(tagged: &ResourceTagMapping) -> Option<Self> {
        let arn = tagged.resource_arn()?;
        let kind = match arn.splitn(6, ':').last()?.split('/').next()? {
            "loadbalancer" => PartKind::LoadBalancer,
            "targetgroup" => PartKind::TargetGroup,
            "security-group" => PartKind::SecurityGroup,
            _ => return None,
        };
        let role = tagged.tags().iter().find(|tag| tag.key() == "ingress.k8s.aws/resource");
        Some(Self {
            kind,
            arn: arn.to_owned(),
            role: role.map_or("", |tag| tag.value()).to_owned(),
        })
    }

    fn name(&self) -> &str {
        let from_end = usize::from(self.kind != PartKind::SecurityGroup);
        self.arn.rsplit('/').nth(from_end).unwrap_or(&self.arn)
    }

    /// The AWS CLI command that deletes it.
    pub fn removal(&self, region: &str) -> String {
        let (command, id) = match self.kind {
            PartKind::LoadBalancer => {
                ("elbv2 delete-load-balancer --load-balancer-arn", &*self.arn)
            }
            PartKind::TargetGroup => ("elbv2 delete-target-group --target-group-arn", &*self.arn),
            PartKind::SecurityGroup => ("ec2 delete-security-group --group-id", self.name()),
        };
        format!("aws {command} {} --region {}", shell_word(id), shell_word(region))
    }
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            PartKind::LoadBalancer => "load balancer",
            PartKind::TargetGroup => "target group",
            PartKind::SecurityGroup => "security group",
        };
        write!(f, "{kind} {}", self.name())
    }
}

impl Aws {
    /// Those that are tagged as the group's now, and those of `known` that still exist.
    /// `cluster` is the controller's `--cluster-name`.
    pub async fn group_parts(
        &self,
        cluster: &str,
        group: &str,
        known: &[Part],
    ) -> Result<Vec<Part>, AwsError> {
        let filter = |key, value| TagFilter::builder().key(key).values(value).build();
        let pages = aws_sdk_resourcegroupstagging::Client::new(&self.config)
            .get_resources()
            .resource_type_filters("elasticloadbalancing:loadbalancer")
            .resource_type_filters("elasticloadbalancing:targetgroup")
            .resource_type_filters("ec2:security-group")
            .tag_filters(filter("elbv2.k8s.aws/cluster", cluster))
            .tag_filters(filter("ingress.k8s.aws/stack", group))
            .into_paginator()
            .items();
        let tagged = pages.send().try_collect().await.attempted("tag:GetResources")?;
        let untagged = known.iter().filter(|part| part.kind != PartKind::SecurityGroup).cloned();
        let mut candidates: Vec<_> = tagged.iter().filter_map(Part::of).chain(untagged).collect();
        candidates.sort();
        candidates.dedup_by(|a, b| a.arn == b.arn);

        // The index of tags lags behind deletions, so the service is asked where that can be done.
        let (elb, mut parts) = (Client::new(&self.config), Vec::new());
        for part in candidates {
            let exists = match part.kind {
                PartKind::LoadBalancer => {
                    let reply = elb.describe_load_balancers().load_balancer_arns(&part.arn).send();
                    reply.await.found("elasticloadbalancing:DescribeLoadBalancers")?.is_some()
                }
                PartKind::TargetGroup => {
                    let reply = elb.describe_target_groups().target_group_arns(&part.arn).send();
                    reply.await.found("elasticloadbalancing:DescribeTargetGroups")?.is_some()
                }
                PartKind::SecurityGroup => true,
            };
            parts.extend(exists.then_some(part));
        }
        Ok(parts)
    }

    pub async fn is_deletion_protected(&self, balancer: &Part) -> Result<bool, AwsError> {
        let request = Client::new(&self.config).describe_load_balancer_attributes();
        let reply = request.load_balancer_arn(&balancer.arn).send().await;
        let reply = reply.found("elasticloadbalancing:DescribeLoadBalancerAttributes")?;
        let mut attributes = reply.iter().flat_map(|reply| reply.attributes());
        Ok(attributes.any(|each| each.key() == Some(PROTECTION) && each.value() == Some("true")))
    }
}
