//! A managed node group together with its nodes.

use super::ExpectedNode;
use super::placement::{Node, why_excluded};
use super::pods::Pod;
use super::roll::{instance_of, scaling_group};
use crate::clients::k8s::Query;
use crate::engine::{Change, Hold, Key, View};
use crate::error::Result;
use crate::features::nodes::aws::nodegroup::{Nodegroup, Scaling};
use crate::model::object::health::is_ready;
use crate::model::object::provenance::NODEGROUP_LABEL;
use crate::model::object::{Object, Resource, Selector};

const CAPACITY_LABEL: &str = "eks.amazonaws.com/capacityType";

/// Returns why a pod could not run on a copy of its node in a Spot group of another name.
pub fn why_not_on_spot(pod: &Object, node: &Object) -> Result<Option<String>> {
    let labels = [(NODEGROUP_LABEL, ""), (CAPACITY_LABEL, "SPOT")];
    let Some(spot_node) = ExpectedNode::like(std::slice::from_ref(node), 1, &[], &labels).pop()
    else {
        return Ok(None);
    };
    Ok(why_excluded(&Pod::new(pod.clone())?, &[], &Node::new(spot_node.node)?, &[]))
}

pub struct NodePool {
    pub group: Nodegroup,
    pub nodes: Vec<Object>,
    /// The number of ready nodes, without those that AWS is terminating, which stay Ready a while.
    ready: usize,
}

impl NodePool {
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

    fn missing_nodes(&self) -> usize {
        usize::try_from(self.group.spec.scaling.desired).unwrap_or(0).saturating_sub(self.ready)
    }

    /// Returns a hold while nodes are missing. AWS calls a group active even if none ever joins.
    pub fn until_ready(&self, hint: &str) -> Option<Hold> {
        let ready = self.ready;
        let desired = self.group.spec.scaling.desired;
        let state = format!("{ready} of {desired} are; {}", self.group.condition());
        let what = format!("the nodes of {} to be ready", self.group.target());
        (self.missing_nodes() > 0).then(|| self.hold("nodes-ready", what, state, hint))
    }

    /// Returns a hold during an update: EKS runs only one, and may still show the old size.
    pub fn until_updated(&self) -> Option<Hold> {
        let what = format!("an update of {} to end", self.group.target());
        let hint = "the same command carries on once it has";
        (self.group.status.state == "UPDATING")
            .then(|| self.hold("updated", what, self.group.condition(), hint))
    }

    pub fn until_deleted(&self) -> Hold {
        let what = format!("{} to be deleted", self.group.target());
        self.hold("deleted", what, self.group.condition(), "the same command goes on waiting")
    }

    /// Returns the nodes that the group still lacks, assuming that they are like those of `other`.
    pub fn expected_nodes(&self, other: &Self) -> Vec<ExpectedNode> {
        let spec = &self.group.spec;
        let labels = [(NODEGROUP_LABEL, &*self.group.name), (CAPACITY_LABEL, &spec.capacity_type)];
        ExpectedNode::like(&other.nodes, self.missing_nodes(), &spec.instance_types, &labels)
    }

    fn hold(&self, name: &'static str, what: String, state: String, hint: &str) -> Hold {
        Hold::new(Key::of(name, &self.group.target()), what, state, hint)
    }

    pub fn scope(&self) -> Key {
        Key::of("group-and-nodes", &self.group.target())
    }

    /// Returns the change that resizes the group, or `None` if it has that size already.
    pub fn resized(&self, scaling: Scaling) -> Option<Change> {
        let mut after = self.group.clone();
        after.spec.scaling = scaling;
        (scaling != self.group.spec.scaling)
            .then(|| Change::aws(&after.target(), Some(self.group.object()), Some(after.object())))
    }
}
