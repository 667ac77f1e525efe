//! `window`.

use jiff::{Timestamp, ToSpan};
use serde_json::json;

use crate::common::nodes::BUDGETS;
use crate::common::{World, making};

/// Open between these many seconds from now.
pub fn window(from: i64, to: i64) -> String {
    let [start, end] = [from, to].map(|offset| {
        (Timestamp::now() + offset.seconds())
            .in_tz("Asia/Seoul")
            .unwrap()
            .strftime("%T")
            .to_string()
    });
    format!("\nwindow: {{start: '{start}', end: '{end}', timezone: Asia/Seoul}}")
}

#[test]
fn outside_it_nothing_starts_but_rollback_is_allowed() {
    let (world, step) = (World::new(), making("a", "1", ""));
    world.plan(&(step.clone() + &window(7200, 10800)));
    world.preview().exits(0);
    world.apply().exits(3).says("The window is closed").says("KST");
    world.migrate("apply plan.yaml -o json").exits(3).says(r#""nextOpening":"20"#);
    assert_eq!(world.audited_writes(), [""; 0]);

    world.plan(&(step.clone() + &window(-3600, 3600))).apply().exits(0);
    world.plan(&(step + &window(7200, 10800))).apply().exits(0).says("Nothing to do");
    world.rollback().exits(0);
    assert_eq!(world.find("configmaps/a"), None);
}

#[test]
fn a_drain_is_paused_by_its_window_and_finished_in_the_next() {
    let world = World::without_nodes();
    world.add_node("a", &json!({})).run_service("web", 2, &json!({})).add_node("spare", &json!({}));
    // The budget holds the drain up until the window has closed, however long that takes.
    world.add_budget("web", "web", 2);
    let step = "- {id: empty, accept: [drain.budget-never], drain: {nodes: [NS-a]}}";
    let mut seconds = 3;
    let paused = loop {
        let outcome = world.plan(&(step.to_owned() + &window(-3600, seconds))).apply().exits(3);
        if !world.cordoned().is_empty() && outcome.text().contains("is paused") {
            break outcome;
        }
        seconds *= 2;
    };
    paused.says("The window has closed. It opens again on");
    assert_eq!(world.nodes_of("web"), ["NS-a"; 2]);

    world.edit(&format!("{BUDGETS}/web"), &json!({"spec": {"minAvailable": 1}}));
    world.plan(&(step.to_owned() + &window(-3600, 3600))).apply().exits(0).says("Resuming run 1");
    assert_eq!(world.nodes_of("web"), ["NS-spare"; 2]);
}
