//! Pods that must not be evicted yet, or that something else evicts.

use super::*;
use crate::lab::webhook;

const JOBS: &str = "/apis/batch/v1/namespaces/NS/jobs";

/// A running Job with no retry on the node `a`, and pods of `web` on both old nodes.
fn world_with_job() -> (World, String) {
    let world = world();
    let running = json!({"nodeName": "NS-a", "restartPolicy": "Never", "containers": [{"name": "app", "image": "busy-app"}]});
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod_spec(&running)}});
    world.send("POST", JOBS, &json!({"metadata": {"name": "report"}, "spec": spec}));
    let pod = eventually(|| {
        let pod = world.get("pods?labelSelector=job-name%3Dreport")["items"][0].clone();
        let name = pod["metadata"]["name"].as_str().filter(|_| pod["status"]["phase"] == "Running");
        name.map(str::to_owned).ok_or(pod.to_string())
    });
    (world, pod)
}

#[test]
fn a_running_job_is_waited_for_while_the_other_pods_move() {
    let (world, pod) = world_with_job();
    world.preview().exits(0).says("drain.running-job").says("would fail for good");
    world.plan(&PLAN.replace("drain:", "timeout: 2s, drain:"));
    eventually(|| {
        let said = world.migrate("apply plan.yaml --yes -o json").exits(1).text();
        let is_last = said.contains("to finish: its Job is running (1 node and 1 pod left)");
        is_last.then_some(()).ok_or(said)
    });
    world.send("PATCH", &format!("pods/{pod}/status"), &json!({"status": {"phase": "Succeeded"}}));
    world.plan(PLAN).apply().exits(0);
    assert_eq!(evictions(&world), 3);
}

#[test]
fn a_job_is_evicted_only_once_that_and_its_failure_are_accepted() {
    let (world, pod) = world_with_job();
    let plan = |accept: &str| {
        world.plan(&format!("- {{id: empty, accept: [{accept}], drain: {{nodes: [NS-a]}}}}"))
    };
    world.without_changes(|| {
        plan("drain.running-job").apply().exits(1).says("drain.bare-pod:last-try")
    });
    // The Job's template names its node.
    plan("drain.running-job, 'drain.bare-pod:last-try', drain.fits-nowhere")
        .apply()
        .exits(0)
        .says(&format!("evict pod/NS/{pod}"));
}

#[test]
fn an_operator_that_refuses_evictions_and_moves_the_pods_itself_is_told_and_awaited() {
    for code in [429, 500] {
        let world = world();
        let configuration = webhook::moving_pods(&world.cluster.admin, &world.name, code);
        world.send(
            "POST",
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
            &configuration,
        );
        eventually(|| {
            let pod = world.get("pods")["items"][0]["metadata"]["name"].take();
            let url = world.url(&format!("pods/{}/eviction?dryRun=All", pod.as_str().unwrap()));
            let eviction =
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
            let (status, reply) = world.cluster.admin.send("POST", &url, &eviction);
            (status == code).then_some(()).ok_or(reply.to_string())
        });
        world.preview().exits(0);
        assert_eq!(world.fewest_ready("web", || drop(world.apply().exits(0))), 2);
        assert_eq!((world.nodes_of("web"), evictions(&world)), (vec!["NS-spare".to_owned(); 3], 3));
    }
}

#[test]
fn a_pod_that_is_not_ready_leaves_if_its_budget_always_allows_that() {
    let world = World::without_nodes();
    world.add_node("a", &old());
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod_spec(&json!({}))});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    world.send("POST", "deployments", &json!({"metadata": {"name": "web"}, "spec": spec}));
    world.settle().add_budget("web", "web", 1).add_node("spare", &json!({})).plan(PLAN);
    let pod = world.get("pods")["items"][0]["metadata"]["name"].take();
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    world.send("PATCH", &format!("pods/{}/status", pod.as_str().unwrap()), &unready);
    eventually(|| {
        let budget = world.get(&format!("{BUDGETS}/web"));
        (budget["status"]["currentHealthy"] == 0).then_some(()).ok_or(budget.to_string())
    });
    world.preview().exits(1).says("drain.budget-never");
    world.edit(
        &format!("{BUDGETS}/web"),
        &json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}),
    );
    world.apply().exits(0).never_says("drain.budget");
    assert_eq!(world.settle().nodes_of("web"), ["NS-spare"]);
}

