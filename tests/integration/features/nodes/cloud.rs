//! Worlds whose nodes are instances in the stand-in for AWS.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::common::World;
use crate::common::proxy::{Fate, Seen};
use crate::lab::aws::capacity::{Capacity, Group};
use crate::lab::aws::{ACCOUNT, Call};

pub const TYPES: &str = "instanceTypes: [m5.large, m5a.large, m6i.large]";

pub fn empty_world() -> World {
    let world = World::without_nodes();
    add_cloud(&world);
    world
}

pub fn add_cloud(world: &World) {
    world.aws().add(Capacity::new(&world.cluster.admin, &world.name));
}

pub fn cloud(world: &World) -> Arc<Capacity> {
    world.aws().service().unwrap()
}

pub fn role(name: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT}:role/NS-{name}")
}

/// Adds a managed group of two tainted on-demand nodes, with `extra` merged into its description.
pub fn add_nodegroup(world: &World, name: &str, extra: &Value) {
    let mut group = json!({
        "nodegroupName": format!("NS-{name}"),
        "capacityType": "ON_DEMAND",
        "instanceTypes": ["m5.large"],
        "scalingConfig": {"minSize": 1, "desiredSize": 2, "maxSize": 5},
        "nodeRole": role("nodes"),
        "subnets": ["subnet-a", "subnet-b"],
        "labels": {"team": "shop"},
        "taints": [{"key": "team", "value": "shop", "effect": "NO_SCHEDULE"}],
        "tags": {"cost-centre": "42"},
        "amiType": "AL2023_x86_64_STANDARD",
        "version": "1.34",
        "diskSize": 50,
    });
    json_patch::merge(&mut group, extra);
    let cloud = cloud(world);
    cloud.lock().add_nodegroup(world.expand(&group.to_string()).parse().unwrap());
    cloud.lock().settle();
}

/// Four pods of `web`, of which a budget wants three.
pub fn run_web(world: &World) {
    world.run_service("web", 4, &json!({"tolerations": [{"key": "team", "operator": "Exists"}]}));
    world.add_budget("web", "web", 3);
}

/// Asserts which instances there are, and that none was ever terminated with a pod on it.
#[track_caller]
pub fn assert_instances(world: &World, expected: &[&str]) {
    let cloud = cloud(world);
    cloud.lock().settle();
    let (instances, undrained) = {
        let cloud = cloud.lock();
        (cloud.instances(), cloud.undrained.clone())
    };
    assert_eq!(instances, expected);
    assert_eq!(undrained, [""; 0]);
}

pub fn calls(operation: &'static str) -> impl Fn(&Seen) -> bool {
    move |seen| {
        seen.write.is_some()
            && seen.aws.as_ref().is_some_and(|call: &Call| call.to_string().ends_with(operation))
    }
}

/// Runs a command until it has made the first write that `wanted` picks.
#[track_caller]
pub fn kill_after(
    world: &World,
    command: &str,
    wanted: impl Fn(&Seen) -> bool + Send + Sync + 'static,
) {
    world.proxy.once(wanted, || Fate::KillAfter);
    let outcome = world.migrate(&format!("{command} plan.yaml --yes"));
    assert_eq!(outcome.code, None, "{}", outcome.text());
}

pub fn described(world: &World, name: &str) -> Value {
    cloud(world).lock().nodegroups[&world.expand(name)].described.clone()
}

pub fn group<T>(world: &World, name: &str, work: impl FnOnce(&mut Group) -> T) -> T {
    let (cloud, name) = (cloud(world), world.expand(name));
    let mut cloud = cloud.lock();
    work(
        cloud
            .groups
            .iter_mut()
            .find(|(known, _)| known.trim_end_matches("-0a1b") == name)
            .unwrap()
            .1,
    )
}

pub fn aws_writes(world: &World) -> Vec<String> {
    world.aws().writes.lock().unwrap().clone()
}
