//! `accessEntries`, against the lab's stand-in for EKS and moto's IAM.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::aws_auth::{OPS, node};
use super::managed_roles::{LINUX, add_nodegroup};
use crate::common::World;
use crate::common::aws_auth::arns;
use crate::common::harness::Scenario;
use crate::common::outcome::{Outcome, each};
use crate::common::proxy::{Fate, Seen};
use crate::lab::aws::access::{ADMIN_POLICY, Access, mode, set_mode};
use crate::lab::aws::{CLUSTER, Call};

pub(super) const BOTH: &str = "API_AND_CONFIG_MAP";
const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
pub(super) const DEV: &str = "- {rolearn: R/dev, username: 'dev:{{SessionName}}', groups: [dev]}\n";

/// A cluster in `mode` with this `mapRoles`, and an IAM with these roles, each with its path.
pub(super) fn cluster(mode: &str, roles: &str, in_iam: &[&str]) -> World {
    let world = World::new();
    world.aws_auth("mapRoles", roles).aws().add(Access::default());
    set_mode(world.aws(), mode);
    for role in in_iam {
        let role = format!("/{role}");
        let (path, name) = role.split_at(role.rfind('/').unwrap() + 1);
        let fields = [("RoleName", name), ("Path", path), ("AssumeRolePolicyDocument", "{}")];
        world.aws().moto("iam", "CreateRole", &fields);
    }
    plan(&world, &moving_to(BOTH));
    world
}

pub(super) fn moving_to(mode: &str) -> String {
    format!("- id: move\n  accessEntries: {{mode: {mode}, settle: 0s}}")
}

/// The plan's name decides the bridge's, and there is only one cluster for all worlds.
pub(super) fn plan(world: &World, steps: &str) {
    let header = format!("version: 1\nname: NS\ncluster: {{eks: {CLUSTER}}}");
    world.write("plan.yaml", &format!("{header}\nsteps:\n{}\n", arns(steps)));
}

pub(super) fn eks(world: &World) -> Arc<Access> {
    world.aws().service().unwrap()
}

pub(super) fn add_entry(world: &World, fields: &Value) {
    eks(world).0.lock().unwrap().insert(&serde_json::from_str(&arns(&fields.to_string())).unwrap());
}

fn admin_policy() -> Value {
    json!([{"policyArn": ADMIN_POLICY, "accessScope": {"type": "cluster"}}])
}

/// Each entry on a line: its principal, its type or else its groups, and whether it is an admin.
pub(super) fn entries(world: &World) -> Vec<String> {
    let line = |(arn, entry): (&String, &Value)| {
        let what = if entry["type"] == "STANDARD" { "kubernetesGroups" } else { "type" };
        let admin = if entry["policies"] == admin_policy() { " admin" } else { "" };
        format!("{} {}{admin}", arn.replace(&arns("R/"), ""), entry[what]).replace('"', "")
    };
    eks(world).0.lock().unwrap().entries.iter().map(line).collect()
}

fn bridges(world: &World) -> Vec<Value> {
    let manager = format!("migrate/{}", world.name);
    let is_ours = |binding: &&Value| binding["metadata"]["managedFields"][0]["manager"] == *manager;
    each(&world.get(BINDINGS)["items"]).filter(is_ours).cloned().collect()
}

pub(super) fn consenting(world: &World) -> Outcome {
    world.migrate("apply plan.yaml --yes --allow-irreversible move")
}

/// Whether the caller is an administrator, as EKS would decide it at this instant.
fn is_admin(world: &World) -> bool {
    let Some(entry) = eks(world).0.lock().unwrap().entries.get(&arns("R/ops")).cloned() else {
        return mode(world.aws()) != "API" && world.mapped_roles().contains(&"ops".to_owned());
    };
    let is_bound =
        |group: &Value| bridges(world).iter().any(|it| it["subjects"][0]["name"] == *group);
    entry["policies"] == admin_policy() || each(&entry["kubernetesGroups"]).any(is_bound)
}

