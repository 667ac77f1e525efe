//! Teardowns that go ahead: to the end, to the last resort, and back.

use super::*;
use crate::common::harness::Scenario;
use crate::lab::alb::{Tags, create};

fn after(first: &str, id: &str, second: &str) -> String {
    format!("{first}\n{}", second.replacen(", ", &format!(", needs: [{id}], "), 1))
}

fn group_of_two() -> World {
    let world = with_controller(OWN_NAMESPACE);
    for name in ["api", "web"] {
        add_ingress(&world, name, &annotated(GROUP, "NS"));
    }
    world
}

#[test]
fn leaving_a_group_keeps_every_promise() {
    Scenario {
        setup: &|| group_of_two().eks_plan(&teardown("name: web")).clone(),
        check: &|world| assert_eq!((world.find(&at("web")), in_aws(world)), (None, [1, 1, 1])),
        keeps_uids: false,
    }
    .prove();
}

#[test]
fn losing_the_load_balancer_needs_consent_and_undo_gives_a_new_address() {
    let world = web();
    let old = address(&world, &at("web"));
    world.without_changes(|| world.apply().exits(3).says("irreversible").says(&old));
    apply_with_consent(&world).exits(0).says("nothing is left in AWS");
    assert_eq!((world.find(&at("web")), in_aws(&world)), (None, [0, 0, 0]));
    world.without_changes(|| world.apply().exits(0).never_says("warning["));

    scale_controller(&world, 0);
    world.rollback().exits(0).says("warning[ingress.new-address]");
    assert_eq!(world.get(&at("web"))["metadata"]["finalizers"], Value::Null);
    scale_controller(&world, 1);
    assert_ne!(address(&world, &at("web")), old);
}

#[test]
fn a_group_across_namespaces_keeps_its_load_balancer() {
    let world = with_controller(ALL_NAMESPACES);
    add_namespace(&world, "NS-new");
    add_ingress(&world, "front", &annotated(GROUP, "NS"));
    add_ingress(
        &world,
        "api",
        &json!({"metadata": {"namespace": "NS-new", "annotations": {GROUP: "NS"}}}),
    );
    let done = world.eks_plan(&teardown("name: front")).apply().exits(0);
    done.says("ingress.alb-stays").says("ingress/NS-new/api").never_says("irreversible");
    assert_eq!(in_aws(&world), [1, 1, 1]);
    world.rollback().exits(0).never_says("new-address");
}

#[test]
fn the_last_members_of_a_group_go_in_order_or_together() {
    let world = group_of_two();
    let (first, second) =
        (teardown("name: api").replace("id: down", "id: first"), teardown("name: web"));
    world.eks_plan(&format!("{first}\n{second}")).preview().exits(1).says("ingress.teardown-order");
    world
        .eks_plan(&after(&first, "first", &second))
        .preview()
        .exits(0)
        .says("1 irreversible change");
    world
        .eks_plan(&teardown("selector: served=yes"))
        .preview()
        .exits(0)
        .says("irreversible")
        .never_says("alb-stays");
    apply_with_consent(&world).exits(0);
    assert_eq!(in_aws(&world), [0, 0, 0]);
}

const REPAIR: &str = "- {id: repair, patch: {resource: deploy, name: lbc, namespace: NS, merge: {spec: {replicas: 1}}}}";

#[test]
fn one_plan_repairs_the_controller_and_tears_down() {
    let world = web();
    scale_controller(&world, 0);
    world.preview().exits(1).says("scaled to zero");
    world.eks_plan(&after(REPAIR, "repair", &teardown("name: web")));
    world.preview().exits(0).says("deferred[ingress.controller-unready]").says("irreversible");
    apply_with_consent(&world).exits(0);
    assert_eq!(in_aws(&world), [0, 0, 0]);
}

#[test]
fn one_that_is_stuck_already_is_diagnosed_and_carried_to_the_end() {
    let world = web();
    circumstances(&world).security_group_in_use.store(true, Ordering::SeqCst);
    scale_controller(&world, 0);
    world.send("DELETE", &at("web"), &Value::Null);
    world.preview().exits(1).says("blocker[ingress.controller-unready]");

    let in_aws_too = circumstances(&world);
    world.proxy.once(
        |seen| seen.writes("/ingresses/web"),
        move || {
            in_aws_too.security_group_in_use.store(false, Ordering::SeqCst);
            Fate::Pass
        },
    );
    world.eks_plan(&after(REPAIR, "repair", &teardown("name: web"))).apply().exits(0);
    assert_eq!((world.find(&at("web")), in_aws(&world)), (None, [0, 0, 0]));
}

