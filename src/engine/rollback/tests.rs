//! The order of a rollback, and the default undo.

use serde_json::{Value, json};

use super::order::waves;
use super::{UndoDecision, Undoer};
use crate::engine::change::settle::WriteOutcome;
use crate::engine::journal::{Ending, History};
use crate::engine::testing::{Harness, config_map, effect, run_of, undo_order};
use crate::engine::testing::{intent, run_from, settled};
use crate::engine::{Effect, Purpose, Registry};
use crate::model::object::selection::workload_kinds;
use crate::model::object::{ObjectRef, Resource};

fn undoer() -> Undoer {
    Undoer::new(&History::default(), Registry(&[]), Vec::new(), Default::default())
}

fn create(target: &ObjectRef) -> Effect {
    effect(target, Value::Null, json!({}))
}

fn update(target: &ObjectRef) -> Effect {
    effect(target, json!({"n": 1}), json!({"n": 2}))
}

fn delete(target: &ObjectRef) -> Effect {
    effect(target, json!({}), Value::Null)
}

fn order(effects: Vec<Effect>) -> String {
    let items = undo_order(Registry(&[]), effects);
    Vec::from_iter(
        items
            .iter()
            .map(|item| format!("{} {}", item.effect.verb().name(), item.effect.target.name)),
    )
    .join(", ")
}

