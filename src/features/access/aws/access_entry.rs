//! Access entries, and the one policy that is ever associated with them.

use async_trait::async_trait;
use aws_sdk_eks::types::{AccessScope, AccessScopeType, AssociatedAccessPolicy};
use serde_json::{Value, json};

use super::{AuthMode, IamPrincipal, auth_mode};
use crate::clients::aws::{self, Aws, AwsError, AwsKind, IamContext, object};
use crate::model::object::{Object, ObjectRef, Resource, items, text};

pub const ADMIN_POLICY: &str = "AmazonEKSClusterAdminPolicy";

/// An EKS access entry. Its name is its principal's ARN, including the IAM path.
pub struct AccessEntry;

/// The cluster-wide admin policy of one access entry. It has the same name as the entry.
pub struct AdminPolicy;

impl AccessEntry {
    pub fn of(principal: &str) -> ObjectRef {
        Self.resource().named(None, principal)
    }

    pub fn groups(entry: &Object) -> Vec<&str> {
        items(&entry["spec"]["kubernetesGroups"]).iter().map(text).collect()
    }

    pub fn is_for_nodes(entry: &Object) -> bool {
        entry["spec"]["type"] != "STANDARD"
    }

    /// Whether the entry is for a deleted principal of the same name, and so lets no one in.
    pub fn predates(entry: &Object, principal: &IamPrincipal) -> bool {
        entry["status"]["createdAt"].as_i64().is_some_and(|created| created < principal.created)
    }

    /// Returns the names of the entry's policies, each with its namespaces if it is limited.
    pub fn policies(entry: &Object) -> Vec<&str> {
        items(&entry["status"]["policies"]).iter().map(text).collect()
    }
}

impl AdminPolicy {
    pub fn of(principal: &str) -> ObjectRef {
        Self.resource().named(None, principal)
    }

    pub fn object(target: &ObjectRef) -> Object {
        let partition = target.name.split(':').nth(1).unwrap_or("aws");
        let arn = format!("arn:{partition}:eks::aws:cluster-access-policy/{ADMIN_POLICY}");
        object(target, json!({"policyArn": arn, "accessScope": "cluster"}), json!({}))
    }
}

#[async_trait(?Send)]
impl AwsKind for AccessEntry {
    fn resource(&self) -> Resource {
        aws::resource("AccessEntry", "accessentries")
    }

    async fn read(&self, aws: &Aws, target: &ObjectRef) -> Result<Option<Object>, AwsError> {
        let call = aws.eks.describe_access_entry().cluster_name(&aws.cluster);
        let reply = call.principal_arn(&target.name).send().await;
        let reply = if_enabled(aws, reply.found("eks:DescribeAccessEntry")).await?;
        let Some(entry) = reply.and_then(|reply| reply.access_entry) else { return Ok(None) };
        let spec = json!({
            "type": entry.r#type(),
            "username": entry.username(),
            "kubernetesGroups": entry.kubernetes_groups(),
            "tags": entry.tags(),
        });
        let created = entry.created_at().map(|at| at.secs());
        let status =
            json!({"createdAt": created, "policies": entry_policies(aws, &target.name).await?});
        Ok(Some(object(target, spec, status)))
    }

    async fn write(
        &self,
        aws: &Aws,
        target: &ObjectRef,
        before: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<(), AwsError> {
        let eks = &aws.eks;
        let cluster = &aws.cluster;
        let principal = &target.name;
        let Some(after) = after else {
            let call = eks.delete_access_entry().cluster_name(cluster).principal_arn(principal);
            return call.send().await.found("eks:DeleteAccessEntry").map(drop);
        };
        let field = |name: &str| after["spec"][name].as_str().map(str::to_owned);
        let groups: Vec<_> = Self::groups(after).into_iter().map(str::to_owned).collect();
        if before.is_some() {
            let call = eks.update_access_entry().cluster_name(cluster).principal_arn(principal);
            let call = call.set_username(field("username")).set_kubernetes_groups(Some(groups));
            return call.send().await.for_action("eks:UpdateAccessEntry").map(drop);
        }
        let tags = after["spec"]["tags"].as_object().into_iter().flatten();
        let call = (eks.create_access_entry().cluster_name(cluster).principal_arn(principal))
            .set_type(field("type"))
            .set_username(field("username"))
            .set_kubernetes_groups(Some(groups).filter(|groups| !groups.is_empty()))
            .set_tags(Some(tags.map(|(key, value)| (key.clone(), text(value).into())).collect()));
        let created = call.send().await.for_action("eks:CreateAccessEntry");
        // If someone has created it since the read, the next round compares with their entry.
        created
            .map(drop)
            .map_err(|error| AwsError { is_stale: error.code == "ResourceInUseException", ..error })
    }
}

#[async_trait(?Send)]
impl AwsKind for AdminPolicy {
    fn resource(&self) -> Resource {
        aws::resource("AccessPolicy", "accesspolicies")
    }

    async fn read(&self, aws: &Aws, target: &ObjectRef) -> Result<Option<Object>, AwsError> {
        let policies = entry_policies(aws, &target.name).await?;
        Ok(policies.contains(&ADMIN_POLICY.into()).then(|| Self::object(target)))
    }

    /// Associates the policy. It is removed only with its entry, so that no entry is left bare.
    async fn write(
        &self,
        aws: &Aws,
        target: &ObjectRef,
        _: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<(), AwsError> {
        let after = after.ok_or_else(|| AwsError::local("a policy goes only with its entry"))?;
        let call = (aws.eks.associate_access_policy().cluster_name(&aws.cluster))
            .principal_arn(&target.name)
            .policy_arn(text(&after["spec"]["policyArn"]))
            .access_scope(AccessScope::builder().r#type(AccessScopeType::Cluster).build());
        call.send().await.for_action("eks:AssociateAccessPolicy").map(drop)
    }
}

/// Lists the principals that have an access entry.
pub async fn list_access_entries(aws: &Aws) -> Result<Vec<String>, AwsError> {
    let pages = aws.eks.list_access_entries().cluster_name(&aws.cluster).into_paginator();
    let listed = pages.items().send().try_collect().await.found("eks:ListAccessEntries");
    Ok(if_enabled(aws, listed).await?.unwrap_or_default())
}

async fn entry_policies(aws: &Aws, principal: &str) -> Result<Vec<Value>, AwsError> {
    let call = aws.eks.list_associated_access_policies().cluster_name(&aws.cluster);
    let pages = call.principal_arn(principal).into_paginator();
    let listed = pages.items().send().try_collect().await;
    let listed = if_enabled(aws, listed.found("eks:ListAssociatedAccessPolicies")).await?;
    let name = |policy: &AssociatedAccessPolicy| {
        let name = policy.policy_arn().and_then(|arn| arn.rsplit('/').next()).unwrap_or("");
        match policy.access_scope().map_or(&[][..], AccessScope::namespaces) {
            [] => name.into(),
            namespaces => format!("{name} in {}", namespaces.join(", ")).into(),
        }
    };
    Ok(listed.iter().flatten().map(name).collect())
}

/// Turns a refusal into `None` in mode `CONFIG_MAP`, where EKS refuses all calls about entries.
async fn if_enabled<T>(
    aws: &Aws,
    reply: Result<Option<T>, AwsError>,
) -> Result<Option<T>, AwsError> {
    match reply {
        Err(error)
            if error.code == "InvalidRequestException"
                && auth_mode(aws).await? == AuthMode::ConfigMap =>
        {
            Ok(None)
        }
        reply => reply,
    }
}
