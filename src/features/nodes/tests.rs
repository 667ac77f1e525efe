//! The checks of a drain, one cause at a time.

use serde_json::{Value, json};

use crate::engine::testing::Harness;
use crate::features::REGISTRY;

const DRAIN: &str = "- {id: empty, drain: {nodes: [old]}}";

/// The pods of `web` run on the node `old`, and the node `spare` is empty.
fn cluster(replicas: usize, pod: &Value) -> Harness {
    let node = |name: &str| {
        let status = json!({"allocatable": {"cpu": "4", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
        json!({"kind": "Node", "metadata": {"name": name, "labels": {"host": name}}, "spec": {}, "status": status})
    };
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}});
    let mut objects = vec![
        node("old"),
        node("spare"),
        json!({"kind": "StatefulSet", "metadata": {"name": "web"}, "spec": spec}),
    ];
    for number in 0..replicas {
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "web", "controller": true});
        let mut object = json!({
            "kind": "Pod",
            "metadata": {"name": format!("web-{number}"), "labels": {"app": "web"}, "ownerReferences": [owner]},
            "spec": {"nodeName": "old", "restartPolicy": "Always", "containers": [{"name": "app"}]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        json_patch::merge(&mut object, pod);
        objects.push(object);
    }
    Harness::new(REGISTRY, &json!(objects).to_string())
}

fn mounting(host_path: Value, is_read_only: bool) -> Value {
    let mount = json!({"name": "host", "mountPath": "/host", "readOnly": is_read_only});
    json!({"volumes": [{"name": "host", "hostPath": host_path}], "containers": [{"name": "app", "volumeMounts": [mount]}]})
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

#[tokio::test]
async fn volumes_that_hold_nothing_of_value_give_no_finding() {
    let mut declared = annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true");
    declared["spec"] = json!({"volumes": [{"name": "scratch", "emptyDir": {}}]});
    let read_only = mounting(json!({"path": "/etc/ssl"}), true);
    let socket = mounting(json!({"path": "/run/agent.sock", "type": "Socket"}), false);
    for pod in [declared, json!({"spec": read_only}), json!({"spec": socket})] {
        assert_eq!(cluster(2, &pod).findings(DRAIN).await.0, "", "{pod}");
    }
}

#[tokio::test]
async fn one_line_accepts_one_kind_of_volume_and_no_other() {
    let mut spec = mounting(json!({"path": "/data"}), false);
    spec["volumes"].as_array_mut().unwrap().push(json!({"name": "scratch", "emptyDir": {}}));
    let plan = "- {id: empty, accept: ['drain.local-data:empty-dir'], drain: {nodes: [old]}}";
    let found = cluster(2, &json!({"spec": spec})).findings(plan).await;
    let blockers: Vec<_> = found.0.lines().filter(|line| line.starts_with("blocker")).collect();
    assert!(matches!(blockers[..], [line] if line.contains("hostPath")), "{}", found.0);
}

#[tokio::test]
async fn pods_that_can_move_give_no_finding() {
    let cluster = cluster(2, &json!({}));
    assert_eq!(cluster.findings(DRAIN).await.0, "");
    assert_eq!(cluster.preview(DRAIN).await.summary.evictions, 2);
}

#[tokio::test]
async fn each_way_to_lose_a_pod_or_its_work_blocks() {
    let spec = |spec: Value| json!({"spec": spec});
    let apart = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "host"});
    for (replicas, pod, expected) in [
        (1, json!({}), "single-replica] statefulset/app/web"),
        (1, json!({"metadata": {"ownerReferences": null}}), "bare-pod] pod/app/web-0"),
        (2, spec(json!({"volumes": [{"name": "scratch", "emptyDir": {}}]})), "local-data]"),
        (2, spec(json!({"volumes": [{"name": "scratch", "ephemeral": {}}]})), "local-data]"),
        (2, spec(mounting(json!({"path": "/data"}), false)), "local-data]"),
        (2, annotated("karpenter.sh/do-not-disrupt", "true"), "do-not-disrupt]"),
        (
            2,
            annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
            "do-not-disrupt]",
        ),
        (2, spec(json!({"restartPolicy": "Never"})), "bare-pod] statefulset/app/web"),
        (
            2,
            spec(
                json!({"containers": [{"name": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}]}),
            ),
            "fits-nowhere]",
        ),
        (2, spec(json!({"tolerations": [{"operator": "Exists"}]})), "tolerates-cordon]"),
        (2, spec(json!({"nodeSelector": {"host": "old"}})), "fits-nowhere]"),
        (
            2,
            spec(
                json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}),
            ),
            "fits-nowhere]",
        ),
        (
            2,
            spec(json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "3"}}}]})),
            "no-room]",
        ),
    ] {
        let found = cluster(replicas, &pod)
            .findings(DRAIN)
            .await
            .says(&format!("blocker[drain.{expected}"));
        assert_eq!(found.0.lines().count(), 1, "{}", found.0);
    }
}

#[tokio::test]
async fn each_budget_that_would_hold_the_drain_up_is_named() {
    let budget = |name: &str, least: u8, status: &str| {
        format!(
            "- {{kind: PodDisruptionBudget, metadata: {{name: {name}, generation: 1}}, spec: {{minAvailable: {least}, selector: {{}}}}, status: {{{status}}}}}\n"
        )
    };
    for (budgets, expected) in [
        (
            budget("strict", 2, ""),
            "blocker[drain.budget-never] poddisruptionbudget/app/strict: minAvailable is 2 of 2",
        ),
        (
            budget("a", 1, "") + &budget("b", 1, ""),
            "blocker[drain.budget-overlap] statefulset/app/web",
        ),
        (
            budget("a", 1, "observedGeneration: 1, expectedPods: 2"),
            "warning[drain.budget-exhausted]",
        ),
    ] {
        let cluster = cluster(2, &json!({}));
        cluster.cluster.put(&budgets);
        cluster.findings(DRAIN).await.says(expected);
    }
}

#[tokio::test]
async fn mistaken_nodes_are_pointed_out() {
    let cluster = cluster(2, &json!({}));
    cluster
        .findings("- {id: x, drain: {nodes: [spar]}}")
        .await
        .says("blocker[")
        .says("did you mean");
    cluster
        .findings("- {id: x, drain: {selector: pool=none}}")
        .await
        .says("blocker[drain.no-nodes]");
    cluster.mistake("- {id: x, drain: {}}").says("exactly one of `nodes`");
}

#[tokio::test]
async fn any_step_that_deletes_a_node_is_irreversible() {
    let preview =
        cluster(2, &json!({})).preview("- {id: x, delete: {resource: node, name: spare}}").await;
    assert_eq!(preview.summary.irreversible, 1);
}
