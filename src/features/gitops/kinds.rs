//! The kinds and names that Argo CD and Flux use.

use crate::model::object::{Object, Resource, items, text};

/// The name of the `info` entry in a sync that a run requested. Its value is `RUN@TIME`.
pub const REQUEST: &str = "eks-migrate/request";

/// With this annotation, Argo CD leaves an Application alone, and adds no finalizer to it.
pub const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";

pub fn applications() -> Resource {
    Resource::custom("argoproj.io/v1alpha1", "Application", "applications")
}

pub fn projects() -> Resource {
    Resource::custom("argoproj.io/v1alpha1", "AppProject", "appprojects")
}

pub fn helm_releases() -> Resource {
    Resource::custom("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases")
}

pub fn helm_repositories() -> Resource {
    Resource::custom("source.toolkit.fluxcd.io/v1", "HelmRepository", "helmrepositories")
}

pub fn helm_charts() -> Resource {
    Resource::custom("source.toolkit.fluxcd.io/v1", "HelmChart", "helmcharts")
}

pub fn kustomizations() -> Resource {
    Resource::custom("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations")
}

pub fn git_repositories() -> Resource {
    Resource::custom("source.toolkit.fluxcd.io/v1", "GitRepository", "gitrepositories")
}

/// Whether this kind is an "app": an Argo CD Application, or a Flux HelmRelease or Kustomization.
pub fn is_app(resource: &Resource) -> bool {
    [applications(), helm_releases(), kustomizations()].contains(resource)
}

/// Returns the run that requested a sync operation, and when its attempt began.
pub fn requester(operation: &serde_json::Value) -> Option<(&str, jiff::Timestamp)> {
    let entry = items(&operation["info"]).iter().find(|entry| entry["name"] == REQUEST)?;
    let (run, at) = text(&entry["value"]).split_once('@')?;
    Some((run, at.parse().ok()?))
}

pub fn is_syncing(application: &Object) -> bool {
    matches!(text(&application["status"]["operationState"]["phase"]), "Running" | "Terminating")
}
