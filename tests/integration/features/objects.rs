//! Each step kind through the shared harness. `helmAdopt` goes through it in `helm`.

use serde_json::json;

use crate::common::harness::{Commands, Scenario};
use crate::common::{World, config_map, deployment, rights};

pub const GADGETS: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, \
    metadata: {name: gadgets.NS.test}, spec: {group: NS.test, scope: Namespaced, \
    names: {kind: Gadget, plural: gadgets}, versions: [{name: v1, served: true, storage: true, \
    schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer}}}}}]}}";

pub fn beacon(name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: example.test/v1, kind: Beacon, metadata: {{name: {name}, namespace: NS}}, spec: {spec}}}"
    )
}

/// A ConfigMap `web` and the Deployment that reads it.
pub fn web() -> World {
    let world = World::new();
    world.by_hand(&format!(
        "---\n{}\n---\n{}",
        config_map("web", "{color: red, keep: me}"),
        deployment("web", "web:1")
    ));
    world
}

#[test]
fn manifest_and_wait() {
    let setup = || {
        let world = web();
        world.plan(&format!(
            "- id: config
  manifest:
    objects: [{}, {}]
- id: release
  needs: [config]
  manifest: {{files: [web.json], templates: [account.yaml], namespace: NS}}
- id: ready
  needs: [release]
  wait: {{resource: deploy, name: web, namespace: NS, for: rollout}}",
            config_map("web", "{color: blue, size: big}"),
            config_map("extra", "{a: b}"),
        ));
        world.write("web.json", &deployment("web", "web:2"));
        world.write(
            "account.yaml",
            "apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: {{ 'WEB' | lower }}",
        );
        world
    };
    let check = |world: &World| {
        assert_eq!(
            world.get("configmaps/web")["data"],
            json!({"color": "blue", "keep": "me", "size": "big"})
        );
        assert_eq!(
            world.get("deployments/web")["spec"]["template"]["spec"]["containers"][0]["image"],
            "web:2"
        );
        assert!(world.find("serviceaccounts/web").is_some());
    };
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove_in_a_storm_too();
}

#[test]
fn a_namespace_a_crd_and_objects_of_both_in_one_plan() {
    let setup = || {
        let world = World::new();
        world.plan(&format!(
            "- id: ground
  manifest:
    objects: [{GADGETS}, {{apiVersion: v1, kind: Namespace, metadata: {{name: NS-new}}}}]
- id: fill
  needs: [ground]
  manifest:
    namespace: NS-new
    objects:
    - {{apiVersion: NS.test/v1, kind: Gadget, metadata: {{name: g}}, size: 1}}
    - {{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}, data: {{a: b}}}}
- id: grow
  needs: [fill]
  patch: {{resource: gadgets.NS.test, name: g, namespace: NS-new, merge: {{size: 2}}}}"
        ));
        world
    };
    let check = |world: &World| {
        assert_eq!(world.get("/apis/NS.test/v1/namespaces/NS-new/gadgets/g")["size"], 2)
    };
    struct ByHand;
    impl Commands for ByHand {
        fn suits_a_job(&self) -> bool {
            false
        }
    }
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove_with(&[&ByHand]);

    // To prove the namespace empty, a Job would have to be able to list every Secret there is.
    let world = setup();
    let printed = rights::become_job(&world, "plan.yaml").to_string();
    assert!(!printed.contains(r#""resources":["*"]"#));
    world.apply().exits(0);
    check(&world);
    world.rollback().exits(5).says("namespace/NS-new").says("to prove it empty");
    assert!(world.find("/apis/NS.test/v1/namespaces/NS-new/gadgets/g").is_none());
    rights::leave_job(&world);
    world.rollback().exits(0);
}

#[test]
fn patch_that_a_later_patch_supersedes() {
    let setup = || {
        let world = web();
        world.by_hand(&beacon("b", "{range: 1, channels: [a]}")).plan(
            "- id: down
  patch: {resource: deploy, name: web, namespace: NS, merge: {spec: {replicas: 0}}}
- id: tune
  needs: [down]
  patch: {resource: bcn, name: b, namespace: NS, merge: {spec: {range: null}}, append: {spec.channels: [a, b]}}
- id: up
  needs: [tune]
  patch: {resource: deployments.apps, name: web, namespace: NS, merge: {spec: {replicas: 3}}}",
        );
        world
    };
    let check = |world: &World| {
        assert_eq!(world.get("deployments/web")["spec"]["replicas"], 3);
        assert_eq!(world.get("beacons/b")["spec"], json!({"channels": ["a", "b"]}));
    };
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove();
}

#[test]
fn delete_with_dependents() {
    let setup = || {
        let world = web();
        let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": world.uid("deployments/web")});
        world.send("POST", "secrets", &json!({"metadata": {"name": "child", "ownerReferences": [owner]}, "stringData": {"a": "b"}}));
        for name in ["old-1", "old-2"] {
            world.send(
                "POST",
                "configmaps",
                &json!({"metadata": {"name": name, "labels": {"age": "old"}}}),
            );
        }
        world.plan(
            "- {id: one, delete: {resource: deploy, name: web, namespace: NS}}
- {id: many, delete: {resource: cm, selector: age=old, namespace: NS}}",
        );
        world
    };
    let check = |world: &World| {
        for gone in ["deployments/web", "secrets/child", "configmaps/old-1", "configmaps/old-2"] {
            assert_eq!(world.find(gone), None);
        }
        crate::lab::eventually(|| {
            (world.get("pods")["items"] == json!([])).then_some(()).ok_or("pods remain".to_owned())
        });
    };
    Scenario { setup: &setup, check: &check, keeps_uids: false }.prove_in_a_storm_too();
}

#[test]
fn backup_and_verify_around_a_change() {
    let setup = || {
        let world = World::new();
        world.by_hand(&beacon("b", "{range: 1}")).plan(&format!(
            "- {{id: save, backup: {{resources: ['*.example.test'], namespace: NS}}}}
- {{id: add, needs: [save], manifest: {{objects: [{}]}}}}
- {{id: check, needs: [add], verifyBackup: {{backup: save}}}}",
            beacon("added", "{range: 2}")
        ));
        world
    };
    let check = |world: &World| {
        world.migrate("status plan.yaml").exits(0).says("checked against the backup");
    };
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove();
}
