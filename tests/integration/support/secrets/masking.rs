//! A marker in Secrets, Helm values and variables is in nothing that any command gives out.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{MARKER, is_marked, marked_files, watch_helm};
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
        assert_eq!(marked_files(&world, "."),  ["plan.yaml", "secret.yaml", "values.yaml", "vars.yaml"]);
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

/// A ConfigMap, a Deployment and a custom resource, with a secret wherever one is usually left.
/// No Secret and no variable gives them away.
fn careless(version: &str) -> String {
    let [a, b, c, d, e, f, g] = std::array::from_fn(|at| {
        format!("zq7marker-of-{at}-{version}-{}", "zq7marker-long".repeat(at * 6))
    });
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{f}\n-----END PRIVATE KEY-----\n");
    let settings = json!({"DB_PASSWORD": a, "app.yaml": format!("tokenExpirySeconds: 6{version}\npassword: {g}\n"),
   "url": format!("https://db/x?password={c}"), "dsn.txt": format!("postgres://u:{d}@db\n"), "pem": pem, "secretName": format!("tls-{version}")});
    let mut web: Value = deployment("web", "web:1").parse().unwrap();
    let container = &mut web["spec"]["template"]["spec"]["containers"][0];
    container["args"] = json!([format!("--password={b}"), "--api-key", e]);
    container["env"] = ["SECRET_KEY", "DB_PASS", "JWT_SECRET", "PRIVATE_KEY"]
        .iter()
        .map(|name| json!({"name": name, "value": format!("zq7marker-of-{name}-{version}")}))
        .collect();
    let metadata = json!({"name": "web", "namespace": "NS"});
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": settings});
    let beacon = json!({"apiVersion": "example.test/v1", "kind": "Beacon", "metadata": {"name": "web", "namespace": "NS", "annotations": settings}});
    format!("{map}\n---\n{web}\n---\n{beacon}")
}

#[test]
fn a_secret_is_known_by_its_name_or_its_form_in_any_object() {
    let world = World::new();
    world.by_hand(&careless("1")).write("new.yaml", &careless("2")).plan(
        "- {id: save, backup: {resources: [cm, deployments, beacons], namespace: NS}}
- {id: write, needs: [save], manifest: {files: [new.yaml]}}
- {id: gate, needs: [write], approval: {}}
- {id: run, needs: [gate], exec: {command: [echo, '{{ vars.url }}'], undo: ['true']}}
vars: {url: null}",
    );
    let plan = "plan.yaml --var url=postgres://u:zq7marker-of-a-flag@db";
    let run = |args: &str, code| in_both_formats(&world, args, code);
    run(&format!("plan {plan} --out saved.json"), 0)
        .says("data.DB_PASSWORD: (hidden) -> (hidden)")
        .says("password: (hidden:new)")
        .says("tokenExpirySeconds: 62")
        .says("tls-2");
    unmarked(&world, &format!("plan {plan} -o markdown"), 0);
    run(&format!("apply {plan} --yes"), 3).says("--var url=...");
    run(&format!("approve {plan} gate"), 0);
    unmarked(&world, &format!("apply {plan} --yes"), 0).says("postgres://u:(hidden)@db");
    unmarked(&world, &format!("job {plan} --secret-out s.yaml"), 1).says("the pod's arguments");
    unmarked(&world, "report --out report.html", 0);
    world.edit("configmaps/web", &json!({"data": {"DB_PASSWORD": "zq7marker-of-theirs"}}));
    for command in [
        "scan -n NS",
        "status test",
        "report",
        "restore state/backups --dry-run",
        "rollback test --dry-run",
    ] {
        run(command, 0);
    }
    run("rollback test --yes", 5);
    assert_eq!(marked_files(&world, "."), ["by-hand.yaml", "new.yaml"]);
    assert!(!is_marked(world.get("configmaps/eks-migrate-approvals").to_string().as_bytes()));
}

