//! What a scan learns from AWS.

use serde_json::{Value, json};

use super::{only_reading, problems, scan};
use crate::common::World;
use crate::lab::alb::create;
use crate::lab::aws::capacity::Capacity;
use crate::lab::aws::{ACCOUNT, Call, xml_values};

fn add_balancer(world: &World, name: &str, group: &str) {
    let subnets = xml_values(&world.aws().moto("ec2", "DescribeSubnets", &[]), "subnetId");
    let fields =
        [("Name", name), ("Subnets.member.1", &subnets[0]), ("Subnets.member.2", &subnets[1])];
    create(world.aws(), "CreateLoadBalancer", &world.expand(group), "LoadBalancer", &fields)
        .unwrap();
}

#[test]
fn a_balancer_whose_ingress_is_gone_is_found_and_those_in_use_are_not() {
    let world = World::new();
    world.aws().add(Capacity::new(&world.cluster.admin, &world.name));
    for (name, annotations) in [
        ("own", Value::Null),
        ("member", json!({"alb.ingress.kubernetes.io/group.name": "NS-shared"})),
    ] {
        let spec = json!({"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}});
        let ingress = json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec});
        world.send("POST", "/apis/networking.k8s.io/v1/namespaces/NS/ingresses", &ingress);
    }
    for (name, group) in [("a", "NS/own"), ("b", "NS-shared"), ("c", "NS/gone"), ("d", "NS-empty")]
    {
        add_balancer(&world, name, group);
    }
    let mut everywhere = problems(&only_reading(&world, || scan(&world, "--eks lab")));
    everywhere.retain(|problem| problem.starts_with("ingress.leaked"));
    assert_eq!(
        everywhere,
        ["ingress.leaked ingress-group/NS-empty", "ingress.leaked ingress/NS/gone"]
    );
    (world.migrate("scan --eks lab -n NS").exits(0))
        .says("this Ingress is gone; left in AWS: load balancer c")
        .says("aws elbv2 delete-load-balancer")
        .never_says("ingress-group/");

    // Against another cluster's Ingresses, all of them would look leaked.
    world.aws().cluster.lock().unwrap()["endpoint"] = "https://other.test".into();
    (world.migrate("scan --eks lab -n NS --detailed-exitcode").exits(2))
        .says("`lab` is another cluster")
        .never_says("ingress.leaked");
}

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
    .says("blocker[drain.fits-nowhere]");

    world.aws().add(|call: &Call| {
        call.route("eks")
            .contains(&"node-groups")
            .then(|| call.refuse(403, "AccessDeniedException", "no"))
    });
    (world.migrate("scan --eks lab").exits(0))
        .says("node groups: AWS refused eks:ListNodegroups")
        .never_says("No managed node group");
}
