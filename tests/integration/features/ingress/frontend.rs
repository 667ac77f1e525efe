//! A frontend NLB is a second load balancer, with an address and a protection of its own.

use super::*;

const FRONTEND: &str = "alb.ingress.kubernetes.io/enable-frontend-nlb";

/// Gives `web` a frontend NLB, and returns its ARN and its address.
fn add_frontend(world: &World) -> [String; 2] {
    let before = balancers(world);
    world.edit(&at("web"), &annotated(FRONTEND, "true"));
    let address = frontend_address(world);
    [balancers(world).into_iter().find(|arn| !before.contains(arn)).unwrap(), address]
}

fn frontend_address(world: &World) -> String {
    eventually(|| addresses(world, &at("web")).into_iter().nth(1).ok_or("it has none".to_owned()))
}

#[test]
fn both_addresses_are_named_and_both_protections_are_looked_at() {
    let world = web();
    let [arn, second] = add_frontend(&world);
    world.preview().exits(0).says(&address(&world, &at("web"))).says(&second);

    // The annotation speaks for the ALB alone.
    world.edit(&at("web"), &annotated(ATTRIBUTES, "deletion_protection.enabled=false"));
    protect_in_aws(&world, &arn);
    refused(&world, "deletion-protection").says(&arn.replace(&world.name, "NS"));
    let own = "alb.ingress.kubernetes.io/frontend-nlb-attributes";
    world.edit(&at("web"), &annotated(own, "deletion_protection.enabled=true"));
    refused(&world, "deletion-protection").says(own);
    world.eks_plan(&teardown_with("accept: [ingress.deletion-protection]"));
    apply_with_consent(&world).exits(0).says("nothing is left in AWS");
    assert_eq!(in_aws(&world), [0, 0, 0]);
}

#[test]
fn it_goes_with_the_last_member_that_asks_for_it_though_the_group_stays() {
    let world = with_controller(OWN_NAMESPACE);
    for name in ["api", "web"] {
        add_ingress(&world, name, &annotated(GROUP, "NS"));
    }
    let [_, second] = add_frontend(&world);
    world.eks_plan(&teardown("name: api")).preview().exits(0).never_says("irreversible");
    world.eks_plan(&teardown("name: web"));
    world.without_changes(|| world.apply().exits(3).says(&second));
    apply_with_consent(&world).exits(0);
    assert_eq!(in_aws(&world), [1, 1, 1]);
    world.rollback().exits(0).says("warning[ingress.new-address]").says(&second);
}

#[test]
fn a_patch_that_replaces_or_removes_it_needs_consent() {
    let world = web();
    let first = address(&world, &at("web"));
    add_frontend(&world);
    let scheme = "alb.ingress.kubernetes.io/frontend-nlb-scheme";
    let patch = |key, value| {
        let place = "resource: ingress, name: web, namespace: NS";
        world.plan(&format!("- {{id: down, patch: {{{place}, merge: {}}}}}", annotated(key, value)))
    };
    patch(scheme, "internal").apply().exits(0).never_says("irreversible");
    for (key, value) in [(scheme, "internet-facing"), (FRONTEND, "false")] {
        let old = frontend_address(&world);
        world.without_changes(|| patch(key, value).apply().exits(3).says(&old));
        apply_with_consent(&world).exits(0);
        until("the address went", || !addresses(&world, &at("web")).contains(&old));
    }
    assert_eq!((address(&world, &at("web")), in_aws(&world)), (first, [1, 1, 1]));
}
