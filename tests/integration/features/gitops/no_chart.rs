//! `objects`: a component that never had a chart.

use serde_json::{Value, json};

use super::{FOLDER, Site, agent, on_both_tools};
use crate::common::World;
use crate::common::harness::Scenario;
use crate::common::snapshot::Snapshot;
use crate::features::helm::loss::findings;
use crate::lab::gitops::{KUSTOMIZATIONS, Tool};

const SELECTED: &str = "objects: {namespace: NS, selector: app=web}";

/// Only the pods have the label. The rest is found by what uses it, or what it serves.
const COMPONENT: &str = r#"
{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {level: info, "on": "no", extra: gone-soon}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      serviceAccountName: web
      automountServiceAccountToken: true
      containers:
        - name: web
          image: example.test/web:1.0
          envFrom: [{configMapRef: {name: web}}]
          livenessProbe: {httpGet: {port: 80}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: unrelated}, data: {a: b}}"#;

pub fn by_hand(tool: Tool, world: World) -> Site {
    // `kubectl rollout restart` leaves this. Flux would remove it, and so restart the pods.
    world.by_hand(&COMPONENT.replace(
        "metadata: {labels:",
        "metadata: {annotations: {kubectl.kubernetes.io/restartedAt: then}, labels:",
    ));
    let site = Site::without_chart(tool, world);
    plan(&site, SELECTED, "");
    site
}

fn site(tool: Tool) -> Site {
    let world = World::new();
    tool.install(&world.cluster, &world.name);
    by_hand(tool, world)
}

pub fn plan<'a>(site: &'a Site, objects: &str, fields: &str) -> &'a Site {
    site.plan(&format!(
        "- {{id: hand-over, {}}}",
        site.step_for(objects, &format!("{}, {fields}", site.git_field()))
    ));
    site
}

fn manifest(site: &Site, file: &str) -> Value {
    serde_saphyr::from_str(&site.read(&format!("{FOLDER}/{file}.yaml"))).unwrap()
}