/// Three roles in aws-auth, the caller's among them, and a plan that gives each an entry.
pub fn moving() -> World {
    cluster(BOTH, &format!("{OPS}{DEV}{}", node("nodes")), &["ops", "dev", "eks/nodes"])
}

pub fn assert_moved(world: &World) {
    assert_eq!(entries(world), ["dev [dev]", "eks/nodes EC2_LINUX", "ops [] admin"]);
    assert_eq!(bridges(world).len(), 0);
}

#[test]
fn the_move_keeps_the_promises() {
    Scenario { setup: &moving, check: &assert_moved, keeps_uids: true }.prove_in_a_storm_too();
}

/// Kills a command just after its first write but for the Lease's, again and again until it ends.
/// So every state between two writes is seen, and resumed from.
fn step_by_step(world: &World, command: &dyn Fn() -> Outcome) -> (usize, Outcome) {
    for kills in 0..20 {
        world.proxy.once(
            |seen: &Seen| seen.write.is_some() && !seen.url.contains("/leases"),
            || Fate::KillAfter,
        );
        let outcome = command();
        assert!(is_admin(world), "locked out after write {kills}: {:?}", entries(world));
        if outcome.code.is_some() {
            return (kills, outcome);
        }
    }
    panic!("it never ends");
}

#[test]
fn the_caller_is_an_administrator_after_every_write_on_the_way_to_api() {
    let world = cluster("CONFIG_MAP", OPS, &["ops"]);
    plan(&world, &moving_to("API"));
    let (kills, outcome) = step_by_step(&world, &|| consenting(&world));
    outcome.exits(0);
    assert_eq!((kills, mode(world.aws()).as_str(), bridges(&world).len()), (7, "API", 0));
    world.without_changes(|| world.apply().exits(0));
    world.without_changes(|| {
        world.rollback().exits(5).says("rollback.irreversible").says("only way in")
    });
    assert_eq!(entries(&world), ["ops [] admin"]);
}

#[test]
fn the_caller_is_an_administrator_after_every_write_of_a_rollback() {
    let world = cluster(BOTH, OPS, &["ops"]);
    world.proxy.once(|seen| seen.writes("/access-policies"), || Fate::KillBefore);
    assert_eq!(world.apply().code, None);
    let (kills, outcome) = step_by_step(&world, &|| world.rollback());
    outcome.exits(0);
    assert_eq!((kills, entries(&world).len(), bridges(&world).len()), (2, 0, 0));
}

#[test]
fn the_bridge_stands_until_the_policy_has_had_its_time() {
    let world = cluster(BOTH, OPS, &["ops"]);
    plan(&world, "- {id: move, accessEntries: {settle: 1h}}");
    world.proxy.once(|seen| seen.writes("/access-policies"), || Fate::KillAfter);
    assert_eq!(world.apply().code, None);
    plan(&world, "- {id: move, timeout: 1s, accessEntries: {settle: 1h}}");
    world.without_changes(|| world.apply().exits(1).says("timed out waiting for the new entries"));
    plan(&world, &moving_to(BOTH));
    world.apply().exits(0);
    assert_eq!(bridges(&world).len(), 0);
}

#[test]
fn a_bridge_that_cannot_be_built_blocks() {
    let world = cluster(BOTH, OPS, &["ops"]);
    let refusal = r#"{"kind":"Status","code":403,"reason":"Forbidden","message":"no escalation"}"#;
    world.proxy.rule(move |seen| {
        if seen.url.contains(&format!("{BINDINGS}?")) {
            Fate::Reply(403, refusal)
        } else {
            Fate::Pass
        }
    });
    world.without_changes(|| world.apply().exits(1).says("locked out").says("no escalation"));
}

