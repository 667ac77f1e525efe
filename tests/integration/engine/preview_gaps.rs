//! The preview foresees what single dry runs miss, and blocks nothing that would succeed.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::apply::{await_gate, gate};
use crate::common::objects::{applying, deleting, gadget_kind, gadget_url, patching, service};
use crate::common::proxy::{Fate, signal};
use crate::common::{World, config_map, making};
use crate::features::objects::web;
use crate::lab::eventually;

const LEVEL: &str = "pod-security.kubernetes.io/enforce";
const RESTART: &str = "configRollout: {namespace: NS, workloads: [deployment/web], restart: true}";

/// Restricts the world's namespace, and waits until admission knows of it.
pub fn restrict(world: &World) {
    world.edit("/api/v1/namespaces/NS", &json!({"metadata": {"labels": {LEVEL: "restricted"}}}));
    let pod =
        json!({"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", "image": "c"}]}});
    eventually(|| {
        let (_, reply) = world.cluster.admin.send("POST", &world.url("pods?dryRun=All"), &pod);
        reply.to_string().contains("violates").then_some(()).ok_or(reply.to_string())
    });
}

#[test]
fn no_pod_is_restarted_if_its_replacement_would_be_refused() {
    let world = web();
    world.edit(
        "deployments/web",
        &json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}),
    );
    let label = format!(
        "- {{id: a, patch: {{resource: ns, name: NS, merge: {{metadata: {{labels: {{{LEVEL}: restricted}}}}}}}}}}\n"
    );
    world.plan(&format!("{label}- {{id: b, needs: [a], {RESTART}}}"));
    world.without_changes(|| {
        world.apply().exits(1).says("blocker[pod.refused:new-level]").says("server.warning")
    });
    world.plan(&format!("- {{id: b, {RESTART}}}")).apply().exits(0);
    restrict(&world);
    world.without_changes(|| {
        world
            .apply()
            .exits(1)
            .says("pod.refused:deployment/NS/web")
            .says("server.warning")
            .says("violates PodSecurity");
        world.rollback().exits(5).says("the server would refuse its new pods");
    });
    let scale = |id, replicas, more| {
        patching(id, "deploy/web", &format!("merge: {{spec: {{replicas: {replicas}}}}}"), more)
    };
    world.plan(&(scale("a", 0, "") + &scale("b", 2, "needs: [a]")));
    world
        .preview()
        .exits(1)
        .says("would not admit its pods again")
        .says("pod.refused:deployment/NS/web");
}

#[test]
fn a_rollback_lets_pods_start_before_it_restricts_their_namespace_again() {
    let world = web();
    world.edit(
        "deployments/web",
        &json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}),
    );
    restrict(&world);
    let relax = patching(
        "a",
        "ns/NS",
        &format!("merge: {{metadata: {{labels: {{{LEVEL}: baseline}}}}}}"),
        "",
    );
    // Admission learns of the new level a moment later, which the retry allows for.
    world.plan(&format!("{relax}- {{id: b, needs: [a], retries: 1, {RESTART}}}")).apply().exits(0);
    world.migrate("rollback test --yes --timeout 20s").exits(0);
    assert_eq!(world.get("deployments/web")["status"]["availableReplicas"], 2);
}

#[test]
fn no_pod_is_evicted_if_its_replacement_would_be_refused() {
    let world = World::without_nodes();
    world.add_node("a", &json!({})).run_service("web", 2, &json!({})).add_node("b", &json!({}));
    restrict(&world);
    world.plan("- {id: a, drain: {nodes: [NS-a]}}");
    world.without_changes(|| world.apply().exits(1).says("pod.refused:deployment/NS/web"));
    world.clear_away();
}

fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "NS"}})
}

