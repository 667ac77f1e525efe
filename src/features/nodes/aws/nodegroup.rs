//! EKS managed node groups. Once a group exists, only its size is ever written.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use aws_sdk_eks::types as sdk;
use serde::{Deserialize, Serialize};

use super::shape::{self, Template};
use crate::clients::aws::{self, Aws, AwsError, AwsKind, IamContext};
use crate::model::object::{Object, ObjectRef, Resource};

/// The tag that names the group which a Spot group was made to replace.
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
        match (before, after.map(Nodegroup::from)) {
            (None, Some(group)) => create(aws, group).await,
            (Some(_), Some(group)) => {
                let call = aws.eks.update_nodegroup_config().cluster_name(cluster);
                let call = call.nodegroup_name(name).scaling_config(group.spec.scaling.into());
                call.send().await.for_action("eks:UpdateNodegroupConfig").map(drop)
            }
            (_, None) => {
                let call = aws.eks.delete_nodegroup().cluster_name(cluster).nodegroup_name(name);
                call.send().await.for_action("eks:DeleteNodegroup").map(drop)
            }
        }
    }
}

impl From<Scaling> for sdk::NodegroupScalingConfig {
    fn from(Scaling { min, desired, max }: Scaling) -> Self {
        Self::builder().min_size(min).desired_size(desired).max_size(max).build()
    }
}

fn word(value: Option<impl AsRef<str>>) -> Option<String> {
    value.map(|value| value.as_ref().to_owned())
}

fn described(name: &str, group: sdk::Nodegroup) -> Nodegroup {
    let issue = |issue: &sdk::Issue| {
        let code = word(issue.code()).unwrap_or_default();
        format!("{code}: {}", issue.message().unwrap_or_default())
    };
    let generated = group.resources().and_then(|it| it.auto_scaling_groups().first()?.name());
    let status = NodegroupStatus {
        state: word(group.status()).unwrap_or_default(),
        issues: group.health().iter().flat_map(|health| health.issues()).map(issue).collect(),
        auto_scaling_group: word(generated),
        role_was_mapped: None,
    };
    let scaling = group.scaling_config().map(|scaling| Scaling {
        min: scaling.min_size.unwrap_or_default(),
        desired: scaling.desired_size.unwrap_or_default(),
        max: scaling.max_size.unwrap_or_default(),
    });
    let taint = |it: sdk::Taint| Taint { key: it.key, value: it.value, effect: word(it.effect) };
    let ssh = group.remote_access.as_ref();
    let updates = group.update_config.as_ref();
    let spec = NodegroupSpec {
        capacity_type: word(group.capacity_type).unwrap_or_default(),
        instance_types: group.instance_types.unwrap_or_default(),
        scaling: scaling.unwrap_or_default(),
        node_role: group.node_role.unwrap_or_default(),
        subnets: group.subnets.unwrap_or_default(),
        labels: group.labels.into_iter().flatten().collect(),
        taints: group.taints.into_iter().flatten().map(taint).collect(),
        tags: group.tags.into_iter().flatten().collect(),
        launch_template: group
            .launch_template
            .map(|it| Template { id: it.id, version: it.version }),
        ami_type: word(group.ami_type),
        version: group.version,
        release_version: group.release_version,
        disk_size: group.disk_size,
        ssh_key: ssh.and_then(|ssh| ssh.ec2_ssh_key.clone()),
        ssh_security_groups: ssh
            .map(|ssh| ssh.source_security_groups().to_vec())
            .unwrap_or_default(),
        max_unavailable: updates.and_then(|updates| updates.max_unavailable),
        max_unavailable_percentage: updates.and_then(|updates| updates.max_unavailable_percentage),
        update_strategy: word(updates.and_then(|updates| updates.update_strategy())),
        node_repair: group.node_repair_config.and_then(|repair| repair.enabled),
    };
    Nodegroup { name: name.to_owned(), spec, status }
}

async fn create(aws: &Aws, Nodegroup { name, spec, .. }: Nodegroup) -> Result<(), AwsError> {
    let taint = |Taint { key, value, effect }| {
        let effect = effect.as_deref().map(Into::into);
        sdk::Taint::builder().set_key(key).set_value(value).set_effect(effect).build()
    };
    let template = spec.launch_template.map(|Template { id, version }| {
        sdk::LaunchTemplateSpecification::builder().set_id(id).set_version(version).build()
    });
    let ssh = spec.ssh_key.map(|key| {
        let groups = Some(spec.ssh_security_groups).filter(|groups| !groups.is_empty());
        sdk::RemoteAccessConfig::builder()
            .ec2_ssh_key(key)
            .set_source_security_groups(groups)
            .build()
    });
    let updates = spec.max_unavailable.or(spec.max_unavailable_percentage).map(|_| {
        sdk::NodegroupUpdateConfig::builder()
            .set_max_unavailable(spec.max_unavailable)
            .set_max_unavailable_percentage(spec.max_unavailable_percentage)
            .set_update_strategy(spec.update_strategy.as_deref().map(Into::into))
            .build()
    });
    let repair = spec.node_repair.map(|on| sdk::NodeRepairConfig::builder().enabled(on).build());
    let call = (aws.eks.create_nodegroup().cluster_name(&aws.cluster).nodegroup_name(name))
        .capacity_type(spec.capacity_type.as_str().into())
        .set_instance_types(Some(spec.instance_types))
        .scaling_config(spec.scaling.into())
        .node_role(spec.node_role)
        .set_subnets(Some(spec.subnets))
        .set_labels(Some(HashMap::from_iter(spec.labels)))
        .set_taints(Some(spec.taints.into_iter().map(taint).collect()))
        .set_tags(Some(HashMap::from_iter(spec.tags)))
        .set_launch_template(template)
        .set_ami_type(spec.ami_type.as_deref().map(Into::into))
        .set_version(spec.version)
        .set_release_version(spec.release_version)
        .set_disk_size(spec.disk_size)
        .set_remote_access(ssh)
        .set_update_config(updates)
        .set_node_repair_config(repair);
    call.send().await.for_action("eks:CreateNodegroup").map(drop)
}
