//! A stand-in for managed node groups and Auto Scaling, whose instances are Nodes of the cluster.
//!
//! Time passes only when it is asked how things stand, so its slowness does not depend on the
//! machine's. It has AWS's dangerous habits: it terminates instances without draining them, when a
//! group shrinks and when purchase options change, and it unmaps the role of a deleted group.

mod auto_scaling;
mod group;
mod nodegroups;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use serde_json::{Value, json};

use super::{Account, Call, Reply, Service};
use crate::lab::Client;

pub use group::{Group, Mix};
pub use nodegroups::Nodegroup;

/// How many looks each change of state takes.
const SLOWNESS: usize = 4;

pub struct Capacity(Mutex<Cloud>);

pub struct Cloud {
    pub nodegroups: BTreeMap<String, Nodegroup>,
    pub groups: BTreeMap<String, Group>,
    pub faults: Faults,
    /// The nodes that were terminated with a pod on them.
    pub undrained: Vec<String>,
    pub launches: usize,
    client: Client,
    /// Its nodes are labelled `world` with this, and named after it.
    world: String,
    calls: usize,
}

#[derive(Default)]
pub struct Faults {
    /// No Spot instance can be launched.
    pub no_spot: bool,
    /// New instances start, and never become nodes.
    pub none_joins: bool,
    /// Every so many calls are throttled.
    pub throttle_every: Option<usize>,
    /// A deleted group's role is unmapped even though another group has it.
    pub always_unmaps: bool,
}

pub const NO_SPOT: &str = "There is no Spot capacity available that matches your request.";

impl Capacity {
    pub fn new(client: &Client, world: &str) -> Self {
        Self(Mutex::new(Cloud {
            nodegroups: BTreeMap::new(),
            groups: BTreeMap::new(),
            faults: Faults::default(),
            undrained: Vec::new(),
            client: client.clone(),
            world: world.to_owned(),
            launches: 0,
            calls: 0,
        }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Cloud> {
        self.0.lock().unwrap()
    }
}

impl Cloud {
    fn tick(&mut self) {
        self.tick_nodegroups();
        for name in Vec::from_iter(self.groups.keys().cloned()) {
            let mut group = self.groups.remove(&name).unwrap();
            group.tick(self);
            self.groups.insert(name, group);
        }
    }

    /// Lets more time pass than anything takes.
    pub fn settle(&mut self) {
        (0..50 * SLOWNESS).for_each(|_| self.tick());
    }

    /// Each instance as `group market`, with `protected` if it is.
    pub fn instances(&self) -> Vec<String> {
        let each = self.groups.iter().flat_map(|(name, group)| {
            group.instances.iter().map(move |instance| format!("{name} {instance}"))
        });
        let mut all: Vec<_> = each.map(|line| line.replace(&self.world, "NS")).collect();
        all.sort();
        all
    }
}

impl Service for Capacity {
    fn answer(&self, _: &Account, call: &Call) -> Option<Reply> {
        let is_eks = call.route("eks").get(3) == Some(&"node-groups");
        if !is_eks && call.service != "autoscaling" {
            return None;
        }
        let mut cloud = self.lock();
        cloud.calls += 1;
        if cloud.faults.throttle_every.is_some_and(|every| cloud.calls.is_multiple_of(every)) {
            let (status, code) =
                if is_eks { (429, "TooManyRequestsException") } else { (400, "Throttling") };
            return Some(call.refuse(status, code, "Rate exceeded"));
        }
        if call.action() == "DescribeAutoScalingGroups" || (is_eks && !call.is_write()) {
            cloud.tick();
        }
        Some(if is_eks { cloud.answer_eks(call) } else { cloud.answer_auto_scaling(call) })
    }

    fn objects(&self) -> Vec<(String, Value)> {
        let mut cloud = self.lock();
        cloud.settle();
        let managed =
            cloud.nodegroups.iter().map(|(name, it)| (format!("nodegroup/{name}"), it.as_shown()));
        let groups = cloud.groups.iter().filter(|(_, group)| group.nodegroup.is_none());
        let groups = groups.map(|(name, it)| (format!("autoscalinggroup/{name}"), it.as_shown()));
        let machines = ("machines".to_owned(), json!({"running": cloud.instances()}));
        let anonymous = |text: String| text.replace(&cloud.world, "NS");
        (managed.chain(groups).chain([machines]))
            .map(|(name, object)| (anonymous(name), anonymous(object.to_string()).parse().unwrap()))
            .collect()
    }
}