#[test]
fn what_the_steps_take_of_a_quota_is_added_up() {
    let world = World::new();
    world.send(
        "POST",
        "resourcequotas",
        &json!({"metadata": {"name": "few"}, "spec": {"hard": {"secrets": "2"}}}),
    );
    eventually(|| {
        world.get("resourcequotas/few")["status"].get("used").map(drop).ok_or("not counted".into())
    });
    let two = applying("a", &[&secret("x"), &secret("y")], "");
    world.plan(&(two.clone() + &applying("b", &[&secret("z")], "")));
    world.without_changes(|| {
        world.apply().exits(1).says("quota.exceeded").says("takes 3 more of secrets, where 0 of 2")
    });
    world.plan(&two).apply().exits(0);
    world.plan(&(deleting("c", "secret/x", "") + &applying("d", &[&secret("z")], "needs: [c]")));
    world.preview().exits(0).never_says("deferred");
}

#[test]
fn an_address_goes_to_one_service_at_a_time() {
    let world = World::new();
    let held =
        world.send("POST", "services", &service(&json!({"type": "LoadBalancer"})))["spec"].take();
    let named = |name: &str, spec: Value| {
        let mut service = service(&spec);
        service["metadata"]["name"] = name.into();
        service
    };
    let on_port =
        |port: &Value| json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]});
    // The server hands out low ports last, so this one is free.
    let twice = applying("a", &[&named("x", on_port(&json!(30001)))], "")
        + &applying("b", &[&named("y", on_port(&json!(30001)))], "");
    for steps in [twice, applying("a", &[&named("x", json!({"clusterIP": held["clusterIP"]}))], "")]
    {
        world.without_changes(|| world.plan(&steps).apply().exits(1).says("service.address-taken"));
    }
    world
        .plan(&patching("a", "service/web", "merge: {spec: {type: ClusterIP}}", ""))
        .preview()
        .exits(0)
        .never_says("drops-list");
    let port = &held["ports"][0]["nodePort"];
    world.plan(
        &(deleting("a", "service/web", "")
            + &applying("b", &[&named("web", on_port(port))], "needs: [a]")),
    );
    world.migrate("apply plan.yaml --yes --allow-irreversible a").exits(0);
    assert_eq!(world.get("services/web")["spec"]["ports"][0]["nodePort"], *port);
}

#[test]
fn an_object_that_keeps_being_annotated_is_tried_again_alone() {
    let world = World::new();
    let all = |value| {
        Vec::from_iter((0..20).map(|n| config_map(&format!("c{n}"), &format!("{{key: {value}}}"))))
    };
    world
        .plan(&format!("- {{id: a, manifest: {{objects: [{}]}}}}", all("old").join(", ")))
        .apply()
        .exits(0);
    world.plan(&format!("- {{id: a, manifest: {{objects: [{}]}}}}", all("new").join(", ")));
    // Whatever a listing has found is out of date by the time that it is used.
    let (rival, beats, is_listed) = (world.clone(), AtomicUsize::new(0), AtomicBool::new(false));
    world.proxy.rule(move |seen| {
        is_listed.fetch_or(seen.url.contains("/configmaps?"), Ordering::SeqCst);
        let is_ours = seen.method == "PATCH" && seen.url.contains("/c7?");
        let is_early_write = seen.write.is_some() && beats.load(Ordering::SeqCst) < 5;
        if is_ours && (is_listed.swap(false, Ordering::SeqCst) || is_early_write) {
            let beat = beats.fetch_add(1, Ordering::SeqCst).to_string();
            rival.edit("configmaps/c7", &json!({"metadata": {"annotations": {"beat": beat}}}));
        }
        Fate::Pass
    });
    world.apply().exits(0);
    world.proxy.behave();
    let beat = world.get("configmaps/c7")["metadata"]["annotations"].take();
    world.rollback().exits(0);
    let restored = world.get("configmaps/c7");
    assert_eq!(
        (&restored["data"]["key"], &restored["metadata"]["annotations"]),
        (&json!("old"), &beat)
    );
}

