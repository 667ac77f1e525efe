//! `configRollout` with real containers, which are asked what they have in their environment.

use serde_json::json;

use super::{APP, change_then_roll, pods, roll};
use crate::common::node::{self, IMAGE};
use crate::common::{World, config_map};

fn app() -> World {
    let world = node::world();
    world.send(
        "POST",
        "secrets",
        &json!({"metadata": {"name": "db"}, "stringData": {"pw": "one"}}),
    );
    let sources = json!([{"configMapRef": {"name": "app"}}, {"secretRef": {"name": "db"}}]);
    let container =
        json!({"name": "app", "image": IMAGE, "command": ["sleep", "3600"], "envFrom": sources});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    let template = json!({"metadata": {"labels": {"app": "app"}}, "spec": pod});
    let spec =
        json!({"replicas": 1, "selector": {"matchLabels": {"app": "app"}}, "template": template});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}, "spec": spec});
    world.by_hand(&format!("{}\n---\n{deployment}", config_map("app", "{level: old}")));
    world
}

fn environment(world: &World) -> String {
    let names = pods(world, "/metadata/name");
    assert_eq!(names.len(), 1);
    let name = names[0].as_str().unwrap();
    world.kubectl(&["exec", name, "--", "sh", "-c", "echo $level $pw"]).stdout.trim().to_owned()
}

#[test]
#[ignore = "needs root; run scripts/test --real-node"]
fn pods_read_the_new_config_and_after_rollback_the_old() {
    let world = app();
    world.plan(&change_then_roll(APP)).apply().exits(0);
    assert_eq!(environment(&world), "new one");
    world.rollback().exits(0);
    assert_eq!(environment(&world), "old one");

    world.plan(&roll(&format!("{APP}, baseline: true"))).apply().exits(0);
    world.edit("secrets/db", &json!({"stringData": {"pw": "two"}}));
    assert_eq!(environment(&world), "old one");
    world.apply().exits(0).says("a change in secret/db");
    assert_eq!(environment(&world), "old two");
    world.send("DELETE", "deployments/app", &json!(null));
}
