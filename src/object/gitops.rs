//! The objects and the names by which Argo CD and Flux work.

use super::{Object, Resource, items, text};

pub const ARGO_MANAGER: &str = "argocd-controller";
pub const FLUX_MANAGER: &str = "helm-controller";
pub const MANAGERS: [&str; 3] = [ARGO_MANAGER, FLUX_MANAGER, "kustomize-controller"];

pub const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
pub const ARGO_INSTANCE: &str = "argocd.argoproj.io/instance";
pub const FLUX_NAME: &str = "helm.toolkit.fluxcd.io/name";
pub const KUSTOMIZATION_NAME: &str = "kustomize.toolkit.fluxcd.io/name";
pub const FLUX_NAMESPACE: &str = "helm.toolkit.fluxcd.io/namespace";

/// In the `info` of a sync that a run has asked for: `RUN@TIME`.
pub const REQUEST: &str = "eks-migrate/request";

pub fn applications() -> Resource {
    Resource::new("argoproj.io", "v1alpha1", "Application", true)
}

pub fn projects() -> Resource {
    Resource::new("argoproj.io", "v1alpha1", "AppProject", true)
}

pub fn helm_releases() -> Resource {
    Resource::new("helm.toolkit.fluxcd.io", "v2", "HelmRelease", true)
}

pub fn helm_repositories() -> Resource {
    Resource::v1("source.toolkit.fluxcd.io", "HelmRepository", true)
}

pub fn helm_charts() -> Resource {
    Resource::v1("source.toolkit.fluxcd.io", "HelmChart", true)
}

/// Whether an object of this kind has a controller install a chart.
pub fn is_agent(resource: &Resource) -> bool {
    *resource == applications() || *resource == helm_releases()
}

/// The run that asked for a sync operation, and when its attempt began.
pub fn requester(operation: &serde_json::Value) -> Option<(&str, jiff::Timestamp)> {
    let entry = items(&operation["info"]).iter().find(|entry| entry["name"] == REQUEST)?;
    let (run, at) = text(&entry["value"]).split_once('@')?;
    Some((run, at.parse().ok()?))
}

pub fn is_syncing(application: &Object) -> bool {
    matches!(text(&application["status"]["operationState"]["phase"]), "Running" | "Terminating")
}
