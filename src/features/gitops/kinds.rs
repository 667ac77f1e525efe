//! The objects and the names by which Argo CD and Flux work.

use crate::model::object::{Object, Resource, items, text};

/// In the `info` of a sync that a run has asked for: `RUN@TIME`.
pub const REQUEST: &str = "eks-migrate/request";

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
