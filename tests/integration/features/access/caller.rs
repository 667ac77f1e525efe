//! The caller is whoever the cluster takes the kubeconfig for. The lab's AWS login is `R/ops`.

use serde_json::{Value, json};

use super::access_entries::{BOTH, DEV, cluster, consenting, moving_to, plan};
use super::aws_auth::{OPS, step};
use crate::common::World;
use crate::common::aws_auth::arns;
use crate::common::proxy::Fate;
use crate::lab::aws::access::mode;

fn answer_reviews(world: &World, status: u16, body: &Value) {
    let body: &str = arns(&body.to_string()).leak();
    world.proxy.rule(move |seen| {
        if seen.url.contains("/selfsubjectreviews") {
            Fate::Reply(status, body)
        } else {
            Fate::Pass
        }
    });
}

fn sign_in(world: &World, user: &Value) {
    answer_reviews(world, 201, &json!({"status": {"userInfo": user}}));
}

/// A user as EKS's authenticator describes one.
fn role(name: &str) -> Value {
    let extra = json!({"canonicalArn": [format!("R/{name}")]});
    json!({"username": name, "uid": "aws-iam-authenticator:111122223333:AROA", "extra": extra})
}

#[test]
fn the_kubeconfigs_mapping_is_guarded_with_or_without_aws() {
    let world = World::new();
    world.aws_auth("mapRoles", &format!("{OPS}{DEV}{}", OPS.replace("ops", "root")));
    sign_in(&world, &role("dev"));
    for write_plan in [World::eks_plan, World::plan] {
        let removing = |role| write_plan(&world, &step(&format!("remove: [R/{role}]"))).preview();
        removing("dev").exits(1).says("blocker[awsauth.caller]").says(&arns("you are R/dev"));
        removing("ops").exits(0);
    }
}

#[test]
fn undo_keeps_the_mapping_that_the_kubeconfig_has_come_to_use() {
    let world = World::new();
    world.aws_auth("mapRoles", OPS).plan(&step("mapRoles: [{rolearn: R/a}, {rolearn: R/b}]"));
    world.apply().exits(0);
    sign_in(&world, &role("b"));
    world.rollback().exits(5).says("rollback.in-use");
    assert_eq!(world.mapped_roles(), ["ops", "b"]);
}

#[test]
fn the_aws_login_does_not_stand_in_for_a_cluster_that_will_not_say() {
    let world = cluster(BOTH, &format!("{OPS}{DEV}"), &["ops", "dev"]);
    answer_reviews(&world, 403, &json!({"kind": "Status", "code": 403, "message": "no reviews"}));
    plan(&world, &step("remove: [R/dev]"));
    world.preview().exits(1).says("blocker[awsauth.caller-unknown]").says("no reviews");
    plan(&world, &moving_to("API"));
    world.preview().exits(1).says("blocker[access.caller]").says("no reviews");
}

#[test]
fn mode_api_needs_an_entry_for_the_kubeconfig_but_none_for_a_service_account() {
    let world = cluster(BOTH, OPS, &["ops"]);
    plan(&world, &moving_to("API"));
    sign_in(&world, &role("other"));
    world.without_changes(|| consenting(&world).exits(1).says("blocker[access.caller]"));

    *world.aws().caller.lock().unwrap() = arns("R/job");
    // Without a UID it is only impersonated, by someone who may well come in through IAM.
    sign_in(&world, &json!({"username": "system:serviceaccount:a:b"}));
    world.preview().exits(1).says("blocker[access.caller]");
    sign_in(&world, &json!({"username": "system:serviceaccount:a:b", "uid": "1"}));
    consenting(&world).exits(0);
    assert_eq!(mode(world.aws()), "API");
}
