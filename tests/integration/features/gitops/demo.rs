//! The beacon's way to Argo CD through the harness: the two example plans, moved into a world's namespace.

use super::*;
use crate::common::repository_file;

fn copy_plan(site: &Site, name: &str, edits: &[(&str, &str)]) {
    let mut plan = std::fs::read_to_string(repository_file(&format!("plans/{name}"))).unwrap();
    for (old, new) in edits {
        assert!(plan.contains(old), "{name} no longer has `{old}`");
        plan = plan.replace(old, new);
    }
    site.write(name, &plan);
}

fn stage() -> World {
    let site = Site::new(Tool::ArgoCd, beacon(Helm::V4)).running();
    site.edit("configmaps/beacon", &json!({"data": {"logLevel": "debug"}}));
    let adoption = [
        ("logLevel: info", "logLevel: debug"),
        ("backup:\n", "backup:\n      namespace: NS\n"),
        ("namespace: beacon", "namespace: NS"),
        ("beacon/chart", "./chart"),
    ];
    copy_plan(&site, "adopt-beacon.yaml", &adoption);
    let handover = [
        ("repo: null", &*format!("repo: '{}'", site.repo)),
        ("namespace: beacon", "namespace: NS\n      argocdNamespace: NS"),
    ];
    copy_plan(&site, "hand-over-beacon.yaml", &handover);
    site.world
}

#[test]
fn keeps_every_promise() {
    let check = |world: &World| {
        assert_eq!(world.get(&agent(Tool::ArgoCd))["status"]["sync"]["status"], "Synced");
        assert_eq!(world.get("configmaps/beacon")["data"]["logLevel"], "debug");
        assert_eq!(revisions(world), [""; 0]);
    };
    Scenario { setup: &stage, check: &check, keeps_uids: true }
        .prove_with(&[&"adopt-beacon.yaml", &"hand-over-beacon.yaml"]);
}
