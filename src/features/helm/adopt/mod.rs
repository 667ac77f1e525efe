//! `helmAdopt`: live objects become a Helm release.
//!
//! The release record says where things stand, so that is where each decision starts:
//!
//! | record | next |
//! |---|---|
//! | none | make the namespace and CRDs, ready the running pods, then install |
//! | deployed as planned | transfer field ownership, verify, await rollouts, delete leftovers |
//! | ours, but pending, failed or of other inputs | delete that record alone, and start over |
//! | anyone else's | leave it alone |

mod clearing;
pub mod component;
mod configuration;
mod deployed;
pub mod fit;
mod install;
mod known;
mod leftovers;
mod loss;
mod pairing;
mod predict;
mod prepare;
mod replace;
mod spec;
mod trials;

use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::codes::{HELM_RELEASE_BUSY, HELM_RELEASE_EXISTS, HELM_RELEASE_MOVED_ON};
use crate::clients::helm::release::INPUTS_LABEL;
use crate::clients::helm::{
    Chart, ChartSource, Helm, Installation, Release, ReleaseRecord, Rendered,
};
use crate::engine::{Context, Decision, Step};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::document::Document;
use crate::support::text::shell_word;
use leftovers::Leftovers;

pub use spec::Spec;

struct HelmAdopt {
    release: Release,
    source: ChartSource,
    values: Value,
    hooks: bool,
    wait: bool,
    replace_workloads: bool,
    leftovers: Leftovers,
    values_files: Vec<PathBuf>,
    /// Whether some values are in the plan itself.
    has_inline_values: bool,
    /// A digest of the source and the values, short enough for a label.
    inputs: String,
    upgrade_from: Option<ChartSource>,
    /// Findings about the values files.
    lints: Vec<Finding>,
    chart: OnceCell<Rc<Chart>>,
    running_chart: OnceCell<Option<Rc<Chart>>>,
    definitions: OnceCell<Vec<Document>>,
    /// The preview's render, and whether it had to do without the cluster.
    previewed: OnceCell<(Rc<Rendered>, bool)>,
    /// The preview's search for values.
    fit: OnceCell<Option<fit::Fit>>,
    trials: trials::Cache,
}

#[async_trait(?Send)]
impl Step for HelmAdopt {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let Some(record) = ReleaseRecord::latest(cx.view.list(&self.release.records()).await?)
        else {
            return self.install(cx, None).await;
        };
        let ours = record.installed_by().is_some_and(|run| cx.knows_run(run));
        let as_planned =
            record.revision() == 1 && record.0.label(INPUTS_LABEL) == Some(&self.inputs);
        match record.status() {
            "deployed" if as_planned => self.keep_deployed(cx, &record).await,
            "deployed" | "failed" | "pending-install" if ours => {
                self.install(cx, Some(&record)).await
            }
            "deployed" => Ok(self.leave_deployed(cx, &record).await?),
            status => {
                let Release { name, namespace } = &self.release;
                let cause = format!(
                    "revision {} is {status}, and no run in this journal left it so",
                    record.revision()
                );
                let remedy = format!(
                    "see `helm history {name} -n {namespace}` and let whoever started it finish; \
                     `helm uninstall` would delete its objects"
                );
                Err(Finding::new(HELM_RELEASE_BUSY, &self.release, cause, remedy).into())
            }
        }
    }

    fn upgrade_command(&self, context: &str) -> Option<String> {
        let mut words = vec!["helm".to_owned(), "upgrade".to_owned(), self.release.name.clone()];
        words.extend(self.source.arguments());
        words.extend([
            "-n".to_owned(),
            self.release.namespace.clone(),
            format!("--kube-context={context}"),
        ]);
        words.extend(
            self.values_files.iter().flat_map(|file| ["-f".to_owned(), file.display().to_string()]),
        );
        // Inline values are in no file and may be secret, so Helm takes them from the release.
        words.extend(self.has_inline_values.then(|| "--reset-then-reuse-values".to_owned()));
        Some(Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" "))
    }

    fn lints(&self) -> &[Finding] {
        &self.lints
    }
}

/// Returns the chart source of the plan's `helmAdopt` step for a release, if it has one.
pub fn chart_source<'a>(cx: &'a Context<'_>, release: &Release) -> Option<&'a ChartSource> {
    let steps = cx.steps_of_type::<HelmAdopt>().filter(|step| step.release == *release);
    steps.last().map(|step| &step.source)
}

impl HelmAdopt {
    async fn installation(&self, helm: &Helm) -> Result<Installation> {
        let fetch = async || helm.fetch(&self.source).await.map(Rc::new);
        let chart = self.chart.get_or_try_init(fetch).await?.clone();
        Ok(Installation {
            release: self.release.clone(),
            chart,
            values: self.values.clone(),
            hooks: self.hooks,
            is_upgrade: false,
        })
    }

    /// Leaves alone a healthy release that someone else installed or upgraded, and reports on it.
    async fn leave_deployed(&self, cx: &Context<'_>, record: &ReleaseRecord) -> Result<Decision> {
        let live = record.contents()?;
        let planned = self.installation(cx.shared.helm).await?;
        let mut decision =
            Decision::done(format!("{} is at revision {}", self.release, record.revision()));
        let difference =
            if (&live.chart, &live.version) != (&planned.chart.name, &planned.chart.version) {
                format!("chart {} {}", live.chart, live.version)
            } else if live.values != planned.values {
                "other values".to_owned()
            } else {
                return Ok(decision);
            };
        let cause =
            format!("revision {} has {difference}, and is left as it is", record.revision());
        decision.findings.push(
            if record.0.label(INPUTS_LABEL).is_some() && record.revision() > 1 {
                Finding::new(
                    HELM_RELEASE_MOVED_ON,
                    &self.release,
                    cause,
                    "change it with `helm upgrade` from now on",
                )
            } else {
                let remedy = "choose another release name, or change this one with `helm upgrade`";
                Finding::new(HELM_RELEASE_EXISTS, &self.release, cause, remedy)
            },
        );
        Ok(decision)
    }
}
