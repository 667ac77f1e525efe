//! Whether the evicted pods have somewhere to go. The largest are placed first, each where there
//! is most room; the real scheduler may pack them better or worse.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec,
};

use super::placement::{Node, PodOnNode, why_excluded};
use super::pods::{self, Pod, node_of};
use super::requests::ResourceAmounts;
use super::workload::{Workload, Workloads};
use super::{Drain, ExpectedNode, is_cordoned};
use crate::clients::k8s::Query;
use crate::engine::View;
use crate::error::Result;
use crate::features::nodes::codes::{DRAIN_FITS_NOWHERE, DRAIN_NO_ROOM};
use crate::model::finding::{Code, Finding};
use crate::model::object::health::is_ready;
use crate::model::object::{Object, Resource};
use crate::support::text::some_of;

struct FreeCapacity<'a> {
    node: &'a Node,
    free: ResourceAmounts,
}

impl<'a> FreeCapacity<'a> {
    fn new<'p>(node: &'a Node, pods: impl Iterator<Item = &'p Object>) -> Result<Self> {
        let mut free = node.allocatable.clone();
        for pod in pods {
            free.take(&ResourceAmounts::requested_by(&pod.spec()?));
        }
        Ok(Self { node, free })
    }
}

pub async fn check(
    drain: &Drain<'_>,
    drained: &[Object],
    leaving: &[&Pod],
    workloads: &Workloads,
) -> Result<Vec<Finding>> {
    let mut moving: Vec<_> = (leaving.iter().filter(|pod| pod.controller_reference().is_some()))
        .map(|pod| (*pod, ResourceAmounts::requested_by(&pod.spec)))
        .collect();
    if moving.is_empty() {
        return Ok(Vec::new());
    }
    moving.sort_by_key(|(_, wanted)| Reverse(wanted.size()));

    let drained: HashSet<_> = drained.iter().map(Object::name).collect();
    let mut nodes = drain.view.list(&Query::new(&Resource::nodes(), None)).await?;
    nodes.retain(|node| !drained.contains(node.name()));
    let everything = drain.view.list(&Query::new(&Resource::pods(), None)).await?;
    let mut by_node: HashMap<&str, Vec<&Object>> = HashMap::new();
    for pod in everything.iter().filter(|pod| !pods::has_finished(pod) && !pod.is_terminating()) {
        by_node.entry(node_of(pod)).or_default().push(pod);
    }
    let pods_on = |node: &str| by_node.get(node).into_iter().flatten().copied();
    let mut placed: Vec<PodOnNode<'_>> =
        nodes.iter().flat_map(|node| pods_on(node.name()).map(move |pod| (pod, node))).collect();
    let present = schedulable(&nodes)?;
    let expected =
        drain.expected.iter().map(|it| Node::new(it.node.clone())).collect::<Result<Vec<_>>>()?;
    let mut rooms = Vec::new();
    for node in &present {
        rooms.push(FreeCapacity::new(node, pods_on(node.object.name()))?);
    }
    for (node, ExpectedNode { like, .. }) in expected.iter().zip(&drain.expected) {
        rooms.push(FreeCapacity::new(
            node,
            pods_on(like).filter(|pod| pods::belongs_to_its_node(pod)),
        )?);
    }
    let mut findings = Vec::new();
    for (pod, wanted) in moving {
        let volumes = volumes_of(drain.view, pod).await?;
        let is_pinned = workloads.of(pod).is_some_and(Workload::is_pinned);
        let why_excluded = |node: &Node| {
            if is_pinned {
                Some(format!("its nodeName is {}", node_of(pod)))
            } else {
                why_excluded(pod, &volumes, node, &placed)
            }
        };
        match choose(&mut rooms, &wanted, why_excluded) {
            Ok(node) => placed.push((pod, node)),
            Err((code, cause, remedy)) => {
                findings.push(Finding::new(code, workloads.name_of(pod), cause, remedy));
            }
        }
    }
    Ok(findings)
}

/// Finds the workloads with a pod that can only run on its current node. A node that is replaced
/// only after it is empty gives such a pod nowhere to go.
pub async fn stranded(view: &View, nodes: &[Object]) -> Result<Vec<Finding>> {
    let mut moving = pods::on(view, nodes).await?;
    moving.retain(|pod| {
        !pod.is_terminating()
            && pod.controller_reference().is_some()
            && !pods::tolerates_cordon(pod)
    });
    let workloads = Workloads::for_pods(view, moving.iter().map(|pod| &pod.object)).await?;
    let open = schedulable(&view.list(&Query::new(&Resource::nodes(), None)).await?)?;
    let mut findings = Vec::new();
    for pod in &moving {
        let home = node_of(pod);
        let volumes = volumes_of(view, pod).await?;
        let suits = |node: &Node| {
            node.object.name() != home && why_excluded(pod, &volumes, node, &[]).is_none()
        };
        if !open.iter().any(suits) {
            let cause = format!("only {home} suits its pod, and that is replaced once it is empty");
            let remedy = "add a second node that suits it, such as one in its volume's zone";
            let name = workloads.name_of(pod);
            findings.push(Finding::new(DRAIN_FITS_NOWHERE, name, cause, remedy));
        }
    }
    Ok(findings)
}

fn schedulable(nodes: &[Object]) -> Result<Vec<Node>> {
    nodes
        .iter()
        .filter(|node| is_ready(node) && !is_cordoned(node))
        .cloned()
        .map(Node::new)
        .collect()
}

/// Takes `wanted` from the suitable node with the most room, or says why no node will do.
fn choose<'a>(
    rooms: &mut [FreeCapacity<'a>],
    wanted: &ResourceAmounts,
    why_excluded: impl Fn(&Node) -> Option<String>,
) -> Result<&'a Object, (Code, String, &'static str)> {
    let mut reasons = BTreeSet::new();
    let mut shortages = BTreeSet::new();
    rooms.sort_by_key(|room| Reverse(room.free.size()));
    for room in rooms {
        if let Some(reason) = why_excluded(room.node) {
            reasons.insert(reason);
        } else if let Some(resource) = room.free.short_of(wanted) {
            shortages.insert(resource);
        } else {
            room.free.take(wanted);
            return Ok(&room.node.object);
        }
    }
    if !shortages.is_empty() {
        let cause =
            format!("the nodes that suit its pods would run out of {}", some_of(shortages, 3));
        return Err((DRAIN_NO_ROOM, cause, "add capacity, or accept this if an autoscaler will"));
    }
    let cause = if reasons.is_empty() {
        "no ready node would be left for its pods".to_owned()
    } else {
        format!("no remaining node suits its pods: {}", some_of(reasons, 3))
    };
    Err((DRAIN_FITS_NOWHERE, cause, "add a node that suits it, or loosen what rules them out"))
}

/// Returns the PersistentVolumes that the pod's replacement will have to attach.
async fn volumes_of(view: &View, pod: &Pod) -> Result<Vec<PersistentVolume>> {
    let claims = Resource::of::<PersistentVolumeClaim>();
    let volumes = Resource::of::<PersistentVolume>();
    let mut bound = Vec::new();
    for source in pod.volumes().filter_map(|volume| volume.persistent_volume_claim.as_ref()) {
        if let Some(claim) = view.get(&claims.named(pod.namespace(), &source.claim_name)).await?
            && let Some(name) = claim.spec::<PersistentVolumeClaimSpec>()?.volume_name
            && let Some(volume) = view.get(&volumes.named(None, &name)).await?
        {
            bound.push(volume.typed()?);
        }
    }
    Ok(bound)
}
