//! What is live beside the chart's objects: namesakes, second copies, leftovers and earlier selves.

use serde_json::json;

use super::loss::{edit_template, findings};
use super::{adopt, beacon, chart};
use crate::common::harness::Scenario;
use crate::common::{Helm, World, config_map, deployment};

#[test]
fn a_second_copy_under_another_name_blocks() {
    let world = beacon(Helm::V4);
    edit_template(
        &world,
        "kind: Deployment\nmetadata:\n  name: beacon",
        "kind: Deployment\nmetadata:\n  name: {{ .Values.name | default \"beacon-main\" }}",
    );
    (world.apply().exits(1).says("blocker[helm.second-copy]"))
        .says("deployment/NS/beacon-main")
        .says("name: beacon");
    assert_eq!(world.audited_writes(), [""; 0]);
}

#[test]
fn a_service_budget_or_policy_that_would_lose_its_pods_blocks() {
    let world = beacon(Helm::V4);
    let labelled = json!({"spec": {"template": {"metadata": {"labels": {"tier": "edge"}}}}});
    world.edit("deployments/beacon", &labelled).by_hand(
        "{apiVersion: v1, kind: Service, metadata: {name: edge}, spec: {selector: {tier: edge}, ports: [{port: 53}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: edge}, spec: {selector: {matchLabels: {tier: edge}}, minAvailable: 1}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: edge}, spec: {podSelector: {matchLabels: {tier: edge}}}}",
    );
    let blockers =
        || Vec::from_iter(findings(&world).into_iter().filter(|it| it.contains("selects-nothing")));
    let all = ["networkpolicy", "poddisruptionbudget", "service"]
        .map(|kind| format!("blocker object.selects-nothing {kind}/NS/edge"));
    let drop = "- {id: drop, delete: {resource: deployment, name: beacon, namespace: NS}}";
    let install =
        "- {id: adopt, needs: [drop], helmAdopt: {release: beacon, namespace: NS, chart: ./chart}}";
    world.plan(&format!("{drop}\n{install}"));
    assert_eq!(blockers(), all);
    world.plan("- {id: p, patch: {resource: deployment, name: beacon, namespace: NS, merge: {spec: {template: {metadata: {labels: {tier: null}}}}}}}");
    assert_eq!(blockers(), all);

    // Here the label stays, since Helm leaves alone what the chart does not set.
    adopt(&world, "", "");
    assert_eq!(blockers(), [""; 0]);
}

#[test]
fn what_is_deleted_and_made_again_is_compared_with_its_earlier_self() {
    let world = beacon(Helm::V4);
    world.edit("deployments/beacon", &json!({"spec": {"replicas": 3}}));
    world.plan(
        "- {id: drop, delete: {resource: deployment, name: beacon, namespace: NS}}
- {id: adopt, needs: [drop], helmAdopt: {release: beacon, namespace: NS, chart: ./chart}}",
    );
    (world.preview().exits(1).says("blocker[helm.setting-lost]"))
        .says("3 -> 2")
        .says("1 workload to restart")
        .never_says("helm.object-added");
}

#[test]
fn a_config_map_under_another_name_is_compared_by_its_data() {
    let world = beacon(Helm::V4);
    edit_template(
        &world,
        "kind: ConfigMap\nmetadata:\n  name: beacon",
        "kind: ConfigMap\nmetadata:\n  name: settings",
    );
    edit_template(&world, "configMapRef: {name: beacon}", "configMapRef: {name: settings}");
    world.preview().exits(0);
    world.edit("configmaps/beacon", &json!({"data": {"logLevel": "debug"}}));
    world.preview().exits(1).says("that one differs in data.logLevel").says("logLevel: debug");
}

