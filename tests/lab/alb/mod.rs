//! The AWS Load Balancer Controller, which makes and deletes its resources in moto.
//!
//! A stand-in plays it. Where `LAB_ALB` names the real program, that runs instead. Either works
//! only while its Deployment has a ready pod, and takes its flags from there.

mod aws;
mod groups;
mod real;
mod stack;
mod stand_in;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use serde_json::Value;

use super::aws::Account;
use super::crds::Crd;
use super::{Client, Cluster};
use stand_in::StandIn;

pub use aws::{Circumstances, ELB};
pub use stack::{Tags, create};

pub const CLASS_PARAMS: Crd = Crd {
    group: "elbv2.k8s.aws",
    version: "v1beta1",
    kind: "IngressClassParams",
    plural: "ingressclassparams",
    namespaced: false,
    has_status: false,
};

/// A variable for the controller's flags, and the value that a kubelet would find in a ConfigMap.
pub const HIDDEN_NAME: (&str, &str) = ("$(CLUSTER_NAME)", "from-a-config-map");

pub fn real_program() -> Option<PathBuf> {
    std::env::var_os("LAB_ALB").filter(|program| !program.is_empty()).map(PathBuf::from)
}

pub struct Controller;

impl Controller {
    /// Runs it for one world, whose `name` is its namespace and its class, until the result is dropped.
    pub fn start(cluster: &Cluster, account: &Arc<Account>, name: &str) -> Sender<()> {
        let deployment = format!("{name}/deployments/lbc");
        match real_program() {
            Some(program) => real::start(program, cluster, account, deployment),
            None => StandIn::start(&cluster.admin, account, deployment, name, name),
        }
    }

    /// Runs the stand-in as the controller is usually installed.
    pub fn start_for_all(client: &Client, account: &Arc<Account>) -> Sender<()> {
        let deployment = "kube-system/deployments/aws-load-balancer-controller".into();
        StandIn::start(client, account, deployment, "", "alb")
    }
}

fn repeat(mut work: impl FnMut() + Send + 'static) -> Sender<()> {
    let (alive, ended) = channel();
    std::thread::spawn(move || {
        while ended.recv_timeout(Duration::from_millis(150)) == Err(RecvTimeoutError::Timeout) {
            work();
        }
    });
    alive
}

fn get(client: &Client, url: &str) -> Option<Value> {
    let (status, object) = client.send("GET", url, &Value::Null);
    (status == 200).then_some(object)
}

/// Returns the flags of `NAMESPACE/deployments/NAME`, if it has a ready pod.
fn flags_if_ready(client: &Client, deployment: &str) -> Option<Vec<String>> {
    let own = get(client, &format!("/apis/apps/v1/namespaces/{deployment}"))?;
    let flags = items(&own["spec"]["template"]["spec"]["containers"][0]["args"]).iter();
    (own["spec"]["replicas"] != 0 && own["status"]["readyReplicas"].as_i64() > Some(0))
        .then(|| flags.map(|flag| text(flag).replace(HIDDEN_NAME.0, HIDDEN_NAME.1)).collect())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
