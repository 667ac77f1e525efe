//! A managed node group together with its nodes.

use super::StandIn;
use super::placement::objection;
use super::roll::{instance_of, scaling_group};
use crate::aws::nodegroup::{Nodegroup, Scaling};
use crate::change::Change;
use crate::decision::Hold;
use crate::error::Result;
use crate::k8s::Query;
use crate::object::health::is_ready;
use crate::object::{Object, Resource, Selector};
use crate::view::View;

pub const NODEGROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";
const CAPACITY_LABEL: &str = "eks.amazonaws.com/capacityType";

/// Why a pod could not run on a node that is like its own, but in a Spot group of another name.
pub fn objection_to_spot(pod: &Object, node: &Object) -> Option<String> {
    let labels = [(NODEGROUP_LABEL, ""), (CAPACITY_LABEL, "SPOT")];
    let twin = StandIn::like(std::slice::from_ref(node), 1, &[], &labels).pop()?;
    objection(pod, &[], &twin.node, &[])
}

pub struct Pool {
    pub group: Nodegroup,
    pub nodes: Vec<Object>,
    /// A node stays Ready for a while after AWS has begun to terminate it. Those do not count.
    ready: usize,
}

impl Pool {
    pub async fn named(view: &View, name: &str) -> Result<Option<Self>> {
        let Some(group) = view.get(&Nodegroup::named(name)).await? else { return Ok(None) };
        let group = Nodegroup::from(&group);
        let generated = match &group.status.auto_scaling_group {
            Some(name) => scaling_group(view, name).await?,
            None => None,
        };
        let members = Selector::equals([(NODEGROUP_LABEL, name)]);
        let nodes = view.list(&Query::new(&Resource::nodes(), None).selecting(members)).await?;
        let lasts = |node: &Object| {
            generated.iter().flat_map(|it| it.in_service()).any(|it| it.id == instance_of(node))
        };
        let ready = nodes.iter().filter(|node| is_ready(node) && lasts(node)).count();
        Ok(Some(Self { group, nodes, ready }))
    }

    fn lacks(&self) -> usize {
        usize::try_from(self.group.spec.scaling.desired).unwrap_or(0).saturating_sub(self.ready)
    }

    /// AWS calls a group active whether or not its instances ever join the cluster.
    pub fn until_ready(&self, hint: &str) -> Option<Hold> {
        let (ready, desired) = (self.ready, self.group.spec.scaling.desired);
        let state = format!("{ready} of {desired} are; {}", self.group.condition());
        let what = format!("the nodes of {} to be ready", self.group.target());
        (self.lacks() > 0).then(|| Hold::new(what, state, hint))
    }

    /// EKS takes one update at a time, and may show the old size until it is through.
    pub fn until_updated(&self) -> Option<Hold> {
        let what = format!("an update of {} to end", self.group.target());
        let hint = "the same command carries on once it has";
        (self.group.status.state == "UPDATING")
            .then(|| Hold::new(what, self.group.condition(), hint))
    }

    pub fn until_deleted(&self) -> Hold {
        let what = format!("{} to be deleted", self.group.target());
        Hold::new(what, self.group.condition(), "the same command goes on waiting")
    }

    /// The nodes that it still lacks, taken to be like those of `other`.
    pub fn coming(&self, other: &Self) -> Vec<StandIn> {
        let spec = &self.group.spec;
        let labels = [(NODEGROUP_LABEL, &*self.group.name), (CAPACITY_LABEL, &spec.capacity_type)];
        StandIn::like(&other.nodes, self.lacks(), &spec.instance_types, &labels)
    }

    pub fn scope(&self) -> String {
        format!("{} and its nodes", self.group.target())
    }

    /// `None` if it has that size.
    pub fn resized(&self, scaling: Scaling) -> Option<Change> {
        let mut after = self.group.clone();
        after.spec.scaling = scaling;
        (scaling != self.group.spec.scaling)
            .then(|| Change::aws(&after.target(), Some(self.group.object()), Some(after.object())))
    }
}
