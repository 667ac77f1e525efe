//! `awsAuth`. The forms that people write are in the unit tests of `src/features/access`.

use serde_json::json;

use crate::common::World;
use crate::common::aws_auth::{AWS_AUTH, arns};
use crate::common::harness::Scenario;
use crate::common::proxy::Fate;
use crate::lab::aws::{Call, Reply};

pub fn node(name: &str) -> String {
    let groups = "  groups:\n  - system:bootstrappers\n  - system:nodes\n";
    format!("- rolearn: R/{name}\n  username: system:node:{{{{EC2PrivateDNSName}}}}\n{groups}")
}

/// The lab's caller is `R/ops`.
pub const OPS: &str = "- {rolearn: R/ops, username: ops, groups: [system:masters]}\n";
const CI: &str = "mapRoles: [{rolearn: R/ci, username: 'ci:{{SessionName}}', groups: [deploy]}]";

pub(super) fn step(fields: &str) -> String {
    arns(&format!("- id: auth\n  awsAuth: {{{fields}}}"))
}

fn with_roles(roles: &str, fields: &str) -> World {
    let world = World::new();
    world.aws_auth("mapRoles", roles).plan(&step(fields));
    world
}

fn accepting(codes: &str, fields: &str) -> String {
    format!("{}\n  accept: [{codes}]", step(fields))
}

/// EKS adds a node role, keeping what it finds.
fn eks_adds(world: &World, name: &str) {
    world.aws_auth("mapRoles", &(world.map_roles() + &node(name)));
}

#[test]
fn a_merge_keeps_the_promises() {
    let kept = format!("# by EKS\n{}  team: a # ours\n{OPS}", node("nodes"));
    let setup = || {
        let world = World::new();
        let more = "- {rolearn: R/dev, username: dev, groups: [a]}\n- {rolearn: R/gone}\n";
        world.aws_auth("mapRoles", &format!("{kept}{more}")).eks_plan(&arns(&format!(
            "{}
- id: later
  needs: [auth]
  awsAuth:
    mapRoles: [{{rolearn: R/dev, username: dev, groups: [a, b, c]}}]
    mapUsers: [{{userarn: U/staff/ann, username: ann}}]
    mapAccounts: [012345678901]",
            step("mapRoles: [{rolearn: R/dev, username: dev, groups: [a, b]}], remove: [R/GONE]")
        )));
        world
    };
    let check = |world: &World| {
        let dev = "- rolearn: R/dev\n  username: dev\n  groups:\n    - a\n    - b\n    - c\n";
        assert_eq!(world.map_roles(), format!("{kept}{dev}"));
        assert_eq!(world.get(AWS_AUTH)["data"]["mapAccounts"], "- \"012345678901\"\n");
    };
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove();
}

#[test]
fn a_creation_keeps_the_promises_without_aws() {
    let setup = || {
        let world = World::new();
        world.aws().add(|call: &Call| -> Option<Reply> { panic!("AWS was called: {call}") });
        world.without_aws_auth().plan(&step(CI));
        world
    };
    let check = |world: &World| assert_eq!(world.mapped_roles(), ["ci"]);
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove();
}

#[test]
fn a_racing_writer_loses_nothing_to_the_step_or_its_undo() {
    for exists in [true, false] {
        let world = World::new();
        world.without_aws_auth().plan(&step(CI));
        let first = Vec::from_iter(exists.then(|| {
            eks_adds(&world, "a");
            "a"
        }));
        let race = |name: &'static str| {
            let eks = world.clone();
            world.proxy.once(
                |seen| seen.writes("/configmaps"),
                move || {
                    eks_adds(&eks, name);
                    Fate::Pass
                },
            );
        };
        race("b");
        world.apply().exits(0);
        assert_eq!(world.mapped_roles(), [&first[..], &["b", "ci"]].concat());
        race("c");
        world.rollback().exits(0);
        assert_eq!(world.mapped_roles(), [&first[..], &["b", "c"]].concat());
    }
}

#[test]
fn a_config_map_that_the_run_created_stays_for_what_others_added() {
    let world = World::new();
    world.without_aws_auth().plan(&step(CI));
    world.proxy.once(|seen| seen.writes("/configmaps"), || Fate::KillAfter);
    assert_eq!(world.apply().code, None);
    // Written anew and in another style, so that neither the text nor its owner is ours.
    let restyled = "- {groups: [deploy], username: 'ci:{{SessionName}}', rolearn: R/ci}\n";
    world.aws_auth("mapRoles", &(restyled.to_owned() + &node("nodes")));
    let uid = world.uid(AWS_AUTH);
    world.rollback().exits(0);
    assert_eq!((world.map_roles(), world.uid(AWS_AUTH)), (node("nodes"), uid));
}

