//! A rollback says "complete" only if it is, and can be closed if it is not.

use serde_json::{Value, json};

use super::losses::{add_token, token};
use crate::common::objects::{GADGET_KIND, applying, deleting, gadget_kind, gadget_url, patching};
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::{World, config_map, deployment, making};
use crate::features::objects::web;
use crate::lab::{eventually, webhook};

fn set_color(id: &str, color: &str, more: &str) -> String {
    patching(id, "cm/web", &format!("merge: {{data: {{color: {color}}}}}"), more)
}

fn color(world: &World) -> Value {
    world.get("configmaps/web")["data"]["color"].take()
}

#[test]
fn a_command_line_that_someone_has_edited_stays_until_it_is_kept() {
    let world = World::new();
    let mut app: Value = deployment("web", "web:1").parse().unwrap();
    app["spec"]["replicas"] = 0.into();
    app["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["serve", "--wait", "info"]);
    world.send("POST", "deployments", &app);
    let list = "spec.template.spec.containers[name=web].args";
    world.plan(&patching(
        "a",
        "deploy/web",
        &format!("append: {{'{list}': [--log-level, info]}}"),
        "",
    ));
    world.apply().exits(0);
    let args =
        || world.get("deployments/web")["spec"]["template"]["spec"]["containers"][0]["args"].take();
    assert_eq!(args(), json!(["serve", "--wait", "info", "--log-level", "info"]));
    let patch = r#"[{"op": "replace", "path": "/spec/template/spec/containers/0/args/4", "value": "debug"}]"#;
    world.kubectl(&["patch", "deploy/web", "--type=json", "-p", patch]);
    let theirs = args();

    world.migrate("rollback test --yes --keep deployment/NS/typo").exits(1).says("cannot be kept");
    world.rollback().exits(5).says(&format!("--keep 'deployment/NS/web#{list}'"));
    world.migrate("status").says("rollback incomplete");
    world
        .migrate(&format!("rollback test --yes --keep deployment/NS/web#{list}"))
        .exits(0)
        .says("is complete");
    assert_eq!(args(), theirs);
    world.migrate("status").says("rolled back");
    world.migrate("report 1 -o json").says("rollback.changed");
    world.rollback().exits(0).says("Nothing to roll back");
}

#[test]
fn a_step_is_undone_though_its_dependent_came_in_a_later_run() {
    let world = World::new();
    world.plan(&(making("a", "1", "") + &making("b", "1", "needs: [a]")));
    world.migrate("apply plan.yaml --yes --target a").exits(0);
    world.apply().exits(0);
    world.migrate("rollback plan.yaml --yes --step a").exits(0);
    assert_eq!([world.find("configmaps/a"), world.find("configmaps/b")], [None, None]);
}

#[test]
fn an_object_that_another_plan_deleted_and_brought_back_is_still_ours() {
    let world = World::new();
    world.plan(&making("a", "1", "")).apply().exits(0);
    world.write("b.yaml", &format!("version: 1\nname: b\nsteps:\n{}", deleting("b", "cm/a", "")));
    world.migrate("apply b.yaml --yes --state-dir other").exits(0);
    world.migrate("rollback b.yaml --yes --state-dir other").exits(0);
    world.rollback().exits(0);
    assert_eq!(world.find("configmaps/a"), None);
}

#[test]
fn a_copy_that_another_plan_brought_back_is_reported_though_none_of_its_fields_is_ours() {
    let world = World::new();
    world.plan(&making("a", "1", "")).apply().exits(0);

    world.kubectl(&[
        "patch",
        "cm/a",
        "--type=json",
        "-p",
        r#"[{"op": "replace", "path": "/data", "value": {"theirs": "2"}}]"#,
    ]);
    world.write("b.yaml", &format!("version: 1\nname: b\nsteps:\n{}", deleting("b", "cm/a", "")));
    world.migrate("apply b.yaml --yes").exits(0);
    world.migrate("rollback b.yaml --yes").exits(0);
    world.rollback().exits(5).says("the run created it, but it stays");
    assert_eq!(world.get("configmaps/a")["data"], json!({"theirs": "2"}));
}

#[test]
fn objects_are_found_under_the_version_that_is_served_now() {
    let world = World::new();
    let kind = |serves_v1| gadget_kind(&["size"], &[("v2", true), ("v1", serves_v1)]);
    world.by_hand(&kind(true).to_string()).add_gadget(&json!({"size": "1"}));
    let gadget = |name| json!({"apiVersion": "NS.test/v1", "kind": "Gadget", "metadata": {"name": name, "namespace": "NS"}, "spec": {"size": "2"}});
    world.plan(&applying("a", &[&gadget("one"), &gadget("two")], "")).apply().exits(0);
    world.edit(GADGET_KIND, &kind(false)).await_gone("/apis/NS.test/v1");
    world.rollback().exits(0);
    assert_eq!(world.get(&gadget_url("v2", "one"))["spec"]["size"], "1");
    assert_eq!(world.find(&gadget_url("v2", "two")), None);
    world.clear_away();
}

#[test]
fn a_commands_undo_finds_the_configuration_that_the_command_found() {
    let world = World::new();
    world.by_hand(&config_map("web", "{color: red}"));
    world.write("see.sh", "kubectl get cm web -n NS -o 'jsonpath={.data.color}' > seen");
    let command = "- {id: b, needs: [a], exec: {command: ['true'], undo: [sh, see.sh]}}\n";
    world.plan(&(set_color("a", "amber", "") + command + &set_color("c", "red", "needs: [b]")));
    world.apply().exits(0);
    world.rollback().exits(0);
    assert_eq!(std::fs::read_to_string(world.path("seen")).unwrap(), "amber");
    assert_eq!(color(&world), "red");
}

#[test]
fn what_someones_workload_has_come_to_need_stays() {
    let world = World::new();
    world.plan(&(making("web", "1", "") + &making("spare", "1", ""))).apply().exits(0);
    world.by_hand(&deployment("web", "web:1"));
    world.rollback().exits(5).says("it is needed by deployment/NS/web");
    assert!(world.find("configmaps/web").is_some() && world.find("configmaps/spare").is_none());
    world.migrate("rollback test --yes --keep configmap/NS/web").exits(0);
    assert!(world.find("configmaps/web").is_some());
}

const ROLL: &str = "- {id: roll, configRollout: {namespace: NS, workloads: [deployment/web]}}";

#[track_caller]
fn assert_pods_are(world: &World, color: &str) {
    let pods = world.settle().get("pods");
    let read =
        Vec::from_iter(each(&pods["items"]).map(|pod| pod["status"]["message"].as_str().unwrap()));
    assert!(read.len() == 2 && read.iter().all(|it| it.contains(color)), "{read:?}");
}

#[test]
fn configuration_from_an_earlier_run_is_back_before_its_pods_restart() {
    let world = web();
    world.plan(&set_color("a", "blue", "")).apply().exits(0);
    world.plan(ROLL).apply().exits(0);
    assert_pods_are(&world, "blue");
    world.migrate("rollback test --yes --run 1").exits(0).never_says("evict");
    assert_pods_are(&world, "red");
}

#[test]
fn a_rollout_of_someones_configuration_is_undone_only_after_that() {
    let world = web();
    world.plan(ROLL).apply().exits(0);
    world.edit("configmaps/web", &json!({"data": {"color": "blue"}})).apply().exits(0);
    world.rollback().exits(5).says("its pods cannot get their old configuration");
    world.edit("configmaps/web", &json!({"data": {"color": "red"}})).rollback().exits(0);
    assert_pods_are(&world, "red");
}

#[test]
fn a_pod_that_started_with_the_runs_configuration_is_replaced() {
    let world = web();
    world.plan(&set_color("a", "blue", "")).apply().exits(0);
    let names = || {
        Vec::from_iter(
            each(&world.settle().get("pods")["items"]).map(|pod| pod["metadata"]["name"].clone()),
        )
    };
    let first = names();
    world.send("DELETE", &format!("pods/{}", first[0].as_str().unwrap()), &Value::Null);
    eventually(|| {
        world.get("pods").to_string().contains("blue").then_some(()).ok_or("none is blue".into())
    });
    world.migrate("rollback test --dry-run").exits(0).says("evict 1 pod");
    world
        .migrate("rollback test --dry-run --keep pod/*")
        .exits(0)
        .says("is to be kept")
        .never_says("evict");
    world.rollback().exits(0);
    eventually(|| {
        world
            .get("pods")
            .to_string()
            .contains("blue")
            .then_some("one is blue".to_owned())
            .map_or(Ok(()), Err)
    });
    assert_pods_are(&world, "red");
    assert!(names().contains(&first[1]));
}

#[test]
fn a_webhooks_stamps_are_no_ones_change() {
    let world = World::new();
    let hooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    world.by_hand(&config_map("web", "{color: red}")).send(
        "POST",
        hooks,
        &webhook::stamping(&world.name),
    );
    eventually(|| {
        let stamped = world.send("PATCH", "configmaps/web", &json!({}));
        stamped["metadata"]["annotations"].get(webhook::STAMP).map(drop).ok_or("no stamp".into())
    });
    let save = "- {id: save, backup: {resources: [cm], namespace: NS}}\n".to_owned();
    world.plan(&(save + &set_color("a", "blue", "needs: [save]"))).apply().exits(0);
    world.rollback().exits(0).never_says("someone");
    assert_eq!(color(&world), "red");
    world
        .edit("configmaps/web", &json!({"data": {"color": "green"}}))
        .migrate("restore state/backups --yes")
        .exits(0);
    assert_eq!(color(&world), "red");
    world.send("DELETE", &format!("{hooks}/NS"), &Value::Null);
}

#[test]
fn a_value_that_comes_back_before_the_end_is_noticed() {
    let world = World::new();
    world.by_hand(&config_map("web", "{color: red}"));
    world.plan(&(making("a", "1", "") + &set_color("b", "blue", "needs: [a]"))).apply().exits(0);
    let rival = world.clone();
    world.proxy.once(
        |seen| seen.writes("configmaps/a"),
        move || {
            rival.edit("configmaps/web", &json!({"data": {"color": "blue"}}));
            Fate::Pass
        },
    );
    world.rollback().exits(5).says("has changed back since");
    world.rollback().exits(0);
    assert_eq!(color(&world), "red");
}

#[test]
fn a_restore_brings_tokens_back_and_names_a_field_that_it_cannot() {
    let world = World::new();
    let kind = |fields| gadget_kind(fields, &[("v1", true)]);
    world
        .by_hand(&kind(&["size", "tint"]).to_string())
        .add_gadget(&json!({"size": "1", "tint": "red"}));
    let old_token = add_token(&world);
    world
        .plan("- {id: a, backup: {resources: [secrets, sa, gadgets.NS.test], namespace: NS}}")
        .apply()
        .exits(0);
    world.send("DELETE", "serviceaccounts/ci", &Value::Null);
    world.edit(GADGET_KIND, &kind(&["size"])).await_gone("secrets/ci-token");
    eventually(|| {
        world.get(&gadget_url("v1", "one"))["spec"]["tint"]
            .is_null()
            .then_some(())
            .ok_or("not pruned".into())
    });
    world
        .migrate("restore state/backups --yes")
        .exits(1)
        .says("restore.field-dropped")
        .says("spec.tint");
    world
        .migrate("restore state/backups --yes --accept restore.field-dropped")
        .exits(0)
        .says("token.renewed");
    assert_ne!(token(&world), old_token);
    world
        .migrate("restore state/backups --yes --accept restore.field-dropped")
        .exits(0)
        .says("Nothing to do");
    world.clear_away();
}

#[test]
fn a_new_key_that_someones_pods_need_stays() {
    let world = World::new();
    world.by_hand(&config_map("web", "{}")).plan(&set_color("a", "blue", "")).apply().exits(0);
    let mut app: Value = deployment("web", "web:1").parse().unwrap();
    let variable =
        json!({"name": "COLOR", "valueFrom": {"configMapKeyRef": {"name": "web", "key": "color"}}});
    app["spec"]["template"]["spec"]["containers"][0]["env"] = json!([variable]);
    world.send("POST", "deployments", &app);
    world.rollback().exits(5).says("deployment/NS/web cannot start without a key");
    assert_eq!(color(&world), "blue");
}

#[test]
fn a_role_gets_its_own_rules_back_from_aggregation() {
    let (world, role) = (World::new(), "/apis/rbac.authorization.k8s.io/v1/clusterroles");
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    world.send("POST", role, &json!({"metadata": {"name": "NS"}, "rules": rules}));
    let live_rules = || world.get(&format!("{role}/NS"))["rules"].take();
    let selectors = "[{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}}]";
    world.plan(&patching(
        "a",
        "clusterrole/NS",
        &format!("merge: {{aggregationRule: {{clusterRoleSelectors: {selectors}}}}}"),
        "",
    ));
    world.apply().exits(0).says("replaces its rules");
    eventually(|| (live_rules() != rules).then_some(()).ok_or("not aggregated".into()));
    world.rollback().exits(0);
    assert_eq!(live_rules(), rules);
}
