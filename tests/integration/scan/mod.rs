//! `migrate scan`.

mod account;
mod drafts;
mod fitting;
mod leaks;
mod legacy;
mod owners;
mod problems;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::common::World;
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::rights::{RBAC, await_right, demote};
use crate::lab::eventually;

fn scan(world: &World, flags: &str) -> Value {
    world.migrate(&format!("scan -o json {flags}")).exits(0).json()
}

fn fields(list: &Value, names: &[&str]) -> Vec<String> {
    let line = |item: &Value| {
        let parts = names
            .iter()
            .map(|name| item[name].as_str().map_or_else(|| item[name].to_string(), str::to_owned));
        parts.collect::<Vec<_>>().join(" ")
    };
    let mut lines: Vec<_> = each(list).map(line).collect();
    lines.sort();
    lines
}

fn problems(scan: &Value) -> Vec<String> {
    fields(&scan["findings"], &["code", "subject"])
}

/// A Deployment of one pod, with `patch` merged in.
fn add_deployment(world: &World, name: &str, image: &str, manager: &str, patch: &Value) {
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": pod});
    let mut deployment = json!({"metadata": {"name": name}, "spec": spec});
    json_patch::merge(&mut deployment, patch);
    world.send("POST", &format!("deployments?fieldManager={manager}"), &deployment);
}

/// Leaves the world's user the `view` role, by bindings at this URL.
fn only_view(world: &World, bindings: &str) {
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"});
    let binding = json!({"metadata": {"name": "NS-view"}, "roleRef": role, "subjects": [{"kind": "User", "name": "NS"}]});
    world.send("POST", &format!("{RBAC}/{bindings}"), &binding);
    demote(world);
    await_right(world, &json!({"verb": "list", "resource": "pods", "namespace": "NS"}), true);
}

/// Kubernetes keeps times by the second.
fn let_a_second_begin() {
    let now = jiff::Timestamp::now().as_second();
    eventually(|| (jiff::Timestamp::now().as_second() > now).then_some(()).ok_or(String::new()));
}

/// Runs `work`, and asserts that the audit log has nothing new of this user: not even a dry run.
#[track_caller]
fn only_reading<T>(world: &World, work: impl FnOnce() -> T) -> T {
    let logged = || {
        let log =
            std::fs::read_to_string(world.cluster.folder.join("audit.log")).unwrap_or_default();
        let own = format!(r#""username":"{}""#, world.name);
        let lines = log.lines().filter(|line| line.contains(&own)).map(str::to_owned);
        lines.chain(world.aws().writes.lock().unwrap().clone()).collect::<Vec<_>>()
    };
    let (known, result) = (logged(), work());
    assert_eq!(logged(), known);
    result
}

#[test]
fn requests_grow_with_pages_and_not_with_objects() {
    let world = World::new();
    let requests = || {
        let urls = Arc::new(Mutex::new(Vec::new()));
        let seen = urls.clone();
        world.proxy.rule(move |request| {
            seen.lock().unwrap().push(request.url.clone());
            Fate::Pass
        });
        let components = each(&scan(&world, "-n NS")["components"]).count();
        (components, urls.lock().unwrap().len())
    };
    let (_, when_empty) = requests();
    for n in 0..15 {
        let config = json!([{"configMapRef": {"name": format!("c{n}")}}]);
        let pod = json!({"containers": [{"name": "main", "image": "app:1", "envFrom": config}]});
        add_deployment(
            &world,
            &format!("d{n}"),
            "",
            "kubectl",
            &json!({"spec": {"template": {"spec": pod}}}),
        );
    }
    for n in 0..510 {
        world.send("POST", "configmaps", &json!({"metadata": {"name": format!("c{n}")}}));
    }
    world.settle();
    assert_eq!(requests(), (15, when_empty + 1), "ConfigMaps take a second page");
    world.migrate("scan -n NS").exits(0).says("and 10 more; -v shows all");
    world.kubectl(&["delete", "namespace", "NS", "--wait=false"]);
}

#[test]
fn a_namespaces_viewer_gets_that_namespace_and_is_told_what_else_was_not_seen() {
    let world = World::new();
    add_deployment(&world, "web", "app:1", "kubectl-create", &json!({}));
    only_view(&world, "namespaces/NS/rolebindings");
    (world.migrate("scan -n NS --detailed-exitcode").exits(2))
        .says("NS/web")
        .says("Helm releases; changes to Secrets: you may not list secrets")
        .says("No problems in what was checked");
    (world.migrate("scan").exits(1))
        .says("nothing could be scanned: you may not list")
        .says("--namespace");
}

#[test]
fn wrong_input_is_named() {
    let world = World::new();
    world.migrate("scan -n NS-typo").exits(1).says("has no namespace `NS-typo`");
    for (table, complaint) in [
        ("[a]", "it has to map names to components"),
        ("app: {image: [app], chart: app}", "in `app`, unknown field `image`"),
        ("app: {images: [app], chart: ./none}", "cannot read the chart"),
        ("cilium: {repo: 'https://me:hunter2@mirror.test'}", "`repo` is not a URL without a login"),
    ] {
        world.write("known.yaml", table);
        world.migrate("scan --known known.yaml").exits(1).says(complaint).never_says("hunter2");
    }
}
