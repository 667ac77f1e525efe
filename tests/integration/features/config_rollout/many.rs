//! Many workloads: each round looks at its own, and still stops for trouble with any other.

use serde_json::json;

use super::{change_then_roll, template_annotations};
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::{World, config_map, deployment};
use crate::engine::growth::{MANY, having, singles};

fn name(number: usize) -> String {
    format!("w{number:02}")
}

/// Workloads of one pod each, which all read the ConfigMap `app`.
fn world_of(count: usize, fields: &str) -> World {
    let world = World::new();
    let workload = |n| {
        let own = format!(r#""configMapRef":{{"name":"{}"}}"#, name(n));
        deployment(&name(n), "app:1")
            .replace(&own, r#""configMapRef":{"name":"app"}"#)
            .replace(r#""replicas":2"#, r#""replicas":1"#)
    };
    let objects = (0..count).map(workload).chain([config_map("app", "{level: old}")]);
    world.by_hand(&Vec::from_iter(objects).join("\n---\n"));
    let named = Vec::from_iter((0..count).map(|n| format!("deployment/{}", name(n))));
    world.plan(&change_then_roll(&format!("workloads: [{}], {fields}", named.join(", "))));
    world
}

fn is_stamped(world: &World, number: usize) -> bool {
    template_annotations(world, &format!("deployments/{}", name(number))).is_object()
}

fn assert_all_read(world: &World, level: &str) {
    let pods = world.settle().get("pods");
    assert!(
        each(&pods["items"]).all(|pod| pod["status"]["message"].to_string().contains(level)),
        "{pods}"
    );
}

#[test]
fn each_takes_a_few_requests_there_and_back() {
    let world = world_of(MANY, "");
    let there = world.proxy.record(|| world.apply().exits(0).says("16 workloads up to date"));
    assert!(singles(&there) <= 7 * MANY, "{there:#?}");
    assert!(having(&there, "/deployments?limit") <= 5, "{there:#?}");
    assert_all_read(&world, "new");
    let back = world.proxy.record(|| world.rollback().exits(0));
    assert!(singles(&back) <= 8 * MANY, "{back:#?}");
    assert_all_read(&world, "old");
}

#[test]
fn all_are_rolled_by_a_user_who_may_not_watch() {
    let world = world_of(3, "atOnce: 1");
    world.proxy.rule(|seen| {
        if seen.url.contains("watch=true") { Fate::Reply(403, "no") } else { Fate::Pass }
    });
    world.apply().exits(0).says("3 workloads up to date");
    assert_all_read(&world, "new");
}

#[test]
fn one_that_has_rolled_and_then_breaks_holds_back_the_rest() {
    let world = world_of(4, "atOnce: 1");
    let plan = std::fs::read_to_string(world.path("plan.yaml")).unwrap();
    world.write("plan.yaml", &plan.replace("id: roll", "id: roll, timeout: 20s"));
    let other = world.clone();
    world.proxy.once(|seen| seen.writes("/deployments/w02"), move || {
        let broken = json!([{"name": "w00", "image": "broken", "envFrom": [{"configMapRef": {"name": "app"}}]}]);
        other.edit("deployments/w00", &json!({"spec": {"template": {"spec": {"containers": broken}}}}));
        Fate::Pass
    });
    world.apply().exits(1).says("w00 to roll out");
    assert!(is_stamped(&world, 2) && !is_stamped(&world, 3));
}

#[test]
fn configuration_that_someone_edits_midway_is_not_rolled_out_to_the_rest() {
    let world = world_of(3, "atOnce: 1");
    let other = world.clone();
    world.proxy.once(
        |seen| seen.writes("/deployments/w01"),
        move || {
            other.edit("configmaps/app", &json!({"data": {"level": "theirs"}}));
            Fate::Pass
        },
    );
    world.apply().exits(1).says("does not hold the value that was just written");
    assert!(!is_stamped(&world, 2));
}

#[test]
fn one_that_loses_the_label_midway_is_spared() {
    let world = world_of(3, "");
    let label = |world: &World, number, value: Option<&str>| {
        world.edit(
            &format!("deployments/{}", name(number)),
            &json!({"metadata": {"labels": {"roll": value}}}),
        );
    };
    (0..3).for_each(|number| label(&world, number, Some("yes")));
    let other = world.plan(&change_then_roll("selector: roll=yes, atOnce: 1")).clone();
    world.proxy.once(
        |seen| seen.writes("/deployments/w01"),
        move || {
            label(&other, 2, None);
            Fate::Pass
        },
    );
    world.apply().exits(0).says("2 workloads up to date");
    assert!(is_stamped(&world, 1) && !is_stamped(&world, 2));
}
