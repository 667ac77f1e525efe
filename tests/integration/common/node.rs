//! A cluster with one real kubelet and containerd, inside the namespaces of `scripts/real-node`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::World;
use super::outcome::each;
use crate::lab::{Cluster, eventually, tool};

pub const IMAGE: &str = "lab.test/busybox:1";

pub fn world() -> World {
    static CLUSTER: LazyLock<Arc<Cluster>> = LazyLock::new(|| Arc::new(start()));
    let world = World::on(&CLUSTER);
    eventually(|| world.find("serviceaccounts/default").ok_or("no service account yet".to_owned()));
    world
}

fn start() -> Cluster {
    let prepared = PathBuf::from(
        std::env::var_os("LAB_NODE").expect("run this with scripts/test --real-node"),
    );
    let mut cluster = Cluster::without_nodes();
    let (folder, socket) = (cluster.folder.clone(), "/run/containerd/containerd.sock");
    let containerd = format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
containerd.snapshotter = "native"
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{}/cni" }}
"#,
        prepared.display()
    );
    let addresses = json!({"type": "host-local", "ranges": [[{"subnet": "10.88.0.0/24", "gateway": "10.88.0.1"}]]});
    let network = json!({"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "lab0", "ipam": addresses}]});
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{socket}"),
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "localStorageCapacityIsolation": false,
        "evictionHard": {"memory.available": "1Mi"},
        "resolvConf": "",
    });
    std::fs::write(folder.join("containerd.toml"), containerd).unwrap();
    std::fs::write(prepared.join("cni/lab.conflist"), network.to_string()).unwrap();
    std::fs::write(folder.join("kubelet.json"), kubelet.to_string()).unwrap();

    cluster.spawn(Path::new("containerd"), "--config=containerd.toml");
    eventually(|| {
        let mut import = Command::new("ctr");
        let import = import
            .args(["-n", "k8s.io", "images", "import", "--snapshotter=native"])
            .arg(prepared.join("busybox.tar"));
        let output = import.output().unwrap();
        output
            .status
            .success()
            .then_some(())
            .ok_or(String::from_utf8_lossy(&output.stderr).into_owned())
    });
    cluster.spawn(&tool("cluster", "kubelet"), "--config=kubelet.json --kubeconfig=kubeconfig --hostname-override=real --node-ip=10.88.0.1");
    eventually(|| {
        let node = cluster.admin.get("/api/v1/nodes/real").unwrap_or_default();
        let is_ready =
            |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        let ready = each(&node["status"]["conditions"]).any(is_ready);
        ready
            .then_some(())
            .ok_or_else(|| std::fs::read_to_string(folder.join("kubelet.log")).unwrap_or_default())
    });
    cluster.admin.must("PATCH", "/api/v1/nodes/real", &json!({"spec": {"taints": null}}));
    cluster
}
