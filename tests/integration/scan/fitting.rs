//! Drafts for a component that was not installed from its chart, and that nothing is known about.

use serde_json::{Value, json};

use crate::common::{Helm, World, on_both_helms};
use crate::lab::registry;

const VALUES: &str = r#"
fullnameOverride: ""
cluster: ""
image: {repository: hub.test/relay, tag: ""}
replicaCount: 1
verbosity: 1
extraArgs: []
extraEnv: []
resources: {}
tolerations: []
podLabels: {}
account: {annotations: {}}
settings: {}
metrics: {enabled: true}
"#;

const TEMPLATES: &str = r#"{{- $name := .Values.fullnameOverride | default (printf "%s-server" .Release.Name) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  annotations: {{ toJson .Values.account.annotations }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
data: {{ toJson .Values.settings }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {helm.sh/chart: relay-{{ .Chart.Version }} }
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {app.kubernetes.io/name: relay}
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "relay") .Values.podLabels | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: relay
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          args:
            - --cluster={{ required "cluster is required" .Values.cluster }}
            - --v={{ .Values.verbosity }}
            - --leader-elect=true
            {{- range .Values.extraArgs }}
            - {{ . }}
            {{- end }}
          env: {{ toJson .Values.extraEnv }}
          envFrom: [{configMapRef: {name: {{ $name }} } }]
          resources: {{ toJson .Values.resources }}
{{- if .Values.metrics.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
spec:
  selector: {app.kubernetes.io/name: relay}
  ports: [{port: 9090}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: relay-set-up, annotations: {helm.sh/hook: post-install}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: set-up}]}}}
"#;

