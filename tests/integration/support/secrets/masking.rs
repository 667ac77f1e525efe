//! A marker in Secrets, Helm values and variables is in nothing that any command gives out.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use serde_json::json;

use super::{is_marked, marked_files, watch_helm};
use crate::common::outcome::Outcome;
use crate::common::{Helm, World, config_map, deployment, on_both_helms};
use crate::lab::http::{reply, serve};

/// With all that JSON, Go, a shell, HTML and Markdown would escape.
const VALUE: &str = r#"zq7marker-of "a" <var>'s_\&"#;
const PLAN: &str = "plan.yaml --var-file vars.yaml";

const CHART: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: chart}
stringData: {password: {{ .Values.password | quote }}, dsn: {{ print "pg://" .Values.site | quote }} }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: chart}
data: {site: {{ .Values.site | quote }}, basic: {{ print "u:" .Values.site | b64enc }} }
{{- if .Values.broken }}{{ fail (print .Values.site " " .Values.password) }}{{ end }}
"#;

const STEPS: &str = r#"
- id: make
  manifest:
    objects:
      - {apiVersion: v1, kind: Secret, metadata: {name: own, namespace: NS}, stringData: {k: zq7marker-of-a-secret}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: own, namespace: NS}, data: {ini: "[db]\nurl = {{ vars.site }}\n"}}
- id: tune
  patch:
    resource: deployment
    name: web
    namespace: NS
    merge:
      spec: {template: {spec: {containers: [{name: web, image: "web:1", envFrom: [{configMapRef: {name: web}}], env: [
        {name: MODE, value: "{{ vars.site }}"},
        {name: URL, value: "pg://a-user-with-a-long-name:{{ vars.site }}@db"},
        {name: DB_PASSWORD, value: zq7marker-of-an-env}]}]}}}
- id: adopt
  helmAdopt: {release: c, namespace: NS, chart: ./chart, valuesFiles: [values.yaml], values: {site: "{{ vars.site }}"}}
- {id: save, needs: [make, tune, adopt], backup: {resources: [cm, secrets], namespace: NS}}
- id: tell
  needs: [save]
  exec:
    env: {SITE: "{{ vars.site }}"}
    command: [sh, -c, 'echo "got $SITE"; printf %s "$SITE" | base64 >&2; test -e go']
    undo: [sh, -c, 'echo "undid $SITE"']
"#;

fn planted(helm: Helm) -> World {
    let world = World::with_helm(helm);
    watch_helm(&world);
    world.write("chart/templates/all.yaml", CHART);
    world.write("values.yaml", "password: zq7marker-of-a-value");
    world.write("vars.yaml", &json!({"site": VALUE}).to_string());
    world
}

fn plan(world: &World, steps: &str) {
    world.plan(&format!("{steps}\nvars: {{site: null}}\nsensitive: [site]"));
}

/// Runs at the highest verbosity, and asserts that the marker is in neither stream.
#[track_caller]
fn unmarked(world: &World, args: &str, code: i32) -> Outcome {
    let mut command = world.migrate_command(&format!("-vv {args}"));
    let outcome = Outcome::of(command.env("MIGRATE_HELM", "./helm")).exits(code);
    assert!(!is_marked(outcome.text().as_bytes()), "`{args}` shows it:\n{}", outcome.text());
    outcome
}

/// As text, and then as JSON. Gives the first.
#[track_caller]
fn in_both_formats(world: &World, args: &str, code: i32) -> Outcome {
    let text = unmarked(world, args, code);
    unmarked(world, &format!("{args} -o json"), code);
    text
}

on_both_helms! {
    fn no_command_gives_the_marker_out(helm) {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let received = notices.clone();
        let (hook, _server) = serve(move |request| {
            let received = received.clone();
            async move {
                let body = request.into_body().collect().await.unwrap().to_bytes();
                received.lock().unwrap().extend(body);
                Ok(reply(200, "text/plain", b""))
            }
        });
        let world = planted(helm);
        world.by_hand(&format!("{}\n---\n{}", config_map("web", "{}"), deployment("web", "web:1")));
        plan(&world, STEPS);
        let run = |args: &str, code| in_both_formats(&world, args, code);

        run(&format!("validate {PLAN}"), 0);
        run(&format!("graph {PLAN}"), 0);
        run(&format!("plan {PLAN} --out saved.json"), 0)
            .says("env[name=MODE].value: (hidden) -> (hidden)")
            .says("pg://a-user-with-a-long-name:(hidden)@db");
        unmarked(&world, &format!("plan {PLAN} -o markdown"), 0);
        unmarked(&world, &format!("job {PLAN} --secret-out secret.yaml"), 0).says("kind: Job");

        let apply = format!("apply {PLAN} --yes --notify {hook} --metrics-file m.prom");
        unmarked(&world, &format!("{apply} --expect saved.json"), 1).says("got (hidden)");
        unmarked(&world, &format!("{apply} -o json"), 1).says("got (hidden)");
        unmarked(world.write("go", ""), &apply, 0);
        assert_eq!(world.get("configmaps/chart")["data"]["site"], VALUE);

        // From here on there is no plan to say what is sensitive.
        world.edit("configmaps/own", &json!({"data": {"ini": "theirs"}}));
        for command in ["status", "status test", "history", "report", "prune --dry-run"] {
            run(command, 0);
        }
        unmarked(&world, "report --out report.html", 0);
        run("restore state/backups --dry-run", 0).says("data.ini: (hidden) -> (hidden)");
        run("rollback test --dry-run", 0);
        run("rollback test --yes", 5).says("undid (hidden)");
        run("report", 0);

        // What is left in the temporary folder is among these too.
        let mut marked = marked_files(&world, ".");
        let saved = ["state/backups/", "state/journal.db", "state/leftovers/"];
        marked.retain(|file| !saved.iter().any(|place| file.starts_with(place)));
        assert_eq!(marked, ["plan.yaml", "secret.yaml", "values.yaml", "vars.yaml"]);
        assert_eq!(world.path("secret.yaml").metadata().unwrap().permissions().mode() & 0o77, 0);
        let notices = notices.lock().unwrap();
        assert!(!notices.is_empty() && !is_marked(&notices));
    }
}

