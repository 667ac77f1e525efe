//! Whether the evicted pods have somewhere to go. The largest are placed first, each where there
//! is most room; the real scheduler may pack them better or worse.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec, PodSpec,
};

use super::neighbours::{Neighbours, Place};
use super::placement::{Node, why_excluded};
use super::pods::{self, Pod, node_of};
use super::ports::HostPorts;
use super::requests::ResourceAmounts;
use super::spread::Spread;
use super::workload::{Workload, Workloads};
use super::{ExpectedNode, is_cordoned};
use crate::clients::k8s::Query;
use crate::engine::View;
use crate::error::Result;
use crate::features::nodes::codes::{DRAIN_FITS_NOWHERE, DRAIN_NO_ROOM};
use crate::model::finding::Finding;
use crate::model::object::health::is_ready;
use crate::model::object::{Object, ObjectRef, Resource};
use crate::support::text::some_of;

struct FreeCapacity<'a> {
    node: &'a Node,
    free: ResourceAmounts,
    taken_ports: HostPorts,
}

impl<'a> FreeCapacity<'a> {
    fn new<'p>(node: &'a Node, pods: impl Iterator<Item = &'p Object>) -> Result<Self> {
        let free = node.allocatable.clone();
        let mut room = Self { node, free, taken_ports: HostPorts::default() };
        for pod in pods {
            room.take(&Needs::of(&pod.spec()?));
        }
        Ok(room)
    }

    fn take(&mut self, needs: &Needs) {
        self.free.take(&needs.amounts);
        self.taken_ports.add(&needs.ports);
    }
}

struct Needs {
    amounts: ResourceAmounts,
    ports: HostPorts,
}

impl Needs {
    fn of(spec: &PodSpec) -> Self {
        Self { amounts: ResourceAmounts::requested_by(spec), ports: HostPorts::of(spec) }
    }
}

