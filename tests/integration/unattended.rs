//! Runs that no one watches.

mod approvals;
mod exec;
mod fleets;
mod jobs;
mod permissions;
mod reports;
mod schedules;
mod windows;

use serde_json::{Value, json};

use crate::lab::eventually;
use crate::support::{World, config_map};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// A step that makes a ConfigMap of its own name.
fn making(id: &str, value: &str, more: &str) -> String {
    format!(
        "- {{id: {id}, manifest: {{objects: [{}]}}, {more}}}\n",
        config_map(id, &format!("{{key: '{value}'}}"))
    )
}

/// Takes the administrator's rights away from the world's user, and leaves it what it has been given.
fn demote(world: &World) {
    world.send("DELETE", &format!("{RBAC}/clusterrolebindings/NS"), &Value::Null);
    await_right(world, &json!({"verb": "*", "group": "*", "resource": "*"}), false);
}

/// The server's cache of roles lags a moment behind them.
fn await_right(world: &World, attributes: &Value, expected: bool) {
    let review = json!({"spec": {"user": "NS", "resourceAttributes": attributes}});
    eventually(|| {
        let answer =
            world.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
        (answer["status"]["allowed"] == expected).then_some(()).ok_or(answer.to_string())
    });
}
