//! A stand-in for the kubelets. It reports on pods, and runs none.
//!
//! A pod becomes ready, unless its image has `broken` in its name. One that does not restart
//! succeeds at once, unless its image has `busy-` in its name. Its `status.message` holds the
//! ConfigMaps that it took its environment from.

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::{Client, RUNTIME};

pub struct Kubelet(JoinHandle<()>);

impl Kubelet {
    /// Tends the pods on every node, whoever added it.
    pub fn start(client: &Client) -> Self {
        let client = client.clone();
        Self(RUNTIME.spawn(async move {
            loop {
                watch(&client).await;
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        }))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Adds a ready node. Its `status.allocatable` is ample unless `node` says otherwise.
pub fn register(client: &Client, mut node: Value) {
    let name = node["metadata"]["name"].as_str().unwrap().to_owned();
    let taints = node["spec"]["taints"].clone();
    let room = json!({"cpu": "1000", "memory": "1000Gi", "pods": "5000"});
    let mut status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    if node["status"].is_object() {
        json_patch::merge(&mut status, &node["status"]);
    }
    node["status"] = status;
    node["metadata"]["labels"]["kubernetes.io/os"] = "linux".into();
    node["metadata"]["labels"]["kubernetes.io/hostname"] = name.as_str().into();
    client.must("POST", "/api/v1/nodes", &node);
    // Admission adds a `not-ready` taint, and the controller that would lift it does not run.
    client.must("PATCH", &format!("/api/v1/nodes/{name}"), &json!({"spec": {"taints": taints}}));
}

/// Takes a node away as a terminated instance goes: with its pods, whatever their budgets. Returns
/// how many of them were not on their way out already.
pub fn remove(client: &Client, name: &str) -> usize {
    client.send("DELETE", &format!("/api/v1/nodes/{name}"), &Value::Null);
    let on_it = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}");
    let pods = client.send("GET", &on_it, &Value::Null).1;
    let pods = || pods["items"].as_array().into_iter().flatten().map(|pod| &pod["metadata"]);
    for pod in pods() {
        let [namespace, name] = ["namespace", "name"].map(|field| pod[field].as_str().unwrap());
        let url = format!("/api/v1/namespaces/{namespace}/pods/{name}");
        client.send("DELETE", &url, &json!({"gracePeriodSeconds": 0}));
    }
    pods().filter(|pod| pod["deletionTimestamp"].is_null()).count()
}

async fn watch(client: &Client) {
    // With no version, the server waits for its cache to catch up with etcd. This etcd reports no
    // progress, so that happens only when a pod changes, and pods that came earlier would never start.
    let request = http::Request::get("/api/v1/pods?watch=1&resourceVersion=0");
    let request = request.body(Vec::new()).unwrap();
    let Ok(events) = client.0.request_stream(request).await else { return };
    let mut lines = std::pin::pin!(events.lines());
    while let Some(Ok(line)) = lines.next().await {
        let event: Value = serde_json::from_str(&line).unwrap_or_default();
        if event["type"] != "DELETED" && event["object"]["spec"]["nodeName"].is_string() {
            tend(client, &event["object"]).await;
        }
    }
}

async fn tend(client: &Client, pod: &Value) {
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let namespace = format!("/api/v1/namespaces/{}", metadata["namespace"].as_str().unwrap());
    let url = format!("{namespace}/pods/{}", metadata["name"].as_str().unwrap());
    if metadata["deletionTimestamp"].is_string() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        client.request("DELETE", &url, &options).await;
    } else if pod["status"]["startTime"].is_null() {
        let container = &spec["containers"][0];
        let mut environment = Vec::new();
        for source in container["envFrom"].as_array().into_iter().flatten() {
            let name = source["configMapRef"]["name"].as_str().unwrap_or("none");
            environment.push(
                client
                    .request("GET", &format!("{namespace}/configmaps/{name}"), &Value::Null)
                    .await
                    .1["data"]
                    .take(),
            );
        }
        let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        let (phase, state) = match (
            container["image"].as_str().unwrap().contains("broken"),
            spec["restartPolicy"] == "Always"
                || container["image"].as_str().unwrap().contains("busy-"),
        ) {
            (true, true) => ("Pending", json!({"waiting": {"reason": "ImagePullBackOff"}})),
            (true, false) => {
                ("Failed", json!({"terminated": {"exitCode": 1, "message": "it broke"}}))
            }
            (false, true) => ("Running", json!({"running": {"startedAt": now}})),
            (false, false) => ("Succeeded", json!({"terminated": {"exitCode": 0}})),
        };
        let ready = phase == "Running";
        let status = json!({
            "phase": phase,
            "startTime": now,
            "message": json!(environment).to_string(),
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": now}],
            "containerStatuses": [{"name": container["name"], "image": container["image"], "ready": ready, "state": state}],
        });
        let patch = json!({"metadata": {"uid": metadata["uid"]}, "status": status});
        client.request("PATCH", &format!("{url}/status?fieldManager=kubelet"), &patch).await;
    }
}