#[test]
fn each_kind_of_mapping_gets_its_equivalent_and_nothing_gains_access() {
    let sso = "aws-reserved/sso.amazonaws.com/eu-west-1/AWSReservedSSO_Ops_01";
    let roles = format!(
        "{OPS}{}  - eks:kube-proxy-windows
- {{rolearn: R/fargate, username: 'system:node:{{{{SessionName}}}}', groups: [system:bootstrappers, system:nodes, system:node-proxier]}}
- {{rolearn: R/AWSReservedSSO_Ops_01, username: '{{{{SessionName}}}}', groups: [system:masters, auditors]}}
- {{rolearn: R/dev, groups: [system:masters]}}
{DEV}- {{rolearn: R/build/runner, groups: [system:masters]}}
- {{rolearn: R/deleted, groups: [system:masters]}}
- {{rolearn: R/basic, groups: [system:basic-user]}}
- {{rolearn: R/linked, groups: [a]}}
- {{rolearn: 'arn:aws:iam::444455556666:role/ops', groups: [a]}}
",
        node("windows")
    )
    ;
    let in_iam = [
        "ops",
        "windows",
        "fargate",
        sso,
        "dev",
        "build/runner",
        "basic",
        "aws-service-role/x/linked",
    ];
    let world = cluster(BOTH, &roles, &in_iam);
    world.aws_auth("mapAccounts", "- 444455556666");
    world.aws_auth(
        "mapUsers",
        "- {userarn: U/staff/ann, groups: [a]}\n- {userarn: U/bob, groups: [a]}",
    );
    for name in ["ann", "bob"] {
        world.aws().moto("iam", "CreateUser", &[("UserName", name), ("Path", "/staff/")]);
    }
    let preview = world.migrate("plan plan.yaml -o json").exits(0).json();
    let count =
        |code| each(&preview["steps"][0]["findings"]).filter(|it| it["code"] == code).count();
    let codes = [
        "access.no-equivalent",
        "access.not-migrated",
        "access.username-changed",
        "awsauth.never-matches",
    ];
    assert_eq!(codes.map(count), [4, 2, 1, 1], "{preview:#}");

    world.apply().exits(0);
    let made = [
        &format!("{sso} [auditors] admin"),
        "dev [dev]",
        "fargate FARGATE_LINUX",
        "ops [] admin",
        "windows EC2_WINDOWS",
        &arns("U/staff/ann [a]"),
    ];
    assert_eq!((entries(&world), world.map_roles()), (made.map(str::to_owned).into(), roles));
    plan(&world, &moving_to("API"));
    world.without_changes(|| consenting(&world).exits(1).says("blocker[access.uncovered]"));
}

#[test]
fn existing_entries_are_compared_and_never_touched() {
    let roles =
        ["equal", "other", "stale"].map(|name| DEV.replace("R/dev", &format!("R/{name}"))).concat();
    let world = cluster(BOTH, &(roles + DEV), &["equal", "other", "stale", "dev"]);
    let like = |name: &str, group: &str| json!({"principalArn": format!("R/{name}"), "username": "dev:{{SessionName}}", "kubernetesGroups": [group]});
    add_entry(&world, &like("equal", "dev"));
    add_entry(&world, &like("other", "sales"));
    add_entry(&world, &json!({"principalArn": "R/stale", "createdAt": 1}));
    let outcome = world.without_changes(|| world.apply().exits(1));
    outcome
        .says("blocker[access.entry-differs]")
        .says("warning[access.entry-stale]")
        .never_says("role/equal");

    // Another is made between the step's look and its call.
    let (other, raced) = (world.clone(), like("dev", "dev"));
    world.proxy.once(
        |seen| seen.writes("/access-entries"),
        move || {
            add_entry(&other, &raced);
            Fate::Pass
        },
    );
    plan(
        &world,
        &format!("{}\n  accept: ['access.entry-differs:accessentry/R/other']", moving_to(BOTH)),
    );
    world.apply().exits(0);
    world.without_changes(|| world.rollback().exits(0));
    assert_eq!(entries(&world), ["dev [dev]", "equal [dev]", "other [sales]", "stale []"]);
}