#[test]
fn a_replacement_counts_only_after_its_min_ready_seconds() {
    let world = world();
    world.edit("deployments/web", &json!({"spec": {"minReadySeconds": 500}}));
    for pod in each(&world.get("pods")["items"]) {
        let long_ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
        let path = format!("pods/{}/status", pod["metadata"]["name"].as_str().unwrap());
        world.send("PATCH", &path, &json!({"status": {"conditions": long_ready}}));
    }
    world.proxy.once(is_eviction, || Fate::KillAfter);
    assert_eq!(world.apply().code, None);
    eventually(|| {
        let status = world.get("deployments/web")["status"].take();
        let is_young = status["readyReplicas"] == 3 && status["availableReplicas"] == 2;
        is_young.then_some(()).ok_or(status.to_string())
    });
    world.plan("- {id: empty, timeout: 1s, drain: {selector: 'world=NS,pool=old'}}");
    world.apply().exits(1).says("2 of 3 are ready").says("minReadySeconds");
    assert_eq!(evictions(&world), 1);
}

#[test]
fn a_pod_in_a_terminating_namespace_is_left_to_that() {
    let world = world();
    let refusal = r#"{"kind":"Status","message":"pods \"web\" is forbidden: unable to create new content in namespace x because it is being terminated"}"#;
    let refusals = AtomicUsize::new(0);
    world.proxy.rule(move |seen| {
        let is_refused =
            seen.url.contains("/eviction") && refusals.fetch_add(1, Ordering::SeqCst) < 4;
        if is_refused { Fate::Reply(403, refusal) } else { Fate::Pass }
    });
    world.migrate("apply plan.yaml --yes -o json").exits(0).says("being terminated");
}

#[test]
fn the_scheduler_agrees_that_a_cordoned_node_counts_in_a_topology_spread() {
    for (policy, fits) in [("Ignore", false), ("Honor", true)] {
        let world = World::without_nodes();
        let spread = json!({
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": policy,
            "labelSelector": {"matchLabels": {"app": "web"}},
        });
        world.add_node("a", &old()).add_node("spare", &json!({}));
        world.run_service("web", 2, &json!({"topologySpreadConstraints": [spread]})).plan(PLAN);
        // The controller that would mirror the cordon in a taint does not run here.
        let taint = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
        world.edit(
            "/api/v1/nodes/NS-a",
            &json!({"spec": {"unschedulable": true, "taints": [taint]}}),
        );
        if fits {
            world.apply().exits(0);
            continue;
        }
        world.preview().exits(1).says("its topology spread");
        world.plan("- {id: empty, accept: [drain.fits-nowhere], drain: {nodes: [NS-a]}}");
        world.proxy.once(is_eviction, || Fate::KillAfter);
        assert_eq!(world.apply().code, None);
        eventually(|| {
            let pods = world.get("pods").to_string();
            pods.contains("didn't match pod topology spread").then_some(()).ok_or(pods)
        });
    }
}

#[test]
fn a_pod_that_fails_meanwhile_is_replaced_and_not_waited_for() {
    let world = world();
    world.at_first_eviction(|world| {
        let pods = world.get("pods");
        let last = each(&pods["items"]).max_by_key(|pod| {
            [&pod["spec"]["nodeName"], &pod["metadata"]["name"]].map(Value::to_string)
        });
        let path = format!("pods/{}/status", last.unwrap()["metadata"]["name"].as_str().unwrap());
        world.send(
            "PATCH",
            &path,
            &json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        );
    });
    world
        .plan("- {id: empty, timeout: 2m, drain: {selector: 'world=NS,pool=old'}}")
        .apply()
        .exits(0);
    assert_eq!(world.settle().nodes_of("web"), ["NS-spare"; 3]);
}

#[test]
fn a_pod_whose_secret_has_gone_is_not_evicted_until_that_is_back() {
    let world = world();
    let from =
        json!([{"secretRef": {"name": "db"}}, {"secretRef": {"name": "extra", "optional": true}}]);
    let containers = json!([{"name": "app", "image": "app", "envFrom": from}]);
    world.run_service("api", 6, &json!({"containers": containers}));
    world.without_changes(|| {
        world.apply().exits(1).says("drain.config-missing").says("secret/NS/db")
    });
    world.send("POST", "secrets", &json!({"metadata": {"name": "db"}}));
    world.apply().exits(0);
}
