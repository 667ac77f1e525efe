//! Lookups of IAM roles and users, and of the roles that managed nodes run as.

use super::{Attempted, Aws, AwsError};
use crate::k8s;

pub struct IamPrincipal {
    /// With its path.
    pub arn: String,
    /// In seconds since 1970.
    pub created: i64,
}

impl Aws {
    pub async fn iam_role(&self, name: &str) -> Result<Option<IamPrincipal>, AwsError> {
        let reply = aws_sdk_iam::Client::new(&self.config).get_role().role_name(name).send().await;
        let role = reply.found("iam:GetRole")?.and_then(|reply| reply.role);
        Ok(role.map(|role| IamPrincipal { arn: role.arn, created: role.create_date.secs() }))
    }

    pub async fn iam_user(&self, name: &str) -> Result<Option<IamPrincipal>, AwsError> {
        let reply = aws_sdk_iam::Client::new(&self.config).get_user().user_name(name).send().await;
        let user = reply.found("iam:GetUser")?.and_then(|reply| reply.user);
        Ok(user.map(|user| IamPrincipal { arn: user.arn, created: user.create_date.secs() }))
    }

    /// Each managed node group's name, and its role's ARN.
    pub async fn node_roles(&self) -> Result<Vec<(String, String)>, AwsError> {
        let pages = self.eks.list_nodegroups().cluster_name(&self.cluster).into_paginator();
        let names = pages.items().send().try_collect().await.attempted("eks:ListNodegroups")?;
        let describe = |name| {
            self.eks.describe_nodegroup().cluster_name(&self.cluster).nodegroup_name(name).send()
        };
        let mut roles = Vec::new();
        for reply in k8s::each(names, describe).await {
            let group = reply.found("eks:DescribeNodegroup")?.and_then(|reply| reply.nodegroup);
            roles.extend(group.and_then(|group| group.nodegroup_name.zip(group.node_role)));
        }
        Ok(roles)
    }
}