#[test]
fn modes_wait_for_consent_and_for_eks_which_makes_entries_of_its_own() {
    let world = cluster("CONFIG_MAP", &(node("nodes") + DEV), &["nodes", "dev"]);
    plan(&world, &moving_to("API"));
    world.preview().exits(0).says(&arns("accessentry/R/dev")).says("warning[access.caller]");
    world.without_changes(|| world.apply().exits(3).says("--allow-irreversible move"));

    eks(&world).0.lock().unwrap().failure = Some("no capacity");
    consenting(&world).exits(1).says("failed: no capacity");
    eks(&world).0.lock().unwrap().failure = None;
    add_nodegroup(&world, "nodes", LINUX);
    consenting(&world).exits(1).says("blocked by access.caller");
    assert_eq!(mode(world.aws()), BOTH);

    add_entry(&world, &json!({"principalArn": "R/ops", "policies": admin_policy()}));
    consenting(&world).exits(0);
    world.migrate("report 1 -o json").exits(0).says("\"irreversible\"");
    assert_eq!(entries(&world), ["dev [dev]", "nodes EC2_LINUX", "ops [] admin"]);
    // A mapping that the cluster ignores must not come back to life as an entry.
    eks(&world).0.lock().unwrap().entries.remove(&arns("R/dev"));
    world.without_changes(|| consenting(&world).exits(0));
    world.migrate("plan plan.yaml -o json").exits(0).says("ignores aws-auth");
}

#[test]
fn mappings_around_the_move_are_previewed_and_undone_in_order() {
    let world = cluster(BOTH, OPS, &["ops", "dev"]);
    plan(
        &world,
        "- {id: add, awsAuth: {mapRoles: [{rolearn: R/dev, groups: [dev]}]}}
- {id: move, needs: [add], accessEntries: {settle: 0s}}
- {id: drop, needs: [move], awsAuth: {remove: [R/ops]}}",
    );
    world.apply().exits(0);
    assert_eq!(entries(&world), ["dev [dev]", "ops [] admin"]);
    world.without_changes(|| world.apply().exits(0));
    step_by_step(&world, &|| world.rollback()).1.exits(0);
    assert_eq!((entries(&world).len(), world.map_roles().as_str()), (0, OPS));
}

#[test]
fn undo_keeps_an_entry_that_was_changed_or_is_the_only_way_in() {
    let world = cluster(BOTH, &format!("{OPS}{DEV}"), &["ops", "dev"]);
    world.apply().exits(0);
    world.aws_auth("mapRoles", DEV);
    eks(&world).0.lock().unwrap().entries.get_mut(&arns("R/dev")).unwrap()["policies"] =
        admin_policy();
    world.without_changes(|| {
        world.rollback().exits(5).says("rollback.in-use").says("rollback.changed")
    });
}

#[test]
fn late_reads_are_waited_out_and_a_missing_permission_is_named() {
    let world = cluster(BOTH, DEV, &["dev"]);
    let stale_reads = Mutex::new(0);
    world.aws().add(move |call: &Call| {
        let mut left = stale_reads.lock().unwrap();
        match call.route("eks")[..] {
            ["POST", .., "access-entries"] => *left = 2,
            ["GET", .., "access-entries", _] if *left > 0 => {
                *left -= 1;
                return Some(call.refuse(404, "ResourceNotFoundException", "not yet"));
            }
            _ => {}
        }
        None
    });
    world.apply().exits(0);
    assert_eq!(world.aws().writes.lock().unwrap().len(), 1);
    world
        .aws()
        .add(|call: &Call| (call.service == "iam").then(|| call.refuse(403, "AccessDenied", "no")));
    world.preview().exits(1).says("allow the IAM action iam:GetRole");
    world.plan(&moving_to(BOTH)).preview().exits(1).says("cluster.eks-needed");
}

