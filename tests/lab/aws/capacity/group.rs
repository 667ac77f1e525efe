//! An Auto Scaling group, and the life of its instances.

use std::fmt;

use serde_json::{Value, json};

use super::{Cloud, SLOWNESS};
use crate::lab::kubelet;

#[derive(Default)]
pub struct Group {
    pub desired: usize,
    pub template_version: usize,
    pub mix: Option<Mix>,
    pub rebalances: bool,
    /// The status of each instance refresh.
    pub refreshes: Vec<&'static str>,
    pub nodegroup: Option<String>,
    /// What its nodes have beyond the usual: labels and taints.
    pub node: Value,
    pub instances: Vec<Instance>,
}

#[derive(Clone, Default)]
pub struct Mix {
    pub types: Vec<String>,
    pub base: usize,
    pub percentage: usize,
    pub spot_allocation: String,
}

pub struct Instance {
    pub id: String,
    pub state: &'static str,
    pub is_protected: bool,
    is_spot: bool,
    /// Looks since its state last changed.
    age: usize,
}

impl Instance {
    pub fn terminate(&mut self) {
        (self.state, self.age) = ("Terminating", 0);
    }

    fn lasts(&self) -> bool {
        self.state != "Terminating"
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let market = if self.is_spot { "spot" } else { "on-demand" };
        write!(f, "{market}{}", if self.is_protected { " protected" } else { "" })
    }
}

impl Group {
    pub fn on_demand(desired: usize) -> Self {
        Self { desired, template_version: 1, node: json!({}), ..Self::default() }
    }

    fn count(&self, is_spot: bool) -> usize {
        self.instances.iter().filter(|it| it.lasts() && it.is_spot == is_spot).count()
    }

    fn wanted(&self, is_spot: bool) -> usize {
        let on_demand = self.mix.as_ref().map_or(self.desired, |mix| {
            let base = mix.base.min(self.desired);
            base + ((self.desired - base) * mix.percentage).div_ceil(100)
        });
        if is_spot { self.desired - on_demand } else { on_demand }
    }

    pub fn is_short_of_spot(&self) -> bool {
        self.count(true) + self.count(false) < self.desired
            && self.count(false) >= self.wanted(false)
    }

    pub(super) fn tick(&mut self, cloud: &mut Cloud) {
        for instance in &mut self.instances {
            instance.age += 1;
            match (instance.state, instance.age == SLOWNESS) {
                ("Pending", true) => (instance.state, instance.age) = ("InService", 0),
                ("InService", true) if !cloud.faults.none_joins => {
                    cloud.join(&instance.id, &self.node)
                }
                ("Terminating", true) => cloud.leave(&instance.id),
                _ => {}
            }
        }
        self.instances.retain(|instance| instance.lasts() || instance.age < SLOWNESS);

        let running = self.count(true) + self.count(false);
        let is_spot = self.is_short_of_spot();
        if running < self.desired && !(is_spot && cloud.faults.no_spot) {
            cloud.launches += 1;
            let id = format!("i-{}-{:02}", cloud.world, cloud.launches);
            self.instances.push(Instance {
                id,
                state: "Pending",
                is_protected: false,
                is_spot,
                age: 0,
            });
        } else if running >= self.desired {
            let excess = [false, true].map(|is_spot| self.count(is_spot) > self.wanted(is_spot));
            let is_doomed = |it: &&mut Instance| {
                it.lasts() && !it.is_protected && excess[usize::from(it.is_spot)]
            };
            self.instances.iter_mut().find(is_doomed).into_iter().for_each(Instance::terminate);
        }
    }

    /// With the fields that a preview shows of it.
    pub(super) fn as_shown(&self) -> Value {
        let mut spec = json!({"launchTemplate": {"version": self.template_version.to_string()}, "capacityRebalance": self.rebalances});
        if let Some(mix) = &self.mix {
            spec["mixedInstances"] = json!({
                "instanceTypes": mix.types,
                "onDemandBaseCapacity": mix.base,
                "onDemandPercentage": mix.percentage,
                "onDemandAllocation": "prioritized",
                "spotAllocation": mix.spot_allocation,
            });
        }
        json!({"spec": spec})
    }
}

impl Cloud {
    fn join(&self, id: &str, extra: &Value) {
        let labels = json!({
            "world": self.world,
            "instance": id,
            "kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": "m5.large",
        });
        let mut node = json!({"metadata": {"name": id, "labels": labels}, "spec": {"providerID": format!("aws:///eu-west-1a/{id}")}});
        json_patch::merge(&mut node, extra);
        kubelet::register(&self.client, node);
    }

    fn leave(&mut self, id: &str) {
        if kubelet::remove(&self.client, id) > 0 {
            self.undrained.push(id.to_owned());
        }
    }
}
