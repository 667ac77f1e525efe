//! A managed group is replaced by a Spot group.

use super::*;
use crate::common::harness::Scenario;
use crate::common::nodes::pod_spec;
use crate::lab::aws::capacity::{Group, NO_SPOT, Template};

const BEFORE: [&str; 2] = ["eks-NS-general on-demand"; 2];
const AFTER: [&str; 2] = ["eks-NS-general-spot spot"; 2];
const DELETING: &str = "apply plan.yaml --yes --allow-irreversible spot";

fn plan<'a>(world: &'a World, step: &str, fields: &str) -> &'a World {
    world.eks_plan(&format!(
        "- {{id: spot, {step} spotConversion: {{nodegroup: NS-general, {fields}}}}}"
    ))
}

fn world() -> World {
    let world = empty_world();
    add_nodegroup(&world, "general", &json!({}));
    run_web(&world);
    plan(&world, "", TYPES);
    world
}

#[test]
fn keeps_every_promise() {
    let check = |world: &World| {
        assert_instances(world, &AFTER);
        let [old, new] = ["NS-general", "NS-general-spot"].map(|name| described(world, name));
        for field in ["nodeRole", "subnets", "labels", "taints", "amiType", "version", "diskSize"] {
            assert_eq!(new[field], old[field], "{field}");
        }
        assert_eq!(new["tags"]["cost-centre"], "42");
        assert_eq!(new["scalingConfig"], json!({"minSize": 1, "desiredSize": 2, "maxSize": 5}));
    };
    Scenario { setup: &world, check: &check, keeps_uids: true }.prove_in_a_storm_too();
}

#[test]
fn a_service_stays_within_its_budget_through_kills_throttling_and_rollback() {
    let world = world();
    cloud(&world).lock().faults.throttle_every = Some(17);
    let fewest = world.fewest_ready("web", || {
        kill_after(&world, "apply", calls("node-groups"));
        kill_after(&world, "apply", is_eviction);
        world.apply().exits(0).says("nodegroup/NS-general-spot runs on Spot");
        assert_instances(&world, &AFTER);
        kill_after(&world, "rollback", calls("update-config"));
        kill_after(&world, "rollback", is_eviction);
        world.rollback().exits(0);
    });
    assert_eq!(fewest, 3);
    assert_instances(&world, &BEFORE);
    assert_eq!(
        described(&world, "NS-general")["scalingConfig"],
        json!({"minSize": 1, "desiredSize": 2, "maxSize": 5})
    );
}

#[test]
fn a_creation_whose_reply_is_lost_is_still_undone() {
    let world = world();
    world.proxy.once(calls("node-groups"), || Fate::LoseReply);
    world.apply().exits(0);
    world.rollback().exits(0);
    assert_instances(&world, &BEFORE);
}

#[test]
fn a_node_that_joins_the_old_group_midway_is_drained_too() {
    let world = world();
    let owner = world.send("POST", "configmaps", &json!({"metadata": {"name": "owner"}}));
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"], "controller": true});
    world.at_first_eviction(move |world| {
        assert_eq!(described(world, "NS-general")["scalingConfig"]["maxSize"], 2, "not capped");
        // As if its launch had been under way when the group was capped.
        let cloud = cloud(world);
        group(world, "eks-NS-general", |it| it.desired = 3);
        cloud.lock().settle();
        // It never becomes ready, so no replacement is awaited.
        let spec = json!({
            "nodeName": "i-NS-05",
            "containers": [{"name": "app", "image": "broken"}],
            "tolerations": [{"key": "team", "operator": "Exists"}],
        });
        let metadata = json!({"name": "late", "ownerReferences": [owner]});
        world.send("POST", "pods", &json!({"metadata": metadata, "spec": spec}));
    });
    world.apply().exits(0).says("cordon node/i-NS-05").says("evict pod/NS/late");
    assert_instances(&world, &AFTER);
}

