//! The sizes and architectures of instance types, as EC2 has them.

use serde::Deserialize;

use crate::clients::aws::{Aws, AwsError, Items};

#[derive(Clone, Debug, Default)]
pub struct InstanceType {
    pub name: String,
    pub cpus: i64,
    pub memory_mib: i64,
    pub nvidia_gpus: i64,
    /// `amd64` or `arm64`, as nodes are labelled.
    pub architecture: &'static str,
    /// How many pods get an address from the VPC CNI, unless it hands out prefixes.
    pub addresses: i64,
    pub is_sold_as_spot: bool,
}

/// Returns Kubernetes' name for an architecture, from EC2's or from the name of an AMI type.
pub fn architecture(name: &str) -> &'static str {
    if name.contains("arm64") || name.contains("ARM_64") { "arm64" } else { "amd64" }
}

/// Describes these types. The error `InvalidInstanceType` names those that the region lacks.
pub async fn describe(aws: &Aws, names: &[String]) -> Result<Vec<InstanceType>, AwsError> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let keys: Vec<_> = (1..=names.len()).map(|at| format!("InstanceType.{at}")).collect();
    let fields: Vec<_> = keys.iter().zip(names).map(|(key, name)| (&**key, &**name)).collect();
    let reply: Reply = aws.ec2("ec2:DescribeInstanceTypes", &fields).await?;
    let mut types: Vec<_> =
        reply.instance_type_set.item.into_iter().map(InstanceType::from).collect();
    types.sort_by_key(|it| names.iter().position(|name| *name == it.name));
    Ok(types)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    instance_type_set: Items<Described>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Described {
    instance_type: String,
    supported_usage_classes: Items<String>,
    processor_info: Processor,
    v_cpu_info: Cpus,
    memory_info: Memory,
    network_info: Network,
    gpu_info: Option<Gpus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Processor {
    supported_architectures: Items<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cpus {
    default_v_cpus: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Memory {
    size_in_mi_b: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Network {
    maximum_network_interfaces: i64,
    ipv4_addresses_per_interface: i64,
}

#[derive(Deserialize)]
struct Gpus {
    gpus: Items<Gpu>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpu {
    manufacturer: String,
    count: i64,
}

impl From<Described> for InstanceType {
    fn from(it: Described) -> Self {
        let gpus = it.gpu_info.into_iter().flat_map(|info| info.gpus.item);
        let network = it.network_info;
        Self {
            name: it.instance_type,
            cpus: it.v_cpu_info.default_v_cpus,
            memory_mib: it.memory_info.size_in_mi_b,
            nvidia_gpus: gpus.filter(|gpu| gpu.manufacturer == "NVIDIA").map(|gpu| gpu.count).sum(),
            architecture: architecture(&it.processor_info.supported_architectures.item.concat()),
            // Each interface keeps one address, and two pods use the node's own.
            addresses: network.maximum_network_interfaces
                * (network.ipv4_addresses_per_interface - 1)
                + 2,
            is_sold_as_spot: it.supported_usage_classes.item.iter().any(|class| class == "spot"),
        }
    }
}
