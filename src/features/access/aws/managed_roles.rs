//! The roles whose access EKS itself manages: those of node groups and Fargate profiles.

use std::fmt;

use aws_sdk_eks::types::{FargateProfile, Nodegroup};

use crate::clients::aws::{self, Aws, AwsError, IamContext};
use crate::features::access::aws_auth::NodeKind;

pub struct ManagedRole {
    /// The name of the node group or the Fargate profile.
    pub owner: String,
    pub arn: String,
    /// The kind of node that EKS takes it for. A custom image counts as Linux, even if it is not.
    pub kind: NodeKind,
}

/// Prints what has the role, as in `the node group general`.
impl fmt::Display for ManagedRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.kind == NodeKind::Fargate { "Fargate profile" } else { "node group" };
        write!(f, "the {what} {}", self.owner)
    }
}

pub async fn nodegroup_roles(aws: &Aws) -> Result<Vec<ManagedRole>, AwsError> {
    let describe =
        |name| aws.eks.describe_nodegroup().cluster_name(&aws.cluster).nodegroup_name(name).send();
    let role = |group: Nodegroup| {
        let is_windows = group.ami_type.is_some_and(|it| it.as_str().starts_with("WINDOWS"));
        let kind = if is_windows { NodeKind::Windows } else { NodeKind::Linux };
        Some(ManagedRole { owner: group.nodegroup_name?, arn: group.node_role?, kind })
    };
    let mut roles = Vec::new();
    for reply in aws::each(aws.nodegroup_names().await?, describe).await {
        roles.extend(reply.found("eks:DescribeNodegroup")?.and_then(|it| role(it.nodegroup?)));
    }
    Ok(roles)
}

pub async fn fargate_roles(aws: &Aws) -> Result<Vec<ManagedRole>, AwsError> {
    let pages = aws.eks.list_fargate_profiles().cluster_name(&aws.cluster).into_paginator();
    let names = pages.items().send().try_collect().await.for_action("eks:ListFargateProfiles")?;
    let call = aws.eks.describe_fargate_profile().cluster_name(&aws.cluster);
    let role = |profile: FargateProfile| {
        let (owner, arn) = profile.fargate_profile_name.zip(profile.pod_execution_role_arn)?;
        Some(ManagedRole { owner, arn, kind: NodeKind::Fargate })
    };
    let mut roles = Vec::new();
    for reply in aws::each(names, |name| call.clone().fargate_profile_name(name).send()).await {
        let reply = reply.found("eks:DescribeFargateProfile")?;
        roles.extend(reply.and_then(|it| role(it.fargate_profile?)));
    }
    Ok(roles)
}
