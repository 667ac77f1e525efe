//! What the demo finds in its cluster: the beacon's kind, its chart in a repository, and Argo CD.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use serde_json::json;

use super::gitops::{Running, Tool};
use super::{Cluster, crds, registry, tool};

pub struct Stage {
    pub cluster: Arc<Cluster>,
    pub repository: String,
    _argocd: Running,
}

impl Stage {
    pub fn on(cluster: Cluster) -> Self {
        let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("plans/beacon/chart");
        crds::install_file(&cluster, &chart.join("crds/beacons.yaml"), "beacons.example.test");
        let mut helm = Command::new(tool("cluster", "helm"));
        helm.env_clear().current_dir(&cluster.folder).arg("package").arg(chart);
        assert!(helm.output().unwrap().status.success(), "the chart could not be packaged");
        let archive = std::fs::read(cluster.folder.join("beacon-1.0.0.tgz")).unwrap();
        let repository = registry::publish("beacon", &[("1.0.0", archive)]);

        cluster.admin.must("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "argocd"}}));
        Tool::ArgoCd.install(&cluster, "argocd");
        Self {
            _argocd: Tool::ArgoCd.start(&cluster, "argocd"),
            cluster: cluster.into(),
            repository,
        }
    }

    /// Tells a program where all this is.
    pub fn admit<'c>(&self, program: &'c mut Command) -> &'c mut Command {
        program
            .env("KUBECONFIG", &self.cluster.kubeconfig)
            .env("LAB", &self.cluster.folder)
            .env("LAB_CHARTS", &self.repository)
    }
}
