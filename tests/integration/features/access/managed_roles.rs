//! The roles of node groups and Fargate profiles, which count whether or not they have nodes.

use serde_json::json;

use super::access_entries::{BOTH, cluster, consenting, eks, entries, moving_to, plan};
use super::aws_auth::{OPS, node, step};
use crate::common::World;
use crate::common::aws_auth::arns;
use crate::common::proxy::Fate;
use crate::lab::aws::Call;
use crate::lab::aws::access::mode;
use crate::lab::aws::capacity::Capacity;

pub const LINUX: &str = "AL2023_x86_64_STANDARD";
const WINDOWS: &str = "WINDOWS_CORE_2022_x86_64";
const KUBE_PROXY: &str = "  - eks:kube-proxy-windows\n";

/// Adds a group with no nodes, and names it after its image.
pub fn add_nodegroup(world: &World, role: &str, image: &str) {
    let new = || world.aws().add(Capacity::new(&world.cluster.admin, &world.name));
    world.aws().service::<Capacity>().unwrap_or_else(new).lock().add_nodegroup(json!({
        "nodegroupName": image,
        "capacityType": "ON_DEMAND",
        "instanceTypes": ["m5.large"],
        "scalingConfig": {"minSize": 0, "desiredSize": 0, "maxSize": 1},
        "nodeRole": arns(&format!("R/{role}")),
        "subnets": ["subnet-a"],
        "amiType": image,
    }));
}

fn add_fargate_profile(world: &World, role: &str) {
    let role = arns(&format!("R/{role}"));
    eks(world).0.lock().unwrap().fargate_profiles.insert("batch".to_owned(), role);
}

fn fargate(role: &str) -> String {
    node(role).replace("EC2PrivateDNSName", "SessionName") + "  - system:node-proxier\n"
}

#[test]
fn a_group_that_the_switch_would_take_from_a_node_role_blocks_before_it() {
    let world = cluster("CONFIG_MAP", &(node("nodes") + "  - ci\n"), &["eks/nodes"]);
    add_nodegroup(&world, "eks/nodes", LINUX);
    let outcome = world.without_changes(|| consenting(&world).exits(1));
    let accept = "access.entry-differs:accessentry/R/eks/nodes";
    let outcome = outcome.says(&arns(accept)).says("without the group ci");
    outcome.says(&format!("the node group {LINUX}")).never_says("goes on working");

    // The one line covers the entry both before EKS has made it and after.
    plan(&world, &format!("{}\n  accept: ['{accept}']", moving_to(BOTH)));
    consenting(&world).exits(0);
    assert_eq!(entries(&world), ["eks/nodes EC2_LINUX"]);
    plan(&world, &moving_to(BOTH));
    world.preview().exits(1).says(&arns(accept)).says("without the group ci");
}

#[test]
fn a_role_that_would_get_another_type_of_entry_blocks_before_the_switch() {
    for images in [&["CUSTOM"][..], &[WINDOWS, LINUX]] {
        let world = cluster("CONFIG_MAP", &(node("nodes") + KUBE_PROXY), &["nodes"]);
        images.iter().for_each(|image| add_nodegroup(&world, "nodes", image));
        let outcome = world.without_changes(|| consenting(&world).exits(1));
        outcome.says("type EC2_LINUX where aws-auth means EC2_WINDOWS");
    }
    let world = cluster("CONFIG_MAP", &(fargate("pods") + "  - ci\n"), &["pods"]);
    add_fargate_profile(&world, "pods");
    world.without_changes(|| consenting(&world).exits(1).says("the Fargate profile batch"));
}

#[test]
fn roles_that_lose_nothing_cross_on_the_entries_that_eks_makes() {
    let lesser = node("linux").replace("  - system:bootstrappers\n", "");
    let roles = format!("{OPS}{lesser}{}{KUBE_PROXY}{}", node("windows"), fargate("pods"));
    let world = cluster("CONFIG_MAP", &roles, &["ops", "linux", "windows", "pods"]);
    add_nodegroup(&world, "linux", LINUX);
    add_nodegroup(&world, "windows", WINDOWS);
    add_fargate_profile(&world, "pods");
    plan(&world, &moving_to("API"));
    consenting(&world).exits(0).never_says("warning[");
    let made = ["linux EC2_LINUX", "ops [] admin", "pods FARGATE_LINUX", "windows EC2_WINDOWS"];
    assert_eq!(entries(&world), made);
    assert_eq!(mode(world.aws()), "API");
}

#[test]
fn the_switch_waits_until_the_managed_roles_can_be_listed() {
    let world = cluster("CONFIG_MAP", &node("nodes"), &["nodes"]);
    world.aws().add(|call: &Call| match call.route("eks")[..] {
        [.., "fargate-profiles"] => Some(call.refuse(403, "AccessDeniedException", "no")),
        _ => None,
    });
    world.without_changes(|| consenting(&world).exits(1).says("eks:ListFargateProfiles"));
}

#[test]
fn a_role_is_guarded_while_its_group_or_profile_has_no_nodes() {
    let roles = [node("managed"), node("own"), node("idle"), fargate("pods"), fargate("former")];
    let world = cluster("CONFIG_MAP", &roles.concat(), &["managed", "own", "idle", "pods"]);
    world.proxy.rule(|seen| {
        let none = r#"{"apiVersion": "v1", "kind": "NodeList", "metadata": {}, "items": []}"#;
        if seen.url.starts_with("/api/v1/nodes") { Fate::Reply(200, none) } else { Fate::Pass }
    });
    add_nodegroup(&world, "managed", LINUX);
    add_fargate_profile(&world, "pods");
    let profile = ("InstanceProfileName", "workers");
    world.aws().moto("iam", "CreateInstanceProfile", &[profile]);
    world.aws().moto("iam", "AddRoleToInstanceProfile", &[profile, ("RoleName", "own")]);
    for (role, user) in [
        ("managed", "the node group"),
        ("own", "the instance profile workers"),
        ("pods", "the Fargate profile batch"),
    ] {
        plan(&world, &step(&format!("remove: [R/{role}]")));
        world.preview().exits(1).says("blocker[awsauth.node-role]").says(user);
    }
    let unused = step("remove: [R/idle, R/former]");
    world.plan(&unused).preview().exits(1).says("blocker[awsauth.node-role]").says("cluster.eks");
    world.eks_plan(&unused).preview().exits(0);
}
