//! What `plan` foresees, and what it keeps to itself.

use serde_json::json;

use crate::common::{World, config_map, deployment, private_cluster};
use crate::features::objects::{GADGETS, beacon, web};

fn patch(id: &str, resource: &str, merge: &str, more: &str) -> String {
    format!(
        "- {{id: {id}, patch: {{resource: {resource}, name: web, namespace: NS, merge: {merge}}}, {more}}}\n"
    )
}

#[test]
fn one_blocker_anywhere_means_no_write_at_all() {
    let world = web();
    world.plan(
        &(patch("fine", "cm", "{data: {color: blue}}", "")
            + &patch("bad", "secret", "{type: x}", "needs: [fine]")),
    );
    world.apply().exits(1).says("blocker[object.missing]").says("nothing was changed");
    assert_eq!(world.audited_writes(), [""; 0]);
}

#[test]
fn a_second_patch_sees_the_first() {
    let world = web();
    world.plan(
        &(patch("a", "cm", "{data: {color: blue}}", "")
            + &patch("b", "cm", "{data: {color: green}}", "needs: [a]")),
    );
    world
        .migrate("plan plan.yaml --detailed-exitcode")
        .exits(2)
        .says(r#""red" -> "blue""#)
        .says(r#""blue" -> "green""#);
}

#[test]
fn unordered_steps_that_write_one_field_block_and_others_do_not() {
    let world = web();
    // `a` has nothing to change today, but would undo `b` tomorrow.
    world.plan(
        &(patch("a", "cm", "{data: {color: red}}", "")
            + &patch("b", "cm", "{data: {color: green}}", "")),
    );
    world.preview().exits(1).says("plan.write-conflict").says("configmap/NS/web#data.color");

    let steps =
        (0..6).map(|n| patch(&format!("s{n}"), "cm", &format!("{{data: {{k{n}: v}}}}"), ""));
    world.plan(&steps.collect::<String>()).apply().exits(0);
    assert_eq!(world.get("configmaps/web")["data"].as_object().unwrap().len(), 8);
    world.rollback().exits(0);
    assert_eq!(world.get("configmaps/web")["data"], json!({"color": "red", "keep": "me"}));
}

#[test]
fn a_pending_crd_field_and_service_account_are_unverified_and_then_apply() {
    let world = World::new();
    world.by_hand(GADGETS);
    let wider =
        GADGETS.replace("{size: {type: integer}}", "{size: {type: integer}, hue: {type: string}}");
    world.plan(&format!(
        "- {{id: ground, manifest: {{namespace: NS, objects: [{wider}, {{apiVersion: v1, kind: ServiceAccount, metadata: {{name: robot}}}}]}}}}
- id: use
  needs: [ground]
  retries: 2
  manifest:
    namespace: NS
    objects:
    - {{apiVersion: NS.test/v1, kind: Gadget, metadata: {{name: g}}, hue: red}}
    - {{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{serviceAccountName: robot, containers: [{{name: c, image: i}}]}}}}"
    ));
    let preview = world
        .preview()
        .exits(0)
        .says("not fully verified: serviceaccount/NS/robot is still to come");
    preview.says("not fully verified: customresourcedefinition/gadgets.NS.test is still to come");
    world.apply().exits(0);
    assert_eq!(world.get("/apis/NS.test/v1/namespaces/NS/gadgets/g")["hue"], "red");
}

#[test]
fn an_invalid_object_is_caught_even_in_a_namespace_that_is_still_to_come() {
    let world = World::new();
    let objects = "{apiVersion: v1, kind: Namespace, metadata: {name: NS-new}}, \
                   {apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [{port: 99999}]}}";
    world.plan(&format!("- {{id: a, manifest: {{namespace: NS-new, objects: [{objects}]}}}}"));
    world.preview().exits(1).says("object.invalid").says("service/NS-new/s#spec.ports");
}

#[test]
fn an_unknown_field_of_a_custom_resource_is_not_dropped_in_silence() {
    let world = World::new();
    world.plan(&format!("- {{id: a, manifest: {{objects: [{}]}}}}", beacon("web", "{rnage: 1}")));
    world.preview().exits(1).says("object.invalid").says("rnage");
    world.by_hand(&beacon("web", "{range: 1}")).plan(&patch(
        "a",
        "beacon",
        "{spec: {rnage: 2}}",
        "",
    ));
    world.preview().exits(1).says("object.invalid").says("rnage");
}

#[test]
fn a_merge_patch_that_would_erase_list_content_blocks() {
    let world = web();
    world.plan(&patch(
        "a",
        "deploy",
        "{spec: {template: {spec: {containers: [{name: web, image: 'web:2'}]}}}}",
        "",
    ));
    world
        .preview()
        .exits(1)
        .says("patch.drops-list-content")
        .says("leaves out [name=web].env[name=MODE]");

    world.plan("- {id: a, patch: {resource: deploy, name: web, namespace: NS, append: {'spec.template.spec.containers[name=web].env': [{name: B}]}}}");
    world.apply().exits(0).says("restarts its pods");
    let env = &world.get("deployments/web")["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!(*env, json!([{"name": "MODE", "value": "live"}, {"name": "B"}]));
}

#[test]
fn replicas_that_an_autoscaler_manages_block_unless_ceded() {
    let world = World::new();
    let plan = |image: &str, cede: &str| {
        world.plan(&format!(
            "- {{id: a, manifest: {{objects: [{}], {cede}}}}}",
            deployment("web", image)
        ))
    };
    plan("web:1", "").apply().exits(0);
    world.kubectl(&["autoscale", "deployment/web", "--min=4", "--max=4"]);
    crate::lab::eventually(|| {
        (world.get("deployments/web")["spec"]["replicas"] == 4)
            .then_some(())
            .ok_or("not scaled".to_owned())
    });

    plan("web:2", "")
        .preview()
        .exits(1)
        .says("field.reconciled")
        .says("horizontalpodautoscaler/NS/web");
    plan("web:2", "cede: [spec.replicas]").apply().exits(0).never_says("spec.replicas");
    assert_eq!(world.get("deployments/web")["spec"]["replicas"], 4);
}

#[test]
fn a_terminating_object_is_never_done() {
    let world = web();
    world.edit("configmaps/web", &json!({"metadata": {"finalizers": ["example.test/hold"]}}));
    world.send("DELETE", "configmaps/web", &json!(null));
    world.plan(&format!(
        "- {{id: a, manifest: {{objects: [{}]}}}}",
        config_map("web", "{color: red}")
    ));
    world.apply().exits(1).says("object.terminating").says("example.test/hold");
    world.plan("- {id: a, timeout: 1s, delete: {resource: cm, name: web, namespace: NS}}");
    world.apply().exits(1).says("timed out").says("example.test/hold");
}

#[test]
fn the_kubeconfigs_namespace_is_never_used_and_unknown_kinds_get_a_suggestion() {
    let world = World::new();
    world.plan("- {id: a, delete: {resource: cm, name: x}}\n- {id: b, delete: {resource: deploymnets, name: x, namespace: NS}}");
    world.preview().exits(1).says("object.needs-namespace").says("did you mean `deployments`?");
}

#[test]
fn a_check_that_a_prerequisite_may_cure_is_deferred_and_enforced_later() {
    let world = web();
    world.plan(&format!(
        "- {{id: gate, wait: {{resource: cm, name: web, namespace: NS, for: deleted}}}}\n{}",
        patch("tune", "secret", "{stringData: {a: b}}", "needs: [gate]")
    ));
    world.preview().exits(0).says("deferred[object.missing]");
    let other = world.clone();
    world.proxy.once(
        |seen| seen.writes("/leases"),
        move || {
            other.send("DELETE", "configmaps/web", &json!(null));
            crate::common::proxy::Fate::Pass
        },
    );
    world.apply().exits(1).says("blocked by object.missing");
    world.send("POST", "secrets", &json!({"metadata": {"name": "web"}}));
    world.apply().exits(0);
    assert_eq!(world.get("secrets/web")["data"]["a"], "Yg==");
}

#[test]
fn secrets_are_masked_in_diffs_findings_and_server_errors() {
    let world = World::new();
    world.by_hand(
        "{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {token: hunter2-old}}",
    );
    let mut said = String::new();
    // The server answers the second of these by quoting the whole live Secret.
    for (merge, code) in [
        ("{stringData: {token: hunter2-new}}", 0),
        ("{data: {other: 5}}", 1),
        ("{bogus: hunter2-new}", 1),
    ] {
        world.plan(&patch("a", "secret", merge, ""));
        for command in [
            "plan plan.yaml -vv --out saved.json",
            "plan plan.yaml -o json",
            "apply plan.yaml --yes -vv",
        ] {
            said += &world.migrate(command).exits(code).text();
        }
        said += &std::fs::read_to_string(world.path("saved.json")).unwrap();
    }
    world.edit("secrets/web", &json!({"stringData": {"token": "hunter2-later"}}));
    said += &world.migrate("rollback plan.yaml --yes -vv").exits(5).text();
    said += &world.migrate("status plan.yaml").exits(0).text();
    assert!(said.contains("data.token: (hidden) -> (hidden)"), "{said}");
    for secret in ["hunter2", "aHVudGVyMi"] {
        assert!(!said.contains(secret), "{said}");
    }
}

#[test]
fn escape_codes_from_the_cluster_do_not_reach_the_terminal() {
    let world = web();
    world.edit(
        "configmaps/web",
        &json!({"data": {"color": format!("\u{1b}[2J\u{9b}{}", "line\n".repeat(20))}}),
    );
    let mut preview = world
        .plan(&patch("a", "cm", "{data: {color: blue}}", ""))
        .migrate_command("plan plan.yaml");
    let outcome = world.finish(preview.env("CLICOLOR_FORCE", "1").spawn().unwrap());
    outcome
        .exits(0)
        .says("\u{1b}[32m")
        .says(r"\u{1b}[2J")
        .never_says("\u{1b}[2J")
        .never_says("\u{9b}");
}

#[test]
fn a_refusal_is_deferred_only_behind_a_step_that_could_lift_it() {
    let world = web();
    world.edit(
        "/api/v1/namespaces/NS",
        &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    let pod = "- {id: pod, needs: [a], manifest: {objects: [{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: NS}, spec: {containers: [{name: c, image: i}]}}]}}";
    world
        .plan(&(patch("a", "cm", "{data: {color: blue}}", "") + pod))
        .preview()
        .exits(1)
        .says("blocker[object.refused]");
    let relax = "- {id: a, patch: {resource: ns, name: NS, merge: {metadata: {labels: {pod-security.kubernetes.io/enforce: null}}}}}\n";
    world.plan(&(relax.to_owned() + pod)).preview().exits(0).says("deferred[object.refused]");
}

#[test]
fn steps_that_would_quietly_do_something_else_say_so() {
    let world = web();
    for (step, code, words) in [
        ("patch: {resource: ns, name: NS, merge: {spec: {finalizers: []}}}", 1, "patch.ignored"),
        (
            "patch: {resource: deploy, name: web, namespace: NS, merge: {spec: {replica: 1}}}",
            1,
            r#"refuses it: strict decoding error: unknown field "spec.replica""#,
        ),
        (
            "patch: {resource: cm, name: web, namespace: NS, merge: {data: {n: 1}}}",
            1,
            "put it in quotes",
        ),
    ] {
        world.plan(&format!("- {{id: a, {step}}}")).preview().exits(code).says(words);
    }
    world.migrate("plan plan.yaml --out plan.yaml").exits(1).says("is not overwritten");
}

#[test]
fn dropping_replicas_under_an_idle_autoscaler_would_reset_them_and_blocks() {
    let world = World::new();
    let plan =
        |object: &str| world.plan(&format!("- {{id: a, manifest: {{objects: [{object}]}}}}"));
    plan(&deployment("web", "web:1")).apply().exits(0);
    world.kubectl(&["autoscale", "deployment/web", "--min=2", "--max=4"]);
    plan(&deployment("web", "web:1").replace(r#""replicas":2,"#, ""))
        .preview()
        .exits(1)
        .says("spec.replicas: 2 -> 1")
        .says("field.reconciled");
}

#[test]
fn deleting_what_a_controller_makes_blocks_and_once_accepted_spares_the_replacements() {
    let world = web();
    let plan = |more: &str| {
        world.plan(&format!(
            "- {{id: a, delete: {{resource: po, selector: app=web, namespace: NS}}, {more}}}"
        ))
    };
    plan("").preview().exits(1).says("delete.recreated");
    plan("accept: [delete.recreated]").apply().exits(0);
    assert_eq!(world.audited_writes().iter().filter(|write| write.contains("/pods/")).count(), 2);
}

#[test]
fn a_dead_webhook_blocks_unless_an_earlier_step_removes_it_and_rollback_brings_it_back_last() {
    let cluster = private_cluster();
    let world = World::on(&cluster);
    world.by_hand(&config_map("web", "{color: red}"));
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"]}]);
    let webhook = json!({"name": "dead.example.test", "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": rules,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "NS"}}, "clientConfig": {"service": {"name": "none", "namespace": "NS"}}});
    let url = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    world.send("POST", url, &json!({"metadata": {"name": "NS"}, "webhooks": [webhook]}));
    world.plan(&patch("a", "cm", "{data: {color: blue}}", ""));
    crate::lab::eventually(|| {
        Some(world.preview().text())
            .filter(|text| text.contains("blocker[webhook.down]"))
            .ok_or("not in force yet".to_owned())
    });

    let remove = "- {id: remove, delete: {resource: validatingwebhookconfiguration, name: NS}}\n";
    world
        .plan(&(remove.to_owned() + &patch("a", "cm", "{data: {color: blue}}", "needs: [remove]")));
    world.apply().exits(0).says("deferred[webhook.down]");
    world.rollback().exits(0);
    assert_eq!(world.get("configmaps/web")["data"]["color"], "red");
    world.send("DELETE", &format!("{url}/NS"), &json!(null));
}
