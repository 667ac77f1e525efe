//! `ingressClass`.

use super::*;
use crate::common::harness::Scenario;

fn reclass<'w>(world: &'w World, class: &str) -> &'w World {
    world.plan(&format!(
        "- {{id: move, ingressClass: {{namespace: NS, name: web, class: {class}}}}}"
    ))
}

#[test]
fn moving_to_a_new_class_keeps_every_promise() {
    let check = |world: &World| {
        let ingress = world.get(&at("web"));
        assert_eq!(ingress["spec"]["ingressClassName"], world.expand("NS-new"));
        assert_eq!(ingress["metadata"]["annotations"][CLASS], Value::Null);
        assert_eq!(
            world.get(&format!("{CLASSES}/NS-new"))["spec"]["controller"],
            "ingress.k8s.aws/alb"
        );
        assert_eq!(in_aws(world), [1, 1, 1]);
    };
    Scenario { setup: &|| reclass(&web(), "NS-new").clone(), check: &check, keeps_uids: true }
        .prove();
}

#[test]
fn a_jobs_role_covers_a_class_that_is_added_later() {
    let world = web();
    crate::common::rights::become_job(reclass(&world, "NS-new"), "plan.yaml");
    add_class(&world, "NS-later", &json!({"scheme": "internal"}));
    world.preview().exits(0);
}

#[test]
fn a_class_that_would_replace_the_load_balancer_blocks() {
    let world = web();
    for (class, params, words) in [
        (
            "NS-group",
            json!({"group": {"name": "edge"}}),
            "group would change from `NS/web` to `edge`",
        ),
        ("NS-public", json!({"scheme": "internet-facing"}), "scheme would change from `internal`"),
    ] {
        add_class(&world, class, &params);
        reclass(&world, class)
            .preview()
            .exits(1)
            .says("blocker[ingress.replaces-alb]")
            .says(words)
            .says("irreversible");
    }
    add_class(&world, "NS-few", &json!({"namespaceSelector": {"matchLabels": {"a": "b"}}}));
    reclass(&world, "NS-few").preview().exits(1).says("only for namespaces with a=b");
    add_class(&world, "NS-same", &json!({"scheme": "internal"}));
    reclass(&world, "NS-same").apply().exits(0).says("overrides its annotations");
}

#[test]
fn the_controller_replaces_the_load_balancer_when_the_preview_says_so_and_only_then() {
    let world = web();
    let reconciled = || {
        let events = world.get("events?fieldSelector=reason=SuccessfullyReconciled");
        each(&events["items"]).map(|event| event["count"].as_u64().unwrap_or(1)).sum::<u64>()
    };
    for (class, params, is_replaced) in [
        ("NS-same", json!({"scheme": "internal"}), false),
        ("NS-public", json!({"scheme": "internet-facing"}), true),
        ("NS-group", json!({"scheme": "internet-facing", "group": {"name": "NS"}}), true),
    ] {
        add_class(&world, class, &params);
        let (old, rounds) = (address(&world, &at("web")), reconciled());
        world.plan(&format!(
            "- {{id: down, accept: [ingress.replaces-alb], ingressClass: {{namespace: NS, name: web, class: {class}}}}}"
        ));
        assert_eq!(world.preview().exits(0).text().contains("irreversible"), is_replaced);
        apply_with_consent(&world).exits(0);
        until("the controller did as foreseen", || {
            reconciled() > rounds
                && (address(&world, &at("web")) != old) == is_replaced
                && in_aws(&world) == [1, 1, 1]
        });
    }
}

#[test]
fn a_group_that_loses_its_scheme_only_when_all_have_moved_blocks() {
    let world = with_controller(OWN_NAMESPACE);
    add_class(&world, "NS", &json!({"scheme": "internet-facing"}));
    let mut member = by_class_name();
    member["metadata"]["annotations"][GROUP] = "NS".into();
    for name in ["api", "web"] {
        add_ingress(&world, name, &member);
    }
    add_class(&world, "NS-plain", &Value::Null);
    reclass(&world, "NS-plain").preview().exits(0).says("loses every setting");
    world
        .plan("- {id: move, ingressClass: {namespace: NS, selector: served=yes, class: NS-plain}}")
        .preview()
        .exits(1)
        .says("blocker[ingress.replaces-alb]");
}

#[test]
fn nothing_is_moved_between_controllers() {
    let world = web();
    world.send(
        "POST",
        CLASSES,
        &json!({"metadata": {"name": "NS-auto"}, "spec": {"controller": "eks.amazonaws.com/alb"}}),
    );
    reclass(&world, "NS-auto")
        .preview()
        .exits(1)
        .says("blocker[ingress.class-mismatch]")
        .says("Auto Mode");
    scale_controller(&world, 0);
    world.edit(&at("web"), &annotated(CLASS, "nginx"));
    world.without_changes(|| {
        reclass(&world, "NS")
            .apply()
            .exits(1)
            .says("blocker[ingress.class-mismatch]")
            .says("`nginx`")
    });
}

#[test]
fn rollback_keeps_a_class_that_others_have_come_to_use() {
    let world = web();
    world
        .plan("- {id: move, ingressClass: {namespace: NS, selector: served=yes}}")
        .apply()
        .exits(0);
    add_ingress(&world, "later", &by_class_name());
    world.rollback().exits(5).says("rollback.in-use").says("ingress/NS/later");
    assert_eq!(world.get(&at("web"))["metadata"]["annotations"][CLASS], *world.name);
}
