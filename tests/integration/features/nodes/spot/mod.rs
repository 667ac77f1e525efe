//! `spotConversion`, with the real SDK, scheduler and eviction API, and a stand-in for AWS.

mod in_place;
mod replace;

use serde_json::{Value, json};

use super::cloud::*;
use crate::common::World;
use crate::common::nodes::is_eviction;
use crate::common::outcome::each;
use crate::common::proxy::Fate;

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
