//! The loss report, on small charts.

use serde_json::{Value, json};

use super::{adopt, beacon};
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::snapshot::Snapshot;
use crate::common::{Helm, World, config_map, on_both_helms};
use crate::lab::registry;

/// Each finding as `severity code[:group] subject`, sorted.
pub fn findings(world: &World) -> Vec<String> {
    let preview = world.migrate("plan plan.yaml -o json").json();
    assert!(preview["steps"].is_array(), "{preview}");
    let line = |finding: &Value| {
        let group = finding["group"].as_str().map(|group| format!(":{group}")).unwrap_or_default();
        format!("{} {}{group} {}", finding["severity"], finding["code"], finding["subject"])
            .replace('"', "")
    };
    let mut lines: Vec<_> =
        each(&preview["steps"]).flat_map(|step| each(&step["findings"])).map(line).collect();
    lines.sort();
    lines
}

pub fn edit_template(world: &World, from: &str, to: &str) {
    let template = std::fs::read_to_string(world.path("chart/templates/beacon.yaml")).unwrap();
    assert!(template.contains(from), "{from}");
    world.write("chart/templates/beacon.yaml", &template.replace(from, to));
}

on_both_helms! {
    fn the_right_values_give_no_finding_at_all(helm) {
        let world = beacon(helm);
        world.edit("configmaps/beacon", &json!({"data": {"logLevel": "debug"}}));
        adopt(&world, "", "values: {logLevel: debug, replicas: 2}");
        assert_eq!(findings(&world), [""; 0]);
    }

    fn what_was_asked_for_is_told_apart_and_accepted_in_one_line(helm) {
        let world = beacon(helm);
        world.edit("configmaps/beacon", &json!({"data": {"interval": "1s"}}));
        edit_template(&world, "range: {{ .Values.range }}", "range: {{ add .Values.replicas 3 }}");
        adopt(&world, "accept: ['helm.setting-lost:requested']", "values: {logLevel: warn, replicas: 3}");
        assert_eq!(findings(&world), [
            "blocker helm.setting-lost beacon/NS/main#spec.range",
            "blocker helm.setting-lost configmap/NS/beacon#data.interval",
            "warning helm.setting-lost:requested configmap/NS/beacon#data.logLevel",
            "warning helm.setting-lost:requested deployment/NS/beacon#spec.replicas",
        ]);
    }

    fn suggested_values_keep_the_live_settings(helm) {
        let world = beacon(helm);
        edit_template(&world, "{{ .Values.image | quote }}", "example.test/beacon:{{ .Values.release.tag }}\n          args: [--port={{ .Values.listen }}]\n          resources: {{ toJson .Values.resources }}");
        world.write("chart/values.yaml", "{release: {tag: '0.9'}, listen: 80, resources: {limits: {cpu: 1}}, replicas: 2, logLevel: info, interval: 30s, range: 5}");
        let container = json!({"name": "beacon", "image": "example.test/beacon:1.0", "args": ["--port=81"], "resources": {"limits": {"cpu": "300m"}}, "envFrom": [{"configMapRef": {"name": "beacon"}}]});
        world.edit("deployments/beacon", &json!({"spec": {"replicas": 3, "template": {"spec": {"containers": [container]}}}}));
        world.edit("configmaps/beacon", &json!({"data": {"logLevel": "debug"}}));
        world.edit("services/beacon", &json!({"spec": {"selector": {"app": "fixed"}}}));

        let preview = world.migrate("plan plan.yaml --suggest-values kept.yaml").exits(1).says("the value `release.tag` keeps it");
        preview.says(r#""fixed" -> "beacon", set by someone; no value was found"#).says("    logLevel: debug");
        adopt(&world, "", "valuesFiles: [kept.yaml]");
        assert_eq!(findings(&world), ["blocker helm.setting-lost service/NS/beacon#spec.selector.app"]);

        adopt(&world, "", "");
        world.migrate("plan plan.yaml --suggest-values chart/values.yaml").exits(1).says("would be overwritten");
    }

    fn a_field_that_differs_only_by_a_default_is_no_conflict(helm) {
        let world = beacon(helm);
        edit_template(&world, "          envFrom:", "          env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]\n          envFrom:");
        world.by_hand(&world.helm("template beacon ./chart").exits(0).stdout);
        assert_eq!(findings(&world), [""; 0]);
        world.apply().exits(0);
    }

    fn a_container_under_another_name_would_run_twice(helm) {
        let world = beacon(helm);
        edit_template(&world, "- name: beacon", "- name: main");
        assert_eq!(findings(&world), [
            "blocker helm.duplicate-container deployment/NS/beacon#spec.template.spec.containers[name=beacon]",
            "warning helm.live-only deployment/NS/beacon",
            "warning helm.restart deployment/NS/beacon",
        ]);
    }

    fn a_generated_secret_blocks_and_one_that_is_looked_up_does_not(helm) {
        let world = beacon(helm);
        world.by_hand("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {pw: hunter2}}");
        let secret = |value: &str| world.write("chart/templates/s.yaml", &format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\ndata:\n  pw: {value}"));
        secret("{{ randAlpha 9 | b64enc }}").preview().exits(1).says("helm.secret-regenerated").never_says("aHVudGVyMg");
        secret(r#"{{ dig "data" "pw" (randAlpha 9 | b64enc) (lookup "v1" "Secret" "NS" "s") }}"#);
        assert_eq!(findings(&world), [""; 0]);
    }

    fn a_looked_up_value_that_changes_after_the_preview_overwrites_nothing(helm) {
        let world = beacon(helm);
        world.by_hand(&config_map("source", "{a: live}"));
        world.by_hand(&config_map("copy", "{a: live}"));
        let looked_up = r#"{a: {{ dig "data" "a" "none" (lookup "v1" "ConfigMap" "NS" "source") }} }"#;
        world.write("chart/templates/copy.yaml", &format!("# Copy\n{}", config_map("copy", looked_up)));
        let other = world.clone();
        world.proxy.once(|seen| seen.writes("/leases"), move || {
            other.edit("configmaps/source", &json!({"data": {"a": "unseen"}}));
            Fate::Pass
        });
        world.without_changes(|| world.apply().exits(1).says("copy#data.a"));
    }

    fn an_object_taken_from_another_release_survives_that_releases_upgrade(helm) {
        let world = World::with_helm(helm);
        for chart in ["old", "chart"] {
            world.write(&format!("{chart}/Chart.yaml"), "{apiVersion: v2, name: c, version: 1.0.0}");
            world.write(&format!("{chart}/templates/c.yaml"), &format!("# Shared\n{}", config_map("shared", "{a: b}")));
        }
        world.helm("install old ./old").exits(0);
        let before = Snapshot::of(&world);
        adopt(&world, "", "");
        world.apply().exits(1).says("blocker[helm.other-release]");
        adopt(&world, "accept: [helm.other-release]", "");
        world.apply().exits(0).says("warning[helm.still-listed]");
        world.rollback().exits(0);
        before.assert_same(&Snapshot::of(&world), "after rollback");

        world.apply().exits(0);
        std::fs::remove_file(world.path("old/templates/c.yaml")).unwrap();
        world.helm("upgrade old ./old").exits(0);
        world.helm("uninstall old").exits(0);
        assert_eq!(world.get("configmaps/shared")["metadata"]["annotations"]["meta.helm.sh/release-name"], "beacon");
    }

    fn uninstalling_the_other_release_first_does_what_the_warning_says(helm) {
        let world = beacon(helm);
        world.helm("install old ./chart --take-ownership --skip-crds").exits(0);
        adopt(&world, "accept: [helm.other-release]", "");
        world.apply().exits(0).says("`helm uninstall` of that release");
        world.helm("uninstall old").exits(0);
        assert_eq!(world.find("configmaps/beacon"), None);
    }
}

#[test]
fn an_upgrade_is_one_group_and_a_hand_edit_stands_out() {
    let world = beacon(Helm::V4);
    world.helm("package ./chart").exits(0);
    world.edit("configmaps/beacon", &json!({"metadata": {"labels": {"helm.sh/chart": "beacon-1.0.0"}}, "data": {"logLevel": "debug"}}));
    world.write("chart/Chart.yaml", "{apiVersion: v2, name: beacon, version: 2.0.0}");
    world.write(
        "chart/values.yaml",
        "{image: 'example.test/beacon:2.0', replicas: 3, logLevel: info, interval: 5s, range: 5}",
    );
    edit_template(
        &world,
        "kind: ConfigMap\nmetadata:",
        "kind: ConfigMap\nmetadata:\n  labels: {helm.sh/chart: beacon-2.0.0}",
    );
    world.helm("package ./chart").exits(0);
    let expected = [
        "blocker helm.setting-lost configmap/NS/beacon#data.logLevel",
        "blocker helm.setting-lost:upgrade configmap/NS/beacon#data.interval",
        "blocker helm.setting-lost:upgrade deployment/NS/beacon#spec.replicas",
        "blocker helm.setting-lost:upgrade deployment/NS/beacon#spec.template.spec.containers[name=beacon].image",
        "warning helm.restart deployment/NS/beacon",
    ];
    adopt(&world, "", "upgradeFrom: beacon-1.0.0.tgz");
    assert_eq!(findings(&world), expected);

    // From a repository, the running version is found by itself.
    let url = registry::publish(
        "beacon",
        &["1.0.0", "2.0.0"].map(|version| {
            (version, std::fs::read(world.path(&format!("beacon-{version}.tgz"))).unwrap())
        }),
    );
    world.plan(&format!("- {{id: a, helmAdopt: {{release: beacon, namespace: NS, chart: beacon, repo: '{url}', version: 2.0.0}}}}"));
    assert_eq!(findings(&world), expected);
    world.preview().says(r#"accept: ["helm.setting-lost:upgrade"]"#);
}

#[test]
fn extras_additions_and_idle_values_are_warnings() {
    let world = beacon(Helm::V4);
    world.edit("configmaps/beacon", &json!({"data": {"extra": "1"}}));
    world.write(
        "chart/templates/added.yaml",
        &format!("{{{{ if .Values.more }}}}\n{}\n{{{{ end }}}}", config_map("added", "{}")),
    );
    adopt(&world, "", "values: {loglevel: debug, more: true, replicas: 2}");
    assert_eq!(
        findings(&world),
        [
            "warning helm.live-only configmap/NS/beacon",
            "warning helm.object-added configmap/NS/added",
            "warning helm.unused-value values#loglevel",
        ]
    );
    world.preview().exits(0).says("did you mean `logLevel`?").says("1 live field: data.extra");
}

#[test]
fn objects_of_an_add_on_or_a_gitops_tool_block() {
    let world = beacon(Helm::V4);
    world.edit("configmaps/beacon?fieldManager=eks", &json!({"data": {"extra": "1"}}));
    world.edit("services/beacon", &json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "a:/Service:NS/beacon"}}}));
    world.edit(
        "beacons/main",
        &json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}}),
    );
    assert_eq!(
        findings(&world)[..3],
        [
            "blocker helm.eks-add-on:objects configmap/NS/beacon",
            "blocker helm.gitops-owned beacon/NS/main",
            "blocker helm.gitops-owned service/NS/beacon",
        ]
    );
}

