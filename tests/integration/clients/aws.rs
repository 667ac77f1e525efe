//! Reaching AWS, and reaching the cluster through it.

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::common::making;
use crate::common::{World, config_map};
use crate::lab::aws::{Call, xml_values};

fn planned() -> World {
    let world = World::new();
    world.eks_plan(&format!("- {{id: a, manifest: {{objects: [{}]}}}}", config_map("a", "{a: b}")));
    world
}

#[test]
fn another_cluster_of_that_name_blocks() {
    let world = planned();
    world.preview().exits(0).never_says("cluster.eks");
    world.aws().cluster.lock().unwrap()["endpoint"] = "https://other.test".into();
    world.without_changes(|| {
        world.apply().exits(1).says("cluster.eks-mismatch").says("https://other.test")
    });
}

#[test]
fn a_cluster_that_cannot_be_checked_blocks_and_says_why() {
    for (status, code, hint) in [
        (403, "AccessDeniedException", "allow the IAM action eks:DescribeCluster"),
        (403, "ExpiredTokenException", "login has expired"),
        (404, "ResourceNotFoundException", "there is no EKS cluster `lab` in eu-west-1"),
    ] {
        let world = planned();
        world.aws().add(move |call: &Call| Some(call.refuse(status, code, "no")));
        world.preview().exits(1).says("blocker[cluster.eks-unchecked]").says(hint);
    }
    let world = planned();
    let mut plan = world.migrate_command("plan plan.yaml");
    plan.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    world.finish(plan.spawn().unwrap()).exits(1).says("no usable AWS login").says("aws sso login");
}

#[test]
fn an_earlier_run_vouches_for_the_name_that_it_checked_and_no_other() {
    let world = World::new();
    world.eks_plan(&making("a", "1", "")).apply().exits(0);
    world.aws().add(|call: &Call| Some(call.refuse(403, "ExpiredTokenException", "no")));
    world.eks_plan(&making("a", "2", "")).apply().exits(0).never_says("eks-unchecked");
    world.plan(&(making("a", "3", "") + "cluster: {eks: staging}"));
    world.without_changes(|| world.apply().exits(1).says("blocker[cluster.eks-unchecked]"));
}

#[test]
fn a_refused_signature_does_not_show_the_session_token() {
    let world = planned();
    let echo = "No match.\n\nThe Canonical String should have been\nx-amz-security-token:hunter2";
    world.aws().add(move |call: &Call| Some(call.refuse(403, "InvalidSignatureException", echo)));
    world.preview().exits(1).says("aws sso login").never_says("hunter2");
}

#[test]
fn throttling_is_waited_out() {
    let (world, calls) = (planned(), AtomicUsize::new(0));
    world.aws().add(move |call: &Call| {
        (calls.fetch_add(1, Ordering::SeqCst) < 3)
            .then(|| call.refuse(429, "ThrottlingException", "slow down"))
    });
    world.preview().exits(0).never_says("cluster.eks");
}

#[test]
fn without_a_kubeconfig_it_connects_with_a_token_of_its_own() {
    let world = planned();
    std::fs::remove_file(world.path("kubeconfig")).unwrap();
    world.apply().exits(0).says("on lab");
    let bearer = world.proxy.last_bearer();
    let url = BASE64_URL_SAFE_NO_PAD.decode(bearer.strip_prefix("k8s-aws-v1.").unwrap()).unwrap();
    let url = String::from_utf8(url).unwrap();
    assert!(
        url.starts_with("https://sts.eu-west-1.amazonaws.com/?Action=GetCallerIdentity"),
        "{url}"
    );
    assert!(
        url.contains("X-Amz-SignedHeaders=host%3Bx-k8s-aws-id") && url.contains("X-Amz-Signature="),
        "{url}"
    );
    world.rollback().exits(0);
    assert_eq!(world.find("configmaps/a"), None);
}

#[test]
fn a_credential_programs_token_is_renewed_when_it_expires() {
    let world = planned();
    let credential = r#"{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
        "status": {"token": "token-'$(wc -l <calls)'", "expirationTimestamp": "2001-01-01T00:00:00Z"}}"#;
    world.write("login", &format!("echo >>calls; echo '{credential}'"));
    let exec = r#""user":{"exec":{"apiVersion":"client.authentication.k8s.io/v1","command":"sh","args":["login"],"interactiveMode":"Never"}}"#;
    let config = std::fs::read_to_string(world.path("kubeconfig")).unwrap();
    world.write("kubeconfig", &config.replace(r#""user":{}"#, exec)).apply().exits(0);
    let renewals: usize = world.proxy.last_bearer().trim_start_matches("token-").parse().unwrap();
    assert!(renewals > 5, "{renewals}");
}

#[test]
fn accounts_in_moto_are_kept_apart() {
    let (first, second) = (World::new(), World::new());
    let made = first.aws().moto("iam", "CreateUser", &[("UserName", "ada")]);
    assert_eq!(xml_values(&made, "Arn"), ["arn:aws:iam::111122223333:user/ada"]);
    assert!(second.aws().try_moto("iam", "GetUser", &[("UserName", "ada")]).is_err());
}

#[test]
fn the_same_authority_at_another_address_is_the_same_cluster() {
    let world = planned();
    // Unexpanded, since a temporary folder's name may hold the letters of a world's.
    let plan = || {
        let mut plan = world.migrate_command("plan plan.yaml --kubeconfig");
        world.finish(plan.arg(&world.cluster.kubeconfig).spawn().unwrap())
    };
    plan().exits(1).says("cluster.eks-mismatch");
    let pem = std::fs::read(world.cluster.folder.join("certs/apiserver.crt")).unwrap();
    let authority = serde_json::json!({"data": base64::prelude::BASE64_STANDARD.encode(pem)});
    world.aws().cluster.lock().unwrap()["certificateAuthority"] = authority;
    plan().exits(0).never_says("cluster.eks");
}
