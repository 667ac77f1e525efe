//! The cluster as AWS has it: its authentication mode and its node groups.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use super::pods::PodGroups;
use super::reader::Reader;
use super::workloads::WorkloadSummary;
use crate::clients::aws::{self, Aws};
use crate::features::access::aws::{AuthMode, auth_mode};
use crate::features::nodes::aws::nodegroup::{Nodegroup, ON_DEMAND};
use crate::features::nodes::drain::why_not_on_spot;
use crate::features::nodes::{minor_version, successor_of_al2};
use crate::model::object::provenance::NODEGROUP_LABEL;
use crate::model::object::{Object, Resource};

const GROUPS: &str = "node groups";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AwsSummary {
    pub authentication_mode: Option<&'static str>,
    /// The managed groups that have on-demand nodes. `None` if that was not checked.
    pub on_demand_groups: Option<Vec<SpotCandidate>>,
    /// `None` if that was not checked.
    pub outdated_groups: Option<Vec<OutdatedGroup>>,
}

/// A node group that is on Amazon Linux 2, or behind the control plane.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OutdatedGroup {
    pub name: String,
    pub ami_type: String,
    pub version: String,
    /// The image to move to, if it is on Amazon Linux 2.
    pub new_ami_type: Option<&'static str>,
    /// The control plane's version, if it is behind that.
    pub new_version: Option<String>,
}

impl OutdatedGroup {
    fn of(Nodegroup { name, spec, .. }: &Nodegroup, control_plane: &str) -> Option<Self> {
        let (ami_type, version) = spec.ami_type.clone().zip(spec.version.clone())?;
        let new_ami_type = successor_of_al2(&ami_type);
        let is_behind = minor_version(&version)? < minor_version(control_plane)?;
        let new_version = is_behind.then(|| control_plane.to_owned());
        (new_ami_type.is_some() || is_behind).then(|| Self {
            name: name.clone(),
            ami_type,
            version,
            new_ami_type,
            new_version,
        })
    }
}

/// A node group that could move to Spot.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SpotCandidate {
    pub name: String,
    pub nodes: i32,
    pub instance_types: Vec<String>,
    /// Why each pinned workload could not move to Spot. `None` if that was not checked.
    pub pinned: Option<BTreeMap<String, String>>,
}

pub async fn read(
    reader: &Reader<'_>,
    workloads: &[WorkloadSummary],
    pod_groups: &PodGroups,
) -> Option<AwsSummary> {
    let aws = reader.view.aws()?;
    let mode = reader.attempt("the authentication mode", auth_mode(aws).await);
    let mut summary = AwsSummary {
        authentication_mode: mode.map(AuthMode::name),
        on_demand_groups: None,
        outdated_groups: None,
    };
    if let Some(groups) = groups(reader, aws).await {
        summary.outdated_groups = outdated(reader, aws, &groups).await;
        summary.on_demand_groups = Some(candidates(reader, groups, workloads, pod_groups).await);
    }
    Some(summary)
}

async fn groups(reader: &Reader<'_>, aws: &Aws) -> Option<Vec<Nodegroup>> {
    if reader.namespace.is_some() {
        reader.leave_out(GROUPS);
        return None;
    }
    let names = reader.attempt(GROUPS, aws.nodegroup_names().await)?;
    let described = aws::each(&names, async |name| aws.get(&Nodegroup::named(name)).await).await;
    let described = reader.attempt(GROUPS, described.into_iter().collect::<Result<Vec<_>, _>>())?;
    Some(described.iter().flatten().map(Nodegroup::from).collect())
}

async fn outdated(
    reader: &Reader<'_>,
    aws: &Aws,
    groups: &[Nodegroup],
) -> Option<Vec<OutdatedGroup>> {
    let control_plane = reader.attempt(GROUPS, aws.describe_cluster().await)?.version?;
    let is_replaced = |old: &Nodegroup| groups.iter().any(|new| new.replaces() == Some(&old.name));
    let present = groups.iter().filter(|group| !is_replaced(group));
    Some(present.filter_map(|group| OutdatedGroup::of(group, &control_plane)).collect())
}

async fn candidates(
    reader: &Reader<'_>,
    mut groups: Vec<Nodegroup>,
    workloads: &[WorkloadSummary],
    pod_groups: &PodGroups,
) -> Vec<SpotCandidate> {
    groups.retain(|group| group.spec.capacity_type == ON_DEMAND && group.spec.scaling.desired > 0);
    let mut pins = if groups.is_empty() || pod_groups.are_unknown {
        None
    } else {
        pins(reader, workloads, pod_groups).await
    };
    let candidate = |Nodegroup { name, spec, .. }| SpotCandidate {
        pinned: pins.as_mut().map(|pins| pins.remove(&name).unwrap_or_default()),
        name,
        nodes: spec.scaling.desired,
        instance_types: spec.instance_types,
    };
    groups.into_iter().map(candidate).collect()
}

/// Finds why pods could not move to Spot, by node group and then by workload.
async fn pins(
    reader: &Reader<'_>,
    workloads: &[WorkloadSummary],
    pod_groups: &PodGroups,
) -> Option<HashMap<String, BTreeMap<String, String>>> {
    let summarise = |node: Object| Some((node.name().to_owned(), node.without_ownership()));
    let query = reader.query(&Resource::nodes()).metadata_only();
    let nodes: HashMap<_, _> =
        reader.keep("what pins pods", query, summarise).await?.into_iter().collect();
    let named: HashSet<_> =
        workloads.iter().filter(|it| it.names_its_node).map(|it| it.target.to_string()).collect();
    let mut pins = HashMap::<_, BTreeMap<_, _>>::new();
    for (workload, pod_group) in pod_groups.all() {
        let hosts = pod_group.pods.iter().filter_map(|pod| nodes.get(&pod.node));
        let one_of_each: HashMap<_, _> =
            hosts.filter_map(|node| Some((node.label(NODEGROUP_LABEL)?, node))).collect();
        for (group, node) in one_of_each {
            let by_name = || named.contains(workload).then(|| "it has a nodeName".to_owned());
            if let Some(why) = by_name().or_else(|| {
                reader.attempt("what pins pods", why_not_on_spot(&pod_group.sample, node))?
            }) {
                pins.entry(group.to_owned()).or_default().insert(workload.to_owned(), why);
            }
        }
    }
    Some(pins)
}