on_both_tools! {
    fn keeps_every_promise(tool) {
        let check = |world: &World| {
            if tool == Tool::ArgoCd {
                let spec = &world.get(&agent(tool))["spec"];
                assert_eq!([&spec["source"]["path"], &spec["syncPolicy"]["automated"]["prune"]], [&json!(FOLDER), &json!(false)]);
            } else {
                assert_eq!(world.get(&format!("{}/beacon", KUSTOMIZATIONS.url("NS")))["spec"]["prune"], false);
            }
            assert_eq!(world.get("deployments/web")["metadata"]["annotations"]["deployment.kubernetes.io/revision"], "1");
        };
        Scenario { setup: &|| site(tool).committed().running().world, check: &check, keeps_uids: true }.prove();
    }

    fn no_pod_restarts_and_what_git_removes_goes(tool) {
        let site = site(tool).running();
        let pods = site.pods();
        site.preview().exits(0).says("no restarts");
        site.apply().exits(3);
        site.commit();
        site.apply().exits(0);
        assert_eq!(site.pods(), pods);
        let manager = if tool == Tool::Flux { "kustomize-controller" } else { "argocd-controller" };
        for object in ["configmaps/web", "deployments/web", "services/web"] {
            assert_eq!(site.owners(object), [manager]);
        }
        site.without_changes(|| site.migrate("apply plan.yaml --yes --state-dir other").exits(0).says("Nothing to do"));

        site.push("configmap-web.yaml", "  extra: gone-soon\n", "");
        site.await_value("configmaps/web", "/data/extra", None);
        assert_eq!(site.pods(), pods);
        // kubectl also owned the probe's defaults, which would have kept half of it.
        site.push("deployment-web.yaml", "        livenessProbe:\n          httpGet:\n            port: 80\n", "");
        site.await_value("deployments/web", "/spec/template/spec/containers/0/livenessProbe", None);
        site.without_changes(|| site.apply().exits(0).says("Nothing to do"));
    }

    fn what_another_program_has_installed_passes_whole(tool) {
        let site = site(tool).running();
        site.kubectl(&["delete", "deployment/web", "--cascade=foreground"]);
        site.write("web.yaml", COMPONENT.split("---").nth(3).unwrap());
        site.kubectl(&["create", "-f", "web.yaml", "--field-manager=eksctl"]);
        site.kubectl(&["annotate", "deployment/web", "seen=yes", "--field-manager=audit"]);
        site.apply().exits(3);
        site.commit();
        site.apply().exits(0);
        site.push("deployment-web.yaml", "        livenessProbe:\n          httpGet:\n            port: 80\n", "");
        site.await_value("deployments/web", "/spec/template/spec/containers/0/livenessProbe", None);
    }

    fn objects_may_be_edited_and_replaced_while_git_is_awaited(tool) {
        let site = site(tool).running();
        plan(&site, SELECTED, "create: false, writeTo: app.yaml").apply().exits(3);
        site.commit();
        site.kubectl(&["set", "env", "deployment/web", "LATE=yes"]);
        site.kubectl(&["delete", "serviceaccount/web"]);
        site.kubectl(&["create", "serviceaccount", "web"]);
        site.edit("configmaps/web", &json!({"data": {"extra": null}}));
        site.push("configmap-web.yaml", "  extra: gone-soon\n", "");
        let (pods, before) = (site.pods(), site.get("deployments/web"));
        site.kubectl(&["apply", "-f", "app.yaml"]);

        let code = if tool == Tool::Flux { "flux.commit-resumed" } else { "argocd.commit-automation" };
        site.apply().exits(0).says("warning[gitops.live-only]").says(code);
        assert_eq!(site.pods(), pods);
        assert_eq!(site.get("deployments/web")["spec"], before["spec"]);
        assert!(!site.read("app.yaml").contains("suspend"));
        site.without_changes(|| site.apply().exits(0).says("Nothing to do"));

        site.kubectl(&["delete", "-f", "app.yaml"]);
        site.migrate("rollback plan.yaml --yes --keep serviceaccount/NS/web").exits(0);
        assert_eq!(site.pods(), pods);
        for field in ["labels", "spec"] {
            let part = |it: &Value| [it[field].clone(), it["metadata"][field].clone()];
            assert_eq!(part(&site.get("deployments/web")), part(&before));
        }
        assert!(site.owners("deployments/web").contains(&json!("kubectl-set")));
    }

    fn the_folder_of_another_component_is_not_taken_for_this_one(tool) {
        let site = site(tool).running();
        site.apply().exits(3);
        site.commit();
        site.apply().exits(0);
        site.kubectl(&["label", "configmap/unrelated", "app=other"]);
        let git = site.git_field().replace("apps/", "others/");
        let step = site.step_for("objects: {namespace: NS, selector: app=other}", &git);
        site.plan(&format!("- {{id: second, {step}}}"));
        site.without_changes(|| site.apply().exits(1).says("gitops.mismatch"));
    }

    fn files_that_have_been_edited_are_judged_by_what_they_would_do(tool) {
        let site = site(tool).running();
        let before = Snapshot::of(&site);
        site.apply().exits(3);
        site.commit();
        site.push("deployment-web.yaml", "web:1.0", "web:2.0");
        site.without_changes(|| site.apply().exits(1).says("blocker[gitops.first-sync]").says("restarts its pods"));
        site.push("deployment-web.yaml", "web:2.0", "web:1.0");
        site.push("kustomization.yaml", "resources:", "namePrefix: x-\nresources:");
        site.without_changes(|| site.apply().exits(1).says("blocker[gitops.unpredictable]").says("namePrefix"));
        site.push("kustomization.yaml", "namePrefix: x-\n", "");

        site.push("kustomization.yaml", "- service-web.yaml\n", "");
        site.push("configmap-web.yaml", "level: info", "level: debug");
        site.write("plan.yaml", &format!("{}accept: [gitops.first-sync]", site.read("plan.yaml")));
        site.apply().exits(0).says("warning[gitops.left-out]").says("service/NS/web");
        assert_eq!(site.get("configmaps/web")["data"]["level"], "debug");
        site.assert_rolls_back_to(&before);
    }
}