#[test]
fn a_key_given_or_rendered_twice_blocks() {
    let world = beacon(Helm::V4);
    world.write("values.yaml", "logLevel: debug\nrange: 5\nlogLevel: info\n");
    adopt(&world, "", "valuesFiles: [values.yaml]");
    for command in ["plan plan.yaml", "validate plan.yaml"] {
        world
            .migrate(command)
            .exits(1)
            .says("helm.duplicate-value")
            .says("values.yaml:1:1 and again at values.yaml:3:1");
    }
    edit_template(
        &world,
        "  interval:",
        "  logLevel: {{ .Values.extraConfig.logLevel }}\n  interval:",
    );
    adopt(&world, "", "values: {logLevel: warn, extraConfig: {logLevel: info}}");
    world
        .preview()
        .exits(1)
        .says("helm.rendered-twice")
        .says("configmap/NS/beacon#data.logLevel")
        .says(r#"as "warn" and then as "info""#);
}

#[test]
fn a_crd_is_never_deleted_by_a_hook_or_robbed_of_a_version() {
    let world = beacon(Helm::V4);
    let crd = crate::features::objects::GADGETS;
    world.by_hand(&crd.replace("versions: [", "versions: [{name: v0, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}, "));
    world.write("chart/templates/crd.yaml", &format!("# In the release\n{crd}"));
    assert_eq!(
        findings(&world),
        [
            "blocker helm.would-delete customresourcedefinition/gadgets.NS.test#spec.versions[name=v0]",
            "warning helm.crd-in-release customresourcedefinition/gadgets.NS.test",
        ]
    );
    world.write(
        "chart/templates/crd.yaml",
        &format!(
            "# A hook\n{}",
            crd.replace(
                "{name: gadgets.NS.test}",
                "{name: gadgets.NS.test, annotations: {helm.sh/hook: pre-install}}"
            )
        ),
    );
    adopt(&world, "accept: [helm.would-delete]", "");
    world.apply().exits(1).says("blocker[helm.would-delete]");
    assert_eq!(world.audited_writes(), [""; 0]);
}

#[test]
fn a_selector_that_gains_a_label_blocks() {
    let world = beacon(Helm::V4);
    edit_template(&world, "selector: {app: beacon}", "selector: {app: beacon, part: web}");
    assert_eq!(
        findings(&world),
        [
            "blocker helm.setting-lost:added service/NS/beacon#spec.selector.part",
            "blocker object.selects-nothing service/NS/beacon"
        ]
    );
}

#[test]
fn one_feature_that_explains_several_losses_is_suggested_first() {
    let world = beacon(Helm::V4);
    world.edit("configmaps/beacon", &json!({"data": {"logLevel": "turbo", "interval": "1s"}}));
    edit_template(
        &world,
        "{{ .Values.logLevel | quote }}",
        r#"{{ ternary "turbo" .Values.logLevel .Values.turbo.enabled }}"#,
    );
    edit_template(
        &world,
        "{{ .Values.interval | quote }}",
        r#"{{ ternary "1s" .Values.interval .Values.turbo.enabled }}"#,
    );
    let defaults = std::fs::read_to_string(world.path("chart/values.yaml")).unwrap();
    world.write("chart/values.yaml", &(defaults + "turbo: {enabled: false}"));
    assert_eq!(
        world.migrate("plan plan.yaml -o json").json()["steps"][0]["suggestedValues"],
        json!({"turbo": {"enabled": true}})
    );
}