#[test]
fn unordered_steps_conflict_only_over_one_arn() {
    let world = World::new();
    let each = "- {id: map, forEach: [a, b, c], awsAuth: {mapRoles: [{rolearn: 'R/{{ item }}'}]}}";
    world.without_aws_auth().plan(&arns(&format!("{each}\n{}", step("remove: [R/B]"))));
    world.preview().exits(1).says("plan.write-conflict").says("role/b]");
    world.plan(&arns(each)).apply().exits(0);
    let mut roles = world.mapped_roles();
    roles.sort();
    assert_eq!(roles, ["a", "b", "c"]);
    world.rollback().exits(0);
    assert_eq!(world.find(AWS_AUTH), None);
}

#[test]
fn an_entry_that_changes_after_the_preview_is_not_overwritten() {
    let world = with_roles(OPS, CI);
    let other = world.clone();
    world.proxy.once(
        |seen| seen.writes("/configmaps"),
        move || {
            other.aws_auth("mapRoles", &format!("{OPS}- rolearn: R/ci\n"));
            Fate::Pass
        },
    );
    world.apply().exits(1).says("not overwritten unseen");
    assert_eq!(world.map_roles(), format!("{OPS}- rolearn: R/ci\n"));
}

#[test]
fn a_repeated_arn_is_no_change_or_a_choice() {
    let roles = format!(
        "{OPS}- {{rolearn: R/dev, groups: [dead]}}\n- {{rolearn: R/Dev, groups: [a, b]}}\n"
    );
    let world = with_roles(&roles, "mapRoles: [{rolearn: R/DEV, groups: [b, a]}]");
    world.without_changes(|| world.apply().exits(0).says("awsauth.duplicate"));

    let narrower = "mapRoles: [{rolearn: R/dev, groups: [a]}]";
    world.eks_plan(&step(narrower));
    world.without_changes(|| world.apply().exits(1).says("awsauth.weakened").says("the group b"));
    world.eks_plan(&accepting("awsauth.weakened", narrower)).apply().exits(0);
    assert_eq!(world.mapped_roles(), ["ops", "dev", "dev"]);
    assert!(world.map_roles().ends_with("[dead]}\n- rolearn: R/dev\n  groups:\n    - a\n"));
    world.eks_plan(&step("remove: [R/dev]")).apply().exits(0);
    assert_eq!(world.map_roles(), OPS);
}

#[test]
fn nodes_the_caller_and_the_last_administrator_are_guarded() {
    let world = with_roles(&(node("nodes") + OPS), "remove: [R/nodes]");
    let blocks = |code: &str| {
        world.without_changes(|| world.apply().exits(1).says(&format!("blocker[awsauth.{code}]")))
    };
    blocks("node-role").says("node/");
    world.plan(&step("remove: [R/ops]"));
    blocks("caller-unknown");
    world.eks_plan(&accepting(
        "awsauth.weakened",
        "mapRoles: [{rolearn: R/OPS, username: ops, groups: [blue]}]",
    ));
    blocks("caller").says("blocker[awsauth.last-admin]");

    *world.aws().caller.lock().unwrap() = arns("U/creator");
    world.eks_plan(&step("remove: [R/ops]"));
    blocks("last-admin").never_says("awsauth.caller");
    world.eks_plan(&step(
        "remove: [R/ops], mapUsers: [{userarn: U/creator, groups: [system:masters]}]",
    ));
    world.apply().exits(0);
    assert_eq!(world.mapped_roles(), ["nodes"]);
}

#[test]
fn node_groups_that_cannot_be_listed_may_use_any_node_role() {
    let world = World::new();
    world.aws_auth("mapRoles", &(node("nodes") + OPS)).eks_plan(&step("remove: [R/nodes]"));
    world.aws().add(|call: &Call| match call.route("eks")[..] {
        [.., "node-groups"] => Some(call.refuse(403, "AccessDeniedException", "no")),
        _ => None,
    });
    world.preview().exits(1).says("blocker[awsauth.node-role]").says("eks:ListNodegroups");
}

