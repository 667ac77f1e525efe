//! Describes the EKS cluster and the AWS caller.

use aws_sdk_eks::types::Cluster;

use super::{Aws, AwsError, IamContext};
use crate::clients::k8s::Eks;

/// The cluster's identity, and what is needed to connect to it.
pub struct EksCluster {
    pub identity: Eks,
    pub endpoint: String,
    /// The certificate of its authority: PEM, in base64.
    pub authority: Option<String>,
}

impl Aws {
    pub async fn describe_cluster(&self) -> Result<Cluster, AwsError> {
        let reply = self.eks.describe_cluster().name(&self.cluster).send().await;
        let cluster = reply.for_action("eks:DescribeCluster")?.cluster;
        cluster.ok_or_else(|| AwsError::local("EKS described no cluster"))
    }

    pub async fn nodegroup_names(&self) -> Result<Vec<String>, AwsError> {
        let pages = self.eks.list_nodegroups().cluster_name(&self.cluster).into_paginator();
        pages.items().send().try_collect().await.for_action("eks:ListNodegroups")
    }

    pub async fn locate(&self) -> Result<EksCluster, AwsError> {
        let cluster = self.describe_cluster().await?;
        let name = self.cluster.clone();
        let region = self.region.clone();
        Ok(EksCluster {
            identity: Eks { name, region, arn: cluster.arn.unwrap_or_default() },
            endpoint: cluster.endpoint.unwrap_or_default(),
            authority: cluster.certificate_authority.and_then(|authority| authority.data),
        })
    }

    /// Returns the ARN that these credentials belong to.
    pub async fn caller(&self) -> Result<String, AwsError> {
        let reply = aws_sdk_sts::Client::new(&self.config).get_caller_identity().send().await;
        Ok(reply.for_action("sts:GetCallerIdentity")?.arn.unwrap_or_default())
    }
}
