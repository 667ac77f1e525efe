//! Lookups of IAM roles and users, and of the instance profiles that give a role to EC2.

use crate::clients::aws::{Aws, AwsError, IamContext};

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

/// Returns the name and creation time of each instance profile that has this role.
pub async fn instance_profiles(aws: &Aws, role: &str) -> Result<Vec<(String, i64)>, AwsError> {
    let call = aws_sdk_iam::Client::new(&aws.config).list_instance_profiles_for_role();
    let listed = call.role_name(role).into_paginator().items().send().try_collect().await;
    let profiles = listed.found("iam:ListInstanceProfilesForRole")?.into_iter().flatten();
    Ok(profiles.map(|it| (it.instance_profile_name, it.create_date.secs())).collect())
}
