//! A world's user with less than an administrator's rights.

use serde_json::{Value, json};

use super::World;
use super::outcome::{Outcome, each};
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

/// Gives the world's user an administrator's rights.
pub fn promote(world: &World) {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    let binding = json!({"metadata": {"name": "NS"}, "roleRef": role, "subjects": [{"kind": "User", "name": "NS"}]});
    world.send("POST", &format!("{RBAC}/clusterrolebindings"), &binding);
}

/// Leaves the world's user only these rules, in the whole cluster.
pub fn limit(world: &World, rules: &Value) {
    world.send(
        "POST",
        &format!("{RBAC}/clusterroles"),
        &json!({"metadata": {"name": "NS"}, "rules": rules}),
    );
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "NS"});
    let binding = json!({"metadata": {"name": "NS-limited"}, "roleRef": role, "subjects": [{"kind": "User", "name": "NS"}]});
    world.send("POST", &format!("{RBAC}/clusterrolebindings"), &binding);
    demote(world);
    await_right(world, &json!({"verb": "get", "resource": "namespaces"}), true);
}

/// Leaves the world's user only Kubernetes' own `view` role.
pub fn become_viewer(world: &World) {
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"});
    let binding = json!({"metadata": {"name": "NS-viewer"}, "roleRef": role, "subjects": [{"kind": "User", "name": "NS"}]});
    world.send("POST", &format!("{RBAC}/clusterrolebindings"), &binding);
    demote(world);
    await_right(world, &json!({"verb": "get", "resource": "namespaces"}), true);
}

/// Leaves the world's user only the roles and the IAM policy that `migrate job` renders for a plan.
/// Returns all that it has printed.
pub fn become_job(world: &World, plan: &str) -> Value {
    let flags = "--namespace NS -o json --secret-out job-secret.yaml --node-role arn:aws:iam::111122223333:role/workers";
    let rendered =
        Outcome::of(&mut world.migrate_command(&format!("job {plan} {flags}"))).exits(0).json();
    for mut role in each(&rendered["objects"])
        .filter(|it| it["kind"].as_str().unwrap().contains("Role"))
        .cloned()
    {
        if role["subjects"].is_array() {
            role["subjects"] = json!([{"kind": "User", "name": world.name}]);
        }
        // Other worlds define kinds all the time, which a role for every kind has to keep up with.
        let lists_all = |rule: &Value| rule["resources"] == json!(["podtemplates"]);
        if let Some(rules) = role.get_mut("rules").and_then(Value::as_array_mut)
            && rules.iter().any(lists_all)
        {
            rules.push(json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}));
        }
        let scope =
            role["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
        let kind = role["kind"].as_str().unwrap().to_lowercase();
        world.cluster.admin.must(
            "POST",
            &format!("{RBAC}{}/{kind}s", scope.unwrap_or_default()),
            &role,
        );
        // The world's proxy leads from aws-auth to a stand-in, so the rights have to follow.
        if role["metadata"]["namespace"] == "kube-system" {
            role["metadata"] = json!({"name": "migrate-stand-in.NS"});
            if role["roleRef"].is_object() {
                role["roleRef"]["name"] = "migrate-stand-in.NS".into();
            }
            let role = role.to_string().replace("\"aws-auth\"", "\"own-aws-auth\"");
            world.send(
                "POST",
                &format!("{RBAC}/namespaces/NS/{kind}s"),
                &serde_json::from_str(&role).unwrap(),
            );
        }
    }
    let unlimited = each(&rendered["iamPolicy"]["Statement"]).filter(|it| it["Resource"][0] == "*");
    for action in unlimited.flat_map(|statement| each(&statement["Action"])) {
        assert!(
            [":Describe", ":Get"].iter().any(|read| action.to_string().contains(read)),
            "{action} is allowed on everything"
        );
    }
    *world.aws().policy.lock().unwrap() = Some(rendered["iamPolicy"].clone());
    demote(world);
    await_right(
        world,
        &json!({"verb": "create", "group": "coordination.k8s.io", "resource": "leases", "namespace": "NS"}),
        true,
    );
    await_right(
        world,
        &json!({"verb": "get", "resource": "namespaces", "name": "kube-system"}),
        true,
    );
    rendered
}

/// Makes the user an administrator again.
pub fn leave_job(world: &World) {
    *world.aws().policy.lock().unwrap() = None;
    let mut denied = std::mem::take(&mut *world.aws().denied.lock().unwrap());
    // A preview asks whether it may simulate its own role, and goes on if it may not.
    denied.retain(|it| {
        !it.ends_with(":role/ops")
            || !["iam:GetRole", "iam:Simulate"].iter().any(|action| it.starts_with(action))
    });
    assert_eq!(denied, [""; 0], "the printed policy lacks these");
    promote(world);
    await_right(world, &json!({"verb": "*", "group": "*", "resource": "*"}), true);
}
