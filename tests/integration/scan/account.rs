//! What a scan learns from AWS.

use serde_json::{Value, json};

use super::scan;
use crate::common::World;
use crate::lab::aws::capacity::Capacity;
use crate::lab::aws::{ACCOUNT, Call};

#[test]
fn on_demand_groups_come_with_what_pins_pods_to_them_and_a_draft() {
    let world = World::without_nodes();
    let capacity = world.aws().add(Capacity::new(&world.cluster.admin, &world.name));
    for (name, market) in [("general", "ON_DEMAND"), ("cheap", "SPOT")] {
        capacity.lock().add_nodegroup(json!({
            "nodegroupName": name,
            "capacityType": market,
            "instanceTypes": ["m5.large"],
            "scalingConfig": {"minSize": 1, "desiredSize": 1, "maxSize": 2},
            "nodeRole": format!("arn:aws:iam::{ACCOUNT}:role/nodes"),
            "labels": {"pool": name},
        }));
    }
    capacity.lock().settle();
    for (name, key, value) in
        [("db", "eks.amazonaws.com/capacityType", "ON_DEMAND"), ("web", "pool", "general")]
    {
        world.run_service(name, 1, &json!({"nodeSelector": {"world": "NS", key: value}}));
    }

    let found = scan(&world, "--eks lab --draft drafts --helm none");
    let groups = &found["aws"]["onDemandGroups"];
    assert_eq!((groups.as_array().unwrap().len(), &groups[0]["name"]), (1, &json!("general")));
    assert_eq!(
        groups[0]["pinned"]["deployment/NS/db"],
        "its nodeSelector wants eks.amazonaws.com/capacityType=ON_DEMAND"
    );
    assert_eq!(groups[0]["pinned"]["deployment/NS/web"], Value::Null);
    assert_eq!(found["aws"]["authenticationMode"], "CONFIG_MAP");
    world
        .migrate("validate drafts/spot-general.yaml")
        .exits(1)
        .says("`instanceTypes` has no value");
    (world
        .migrate("plan drafts/spot-general.yaml --var instanceTypes=m5.large,m5a.large")
        .exits(1))
    .says("nodegroup/general-spot")
    .says("blocker[drain.fits-nowhere:constraints]");

    world.aws().add(|call: &Call| {
        call.route("eks")
            .contains(&"node-groups")
            .then(|| call.refuse(403, "AccessDeniedException", "no"))
    });
    (world.migrate("scan --eks lab").exits(0))
        .says("node groups: AWS refused eks:ListNodegroups")
        .never_says("No managed node group");
}
