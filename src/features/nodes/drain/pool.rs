//! A managed node group together with its instances and their nodes.

use std::collections::HashSet;

use super::ExpectedNode;
use super::expected_node::like;
use super::machines::{instance_of, scaling_group};
use super::neighbours::Neighbours;
use super::placement::{Node, why_excluded};
use super::pods::{Pod, belongs_to_its_node};
use crate::clients::aws::Aws;
use crate::clients::k8s::Query;
use crate::engine::{Change, Hold, Key, View};
use crate::error::Result;
use crate::features::nodes::aws::activity::Activities;
use crate::features::nodes::aws::instance::Instance;
use crate::features::nodes::aws::launch_template;
use crate::features::nodes::aws::nodegroup::{Nodegroup, SPOT, Scaling};
use crate::features::nodes::aws::scaling_group::ScalingGroup;
use crate::model::object::health::is_ready;
use crate::model::object::provenance::{EKSCTL_NODEGROUP, NODEGROUP_LABEL};
use crate::model::object::{Object, Resource};

const CAPACITY_LABEL: &str = "eks.amazonaws.com/capacityType";

/// Returns why a pod could not run on a copy of its node in a Spot group of another name.
pub fn why_not_on_spot(pod: &Object, node: &Object) -> Result<Option<String>> {
    let labels = [(NODEGROUP_LABEL, ""), (EKSCTL_NODEGROUP, ""), (CAPACITY_LABEL, SPOT)];
    // A DaemonSet's controller ties each pod to its node's name.
    let terms =
        &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let tie = terms["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str();
    let name = tie.filter(|_| belongs_to_its_node(pod)).unwrap_or("coming");
    let spot_node = Node::new(like(node, name, &labels).into())?;
    Ok(why_excluded(&Pod::new(pod.clone())?, &[], &spot_node, &Neighbours::new([])))
}

pub struct NodePool {
    pub group: Nodegroup,
    /// The Auto Scaling group that EKS has made for it.
    pub generated: Option<ScalingGroup>,
    /// The nodes of its instances. Their labels do not count, since user data may set any.
    pub nodes: Vec<Object>,
    /// How many nodes it should have. EKS learns late of what an autoscaler asks of Auto Scaling.
    pub desired: i32,
}

impl NodePool {
    pub async fn named(view: &View, name: &str) -> Result<Option<Self>> {
        let Some(group) = view.get(&Nodegroup::named(name)).await? else { return Ok(None) };
        let group = Nodegroup::from(&group);
        let generated = match &group.status.auto_scaling_group {
            Some(name) => scaling_group(view, name).await?,
            None => None,
        };
        let instances = generated.iter().flat_map(|it| &it.status.instances);
        let ids: HashSet<_> = instances.map(|instance| instance.id.as_str()).collect();
        let mut nodes = view.list(&Query::new(&Resource::nodes(), None)).await?;
        nodes.retain(|node| ids.contains(instance_of(node)));
        let asked = generated.as_ref().filter(|_| !view.is_foreseen(&group.target()));
        let asked = asked.and_then(|it| i32::try_from(it.status.desired).ok());
        let desired = group.spec.scaling.desired.max(asked.unwrap_or(0));
        Ok(Some(Self { group, generated, nodes, desired }))
    }

    pub fn generated_name(&self) -> Option<&str> {
        self.group.status.auto_scaling_group.as_deref()
    }

    /// Returns the instances that AWS is not terminating.
    pub fn lasting(&self) -> impl Iterator<Item = &Instance> {
        let instances = self.generated.iter().flat_map(|it| &it.status.instances);
        instances.filter(|instance| !instance.is_going())
    }

    /// Counts the ready nodes, without those that AWS is terminating, which stay Ready a while.
    pub fn ready(&self) -> usize {
        let in_service = self.generated.iter().flat_map(ScalingGroup::in_service);
        let ids: HashSet<_> = in_service.map(|instance| instance.id.as_str()).collect();
        self.nodes.iter().filter(|node| is_ready(node) && ids.contains(instance_of(node))).count()
    }

    fn missing_nodes(&self) -> usize {
        usize::try_from(self.desired).unwrap_or(0).saturating_sub(self.ready())
    }

    /// Returns a hold while nodes are missing. AWS calls a group active even if none ever joins.
    pub fn until_ready(&self, hint: &str) -> Option<Hold> {
        let state = format!("{} of {} are; {}", self.ready(), self.desired, self.group.condition());
        let what = format!("the nodes of {} to be ready", self.group.target());
        (self.missing_nodes() > 0).then(|| self.hold("nodes-ready", what, state, hint))
    }

    /// Returns a hold while an instance may yet become a node, and take pods just before it is
    /// ended. Where none has joined long after its launch, none will.
    pub async fn until_all_joined(&self, aws: &Aws) -> Result<Option<Hold>> {
        let joined: HashSet<_> = self.nodes.iter().map(instance_of).collect();
        let Some(late) = self.lasting().find(|it| !joined.contains(it.id.as_str())) else {
            return Ok(None);
        };
        if joined.is_empty() && !Activities::of(aws, &late.group).await?.are_recent() {
            return Ok(None);
        }
        let what = format!("every instance of {} to be a drained node", self.group.target());
        let hint = "if it never joins, terminate it and lower the group's size; the same command carries on";
        Ok(Some(self.hold("joined", what, format!("{} is no node yet", late.id), hint)))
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

    /// Returns the nodes that the group still lacks, in the zones of those of `other`.
    pub async fn expected_nodes(&self, view: &View, other: &Self) -> Result<Vec<ExpectedNode>> {
        let Some(aws) = view.aws().filter(|_| view.is_preview() && self.missing_nodes() > 0) else {
            return Ok(Vec::new());
        };
        let spec = &self.group.spec;
        let mut types = spec.instance_types.clone();
        if let Some(template) = spec.launch_template.as_ref().filter(|_| types.is_empty()) {
            types.extend(
                launch_template::settings(aws, template).await?.and_then(|it| it.instance_type),
            );
        }
        let own = [(NODEGROUP_LABEL, &*self.group.name), (CAPACITY_LABEL, &spec.capacity_type)];
        let labels = spec.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let labels: Vec<_> = labels.chain(own).collect();
        ExpectedNode::many(view, &other.nodes, self.missing_nodes(), &types, &labels).await
    }

    pub fn hold(&self, name: &'static str, what: String, state: String, hint: &str) -> Hold {
        Hold::new(Key::of(name, &self.group.target()), what, state, hint)
    }

    pub fn scope(&self) -> Key {
        Key::of("group-and-nodes", &self.group.target())
    }

    /// Returns the change that resizes the group, or `None` if it has that size already.
    pub fn resized(&self, scaling: Scaling) -> Option<Change> {
        let mut after = self.group.clone();
        after.spec.scaling = scaling;
        (scaling != self.group.spec.scaling).then(|| {
            Change::aws(&after.target(), Some(self.group.object()), Some(after.object()))
                .called("resize")
        })
    }
}