#[test]
fn errors_from_the_server_and_about_a_plan_quote_no_secret() {
    let world = World::new();
    let pod = |value: &str| {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "NS"},
   "spec": {"containers": [{"name": "c", "image": "i", "env": [{"name": "DB_PASSWORD", "value": value}]}]}})
    };
    world.by_hand(&pod("zq7marker-of-the-old").to_string());
    world.plan(&format!(
        "- {{id: a, manifest: {{objects: [{}]}}}}",
        pod(&"zq7marker-of-the-new".repeat(30))
    ));
    in_both_formats(&world, "plan plan.yaml", 1).says("the server refuses it");
    for typo in ["nmae: s", "name: [s"] {
        world.plan(&format!(r#"- {{id: a, patch: {{resource: "secret", {typo}, merge: {{data: {{k: {MARKER}}}}}}}}}"#));
        in_both_formats(&world, "validate plan.yaml", 1).says("plan.yaml");
    }
}

#[test]
fn a_command_gives_away_nothing_that_it_inherits_reads_or_colors() {
    let world = World::new();
    world.send(
        "POST",
        "secrets",
        &json!({"metadata": {"name": "other"}, "stringData": {"p": MARKER}}),
    );
    world.write("run.sh", &format!("kubectl -n NS get secret other -o yaml; echo using $GITHUB_TOKEN in /Volumes/Plans; printf '\\033[32mpassword\\033[0m=a{MARKER}'"));
    world.plan("- {id: e, exec: {command: [sh, run.sh], undo: ['true']}}");
    let mut apply = world.migrate_command("apply plan.yaml --yes");
    let shown =
        Outcome::of(apply.env("GITHUB_TOKEN", format!("b{MARKER}")).env("PWD", "/Volumes/Plans"))
            .exits(0);
    let shown = shown
        .says("p: (hidden)")
        .says("using (hidden) in /Volumes/Plans")
        .says("password=(hidden)");
    assert!(!is_marked(shown.text().as_bytes()));
    assert_eq!(marked_files(&world, "state"), [""; 0]);
}

#[test]
fn plain_text_under_a_secrets_data_is_a_blocker_that_names_the_cause() {
    let world = World::new();
    let secret = format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: s, namespace: NS}}, data: {{a: '{MARKER}!'}}}}"
    );
    world.plan(&format!("- {{id: m, manifest: {{objects: [{secret}]}}}}"));
    unmarked(&world, "plan plan.yaml", 1).says("blocker[object.invalid]").says("`stringData`");
}

#[test]
fn secrets_are_shown_on_request_and_on_a_terminal_only() {
    let world = World::new();
    let object = config_map("c", &format!("{{DB_PASSWORD: {MARKER}}}"));
    world.plan(&format!("- {{id: a, manifest: {{objects: [{object}]}}}}"));
    unmarked(&world, "plan plan.yaml --show-secrets", 1).says("terminal");
    let on_terminal = |flags: &str| {
        let line = format!(
            "{} plan plan.yaml --out saved.json --lock-namespace NS {flags}",
            env!("CARGO_BIN_EXE_migrate")
        );
        world
            .shell(&format!("python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' {line}"))
            .says("DB_PASSWORD")
    };
    on_terminal("").never_says(MARKER);
    on_terminal("--show-secrets").says(MARKER);
    assert_eq!(marked_files(&world, "."), ["plan.yaml"]);
}

fn sha256(value: &Value) -> String {
    hex::encode(Sha256::digest(value.to_string()))
}

#[test]
fn a_checksum_has_a_key_and_one_without_restarts_nothing() {
    let world = World::new();
    world.send("POST", "secrets", &json!({"metadata": {"name": "web"}, "data": {"a": "Yg=="}}));
    world.by_hand(&deployment("web", "web:1").replace("configMapRef", "secretRef"));
    let content = json!({"data": {"a": "Yg=="}});
    let (guess, short) =
        (sha256(&json!({"secret/web": content})), sha256(&content)[..8].to_owned());
    let sources = json!({"eks-migrate/config-sources": format!("secret/web={short}"), "eks-migrate/config-baseline": guess});
    let template = || world.get("deployments/web")["spec"]["template"].clone();
    let is_guessable =
        || [&guess, &short].iter().any(|it| world.get("deployments/web").to_string().contains(*it));
    world.edit("deployments/web", &json!({"metadata": {"annotations": sources}}));
    let before = template();
    world
        .plan("- {id: a, configRollout: {namespace: NS, workloads: [deployment/web]}}")
        .apply()
        .exits(0);
    assert!(template() == before && !is_guessable());

    let stamp = json!({"metadata": {"annotations": {"checksum/migrate": guess}}});
    world
        .edit(
            "deployments/web",
            &json!({"metadata": {"annotations": sources}, "spec": {"template": stamp}}),
        )
        .settle();
    world.without_changes(|| world.apply().exits(0).says("config.checksum-unkeyed"));
    world
        .edit("secrets/web", &json!({"data": {"a": "Yw=="}}))
        .apply()
        .exits(0)
        .says("a change in secret/web");
    let stamped = &template()["metadata"]["annotations"]["checksum/migrate"];
    assert_ne!(*stamped, sha256(&json!({"secret/web": {"data": {"a": "Yw=="}}})));

    let teammate = || {
        Outcome::of(
            world
                .migrate_command("plan plan.yaml --detailed-exitcode --state-dir s")
                .env("HOME", world.path("h")),
        )
    };
    teammate().exits(0);
    world.send("DELETE", "secrets/eks-migrate-key", &Value::Null);
    teammate().exits(1).says("blocker[config.key-unknown]");
}
