//! `nodegroupReplace`, on groups as eksctl and terraform-aws-eks make them.

mod disturbed;
mod refused;

use serde_json::{Value, json};

use super::cloud::*;
use crate::common::World;
use crate::common::harness::Scenario;
use crate::common::nodes::is_eviction;
use crate::lab::aws::capacity::Template;

const UPGRADE: &str = "amiType: AL2023_x86_64_STANDARD, version: 1.34";
const BEFORE: [&str; 2] = ["eks-NS-general on-demand"; 2];
const AFTER: [&str; 2] = ["eks-NS-general-new on-demand"; 2];

fn plan<'a>(world: &'a World, step: &str, fields: &str) -> &'a World {
    world.eks_plan(&format!(
        "- {{id: swap, {step} nodegroupReplace: {{nodegroup: NS-general, {fields}}}}}"
    ))
}

fn script(line: &str) -> Template {
    let user_data = format!(
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n{line}\n--B--\n"
    );
    Template { user_data, ..Template::default() }
}

/// A group on Amazon Linux 2, two versions behind, with a launch template.
fn world_with(extra: &Value, template: Template) -> World {
    let world = empty_world();
    cloud(&world).lock().add_template("lt-0a", 1, template);
    let mut group = json!({
        "amiType": "AL2_x86_64",
        "version": "1.32",
        "diskSize": null,
        "launchTemplate": {"id": "lt-0a", "name": "nodes", "version": "1"},
    });
    json_patch::merge(&mut group, extra);
    add_nodegroup(&world, "general", &group);
    run_web(&world);
    plan(&world, "", UPGRADE);
    world
}

fn made_by_eksctl() -> World {
    let names = json!({"alpha.eksctl.io/cluster-name": "lab", "alpha.eksctl.io/nodegroup-name": "NS-general"});
    let mut tags = json!({
        "alpha.eksctl.io/nodegroup-type": "managed",
        "eksctl.io/v1alpha2/nodegroup-name": "NS-general",
        "aws:cloudformation:stack-name": "eksctl-lab-nodegroup-general",
    });
    json_patch::merge(&mut tags, &names);
    world_with(&json!({"labels": names, "tags": tags}), script("yum install -y amazon-ssm-agent"))
}

fn made_by_terraform() -> World {
    let slower = json!({"nodeMonitoringCondition": "KernelReady", "nodeUnhealthyReason": "SoftLockup", "minRepairWaitTimeMins": 30, "repairAction": "Reboot"});
    let extra = json!({
        "tags": {"Name": "NS-general", "terraform-aws-modules": "eks"},
        "updateConfig": {"maxUnavailablePercentage": 33},
        "nodeRepairConfig": {"enabled": true, "maxParallelNodesRepairedCount": 1, "nodeRepairConfigOverrides": [slower]},
        "warmPoolConfig": {"enabled": true, "minSize": 0, "poolState": "STOPPED"},
    });
    world_with(&extra, Template::default())
}

#[test]
fn keeps_every_promise() {
    let check = |world: &World| {
        assert_instances(world, &AFTER);
        let new = described(world, "NS-general-new");
        assert_eq!([&new["amiType"], &new["version"]], ["AL2023_x86_64_STANDARD", "1.34"]);
        for part in ["labels", "tags"] {
            assert_eq!(new[part]["alpha.eksctl.io/nodegroup-name"], world.expand("NS-general-new"));
        }
    };
    Scenario { setup: &made_by_eksctl, check: &check, keeps_uids: true }.prove();
}

#[test]
fn what_is_left_out_is_copied_and_the_end_says_what_to_change_in_terraform() {
    let world = made_by_terraform();
    let outcome = world.apply().exits(0);
    outcome
        .says("terraform import ADDRESS lab:NS-general-new")
        .says("the role NS-nodes and the launch template lt-0a");
    let [old, new] = ["NS-general", "NS-general-new"].map(|name| described(&world, name));
    for field in [
        "instanceTypes",
        "capacityType",
        "updateConfig",
        "nodeRepairConfig",
        "warmPoolConfig",
        "taints",
    ] {
        assert_eq!(new[field], old[field], "{field}");
    }
    assert_eq!(new["tags"]["Name"], world.expand("NS-general-new"));
}

#[test]
fn the_end_warns_against_eksctls_own_deletion() {
    made_by_eksctl().apply().exits(0).says("Do not run `eksctl delete nodegroup`");
}

#[test]
fn scan_drafts_the_move_and_the_draft_runs() {
    let world = World::on(&crate::lab::Cluster::awaiting_nodes().into());
    add_cloud(&world);
    cloud(&world).lock().add_template("lt-0a", 1, Template::default());
    let behind = json!({"amiType": "AL2_ARM_64", "instanceTypes": ["m7g.large"], "version": "1.32", "diskSize": null, "launchTemplate": {"id": "lt-0a", "version": "1"}});
    add_nodegroup(&world, "general", &behind);
    add_nodegroup(&world, "current", &json!({"scalingConfig": {"minSize": 0, "desiredSize": 0}}));
    let scan = || world.migrate("scan --eks lab").exits(0);
    scan().says("nodegroup/NS-general runs Amazon Linux 2").never_says("NS-current runs");
    world.migrate("scan --eks lab --draft drafts").exits(0);
    world.migrate("apply drafts/replace-NS-general.yaml --yes").exits(0);
    let new = described(&world, "NS-general-al2023");
    assert_eq!([&new["amiType"], &new["version"]], ["AL2023_ARM_64_STANDARD", "1.34"]);
    scan().never_says("Amazon Linux 2");
}

#[test]
fn the_way_back_surges_too_and_destroys_only_data_that_someone_has_accepted() {
    let world = made_by_eksctl();
    let tolerant = json!([{"key": "team", "operator": "Exists"}]);
    let scratch =
        json!({"tolerations": tolerant, "volumes": [{"name": "scratch", "emptyDir": {}}]});
    world
        .run_service("alone", 1, &json!({"tolerations": tolerant}))
        .run_service("cache", 2, &scratch);
    plan(&world, "accept: ['drain.local-data:empty-dir'],", &format!("surge: true, {UPGRADE}"));
    let fewest = world.fewest_ready("alone", || {
        world.apply().exits(0);
        world.run_service("uploads", 2, &scratch);
        let placed = world.nodes_of("uploads");
        let refused = world.rollback().exits(5).says("deployment/NS/uploads");
        refused.says("drain.local-data:empty-dir").never_says("deployment/NS/cache");
        assert_eq!(world.nodes_of("uploads"), placed);
        let back = "rollback plan.yaml --yes --accept drain.local-data:deployment/NS/uploads";
        world.proxy.once(
            |seen| seen.writes("/deployments/alone"),
            || crate::common::proxy::Fate::KillAfter,
        );
        assert_eq!(world.migrate(back).code, None);
        world.migrate(back).exits(0);
    });
    assert_eq!((fewest, &world.get("deployments/alone")["spec"]["replicas"]), (1, &json!(1)));
    assert_instances(&world, &BEFORE);
}