#[test]
fn without_ready_spot_nodes_the_old_group_is_untouched() {
    let world = world();
    cloud(&world).lock().faults.none_joins = true;
    kill_after(&world, "apply", calls("node-groups"));
    cloud(&world).lock().settle();
    plan(&world, "timeout: 1s,", TYPES).apply().exits(1).says("0 of 2 are; AWS reports it ACTIVE");
    world.rollback().exits(0);

    cloud(&world).lock().faults.spot_left = Some(0);
    plan(&world, "", TYPES)
        .apply()
        .exits(1)
        .says("spot.no-capacity")
        .says("AsgInstanceLaunchFailures");
    assert!(world.migrate("plan plan.yaml -o json").exits(1).stdout.contains(NO_SPOT));
    world.rollback().exits(0);
    assert_instances(&world, &BEFORE);
    assert!(world.audited_writes().iter().all(|write| write.contains("/leases")
        || write.ends_with("node-groups")
        || write.ends_with("-spot")));
}

#[test]
fn the_spot_nodes_stay_if_the_old_capacity_does_not_come_back() {
    let world = world();
    world.apply().exits(0);
    cloud(&world).lock().faults.none_joins = true;
    let placed = world.nodes_of("web");
    kill_after(&world, "rollback", |seen| {
        calls("update-config")(seen) && seen.body.contains(r#""maxSize":5"#)
    });
    cloud(&world).lock().settle();
    world.migrate("rollback plan.yaml --yes --timeout 1s").exits(5).says("0 of 2 are");
    assert_eq!((world.nodes_of("web"), world.cordoned()), (placed, Vec::new()));
    assert_eq!(described(&world, "NS-general-spot")["status"], "ACTIVE");
}

#[test]
fn a_bare_pod_on_a_spot_node_holds_the_rollback_up_until_it_is_gone() {
    let world = world();
    world.apply().exits(0);
    let spec = pod_spec(&json!({"nodeName": "i-NS-03"}));
    world.send("POST", "pods", &json!({"metadata": {"name": "bare"}, "spec": spec}));
    world.rollback().exits(5).says("pod/NS/bare");
    assert_eq!(world.cordoned(), [""; 0]);
    world.send("DELETE", "pods/bare", &Value::Null);
    world.rollback().exits(0);
    assert_instances(&world, &BEFORE);
}

#[test]
fn deleting_the_old_group_needs_consent_and_rollback_then_keeps_the_only_capacity() {
    let world = world();
    plan(&world, "", &format!("deleteOld: true, {TYPES}")).apply().exits(3).says("irreversible");
    assert_eq!(described(&world, "NS-general")["status"], "ACTIVE");
    world.migrate(DELETING).exits(0).says("`NS-general` is deleted");
    world.without_changes(|| world.apply().exits(0));
    world.without_changes(|| {
        world.rollback().exits(5).says("rollback.irreversible").says("rollback.in-use")
    });
    let keeping =
        "rollback plan.yaml --yes --keep nodegroup/NS-general --keep nodegroup/NS-general-spot";
    world.without_changes(|| world.migrate(keeping).exits(0).says("is complete"));
    assert_instances(&world, &AFTER);
}

#[test]
fn a_role_that_self_managed_nodes_may_share_is_guarded() {
    let world = empty_world();
    let none = json!({"minSize": 0, "desiredSize": 0, "maxSize": 1});
    add_nodegroup(&world, "general", &json!({"scalingConfig": none}));
    cloud(&world).lock().groups.insert("own".to_owned(), Group::on_demand(1));
    let successor = json!({"capacityType": "SPOT", "nodeRole": role("other"), "scalingConfig": none, "tags": {"eks-migrate/replaces": "NS-general"}});
    add_nodegroup(&world, "made-by-hand", &successor);
    plan(&world, "", &format!("newNodegroup: NS-made-by-hand, deleteOld: true, {TYPES}"));
    world.without_changes(|| world.migrate(DELETING).exits(1).says("spot.shared-role"));

    // Another managed group with the role keeps it mapped. It is on the list's last page.
    add_nodegroup(&world, "zulu", &json!({"scalingConfig": none}));
    world.preview().exits(0).never_says("spot.shared-role");

    let mapping =
        json!([{"rolearn": role("nodes"), "username": "node", "groups": ["system:nodes"]}]);
    let aws_auth =
        json!({"metadata": {"name": "aws-auth"}, "data": {"mapRoles": mapping.to_string()}});
    world.send("POST", "/api/v1/namespaces/kube-system/configmaps", &aws_auth);
    cloud(&world).lock().faults.always_unmaps = true;
    plan(&world, "accept: [nodes.already-replaced],", &format!("deleteOld: true, {TYPES}"));
    world.migrate(DELETING).exits(1).says("spot.role-unmapped");
}

#[test]
fn what_cannot_work_blocks_before_anything_is_created() {
    let world = world();
    let blocked = |fields: &str, code: &str| plan(&world, "", fields).apply().exits(1).says(code);
    blocked("instanceTypes: [m5.large, m7g.large]", "spot.architecture:m7g.large")
        .says("spot.few-types");
    blocked(&format!("launchTemplateVersion: 2, {TYPES}"), "spot.launch-template");
    add_nodegroup(&world, "theirs", &json!({"capacityType": "SPOT", "labels": {"world": "other"}}));
    blocked(&format!("newNodegroup: NS-theirs, {TYPES}"), "spot.name-taken");
    for (name, selector) in [
        ("by-group", json!({"eks.amazonaws.com/nodegroup": "NS-general"})),
        ("by-market", json!({"eks.amazonaws.com/capacityType": "ON_DEMAND"})),
    ] {
        let tolerant = json!([{"key": "team", "operator": "Exists"}]);
        world.run_service(name, 2, &json!({"nodeSelector": selector, "tolerations": tolerant}));
        blocked(TYPES, "drain.fits-nowhere")
            .says(&format!("deployment/NS/{name}"))
            .never_says("deployment/NS/web");
    }
    world.eks_plan(&format!("- {{id: spot, spotConversion: {{nodegroup: NS-thiers, {TYPES}}}}}"));
    world.apply().exits(1).says("did you mean `NS-theirs`");
    assert_eq!(aws_writes(&world), [""; 0]);
}

#[test]
fn a_launch_template_is_carried_over_without_what_it_excludes() {
    let world = empty_world();
    let image = Template { image: Some("ami-0a"), ..Template::default() };
    for (version, template) in [
        (3, Template { instance_type: Some("m5.large"), ..image.clone() }),
        (4, image),
        (5, Template { image: Some("ami-gone"), ..Template::default() }),
    ] {
        cloud(&world).lock().add_template("lt-1", version, template);
    }
    let template = json!({"id": "lt-1", "name": "nodes", "version": "3"});
    let custom = json!({"launchTemplate": template, "amiType": "CUSTOM", "instanceTypes": null, "tags": {"aws:cloudformation:stack-name": "x"}});
    add_nodegroup(&world, "general", &custom);
    plan(&world, "", TYPES).apply().exits(1).says("names the instance type");
    plan(&world, "", &format!("launchTemplateVersion: 5, {TYPES}"))
        .apply()
        .exits(1)
        .says("ami-gone");
    plan(&world, "", &format!("launchTemplateVersion: 4, {TYPES}")).apply().exits(0);
    let new = described(&world, "NS-general-spot");
    assert_eq!(new["launchTemplate"], json!({"id": "lt-1", "version": "4"}));
    assert!(new["amiType"] == "CUSTOM" && new["diskSize"].is_null());
}

#[test]
fn a_jobs_policy_names_the_two_groups_and_their_role() {
    let world = world();
    let allowed = |action| super::allowed(&world, "", action);
    let arn = |name| format!("arn:aws:eks:eu-west-1:111122223333:nodegroup/lab/{name}/*");
    assert_eq!(allowed("eks:UpdateNodegroupConfig"), [arn("NS-general"), arn("NS-general-spot")]);
    assert_eq!(allowed("eks:DeleteNodegroup"), [arn("NS-general-spot")]);
    assert_eq!(
        json!(allowed("iam:PassRole")),
        json!([described(&world, "NS-general")["nodeRole"]
            .as_str()
            .unwrap()
            .replace(&world.name, "NS")])
    );
}