/// Places the `leaving` pods on the open nodes other than `drained`, and on the `expected` ones.
pub async fn check(
    view: &View,
    drained: &[Object],
    expected: &[ExpectedNode],
    leaving: &[&Pod],
    workloads: &Workloads,
) -> Result<Vec<Finding>> {
    let mut moving: Vec<_> = (leaving.iter().filter(|pod| pod.controller_reference().is_some()))
        .map(|pod| (*pod, Needs::of(&pod.spec)))
        .collect();
    if moving.is_empty() {
        return Ok(Vec::new());
    }
    moving.sort_by_key(|(_, needs)| Reverse(needs.amounts.size()));

    let drained: HashSet<_> = drained.iter().map(Object::name).collect();
    let present = nodes(view, &drained).await?;
    let coming =
        expected.iter().map(|it| Node::new(it.node.clone())).collect::<Result<Vec<_>>>()?;
    let all_nodes: Vec<_> = present.iter().chain(&coming).collect();
    let everything = view.list(&Query::new(&Resource::pods(), None)).await?;
    let mut by_node: HashMap<&str, Vec<&Object>> = HashMap::new();
    for pod in everything.iter().filter(|pod| !pods::has_finished(pod) && !pod.is_terminating()) {
        by_node.entry(node_of(pod)).or_default().push(pod);
    }
    let pods_on = |node: &str| by_node.get(node).into_iter().flatten().copied();
    let mut rooms = Vec::new();
    for node in present.iter().filter(|node| !node.is_closed) {
        rooms.push(FreeCapacity::new(node, pods_on(node.object.name()))?);
    }
    for (node, ExpectedNode { like, .. }) in coming.iter().zip(expected) {
        let daemons = pods_on(like).filter(|pod| pods::belongs_to_its_node(pod));
        rooms.push(FreeCapacity::new(node, daemons)?);
    }
    let homes: HashMap<_, _> = present.iter().map(|it| (it.object.name(), &it.object)).collect();
    // Pods move one at a time, so the later ones still count where they are.
    let waiting = moving.iter().map(|(pod, _)| {
        (&pod.object, homes.get(node_of(pod)).map_or(Place::Nowhere, |home| Place::Waiting(home)))
    });
    let staying = (present.iter().map(|node| &node.object))
        .filter(|node| !drained.contains(node.name()))
        .flat_map(|node| pods_on(node.name()).map(move |pod| (pod, Place::Settled(node))));
    let mut placed = Neighbours::new(waiting.chain(staying));
    let view = &view.looking_once();
    read_volumes(view, leaving).await;
    let mut findings = Vec::new();
    for (at, (pod, needs)) in moving.iter().enumerate() {
        let volumes = volumes_of(view, pod).await?;
        // A pod that surges stays where it is until its successor is ready.
        let surges = workloads.of(pod).is_some_and(|workload| workload.will_surge);
        let home = homes.get(node_of(pod)).filter(|_| surges);
        placed.put(at, home.map_or(Place::Nowhere, |home| Place::Settled(home)));
        let spread = Spread::of(pod, &all_nodes, &placed);
        let is_pinned = workloads.of(pod).is_some_and(Workload::is_pinned);
        let why_excluded = |node: &Node| {
            if is_pinned {
                return Some(format!("its nodeName is {}", node_of(pod)));
            }
            why_excluded(pod, &volumes, node, &placed)
                .or_else(|| spread.iter().find_map(|it| it.why_excluded(&node.object)))
        };
        let chosen = choose(&mut rooms, needs, why_excluded);
        placed.put(at, chosen.as_ref().map_or(Place::Nowhere, |node| Place::Settled(node)));
        findings.extend(chosen.err().map(|misfit| misfit.finding(workloads.name_of(pod))));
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
    let workloads = Workloads::for_pods(view, moving.iter().map(|pod| &pod.object), false).await?;
    let mut open = self::nodes(view, &HashSet::new()).await?;
    open.retain(|node| !node.is_closed);
    let nobody = Neighbours::new([]);
    let mut findings = Vec::new();
    for pod in &moving {
        let home = node_of(pod);
        let volumes = volumes_of(view, pod).await?;
        let suits = |node: &Node| {
            node.object.name() != home && why_excluded(pod, &volumes, node, &nobody).is_none()
        };
        if !open.iter().any(suits) {
            let cause = format!("only {home} suits its pod, and that is replaced once it is empty");
            let remedy = "add a second node that suits it, such as one in its volume's zone";
            let name = workloads.name_of(pod);
            findings
                .push(Finding::new(DRAIN_FITS_NOWHERE, name, cause, remedy).in_group("own-node"));
        }
    }
    Ok(findings)
}

/// Lists the cluster's nodes. Those that are `drained` count as closed already.
async fn nodes(view: &View, drained: &HashSet<&str>) -> Result<Vec<Node>> {
    let read = |object: Object| {
        let is_closed =
            !is_ready(&object) || is_cordoned(&object) || drained.contains(object.name());
        let mut node = Node::new(object)?;
        node.is_closed = is_closed;
        Ok(node)
    };
    view.list(&Query::new(&Resource::nodes(), None)).await?.into_iter().map(read).collect()
}

/// Why no node will do: what the suitable ones lack, and what rules out the others.
#[derive(Default)]
struct Misfit {
    shortages: BTreeSet<String>,
    reasons: BTreeSet<String>,
}

impl Misfit {
    fn finding(self, workload: String) -> Finding {
        let Self { shortages, reasons } = self;
        if !shortages.is_empty() {
            let cause =
                format!("the nodes that suit its pods would run out of {}", some_of(shortages, 3));
            let remedy = "add capacity, or accept this if an autoscaler will";
            return Finding::new(DRAIN_NO_ROOM, workload, cause, remedy).in_group("requests");
        }
        let cause = if reasons.is_empty() {
            "no ready node would be left for its pods".to_owned()
        } else {
            format!("no remaining node suits its pods: {}", some_of(reasons, 3))
        };
        let remedy = "add a node that suits it, or loosen what rules them out";
        Finding::new(DRAIN_FITS_NOWHERE, workload, cause, remedy).in_group("constraints")
    }
}

/// Takes what a pod needs from the suitable node with the most room.
fn choose<'a>(
    rooms: &mut [FreeCapacity<'a>],
    needs: &Needs,
    why_excluded: impl Fn(&Node) -> Option<String>,
) -> Result<&'a Object, Misfit> {
    let mut misfit = Misfit::default();
    rooms.sort_by_key(|room| Reverse(room.free.size()));
    for room in rooms {
        let clash = || room.taken_ports.clash(&needs.ports);
        let clash = || clash().map(|port| format!("its host port {port} is taken"));
        if let Some(reason) = why_excluded(room.node).or_else(clash) {
            misfit.reasons.insert(reason);
        } else if let Some(resource) = room.free.short_of(&needs.amounts) {
            misfit.shortages.insert(resource.to_owned());
        } else {
            room.take(needs);
            return Ok(&room.node.object);
        }
    }
    Err(misfit)
}

fn claims_of(pod: &Pod) -> impl Iterator<Item = ObjectRef> {
    let sources = pod.volumes().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    sources.map(|it| Resource::of::<PersistentVolumeClaim>().named(pod.namespace(), &it.claim_name))
}

fn volume_of(claim: &Object) -> Result<Option<ObjectRef>> {
    let name = claim.spec::<PersistentVolumeClaimSpec>()?.volume_name;
    Ok(name.map(|name| Resource::of::<PersistentVolume>().named(None, &name)))
}

/// Reads the claims and volumes of all pods together, so that the view's look has them.
async fn read_volumes(view: &View, pods: &[&Pod]) {
    let claims = Vec::from_iter(pods.iter().flat_map(|pod| claims_of(pod)));
    let claims = view.get_all(&claims).await.into_iter().flatten().flatten();
    view.get_all(&Vec::from_iter(claims.filter_map(|claim| volume_of(&claim).ok()?))).await;
}

/// Returns the PersistentVolumes that the pod's replacement will have to attach.
async fn volumes_of(view: &View, pod: &Pod) -> Result<Vec<PersistentVolume>> {
    let mut bound = Vec::new();
    for claim in claims_of(pod) {
        if let Some(claim) = view.get(&claim).await?
            && let Some(volume) = volume_of(&claim)?
            && let Some(volume) = view.get(&volume).await?
        {
            bound.push(volume.typed()?);
        }
    }
    Ok(bound)
}