#[test]
fn appended_items_settle_in_the_form_that_the_server_stores() {
    let world = web();
    let items = "append: {spec.template.spec.tolerations: [{key: k, operator: Exists, effect: NoSchedule}, {key: k, operator: Exists}], 'spec.template.spec.containers[name=web].env': [{name: EMPTY, value: ''}], spec.template.spec.containers: [{name: side, image: side, resources: {requests: {cpu: 0.5}}}]}";
    world.plan(&patching("a", "deploy/web", items, "")).apply().exits(0);
    world.apply().exits(0).says("Nothing to do");
    assert_eq!(
        world.get("deployments/web")["spec"]["template"]["spec"]["tolerations"][1]["key"],
        "k"
    );
}

#[test]
fn a_key_taken_out_of_a_manifest_goes_though_kubectl_made_the_object() {
    let world = World::new();
    world.by_hand(&config_map("web", "{a: '1', b: '2', theirs: '3'}"));
    let apply = |data| {
        world
            .plan(&format!("- {{id: a, manifest: {{objects: [{}]}}}}", config_map("web", data)))
            .apply()
            .exits(0)
    };
    apply("{a: '1', b: '2'}");
    apply("{a: '9'}");
    assert_eq!(world.get("configmaps/web")["data"], json!({"a": "9", "theirs": "3"}));
    apply("{a: '9'}").says("Nothing to do");
    world.rollback().exits(0);
    assert_eq!(world.get("configmaps/web")["data"], json!({"a": "1", "b": "2", "theirs": "3"}));
}

#[test]
fn a_probe_runs_in_a_restricted_namespace_and_can_never_be_ready() {
    let world = World::new();
    restrict(&world);
    world.plan("- {id: a, probe: {namespace: NS, image: fine, command: [c], labels: {app: web}}}");
    let (sender, sent) = std::sync::mpsc::channel();
    world.proxy.rule(move |seen| {
        if seen.writes("/pods?") {
            sender.send(seen.body.parse::<Value>().unwrap()).unwrap();
        }
        Fate::Pass
    });
    world.apply().exits(0);
    assert!(sent.try_recv().unwrap()["spec"]["readinessGates"][0]["conditionType"].is_string());
}

#[test]
fn a_hangup_pauses_a_run_and_a_renamed_plan_names_it() {
    let world = World::new();
    world.by_hand(&config_map("web", "{}"));
    let steps = making("a", "1", "") + &gate("needs: [a]");
    let run = world.plan(&steps).start("apply plan.yaml --yes");
    await_gate(&world);
    signal(run.id(), "HUP");
    world.finish(run).exits(3);
    world.write("plan.yaml", &format!("version: 1\nname: renamed\nsteps:\n{steps}"));
    world.preview().says("state.other-plan").says("run 1 of `test` is unfinished");
}

#[test]
fn a_preview_that_cannot_be_written_fails_and_starts_nothing() {
    let world = World::new();
    world.plan(&making("a", "1", ""));
    for command in ["plan plan.yaml", "plan plan.yaml -o json", "apply plan.yaml --yes"] {
        let full = std::fs::File::create("/dev/full").unwrap();
        let child = world.migrate_command(command).stdout(full).spawn().unwrap();
        world.without_changes(|| world.finish(child).exits(1).says("cannot write the output"));
    }
}

#[test]
fn an_extension_server_is_never_sent_a_dry_run() {
    let world = World::new();
    world
        .by_hand(&gadget_kind(&["size"], &[("v1", true)]).to_string())
        .add_gadget(&json!({"size": "1"}));
    world.proxy.rule(|seen| match &seen.url {
        url if url.contains("/apiservices/") => {
            Fate::Reply(200, r#"{"spec": {"service": {"name": "extension"}}}"#)
        }
        url if url.contains("/gadgets") && url.contains("dryRun") => {
            Fate::Reply(409, "this was taken for a write")
        }
        _ => Fate::Pass,
    });
    world.plan(&patching("a", "gadgets.NS.test/one", "merge: {spec: {size: '2'}}", ""));
    world.apply().exits(0).says("rules out a dry run");
    assert_eq!(world.get(&gadget_url("v1", "one"))["spec"]["size"], "2");
    world.clear_away();
}