/// A component whose account and role the chart has under other names.
fn renamed() -> World {
    let world = World::new();
    let access = |name: &str| {
        format!(
            "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}}}}}
---
{{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{name: {name}}}, rules: [{{apiGroups: [''], resources: [pods], verbs: [get]}}]}}
---
{{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: {name}}}, subjects: [{{kind: ServiceAccount, name: web, namespace: NS}}], \
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: {name}}}}}"
        )
    };
    let workload = deployment("web", "web:1")
        .replace(r#""containers""#, r#""serviceAccountName":"web","containers""#);
    let (old, new) = (access("web"), access("web-reader"));
    let account = old.split("\n---").next().unwrap();
    world.by_hand(&[&*old, &config_map("web", "{a: b}"), &workload].join("\n---\n"));
    chart(&world, &[account, new.split_once("---\n").unwrap().1, &workload].join("\n---\n"));
    world
}

#[test]
fn leftovers_are_listed_and_stay() {
    let world = renamed();
    adopt(&world, "", "");
    (world.apply().exits(0).says("warning[helm.leftover]"))
        .says("3 objects of the component will be in no release")
        .says("rolebinding/NS/web");
    assert!(world.find("roles/web").is_some());
}

#[test]
fn an_account_is_retired_only_if_the_old_pods_used_it_and_it_has_no_token() {
    let world = World::new();
    let labelled = |kind: &str, name: &str, more: &str| {
        format!(
            "{{apiVersion: v1, kind: {kind}, metadata: {{name: {name}, labels: {{app: web}}, {more}}}"
        )
    };
    let running_as = |account: &str| {
        let workload =
            deployment("web", "web:1").replace(r#""namespace":"NS""#, r#""labels":{"app":"web"}"#);
        workload.replace(
            r#""containers""#,
            &format!(r#""serviceAccountName":"{account}","containers""#),
        )
    };
    let token = labelled(
        "Secret",
        "token",
        "annotations: {kubernetes.io/service-account.name: old}}, type: kubernetes.io/service-account-token",
    );
    let [old, remote, new] =
        ["old", "remote", "new"].map(|name| labelled("ServiceAccount", name, "}"));
    world
        .by_hand(&[old, remote, token, config_map("web", "{}"), running_as("old")].join("\n---\n"));
    chart(&world, &[new, running_as("new")].join("\n---\n"));
    adopt(&world, "accept: [helm.setting-lost]", "leftovers: delete");
    world.preview().exits(0).never_says("- serviceaccount/");
    world.send("DELETE", "secrets/token", &json!(null));
    world.apply().exits(0);
    assert_eq!(
        ["old", "remote"].map(|it| world.find(&format!("serviceaccounts/{it}")).is_some()),
        [false, true]
    );
}

#[test]
fn only_unused_leftovers_are_retired_and_that_keeps_every_promise() {
    let setup = || {
        let world = renamed();
        adopt(&world, "", "leftovers: delete");
        world
    };
    let check = |world: &World| {
        let found = ["roles/web", "rolebindings/web", "roles/web-reader", "configmaps/web"];
        assert_eq!(found.map(|it| world.find(it).is_some()), [false, false, true, true]);
    };
    Scenario { setup: &setup, check: &check, keeps_uids: false }.prove();
}

#[test]
fn what_a_release_refers_to_stays_when_the_release_does() {
    let world = World::new();
    chart(&world, &config_map("beacon", "{reads: extra}"));
    world.plan(&format!(
        "- {{id: extra, manifest: {{objects: [{}, {}]}}}}
- {{id: adopt, needs: [extra], helmAdopt: {{release: beacon, namespace: NS, chart: ./chart}}}}",
        config_map("extra", "{a: b}"),
        config_map("unused", "{a: b}")
    ));
    world.apply().exits(0);
    world.helm("upgrade beacon ./chart").exits(0);
    world
        .rollback()
        .exits(5)
        .says("revision 2")
        .says("configmap/NS/beacon stays, and refers to it");
    assert!(world.find("configmaps/extra").is_some() && world.find("configmaps/unused").is_none());
}
