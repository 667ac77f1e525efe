//! A world's user with less than an administrator's rights.

use serde_json::{Value, json};

use super::World;
use crate::lab::eventually;

pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// Takes the administrator's rights away from the world's user, and leaves it what it has been given.
pub fn demote(world: &World) {
    world.send("DELETE", &format!("{RBAC}/clusterrolebindings/NS"), &Value::Null);
    await_right(world, &json!({"verb": "*", "group": "*", "resource": "*"}), false);
}

/// The server's cache of roles lags a moment behind them.
pub fn await_right(world: &World, attributes: &Value, expected: bool) {
    let review = json!({"spec": {"user": "NS", "resourceAttributes": attributes}});
    eventually(|| {
        let answer =
            world.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
        (answer["status"]["allowed"] == expected).then_some(()).ok_or(answer.to_string())
    });
}
