//! What a replacement refuses before it makes anything.

use super::*;
use crate::common::nodes::pod_spec;
use crate::common::outcome::{Outcome, each};
use crate::lab::aws::xml_values;

#[track_caller]
fn blocked(world: &World, fields: &str, code: &str) -> Outcome {
    let outcome =
        plan(world, "", fields).migrate("apply plan.yaml --yes -o json").exits(1).says(code);
    assert_eq!(aws_writes(world), [""; 0]);
    outcome
}

#[test]
fn mistaken_fields_are_refused_offline() {
    let world = World::without_nodes();
    for (fields, complaint) in [
        ("amiType: AL2023_x86_64_STANDRAD", "did you mean `AL2023_x86_64_STANDARD`"),
        ("amiType: CUSTOM", "launchTemplateVersion"),
        ("capacityType: spot", "write `ON_DEMAND` or `SPOT`"),
        ("version: v1.34.1", "not a Kubernetes version"),
        ("launchTemplateVersion: newest", "give its number"),
        ("releaseVersion: latest", "not the release of an image"),
        ("instanceTypes: []", "from 1 to 20"),
        ("newNodegroup: NS-general", "the new group cannot be"),
    ] {
        plan(&world, "", fields).migrate("validate plan.yaml").exits(1).says(complaint);
    }
}

#[test]
fn a_version_or_an_image_that_eks_would_refuse_blocks() {
    let world = made_by_eksctl();
    blocked(&world, "amiType: AL2023_x86_64_STANDARD", "nodes.version")
        .says("control plane's 1.34");
    blocked(&world, "version: 1.34", "nodes.version").says("set `amiType: AL2023_x86_64_STANDARD`");
    blocked(&world, &format!("{UPGRADE}, launchTemplateVersion: 7"), "spot.launch-template")
        .says("no version 7");
    blocked(&world, &format!("{UPGRADE}, instanceTypes: [m5.huge]"), "nodes.type-unavailable")
        .says("m5.huge");
    world.eks_plan(&format!("- {{id: spot, spotConversion: {{nodegroup: NS-general, {TYPES}}}}}"));
    world.apply().exits(1).says("nodes.version").says("nodegroupReplace");

    let tags: Value = (0..49)
        .map(|at| (format!("tag-{at}"), json!("x")))
        .collect::<serde_json::Map<_, _>>()
        .into();
    {
        let cloud = cloud(&world);
        let mut cloud = cloud.lock();
        let group = cloud.nodegroups.values_mut().next().unwrap();
        group.described["tags"] = tags;
        group.fails("DEGRADED", "IamNodeRoleNotFound", "The role is gone.");
    }
    blocked(&world, UPGRADE, "nodes.too-many-tags")
        .says("nodes.degraded")
        .says("The role is gone.");
}

#[test]
fn user_data_that_the_new_image_would_not_run_blocks_and_is_never_shown() {
    let world = world_with(&json!({}), script("TOKEN=hunter2-hunter2 /etc/eks/bootstrap.sh lab"));
    blocked(&world, UPGRADE, "nodes.user-data")
        .says("uses /etc/eks/bootstrap.sh")
        .never_says("hunter2");
    blocked(&world, "amiType: BOTTLEROCKET_x86_64, version: 1.34", "nodes.user-data").says("TOML");
    plan(&world, "accept: [nodes.user-data],", UPGRADE)
        .apply()
        .exits(1)
        .says("NodeCreationFailure");
    world.rollback().exits(0);
    assert_instances(&world, &BEFORE);
}

#[test]
fn a_template_is_read_from_ec2s_own_reply() {
    let world = made_by_eksctl();
    let data = [
        ("LaunchTemplateName", "theirs"),
        ("LaunchTemplateData.InstanceType", "m5.large"),
        ("LaunchTemplateData.UserData", "ZWNobw=="),
    ];
    let id =
        xml_values(&world.aws().moto("ec2", "CreateLaunchTemplate", &data), "launchTemplateId")
            .remove(0);
    cloud(&world).lock().nodegroups.values_mut().next().unwrap().described["launchTemplate"]["id"] =
        id.into();
    blocked(&world, UPGRADE, "names the instance type").says("is not the MIME multi-part archive");
}

#[test]
fn another_architecture_and_lost_metadata_need_accepting() {
    let world = world_with(&json!({"launchTemplate": null}), Template::default());
    let graviton = "amiType: AL2023_ARM_64_STANDARD, version: 1.34";
    blocked(&world, graviton, "spot.architecture:m5.large");
    let graviton = format!("{graviton}, instanceTypes: [m7g.large]");
    let pinned = json!({"nodeSelector": {"kubernetes.io/arch": "amd64"}, "tolerations": [{"operator": "Exists", "key": "team"}]});
    world.run_service("legacy", 2, &pinned);
    blocked(&world, &graviton, "nodes.architecture-changes")
        .says("nodes.metadata-hops")
        .says("wants kubernetes.io/arch=amd64");
    world.send("DELETE", "deployments/legacy", &Value::Null);
    plan(world.settle(), "accept: [nodes.architecture-changes, nodes.metadata-hops],", &graviton)
        .apply()
        .exits(0);
    assert_instances(&world, &AFTER);
}