#[test]
fn arns_are_written_in_the_form_that_matches() {
    let sso = "R/aws-reserved/sso.amazonaws.com/eu-west-1/AWSReservedSSO_Ops_01";
    let session = "arn:aws:sts::111122223333:assumed-role/ci/me";
    let fields = format!("mapRoles: [{{rolearn: {sso}}}, {{rolearn: '{session}'}}]");
    let world = with_roles("- rolearn: R/build/runner\n", &fields);
    world.send("POST", "configmaps", &json!({"metadata": {"name": "aws-auth"}}));
    let outcome =
        world.apply().exits(0).says("awsauth.arn-rewritten").says("awsauth.never-matches");
    outcome.says("awsauth.misplaced").says("configmap/NS/aws-auth");
    world.send("DELETE", "configmaps/aws-auth", &json!({}));
    assert_eq!(world.mapped_roles(), ["build/runner", "AWSReservedSSO_Ops_01", "ci"]);
}

#[test]
fn undo_leaves_what_others_changed_and_what_the_caller_came_in_by() {
    let world = World::new();
    world.aws_auth("mapRoles", &node("nodes"));
    world.eks_plan(&step(
        "mapRoles: [{rolearn: R/a}, {rolearn: R/b}, {rolearn: R/late, groups: [g]}]",
    ));
    world.apply().exits(0);
    world.aws_auth("mapRoles", &world.map_roles().replace("R/b\n", "R/b\n  username: theirs\n"));
    *world.aws().caller.lock().unwrap() = arns("R/late");
    world.rollback().exits(5).says("rollback.changed").says("rollback.in-use");
    assert_eq!(world.mapped_roles(), ["nodes", "b", "late"]);

    *world.aws().caller.lock().unwrap() = arns("R/ops");
    world.rollback().exits(5).never_says("rollback.in-use");
    assert_eq!(world.mapped_roles(), ["nodes", "b"]);
}

#[test]
fn undo_keeps_a_node_role_that_a_node_group_has_taken_up() {
    let world = World::new();
    let role = "mapRoles: [{rolearn: R/nodes, username: 'system:node:{{EC2PrivateDNSName}}', groups: [system:nodes]}]";
    world.without_aws_auth().eks_plan(&step(role)).apply().exits(0);
    world.aws().add(|call: &Call| match call.route("eks")[..] {
        [.., "node-groups"] => Some(Reply::json(&json!({"nodegroups": ["new"]}))),
        [.., "node-groups", name] => Some(Reply::json(
            &json!({"nodegroup": {"nodegroupName": name, "nodeRole": arns("R/eks/nodes")}}),
        )),
        _ => None,
    });
    world.rollback().exits(5).says("rollback.in-use").says("group new");
    assert_eq!(world.mapped_roles(), ["nodes"]);

    // The authenticator goes on reading `mapRoles` when another key is broken.
    world.aws_auth("mapUsers", "- [");
    world.rollback().exits(5).says("rollback.in-use");
    assert_eq!(world.mapped_roles(), ["nodes"]);
}

#[test]
fn another_kind_of_step_is_shown_and_undone_by_entry_too() {
    let world = World::new();
    let merge = json!({"data": {"mapRoles": format!("{OPS}- rolearn: R/ci\n")}});
    world.aws_auth("mapRoles", OPS).plan(&arns(&format!(
        "- {{id: a, patch: {{resource: cm, name: aws-auth, namespace: kube-system, merge: {merge}}}}}"
    )));
    world.apply().exits(0).says(&arns("+ data.mapRoles[rolearn=R/ci]"));
    eks_adds(&world, "nodes");
    world.rollback().exits(0);
    assert_eq!(world.mapped_roles(), ["ops", "nodes"]);
}

#[test]
fn undo_merges_into_a_config_map_made_anew_and_keeps_a_repair() {
    let world = World::new();
    let target = "resource: cm, name: aws-auth, namespace: kube-system";
    let accept = "accept: [awsauth.caller-unknown, awsauth.last-admin]";
    world.aws_auth("mapRoles", OPS).plan(&format!("- {{id: a, delete: {{{target}}}, {accept}}}"));
    world.apply().exits(0);
    eks_adds(&world, "nodes");
    world.rollback().exits(0);
    assert_eq!(world.mapped_roles(), ["nodes", "ops"]);

    world.aws_auth("mapUsers", "- [");
    world.plan(&format!("- {{id: a, patch: {{{target}, merge: {{data: {{mapUsers: '[]'}}}}}}}}"));
    world.apply().exits(0);
    world.without_changes(|| world.rollback().exits(5).says("did not parse"));
}
