//! `spotConversion`, with the real SDK, scheduler and eviction API, and a stand-in for AWS.

mod in_place;
mod replace;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::common::World;
use crate::common::nodes::is_eviction;
use crate::common::outcome::each;
use crate::common::proxy::{Fate, Seen};
use crate::lab::aws::capacity::Capacity;
use crate::lab::aws::{ACCOUNT, Call};

const TYPES: &str = "instanceTypes: [m5.large, m5a.large, m6i.large]";

fn empty_world() -> World {
    let world = World::without_nodes();
    world.aws().add(Capacity::new(&world.cluster.admin, &world.name));
    world
}

fn cloud(world: &World) -> Arc<Capacity> {
    world.aws().service().unwrap()
}

fn role(name: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT}:role/NS-{name}")
}

/// Adds a managed group of two tainted on-demand nodes, with `extra` merged into its description.
fn add_nodegroup(world: &World, name: &str, extra: &Value) {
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
fn run_web(world: &World) {
    world.run_service("web", 4, &json!({"tolerations": [{"key": "team", "operator": "Exists"}]}));
    world.add_budget("web", "web", 3);
}

/// Asserts which instances there are, and that none was ever terminated with a pod on it.
#[track_caller]
fn assert_instances(world: &World, expected: &[&str]) {
    let cloud = cloud(world);
    cloud.lock().settle();
    let (instances, undrained) = {
        let cloud = cloud.lock();
        (cloud.instances(), cloud.undrained.clone())
    };
    assert_eq!(instances, expected);
    assert_eq!(undrained, [""; 0]);
}

fn calls(operation: &'static str) -> impl Fn(&Seen) -> bool {
    move |seen| {
        seen.write.is_some()
            && seen.aws.as_ref().is_some_and(|call: &Call| call.to_string().ends_with(operation))
    }
}

/// Runs a command until it has made the first write that `wanted` picks.
#[track_caller]
fn kill_after(
    world: &World,
    command: &str,
    wanted: impl Fn(&Seen) -> bool + Send + Sync + 'static,
) {
    world.proxy.once(wanted, || Fate::KillAfter);
    let outcome = world.migrate(&format!("{command} plan.yaml --yes"));
    assert_eq!(outcome.code, None, "{}", outcome.text());
}

#[test]
fn contradictory_fields_are_refused_offline() {
    let world = World::without_nodes();
    for (fields, complaint) in [
        (TYPES.to_owned(), "exactly one of `nodegroup`"),
        (format!("autoScalingGroup: a, strategy: replace, {TYPES}"), "only a managed node group"),
        (format!("autoScalingGroup: a, deleteOld: true, {TYPES}"), "only for `strategy: replace`"),
        (format!("nodegroup: a, onDemandPercentage: 5, {TYPES}"), "only for `strategy: inPlace`"),
        (format!("autoScalingGroup: a, onDemandPercentage: 101, {TYPES}"), "not a percentage"),
        (format!("nodegroup: a, newNodegroup: a, {TYPES}"), "the new group cannot be `a`"),
        ("nodegroup: a, instanceTypes: []".to_owned(), "from 1 to 20"),
        ("nodegroup: a, instanceTypes: [m5large]".to_owned(), "not an instance type"),
        ("nodegroup: a, instanceTypes: [m5.large, m5.large]".to_owned(), "listed twice"),
    ] {
        world.eks_plan(&format!("- {{id: spot, spotConversion: {{{fields}}}}}"));
        world.migrate("validate plan.yaml").exits(1).says(complaint);
    }
}

/// The resources on which the policy that `migrate job` renders allows an action.
fn allowed(world: &World, flags: &str, action: &str) -> Vec<String> {
    let rendered = world.migrate(&format!("job plan.yaml -o json {flags}")).exits(0).json();
    let statements = each(&rendered["iamPolicy"]["Statement"])
        .filter(|it| each(&it["Action"]).any(|it| it == action));
    statements
        .flat_map(|it| each(&it["Resource"]))
        .map(|it| it.as_str().unwrap().to_owned())
        .collect()
}
