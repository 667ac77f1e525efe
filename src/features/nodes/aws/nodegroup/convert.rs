//! Converts between a group and the SDK's reply and request.

use std::collections::HashMap;

use aws_sdk_eks::types as sdk;

use super::upkeep::WarmPool;
use super::{Nodegroup, NodegroupSpec, NodegroupStatus, Scaling, Taint};
use crate::clients::aws::{Aws, AwsError, IamContext};
use crate::features::nodes::aws::shape::Template;

impl From<Scaling> for sdk::NodegroupScalingConfig {
    fn from(Scaling { min, desired, max }: Scaling) -> Self {
        Self::builder().min_size(min).desired_size(desired).max_size(max).build()
    }
}

pub fn word(value: Option<impl AsRef<str>>) -> Option<String> {
    value.map(|value| value.as_ref().to_owned())
}

pub fn described(name: &str, group: sdk::Nodegroup) -> Nodegroup {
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
        node_repair: group.node_repair_config.as_ref().and_then(|repair| repair.enabled),
        node_repair_limits: group.node_repair_config.map(Into::into).unwrap_or_default(),
        warm_pool: group.warm_pool_config.and_then(WarmPool::of),
    };
    Nodegroup { name: name.to_owned(), spec, status }
}

pub async fn create(aws: &Aws, Nodegroup { name, spec, .. }: Nodegroup) -> Result<(), AwsError> {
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
    let repair = spec.node_repair.map(|on| spec.node_repair_limits.config(on));
    let call = (aws.eks.create_nodegroup().cluster_name(&aws.cluster).nodegroup_name(name))
        .capacity_type(spec.capacity_type.as_str().into())
        .set_instance_types(Some(spec.instance_types).filter(|types| !types.is_empty()))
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
        .set_node_repair_config(repair)
        .set_warm_pool_config(spec.warm_pool.map(WarmPool::config));
    call.send().await.for_action("eks:CreateNodegroup").map(drop)
}
