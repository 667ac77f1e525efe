//! The layers of a view.

use std::rc::Rc;

use serde_json::{Value, json};

use super::*;
use crate::clients::k8s::ApiError;
use crate::engine::testing::{Harness, config_map, effect};
use crate::model::finding::CheckError;

fn view() -> View {
    let objects = "
- {kind: ConfigMap, metadata: {name: a, labels: {team: x}}, data: {ours: live, theirs: live}}
- {kind: ConfigMap, metadata: {name: b, labels: {team: x}}}";
    Harness::new(Registry(&[]), objects).view()
}

fn set(before: &str, after: &str) -> Effect {
    effect(&config_map("a"), json!({"data": {"ours": before}}), json!({"data": {"ours": after}}))
}

async fn data(view: &View) -> Value {
    view.get(&config_map("a")).await.unwrap().unwrap()["data"].clone()
}

#[tokio::test]
async fn a_step_sees_the_effects_of_the_steps_that_it_needs_and_no_others() {
    let forecast = Rc::new(Forecast::default());
    forecast.add(0, [&set("live", "first")]);
    forecast.add(1, [&set("first", "second")]);
    for (needs, ours) in [(vec![], "live"), (vec![0], "first"), (vec![0, 1], "second")] {
        let view = view().after(&forecast, needs.into_iter().collect());
        assert_eq!(data(&view).await, json!({"ours": ours, "theirs": "live"}));
    }
}

#[tokio::test]
async fn a_listing_follows_what_is_predicted() {
    let team = |name: &str| json!({"metadata": {"namespace": "app", "labels": {"team": name}}});
    let query = Query::new(&Resource::config_maps(), Some("app")).selecting("team=x".parse().ok());
    for (name, before, after, expected) in [
        ("a", team("x"), Value::Null, "b"),
        ("a", team("x"), team("y"), "b"),
        ("aa", Value::Null, team("x"), "a aa b"),
        ("aa", Value::Null, team("y"), "a b"),
    ] {
        let mut view = view();
        view.assume([&effect(&config_map(name), before, after)]);
        let listed = view.list(&query).await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(Object::name)).join(" "), expected);
    }
}

#[tokio::test]
async fn a_finished_step_does_not_fight_what_its_dependents_did_later() {
    let view = view().rewinding(vec![set("first", "second"), set("second", "live")], false);
    assert_eq!(data(&view).await, json!({"ours": "first", "theirs": "live"}));
    let seen = view.get(&config_map("a")).await.unwrap().unwrap();
    let propose = async |data: Value| {
        view.propose_merge(&config_map("a"), &seen, json!({"data": data}), "m").await.unwrap()
    };
    assert!(propose(json!({"ours": "first"})).await.is_none());
    let repair = propose(json!({"ours": "first", "theirs": "repaired"})).await.unwrap();
    assert_eq!(
        json!(repair.effects[0].after)["data"],
        json!({"ours": "live", "theirs": "repaired"})
    );
}

#[test]
fn an_effect_taken_off_leaves_what_was_there_and_keeps_other_fields() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut state = || {
        let keys = Vec::from_iter(["a", "b", "c"].into_iter().filter(|_| random.bool()));
        json!({"data": Value::from_iter(keys.into_iter().map(|key| (key, random.u8(..3))).chain([("fixed", 0)]))})
    };
    for _ in 0..500 {
        let edit = effect(&config_map("a"), state(), state());
        let with_theirs = |state: &Option<Object>| {
            Some(state.as_ref()?.with(&"data.theirs".parse().unwrap(), Some(1.into())))
        };
        let [before, after] = [&edit.before, &edit.after].map(with_theirs);
        assert_eq!(edit.forward(before.clone()), after);
        assert_eq!(edit.backward(after), before);
    }
}

#[test]
fn a_verdict_on_the_object_is_a_finding_and_any_other_failure_is_an_error() {
    for (code, message, expected) in [
        (422, "spec.selector: Invalid value: field is immutable", "object.immutable"),
        (422, "spec.ports: Required value", "object.invalid"),
        (500, "failed to create typed patch object", "object.invalid"),
        (400, "admission webhook denied the request", "object.refused"),
        (403, "exceeded quota", "object.refused"),
        (500, "failed calling webhook", "webhook.down"),
        (500, "etcd is away", "error"),
        (401, "Unauthorized", "error"),
        (0, "no answer", "error"),
    ] {
        let mut error = ApiError::default();
        (error.code, error.message) = (code, message.into());
        let found = match rejection(&config_map("a"), error) {
            CheckError::Finding(finding) => finding.code.name,
            CheckError::Error(_) => "error",
        };
        assert_eq!(found, expected, "{message}");
    }
}