#[test]
fn the_check_for_room_goes_by_the_real_size_of_the_new_type() {
    let world = world_with(&json!({"instanceTypes": ["m5.xlarge"]}), Template::default());
    let hungry =
        json!([{"name": "app", "image": "app", "resources": {"requests": {"memory": "10Gi"}}}]);
    world.run_service(
        "db",
        2,
        &json!({"containers": hungry, "tolerations": [{"operator": "Exists", "key": "team"}]}),
    );
    // These have the same number of cores, and half and twice the memory.
    blocked(&world, &format!("{UPGRADE}, instanceTypes: [c6i.xlarge]"), "drain.no-room")
        .says("memory");
    blocked(
        &world,
        &format!("{UPGRADE}, instanceTypes: [r6i.xlarge, c6i.xlarge]"),
        "drain.no-room",
    )
    .says("spot.mixed-sizes");
    plan(&world, "", &format!("{UPGRADE}, instanceTypes: [r6i.large]")).preview().exits(0);
}

#[test]
fn a_missing_iam_action_blocks_where_the_caller_may_simulate_and_is_said_to_be_unknown_elsewhere() {
    let world = made_by_eksctl();
    let mut policy = world.migrate("job plan.yaml -o json").exits(0).json()["iamPolicy"].take();
    let hold_to = |policy: &Value| {
        *world.aws().policy.lock().unwrap() =
            Some(world.expand(&policy.to_string()).parse().unwrap())
    };
    hold_to(&policy);
    world.preview().exits(0).says("permission.iam-unchecked");

    let statements = policy["Statement"].as_array_mut().unwrap();
    statements.push(json!({"Action": "iam:SimulatePrincipalPolicy", "Resource": "*"}));
    hold_to(&policy);
    world.preview().exits(0).never_says("permission.iam");

    let is_needed_late = |it: &Value| {
        each(&it["Action"]).any(|it| it == "eks:DeleteNodegroup" || it == "ec2:RunInstances")
    };
    policy["Statement"].as_array_mut().unwrap().retain(|it| !is_needed_late(it));
    hold_to(&policy);
    blocked(&world, UPGRADE, "permission.iam-missing")
        .says("eks:DeleteNodegroup")
        .says("ec2:RunInstances");
    // In an organization the simulator denies much that AWS allows, and says who is to blame.
    world.aws().add(|call: &crate::lab::aws::Call| {
        let action = call.field("ActionNames.member.1");
        let blamed = "<OrganizationsDecisionDetail><AllowedByOrganizations>false</AllowedByOrganizations></OrganizationsDecisionDetail>";
        let result = format!("<EvalActionName>{action}</EvalActionName><EvalDecision>implicitDeny</EvalDecision>{blamed}");
        (!action.is_empty()).then(|| call.result(&format!("<EvaluationResults><member>{result}</member></EvaluationResults>")))
    });
    plan(&world, "", UPGRADE).preview().exits(0).says("a service control policy hides");
    let outcome = plan(&world, "", UPGRADE).apply();
    outcome.exits(1).says("allow the IAM action ec2:RunInstances");
}

#[test]
fn a_daemon_set_or_an_idle_workload_that_selects_the_old_group_blocks() {
    let world = made_by_terraform();
    let template = |selector: Value, restart: &str| {
        let spec = json!({"nodeSelector": selector, "tolerations": [{"operator": "Exists"}], "restartPolicy": restart});
        json!({"metadata": {"labels": {"app": "agent"}}, "spec": pod_spec(&spec)})
    };
    let pinned = json!({"eks.amazonaws.com/nodegroup": "NS-general"});
    for (name, selector) in [("pinned", pinned.clone()), ("everywhere", json!({}))] {
        let spec = json!({"selector": {"matchLabels": {"app": "agent"}}, "template": template(selector, "Always")});
        world.send(
            "POST",
            "/apis/apps/v1/namespaces/NS/daemonsets",
            &json!({"metadata": {"name": name}, "spec": spec}),
        );
    }
    let spec = json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"template": template(pinned, "Never")}}});
    world.send(
        "POST",
        "/apis/batch/v1/namespaces/NS/cronjobs",
        &json!({"metadata": {"name": "nightly"}, "spec": spec}),
    );
    let outcome = world
        .settle()
        .apply()
        .exits(1)
        .says("nodes.left-behind:daemon-set")
        .says("daemonset/NS/pinned");
    outcome.says("nodes.left-behind:idle").says("cronjob/NS/nightly").never_says("everywhere");
    assert_eq!(aws_writes(&world), [""; 0]);
    world
        .migrate("scan --eks lab")
        .says("daemonset/NS/pinned: its nodeSelector")
        .never_says("everywhere: ");
}

#[test]
fn a_step_that_is_edited_after_its_run_says_what_it_cannot_do() {
    let world = made_by_terraform();
    world.apply().exits(0);
    plan(&world, "", "amiType: BOTTLEROCKET_x86_64, version: 1.34")
        .preview()
        .exits(0)
        .says("nodes.settings-differ");
    plan(&world, "", &format!("{UPGRADE}, capacityType: SPOT"))
        .preview()
        .exits(1)
        .says("roll back and apply");
    plan(&world, "", &format!("{UPGRADE}, newNodegroup: NS-third"));
    world.without_changes(|| world.apply().exits(1).says("nodes.already-replaced"));
}