#[test]
fn failures_that_quote_a_sensitive_variable_hide_it() {
    let world = planted(Helm::V4);
    let patch = |merge: &str| {
        format!("patch: {{resource: cm, name: chart, namespace: NS, merge: {merge}}}")
    };
    let adopt = "helmAdopt: {release: c, namespace: NS, chart: ./chart, valuesFiles: [values.yaml]";
    let object = json!({"metadata": {"name": "chart"}, "data": {"site": "zq7marker-of-the-past"}});
    world.send("POST", "configmaps", &object);
    for (step, words) in [
        (format!("timeout: SITE, {}", patch("{}")), "(hidden)"),
        (patch("{metadata: {labels: {a: SITE}}}"), "Invalid value"),
        (patch("{metadata: {labels: {SITE: a}}}"), "Invalid value"),
        (patch("{data: {site: [SITE]}}"), "cannot unmarshal"),
        (format!("{adopt}, values: {{site: SITE, broken: true}}}}"), "(hidden) (hidden)"),
        (format!("{adopt}, values: {{site: SITE}}}}"), "(hidden) -> (hidden)"),
        (format!("{adopt}, upgradeFrom: SITE}}"), "(hidden)"),
        (
            "helmAdopt: {release: c, namespace: NS, chart: a/b, version: SITE}".into(),
            "Helm's arguments",
        ),
        ("exec: {command: [echo, SITE]}".into(), "pass it as `env:"),
        ("forEach: [SITE], backup: {resources: [cm]}".into(), "the name `a[(hidden)]`"),
    ] {
        plan(&world, &format!("- {{id: a, {}}}", step.replace("SITE", "'{{ vars.site }}'")));
        in_both_formats(&world, &format!("plan {PLAN}"), 1).says(words);
    }
    assert_eq!(marked_files(&world, "."), ["values.yaml", "vars.yaml"]);
}

#[test]
fn no_value_is_suggested_that_would_give_it_away() {
    let world = planted(Helm::V4);
    world.send(
        "POST",
        "configmaps",
        &json!({"metadata": {"name": "chart"}, "data": {"site": VALUE}}),
    );
    world.write("chart/values.yaml", "{site: plain, password: plain}");
    plan(&world, "- {id: a, helmAdopt: {release: c, namespace: NS, chart: ./chart}}");
    in_both_formats(&world, &format!("plan {PLAN} --suggest-values kept.yaml"), 1)
        .says("no value is suggested");
    assert!(!world.path("kept.yaml").exists());
}

#[test]
fn a_job_and_a_fleet_keep_a_sensitive_variable_out_of_arguments() {
    let world = planted(Helm::V4);
    let object = config_map("c", "{site: '{{ vars.site }}'}");
    plan(&world, &format!("- {{id: a, manifest: {{objects: [{object}]}}}}"));
    unmarked(&world, &format!("job {PLAN}"), 1).says("pass `--secret-out FILE`");
    unmarked(&world, "job plan.yaml --var site=zq7marker-of-a-flag --secret-out s.yaml", 1)
        .says("would be in the pod's arguments");
    unmarked(&world, &format!("job {PLAN} --secret-out vars.yaml"), 1).says("would be overwritten");

    let member = json!({"name": "eu", "kubeconfig": "kubeconfig", "vars": {"site": VALUE}});
    world.write("fleet.yaml", &json!({"clusters": [member]}).to_string());
    let fleet = "plan.yaml --fleet fleet.yaml";
    in_both_formats(&world, &format!("job {fleet} --secret-out s.yaml"), 0);
    in_both_formats(&world, &format!("apply {fleet} --yes"), 0);
    assert_eq!(world.get("configmaps/c")["data"]["site"], VALUE);
    unmarked(&world, &format!("rollback {fleet} --yes"), 0);
}

#[test]
fn the_checksum_of_a_secret_is_hidden_in_a_rollback_too() {
    let world = World::new();
    world.send("POST", "secrets", &json!({"metadata": {"name": "web"}, "stringData": {"a": "b"}}));
    world.by_hand(&deployment("web", "web:1").replace("configMapRef", "secretRef"));
    let applied = world
        .plan("- {id: a, configRollout: {namespace: NS, workloads: [deployment/web]}}")
        .apply()
        .exits(0);
    let annotations = &world.get("deployments/web")["spec"]["template"]["metadata"]["annotations"];
    let checksum = &annotations["checksum/migrate"].as_str().unwrap()[..16];
    for outcome in [applied, world.migrate("report"), world.migrate("rollback test --dry-run -v")] {
        outcome.says("(hidden)").never_says(checksum).never_says("secret/web=");
    }
}
