//! A stand-in for managed node groups and Auto Scaling, whose instances are Nodes of the cluster.
//!
//! Time passes only when it is asked how things stand, so its slowness does not depend on the
//! machine's. It has AWS's dangerous habits: it terminates instances without draining them, when a
//! group shrinks and when purchase options change, and it unmaps the role of a deleted group. It
//! launches before it terminates, evens out its zones, and its reads lag behind its writes.

mod auto_scaling;
mod autoscaler;
mod creation;
mod group;
mod nodegroups;
mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

use serde_json::{Value, json};

use super::model::Model;
use super::{Account, Call, Reply, Service};
use crate::lab::Client;

use group::Instance;
pub use group::{Group, Mix};
pub use nodegroups::Nodegroup;
pub use templates::Template;

/// How many looks each change of state takes.
const SLOWNESS: usize = 4;

/// How many reads after a write do not show it.
const LAG: usize = 2;

pub struct Capacity(Mutex<Cloud>);

pub struct Cloud {
    pub nodegroups: BTreeMap<String, Nodegroup>,
    pub groups: BTreeMap<String, Group>,
    pub faults: Faults,
    /// The nodes that were terminated with a pod on them.
    pub undrained: Vec<String>,
    /// The target groups that have been left with no instance.
    pub emptied: BTreeSet<String>,
    pub launches: usize,
    /// The launches that it took back at once, as every other instance was protected. It repeats
    /// those with each look, so their number says nothing about `migrate`.
    pub withdrawn: usize,
    /// By id and version.
    templates: BTreeMap<(String, String), Template>,
    stale: Option<Stale>,
    client: Client,
    /// Its nodes are labelled `world` with this, and named after it.
    world: String,
    calls: usize,
}

/// How things stood before the latest writes, and how many more reads will show that.
struct Stale {
    nodegroups: BTreeMap<String, Nodegroup>,
    groups: BTreeMap<String, Group>,
    reads: usize,
}

#[derive(Default)]
pub struct Faults {
    /// How many more Spot instances can be launched, if that is limited.
    pub spot_left: Option<usize>,
    /// The only zone that has Spot instances.
    pub spot_only_in: Option<char>,
    pub has_autoscaler: bool,
    /// EKS never learns of a size that was set in Auto Scaling.
    pub never_syncs: bool,
    /// Why updates of node groups fail.
    pub update_failure: Option<&'static str>,
    pub delete_failure: Option<&'static str>,
    /// The instances of this group pass no load balancer's health check.
    pub unhealthy_group: Option<String>,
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
            emptied: BTreeSet::new(),
            launches: 0,
            withdrawn: 0,
            templates: BTreeMap::new(),
            stale: None,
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
        let serving = self.groups.values().filter(|group| group.count(Instance::has_booted) > 0);
        let served: BTreeSet<_> = serving.flat_map(|group| &group.extras.target_groups).collect();
        let attached = self.groups.values().flat_map(|group| &group.extras.target_groups);
        self.emptied.extend(attached.filter(|it| !served.contains(it)).cloned());
    }

    /// Answers a call. After a write, the next reads show how things were before it.
    fn answer_late(&mut self, call: &Call, answer: impl FnOnce(&mut Self) -> Reply) -> Reply {
        let swap = |cloud: &mut Self, stale: &mut Stale| {
            std::mem::swap(&mut cloud.nodegroups, &mut stale.nodegroups);
            std::mem::swap(&mut cloud.groups, &mut stale.groups);
        };
        if call.is_write() {
            let (nodegroups, groups) = (self.nodegroups.clone(), self.groups.clone());
            self.stale.get_or_insert(Stale { nodegroups, groups, reads: 0 }).reads = LAG;
            return answer(self);
        }
        let Some(mut stale) = self.stale.take() else { return answer(self) };
        swap(self, &mut stale);
        let reply = answer(self);
        swap(self, &mut stale);
        stale.reads -= 1;
        self.stale = Some(stale).filter(|stale| stale.reads > 0);
        reply
    }

    /// Lets more time pass than anything takes.
    pub fn settle(&mut self) {
        (0..50 * SLOWNESS).for_each(|_| self.tick());
        self.stale = None;
    }

    /// Each instance as `group market`, with `protected` if it is.
    pub fn instances(&self) -> Vec<String> {
        let each = self.groups.iter().flat_map(|(name, group)| {
            group
                .instances
                .iter()
                .map(move |instance| format!("{} {instance}", name.trim_end_matches("-0a1b")))
        });
        let mut all: Vec<_> = each.map(|line| line.replace(&self.world, "NS")).collect();
        all.sort();
        all
    }
}

impl Service for Capacity {
    fn answer(&self, account: &Account, call: &Call) -> Option<Reply> {
        let is_eks = call.route("eks").get(3) == Some(&"node-groups")
            || !call.field("nodegroupName").is_empty();
        if call.service == "ec2" {
            return self.lock().answer_ec2(call);
        } else if !is_eks && call.service != "autoscaling" {
            return None;
        }
        let control_plane = account.cluster.lock().unwrap()["version"].as_str().unwrap().to_owned();
        let mut cloud = self.lock();
        cloud.calls += 1;
        if cloud.faults.throttle_every.is_some_and(|every| cloud.calls.is_multiple_of(every)) {
            let (status, code) =
                if is_eks { (429, "TooManyRequestsException") } else { (400, "Throttling") };
            return Some(call.refuse(status, code, "Rate exceeded"));
        }
        if call.action() == "DescribeAutoScalingGroups" || (is_eks && !call.is_write()) {
            cloud.tick();
            if cloud.faults.has_autoscaler {
                cloud.autoscale();
            }
        }
        if !is_eks {
            return Some(cloud.answer_late(call, |cloud| cloud.answer_auto_scaling(call)));
        }
        // EKS knows of an update at once, and of what it has done only later.
        let reply = match call.route("eks")[3] {
            "updates" => cloud.answer_eks(call, &control_plane),
            _ => cloud.answer_late(call, |cloud| cloud.answer_eks(call, &control_plane)),
        };
        let model = Model::of("eks");
        if reply.status == 200 {
            model
                .check_reply(&model.operation(call).unwrap(), &reply.body.parse().unwrap())
                .unwrap();
        }
        Some(reply)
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
