//! Argo CD and Flux, each for the objects of one namespace.
//!
//! Stand-ins play them, with the real Helm and kubectl, and with the real tools' dangerous habits.
//! Where `LAB_GITOPS` names a folder with the real controllers, those run instead.

mod argocd;
mod flux;
mod kustomize;
mod real;
mod stand_in;

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::Cluster;
use super::crds::Crd;
use stand_in::StandIn;

pub const APPLICATIONS: Crd = Crd {
    group: "argoproj.io",
    version: "v1alpha1",
    kind: "Application",
    plural: "applications",
    namespaced: true,
    has_status: false,
};
pub const PROJECTS: Crd = Crd { kind: "AppProject", plural: "appprojects", ..APPLICATIONS };
pub const HELM_RELEASES: Crd = Crd {
    group: "helm.toolkit.fluxcd.io",
    version: "v2",
    kind: "HelmRelease",
    plural: "helmreleases",
    namespaced: true,
    has_status: true,
};
pub const HELM_REPOSITORIES: Crd = Crd {
    group: "source.toolkit.fluxcd.io",
    version: "v1",
    kind: "HelmRepository",
    plural: "helmrepositories",
    ..HELM_RELEASES
};

pub const HELM_CHARTS: Crd = Crd { kind: "HelmChart", plural: "helmcharts", ..HELM_REPOSITORIES };

pub const GIT_REPOSITORIES: Crd =
    Crd { kind: "GitRepository", plural: "gitrepositories", ..HELM_REPOSITORIES };
pub const KUSTOMIZATIONS: Crd = Crd {
    group: "kustomize.toolkit.fluxcd.io",
    kind: "Kustomization",
    plural: "kustomizations",
    ..HELM_REPOSITORIES
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    ArgoCd,
    Flux,
}

/// A tool's controllers. They end when this is dropped.
pub type Running = Box<dyn Send>;

fn programs() -> Option<PathBuf> {
    std::env::var_os("LAB_GITOPS").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// Registers `cluster` under `name` with the Argo CD in `namespace` of `hub`, and returns its server.
pub fn register(hub: &Cluster, namespace: &str, cluster: &Cluster, name: &str) -> String {
    let config = kube::config::Kubeconfig::read_from(&cluster.kubeconfig).unwrap();
    let config = serde_json::to_value(config).unwrap();
    let server = config["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let authority = std::fs::read(cluster.folder.join("certs/apiserver.crt")).unwrap();
    let tls = json!({"caData": BASE64_STANDARD.encode(authority)});
    let login = json!({"bearerToken": config["users"][0]["user"]["token"], "tlsClientConfig": tls});
    let secret = json!({
        "metadata": {"name": name, "labels": {"argocd.argoproj.io/secret-type": "cluster"}},
        "stringData": {"name": name, "server": server, "config": login.to_string()},
    });
    hub.admin.must("POST", &format!("/api/v1/namespaces/{namespace}/secrets"), &secret);
    server.to_owned()
}

impl Tool {
    /// Its kinds and its settings, with no controller yet.
    pub fn install(self, cluster: &Cluster, namespace: &str) {
        if self == Self::Flux {
            for kind in [GIT_REPOSITORIES, KUSTOMIZATIONS] {
                // Only the real controllers are sure to come with these schemas.
                if programs().is_some() {
                    kind.install(cluster)
                } else {
                    kind.install_from(cluster, None)
                }
            }
            HELM_RELEASES.install(cluster);
            return HELM_REPOSITORIES.install(cluster);
        }
        APPLICATIONS.install(cluster);
        PROJECTS.install(cluster);
        let part = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
        // Without an id, each Argo CD on the cluster would claim the objects of the others.
        let settings = json!({"application.resourceTrackingMethod": "annotation", "installationID": namespace});
        let project = json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "AppProject",
            "metadata": {"name": "default"},
            "spec": {
                "sourceRepos": ["*"],
                "destinations": [{"server": "*", "namespace": "*"}],
                "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
            },
        });
        let core = |plural| format!("/api/v1/namespaces/{namespace}/{plural}");
        for (url, object) in [
            (core("configmaps"), json!({"metadata": part("argocd-cm"), "data": settings})),
            (
                core("secrets"),
                json!({"metadata": part("argocd-secret"), "stringData": {"server.secretkey": "lab"}}),
            ),
            (PROJECTS.url(namespace), project),
        ] {
            cluster.admin.must("POST", &url, &object);
        }
    }

    pub fn start(self, cluster: &Cluster, namespace: &str) -> Running {
        let stand_in = || StandIn::new(cluster, namespace);
        match (self, programs().as_deref()) {
            (Self::ArgoCd, None) => stand_in().run(&APPLICATIONS, argocd::reconcile),
            (Self::Flux, None) => {
                HELM_CHARTS.install_from(cluster, None);
                let sources = stand_in().run(&GIT_REPOSITORIES, kustomize::fetch);
                let folders = stand_in().run(&KUSTOMIZATIONS, kustomize::reconcile);
                Box::new((flux::start(stand_in()), sources, folders))
            }
            (Self::ArgoCd, Some(programs)) => real::argocd(programs, cluster, namespace),
            (Self::Flux, Some(programs)) => real::flux(programs, cluster, namespace),
        }
    }
}
