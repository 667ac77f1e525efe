//! The step by itself.

use std::time::Duration;

use serde_json::{Value, json};

use super::{RELEASE, ROLE, plain, status, with_addon, with_pod_identity, writes};
use crate::common::harness::Scenario;
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::{Helm, World};

#[test]
fn keeps_every_promise() {
    let setup = || {
        let mut fields = with_pod_identity();
        fields["configurationValues"] = r#"{"replicaCount": 2}"#.into();
        fields["tags"] = json!({"team": "platform"});
        let (world, _) = with_addon(Helm::V4, fields);
        world.edit("configmaps/settings", &json!({"data": {"level": "debug"}}));
        let uid = world.uid("deployments/beacon");
        world.always(move |world| assert_eq!(world.uid("deployments/beacon"), uid));
        world
    };
    let check = |world: &World| assert_eq!(status(world), Value::Null);
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove_in_a_storm_too();
}

#[test]
fn a_wrong_name_gets_a_suggestion_and_an_add_on_that_is_not_there_needs_nothing() {
    let (world, addons) = plain();
    world.plan(RELEASE).preview().exits(1).says("cluster.eks-needed");
    let releasing = |name| world.eks_plan(&RELEASE.replace("beacon", name)).apply();
    releasing("bacon").exits(1).says("addon.unknown").says("did you mean `beacon`?");
    releasing("''").exits(1).says("name the add-on");
    addons.offer("spare", "");
    releasing("spare").exits(0).says("Nothing to do").never_says("Terraform");
    assert_eq!(writes(&world), [""; 0]);
}

#[test]
fn slow_reads_and_lost_replies_repeat_nothing_and_the_end_says_what_else_to_change() {
    let (world, addons) = plain();
    addons.lock().lag = Duration::from_millis(1500);
    world.apply().exits(0).says("aws_eks_addon");
    world.rollback().exits(0);
    assert_eq!(writes(&world), ["DELETE addons/beacon", "POST addons"]);

    for (command, expected) in [("apply", Value::Null), ("rollback", json!("ACTIVE"))] {
        world.proxy.once(|seen| seen.writes("/addons"), || Fate::LoseReply);
        world.migrate(&format!("{command} plan.yaml --yes")).exits(0);
        assert_eq!(status(&world), expected);
    }
}

#[test]
fn it_waits_for_an_update_and_stays_out_of_someone_elses_deletion() {
    let (world, addons) = plain();
    addons.lock().lag = Duration::ZERO;
    addons.lock().set_status("beacon", "DELETING", &json!([]));
    world.apply().exits(1).says("addon.being-deleted");

    addons.lock().set_status("beacon", "UPDATING", &json!([]));
    world.eks_plan(&RELEASE.replace("id: release", "id: release, timeout: 1s"));
    world.apply().exits(1).says("EKS to finish applying addon/beacon").says("UPDATING");
    assert_eq!(writes(&world), [""; 0]);

    addons.lock().set_status("beacon", "DEGRADED", &json!([]));
    world.eks_plan(RELEASE).apply().exits(0);
    assert_eq!(status(&world), Value::Null);
}

#[test]
fn a_deletion_that_fails_is_tried_again_by_the_next_apply_or_rollback() {
    for (command, expected) in [("apply", Value::Null), ("rollback", json!("ACTIVE"))] {
        let (world, addons) = plain();
        addons.lock().failure = Some("the cluster is unreachable");
        for _ in 0..2 {
            world.apply().exits(1).says("DELETE_FAILED").says("unreachable");
        }
        assert_eq!(writes(&world).len(), 2);
        addons.lock().failure = None;
        world.migrate(&format!("{command} plan.yaml --yes")).exits(0);
        assert_eq!(status(&world), expected);
    }
}

#[test]
fn an_association_that_goes_with_the_add_on_stops_the_run_and_comes_back_with_it() {
    let (world, addons) = with_addon(Helm::V4, with_pod_identity());
    addons.lock().drops_associations = true;
    world.apply().exits(1).says("addon.identity-lost").says("create-pod-identity-association");
    world.rollback().exits(0).never_says("addon.identity-unowned");
    let state = addons.lock();
    let association = state.associations.values().next().unwrap();
    assert_eq!(association["roleArn"], ROLE);
    assert_eq!(association["ownerArn"], state.now("beacon")["addonArn"]);
}

#[test]
fn secrets_in_the_configuration_are_never_shown_or_stored_in_clear_and_come_back() {
    let secrets = ["s3cr3t-by-name", "s3cr3t-by-place"];
    let configuration =
        json!({"password": secrets[0], "credentials": {"eu": secrets[1]}, "zone": "north"});
    let (world, addons) =
        with_addon(Helm::V4, json!({"configurationValues": configuration.to_string()}));
    let commands =
        ["plan plan.yaml -v -o json", "apply plan.yaml -v --yes", "rollback plan.yaml -v --yes"];
    let mut seen = commands.map(|command| world.migrate(command).exits(0).text()).concat();
    assert!(seen.contains("north"), "{seen}");
    for file in std::fs::read_dir(world.path("state")).unwrap() {
        seen += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap_or_default());
    }
    assert!(seen.contains("migrate-encrypted"));
    assert_eq!(secrets.map(|secret| seen.contains(secret)), [false; 2]);
    assert_eq!(addons.lock().now("beacon")["configurationValues"], configuration.to_string());
}

#[test]
fn a_jobs_policy_names_this_add_on_and_its_role() {
    let (world, _) = with_addon(Helm::V4, json!({"serviceAccountRoleArn": ROLE}));
    let resources = |action: &str| {
        let job = world.migrate("job plan.yaml --namespace NS -o json").exits(0).json();
        let statements = each(&job["iamPolicy"]["Statement"]);
        let allowing = statements.filter(|it| each(&it["Action"]).any(|it| it == action));
        Value::from_iter(allowing.flat_map(|it| each(&it["Resource"])).cloned())
    };
    let addon = "arn:aws:eks:eu-west-1:111122223333:addon/lab/beacon/*";
    assert_eq!(resources("eks:DeleteAddon"), json!([addon]));
    assert_eq!(resources("iam:PassRole"), json!([ROLE]));
}
