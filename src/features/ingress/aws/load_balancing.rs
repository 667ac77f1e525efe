//! What the AWS Load Balancer Controller has made for a group of Ingresses.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_resourcegroupstagging::types::{ResourceTagMapping, TagFilter};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::clients::aws::{Aws, AwsError, IamContext, Items};
use crate::features::ingress::alb::PROTECTION;
use crate::support::text::shell_word;

const GROUP_TAG: &str = "ingress.k8s.aws/stack";

/// The kinds of AWS resource, in the order in which they can be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AlbResourceKind {
    LoadBalancer,
    TargetGroup,
    SecurityGroup,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AlbResource {
    pub kind: AlbResourceKind,
    pub arn: String,
    /// The controller's name for it. A target group's is `NAMESPACE/INGRESS-SERVICE:PORT`.
    pub role: String,
}

impl AlbResource {
    fn of(tagged: &ResourceTagMapping) -> Option<Self> {
        let arn = tagged.resource_arn()?;
        let kind = match arn.splitn(6, ':').last()?.split('/').next()? {
            "loadbalancer" => AlbResourceKind::LoadBalancer,
            "targetgroup" => AlbResourceKind::TargetGroup,
            "security-group" => AlbResourceKind::SecurityGroup,
            _ => return None,
        };
        let role = tag(tagged, "ingress.k8s.aws/resource").unwrap_or_default();
        Some(Self { kind, arn: arn.to_owned(), role: role.to_owned() })
    }

    /// Whether it is the frontend NLB, or one of that one's target groups.
    pub fn is_frontend(&self) -> bool {
        self.role.starts_with("FrontendNlb")
    }

    fn name(&self) -> &str {
        let from_end = if self.kind == AlbResourceKind::SecurityGroup { 0 } else { 1 };
        self.arn.rsplit('/').nth(from_end).unwrap_or(&self.arn)
    }

    /// Returns the AWS CLI command that deletes this resource.
    pub fn delete_command(&self, region: &str) -> String {
        let (command, id) = match self.kind {
            AlbResourceKind::LoadBalancer => {
                ("elbv2 delete-load-balancer --load-balancer-arn", &*self.arn)
            }
            AlbResourceKind::TargetGroup => {
                ("elbv2 delete-target-group --target-group-arn", &*self.arn)
            }
            AlbResourceKind::SecurityGroup => ("ec2 delete-security-group --group-id", self.name()),
        };
        format!("aws {command} {} --region {}", shell_word(id), shell_word(region))
    }
}

/// Returns advice on deleting these resources by hand, with the commands.
pub fn removal_advice<'a>(
    parts: impl IntoIterator<Item = &'a AlbResource>,
    caveat: &str,
    region: &str,
) -> String {
    let parts: Vec<_> = parts.into_iter().collect();
    let mut advice = "run these in order".to_owned();
    if parts.iter().any(|part| part.kind == AlbResourceKind::SecurityGroup) {
        advice += "; a security group goes only when no other group's rule names it";
    }
    advice += caveat;
    advice.extend(parts.iter().map(|part| format!("\n  {}", part.delete_command(region))));
    advice
}

impl std::fmt::Display for AlbResource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            AlbResourceKind::LoadBalancer => "load balancer",
            AlbResourceKind::TargetGroup => "target group",
            AlbResourceKind::SecurityGroup => "security group",
        };
        write!(f, "{kind} {}", self.name())
    }
}

fn tag<'a>(tagged: &'a ResourceTagMapping, key: &str) -> Option<&'a str> {
    tagged.tags().iter().find(|tag| tag.key() == key).map(|tag| tag.value())
}

/// Lists the Ingress groups that have tagged AWS resources for a controller's `--cluster-name`.
pub async fn tagged_groups(aws: &Aws, cluster: &str) -> Result<BTreeSet<String>, AwsError> {
    let tagged = tagged_resources(aws, cluster, None).await?;
    Ok(tagged.iter().filter_map(|each| tag(each, GROUP_TAG)).map(str::to_owned).collect())
}

async fn tagged_resources(
    aws: &Aws,
    cluster: &str,
    group: Option<&str>,
) -> Result<Vec<ResourceTagMapping>, AwsError> {
    let filter = |key, value: Option<&str>| {
        TagFilter::builder().key(key).set_values(value.map(|it| vec![it.to_owned()])).build()
    };
    let pages = aws_sdk_resourcegroupstagging::Client::new(&aws.config)
        .get_resources()
        .resource_type_filters("elasticloadbalancing:loadbalancer")
        .resource_type_filters("elasticloadbalancing:targetgroup")
        .resource_type_filters("ec2:security-group")
        .tag_filters(filter("elbv2.k8s.aws/cluster", Some(cluster)))
        .tag_filters(filter(GROUP_TAG, group))
        .into_paginator()
        .items();
    pages.send().try_collect().await.for_action("tag:GetResources")
}

/// Lists the resources that are tagged for the group now, and those of `known` that still exist.
/// `cluster` is the controller's `--cluster-name`.
pub async fn group_parts(
    aws: &Aws,
    cluster: &str,
    group: &str,
    known: &[AlbResource],
) -> Result<Vec<AlbResource>, AwsError> {
    let tagged = tagged_resources(aws, cluster, Some(group)).await?;
    let mut candidates: Vec<_> =
        tagged.iter().filter_map(AlbResource::of).chain(known.iter().cloned()).collect();
    candidates.sort();
    candidates.dedup_by(|a, b| a.arn == b.arn);

    // The index of tags can list what was deleted hours ago, so each service is asked too.
    let elb = Client::new(&aws.config);
    let mut parts = Vec::new();
    for part in candidates {
        let exists = match part.kind {
            AlbResourceKind::LoadBalancer => {
                let reply = elb.describe_load_balancers().load_balancer_arns(&part.arn).send();
                reply.await.found("elasticloadbalancing:DescribeLoadBalancers")?.is_some()
            }
            AlbResourceKind::TargetGroup => {
                let reply = elb.describe_target_groups().target_group_arns(&part.arn).send();
                reply.await.found("elasticloadbalancing:DescribeTargetGroups")?.is_some()
            }
            AlbResourceKind::SecurityGroup => has_security_group(aws, part.name()).await?,
        };
        parts.extend(exists.then_some(part));
    }
    Ok(parts)
}

async fn has_security_group(aws: &Aws, id: &str) -> Result<bool, AwsError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply {
        security_group_info: Items<IgnoredAny>,
    }
    match aws.ec2::<Reply>("ec2:DescribeSecurityGroups", &[("GroupId.1", id)]).await {
        Err(error) if error.is_not_found() => Ok(false),
        reply => Ok(!reply?.security_group_info.item.is_empty()),
    }
}

pub async fn is_deletion_protected(aws: &Aws, balancer: &AlbResource) -> Result<bool, AwsError> {
    let request = Client::new(&aws.config).describe_load_balancer_attributes();
    let reply = request.load_balancer_arn(&balancer.arn).send().await;
    let reply = reply.found("elasticloadbalancing:DescribeLoadBalancerAttributes")?;
    let mut attributes = reply.iter().flat_map(|reply| reply.attributes());
    Ok(attributes.any(|each| each.key() == Some(PROTECTION) && each.value() == Some("true")))
}
