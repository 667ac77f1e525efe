//! An Auto Scaling group is converted where it is.

use super::*;
use crate::common::harness::Scenario;
use crate::lab::aws::capacity::{Group, Mix, NO_SPOT};

const BEFORE: [&str; 3] = ["workers on-demand"; 3];
const AFTER: [&str; 3] = ["workers on-demand", "workers spot", "workers spot"];

fn plan<'a>(world: &'a World, step: &str) -> &'a World {
    let fields = format!("autoScalingGroup: workers, onDemandBaseCapacity: 1, {TYPES}");
    world.eks_plan(&format!(
        "- {{id: spot, accept: [spot.no-termination-handler], {step} spotConversion: {{{fields}}}}}"
    ))
}

fn world() -> World {
    world_of(3)
}

fn world_of(instances: usize) -> World {
    let world = empty_world();
    let cloud = cloud(&world);
    cloud.lock().groups.insert("workers".to_owned(), Group::on_demand(instances));
    cloud.lock().settle();
    run_web(&world);
    plan(&world, "");
    world
}

#[test]
fn keeps_every_promise() {
    let check = |world: &World| {
        assert_instances(world, &AFTER[..2]);
        let (mix, rebalances) =
            group(world, "workers", |it| (it.mix.clone().unwrap(), it.rebalances));
        assert_eq!((&*mix.spot_allocation, rebalances), ("price-capacity-optimized", true));
    };
    Scenario { setup: &|| world_of(2), check: &check, keeps_uids: true }.prove();
}

#[test]
fn a_service_stays_within_its_budget_through_kills_throttling_and_rollback() {
    let world = world();
    cloud(&world).lock().faults.throttle_every = Some(17);
    world.preview().exits(0).says("spot.aws-replaces");
    let fewest = world.fewest_ready("web", || {
        // However long nobody resumes, AWS finds no instance that it may replace.
        kill_after(&world, "apply", calls("UpdateAutoScalingGroup"));
        cloud(&world).lock().settle();
        world.apply().exits(0);
        assert_instances(&world, &AFTER);
        kill_after(&world, "rollback", calls("UpdateAutoScalingGroup"));
        cloud(&world).lock().settle();
        world.rollback().exits(0);
    });
    assert_eq!(fewest, 3);
    assert_instances(&world, &BEFORE);
}

#[test]
fn without_spot_capacity_it_stops_after_one_instance_with_the_reason() {
    let world = world();
    cloud(&world).lock().faults.spot_left = Some(0);
    kill_after(&world, "apply", calls("TerminateInstanceInAutoScalingGroup"));
    cloud(&world).lock().settle();
    let outcome = plan(&world, "timeout: 1s,").migrate("apply plan.yaml --yes -o json");
    outcome.exits(1).says(NO_SPOT).says("1 instance to replace");
    assert_instances(&world, &["workers on-demand protected"; 2]);
    world.rollback().exits(0);
    assert_instances(&world, &BEFORE);
}

#[test]
fn a_pod_that_only_its_own_node_suits_blocks_before_the_policy_is_set() {
    let world = world();
    world.run_service("db", 2, &json!({"nodeSelector": {"instance": "i-NS-02"}}));
    world.without_changes(|| {
        world.apply().exits(1).says("drain.fits-nowhere").says("deployment/NS/db")
    });
}

#[test]
fn a_running_refresh_and_a_group_of_strangers_block() {
    let world = world();
    group(&world, "workers", |it| it.refreshes = vec!["Successful", "Cancelled", "Baking"]);
    world.without_changes(|| world.apply().exits(1).says("refresh-2"));

    cloud(&world).lock().faults.none_joins = true;
    group(&world, "workers", |it| (it.refreshes, it.desired) = (Vec::new(), 4));
    cloud(&world).lock().settle();
    world.without_changes(|| world.apply().exits(1).says("spot.not-a-node:instance/i-NS-04"));
}

