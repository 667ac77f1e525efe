//! Deletes that hang with no event to say why. Each is made to hang, so the controller proves it.

use super::*;

const IN_USE: &str = "failed to delete securityGroup";

/// Plays the kubelet's part in `kubectl logs`, with its limits.
fn serve_log(world: &World) {
    let circumstances = circumstances(world);
    world.proxy.rule(move |seen| {
        let Some((_, query)) = seen.url.split_once("/log?") else { return Fate::Pass };
        let limit = |name| {
            let value = query.split('&').find_map(|pair| pair.strip_prefix(name));
            value.map_or(usize::MAX, |value: &str| value.parse().unwrap())
        };
        let log = circumstances.log.lock().unwrap();
        let lines = Vec::from_iter(log.lines());
        let mut tail = lines[lines.len().saturating_sub(limit("tailLines="))..].join("\n");
        tail.truncate(limit("limitBytes="));
        Fate::Reply(200, tail.leak())
    });
}

/// Deletes `web` by hand, and waits until the controller has failed to release it.
fn assert_delete_hangs(world: &World, error: &str) {
    world.send("DELETE", &at("web"), &Value::Null);
    until(error, || circumstances(world).log.lock().unwrap().contains(error));
    assert!(world.find(&at("web")).is_some());
}

#[test]
fn the_controllers_log_says_why_it_does_not_let_go() {
    let world = web();
    add_ingress(&world, "member", &annotated(GROUP, "NS"));
    let success = world.expand(r#""ingressGroup":"NS/web""#);
    until("the log has a success", || circumstances(&world).log.lock().unwrap().contains(&success));
    circumstances(&world).security_group_in_use.store(true, Ordering::SeqCst);
    world.send("DELETE", &at("member"), &Value::Null);
    assert_delete_hangs(&world, IN_USE);
    world.eks_plan(&teardown_with("timeout: 2s"));
    world
        .proxy
        .rule(|seen| if seen.url.contains("/log?") { Fate::Reply(403, "{}") } else { Fate::Pass });
    world
        .apply()
        .exits(1)
        .says("has not removed its finalizer")
        .says("kubectl logs deploy/lbc -n NS");

    serve_log(&world);
    until("a scan explains both", || {
        let scan = world.migrate("scan -n NS -o json").exits(0).json();
        each(&scan["findings"]).filter(|it| it.to_string().contains(IN_USE)).count() == 2
    });
    world.preview().exits(0).says("warning[ingress.stuck]").says(IN_USE).says("network interface");
    let failed = world.apply().exits(1).text();
    let (_, reason) = failed.split_once("timed out waiting for the controller").unwrap();
    assert!(reason.contains(IN_USE), "{failed}");
}

#[test]
fn a_member_whose_namespace_its_class_no_longer_admits() {
    let world = with_controller(ALL_NAMESPACES);
    let label = |value: Value| {
        world.edit("/api/v1/namespaces/NS-new", &json!({"metadata": {"labels": {"edge": value}}}));
    };
    add_namespace(&world, "NS-new");
    label("yes".into());
    add_class(
        &world,
        "NS",
        &json!({"group": {"name": "NS"}, "namespaceSelector": {"matchLabels": {"edge": "yes"}}}),
    );
    let mut member = by_class_name();
    member["metadata"]["namespace"] = "NS-new".into();
    add_ingress(&world, "api", &member);
    add_ingress(&world, "web", &annotated(GROUP, "NS"));
    world.eks_plan(&teardown("name: web")).preview().exits(0);

    label(Value::Null);
    refused(&world, "group-broken").says("ingress/NS-new/api").says("namespaces with edge=yes");
    assert_delete_hangs(&world, "invalid");
    world.migrate("scan -n NS").exits(0).says("namespaces with edge=yes");
    label("yes".into());
    world.apply().exits(0);
}

#[test]
fn two_default_classes_and_one_ingress_with_no_class_stop_every_group() {
    let world = alone_with_controller(OWN_NAMESPACE);
    add_ingress(&world, "web", &json!({}));
    let spec = json!({"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}});
    let classless = json!({"metadata": {"name": "classless"}, "spec": spec});
    world.send("POST", at("").trim_end_matches('/'), &classless);
    let add_default = |name: &str| {
        let mut class = annotated("ingressclass.kubernetes.io/is-default-class", "true");
        class["metadata"]["name"] = name.into();
        class["spec"] = json!({"controller": "example.test/other"});
        world.send("POST", CLASSES, &class);
    };
    add_default("one");
    world.eks_plan(&teardown("name: web")).preview().exits(0);
    add_default("two");
    refused(&world, "class-missing").says("`one`, `two`").says("ingress/NS/classless");
    assert_delete_hangs(&world, "multiple default");
    world.send("DELETE", &format!("{CLASSES}/two"), &Value::Null);
    world.apply().exits(0);
}

#[test]
fn a_failure_that_every_member_reports_is_laid_to_the_one_that_causes_it() {
    let world = with_controller(OWN_NAMESPACE);
    for name in ["api", "faulty", "shop", "web"] {
        add_ingress(&world, name, &annotated(GROUP, "NS"));
    }
    world.edit(&at("faulty"), &annotated("alb.ingress.kubernetes.io/listen-ports", "eighty"));
    until("all have the event", || {
        each(&world.get("events?fieldSelector=reason=FailedBuildModel")["items"]).count() >= 4
    });
    let blocked = refused(world.eks_plan(&teardown("name: web")), "group-broken");
    let blocked = blocked.says("ingress.group-broken:ingress/NS/faulty").text();
    assert_eq!(blocked.matches("blocker[").count(), 1, "{blocked}");
    world.eks_plan(&teardown("name: faulty")).apply().exits(0);
    assert_eq!(in_aws(&world), [1, 3, 1]);
}
