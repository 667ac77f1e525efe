//! `helmAdopt`, with the real Helm of both majors.

mod cilium;
mod coverage;
mod failures;
pub mod loss;
mod neighbours;
mod replace;
mod sources;

use serde_json::{Value, json};

use crate::common::harness::Scenario;
use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::snapshot::Snapshot;
use crate::common::{Helm, World, config_map, on_both_helms, repository_file};

/// The demo's component, installed by hand with the chart's selector, and a copy of its chart in `chart/`.
pub fn beacon(helm: Helm) -> World {
    let world = World::with_helm(helm);
    let read = |file: &str| {
        std::fs::read_to_string(repository_file(&format!("plans/beacon/{file}"))).unwrap()
    };
    for file in [
        "chart/Chart.yaml",
        "chart/values.yaml",
        "chart/templates/beacon.yaml",
        "chart/crds/beacons.yaml",
    ] {
        world.write(file, &read(file));
    }
    let by_hand = read("by-hand.yaml")
        .replace("namespace: beacon", "namespace: NS")
        .replace("k8s-app", "app");
    world.by_hand(by_hand.split_once("---").unwrap().1);
    adopt(&world, "", "");
    world
}

/// Writes a chart of one template to `chart/`.
pub fn chart(world: &World, template: &str) {
    world.write("chart/Chart.yaml", "{apiVersion: v2, name: beacon, version: 1.0.0}");
    // Helm takes a file that opens with a brace for JSON.
    let documents = template.split("\n---\n").map(|it| format!("# An object\n{it}\n"));
    world.write("chart/templates/all.yaml", &Vec::from_iter(documents).join("---\n"));
}

/// Writes a plan of one `helmAdopt`, with more fields for the step and for its kind.
pub fn adopt(world: &World, step: &str, kind: &str) {
    world.plan(&format!("- {{id: adopt, helmAdopt: {{release: beacon, namespace: NS, chart: ./chart, {kind}}}, {step}}}"));
}

pub fn release_status(world: &World) -> Option<Value> {
    world
        .find("secrets/sh.helm.release.v1.beacon.v1")
        .map(|record| record["metadata"]["labels"]["status"].clone())
}

fn pod_uids(world: &World) -> Vec<Value> {
    each(&world.get("pods")["items"]).map(|pod| pod["metadata"]["uid"].clone()).collect()
}

