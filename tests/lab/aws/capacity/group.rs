//! An Auto Scaling group, and the life of its instances.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};

use super::{Cloud, SLOWNESS};
use crate::lab::aws::{ACCOUNT, REGION};
use crate::lab::kubelet;

pub const ZONES: [char; 2] = ['a', 'b'];

#[derive(Clone, Default)]
pub struct Group {
    pub min: usize,
    pub desired: usize,
    pub max: usize,
    pub template_version: usize,
    pub mix: Option<Mix>,
    pub rebalances: bool,
    /// The role of its instances.
    pub role: String,
    /// The status of each instance refresh.
    pub refreshes: Vec<&'static str>,
    pub nodegroup: Option<String>,
    /// What its nodes have beyond the usual: labels, taints and room.
    pub node: Value,
    /// Whether its user data keeps its instances from becoming nodes.
    pub is_unbootable: bool,
    pub instances: Vec<Instance>,
    /// For how many looks its launches have been failing.
    pub failures: usize,
    pub extras: Extras,
}

/// What people add to a group.
#[derive(Clone, Default)]
pub struct Extras {
    pub target_groups: Vec<String>,
    pub tags: BTreeMap<String, String>,
    pub hooks: Vec<&'static str>,
    pub schedules: Vec<&'static str>,
    pub suspended: Vec<&'static str>,
    pub has_warm_pool: bool,
}

#[derive(Clone, Default)]
pub struct Mix {
    pub types: Vec<String>,
    pub base: usize,
    pub percentage: usize,
    pub spot_allocation: String,
    pub max_price: Option<&'static str>,
    pub has_segments: bool,
}

#[derive(Clone)]
pub struct Instance {
    pub id: String,
    pub state: &'static str,
    pub is_protected: bool,
    pub zone: char,
    is_spot: bool,
    /// Looks since its state last changed.
    age: usize,
}

impl Instance {
    pub fn terminate(&mut self) {
        (self.state, self.age) = ("Terminating", 0);
    }

    pub fn lasts(&self) -> bool {
        self.state != "Terminating"
    }

    pub fn has_booted(&self) -> bool {
        self.state == "InService" && self.age >= SLOWNESS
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
        let role = format!("arn:aws:iam::{ACCOUNT}:role/workers");
        Self {
            desired,
            max: desired + 2,
            template_version: 1,
            role,
            node: json!({}),
            ..Self::default()
        }
    }

    pub fn count(&self, is_such: impl Fn(&Instance) -> bool) -> usize {
        self.instances.iter().filter(|it| it.lasts() && is_such(it)).count()
    }

    fn wanted(&self, is_spot: bool) -> usize {
        let on_demand = self.mix.as_ref().map_or(self.desired, |mix| {
            let base = mix.base.min(self.desired);
            base + ((self.desired - base) * mix.percentage).div_ceil(100)
        });
        if is_spot { self.desired - on_demand } else { on_demand }
    }

    pub fn is_uneven(&self) -> bool {
        let [a, b] = ZONES.map(|zone| self.count(|it| it.zone == zone));
        a.abs_diff(b) > 1
    }

    pub(super) fn tick(&mut self, cloud: &mut Cloud) {
        for instance in &mut self.instances {
            instance.age += 1;
            match (instance.state, instance.age == SLOWNESS) {
                ("Pending", true) => (instance.state, instance.age) = ("InService", 0),
                ("InService", true) if !cloud.faults.none_joins && !self.is_unbootable => {
                    cloud.join(instance, &self.node)
                }
                ("Terminating", true) => cloud.leave(&instance.id),
                _ => {}
            }
        }
        self.instances.retain(|instance| instance.lasts() || instance.age < SLOWNESS);
        if self.count(|_| true) > self.desired {
            self.scale_in(cloud);
        } else if !self.extras.suspended.contains(&"Launch") {
            self.launch(cloud);
        }
    }

    /// Fills a gap. A whole group gets one more, to replace one of the wrong market or zone.
    fn launch(&mut self, cloud: &mut Cloud) {
        let is_short =
            |is_spot: &bool| self.count(|it| it.is_spot == *is_spot) < self.wanted(*is_spot);
        let in_zone = |zone: char| self.count(|it| it.zone == zone);
        let emptiest = ZONES.into_iter().min_by_key(|zone| in_zone(*zone)).unwrap();

        let lacking = [false, true].into_iter().find(is_short);
        let Some(is_spot) = lacking.or(self.is_uneven().then(|| self.wanted(true) > 0)) else {
            return;
        };
        let zone = cloud.faults.spot_only_in.filter(|_| is_spot).unwrap_or(emptiest);
        if is_spot && (cloud.faults.spot_left == Some(0) || (lacking.is_none() && zone != emptiest))
        {
            self.failures += 1;
            return;
        }
        cloud.faults.spot_left = cloud.faults.spot_left.map(|left| left - usize::from(is_spot));
        (cloud.launches, self.failures) = (cloud.launches + 1, 0);
        let id = format!("i-{}-{:02}", cloud.world, cloud.launches);
        self.instances.push(Instance {
            id,
            state: "Pending",
            is_protected: false,
            zone,
            is_spot,
            age: 0,
        });
    }

    /// Ends the oldest unprotected instance of a market, or of a zone, that has too many.
    fn scale_in(&mut self, cloud: &mut Cloud) {
        let is_extra = |it: &Instance| {
            self.count(|other| other.is_spot == it.is_spot) > self.wanted(it.is_spot)
        };
        let is_crowded = |it: &Instance| {
            it.has_booted()
                && 2 * self.count(|other| other.zone == it.zone) > self.count(|_| true) + 1
        };
        let open =
            || self.instances.iter().enumerate().filter(|(_, it)| it.lasts() && !it.is_protected);
        let fullest_first = |(at, it): &(usize, &Instance)| {
            (std::cmp::Reverse(self.count(|other| other.zone == it.zone)), *at)
        };
        let doomed =
            open().filter(|(_, it)| is_extra(it) || is_crowded(it)).min_by_key(fullest_first);
        if let Some((at, doomed)) = doomed {
            let is_only_choice = self.desired > 0 && open().count() == 1;
            cloud.withdrawn += usize::from(is_only_choice && doomed.state == "Pending");
            self.instances[at].terminate();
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
    fn join(&self, Instance { id, zone, .. }: &Instance, extra: &Value) {
        let labels = json!({
            "world": self.world,
            "instance": id,
            "kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": "m5.large",
            "topology.kubernetes.io/zone": format!("{REGION}{zone}"),
        });
        let spec = json!({"providerID": format!("aws:///{REGION}{zone}/{id}")});
        let mut node = json!({"metadata": {"name": id, "labels": labels}, "spec": spec});
        json_patch::merge(&mut node, extra);
        kubelet::register(&self.client, node);
    }

    fn leave(&mut self, id: &str) {
        if kubelet::remove(&self.client, id) > 0 {
            self.undrained.push(id.to_owned());
        }
    }
}
