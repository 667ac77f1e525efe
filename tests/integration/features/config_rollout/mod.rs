//! `configRollout`.

mod many;
mod real_pods;

use serde_json::{Value, json};

use crate::common::harness::Scenario;
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::{World, config_map, deployment, workload};
use crate::lab::eventually;

const CHANGE: &str =
    "- {id: change, patch: {resource: cm, name: app, namespace: NS, merge: {data: {level: new}}}}";

fn roll(fields: &str) -> String {
    format!("- {{id: roll, configRollout: {{namespace: NS, {fields}}}}}")
}

fn change_then_roll(fields: &str) -> String {
    format!("{CHANGE}\n{}", roll(fields).replace("id: roll", "id: roll, needs: [change]"))
}

const APP: &str = "workloads: [deployment/app]";

fn app() -> World {
    let world = World::new();
    world.by_hand(&format!(
        "{}\n---\n{}",
        config_map("app", "{level: old}"),
        deployment("app", "app:1")
    ));
    world
}

fn template_annotations(world: &World, what: &str) -> Value {
    world.get(what)["spec"]["template"]["metadata"]["annotations"].clone()
}

fn pods(world: &World, field: &str) -> Vec<Value> {
    let pods = world.settle().get("pods");
    each(&pods["items"]).map(|pod| pod.pointer(field).cloned().unwrap_or_default()).collect()
}

#[track_caller]
fn assert_pods_read(world: &World, environment: &Value) {
    assert_eq!(pods(world, "/status/message"), vec![json!(environment.to_string()); 2]);
}

fn edit_pod(world: &World, spec: &Value) {
    world.edit("deployments/app", &json!({"spec": {"template": {"spec": spec}}})).settle();
}

#[test]
fn change_then_roll_keeps_every_promise() {
    Scenario {
        setup: &|| app().plan(&change_then_roll(APP)).clone(),
        check: &|world| assert_pods_read(world, &json!([{"level": "new"}])),
        keeps_uids: true,
    }
    .prove();
}

#[test]
fn only_content_restarts_and_the_preview_names_the_object() {
    let world = app();
    world.send(
        "POST",
        "configmaps",
        &json!({"metadata": {"name": "files"}, "binaryData": {"b": "AAE="}}),
    );
    world.send(
        "POST",
        "secrets",
        &json!({"metadata": {"name": "db"}, "stringData": {"pw": "hunter2"}}),
    );
    let init =
        json!({"name": "init", "image": "init:1", "envFrom": [{"secretRef": {"name": "db"}}]});
    let volume =
        json!({"name": "other", "projected": {"sources": [{"configMap": {"name": "files"}}]}});
    edit_pod(&world, &json!({"initContainers": [init], "volumes": [volume]}));
    world
        .plan(&roll(APP))
        .preview()
        .exits(0)
        .says("the first checksum")
        .says("1 workload to restart");
    world.apply().exits(0);

    world.edit("configmaps/files", &json!({"metadata": {"labels": {"chart": "2"}}}));
    world.without_changes(|| world.apply().exits(0));
    for (object, edit, name) in [
        ("configmaps/files", json!({"binaryData": {"b": "AAI="}}), "configmap/files"),
        ("secrets/db", json!({"stringData": {"pw": "hunter3"}}), "secret/db"),
    ] {
        let before = pods(&world, "/metadata/uid");
        world
            .edit(object, &edit)
            .apply()
            .exits(0)
            .says(&format!("why: a change in {name}\n"))
            .never_says("hunter");
        assert!(pods(&world, "/metadata/uid").iter().all(|uid| !before.contains(uid)));
    }
}

#[test]
fn terraforms_checksum_is_taken_over_without_a_write() {
    let world = app();
    world.edit("configmaps/app", &json!({"data": {"level": null, "a": "x<y&z", "b": "1\n"}}));
    let annotations = json!({"config_checksum": "986e6681536ccbe15a2178115634f3c349956a05ded909e7e5413e1d3c52698c"});
    world
        .edit(
            "deployments/app",
            &json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}),
        )
        .settle();
    world.plan(&roll("workloads: [deploy/app], annotation: config_checksum"));
    world.without_changes(|| world.apply().exits(0));
    world.edit("configmaps/app", &json!({"data": {"b": "2"}}));
    world
        .apply()
        .exits(0)
        .says("warning[config.annotation-owned]")
        .says("does not match configmap/app");
    assert_pods_read(&world, &json!([{"a": "x<y&z", "b": "2"}]));
}

