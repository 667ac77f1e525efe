//! Lookups of IAM roles and users, and of the roles that managed nodes run as.

use crate::clients::aws::{Aws, AwsError, IamContext};
use crate::clients::k8s;

pub struct IamPrincipal {
    /// The full ARN, including the IAM path.
    pub arn: String,
    /// The creation time, in seconds since 1970.
    pub created: i64,
}

pub async fn iam_role(aws: &Aws, name: &str) -> Result<Option<IamPrincipal>, AwsError> {
    let reply = aws_sdk_iam::Client::new(&aws.config).get_role().role_name(name).send().await;
    let role = reply.found("iam:GetRole")?.and_then(|reply| reply.role);
    Ok(role.map(|role| IamPrincipal { arn: role.arn, created: role.create_date.secs() }))
}

pub async fn iam_user(aws: &Aws, name: &str) -> Result<Option<IamPrincipal>, AwsError> {
    let reply = aws_sdk_iam::Client::new(&aws.config).get_user().user_name(name).send().await;
    let user = reply.found("iam:GetUser")?.and_then(|reply| reply.user);
    Ok(user.map(|user| IamPrincipal { arn: user.arn, created: user.create_date.secs() }))
}

/// Returns the name and the role ARN of each managed node group.
pub async fn managed_node_roles(aws: &Aws) -> Result<Vec<(String, String)>, AwsError> {
    let names = aws.nodegroup_names().await?;
    let describe =
        |name| aws.eks.describe_nodegroup().cluster_name(&aws.cluster).nodegroup_name(name).send();
    let mut roles = Vec::new();
    for reply in k8s::each(names, describe).await {
        let group = reply.found("eks:DescribeNodegroup")?.and_then(|reply| reply.nodegroup);
        roles.extend(group.and_then(|group| group.nodegroup_name.zip(group.node_role)));
    }
    Ok(roles)
}