#[test]
fn a_managed_group_needs_accepting_and_gets_its_policy_again_after_eks_reverts_it() {
    let world = empty_world();
    add_nodegroup(&world, "general", &json!({}));
    run_web(&world);
    let plan = |step: &str, subject: &str| {
        world.eks_plan(&format!("- {{id: spot, {step} spotConversion: {{{subject}, {TYPES}}}}}"))
    };
    let managed = "nodegroup: NS-general, strategy: inPlace";
    for subject in [managed, "autoScalingGroup: eks-NS-general-0a1b"] {
        world.without_changes(|| plan("", subject).apply().exits(1).says("spot.managed-group"));
    }
    plan("accept: [spot.managed-group],", managed).apply().exits(0);
    assert_instances(&world, &["eks-NS-general spot"; 2]);

    // EKS puts another group behind it, on a new template version and without the policy.
    {
        let cloud = cloud(&world);
        let mut cloud = cloud.lock();
        let old = cloud.groups.remove(&world.expand("eks-NS-general-0a1b")).unwrap();
        cloud.groups.insert("eks-new".to_owned(), Group { mix: None, template_version: 2, ..old });
        let described = &mut cloud.nodegroups.values_mut().next().unwrap().described;
        described["resources"]["autoScalingGroups"][0]["name"] = "eks-new".into();
        cloud.settle();
        cloud.undrained.clear();
    }
    world.settle().migrate("plan plan.yaml --detailed-exitcode").exits(2);
    world.apply().exits(0);
    assert_instances(&world, &["eks-new spot"; 2]);
    assert_eq!(group(&world, "eks-new", |it| it.template_version), 2);
}

#[test]
fn a_jobs_policy_names_the_group_and_the_role_that_it_is_told() {
    let (world, role) = (world(), "arn:aws:iam::111122223333:role/workers");
    world.migrate("job plan.yaml").exits(1).says("`--node-role ARN`");
    world.migrate("job plan.yaml --node-role arn:aws:iam::1:role/*").exits(1).says("of one role");
    let allowed = |action| super::allowed(&world, &format!("--node-role {role}"), action);
    assert_eq!(allowed("iam:PassRole"), [role]);
    let [group] = allowed("autoscaling:UpdateAutoScalingGroup").try_into().unwrap();
    assert!(
        group.contains(":111122223333:autoScalingGroup:*:") && group.ends_with("workers"),
        "{group}"
    );
}

#[test]
fn no_second_node_is_ended_once_the_autoscaler_has_given_up_on_the_first_ones_successor() {
    let world = world();
    {
        let cloud = cloud(&world);
        let faults = &mut cloud.lock().faults;
        (faults.has_autoscaler, faults.spot_left) = (true, Some(0));
    }
    let fewest = world.fewest_ready("web", || {
        world.migrate("apply plan.yaml --yes -o json").exits(1).says("nodes.shrunk").says(NO_SPOT);
        assert_instances(&world, &["workers on-demand protected"; 2]);
        world.rollback().exits(0);
    });
    assert_eq!(fewest, 3);
    assert_instances(&world, &BEFORE[..2]);
}

#[test]
fn newcomers_outlast_the_evening_out_of_zones_and_a_lone_pod_surges_each_time_it_moves() {
    let world = world_of(4);
    cloud(&world).lock().faults.spot_only_in = Some('a');
    world.run_service("alone", 1, &json!({}));
    let fields = format!("autoScalingGroup: workers, surge: true, {TYPES}");
    world.eks_plan(&format!(
        "- {{id: spot, accept: [spot.no-termination-handler], spotConversion: {{{fields}}}}}"
    ));
    assert_eq!(world.fewest_ready("alone", || drop(world.apply().exits(0))), 1);
    assert_instances(&world, &["workers spot"; 4]);
    assert_eq!(cloud(&world).lock().launches, 8, "a newcomer was ended");
    assert_eq!(world.get("deployments/alone")["spec"]["replicas"], 1);
}

#[test]
fn settings_that_would_defeat_it_block() {
    let world = world();
    let blocked = |change: &dyn Fn(&mut Group), words: &str| {
        let before = group(&world, "workers", |it| it.clone());
        group(&world, "workers", change);
        world.migrate("apply plan.yaml --yes -o json").exits(1).says(words);
        group(&world, "workers", |it| *it = before);
        assert_eq!(aws_writes(&world), [""; 0]);
    };
    let on_demand = Mix { percentage: 100, ..Mix::default() };
    blocked(
        &|it| it.extras.suspended = vec!["AlarmNotification", "Launch"],
        "has Launch suspended",
    );
    blocked(&|it| it.extras.has_warm_pool = true, "spot.warm-pool");
    blocked(
        &|it| it.mix = Some(Mix { max_price: Some("0.01"), ..on_demand.clone() }),
        "spot.max-price",
    );
    blocked(
        &|it| it.mix = Some(Mix { has_segments: true, ..on_demand.clone() }),
        "distribution segments",
    );

    world.eks_plan(&format!(
        "- {{id: spot, spotConversion: {{autoScalingGroup: workers, {TYPES}}}}}"
    ));
    blocked(&|_| (), "spot.no-termination-handler");
    let handler = json!([{"name": "app", "image": "aws-ec2/aws-node-termination-handler:v1"}]);
    world.run_service("handler", 2, &json!({"containers": handler})).preview().exits(0);
}
