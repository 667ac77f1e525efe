//! aws-auth is guarded whichever step writes it. The lab's caller is `R/ops`.

use serde_json::{Value, json};

use super::aws_auth::{OPS, node, step};
use crate::common::World;
use crate::common::aws_auth::{AWS_AUTH, arns};
use crate::common::outcome::{Outcome, each};
use crate::common::proxy::Fate;
use crate::common::rights::become_job;
use crate::features::helm::{self, loss::findings};

const TARGET: &str = "resource: cm, name: aws-auth, namespace: kube-system";
const CI: &str = "- {rolearn: R/ci}\n";
const DROPS: &str = "patch.drops-list-content";
const LOCKOUTS: [&str; 3] = ["caller", "last-admin", "node-role"];

fn in_use() -> World {
    let world = World::new();
    world.aws_auth("mapRoles", &(node("nodes") + OPS));
    world
}

fn config_map(roles: &str) -> Value {
    let metadata = json!({"name": "aws-auth", "namespace": "kube-system"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"mapRoles": arns(roles)}})
}

fn patching(roles: &str) -> String {
    let data = &config_map(roles)["data"];
    format!("- id: auth\n  patch: {{{TARGET}, merge: {{data: {data}}}}}")
}

fn deleting() -> String {
    format!("- id: auth\n  delete: {{{TARGET}}}")
}

fn adopting(world: &World, roles: &str) -> &'static str {
    helm::chart(world, &config_map(roles).to_string());
    "- id: auth\n  helmAdopt: {release: beacon, namespace: NS, chart: ./chart}\n  accept: [helm.setting-lost]"
}

/// Asserts that a command writes nothing, and is blocked once by each of these `awsauth` codes.
#[track_caller]
fn assert_blocked(world: &World, command: impl FnOnce() -> Outcome, codes: &[&str]) {
    let text = world.without_changes(command).exits(1).text();
    let blockers = text.split("blocker[awsauth.").skip(1);
    let mut found = Vec::from_iter(blockers.filter_map(|rest| rest.split(']').next()));
    found.sort_unstable();
    assert_eq!(found, codes, "{text}");
}

#[test]
fn a_patch_has_the_findings_of_the_same_edit_by_an_aws_auth_step() {
    let world = in_use();
    let weaker = "{rolearn: R/nodes, groups: [system:bootstrappers]}";
    let by_step =
        findings(world.eks_plan(&step(&format!("mapRoles: [{weaker}], remove: [R/ops]"))));
    let patch = patching(&format!("- {weaker}\n"));
    let mut by_patch = findings(world.eks_plan(&patch));
    by_patch.retain(|finding| !finding.contains(DROPS));
    assert_eq!(by_patch, by_step);
    assert_blocked(&world, || world.apply(), &["caller", "last-admin", "node-role", "weakened"]);

    let accept = "awsauth.caller, awsauth.last-admin, awsauth.node-role, awsauth.weakened";
    world.eks_plan(&format!("{patch}\n  accept: [{accept}, {DROPS}]")).apply().exits(0);
    assert_eq!(world.mapped_roles(), ["nodes"]);
}

#[test]
fn a_patch_that_only_adds_may_still_override_a_mapping() {
    let world = in_use();
    world.eks_plan(&patching(&format!("{}{OPS}- rolearn: R/ops\n", node("nodes"))));
    assert_blocked(&world, || world.apply(), &["caller", "last-admin", "weakened"]);
}

#[test]
fn a_manifest_locks_no_one_out() {
    let world = in_use();
    let objects = json!([config_map(CI)]);
    world.eks_plan(&format!("- {{id: auth, manifest: {{objects: {objects}}}}}"));
    assert_blocked(&world, || world.apply(), &LOCKOUTS);
}

#[test]
fn a_deletion_locks_no_one_out() {
    let world = in_use();
    assert_blocked(&world, || world.eks_plan(&deleting()).apply(), &LOCKOUTS);
}

#[test]
fn a_chart_locks_no_one_out() {
    let world = in_use();
    world.eks_plan(adopting(&world, CI));
    assert_blocked(&world, || world.apply(), &LOCKOUTS);
}

#[test]
fn a_restore_locks_no_one_out() {
    let world = in_use();
    // A listing does not reach the world's own aws-auth, so the older copy is served here.
    let mut older = config_map(CI);
    older["metadata"]["uid"] = world.uid(AWS_AUTH);
    let listing: &str = json!({"metadata": {}, "items": [older]}).to_string().leak();
    world.proxy.rule(move |seen| {
        if seen.url.contains("/kube-system/configmaps?") {
            Fate::Reply(200, listing)
        } else {
            Fate::Pass
        }
    });
    world.plan("- {id: save, backup: {resources: [configmaps], namespace: kube-system}}");
    world.apply().exits(0);
    world.proxy.behave();
    let restore = || world.migrate("restore state/backups --yes");
    assert_blocked(&world, restore, &["caller-unknown", "last-admin", "node-role"]);
}

#[test]
fn a_write_may_not_break_a_key() {
    let world = in_use();
    world.eks_plan(&patching(&format!("{}{OPS}- [", node("nodes"))));
    assert_blocked(&world, || world.apply(), &["unreadable"]);
}

#[test]
fn a_value_of_the_wrong_type_hides_no_other_entry() {
    let world = World::new();
    let roles = node("nodes") + OPS;
    world.aws_auth("mapRoles", &format!("{roles}- {{rolearn: R/ci, groups: deploy}}\n"));
    assert_blocked(&world, || world.eks_plan(&deleting()).apply(), &LOCKOUTS);
    world.eks_plan(&patching(&roles)).apply().exits(0);
}

#[test]
fn the_undo_of_a_chart_keeps_the_mapping_that_the_caller_has_come_to_use() {
    let world = World::new();
    world.aws_auth("mapRoles", OPS).eks_plan(adopting(&world, &format!("{OPS}{CI}")));
    world.apply().exits(0);
    *world.aws().caller.lock().unwrap() = arns("R/ci");
    world.rollback().exits(5).says("rollback.in-use");
    assert_eq!(world.mapped_roles(), ["ops", "ci"]);

    *world.aws().caller.lock().unwrap() = arns("R/ops");
    world.rollback().exits(0);
    assert_eq!(world.mapped_roles(), ["ops"]);
}

#[test]
fn a_job_may_make_the_checks_for_a_patch_and_its_undo() {
    let world = World::new();
    let may_check = |rendered: Value| {
        let statements = each(&rendered["iamPolicy"]["Statement"]);
        let actions = Vec::from_iter(statements.flat_map(|it| each(&it["Action"])));
        ["eks:ListNodegroups", "iam:ListInstanceProfilesForRole"]
            .map(|action| actions.contains(&&json!(action)))
    };
    let render = || world.migrate("job plan.yaml -o json").exits(0).json();
    world.eks_plan(&crate::common::making("other", "a", ""));
    assert_eq!(may_check(render()), [false; 2]);

    // Fargate's, since none of the lab's nodes could have that role.
    let role = "- {rolearn: R/pods, username: 'system:node:{{SessionName}}', groups: [system:node-proxier]}\n";
    world.aws_auth("mapRoles", OPS).eks_plan(&patching(&format!("{OPS}{role}")));
    assert_eq!(may_check(render()), [true; 2]);
    world.apply().exits(0);
    // The patch has nothing left to do, but a Job may still have to roll it back.
    assert_eq!(may_check(become_job(&world, "plan.yaml")), [true; 2]);
    world.migrate("rollback plan.yaml --yes --lock-namespace NS").exits(0);
    assert_eq!(world.mapped_roles(), ["ops"]);
}
