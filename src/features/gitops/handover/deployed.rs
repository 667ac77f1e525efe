//! The release that is handed over.

use super::rendering::ChartUse;
use crate::clients::helm::{ChartSource, Contents, Release, ReleaseRecord};
use crate::engine::Context;
use crate::engine::codes::OBJECT_MISSING;
use crate::features::gitops::codes::GITOPS_NO_REPO;
use crate::features::helm::adopt::chart_source;
use crate::features::helm::codes::HELM_RELEASE_BUSY;
use crate::model::finding::{Checked, Finding};

/// A release, and what the step says of its chart.
pub(super) struct NamedRelease {
    pub release: Release,
    pub repo: Option<String>,
    pub chart: Option<String>,
    pub version: Option<String>,
    pub plain_http: bool,
}

pub(super) struct DeployedRelease {
    pub release: Release,
    /// The latest revision.
    pub record: ReleaseRecord,
    /// The revisions before it.
    pub earlier: Vec<ReleaseRecord>,
    pub contents: Contents,
    /// The chart and the values that the controller is to get.
    pub chart: ChartUse,
}

impl NamedRelease {
    pub async fn deployed(&self, cx: &Context<'_>) -> Checked<DeployedRelease> {
        let release = &self.release;
        let records = cx.view.list(&release.records()).await?;
        let mut earlier: Vec<_> = records.into_iter().map(ReleaseRecord).collect();
        earlier.sort_by_key(ReleaseRecord::revision);
        let Some(record) = earlier.pop() else {
            let remedy = "check `release` and `namespace`, or make this step need a `helmAdopt`";
            let cause = "there is no such Helm release";
            return Err(Finding::new(OBJECT_MISSING, release, cause, remedy).into());
        };
        let contents = record.contents()?;
        let (adopted_from, plain_http) = match chart_source(cx, release) {
            Some(ChartSource::Remote { chart, repo, plain_http, .. }) => {
                let registry = chart.rsplit_once('/').filter(|_| chart.starts_with("oci://"));
                (repo.clone().or(registry.map(|(path, _)| path.to_owned())), *plain_http)
            }
            _ => (None, false),
        };
        let Some(repo) = self.repo.clone().or(adopted_from) else {
            let cause =
                "Helm does not record where a chart came from, and no step of this plan says";
            return Err(Finding::new(GITOPS_NO_REPO, release, cause, "add `repo`").into());
        };
        let chart = ChartUse {
            repo,
            name: self.chart.clone().unwrap_or_else(|| contents.chart.clone()),
            version: self.version.clone().unwrap_or_else(|| contents.version.clone()),
            plain_http: plain_http || self.plain_http,
            values: contents.values.clone(),
            with_definitions: false,
        };
        Ok(DeployedRelease { release: release.clone(), record, earlier, contents, chart })
    }
}

impl DeployedRelease {
    pub fn require_deployed(&self) -> Result<(), Finding> {
        let Self { release, record, .. } = self;
        if record.status() == "deployed" {
            return Ok(());
        }
        let cause = format!("revision {} is {}", record.revision(), record.status());
        let remedy = "bring it to `deployed` first; `helm uninstall` would delete its objects";
        Err(Finding::new(HELM_RELEASE_BUSY, release, cause, remedy))
    }
}
