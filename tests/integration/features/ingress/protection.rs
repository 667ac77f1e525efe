//! Deletion protection, wherever it is set, and where it cannot be seen.

use super::*;
use crate::lab::alb::HIDDEN_NAME;
use crate::lab::aws::Call;

const PROTECTED: &str = "deletion_protection.enabled=true";
const UNSEEN: &str = "accept: ['ingress.protection-unknown:aws']";

#[test]
fn deletion_protection_by_annotation_even_for_one_member_of_a_group() {
    let world = with_controller(OWN_NAMESPACE);
    add_ingress(&world, "api", &annotated(GROUP, "NS"));
    add_ingress(
        &world,
        "web",
        &json!({"metadata": {"annotations": {GROUP: "NS", ATTRIBUTES: PROTECTED}}}),
    );
    refused(world.eks_plan(&teardown("name: web")), "deletion-protection").says("never removes");
    let merge = annotated(ATTRIBUTES, "deletion_protection.enabled=false");
    let lift = format!(
        "- {{id: lift, patch: {{resource: ingress, name: web, namespace: NS, merge: {merge}}}}}"
    );
    world.eks_plan(&format!("{lift}\n{}", teardown_with("needs: [lift]")));
    world.apply().exits(0);
}

#[test]
fn deletion_protection_by_class_parameters() {
    let world = with_controller(OWN_NAMESPACE);
    add_class(
        &world,
        "NS",
        &json!({"loadBalancerAttributes": [{"key": "deletion_protection.enabled", "value": "true"}]}),
    );
    add_ingress(&world, "web", &by_class_name());
    refused(world.eks_plan(&teardown("name: web")), "deletion-protection")
        .says("ingressclassparams/NS");
}

#[test]
fn deletion_protection_in_aws_alone() {
    let world = web();
    protect_in_aws(&world, &balancers(&world)[0]);
    refused(&world, "deletion-protection")
        .says("protection in AWS")
        .says("modify-load-balancer-attributes");
    world.eks_plan(&teardown_with("accept: [ingress.deletion-protection]"));
    apply_with_consent(&world).exits(0);
    assert_eq!(in_aws(&world), [0, 0, 0]);
}

#[test]
fn no_step_overrides_a_protection_that_it_has_not_looked_for() {
    let world = web();
    add_ingress(&world, "api", &json!({}));
    protect_in_aws(&world, &balancers(&world)[0]);
    let both = refused(world.plan(&teardown("selector: served=yes")), "protection-unknown:aws");
    assert_eq!(both.says("cluster: {eks: NAME}").text().matches("blocker[").count(), 1);
    world.eks_plan("- {id: down, delete: {resource: ingress, name: web, namespace: NS}}");
    refused(&world, "protection-unknown:aws").says("ingressTeardown");

    world.plan(&teardown_with(UNSEEN)).preview().exits(0).says("warning[ingress.unchecked]");
    world.edit(&at("web"), &annotated(ATTRIBUTES, "deletion_protection.enabled=false"));
    world.plan(&teardown("name: web")).preview().exits(0).says("irreversible");
}

#[test]
fn what_could_not_be_looked_at_is_never_called_clean() {
    let world = web();
    for action in ["DescribeLoadBalancerAttributes", "DescribeSecurityGroups", "GetResources"] {
        world.aws().add(move |call: &Call| {
            (call.action() == action).then(|| call.refuse(400, "AccessDeniedException", "no"))
        });
        refused(&world, "protection-unknown:aws").says(action);
    }
    world.eks_plan(&teardown_with(UNSEEN));
    apply_with_consent(&world).exits(0).says("tag:GetResources").says("AWS was not checked");
}

#[test]
fn tags_that_never_found_the_load_balancer_do_not_prove_it_gone() {
    let world = alone_with_controller(&format!("--cluster-name={}", HIDDEN_NAME.0));
    add_ingress(&world, "web", &json!({}));
    refused(world.eks_plan(&teardown("name: web")), "protection-unknown:aws");
    world.migrate("scan --eks lab").exits(0).says("leaked load balancers: the --cluster-name of");
    world.eks_plan(&teardown_with(UNSEEN));
    apply_with_consent(&world).exits(0).says("had its tags").never_says("nothing is left");
}
