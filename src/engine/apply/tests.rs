//! The preview guard.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::guard::PreviewGuard;
use crate::engine::preview::{StepPreview, Work};
use crate::engine::testing::{config_map, effect};
use crate::engine::{Action, Change, Key, Purpose};

fn change(name: &str, before: Value, after: Value) -> Change {
    Change::new(Action::Expect("write".into()), vec![effect(&config_map(name), before, after)])
}

/// Changes one key of a ConfigMap, whose value `owner` has set.
fn set(name: &str, key: &str, [before, after]: [&str; 2], owner: &str) -> Change {
    let owners = json!([{"manager": owner, "fieldsV1": {"f:data": {format!("f:{key}"): {}}}}]);
    let state = |value| json!({"metadata": {"managedFields": owners}, "data": {key: value}});
    change(name, state(before), state(after))
}

fn edit(name: &str, key: &str) -> Change {
    set(name, key, ["old", "new"], "kubectl")
}

fn guard(shown: &[Change]) -> PreviewGuard {
    let work = shown.iter().map(|change| Work::Change(Box::new(change.clone()))).collect();
    PreviewGuard::of(&StepPreview { work, ..StepPreview::default() }, &HashSet::new())
}

/// Makes the changes one after another, and returns the first refusal.
fn refusal(guard: &mut PreviewGuard, made: &[Change]) -> Option<String> {
    let mut make = |change: &Change| {
        guard.check(std::slice::from_ref(change))?;
        guard.performed(change, &change.effects)
    };
    made.iter().find_map(|change| make(change).err()).map(|error| error.message)
}

#[test]
fn a_step_may_do_what_was_shown_and_nothing_else() {
    let create = || change("a", Value::Null, json!({"data": {"k": "new"}}));
    let delete = || change("a", json!({}), Value::Null);
    let scoped = |name, scope| edit(name, "k").within(&Key::new(scope));
    let unverified = Change { unverified: Some(String::new()), ..edit("a", "k") };
    let cases = [
        (vec![edit("a", "k")], vec![edit("a", "k")], None),
        (vec![edit("a", "k")], vec![set("a", "k", ["old", "random"], "kubectl")], None),
        (
            vec![edit("a", "k")],
            vec![edit("a", "other")],
            Some("update configmap/app/a#data.other, which the preview did not show"),
        ),
        (vec![edit("a", "k")], vec![edit("b", "k")], Some("the preview did not show")),
        (vec![edit("a", "k")], vec![delete()], Some("delete configmap/app/a, which")),
        (
            vec![edit("a", "k")],
            vec![edit("a", "k"); 2],
            Some("does not hold the value that was just written"),
        ),
        (vec![edit("a", "k"); 2], vec![edit("a", "k"); 2], None),
        (vec![create()], vec![create(); 2], Some("is not there, though it was just created")),
        (vec![create()], vec![create(), edit("a", "k")], Some("does not hold the value")),
        (vec![delete()], vec![delete(); 2], Some("is back, though it was just deleted")),
        (
            vec![edit("a", "k")],
            vec![set("a", "k", ["theirs", "new"], "ann")],
            Some("ann has changed"),
        ),
        (
            vec![edit("a", "k")],
            vec![set("a", "k", ["theirs", "new"], "kube-controller-manager")],
            None,
        ),
        (vec![unverified], vec![edit("a", "default")], None),
        (vec![], vec![create().with_purpose(Purpose::Transient)], None),
        (vec![scoped("a", "pods")], vec![scoped("later", "pods")], None),
        (vec![scoped("a", "pods")], vec![scoped("later", "others")], Some("did not show")),
        (vec![scoped("a", "pods")], vec![scoped("a", "pods"); 2], Some("does not hold the value")),
    ];
    for (row, (shown, made, expected)) in cases.into_iter().enumerate() {
        match (refusal(&mut guard(&shown), &made), expected) {
            (None, None) => {}
            (Some(said), Some(words)) if said.contains(words) => {}
            (said, _) => panic!("row {row}: expected {expected:?}, got {said:?}"),
        }
    }
}

#[test]
fn a_write_that_did_more_than_predicted_fails_and_a_retry_may_clear_what_it_made() {
    let shown = [edit("a", "k"), change("b", Value::Null, json!({}))];
    let mut guard = guard(&shown);
    let error = guard.performed(&shown[0], &edit("a", "injected").effects).unwrap_err();
    assert!(error.message.contains("also changed configmap/app/a#data.injected"));

    let clear = [change("b", json!({}), Value::Null)];
    assert!(guard.check(&clear).is_err());
    guard.retry(shown[1].effects.clone());
    assert_eq!(refusal(&mut guard, &[&clear[..], &shown].concat()), None);
}

#[test]
fn changes_pass_in_any_order_exactly_when_each_was_shown_and_is_made_once() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut passed = 0;
    for _ in 0..1000 {
        let mut fields = Vec::from_iter(
            ["a", "b"].iter().flat_map(|name| ["x", "y", "z"].map(|key| (*name, key))),
        );
        random.shuffle(&mut fields);
        let shown = &fields[..random.usize(..=fields.len())];
        let made =
            Vec::from_iter((0..random.usize(..4)).map(|_| fields[random.usize(..fields.len())]));
        let is_allowed =
            made.iter().enumerate().all(|(at, it)| shown.contains(it) && !made[..at].contains(it));
        let [shown_changes, made_changes] =
            [shown, &made].map(|all| Vec::from_iter(all.iter().map(|(name, key)| edit(name, key))));
        assert_eq!(
            refusal(&mut guard(&shown_changes), &made_changes).is_none(),
            is_allowed,
            "{shown:?} {made:?}"
        );
        passed += usize::from(is_allowed && made.len() > 1);
    }
    assert!(passed > 50);
}