#[test]
fn a_baseline_restarts_nothing_and_hides_no_later_change() {
    let world = app();
    let (original, baseline) = (pods(&world, "/metadata/uid"), format!("{APP}, baseline: true"));
    world.plan(&roll(&baseline)).apply().exits(0).says("no restarts");
    world.without_changes(|| world.plan(&roll(APP)).apply().exits(0));
    assert_eq!(pods(&world, "/metadata/uid"), original);

    world.plan(&change_then_roll(&baseline)).apply().exits(0).says("a change in configmap/app");
    assert_pods_read(&world, &json!([{"level": "new"}]));
    world.rollback().exits(0);
    assert_pods_read(&world, &json!([{"level": "old"}]));
    world.without_changes(|| world.plan(&roll(APP)).apply().exits(0));
}

#[test]
fn no_baseline_is_taken_of_what_the_same_run_has_changed() {
    let world = app();
    world.plan(&change_then_roll(&format!("{APP}, baseline: true")));
    world.proxy.once(|seen| seen.writes("/configmaps/app"), || Fate::KillAfter);
    assert_eq!(world.apply().code, None);
    world.apply().exits(0);
    assert_pods_read(&world, &json!([{"level": "new"}]));
}

#[test]
fn restart_happens_once_in_each_run_even_if_it_is_resumed() {
    let world = app();
    world.plan(&roll(&format!("{APP}, restart: true")));
    world.proxy.once(|seen| seen.writes("/deployments/app"), || Fate::KillAfter);
    assert_eq!(world.apply().code, None);
    world.without_changes(|| world.apply().exits(0));
    let restarted = pods(&world, "/metadata/uid");
    world.apply().exits(0).says("`restart: true`");
    assert!(pods(&world, "/metadata/uid").iter().all(|uid| !restarted.contains(uid)));
}

#[test]
fn optional_config_that_the_run_made_is_gone_before_pods_are_rolled_back() {
    let world = app();
    let sources = json!([{"configMapRef": {"name": "extra", "optional": true}}]);
    edit_pod(
        &world,
        &json!({"containers": [{"name": "app", "image": "app:1", "envFrom": sources}]}),
    );
    let make =
        format!("- {{id: change, manifest: {{objects: [{}]}}}}", config_map("extra", "{a: b}"));
    world.plan(&change_then_roll(APP).replace(CHANGE, &make)).apply().exits(0);
    assert_pods_read(&world, &json!([{"a": "b"}]));
    let known = world.audited_writes().len();
    world.rollback().exits(0);
    let writes = world.audited_writes().split_off(known);
    let first = |path: &str| writes.iter().position(|write| write.contains(path)).unwrap();
    assert!(first("/configmaps/extra") < first("/deployments/app"), "{writes:?}");
    assert_pods_read(&world, &json!([null]));
}

#[test]
fn pods_that_would_stay_are_reported_and_not_waited_for() {
    let world = app();
    let mut manifest = Vec::new();
    for (kind, name, strategy) in [
        ("DaemonSet", "agent", json!({"type": "OnDelete"})),
        ("StatefulSet", "db", json!({"rollingUpdate": {"partition": 1}})),
    ] {
        let mut object: Value = serde_json::from_str(&workload(kind, name, "app:1")).unwrap();
        object["spec"]["updateStrategy"] = strategy;
        object["spec"]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| field != "replicas" || name == "db");
        manifest.extend([config_map(name, "{a: b}"), object.to_string()]);
    }
    manifest.extend([
        config_map("idle", "{a: b}"),
        deployment("idle", "app:1").replace(r#""replicas":2"#, r#""replicas":0"#),
    ]);
    world
        .by_hand(&manifest.join("\n---\n"))
        .edit("deployments/app", &json!({"spec": {"paused": true}}))
        .settle();
    for (what, field) in
        [("daemonsets/agent", "numberAvailable"), ("statefulsets/db", "readyReplicas")]
    {
        eventually(|| (world.get(what)["status"][field] == 2).then_some(()).ok_or(what.to_owned()));
    }
    let step = roll("workloads: [deploy/app, ds/agent, sts/db, deploy/idle]");
    world
        .plan(&step)
        .preview()
        .exits(1)
        .says("3 blockers")
        .says("paused")
        .says("OnDelete")
        .says("partition")
        .says("no pods to restart");
    world.plan(&step.replace("id: roll", "id: roll, accept: [config.pods-kept]"));
    world.apply().exits(0).says("1 workload up to date; 3 with old pods");
    assert_eq!(
        template_annotations(&world, "statefulsets/db")["checksum/migrate"],
        world.get("pods/db-1")["metadata"]["annotations"]["checksum/migrate"]
    );
}

