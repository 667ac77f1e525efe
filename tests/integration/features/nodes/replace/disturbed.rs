//! Replacements while AWS, an autoscaler and other people do what they do.

use super::*;
use crate::common::proxy::{Fate, Seen};
use crate::lab::aws::capacity::NO_SPOT;

const TARGETS: &str = "arn:aws:elasticloadbalancing:eu-west-1:111122223333:targetgroup/site/0a1b";
const DELETING: &str = "apply plan.yaml --yes --allow-irreversible swap";

fn is_resize(seen: &Seen) -> bool {
    calls("update-config")(seen)
}

#[test]
fn no_node_ends_undrained_and_no_budget_is_broken_with_an_autoscaler_at_work() {
    let world = made_by_eksctl();
    cloud(&world).lock().faults.has_autoscaler = true;
    let other = world.clone();
    // It grows the group between the step's look at it and the cap, and EKS does not know yet.
    world.proxy.once(is_resize, move || {
        group(&other, "eks-NS-general", |it| it.desired = 4);
        Fate::Pass
    });
    let fewest = world.fewest_ready("web", || {
        world.apply().exits(0);
        assert_instances(&world, &AFTER);
        kill_after(&world, "rollback", is_eviction);
        world.rollback().exits(0);
    });
    assert_eq!(fewest, 3);
    assert_instances(&world, &BEFORE);
}

#[test]
fn sizes_come_from_auto_scaling_and_only_what_changes_is_sent() {
    let world = made_by_eksctl();
    group(&world, "eks-NS-general", |it| it.desired = 3);
    cloud(&world).lock().settle();
    cloud(&world).lock().nodegroups.values_mut().next().unwrap().described["scalingConfig"]["desiredSize"] =
        2.into();
    cloud(&world).lock().faults.never_syncs = true;
    world.apply().exits(0);
    assert_instances(&world, &["eks-NS-general-new on-demand"; 3]);
    let (cap, _) = cloud(&world).lock().nodegroups[&world.expand("NS-general")].updates[0].clone();
    assert_eq!(cap["scalingConfig"], json!({"maxSize": 3}));
    world.rollback().exits(0);
    assert_instances(&world, &["eks-NS-general on-demand"; 3]);
}

#[test]
fn a_group_that_the_autoscaler_has_shrunk_for_want_of_spot_takes_no_pods() {
    let world = made_by_eksctl();
    let placed = world.nodes_of("web");
    {
        let cloud = cloud(&world);
        let faults = &mut cloud.lock().faults;
        (faults.has_autoscaler, faults.spot_left) = (true, Some(1));
    }
    plan(&world, "", &format!("{UPGRADE}, capacityType: SPOT, {TYPES}"));
    world.migrate("apply plan.yaml --yes -o json").exits(1).says("nodes.shrunk").says(NO_SPOT);
    assert_eq!((world.nodes_of("web"), world.cordoned()), (placed, Vec::new()));
    world.rollback().exits(0);
    assert_instances(&world, &BEFORE);
}

#[test]
fn no_pod_moves_until_the_new_group_has_what_the_old_one_was_given() {
    let world = made_by_terraform();
    let extras = group(&world, "eks-NS-general", |it| {
        it.extras.target_groups.push(TARGETS.to_owned());
        it.extras.tags.insert(
            "k8s.io/cluster-autoscaler/node-template/label/team".into(),
            "it's ours".into(),
        );
        it.extras.hooks.push("flush-logs");
        it.extras.schedules.push("at-night");
        it.extras.clone()
    });
    let preview = world.migrate("plan plan.yaml -o json").exits(0).says("evict").says(TARGETS);
    preview
        .says("hook/flush-logs")
        .says("schedule/at-night")
        .says("node-template")
        .never_says("LC-Hook")
        .never_says("tag/eks:");
    let paused = world.migrate("apply plan.yaml --yes -o json").exits(3);
    paused.says(&format!("attach-traffic-sources --auto-scaling-group-name eks-NS-general-new-0a1b --traffic-sources Identifier='{TARGETS}'"));
    assert_eq!(world.cordoned(), [""; 0]);

    group(&world, "eks-NS-general-new", |it| {
        (it.extras, it.extras.schedules) = (extras, Vec::new())
    });
    world.apply().exits(3).says("at-night");
    cloud(&world).lock().faults.unhealthy_group = Some(world.expand("eks-NS-general-new-0a1b"));
    let other = world.clone();
    let looks = std::sync::atomic::AtomicUsize::new(0);
    world.proxy.rule(move |seen| {
        let is_look = seen.body.contains("DescribeTrafficSources") && other.cordoned().len() == 2;
        if is_look && looks.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 6 {
            cloud(&other).lock().faults.unhealthy_group = None;
        }
        Fate::Pass
    });
    plan(&world, "accept: ['nodes.attachment:schedule'],", UPGRADE);
    world
        .migrate("apply plan.yaml --yes -o json")
        .exits(0)
        .says("to pass its load balancer's health check");
    assert_instances(&world, &AFTER);

    // Terraform has since moved the attachment to the new group.
    group(&world, "eks-NS-general", |it| it.extras.target_groups.clear());
    world.rollback().exits(5).says(TARGETS).says("would be left with no instance");
    assert_eq!(world.cordoned(), [""; 0]);
    group(&world, "eks-NS-general", |it| it.extras.target_groups.push(TARGETS.to_owned()));
    world.rollback().exits(0);
    assert_instances(&world, &BEFORE);
    assert!(cloud(&world).lock().emptied.is_empty());
}