#[test]
fn a_run_is_undone_in_reverse_but_for_what_has_to_go_first() {
    let [web, api] = ["web", "api"].map(|name| workload_kinds()[0].named(Some("app"), name));
    let settings = config_map("settings");
    let hook =
        Resource::custom("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "")
            .named(None, "hook");
    let reads = json!({"envFrom": [{"configMapRef": {"name": "settings", "optional": true}}]});
    let reader = json!({"metadata": {"namespace": "app"}, "spec": {"template": {"spec": {"containers": [reads]}}}});
    let detach = Effect { purpose: Purpose::Detach, ..delete(&web) };
    let command = create(&crate::clients::command::resource().named(None, "run"));
    let remade = effect(&web, Value::Null, json!({"metadata": {"uid": "new"}}));
    for (effects, expected) in [
        (vec![update(&web), update(&api)], "update api, update web"),
        (vec![update(&settings), update(&web)], "update settings, update web"),
        (vec![delete(&settings), update(&web)], "delete settings, update web"),
        (vec![create(&settings), update(&web)], "update web, create settings"),
        (vec![create(&settings), effect(&web, reader, json!({}))], "create settings, update web"),
        (vec![update(&settings), create(&api)], "create api, update settings"),
        (
            vec![update(&settings), update(&web), command, update(&settings), update(&web)],
            "update settings, update web, create run, update settings, update web",
        ),
        (vec![create(&hook), update(&settings)], "create hook, update settings"),
        (vec![delete(&hook), update(&web)], "update web, delete hook"),
        (vec![create(&web), update(&web), update(&api)], "update api, create web"),
        (
            vec![detach, create(&api), remade, update(&settings)],
            "create web, update settings, delete web, create api",
        ),
    ] {
        assert_eq!(order(effects), expected);
    }
}

#[test]
fn a_dependent_comes_back_before_its_own_though_its_owner_is_back_already() {
    let owned = |name: &str, owner: &str| {
        let metadata = json!({"uid": name, "ownerReferences": [{"uid": owner}]});
        Effect {
            purpose: Purpose::Consequence,
            ..effect(&config_map(name), json!({"metadata": metadata}), Value::Null)
        }
    };
    let landed = |index| WriteOutcome::Landed { index, after: None };
    let run = run_from(
        1,
        [
            intent("a", "1", vec![owned("leaf", "child"), owned("child", "restored")]),
            settled(1, vec![landed(0), landed(1)]),
        ],
    );
    let waves = waves(super::order::items(&run, |_| true), Vec::new(), &undoer());
    assert_eq!(
        Vec::from_iter(waves.iter().map(|wave| &*wave[0].effect.target.name)),
        ["child", "leaf"]
    );
}

#[test]
fn every_effect_is_undone_once_and_each_object_newest_first() {
    let mut random = fastrand::Rng::with_seed(1);
    let targets = [config_map("a"), config_map("b"), workload_kinds()[0].named(Some("app"), "c")];
    for _ in 0..500 {
        let mut states =
            [Value::Null, json!({"metadata": {"uid": "b"}}), json!({"metadata": {"uid": "c"}})];
        let mut effects = Vec::new();
        for number in 0..random.usize(1..10) {
            let at = random.usize(..targets.len());
            let after = match &states[at] {
                Value::Null => json!({"metadata": {"uid": number.to_string()}}),
                _ if random.u8(..3) == 0 => Value::Null,
                before => json!({"metadata": before["metadata"], "n": number}),
            };
            effects.push(effect(
                &targets[at],
                std::mem::replace(&mut states[at], after.clone()),
                after,
            ));
        }
        let run = run_of(1, effects, Ending::Complete);
        let items = waves(super::order::items(&run, |_| true), Vec::new(), &undoer()).concat();
        let mut covered =
            Vec::from_iter(items.iter().flat_map(|item| &item.covers).map(|id| id.intent));
        covered.sort_unstable();
        assert_eq!(covered, Vec::from_iter(run.changes.keys().copied()));
        for target in &targets {
            let own = items.iter().filter(|item| item.effect.target == *target);
            assert!(own.map(|item| item.covers[0].intent).rev().is_sorted(), "{target}");
        }
    }
}

#[tokio::test]
async fn the_default_undo_keeps_what_others_have_done_since() {
    let state =
        |uid: &str, a: &str, b: &str| json!({"metadata": {"uid": uid}, "data": {"a": a, "b": b}});
    let (old, new) = (state("1", "old", "old"), state("1", "new", "old"));
    let none = Value::Null;
    let taken = json!({"metadata": {"uid": "1", "managedFields": [{"manager": "ann", "fieldsV1": {"f:data": {}}}]}});
    for (before, after, live, expected) in [
        (&old, &new, new.clone(), r#"update {"a":"old","b":"old"}"#),
        (&old, &new, state("1", "new", "theirs"), r#"update {"a":"old","b":"theirs"}"#),
        (&old, &new, old.clone(), "done"),
        (&old, &new, state("1", "theirs", "old"), "rollback.changed configmap/app/it#data.a"),
        (&old, &new, state("2", "new", "old"), "rollback.changed configmap/app/it"),
        (&old, &new, Value::Null, "rollback.changed configmap/app/it"),
        (&none, &new, new.clone(), "delete null"),
        (&none, &new, Value::Null, "done"),
        (&none, &new, state("2", "new", "old"), "done"),
        (&none, &new, taken, "rollback.changed configmap/app/it"),
        (&old, &none, Value::Null, r#"create {"a":"old","b":"old"}"#),
        (&old, &none, old.clone(), "done"),
        (&old, &none, state("2", "theirs", "old"), "rollback.changed configmap/app/it"),
    ] {
        let target = config_map("it");
        let item =
            &undo_order(Registry(&[]), vec![effect(&target, before.clone(), after.clone())])[0];
        let view = Harness::new(Registry(&[]), "").view();
        let live = effect(&target, live, Value::Null).before;
        let said = match undoer().decide(&view, item, live.clone()).await.unwrap() {
            UndoDecision::Done => "done".to_owned(),
            UndoDecision::Change(change, _) => {
                let effect = &change.effects[0];
                format!("{} {}", effect.verb().name(), json!(effect.after)["data"])
            }
            UndoDecision::Left(left) => format!("{} {}", left[0].1.code, left[0].1.subject),
            _ => "wait".to_owned(),
        };
        assert_eq!(said, expected, "{before} {after} {live:?}");
    }
}