#[test]
fn a_few_roll_at_a_time_and_the_first_failure_stops_the_rest() {
    let world = World::new();
    let one =
        |name: &str| format!("{}\n---\n{}", config_map(name, "{a: b}"), deployment(name, "app:1"));
    world.by_hand(&["a", "b", "c"].map(one).join("\n---\n"));
    let image = |image: &str| json!({"spec": {"template": {"spec": {"containers": [{"name": "b", "image": image, "envFrom": [{"configMapRef": {"name": "b"}}]}]}}}});
    world.edit("deployments/b", &image("broken:1"));
    let await_failure = |is_stamped: bool| {
        eventually(|| {
            let pods = world.get("pods");
            let has_failed = |pod: &Value| {
                pod["metadata"]["annotations"]["checksum/migrate"].is_string() == is_stamped
                    && pod["status"].to_string().contains("ImagePullBackOff")
            };
            let is_seen = world.get("deployments/b")["status"]["unavailableReplicas"].is_number();
            (is_seen && each(&pods["items"]).any(has_failed)).then_some(()).ok_or(pods.to_string())
        });
    };
    await_failure(false);
    let step = roll("workloads: [deploy/a, deploy/b, deploy/c], atOnce: 1");
    world
        .plan(&step)
        .preview()
        .exits(0)
        .says("3 workloads to restart")
        .says("config.already-failing");

    world.proxy.once(|seen| seen.writes("/deployments/b"), || Fate::KillAfter);
    assert_eq!(world.apply().code, None);
    assert_eq!(world.get("deployments/a")["status"]["updatedReplicas"], 2);
    await_failure(true);
    world.plan(&step.replace("id: roll", "id: roll, timeout: 1s"));
    world.apply().exits(1).says("deployment/NS/b").says("ImagePullBackOff");
    assert_eq!(template_annotations(&world, "deployments/c"), Value::Null);

    world
        .edit("deployments/b", &image("app:2"))
        .plan(&step)
        .apply()
        .exits(0)
        .says("3 workloads up to date");
}

#[test]
fn more_workloads_than_the_engine_has_rounds_take_their_turns() {
    let world = World::new();
    for number in 0..105 {
        let name = format!("app{number}");
        let mut object: Value = serde_json::from_str(&deployment(&name, "app:1")).unwrap();
        object["spec"]["replicas"] = 0.into();
        object["metadata"]["labels"] = json!({"roll": "yes"});
        world.send("POST", "configmaps", &json!({"metadata": {"name": name}}));
        world.send("POST", "deployments", &object);
    }
    world
        .plan(&roll("selector: roll=yes, atOnce: 1"))
        .apply()
        .exits(0)
        .says("105 workloads up to date");
    // Other tests list the Deployments of the whole cluster.
    world.send("DELETE", "deployments", &Value::Null);
}

#[test]
fn an_annotation_that_gitops_takes_off_again_is_a_failure() {
    let world = app();
    let tracked = json!({"argocd.argoproj.io/tracking-id": "app:apps/Deployment:NS/app"});
    world.edit("deployments/app", &json!({"metadata": {"annotations": tracked}})).settle();
    let argo = world.clone();
    world.proxy.rule(move |seen| {
        if seen.url.contains("/deployments/app")
            && template_annotations(&argo, "deployments/app").is_object()
        {
            argo.edit(
                "deployments/app",
                &json!({"spec": {"template": {"metadata": {"annotations": null}}}}),
            );
        }
        Fate::Pass
    });
    world
        .plan(&roll(APP))
        .apply()
        .exits(1)
        .says("Argo CD manages it")
        .says("does not hold the value");
    world.proxy.behave();
}

#[test]
fn a_chart_that_renders_the_annotation_and_an_unordered_change_block() {
    let world = app();
    world.plan(&format!("{CHANGE}\n{}", roll(APP))).preview().exits(1).says("plan.write-conflict");
    let patch = json!({"spec": {"template": {"metadata": {"annotations": {"checksum/migrate": "theirs"}}}}});
    world.edit("deployments/app?fieldManager=helm", &patch);
    world.plan(&roll(APP)).preview().exits(1).says("blocker[config.annotation-owned]");
}
