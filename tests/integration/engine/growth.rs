//! Large jobs: how many requests they take, and that what is shared between steps hides nothing.

use serde_json::{Value, json};

use crate::common::objects::deleting;
use crate::common::proxy::Fate;
use crate::common::{World, config_map};

/// The fewest that are read by listing.
pub const MANY: usize = 16;

pub fn having(requests: &[String], part: &str) -> usize {
    requests.iter().filter(|request| request.contains(part)).count()
}

/// Counts the requests about single objects, but for the Lease, which is renewed by the clock.
pub fn singles(requests: &[String]) -> usize {
    let is_single = |it: &&String| {
        it.contains("/namespaces/") && !it.contains("limit=") && !it.contains("/kube-system")
    };
    requests.iter().filter(is_single).count()
}

fn add_config_map(world: &World, name: &str, owners: &[Value]) {
    world.send(
        "POST",
        "configmaps",
        &json!({"metadata": {"name": name, "ownerReferences": owners}}),
    );
}

#[test]
fn steps_that_delete_share_their_search_for_dependents() {
    let world = World::new();
    let names = Vec::from_iter((0..MANY).map(|n| format!("c{n}")));
    names.iter().for_each(|name| add_config_map(&world, name, &[]));
    add_config_map(&world, "child", &[world.owner_reference("c15")]);
    world.plan(&String::from_iter(
        names.iter().map(|name| deleting(name, &format!("cm/{name}"), "")),
    ));
    let requests = world.proxy.record(|| world.apply().exits(0).says("child"));
    // A slow machine may take long enough for a search to be made again, but not for each step.
    assert!(having(&requests, "/limitranges?") < MANY, "{requests:#?}");
    assert!(singles(&requests) <= 7 * MANY, "{requests:#?}");
    world.rollback().exits(0);
    assert_eq!(
        world.get("configmaps/child")["metadata"]["ownerReferences"][0]["uid"],
        world.uid("configmaps/c15")
    );
}

#[test]
fn a_dependent_that_has_come_with_an_earlier_step_is_not_missed_by_a_shared_search() {
    let world = World::new();
    ["first", "second"].iter().for_each(|name| add_config_map(&world, name, &[]));
    world.plan(
        &(deleting("first", "cm/first", "") + &deleting("second", "cm/second", "needs: [first]")),
    );
    let other = world.clone();
    world.proxy.once(
        |seen| seen.writes("/configmaps/first"),
        move || {
            add_config_map(&other, "late", &[other.owner_reference("second")]);
            Fate::Pass
        },
    );
    world.apply().exits(1).says("late, which the preview did not show");
    assert!(world.find("configmaps/late").is_some());
}

#[test]
fn a_namespace_is_searched_anew_even_by_a_step_that_needs_no_other() {
    let world = World::new();
    world.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "NS-b"}}));
    let role = json!({"metadata": {"name": "NS"}});
    world.send("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", &role);
    world.plan("- {id: first, delete: {resource: clusterrole, name: NS}}\n- {id: second, delete: {resource: ns, name: NS-b}}");
    let other = world.clone();
    world.proxy.once(
        |seen| seen.writes("/clusterroles/"),
        move || {
            other.send(
                "POST",
                "/api/v1/namespaces/NS-b/configmaps",
                &json!({"metadata": {"name": "late"}}),
            );
            Fate::Pass
        },
    );
    let run = world.migrate("apply plan.yaml --yes --parallelism 1 --allow-irreversible second");
    run.exits(1).says("late, which the preview did not show");
}

#[test]
fn a_rollback_in_many_namespaces_lists_most_kinds_once_and_still_finds_what_is_attached() {
    let world = World::new();
    let namespaces = Vec::from_iter((0..MANY).map(|n| format!("NS-{n:02}")));
    for name in &namespaces {
        world.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    }
    let objects = namespaces.iter().map(|name| config_map("made", "{a: b}").replace("NS", name));
    world.plan(&format!(
        "- {{id: all, manifest: {{objects: [{}]}}}}",
        Vec::from_iter(objects).join(", ")
    ));
    world.apply().exits(0);
    for (home, kind) in [("NS-14", "secrets"), ("NS-15", "serviceaccounts")] {
        let uid = world.uid(&format!("/api/v1/namespaces/{home}/configmaps/made"));
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "made", "uid": uid});
        let metadata = json!({"name": "theirs", "ownerReferences": [owner]});
        world.send(
            "POST",
            &format!("/api/v1/namespaces/{home}/{kind}"),
            &json!({"metadata": metadata}),
        );
    }
    let requests =
        world.proxy.record(|| world.rollback().exits(5).says("14/theirs").says("15/theirs"));
    assert!(having(&requests, "/limitranges?") < MANY, "{requests:#?}");
    assert_eq!(having(&requests, "/api/v1/secrets"), 0);
}

#[test]
fn services_are_restored_with_one_look_at_the_addresses_and_no_request_if_they_are_there() {
    let world = World::new();
    let service = |name: String, address: &Value| json!({"metadata": {"name": name}, "spec": {"clusterIP": address, "ports": [{"port": 80}]}});
    let address = |name: &str| world.get(&format!("services/{name}"))["spec"]["clusterIP"].clone();
    (0..MANY).for_each(|n| {
        drop(world.send("POST", "services", &service(format!("s{n}"), &Value::Null)))
    });
    world.plan("- {id: save, backup: {resources: [services], namespace: NS}}").apply().exits(0);
    let restore = || world.migrate("restore state/backups --yes").exits(0);
    assert_eq!(having(&world.proxy.record(restore), "/services/"), 0);

    let [lost, kept] = ["s0", "s1"].map(address);
    (0..MANY).for_each(|n| drop(world.send("DELETE", &format!("services/s{n}"), &Value::Null)));
    world.send("POST", "services", &service("rival".into(), &lost));
    let requests = world.proxy.record(|| restore().says("comes back with a new one"));
    assert!(having(&requests, "/api/v1/services?") < MANY / 2, "{requests:#?}");
    assert!(singles(&requests) <= 4 * MANY, "{requests:#?}");
    assert_eq!([address("rival"), address("s1")], [lost, kept]);
}