#[test]
fn a_resumed_run_still_confirms_what_was_recorded() {
    let world = with_controller(OWN_NAMESPACE);
    add_ingress(&world, "web", &annotated(GROUP, "NS"));
    let stray = create(
        world.aws(),
        "CreateTargetGroup",
        Tags { cluster: "lab", group: &world.name, role: "old" },
        &[("Name", "stray"), ("TargetType", "lambda")],
    );
    let stray = &xml_values(&stray.unwrap(), "TargetGroupArn")[0];
    kill_after_delete(world.eks_plan(&teardown("name: web")));
    eventually(|| world.find(&at("web")).map_or(Ok(()), |ingress| Err(ingress.to_string())));
    world.aws().moto(
        ELB,
        "RemoveTags",
        &[("ResourceArns.member.1", stray), ("TagKeys.member.1", "ingress.k8s.aws/stack")],
    );

    world.eks_plan(&teardown_with("timeout: 1s"));
    world
        .apply()
        .exits(1)
        .says("left in AWS: target group stray")
        .says(&format!("--target-group-arn '{stray}'"));
    world.aws().moto(ELB, "DeleteTargetGroup", &[("TargetGroupArn", stray)]);
    world.apply().exits(0).says("nothing is left in AWS");
}

#[test]
fn the_last_resort_takes_only_its_own_finalizer_and_lists_what_is_left() {
    let world = with_controller(OWN_NAMESPACE);
    add_ingress(&world, "web", &json!({"metadata": {"finalizers": ["example.test/audit"]}}));
    circumstances(&world).security_group_in_use.store(true, Ordering::SeqCst);
    kill_after_delete(world.eks_plan(&teardown("name: web")));
    eventually(|| {
        Some(()).filter(|()| in_aws(&world) == [0, 0, 1]).ok_or("AWS has more".to_owned())
    });
    world.eks_plan(&teardown_with("timeout: 1s"));
    world.without_changes(|| world.apply().exits(1).says("timed out waiting for the controller"));

    world.eks_plan(&teardown("name: web, removeFinalizer: true, removeFinalizerAfter: 1s"));
    world.preview().exits(0).says("the last resort, only if it is still held after 1s");
    let run = world.start("apply plan.yaml --yes");
    eventually(|| {
        let finalizers = &world.get(&at("web"))["metadata"]["finalizers"];
        (*finalizers == json!(["example.test/audit"])).then_some(()).ok_or(finalizers.to_string())
    });
    world.edit(&at("web"), &json!({"metadata": {"finalizers": null}}));
    world
        .finish(run)
        .exits(0)
        .says("aws ec2 delete-security-group --group-id sg-")
        .says("resources are left in AWS")
        .never_says("delete-load-balancer");
    world.apply().exits(0).says("warning[ingress.leaked]");
}

#[test]
fn the_last_resort_serves_without_a_controller_and_is_not_used_with_one() {
    let world = web();
    world.eks_plan(&teardown("name: web, removeFinalizer: true"));
    apply_with_consent(&world).exits(0).says("ingress.last-resort").says("nothing is left in AWS");
    assert_eq!(
        world.audited_writes().iter().filter(|write| write.contains("/ingresses/")).count(),
        1
    );

    world.rollback().exits(0);
    address(&world, &at("web"));
    scale_controller(&world, 0);
    world.eks_plan(&teardown("name: web, removeFinalizer: true, removeFinalizerAfter: 1s"));
    apply_with_consent(&world).exits(0).says("delete-load-balancer").says("delete-target-group");
    assert_eq!((world.find(&at("web")), in_aws(&world)), (None, [1, 1, 1]));
    world.rollback().exits(0);
    assert_eq!(world.get(&at("web"))["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn the_controller_and_the_class_go_only_after_their_ingresses() {
    let world = with_controller(OWN_NAMESPACE);
    add_class(&world, "NS", &Value::Null);
    add_ingress(&world, "web", &by_class_name());
    let controller = "- {id: controller, delete: {resource: deploy, name: lbc, namespace: NS}}";
    let class = "- {id: class, delete: {resource: ingressclass, name: NS}}";
    let down = teardown("name: web");
    for plan in
        [after(controller, "controller", &down), format!("{down}\n{controller}"), class.to_owned()]
    {
        world.eks_plan(&plan).preview().exits(1).says("blocker[ingress.stranded]");
    }
    world.eks_plan(&after(&after(&down, "down", class), "class", controller));
    world.preview().exits(0).never_says("stranded");

    // The Ingress is still there when the run is resumed.
    circumstances(&world).security_group_in_use.store(true, Ordering::SeqCst);
    kill_after_delete(&world);
    world.preview().exits(0);
    circumstances(&world).security_group_in_use.store(false, Ordering::SeqCst);
    apply_with_consent(&world).exits(0);
    assert_eq!((world.find("deployments/lbc"), in_aws(&world)), (None, [0, 0, 0]));
    world.apply().exits(0);
}