#[test]
fn nodes_that_someone_has_cordoned_already_do_not_hide_a_target_group() {
    let world = made_by_eksctl();
    group(&world, "eks-NS-general", |it| it.extras.target_groups.push(TARGETS.to_owned()));
    for node in ["i-NS-01", "i-NS-02"] {
        world.edit(&format!("/api/v1/nodes/{node}"), &json!({"spec": {"unschedulable": true}}));
    }
    let placed = world.nodes_of("web");
    world.apply().exits(3).says(TARGETS);
    assert_eq!(world.nodes_of("web"), placed);
}

#[test]
fn nodes_belong_to_the_group_of_their_instance_whatever_their_label() {
    let labelling = script(
        "/etc/eks/bootstrap.sh lab --kubelet-extra-args '--node-labels=eks.amazonaws.com/nodegroup=NAME'",
    );
    let world = empty_world();
    let user_data = labelling.user_data.replace("NAME", &world.expand("NS-general"));
    cloud(&world).lock().add_template(
        "lt-0a",
        1,
        Template { image: Some("ami-0a"), user_data, ..labelling },
    );
    add_nodegroup(
        &world,
        "general",
        &json!({"amiType": null, "diskSize": null, "launchTemplate": {"id": "lt-0a", "version": "1"}}),
    );
    run_web(&world);
    world.without_changes(|| plan(&world, "", "").apply().exits(1).says("nodes.user-data"));
    let fewest = world.fewest_ready("web", || {
        plan(&world, "accept: [nodes.user-data],", "").apply().exits(0);
        assert_instances(&world, &AFTER);
        world.rollback().exits(0);
    });
    assert_eq!(fewest, 3);
    assert_instances(&world, &BEFORE);
}

#[test]
fn a_failed_update_or_deletion_gives_awss_reason_and_the_same_command_tries_again() {
    let world = made_by_eksctl();
    cloud(&world).lock().faults.update_failure = Some("Throttled.");
    plan(&world, "", &format!("{UPGRADE}, deleteOld: true"));
    world.migrate(DELETING).exits(1).says("has failed").says("Throttled.");
    assert_eq!(world.cordoned(), [""; 0]);

    cloud(&world).lock().faults.update_failure = None;
    cloud(&world).lock().faults.delete_failure = Some("DependencyViolation");
    world.migrate(DELETING).exits(1).says("nodes.delete-failed").says("DependencyViolation");
    cloud(&world).lock().faults.delete_failure = None;
    world.migrate(DELETING).exits(0);
    assert_eq!(cloud(&world).lock().nodegroups.len(), 1);
    assert_instances(&world, &AFTER);
}

#[test]
fn a_rollback_says_why_the_new_group_could_not_be_deleted() {
    let world = made_by_eksctl();
    kill_after(&world, "apply", calls("node-groups"));
    cloud(&world).lock().settle();
    plan(&world, "", "amiType: BOTTLEROCKET_x86_64, version: 1.34")
        .apply()
        .exits(1)
        .says("nodes.settings-differ");
    cloud(&world).lock().faults.delete_failure = Some("DependencyViolation");
    world.rollback().exits(5).says("DependencyViolation");
    cloud(&world).lock().faults.delete_failure = None;
    world.rollback().exits(0);
    assert_instances(&world, &BEFORE);
}

#[test]
fn a_group_that_no_read_shows_just_after_a_kill_is_still_rolled_back() {
    let world = made_by_terraform();
    kill_after(&world, "apply", calls("node-groups"));
    world.rollback().exits(0);
    assert_instances(&world, &BEFORE);
}
