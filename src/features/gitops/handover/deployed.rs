//! The release that is handed over, and its chart as the controller will render it.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{Handover, Tool};
use crate::clients::helm::{
    ChartSource, Contents, Installation, ReleaseRecord, Rendered, Volatile,
};
use crate::engine::Context;
use crate::engine::codes::OBJECT_MISSING;
use crate::error::{Error, Result};
use crate::features::gitops::codes::GITOPS_NO_REPO;
use crate::features::helm::adopt::chart_source;
use crate::features::helm::codes::HELM_RELEASE_BUSY;
use crate::model::finding::{Checked, Finding};
use crate::support::digest::digest;

pub(super) struct DeployedRelease {
    /// The deployed revision.
    pub record: ReleaseRecord,
    /// The revisions before it.
    pub earlier: Vec<ReleaseRecord>,
    pub contents: Contents,
    pub repo: String,
    pub chart: String,
    pub version: String,
    pub plain_http: bool,
}

pub(super) struct Rendering {
    pub rendered: Rendered,
    pub volatile: Volatile,
    /// The templates that may render differently under the controller.
    pub unpredictable: Vec<String>,
    /// Why the chart could not be fetched. The release's own manifest then replaces the render.
    pub unavailable: Option<Error>,
}

impl DeployedRelease {
    pub fn is_oci(&self) -> bool {
        self.repo.starts_with("oci://")
    }

    /// Returns the variables that the Argo CD and Flux templates share.
    pub fn vars(&self, handover: &Handover) -> Value {
        json!({
            "name": handover.app.name,
            "namespace": handover.app.namespace,
            "release": handover.release,
            "repo": self.repo,
            "chart": self.chart,
            "version": self.version,
            "values": self.contents.values,
        })
    }

    fn source(&self) -> ChartSource {
        let (chart, repo) = if self.is_oci() {
            (format!("{}/{}", self.repo.trim_end_matches('/'), self.chart), None)
        } else {
            (self.chart.clone(), Some(self.repo.clone()))
        };
        let version = Some(self.version.clone());
        let plain_http = self.plain_http;
        ChartSource::Remote { chart, repo, version, plain_http }
    }
}

impl Handover {
    /// Returns the release's latest revision, or `None` if Helm has no record of it.
    pub(super) async fn deployed(&self, cx: &Context<'_>) -> Checked<Option<DeployedRelease>> {
        self.deployed_before(cx, u64::MAX).await
    }

    /// Returns the release as it was before `revision`.
    pub(super) async fn deployed_before(
        &self,
        cx: &Context<'_>,
        revision: u64,
    ) -> Checked<Option<DeployedRelease>> {
        let records = cx.view.list(&self.release.records()).await?;
        let mut earlier: Vec<_> = records.into_iter().map(ReleaseRecord).collect();
        earlier.retain(|record| u64::from(record.revision()) < revision);
        earlier.sort_by_key(ReleaseRecord::revision);
        let Some(record) = earlier.pop() else { return Ok(None) };
        let contents = record.contents()?;
        let (adopted_from, plain_http) = match chart_source(cx, &self.release) {
            Some(ChartSource::Remote { chart, repo, plain_http, .. }) => {
                let registry = chart.rsplit_once('/').filter(|_| chart.starts_with("oci://"));
                (repo.clone().or(registry.map(|(path, _)| path.to_owned())), *plain_http)
            }
            _ => (None, false),
        };
        let Some(repo) = self.repo.clone().or(adopted_from) else {
            let cause =
                "Helm does not record where a chart came from, and no step of this plan says";
            return Err(Finding::new(GITOPS_NO_REPO, &self.release, cause, "add `repo`").into());
        };
        Ok(Some(DeployedRelease {
            repo,
            chart: self.chart.clone().unwrap_or_else(|| contents.chart.clone()),
            version: self.version.clone().unwrap_or_else(|| contents.version.clone()),
            plain_http: plain_http || self.plain_http,
            record,
            earlier,
            contents,
        }))
    }

    pub(super) fn no_release(&self) -> Finding {
        let remedy = "check `release` and `namespace`, or make this step need a `helmAdopt`";
        Finding::new(OBJECT_MISSING, &self.release, "there is no such Helm release", remedy)
    }

    pub(super) fn require_deployed(
        &self,
        DeployedRelease { record, .. }: &DeployedRelease,
    ) -> Result<(), Finding> {
        if record.status() == "deployed" {
            return Ok(());
        }
        let cause = format!("revision {} is {}", record.revision(), record.status());
        let remedy = "bring it to `deployed` first; `helm uninstall` would delete its objects";
        Err(Finding::new(HELM_RELEASE_BUSY, &self.release, cause, remedy))
    }

    pub(super) async fn rendering(
        &self,
        cx: &Context<'_>,
        deployed: &DeployedRelease,
    ) -> Result<Rc<Rendering>> {
        let key =
            digest(&json!([deployed.source(), deployed.contents.values, cx.view.is_preview()]));
        if let Some(known) = self.renderings.borrow().get(&key) {
            return Ok(known.clone());
        }
        let rendering = Rc::new(self.render(cx, deployed).await?);
        self.renderings.borrow_mut().insert(key, rendering.clone());
        Ok(rendering)
    }

    async fn render(&self, cx: &Context<'_>, deployed: &DeployedRelease) -> Result<Rendering> {
        let helm = cx.shared.helm;
        helm.recipe().await?;
        let chart = match helm.fetch(&deployed.source()).await {
            Ok(chart) => Rc::new(chart),
            Err(error) => {
                let rendered = Rendered::parse(&deployed.contents.manifest)?;
                let (volatile, unpredictable) = Default::default();
                return Ok(Rendering {
                    rendered,
                    volatile,
                    unpredictable,
                    unavailable: Some(error),
                });
            }
        };
        let what = Installation {
            release: self.release.clone(),
            chart,
            values: deployed.contents.values.clone(),
            hooks: true,
            is_upgrade: self.tool == Tool::Flux,
        };
        let capabilities = cx.view.capabilities().await?;
        let render = async || match self.tool {
            Tool::ArgoCd => helm.render(&what, Some(&capabilities)).await,
            Tool::Flux => cx.render(&what).await.map(|(rendered, _)| rendered),
        };
        let (rendered, again) = tokio::try_join!(render(), render())?;
        let marks: &[&str] = match self.tool {
            Tool::ArgoCd => &["lookup \"", "lookup $", "lookup ("],
            Tool::Flux => &[".Release.Revision"],
        };
        let templates = what.chart.contents()?.templates.into_iter();
        let unpredictable = templates
            .filter(|(name, text)| {
                !name.ends_with("NOTES.txt") && marks.iter().any(|mark| text.contains(mark))
            })
            .map(|(name, _)| name)
            .collect();
        Ok(Rendering {
            volatile: Volatile::between(&rendered, &again),
            rendered,
            unpredictable,
            unavailable: None,
        })
    }
}