on_both_helms! {
    fn keeps_every_promise(helm) {
        let setup = || {
            let world = beacon(helm);
            world.edit("configmaps/beacon", &json!({"data": {"extra": "by hand"}}));
            world.edit("deployments/beacon", &json!({"spec": {"template": {"metadata": {"labels": {"reread": "1"}}}}}));
            world.write("chart/templates/added.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: added}\nstringData: {a: b}");
            world.plan(
                "- {id: save, backup: {resources: [beacons], namespace: NS}}
- id: adopt
  needs: [save]
  accept: [helm.setting-lost]
  helmAdopt: {release: beacon, namespace: NS, chart: ./chart, values: {image: 'beacon:2', logLevel: warn}}
- {id: check, needs: [adopt], verifyBackup: {backup: save}}",
            );
            world
        };
        let check = |world: &World| {
            assert_eq!(release_status(world), Some(json!("deployed")));
            assert_eq!(world.get("configmaps/beacon")["data"], json!({"extra": "by hand", "interval": "30s", "logLevel": "warn"}));
        };
        Scenario { setup: &setup, check: &check, keeps_uids: true }.prove_in_a_storm_too();
    }

    fn restarts_nothing_and_the_next_plain_upgrade_works(helm) {
        let world = beacon(helm);
        world.edit("configmaps/beacon", &json!({"data": {"extra": "by hand"}}));
        let (pods, uid) = (pod_uids(&world), world.uid("deployments/beacon"));
        world.apply().exits(0).says("no restarts").says("helm.live-only").says("; 1 warning.");
        assert_eq!((pod_uids(&world), world.uid("deployments/beacon")), (pods, uid));

        world.helm("upgrade beacon ./chart --set image=beacon:3,logLevel=error,range=9").exits(0);
        assert_eq!(world.get("configmaps/beacon")["data"], json!({"extra": "by hand", "interval": "30s", "logLevel": "error"}));
        assert_eq!(world.get("beacons/main")["spec"]["range"], 9);

        // The release has moved on, so neither apply nor rollback may touch it now.
        world.without_changes(|| world.apply().exits(0).says("helm.release-moved-on"));
        world.without_changes(|| world.rollback().exits(5).says("revision 2"));
    }

    fn a_changed_live_value_blocks_until_accepted_by_the_printed_line(helm) {
        let world = beacon(helm);
        world.kubectl(&["scale", "deployment/beacon", "--replicas=5"]);
        let blocked = world.apply().exits(1).says("5 -> 2, set by kubectl");
        assert_eq!(world.audited_writes(), [""; 0]);

        let line = blocked.stdout.lines().find_map(|line| line.split_once("or add: ")).unwrap().1;
        adopt(&world, line, "");
        world.apply().exits(0);
        assert_eq!(world.get("deployments/beacon")["spec"]["replicas"], 2);
        world.rollback().exits(0);
        assert_eq!(world.get("deployments/beacon")["spec"]["replicas"], 5);
    }

    fn a_custom_resource_is_really_changed_and_drift_is_repaired(helm) {
        let world = beacon(helm);
        adopt(&world, "accept: ['helm.setting-lost:beacon/NS/main']", "values: {range: 6}");
        world.apply().exits(0);
        let adopted = world.get("beacons/main");
        assert_eq!(adopted["spec"]["range"], 6);
        assert_eq!(adopted["metadata"]["annotations"]["meta.helm.sh/release-name"], "beacon");

        world.edit("beacons/main", &json!({"spec": {"range": 1}}));
        world.apply().exits(0).says("spec.range: 1 -> 6  (set by someone)");
        assert_eq!(world.get("beacons/main")["spec"]["range"], 6);
    }

    fn installs_afresh_with_its_namespace_and_crds_and_says_so(helm) {
        let world = World::with_helm(helm);
        world.write("chart/Chart.yaml", "{apiVersion: v2, name: beacon, version: 1.0.0}");
        world.write("chart/crds/gadgets.yaml", &format!("# A comment\n{}", crate::features::objects::GADGETS));
        world.write("chart/templates/g.yaml", "apiVersion: NS.test/v1\nkind: Gadget\nmetadata: {name: g}\nsize: 3");
        world.plan("- {id: adopt, helmAdopt: {release: beacon, namespace: NS-new, chart: chart}}");
        let before = Snapshot::of(&world);
        world.preview().exits(0).says("+ gadget/NS-new/g").says("helm.fresh-install");
        world.apply().exits(0);
        assert_eq!(world.get("/apis/NS.test/v1/namespaces/NS-new/gadgets/g")["size"], 3);
        world.rollback().exits(0);
        before.assert_same(&Snapshot::of(&world), "after rollback");
    }

    fn an_edited_plan_replaces_its_own_release_and_each_run_rolls_back(helm) {
        let world = beacon(helm);
        let before = Snapshot::of(&world);
        world.write("chart/templates/added.yaml", &format!("# Added\n{}", config_map("added", "{a: b}")));
        world.apply().exits(0);
        let first = Snapshot::of(&world);

        std::fs::remove_file(world.path("chart/templates/added.yaml")).unwrap();
        adopt(&world, "accept: [helm.setting-lost]", "values: {interval: 5s}");
        world.apply().exits(0).says("helm.orphaned");
        assert_eq!(world.get("configmaps/beacon")["data"]["interval"], "5s");

        world.rollback().exits(0);
        first.without_identity().assert_same(&Snapshot::of(&world).without_identity(), "after one rollback");
        world.migrate("rollback plan.yaml --yes --run 1").exits(0);
        before.assert_same(&Snapshot::of(&world), "after both");
    }

    fn hooks_run_and_are_taken_back_but_never_replace_a_live_object_unasked(helm) {
        let world = beacon(helm);
        let hook = |name: &str| format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n  annotations: {{helm.sh/hook: pre-install}}");
        world.write("chart/templates/hook.yaml", &hook("hooked"));
        let before = Snapshot::of(&world);
        world.apply().exits(0).says("helm.hook-runs");
        assert!(world.find("configmaps/hooked").is_some());
        world.rollback().exits(0);
        before.assert_same(&Snapshot::of(&world), "after rollback");

        world.by_hand(&config_map("hooked", "{precious: data}"));
        world.without_changes(|| world.apply().exits(1).says("helm.hook-replaces"));
        adopt(&world, "", "hooks: false");
        world.apply().exits(0);
        assert_eq!(world.get("configmaps/hooked")["data"]["precious"], "data");
    }

    fn goes_to_the_same_cluster_whatever_the_environment_says(helm) {
        let world = beacon(helm);
        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut apply = world.migrate_command("apply plan.yaml --yes --kubeconfig kubeconfig");
        apply.env("KUBECONFIG", "/nonexistent").env("HELM_KUBEAPISERVER", format!("http://{}", closed.local_addr().unwrap()));
        apply.envs([("HELM_KUBECONTEXT", "other"), ("HELM_NAMESPACE", "other"), ("HELM_DRIVER", "memory"), ("HELM_KUBEASUSER", "nobody")]);
        world.finish(apply.spawn().unwrap()).exits(0);
        assert_eq!(release_status(&world), Some(json!("deployed")));
    }
}

on_both_helms! {
    fn only_a_chart_that_asks_about_the_cluster_is_rendered_against_it(helm) {
        let world = World::with_helm(helm);
        world.by_hand(&config_map("beacon", "{a: live}"));
        adopt(&world, "", "");
        chart(&world, &config_map("beacon", "{a: live}"));
        world.proxy.rule(|seen| if seen.from_helm { Fate::Reply(400, "no") } else { Fate::Pass });
        world.preview().exits(0).never_says("without the cluster");

        // Without a cluster, Helm claims this version, which no server has had for years.
        world.proxy.behave();
        let beta = r#"{a: live, beta: '{{ .Capabilities.APIVersions.Has "policy/v1beta1" }}'}"#;
        chart(&world, &config_map("beacon", beta));
        world.preview().exits(0).says("data.beta").says("false");
        world.helm("template chart").exits(0).says("beta: 'true'");

        // Helm renders a template that was saved as Latin-1 like any other.
        let text = std::fs::read(world.path("chart/templates/all.yaml")).unwrap();
        std::fs::write(world.path("chart/templates/all.yaml"), [b"{{/* caf\xe9 */}}\n", &text[..]].concat()).unwrap();
        world.preview().exits(0).says("data.beta").says("false");
    }
}
