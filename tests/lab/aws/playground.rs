//! An AWS account beside the lab's cluster, for the demo and for trying plans by hand.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::access::Access;
use super::addons::Addons;
use super::capacity::{Capacity, Group};
use super::{ACCOUNT, Account, Call};
use crate::lab::{Cluster, alb, http};

pub struct Playground {
    url: String,
    _controller: Sender<()>,
}

impl Playground {
    pub fn beside(cluster: &Cluster) -> Self {
        let config: Value = std::fs::read_to_string(&cluster.kubeconfig).unwrap().parse().unwrap();
        let account =
            Arc::new(Account::new(config["clusters"][0]["cluster"]["server"].as_str().unwrap()));
        let controller = furnish(&account, cluster);
        install_addons(&account, cluster);
        let (url, _) = http::serve(move |request| {
            let account = account.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(|cause| cause.to_string())?.to_bytes();
                let call = Call::read(&head, &body).ok_or("it is not signed")?;
                let reply = tokio::task::spawn_blocking(move || account.answer(&call)).await;
                Ok(reply.map_err(|cause| cause.to_string())?.into_response())
            }
        });
        Self { url, _controller: controller }
    }

    pub fn admit(&self, program: &mut Command) {
        program.envs(Account::environment(&self.url));
    }
}

/// Installs the add-on `coredns`, or one for each `NAME.yaml` in the folder that `LAB_ADDONS` names.
fn install_addons(account: &Account, cluster: &Cluster) {
    let addons = account.add(Addons::on(cluster));
    let files = match std::env::var_os("LAB_ADDONS") {
        Some(folder) => std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect(),
        None => vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("plans/legacy/coredns.yaml")],
    };
    for file in files {
        let name = file.file_stem().unwrap().to_str().unwrap();
        addons.offer(name, &std::fs::read_to_string(&file).unwrap());
        addons.install(json!({"addonName": name}));
    }
}

/// Adds the node group `general`, the Auto Scaling group `workers`, and a load balancer controller
/// that lasts as long as the result.
pub fn furnish(account: &Arc<Account>, cluster: &Cluster) -> Sender<()> {
    account.add(Access::default());
    let capacity = account.add(Capacity::new(&cluster.admin, "lab"));
    capacity.lock().add_nodegroup(json!({
        "nodegroupName": "general",
        "capacityType": "ON_DEMAND",
        "instanceTypes": ["m5.large"],
        "scalingConfig": {"minSize": 1, "desiredSize": 2, "maxSize": 5},
        "nodeRole": format!("arn:aws:iam::{ACCOUNT}:role/nodes"),
        "subnets": ["subnet-a", "subnet-b"],
        "amiType": "AL2023_x86_64_STANDARD",
        "version": "1.34",
    }));
    // The demo is to find its pods on `general`.
    let node = json!({"spec": {"taints": [{"key": "spare", "effect": "PreferNoSchedule"}]}});
    capacity.lock().groups.insert("workers".to_owned(), Group { node, ..Group::on_demand(2) });
    capacity.lock().settle();
    alb::Controller::start_for_all(&cluster.admin, account)
}
