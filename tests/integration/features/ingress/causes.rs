//! Each reason for which a delete would hang is found before the delete.

use super::*;
use crate::lab::aws::{ACCOUNT, REGION};

fn add_event(world: &World, about: &Value, kind: &str, reason: &str, minute: u8) {
    let involved = json!({"namespace": "NS", "name": about["metadata"]["name"], "uid": about["metadata"]["uid"]});
    let time = format!("2026-01-01T00:0{minute}:00Z");
    let event = json!({"metadata": {"generateName": "e"}, "involvedObject": involved, "type": kind, "reason": reason, "message": "no luck", "lastTimestamp": time});
    world.send("POST", "events", &event);
}

#[test]
fn no_controller_and_a_webhook_that_outlived_it() {
    let world = web();
    world.send("DELETE", "deployments/lbc", &Value::Null);
    add_dead_webhook(&world);
    // Other worlds have controllers of their own.
    world.proxy.rule(|seen| {
        if seen.url.starts_with("/apis/apps/v1/deployments") {
            Fate::Reply(200, r#"{"items": []}"#)
        } else {
            Fate::Pass
        }
    });
    refused(&world, "controller-absent")
        .says("blocker[ingress.webhook]")
        .says("vingress.elbv2.k8s.aws");
    world.eks_plan(&teardown("name: web, removeFinalizer: true"));
    refused(&world, "webhook").says("warning[ingress.controller-absent]");
}

#[test]
fn a_controller_that_is_not_ready_with_its_events_and_errors() {
    let world = web();
    world.edit(
        "deployments/lbc",
        &json!({"spec": {"template": controller_pod(&format!("{IMAGE}-broken"), OWN_NAMESPACE)}}),
    );
    let pod = eventually(|| {
        let pods = world.get("pods");
        let is_stuck = pods["items"][0]["status"].to_string().contains("ImagePullBackOff");
        let is_known = world.get("deployments/lbc")["status"]["readyReplicas"].is_null();
        (is_stuck && is_known).then(|| pods["items"][0].clone()).ok_or(pods.to_string())
    });
    let mut statuses = pod["status"]["containerStatuses"].clone();
    statuses[0]["state"]["waiting"]["reason"] = "CrashLoopBackOff".into();
    world.edit(
        &format!("pods/{}/status", pod["metadata"]["name"].as_str().unwrap()),
        &json!({"status": {"containerStatuses": statuses}}),
    );
    add_event(&world, &pod, "Warning", "BackOff", 1);
    world.proxy.rule(|seen| if seen.url.contains("/log") { Fate::Reply(
        200,
        "starting\n{\"level\":\"error\",\"msg\":\"unable to start\",\"error\":\"no VPC\"}\n",
    ) } else { Fate::Pass });
    refused(&world, "controller-unready")
        .says("CrashLoopBackOff")
        .says("BackOff: no luck")
        .says("unable to start: no VPC");
}

fn set_trust(world: &World, statement: &Value) {
    let policy =
        world.expand(&json!({"Version": "2012-10-17", "Statement": [statement]}).to_string());
    world.aws().moto(
        "iam",
        "UpdateAssumeRolePolicy",
        &[("RoleName", "lbc"), ("PolicyDocument", &policy)],
    );
}

fn add_role(world: &World) -> String {
    world.aws().moto(
        "iam",
        "CreateRole",
        &[("RoleName", "lbc"), ("AssumeRolePolicyDocument", "{}")],
    );
    format!("arn:aws:iam::{ACCOUNT}:role/lbc")
}

#[test]
fn an_irsa_role_that_trusts_another_provider_audience_or_subject() {
    let world = web();
    world.preview().exits(0).says("warning[ingress.credentials]");
    world.edit(
        "serviceaccounts/default",
        &annotated("eks.amazonaws.com/role-arn", &format!("arn:aws:iam::{ACCOUNT}:role/lbc")),
    );
    refused(&world, "credentials").says("no such role");
    add_role(&world);
    let host = format!("oidc.eks.{REGION}.amazonaws.com/id/LAB");
    let good = json!({
        "Effect": "Allow",
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Principal": {"Federated": format!("arn:aws:iam::{ACCOUNT}:oidc-provider/{host}")},
        "Condition": {"StringEquals": {format!("{host}:aud"): "sts.amazonaws.com", format!("{host}:sub"): "system:serviceaccount:NS:default"}},
    });
    for (right, wrong, words) in [
        ("id/LAB", "id/OLD", "does not name"),
        ("sts.amazonaws.com", "sts.example", "wants `aud`"),
        (":default", ":other", "wants `sub`"),
        ("", "", "no OIDC provider"),
    ] {
        set_trust(&world, &good.to_string().replace(right, wrong).parse().unwrap());
        refused(&world, "credentials").says(words);
    }
    let provider = [
        ("Url", &*format!("https://{host}")),
        ("ClientIDList.member.1", "sts.amazonaws.com"),
        ("ThumbprintList.member.1", &"0".repeat(40)),
    ];
    world.aws().moto("iam", "CreateOpenIDConnectProvider", &provider);
    world.preview().exits(0).never_says("warning[");
}

#[test]
fn a_pod_identity_role_that_eks_cannot_assume() {
    let world = web();
    *circumstances(&world).pod_identity_role.lock().unwrap() = Some(add_role(&world));
    let trust = |actions: &[&str]| json!({"Effect": "Allow", "Principal": {"Service": "pods.eks.amazonaws.com"}, "Action": actions});
    set_trust(&world, &trust(&["sts:AssumeRole"]));
    refused(&world, "credentials").says("does not allow sts:TagSession");
    set_trust(&world, &trust(&["sts:AssumeRole", "sts:TagSession"]));
    world.preview().exits(0).never_says("warning[");
}

#[test]
fn an_ingress_without_its_finalizer_would_leak() {
    let world = web();
    scale_controller(&world, 0);
    world.edit(&at("web"), &json!({"metadata": {"finalizers": null}}));
    refused(&world, "leaked").says("no finalizer");
    world.send("DELETE", &at("web"), &Value::Null);
    refused(&world, "leaked").says("delete-load-balancer");
}

#[test]
fn a_member_that_the_controller_no_longer_counts_is_named() {
    let world = with_controller(OWN_NAMESPACE);
    for name in ["api", "web"] {
        add_ingress(&world, name, &annotated(GROUP, "NS"));
    }
    scale_controller(&world, 0);
    world.edit(&at("api"), &annotated(CLASS, "nginx"));
    world.eks_plan(&teardown("name: web, removeFinalizer: true"));
    world.preview().exits(0).says("may still serve ingress/NS/api");
}
