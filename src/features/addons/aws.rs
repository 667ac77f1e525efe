//! The calls to EKS about add-ons. None of them deletes or overwrites an object in the cluster.

use std::collections::HashMap;

use async_trait::async_trait;
use aws_sdk_eks::types as sdk;

use super::addon::{Addon, AddonSpec, AddonStatus, PodIdentity};
use crate::clients::aws::{Aws, AwsError, AwsKind, IamContext};
use crate::features::ingress::aws::associated_role;
use crate::model::object::{Object, ObjectRef, Resource};
use crate::support::secrets::mask;
use crate::support::yaml;

pub struct Addons;

#[async_trait(?Send)]
impl AwsKind for Addons {
    fn resource(&self) -> Resource {
        Addon::resource()
    }

    async fn read(&self, aws: &Aws, target: &ObjectRef) -> Result<Option<Object>, AwsError> {
        let call = aws.eks.describe_addon().cluster_name(&aws.cluster).addon_name(&target.name);
        let reply = call.send().await.found("eks:DescribeAddon")?;
        let Some(addon) = reply.and_then(|reply| reply.addon) else { return Ok(None) };
        let mut identities = Vec::new();
        for arn in addon.pod_identity_associations() {
            identities.extend(pod_identity(aws, arn).await?);
        }
        addon.configuration_values().into_iter().for_each(learn_secrets);
        Ok(Some(described(&target.name, addon, identities).object()))
    }

