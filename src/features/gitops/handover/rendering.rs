//! What the controller is given, and the objects that it will make of that.

use std::collections::HashSet;
use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::deployed::DeployedRelease;
use super::exposure::SecretValue;
use super::{Found, Handover, Tool};
use crate::clients::helm::{Capabilities, ChartSource, Installation, Rendered, Volatile};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::model::object::document::Document;

#[derive(Clone, Serialize)]
pub(super) enum Input {
    Chart(ChartUse),
    Manifests(Vec<Document>),
}

#[derive(Clone, Serialize)]
pub(super) struct ChartUse {
    pub repo: String,
    pub name: String,
    pub version: String,
    pub plain_http: bool,
    pub values: Value,
    /// Whether the CRDs in the chart's `crds` folder are applied too.
    pub with_definitions: bool,
}

#[derive(Default)]
pub(super) struct Rendering {
    pub rendered: Rendered,
    pub volatile: Volatile,
    /// The templates that use `lookup`, if that finds nothing under the controller.
    pub lookups: Vec<String>,
    /// Why the chart could not be fetched. The release's own manifest then replaces the render.
    pub unavailable: Option<Error>,
    /// This is `None` unless a chart was rendered.
    pub renderer: Option<Renderer>,
    pub secret_values: OnceCell<Vec<SecretValue>>,
}

/// Renders one chart as the controller does.
pub(super) struct Renderer {
    what: Installation,
    /// What the chart is told of the cluster, if the controller renders without one.
    offline: Option<Capabilities>,
}

impl Renderer {
    pub async fn with(&self, cx: &Context<'_>, values: &Value) -> Result<Rendered> {
        let what = Installation { values: values.clone(), ..self.what.clone() };
        match &self.offline {
            Some(capabilities) => cx.shared.helm.render(&what, Some(capabilities)).await,
            None => cx.render(&what).await.map(|(rendered, _)| rendered),
        }
    }
}

impl Found {
    /// Returns the input that would keep the component as it is.
    pub(super) fn input(&self) -> Input {
        match self {
            Self::Release(deployed) => Input::Chart(deployed.chart.clone()),
            Self::Objects(export) => Input::Manifests(export.documents.clone()),
        }
    }

    /// Whether `input` is the folder of some other component.
    pub(super) fn shares_nothing_with(&self, input: &Input) -> bool {
        let (Self::Objects(export), Input::Manifests(documents)) = (self, input) else {
            return false;
        };
        let own: HashSet<_> = export.documents.iter().map(|it| (&it.kind, &it.name)).collect();
        documents.iter().all(|it| !own.contains(&(&it.kind, &it.name)))
    }
}

impl Handover {
    /// `kube_version` turns the server's version into the one that Argo CD tells a chart.
    pub(super) async fn rendering(
        &self,
        cx: &Context<'_>,
        (found, input): (&Found, &Input),
        kube_version: &dyn Fn(&str) -> String,
    ) -> Result<Rc<Rendering>> {
        let render = async {
            match (found, input) {
                (Found::Release(deployed), Input::Chart(chart)) => {
                    self.render_chart(cx, deployed, chart, kube_version).await
                }
                (_, Input::Manifests(documents)) => {
                    Ok(Rendering { rendered: Rendered::plain(documents), ..Default::default() })
                }
                (Found::Objects(_), Input::Chart(_)) => Err(Error::new("a chart needs a release")),
            }
        };
        self.renderings.get(cx, input, render).await
    }

    async fn render_chart(
        &self,
        cx: &Context<'_>,
        deployed: &DeployedRelease,
        used: &ChartUse,
        kube_version: &dyn Fn(&str) -> String,
    ) -> Result<Rendering> {
        let helm = cx.shared.helm;
        helm.recipe().await?;
        let ChartUse { repo, name, version, plain_http, values, with_definitions } = used;
        let source = ChartSource::in_repo(repo, name, Some(version.clone()), *plain_http);
        let chart = match helm.fetch(&source).await {
            Ok(chart) => Rc::new(chart),
            Err(error) => {
                let rendered = Rendered::parse(&deployed.contents.manifest)?;
                return Ok(Rendering { rendered, unavailable: Some(error), ..Default::default() });
            }
        };
        let release = deployed.release.clone();
        let is_upgrade = self.tool == Tool::Flux;
        let what = Installation { release, chart, values: values.clone(), hooks: true, is_upgrade };
        let mut lookups = Vec::new();
        let renderer = match self.tool {
            Tool::Flux => {
                Renderer { what: what.at_revision(deployed.record.revision() + 1)?, offline: None }
            }
            Tool::ArgoCd => {
                let templates = what.chart.contents()?.templates.into_iter();
                lookups.extend(templates.filter(looks_up).map(|(name, _)| name));
                let mut capabilities = cx.view.capabilities().await?;
                capabilities.kube_version = kube_version(&capabilities.kube_version);
                Renderer { what, offline: Some(capabilities) }
            }
        };
        let render = || renderer.with(cx, &renderer.what.values);
        let (mut rendered, again) = tokio::try_join!(render(), render())?;
        let volatile = Volatile::between(&rendered, &again);
        if *with_definitions {
            let definitions = helm.definitions(&renderer.what, renderer.offline.as_ref()).await?;
            definitions.into_iter().for_each(|definition| rendered.add(definition));
        }
        Ok(Rendering {
            rendered,
            volatile,
            lookups,
            renderer: Some(renderer),
            ..Default::default()
        })
    }
}

fn looks_up((name, text): &(String, String)) -> bool {
    let calls = ["lookup \"", "lookup $", "lookup ("];
    !name.ends_with("NOTES.txt") && calls.iter().any(|call| text.contains(call))
}
