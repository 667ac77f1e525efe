//! Whether the evicted pods have somewhere to go. The largest are placed first, each where there
//! is most room; the real scheduler may pack them better or worse.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::placement::{Placed, objection};
use super::pods::{self, node_of};
use super::requests::Amounts;
use super::workload::{Workload, Workloads};
use super::{Drain, StandIn, is_cordoned};
use crate::error::Result;
use crate::finding::{Code, Finding};
use crate::k8s::Query;
use crate::object::health::is_ready;
use crate::object::{Object, Resource, items};
use crate::text::some_of;
use crate::view::View;

struct Room<'a> {
    node: &'a Object,
    free: Amounts,
}

impl<'a> Room<'a> {
    fn new<'p>(node: &'a Object, tenants: impl Iterator<Item = &'p Object>) -> Self {
        let mut free = Amounts::read(&node["status"]["allocatable"]);
        tenants.for_each(|pod| free.take(&Amounts::requested_by(pod)));
        Self { node, free }
    }
}

pub async fn check(
    drain: &Drain<'_>,
    drained: &[Object],
    leaving: &[&Object],
    workloads: &Workloads,
) -> Result<Vec<Finding>> {
    let mut moving: Vec<_> = (leaving.iter().filter(|pod| pods::controller_of(pod).is_some()))
        .map(|pod| (*pod, Amounts::requested_by(pod)))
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
    let tenants = |node: &str| by_node.get(node).into_iter().flatten().copied();
    let mut placed: Vec<Placed<'_>> =
        nodes.iter().flat_map(|node| tenants(node.name()).map(move |pod| (pod, node))).collect();
    let present = nodes.iter().filter(|node| is_ready(node) && !is_cordoned(node));
    let coming = drain.coming.iter().map(|StandIn { node, like }| {
        Room::new(node, tenants(like).filter(|pod| pods::belongs_to_its_node(pod)))
    });
    let mut rooms: Vec<_> =
        present.map(|node| Room::new(node, tenants(node.name()))).chain(coming).collect();

    let mut findings = Vec::new();
    for (pod, wanted) in moving {
        let volumes = volumes_of(drain.view, pod).await?;
        let is_pinned = workloads.of(pod).is_some_and(Workload::is_pinned);
        let objection = |node: &Object| match is_pinned {
            true => Some(format!("its nodeName is {}", node_of(pod))),
            false => objection(pod, &volumes, node, &placed),
        };
        match choose(&mut rooms, &wanted, objection) {
            Ok(node) => placed.push((pod, node)),
            Err((code, cause, remedy)) => {
                findings.push(Finding::new(code, workloads.name_of(pod), cause, remedy));
            }
        }
    }
    Ok(findings)
}

/// The workloads with a pod that only its present node suits. Where a node is replaced only after
/// it is empty, its successor is no help to them.
pub async fn stranded(view: &View, nodes: &[Object]) -> Result<Vec<Finding>> {
    let mut moving = pods::on(view, nodes).await?;
    moving.retain(|pod| {
        !pod.is_terminating() && pods::controller_of(pod).is_some() && !pods::tolerates_cordon(pod)
    });
    let workloads = Workloads::behind(view, moving.iter()).await?;
    let mut open = view.list(&Query::new(&Resource::nodes(), None)).await?;
    open.retain(|node| is_ready(node) && !is_cordoned(node));
    let mut findings = Vec::new();
    for pod in &moving {
        let (home, volumes) = (node_of(pod), volumes_of(view, pod).await?);
        let suits =
            |node: &Object| node.name() != home && objection(pod, &volumes, node, &[]).is_none();
        if !open.iter().any(suits) {
            let cause = format!("only {home} suits its pod, and that is replaced once it is empty");
            let remedy = "add a second node that suits it, such as one in its volume's zone";
            let name = workloads.name_of(pod);
            findings.push(Finding::new(Code::DrainFitsNowhere, name, cause, remedy));
        }
    }
    Ok(findings)
}

/// Takes `wanted` from the best of the rooms, or says why none will do.
fn choose<'a>(
    rooms: &mut [Room<'a>],
    wanted: &Amounts,
    objection: impl Fn(&Object) -> Option<String>,
) -> Result<&'a Object, (Code, String, &'static str)> {
    let (mut objections, mut shortages) = (BTreeSet::new(), BTreeSet::new());
    rooms.sort_by_key(|room| Reverse(room.free.size()));
    for room in rooms {
        if let Some(objection) = objection(room.node) {
            objections.insert(objection);
        } else if let Some(resource) = room.free.short_of(wanted) {
            shortages.insert(resource);
        } else {
            room.free.take(wanted);
            return Ok(room.node);
        }
    }
    if !shortages.is_empty() {
        let cause =
            format!("the nodes that suit its pods would run out of {}", some_of(shortages, 3));
        return Err((
            Code::DrainNoRoom,
            cause,
            "add capacity, or accept this if an autoscaler will",
        ));
    }
    let cause = match objections.is_empty() {
        true => "no ready node would be left for its pods".to_owned(),
        false => format!("no remaining node suits its pods: {}", some_of(objections, 3)),
    };
    Err((Code::DrainFitsNowhere, cause, "add a node that suits it, or loosen what rules them out"))
}

/// The PersistentVolumes that the pod's replacement will have to reach.
async fn volumes_of(view: &View, pod: &Object) -> Result<Vec<Object>> {
    let claims = Resource::v1("", "PersistentVolumeClaim", true);
    let volumes = Resource::v1("", "PersistentVolume", false);
    let mut bound = Vec::new();
    for volume in items(&pod["spec"]["volumes"]) {
        if let Some(name) = volume["persistentVolumeClaim"]["claimName"].as_str()
            && let Some(claim) = view.get(&claims.named(pod.namespace(), name)).await?
            && let Some(name) = claim["spec"]["volumeName"].as_str()
        {
            bound.extend(view.get(&volumes.named(None, name)).await?);
        }
    }
    Ok(bound)
}
