//! Giving an add-on back.

use std::time::Duration;

use serde_json::{Value, json};

use super::{ROLE, plain, status, with_addon, with_pod_identity, writes};
use crate::common::Helm;
use crate::common::snapshot::Snapshot;
use crate::lab::aws::addons::VERSION;

#[test]
fn an_edit_made_since_stays_and_the_role_comes_back() {
    let (world, addons) = with_addon(Helm::V4, json!({"serviceAccountRoleArn": ROLE}));
    world.edit("configmaps/settings", &json!({"data": {"level": "warn"}}));
    world.apply().exits(0);
    world.edit("configmaps/settings", &json!({"data": {"level": "debug"}}));
    addons.lock().lag = Duration::from_secs(1);
    world.rollback().exits(0);
    assert_eq!(writes(&world)[1..], ["POST addons", "POST addons/beacon/update"]);
    assert_eq!(status(&world), "ACTIVE");
    assert_eq!(world.get("configmaps/settings")["data"]["level"], "debug");
    let annotations = &world.get("serviceaccounts/lamp")["metadata"]["annotations"];
    assert_eq!(annotations["eks.amazonaws.com/role-arn"], ROLE);
}

#[test]
fn pods_keep_the_identity_that_they_had_and_reserved_tags_are_left_out() {
    let mut fields = with_pod_identity();
    fields["serviceAccountRoleArn"] = format!("{ROLE}-unused").into();
    let (world, addons) = with_addon(Helm::V4, fields);
    addons.lock().tag("beacon", "aws:cloudformation:stack-name");
    let before = addons.lock().associations.clone();
    world.apply().exits(0);
    world.rollback().exits(0).says("addon.identity-unowned").says("beacon-unused");
    assert_eq!(addons.lock().associations, before);
    assert_eq!(world.get("serviceaccounts/lamp")["metadata"]["annotations"], Value::Null);
}

#[test]
fn a_version_that_is_no_longer_offered_needs_consent_and_is_not_swapped_for_another() {
    let (world, addons) = plain();
    addons.lock().versions.retain(|version| *version != VERSION);
    world.apply().exits(3).says("irreversible").says("no longer offers");
    assert_eq!(status(&world), "ACTIVE");
    world.migrate("apply plan.yaml --yes --allow-irreversible release").exits(0);
    world.rollback().exits(5).says("rollback.irreversible");
    assert_eq!(writes(&world), ["DELETE addons/beacon"]);
}

#[test]
fn a_creation_that_fails_is_reported_and_the_next_rollback_mends_it() {
    let (world, addons) = plain();
    let before = Snapshot::of(&world);
    world.apply().exits(0);
    addons.lock().failure = Some("a webhook is down");
    let failed = world.rollback().says("rollback.failed").says("webhook");
    assert_ne!(failed.code, Some(0));
    addons.lock().failure = None;
    world.rollback().exits(0);
    before.assert_same(&Snapshot::of(&world), "once undone");
}

#[test]
fn what_others_have_done_since_is_left() {
    let (world, addons) = plain();
    world.apply().exits(0);
    world.kubectl(&["delete", "deployment/beacon"]);
    world.rollback().exits(5).says("rollback.changed").says("deployment/NS/beacon");

    addons.install(json!({"addonName": "beacon", "configurationValues": "level: warn"}));
    world.rollback().exits(5).says("someone has created it again");
    assert_eq!(writes(&world), ["DELETE addons/beacon"]);
}

#[test]
fn an_add_on_that_was_healthy_is_not_back_while_it_is_degraded() {
    let (world, addons) = plain();
    world.apply().exits(0);
    addons.install(json!({"addonName": "beacon"}));
    addons.lock().lag = Duration::ZERO;
    addons.lock().set_status("beacon", "DEGRADED", &json!([]));
    world.migrate("rollback plan.yaml --yes --timeout 1s").says("rollback.failed").says("DEGRADED");
    addons.lock().set_status("beacon", "ACTIVE", &json!([]));
    world.rollback().exits(0);
    assert_eq!(writes(&world), ["DELETE addons/beacon"]);
}
