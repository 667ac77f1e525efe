//! Many objects at once: what that asks of the API server, and that no check is lost on the way.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::common::harness::Scenario;
use crate::common::proxy::Fate;
use crate::common::{World, config_map, deployment};
use crate::engine::growth::MANY;

fn many(data: &str) -> String {
    (0..MANY).map(|n| format!("---\n{}\n", config_map(&format!("c{n}"), data))).collect()
}

fn world_with(data: &str) -> World {
    let world = World::new();
    world.write("all.yaml", &many(data)).plan("- {id: all, manifest: {files: [all.yaml]}}");
    world
}

/// What `work` asks about the plan's ConfigMaps: listings, reads of one, dry runs and writes.
fn requests<T>(world: &World, work: impl FnOnce() -> T) -> [usize; 4] {
    let counts = Arc::new(Mutex::new([0; 4]));
    let shared = counts.clone();
    world.proxy.rule(move |seen| {
        let kind = match seen.method.as_str() {
            "GET" => usize::from(seen.url.contains("/configmaps/")),
            _ => 2 + usize::from(seen.write.is_some()),
        };
        let is_of_plan = seen.url.contains("/configmaps") && !seen.url.contains("-approvals");
        shared.lock().unwrap()[kind] += usize::from(is_of_plan);
        Fate::Pass
    });
    work();
    *counts.lock().unwrap()
}

#[test]
fn each_change_takes_one_dry_run_and_one_write_and_the_rest_is_read_by_listing() {
    let world = world_with("{a: b}");
    assert_eq!(requests(&world, || world.apply().exits(0))[1..], [0, MANY, MANY]);
    let idle = || world.migrate("plan plan.yaml --detailed-exitcode").exits(0);
    assert_eq!(requests(&world, idle), [1, 0, 0, 0]);

    world.edit("configmaps/c3", &json!({"data": {"a": "drifted"}}));
    assert_eq!(requests(&world, || world.apply().exits(0))[1..], [0, 1, 1]);
    world.write("all.yaml", &many("{a: c}")).apply().exits(0);
    assert_eq!(requests(&world, || world.rollback().exits(0))[1..3], [0, MANY]);
    assert_eq!(world.get("configmaps/c3")["data"]["a"], "b");
}

#[test]
fn a_workload_is_known_to_be_in_place_without_a_dry_run_until_a_field_leaves_its_manifest() {
    let world = World::new();
    let with_mode = deployment("web", "web:1");
    world.by_hand(&config_map("web", "{}"));
    world.plan("- {id: all, manifest: {files: [web.json]}}").write("web.json", &with_mode);
    world.apply().exits(0);
    world.proxy.rule(|seen| if seen.method == "GET" { Fate::Pass } else { Fate::Reply(400, "no") });
    world.migrate("plan plan.yaml --detailed-exitcode").exits(0);

    world.proxy.behave();
    world.write("web.json", &with_mode.replace(r#"{"name":"MODE","value":"live"}"#, ""));
    world.migrate("plan plan.yaml --detailed-exitcode").exits(2).says("MODE");
}

#[test]
fn a_dry_run_is_repeated_once_an_earlier_step_has_written() {
    let world = world_with("{a: b}");
    let first =
        format!("- {{id: first, manifest: {{objects: [{}]}}}}", config_map("first", "{a: b}"));
    world.plan(&format!("{first}\n- {{id: all, needs: [first], manifest: {{files: [all.yaml]}}}}"));
    assert_eq!(requests(&world, || world.apply().exits(0))[2..], [1 + 2 * MANY, 1 + MANY]);
}

#[test]
fn an_edit_between_the_preview_and_the_run_is_not_overwritten() {
    let world = world_with("{a: new}");
    world.by_hand(&many("{a: old}"));
    let other = world.clone();
    let meddle = move || {
        other.edit("configmaps/c3", &json!({"data": {"a": "theirs"}}));
        Fate::Pass
    };
    world.proxy.once(|seen| seen.writes("/leases"), meddle);
    world.without_changes(|| world.apply().exits(1).says("c3#data.a since the preview"));
}

#[test]
fn objects_are_read_by_name_where_listing_is_refused_or_would_fetch_far_more() {
    let world = world_with("{a: b}");
    world.apply().exits(0);
    let idle = || world.migrate("plan plan.yaml --detailed-exitcode").exits(0);
    world.proxy.rule(|seen| {
        if seen.url.contains("/configmaps?") { Fate::Reply(403, "forbidden") } else { Fate::Pass }
    });
    idle();
    for n in 0..9 * MANY {
        world.send("POST", "configmaps", &json!({"metadata": {"name": format!("a{n}")}}));
    }
    assert_eq!(requests(&world, idle), [1, MANY, 0, 0]);
}

#[test]
fn a_large_wave_keeps_every_promise() {
    let setup = || {
        let world = world_with("{a: new}");
        world.by_hand(&many("{a: old}"));
        world
    };
    let check = |world: &World| assert_eq!(world.get("configmaps/c9")["data"]["a"], "new");
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove_in_a_storm_too();
}

/// This bounds the time from below, which a slow machine cannot break.
#[test]
fn the_rate_of_requests_can_be_capped() {
    let (world, started) = (world_with("{a: b}"), Instant::now());
    world.migrate("plan plan.yaml --qps 8").exits(0);
    assert!(started.elapsed() >= Duration::from_secs(2), "{MANY} dry runs came too fast");
    world.migrate("plan plan.yaml --qps 0").exits(1).says("from 1 to");
}