#[test]
fn the_manifests_are_what_a_person_would_commit() {
    let site = site(Tool::Flux);
    site.by_hand(
        "{apiVersion: v1, kind: Secret, metadata: {name: login, labels: {app: web}}, stringData: {a: hunter2-hunter2}}
---
{apiVersion: example.test/v1, kind: Beacon, metadata: {name: main, labels: {app: web}}, spec: {range: 5}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web},
 spec: {minReplicas: 2, maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}",
    );
    site.edit("services/web", &json!({"spec": {"type": "NodePort"}}));
    site.kubectl(&[
        "annotate",
        "service/web",
        "made-by=a-program",
        "--field-manager=dns-controller",
    ]);
    site.apply().exits(3).says("stay out of Git: secret/NS/login");

    let names = [
        "configmap-web",
        "serviceaccount-web",
        "beacon-main",
        "deployment-web",
        "horizontalpodautoscaler-web",
        "service-web",
    ];
    assert_eq!(
        manifest(&site, "kustomization")["resources"],
        json!(names.map(|name| format!("{name}.yaml")))
    );
    assert_eq!(std::fs::read_dir(site.path(FOLDER)).unwrap().count(), names.len() + 1);
    let metadata = json!({"name": "web", "namespace": site.name});
    let spec = json!({"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80}]});
    assert_eq!(
        manifest(&site, "service-web"),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    );
    let container = json!({
        "name": "web",
        "image": "example.test/web:1.0",
        "envFrom": [{"configMapRef": {"name": "web"}}],
        "livenessProbe": {"httpGet": {"port": 80}},
    });
    let pod = json!({"serviceAccountName": "web", "automountServiceAccountToken": true, "containers": [container]});
    let labels = json!({"app": "web"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    assert_eq!(
        manifest(&site, "deployment-web"),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    );
}

#[test]
fn a_class_comes_along_only_if_the_selector_asks_for_its_label() {
    let site = site(Tool::Flux);
    let class = json!({"metadata": {"name": "NS", "labels": {"team": "NS"}}, "spec": {"controller": "example.test/web"}});
    site.send("POST", "/apis/networking.k8s.io/v1/ingressclasses", &class);
    let preview = |selector: &str| {
        plan(&site, &format!("objects: {{namespace: NS, selector: '{selector}'}}"), "").preview()
    };
    preview("team=NS").says("ingressclass-NS.yaml");
    preview("team!=other").says("deployment-web.yaml").never_says("ingressclass");
}

#[test]
fn what_cannot_be_exported_is_named() {
    let site = site(Tool::Flux);
    assert_eq!(
        findings(plan(&site, "objects: {namespace: NS, selector: app=wbe}", "")),
        ["blocker object.missing objects/NS/app=wbe"]
    );
    plan(&site, SELECTED, "release: web")
        .preview()
        .exits(1)
        .says("`release` is for a Helm release");
    site.plan(&format!("- {{id: h, {}}}", site.step_for(SELECTED, "")))
        .preview()
        .exits(1)
        .says("add `git:");
    site.plan("- {id: h, fluxHandover: {namespace: NS}}")
        .preview()
        .exits(1)
        .says("what to hand over");

    site.edit("configmaps/web", &json!({"data": {"DB_PASSWORD": "hunter2-in-a-map"}}));
    let claim =
        json!({"meta.helm.sh/release-name": "other", "meta.helm.sh/release-namespace": "NS"});
    site.edit(
        "configmaps/unrelated",
        &json!({"metadata": {"labels": {"app": "web"}, "annotations": claim}}),
    );
    assert_eq!(
        findings(plan(&site, SELECTED, "")),
        [
            "blocker gitops.already-managed configmap/NS/unrelated",
            "blocker gitops.secret-in-clear configmap/NS/web#data.DB_PASSWORD",
        ]
    );
    site.apply().exits(1).never_says("hunter2");

    site.by_hand("{apiVersion: v1, kind: Secret, metadata: {name: db, labels: {app: web}}, stringData: {a: hunter2-in-a-map}}");
    site.write("plan.yaml", &format!("{}accept: [gitops.secret-in-clear]", site.read("plan.yaml")));
    site.apply().exits(1).says("blocker[gitops.secret-in-clear]");
    assert!(site.audited_writes().is_empty() && !site.path(FOLDER).exists());
}

#[test]
fn a_label_that_argo_cd_would_set_does_not_pass_for_its_sync() {
    let site = site(Tool::ArgoCd);
    site.edit(
        "configmaps/argocd-cm",
        &json!({"data": {"application.resourceTrackingMethod": "label"}}),
    );
    site.kubectl(&["label", "configmap/unrelated", "app.kubernetes.io/instance=beacon"]);
    let objects = "objects: {namespace: NS, selector: app.kubernetes.io/instance=beacon}";
    let site =
        plan(&site, objects, "create: false, writeTo: app.yaml").clone().committed().running();
    site.kubectl(&["apply", "-f", "app.yaml"]);
    site.apply().exits(0);
    assert_eq!(site.owners("configmaps/unrelated"), ["argocd-controller"]);
}

#[test]
fn a_scan_drafts_the_handover() {
    let site = site(Tool::ArgoCd).running();
    site.migrate("scan --namespace NS --draft .")
        .exits(0)
        .says("gitops-web.yaml")
        .says("It needs gitUrl");
    let apply =
        || site.migrate(&format!("apply gitops-web.yaml --yes --var gitUrl={}", site.git.url));
    apply().exits(3);
    site.git.commit_folder(&site.path("apps/web"), "apps/web");
    apply().exits(0);
    assert_eq!(site.owners("services/web"), ["argocd-controller"]);
}