    async fn write(
        &self,
        aws: &Aws,
        target: &ObjectRef,
        before: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<(), AwsError> {
        let (written, under_way) = match (before, after.map(Addon::from)) {
            (None, Some(addon)) => (create(aws, addon).await, "Addon already exists"),
            (Some(_), Some(addon)) => (update(aws, addon).await, "in UPDATING state"),
            (_, None) => (release(aws, &target.name).await, "in DELETING state"),
        };
        // The reply to an earlier request may have been lost, and reads may not show its effect yet.
        written.or_else(|error| if error.message.contains(under_way) { Ok(()) } else { Err(error) })
    }
}

async fn release(aws: &Aws, name: &str) -> Result<(), AwsError> {
    let call = aws.eks.delete_addon().cluster_name(&aws.cluster).addon_name(name).preserve(true);
    call.send().await.found("eks:DeleteAddon").map(drop)
}

async fn create(aws: &Aws, Addon { name, spec, .. }: Addon) -> Result<(), AwsError> {
    let association = |PodIdentity { service_account, role, .. }| {
        let builder = sdk::AddonPodIdentityAssociations::builder();
        let built = builder.service_account(service_account).role_arn(role).build();
        built.map_err(|cause| AwsError::local(cause.to_string()))
    };
    let associations: Vec<_> =
        spec.pod_identities.into_iter().map(association).collect::<Result<_, _>>()?;
    let namespace =
        spec.namespace.map(|it| sdk::AddonNamespaceConfigRequest::builder().namespace(it).build());
    let call = (aws.eks.create_addon().cluster_name(&aws.cluster).addon_name(name))
        .addon_version(spec.version)
        .set_namespace_config(namespace)
        .set_service_account_role_arn(spec.service_account_role)
        .set_pod_identity_associations(Some(associations).filter(|all| !all.is_empty()))
        .set_configuration_values(spec.configuration_values)
        .set_tags(Some(HashMap::from_iter(spec.tags)).filter(|tags| !tags.is_empty()))
        .set_resolve_conflicts(spec.resolve_conflicts.as_deref().map(Into::into));
    call.send().await.for_action("eks:CreateAddon").map(drop)
}

/// Has EKS apply the add-on again. Its associations are left out, which leaves them as they are.
async fn update(aws: &Aws, Addon { name, spec, .. }: Addon) -> Result<(), AwsError> {
    let call = (aws.eks.update_addon().cluster_name(&aws.cluster).addon_name(name))
        .addon_version(spec.version)
        .set_service_account_role_arn(spec.service_account_role)
        .set_configuration_values(spec.configuration_values)
        .set_resolve_conflicts(spec.resolve_conflicts.as_deref().map(Into::into));
    call.send().await.for_action("eks:UpdateAddon").map(drop)
}

fn described(name: &str, addon: sdk::Addon, pod_identities: Vec<PodIdentity>) -> Addon {
    let issue = |issue: &sdk::AddonIssue| {
        let code = issue.code().map_or("", sdk::AddonIssueCode::as_str);
        format!("{code}: {}", issue.message().unwrap_or_default().replace('\n', " "))
    };
    let status = AddonStatus {
        arn: addon.addon_arn().unwrap_or_default().to_owned(),
        state: addon.status().map_or("", sdk::AddonStatus::as_str).to_owned(),
        modified: addon.modified_at().map(ToString::to_string).unwrap_or_default(),
        issues: addon.health().iter().flat_map(|health| health.issues()).map(issue).collect(),
        ..AddonStatus::default()
    };
    // Only AWS may set tags with this prefix, as CloudFormation does.
    let tags = addon.tags.into_iter().flatten().filter(|(key, _)| !key.starts_with("aws:"));
    let spec = AddonSpec {
        version: addon.addon_version.unwrap_or_default(),
        namespace: addon.namespace_config.and_then(|config| config.namespace),
        service_account_role: addon.service_account_role_arn.filter(|it| !it.is_empty()),
        pod_identities,
        configuration_values: addon.configuration_values.filter(|it| !it.is_empty()),
        tags: tags.collect(),
        resolve_conflicts: None,
    };
    Addon { name: name.to_owned(), spec, status }
}

/// The configuration is JSON or YAML in a string, and some secrets show only by their place in it.
fn learn_secrets(configuration: &str) {
    let parsed = yaml::parse_generated("configurationValues", configuration);
    for document in parsed.iter().flat_map(|parsed| &parsed.documents) {
        mask::learn_from("", &document.to_lossless_value());
    }
}

async fn pod_identity(aws: &Aws, arn: &str) -> Result<Option<PodIdentity>, AwsError> {
    let call = aws.eks.describe_pod_identity_association().cluster_name(&aws.cluster);
    let reply = call.association_id(arn.rsplit('/').next().unwrap_or(arn)).send().await;
    Ok(reply.found("eks:DescribePodIdentityAssociation")?.and_then(|reply| {
        let found = reply.association?;
        Some(PodIdentity {
            namespace: found.namespace?,
            service_account: found.service_account?,
            role: found.role_arn?,
        })
    }))
}

/// Returns those of an add-on's associations whose service accounts still have one, and the rest.
pub async fn kept_and_lost(aws: &Aws, addon: &Addon) -> Result<[Vec<PodIdentity>; 2], AwsError> {
    let [mut kept, mut lost] = [Vec::new(), Vec::new()];
    for identity in &addon.spec.pod_identities {
        let role = associated_role(aws, &identity.namespace, &identity.service_account).await?;
        if role.is_some() { &mut kept } else { &mut lost }.push(identity.clone());
    }
    Ok([kept, lost])
}

/// Lists the names of the cluster's add-ons.
pub async fn installed(aws: &Aws) -> Result<Vec<String>, AwsError> {
    let pages = aws.eks.list_addons().cluster_name(&aws.cluster).into_paginator();
    pages.items().send().try_collect().await.for_action("eks:ListAddons")
}

/// Whether EKS has an add-on of this name for any cluster.
pub async fn is_addon_name(aws: &Aws, name: &str) -> Result<bool, AwsError> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    Ok(is_plain && !versions(aws, name, None).await?.is_empty())
}

/// Says why EKS would refuse to create this add-on now, if its version is the reason.
pub async fn why_not_offered(aws: &Aws, addon: &Addon) -> Result<Option<String>, AwsError> {
    let kubernetes = aws.describe_cluster().await?.version.unwrap_or_default();
    let offered = versions(aws, &addon.name, Some(kubernetes.clone())).await?;
    let Addon { name, spec: AddonSpec { version, .. }, .. } = addon;
    Ok((!offered.contains(version))
        .then(|| format!("EKS no longer offers {name} {version} for Kubernetes {kubernetes}")))
}

async fn versions(
    aws: &Aws,
    name: &str,
    kubernetes: Option<String>,
) -> Result<Vec<String>, AwsError> {
    let call =
        aws.eks.describe_addon_versions().addon_name(name).set_kubernetes_version(kubernetes);
    let listed = call.into_paginator().items().send().try_collect().await;
    let listed = listed.found("eks:DescribeAddonVersions")?.unwrap_or_default();
    let versions = listed.into_iter().flat_map(|addon| addon.addon_versions).flatten();
    Ok(versions.filter_map(|it| it.addon_version).collect())
}
