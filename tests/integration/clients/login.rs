//! Kubeconfigs that work with kubectl.

use serde_json::{Value, json};

use crate::common::outcome::Outcome;
use crate::common::proxy::Fate;
use crate::common::{World, making};

fn with_user(user: &Value) -> World {
    let world = World::new();
    set_user(world.plan(&making("a", "1", "")), user);
    world
}

fn set_user(world: &World, user: &Value) {
    let mut config: Value =
        std::fs::read_to_string(world.path("kubeconfig")).unwrap().parse().unwrap();
    config["users"][0]["user"] = user.clone();
    std::fs::write(world.path("kubeconfig"), config.to_string()).unwrap();
}

/// It runs the script `login`.
fn program() -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["login"], "interactiveMode": "Never"}})
}

fn calls(world: &World) -> usize {
    std::fs::read_to_string(world.path("calls")).unwrap().lines().count()
}

#[test]
fn a_program_is_asked_once_and_again_when_its_token_is_refused() {
    let world = with_user(&program());
    world.write("login", r#"echo >>calls; echo '{"kind": "ExecCredential", "status": {"token": "token-'$(wc -l <calls)'"}}'"#);
    world.preview().exits(0);
    assert_eq!(calls(&world), 1);

    world.proxy.rule(|seen| match seen.bearer.as_deref() {
        Some("token-2") if seen.writes("/configmaps/a") => Fate::Reply(401, "revoked"),
        _ => Fate::Pass,
    });
    world.apply().exits(0);
    assert_eq!((calls(&world), world.proxy.last_bearer()), (3, "token-3".into()));

    world.proxy.rule(|_| Fate::Reply(401, "no"));
    world.preview().exits(1).says("log in again");
    assert_eq!(calls(&world), 5);
    world.write("login", "echo token: hunter22; echo 'the session has expired' >&2; exit 3");
    world.preview().exits(1).says("the session has expired").never_says("hunter22");
    world
        .write("login", "echo hunter22")
        .preview()
        .exits(1)
        .says("ExecCredential")
        .never_says("hunter22");
}

#[test]
fn a_programs_certificate_is_renewed() {
    let world = with_user(&program());
    // The first is a stranger's, who may only connect. So the plan needs the second.
    for (number, (user, expiry)) in
        [("stranger", "2001"), (&*world.name, "2999")].into_iter().enumerate()
    {
        let (certificate, key) = world.cluster.certify(user);
        let status = json!({"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": format!("{expiry}-01-01T00:00:00Z")});
        std::fs::write(
            world.path(&format!("reply-{}", number + 1)),
            json!({"status": status}).to_string(),
        )
        .unwrap();
    }
    world.write("login", "echo >>calls; cat reply-$(wc -l <calls)");
    std::fs::copy(&world.cluster.kubeconfig, world.path("kubeconfig")).unwrap();
    set_user(&world, &program());
    world.apply().exits(0);
    assert_eq!(calls(&world), 2);
}

#[test]
fn a_token_file_may_end_in_a_newline_and_is_read_again_when_it_is_refused() {
    let world = with_user(&json!({"tokenFile": "token"}));
    world.write("token", "first\r\n").preview().exits(0);
    assert_eq!(world.proxy.last_bearer(), "first");
    let path = world.path("token");
    world.proxy.once(
        |seen| seen.writes("/configmaps/a"),
        move || {
            std::fs::write(path, "second\n").unwrap();
            Fate::Reply(401, "expired")
        },
    );
    world.apply().exits(0);
    assert_eq!(world.proxy.last_bearer(), "second");
}

#[test]
fn an_empty_context_in_the_first_file_and_a_proxy_for_other_hosts_change_nothing() {
    let world = with_user(&json!({}));
    let unset = "apiVersion: v1\nclusters: null\ncontexts: null\ncurrent-context: \"\"\nkind: Config\npreferences: {}\nusers: null\n";
    world.write("unset", unset).write("empty", "");
    let mut plan = world.migrate_command("plan plan.yaml");
    plan.env("KUBECONFIG", "empty:unset:kubeconfig").env("HTTPS_PROXY", "127.0.0.1:1");
    Outcome::of(&mut plan).exits(0).says("1 to create");
}
