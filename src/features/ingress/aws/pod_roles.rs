//! How pods get IAM roles: Pod Identity associations, OIDC providers and trust policies.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::clients::aws::{Aws, AwsError, IamContext};

/// The cluster as IAM knows it.
pub struct Issuer {
    /// `oidc.eks.REGION.amazonaws.com/id/ID`, with which condition keys begin.
    pub host: String,
    /// `arn:aws:iam::ACCOUNT:`, with which the ARNs of its account's roles and providers begin.
    pub account: String,
}

impl Issuer {
    pub fn provider(&self) -> String {
        format!("{}oidc-provider/{}", self.account, self.host)
    }
}

pub async fn cluster_issuer(aws: &Aws) -> Result<Issuer, AwsError> {
    let cluster = aws.describe_cluster().await?;
    let url = cluster.identity().and_then(|identity| identity.oidc()?.issuer());
    let part = |at| cluster.arn().and_then(|arn| arn.split(':').nth(at)).unwrap_or_default();
    Ok(Issuer {
        host: url.unwrap_or_default().trim_start_matches("https://").to_owned(),
        account: format!("arn:{}:iam::{}:", part(1), part(4)),
    })
}

/// Returns the audiences that IAM accepts from the issuer, or `None` if it has no OIDC provider.
pub async fn audiences(aws: &Aws, issuer: &Issuer) -> Result<Option<Vec<String>>, AwsError> {
    let request = aws_sdk_iam::Client::new(&aws.config).get_open_id_connect_provider();
    let reply = request.open_id_connect_provider_arn(issuer.provider()).send().await;
    Ok(reply.found("iam:GetOpenIDConnectProvider")?.map(|reply| reply.client_id_list().to_vec()))
}

/// Returns the role's trust policy, or `None` if there is no such role.
pub async fn trust_policy(aws: &Aws, role: &str) -> Result<Option<Value>, AwsError> {
    let name = role.rsplit('/').next().unwrap_or(role);
    let reply = aws_sdk_iam::Client::new(&aws.config).get_role().role_name(name).send().await;
    let found = reply.found("iam:GetRole")?.and_then(|reply| reply.role);
    // STS compares the whole ARN, including the path.
    Ok(found.filter(|found| found.arn().eq_ignore_ascii_case(role)).map(|found| {
        let document = percent_decode_str(found.assume_role_policy_document().unwrap_or_default());
        serde_json::from_str(&document.decode_utf8_lossy()).unwrap_or_default()
    }))
}

/// Returns the role that Pod Identity gives a service account.
pub async fn associated_role(
    aws: &Aws,
    namespace: &str,
    account: &str,
) -> Result<Option<String>, AwsError> {
    let request = aws.eks.list_pod_identity_associations().cluster_name(&aws.cluster);
    let reply = request.namespace(namespace).service_account(account).send().await;
    let listed = reply.for_action("eks:ListPodIdentityAssociations")?;
    let Some(id) = listed.associations().iter().find_map(|each| each.association_id()) else {
        return Ok(None);
    };
    let request = aws.eks.describe_pod_identity_association().cluster_name(&aws.cluster);
    let reply =
        request.association_id(id).send().await.found("eks:DescribePodIdentityAssociation")?;
    Ok(reply.and_then(|reply| reply.association?.role_arn))
}