#[test]
fn a_stale_entry_is_no_reason_to_drop_the_callers_mapping() {
    let world = cluster(BOTH, OPS, &["ops"]);
    add_entry(
        &world,
        &json!({"principalArn": "R/ops", "policies": admin_policy(), "createdAt": 1}),
    );
    plan(&world, "- {id: drop, awsAuth: {remove: [R/ops]}}");
    world.preview().exits(1).says("blocker[awsauth.caller]");
}

#[test]
fn groups_with_a_reserved_prefix_are_never_sent() {
    let roles = "- {rolearn: R/ops, groups: [system:masters, 'aws:ops', ops]}
- {rolearn: R/dev, groups: ['eks:dev']}";
    let world = cluster(BOTH, roles, &["ops", "dev"]);
    world.apply().exits(0).says("access.no-equivalent").says("the group eks:dev");
    assert_eq!(entries(&world), ["ops [ops] admin"]);
    // EKS has chosen the username, which is neither a difference nor someone's edit.
    world.without_changes(|| world.apply().exits(0).never_says("access.entry-differs"));
    world.rollback().exits(0);
    assert_eq!(entries(&world), [""; 0]);
}

#[test]
fn an_entry_that_overrides_a_mapping_with_no_equivalent_is_reported() {
    let world = cluster(BOTH, "- {rolearn: R/dev, groups: [a, 'system:monitoring']}", &["dev"]);
    add_entry(&world, &json!({"principalArn": "R/dev", "kubernetesGroups": ["a"]}));
    let outcome = world.preview().exits(1).says("blocker[access.entry-differs]");
    outcome.says("without the group system:monitoring");
}

#[test]
fn a_role_for_hybrid_nodes_is_covered_by_either_type_that_fits_it() {
    let roles = OPS.to_owned() + &node("hybrid").replace("EC2PrivateDNSName", "SessionName");
    let world = cluster(BOTH, &roles, &["ops", "hybrid"]);
    plan(&world, &moving_to("API"));
    world
        .preview()
        .exits(1)
        .says("access.uncovered")
        .says("HYBRID_LINUX")
        .says("InstanceIdNodeName");
    for (kind, code) in [("HYBRID_LINUX", 0), ("EC2", 0), ("EC2_LINUX", 1)] {
        add_entry(&world, &json!({"principalArn": "R/hybrid", "type": kind}));
        world.preview().exits(code);
    }
}

#[test]
fn the_policy_passes_only_the_roles_that_get_a_nodes_entry() {
    let world = moving();
    let rendered = world.migrate("job plan.yaml -o json").exits(0).json();
    let passing = each(&rendered["iamPolicy"]["Statement"])
        .filter(|statement| each(&statement["Action"]).any(|action| action == "iam:PassRole"));
    let roles = Vec::from_iter(passing.flat_map(|statement| each(&statement["Resource"])));
    assert_eq!(roles, [&arns("R/eks/nodes")]);

    world.aws().add(|call: &Call| {
        let message = "User is not authorized to perform: iam:PassRole";
        (call.json()["type"] == "EC2_LINUX")
            .then(|| call.refuse(403, "AccessDeniedException", message))
    });
    world.apply().exits(1).says("allow the IAM action iam:PassRole");
}

#[test]
fn waiting_for_a_switch_asks_about_nothing_else() {
    let world = cluster("CONFIG_MAP", DEV, &["dev"]);
    let old = json!({"id": "old", "type": "VersionUpdate", "status": "Successful"});
    eks(&world).0.lock().unwrap().updates.push((old, 0));
    let (access, lookups) = (eks(&world), Arc::new(Mutex::new(0)));
    let counted = lookups.clone();
    world.aws().add(move |call: &Call| {
        let state = access.0.lock().unwrap();
        let is_switching = state.updates.iter().any(|(it, _)| it["status"] == "InProgress");
        *counted.lock().unwrap() += usize::from(is_switching && call.service == "iam");
        None
    });
    consenting(&world).exits(0);
    let descriptions = eks(&world).0.lock().unwrap().updates[0].1;
    assert_eq!((descriptions, *lookups.lock().unwrap()), (1, 0));
}
