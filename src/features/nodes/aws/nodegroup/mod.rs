//! EKS managed node groups. Once a group exists, only its size is ever written.

mod convert;
mod resize;
mod upkeep;

use std::collections::BTreeMap;

use async_trait::async_trait;

use serde::{Deserialize, Serialize};

use super::lag::until_shown;
use super::shape::{self, Template};
use crate::clients::aws::{self, Aws, AwsError, AwsKind, IamContext};
use crate::model::object::{Object, ObjectRef, Resource};
use convert::{create, described};
use resize::resize;
use upkeep::{RepairLimits, WarmPool};

pub const ON_DEMAND: &str = "ON_DEMAND";
pub const SPOT: &str = "SPOT";
/// The AMI type of a group whose launch template names the image.
pub const CUSTOM: &str = "CUSTOM";

/// The tag that names the group which a new group was made to replace.
pub const REPLACES_TAG: &str = "eks-migrate/replaces";

#[derive(Clone)]
pub struct Nodegroup {
    pub name: String,
    pub spec: NodegroupSpec,
    pub status: NodegroupStatus,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodegroupSpec {
    pub capacity_type: String,
    pub instance_types: Vec<String>,
    pub scaling: Scaling,
    pub node_role: String,
    pub subnets: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub tags: BTreeMap<String, String>,
    pub launch_template: Option<Template>,
    pub ami_type: Option<String>,
    pub version: Option<String>,
    pub release_version: Option<String>,
    pub disk_size: Option<i32>,
    pub ssh_key: Option<String>,
    pub ssh_security_groups: Vec<String>,
    pub max_unavailable: Option<i32>,
    pub max_unavailable_percentage: Option<i32>,
    pub update_strategy: Option<String>,
    pub node_repair: Option<bool>,
    pub node_repair_limits: RepairLimits,
    pub warm_pool: Option<WarmPool>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scaling {
    pub min: i32,
    pub desired: i32,
    pub max: i32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Taint {
    key: Option<String>,
    value: Option<String>,
    effect: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodegroupStatus {
    /// `CREATING`, `ACTIVE`, `UPDATING` and so on.
    pub state: String,
    /// What AWS says is wrong with it.
    pub issues: Vec<String>,
    pub auto_scaling_group: Option<String>,
    /// Whether aws-auth mapped its role. This is recorded only for a deletion, which may unmap it.
    pub role_was_mapped: Option<bool>,
}

impl Nodegroup {
    pub fn named(name: &str) -> ObjectRef {
        Nodegroups.resource().named(None, name)
    }

    pub fn is_at(target: &ObjectRef) -> bool {
        target.resource == Nodegroups.resource()
    }

    pub fn target(&self) -> ObjectRef {
        Self::named(&self.name)
    }

    pub fn object(&self) -> Object {
        shape::object(&self.target(), &self.spec, &self.status, self.is_being_deleted())
    }

    pub fn is_being_deleted(&self) -> bool {
        self.status.state == "DELETING"
    }

    pub fn has_failed_to_go(&self) -> bool {
        self.status.state == "DELETE_FAILED"
    }

    pub fn replaces(&self) -> Option<&str> {
        self.spec.tags.get(REPLACES_TAG).map(String::as_str)
    }

    /// Describes the group's state, with the health issues that AWS reports.
    pub fn condition(&self) -> String {
        let state = format!("AWS reports it {}", self.status.state);
        self.status.issues.iter().fold(state, |text, issue| format!("{text}; {issue}"))
    }
}

impl From<&Object> for Nodegroup {
    fn from(object: &Object) -> Self {
        let (spec, status) = shape::parts(object);
        Self { name: object.name().to_owned(), spec, status }
    }
}

pub struct Nodegroups;

#[async_trait(?Send)]
impl AwsKind for Nodegroups {
    fn resource(&self) -> Resource {
        aws::resource("Nodegroup", "nodegroups")
    }

    async fn read(&self, aws: &Aws, target: &ObjectRef) -> Result<Option<Object>, AwsError> {
        let call = aws.eks.describe_nodegroup().cluster_name(&aws.cluster);
        let reply = call.nodegroup_name(&target.name).send().await;
        let group = reply.found("eks:DescribeNodegroup")?.and_then(|reply| reply.nodegroup);
        Ok(group.map(|group| described(&target.name, group).object()))
    }

    async fn write(
        &self,
        aws: &Aws,
        target: &ObjectRef,
        before: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<(), AwsError> {
        let cluster = &aws.cluster;
        let name = &target.name;
        match (before.map(Nodegroup::from), after.map(Nodegroup::from)) {
            (None, Some(group)) => {
                let created = create(aws, group).await;
                // The name may be taken by this run's own earlier call, whose reply was lost.
                if created.as_ref().err().is_none_or(|error| error.code == "ResourceInUseException")
                {
                    until_shown(aws, target, |live| live.is_some()).await;
                }
                return created;
            }
            (Some(before), Some(after)) => {
                resize(aws, name, before.spec.scaling, after.spec.scaling).await?
            }
            (_, None) => {
                let call = aws.eks.delete_nodegroup().cluster_name(cluster).nodegroup_name(name);
                call.send().await.for_action("eks:DeleteNodegroup")?;
            }
        }
        let state =
            |it: Option<&Object>| it.map(|it| (it["spec"]["scaling"].clone(), it.is_terminating()));
        until_shown(aws, target, |live| state(live) != state(before)).await;
        Ok(())
    }
}
