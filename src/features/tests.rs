//! What has to hold for all features together.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};

use super::REGISTRY;
use crate::clients::command;
use crate::clients::helm::Release;
use crate::engine::journal::History;
use crate::engine::testing::{config_map, effect, undo_order};
use crate::engine::{Effect, Purpose, Registry, UndoItem};
use crate::model::object::Resource;
use crate::model::object::selection::{services, workload_kinds};

const INTRODUCTION: &str = "\
# Findings

A *blocker* stops `apply` before any write, until it is fixed or [accepted](plans.md#accepting-a-blocker).
A *final* one cannot be accepted. One that an earlier step may fix is shown as *deferred*, and is
enforced just before its step writes. The `rollback` warnings make a rollback exit 5.
`migrate explain CODE` prints a row of this table.

<!-- Generated from each codes.rs in src. To update it: UPDATE_DOCS=1 scripts/test --fast findings_page -->

| code | kind | cause | remedy |
|---|---|---|---|
";

#[test]
fn the_findings_page_is_what_the_features_declare() {
    let mut codes = Vec::from_iter(REGISTRY.codes());
    codes.sort();
    let mut page = INTRODUCTION.to_owned();
    for code in codes {
        assert!(
            [code.cause, code.remedy].iter().all(|text| text.ends_with('.') && !text.contains('|')),
            "{code}"
        );
        page += &format!(
            "| `{code}` | {} | {} | {} |\n",
            code.severity.name(),
            code.cause,
            code.remedy
        );
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/findings.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == page;
    assert!(is_current, "run `UPDATE_DOCS=1 scripts/test --fast findings_page`");
}

#[test]
fn no_name_is_registered_twice() {
    let mut seen = HashSet::new();
    let steps = REGISTRY.step_kinds().map(|kind| kind.name.to_owned());
    let aws = REGISTRY.aws_kinds().into_iter().map(|kind| kind.resource().kind.clone());
    for name in steps.chain(aws).chain(REGISTRY.codes().map(|code| code.to_string())) {
        assert!(seen.insert(name.clone()), "{name}");
    }
}

#[test]
fn at_most_one_feature_claims_the_undo_of_an_effect() {
    let release = Release { name: "web".into(), namespace: "app".into() };
    let in_cluster = [
        config_map("any"),
        super::access::aws_auth::location(),
        release.first_record(),
        services().named(Some("app"), "web"),
        workload_kinds()[0].named(Some("app"), "web"),
        Resource::nodes().named(None, "a"),
        Resource::custom("argoproj.io/v1alpha1", "Application", "").named(Some("app"), "web"),
        Resource::custom("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "")
            .named(None, "eks-migrate-bridge-1"),
    ];
    let outside =
        REGISTRY.aws_kinds().into_iter().map(|kind| kind.resource()).chain([command::resource()]);
    let features =
        Vec::from_iter(REGISTRY.0.iter().map(|feature| (feature.undo)(&History::default())));
    let (plain, cordoned) = (json!({"spec": {}}), json!({"spec": {"unschedulable": true}}));
    let mut claimers = HashSet::new();
    for target in in_cluster.into_iter().chain(outside.map(|kind| kind.named(None, "any"))) {
        let mut purposes = vec![Purpose::Ordinary, Purpose::Transient];
        purposes.extend(
            target.resource.is_in_cluster().then(|| Purpose::Delegated(config_map("agent"))),
        );
        purposes.extend(target.resource.is_workload().then_some(Purpose::Detach));
        for (before, after) in [(&Value::Null, &plain), (&plain, &cordoned), (&plain, &Value::Null)]
        {
            for purpose in &purposes {
                let effect = Effect {
                    purpose: purpose.clone(),
                    release: Some(release.clone()),
                    ..effect(&target, before.clone(), after.clone())
                };
                let item = UndoItem {
                    run: 1,
                    batch: 1,
                    step: String::new(),
                    effect,
                    covers: vec![],
                    writers: vec![],
                    remaining: None,
                    contents: vec![],
                    replaced: (target.resource.is_workload() && before.is_null())
                        .then(|| plain.clone().into()),
                };
                let claiming =
                    Vec::from_iter((0..features.len()).filter(|at| features[*at].claims(&item)));
                assert!(claiming.len() <= 1, "features {claiming:?} claim {:?}", item.effect);
                claimers.extend(claiming);
            }
        }
    }
    assert!(claimers.len() >= 5, "these effects reach too few features");
}

#[test]
fn features_move_their_own_effects_in_the_order_of_a_rollback() {
    let record = Release { name: "web".into(), namespace: "app".into() }.first_record();
    let application =
        Resource::custom("argoproj.io/v1alpha1", "Application", "").named(Some("app"), "web");
    let aws_auth = super::access::aws_auth::location();
    let roles = |text: &str| json!({"data": {"mapRoles": text}});
    let workload =
        effect(&workload_kinds()[0].named(Some("app"), "web"), json!({"n": 1}), json!({"n": 2}));
    // Each of these comes before a change of the workload, and is undone before or after it.
    for (earlier, goes_first) in [
        (effect(&record, Value::Null, json!({})), true),
        (effect(&record, json!({}), Value::Null), false),
        (effect(&application, Value::Null, json!({})), true),
        (
            effect(
                &aws_auth,
                roles("[]"),
                roles("[{rolearn: 'arn:aws:iam::111122223333:role/a'}]"),
            ),
            false,
        ),
    ] {
        let first = |registry| {
            undo_order(registry, vec![earlier.clone(), workload.clone()])[0].effect.target
                == earlier.target
        };
        assert_eq!(
            [first(REGISTRY), first(Registry(&[]))],
            [goes_first, !goes_first],
            "{}",
            earlier.target
        );
    }
}

#[test]
fn a_rollback_stops_at_a_controller_or_a_node_group_that_it_has_to_leave() {
    let application =
        Resource::custom("argoproj.io/v1alpha1", "Application", "").named(Some("app"), "web");
    let group = super::nodes::aws::nodegroup::Nodegroup::named("spot");
    for (target, stops) in [(application, true), (group, true), (config_map("any"), false)] {
        let creation = effect(&target, Value::Null, json!({}));
        let mut features = REGISTRY.0.iter().map(|feature| (feature.undo)(&History::default()));
        assert_eq!(features.any(|undo| undo.stops_rollback(&creation)), stops, "{target}");
    }
}
