//! What a scan finds in AWS of Ingresses that are gone.

use serde_json::{Value, json};

use super::{only_reading, problems, scan};
use crate::common::World;
use crate::features::ingress::{
    OWN_NAMESPACE, add_ingress, alone_with_controller, at, scale_controller, with_controller,
};
use crate::lab::alb::{Tags, create};
use crate::lab::aws::capacity::Capacity;
use crate::lab::aws::xml_values;

fn add_balancer(world: &World, cluster: &str, name: &str, group: &str) {
    let subnets = xml_values(&world.aws().moto("ec2", "DescribeSubnets", &[]), "subnetId");
    let fields =
        [("Name", name), ("Subnets.member.1", &subnets[0]), ("Subnets.member.2", &subnets[1])];
    let tags = Tags { cluster, group: &world.expand(group), role: "LoadBalancer" };
    create(world.aws(), "CreateLoadBalancer", tags, &fields).unwrap();
}

fn leaks(world: &World) -> Vec<String> {
    let mut found = problems(&only_reading(world, || scan(world, "--eks lab")));
    found.retain(|problem| problem.starts_with("ingress.leaked"));
    found
}

#[test]
fn a_balancer_whose_ingress_is_gone_is_found_and_those_in_use_are_not() {
    let world = with_controller(OWN_NAMESPACE);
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
        add_balancer(&world, "lab", name, group);
    }
    assert_eq!(
        leaks(&world),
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
fn only_what_has_the_name_of_this_clusters_controller_can_be_a_leak() {
    let world = alone_with_controller("--cluster-name=green");
    world.aws().add(Capacity::new(&world.cluster.admin, &world.name));
    // The controller of another cluster goes by this one's name in EKS.
    add_balancer(&world, "lab", "live", "NS/blue");
    for name in ["clean", "stripped", "web"] {
        add_ingress(&world, name, &json!({}));
    }
    // The index of tags still has the security group of this one.
    world.send("DELETE", &at("clean"), &Value::Null);
    world.await_gone(&at("clean"));
    scale_controller(&world, 0);
    world.edit(&at("stripped"), &json!({"metadata": {"finalizers": null}}));
    world.send("DELETE", &at("stripped"), &Value::Null);
    assert_eq!(leaks(&world), ["ingress.leaked ingress/NS/stripped"]);

    world.send("DELETE", "deployments/lbc", &Value::Null);
    (world.migrate("scan --eks lab --detailed-exitcode").exits(2))
        .says("no controller here shows that the name `lab` is this cluster's")
        .says("NS/blue")
        .never_says("delete-load-balancer");
}