const BY_HAND: &str = r#"
{apiVersion: v1, kind: ServiceAccount, metadata: {name: relay, annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/relay"}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: relay}, data: {buffer: 8m}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: relay}
spec:
  replicas: 2
  selector: {matchLabels: {k8s-app: relay}}
  template:
    metadata: {labels: {k8s-app: relay}}
    spec:
      serviceAccountName: relay
      tolerations: [{key: dedicated, operator: Exists}]
      containers:
        - name: relay
          image: mirror.test/relay:v1.4.0
          args: [--leader-elect, --zone=b, --v, "4", --cluster=prod]
          env: [{name: MODE, value: strict}]
          envFrom: [{configMapRef: {name: relay}}]
          resources: {requests: {cpu: "0.5"}}
"#;

/// The component by hand, and three versions of a chart with these templates in a repository.
fn relay(helm: Helm, templates: &str) -> World {
    let world = World::with_helm(helm);
    world.by_hand(BY_HAND);
    world.write("chart/values.yaml", VALUES).write("chart/templates/all.yaml", templates);
    let archives =
        [("2.9.0", "v1.3.0"), ("3.0.1", "v1.4.0"), ("3.1.0", "v1.5.0")].map(|(version, app)| {
            let about =
                format!("{{apiVersion: v2, name: relay, version: {version}, appVersion: {app}}}");
            world.write("chart/Chart.yaml", &about).helm("package ./chart").exits(0);
            (version, app, std::fs::read(world.path(&format!("relay-{version}.tgz"))).unwrap())
        });
    let repo = registry::publish_shipping("relay", &archives);
    world.write("known.yaml", &format!("relay: {{images: [relay], repo: '{repo}', chart: relay}}"));
    world
}

const SCAN: &str = "scan -n NS --known known.yaml --draft d";

fn read(world: &World, file: &str) -> String {
    std::fs::read_to_string(world.path(file)).unwrap()
}

on_both_helms! {
    fn the_draft_runs_as_it_is_and_its_values_alone_rebuild_the_component(helm) {
        let world = relay(helm, TEMPLATES);
        world.migrate(SCAN).exits(0).says("fitting relay 3.0.1").says("skips the chart's install hooks").says("relay-set-up");
        let text = read(&world, "d/adopt-relay.values.yaml");
        assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), json!({
            "account": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/relay"}},
            "cluster": "prod",
            "extraArgs": ["--zone=b"],
            "extraEnv": [{"name": "MODE", "value": "strict"}],
            "fullnameOverride": "relay",
            "image": {"repository": "mirror.test/relay"},
            "metrics": {"enabled": false},
            "podLabels": {"k8s-app": "relay"},
            "replicaCount": 2,
            "resources": {"requests": {"cpu": "500m"}},
            "settings": {"buffer": "8m"},
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
            "verbosity": 4,
        }));
        assert_eq!(text.lines().skip(1).filter(|line| line.trim_start().starts_with("# ")).count(), 13, "{text}");

        let applied = world.migrate("apply d/adopt-relay.yaml --yes").exits(0).never_says("helm.live-only");
        let upgrade = applied.stdout.lines().find_map(|line| line.split_once("To upgrade:")).unwrap().1;
        world.shell(&upgrade.replace("3.0.1", "3.1.0")).exits(0);
        let container = &world.get("deployments/relay")["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["image"], "mirror.test/relay:v1.5.0");
        assert_eq!(container["args"], json!(["--cluster=prod", "--v=4", "--leader-elect=true", "--zone=b"]));
    }
}

#[test]
fn a_flag_that_no_value_keeps_is_accepted_alone() {
    let world = relay(Helm::V4, &TEMPLATES.replace(".Values.extraArgs", "list"));
    world.migrate(SCAN).exits(0);
    let blocked = world.migrate("plan d/adopt-relay.yaml").exits(1).says("1 blocker");
    blocked.says("containers[name=relay].args.--zone\"]");
}

#[test]
fn a_value_that_was_added_by_hand_survives_more_suggestions() {
    let world = relay(Helm::V4, TEMPLATES);
    world.migrate(SCAN).exits(0);
    let (file, own) = ("d/adopt-relay.values.yaml", "  # For billing.\n  team: edge\n");
    let drafted = read(&world, file).replace("podLabels:\n", &format!("podLabels:\n{own}"));
    world.write(file, &drafted);
    world.edit("configmaps/relay", &json!({"data": {"retries": "many"}}));
    world.migrate(&format!("plan d/adopt-relay.yaml --suggest-values {file}")).exits(0);
    let text = read(&world, file);
    assert!(text.contains(own) && text.contains("retries: many"), "{text}");
}

#[test]
fn a_secret_is_never_a_value_and_what_nothing_shows_is_a_variable() {
    let insists =
        format!("{{{{- $_ := required \"tenant is required\" .Values.tenant }}}}\n{TEMPLATES}");
    let world = relay(Helm::V4, &insists);
    world.edit("configmaps/relay", &json!({"data": {"apiToken": "hunter2"}}));
    world.migrate(SCAN).exits(0).says("It needs tenant.");
    let files = read(&world, "d/adopt-relay.values.yaml") + &read(&world, "d/adopt-relay.yaml");
    assert!(files.contains("8m") && !files.contains("hunter2"), "{files}");
}

#[test]
fn a_chart_that_fails_or_hangs_gives_the_cause_and_no_file() {
    let endless = "{{ range until 99999 }}{{ range until 99999 }}{{ end }}{{ end }}";
    for (templates, cause) in [
        (r#"{{ fail "out of order" }}"#, "out of order"),
        (endless, "did not render the chart relay within"),
    ] {
        let world = relay(Helm::V4, templates);
        world.migrate(SCAN).exits(1).says("No draft").says(cause);
        assert_eq!(std::fs::read_dir(world.path("d")).into_iter().flatten().count(), 0);
    }
}

#[test]
fn a_component_that_is_not_known_is_drafted_for_git() {
    let world = World::new();
    world.by_hand(BY_HAND);
    world.migrate("scan -n NS --draft d").exits(0).says("d/gitops-relay.yaml").never_says("adopt-");
}

#[test]
fn the_release_gets_the_name_that_a_selector_has_for_it() {
    let instance = "app.kubernetes.io/instance";
    let templates = TEMPLATES
        .replace(
            "{app.kubernetes.io/name: relay}",
            &format!("{{ {instance}: {{{{ .Release.Name }}}} }}"),
        )
        .replace(r#""app.kubernetes.io/name" "relay""#, &format!(r#""{instance}" .Release.Name"#));
    let world = relay(Helm::V4, &templates);
    world.kubectl(&["delete", "deployment/relay"]);
    world.by_hand(&BY_HAND.replace("k8s-app: relay", &format!("{instance}: edge")));
    world.migrate(SCAN).exits(0).says("The release is named edge");
    world.migrate("plan d/adopt-edge.yaml").exits(0).never_says("made again");
}
