//! The checks and writes that precede a sync.

use super::application::sources_of;
use super::{ArgoCd, Situation, hooks};
use crate::engine::Decision;
use crate::features::gitops::codes::GITOPS_SECRET_IN_CLEAR;
use crate::features::gitops::handover::Found;
use crate::features::gitops::handover::delivery::mismatch;
use crate::features::gitops::handover::exposure::SecretValue;
use crate::features::gitops::handover::first_sync::FirstSync;
use crate::features::gitops::handover::folder::{Folder, KUSTOMIZATION, VALUES};
use crate::features::gitops::handover::rendering::{ChartUse, Input};
use crate::model::finding::{Checked, Finding};
use crate::support::yaml;

#[derive(Default)]
pub(super) struct Prepared {
    /// The values that must not be shown.
    pub secrets: Vec<String>,
    /// The step's folder in Git, until the Application exists.
    pub folder: Option<Folder>,
    /// The chart version or the commit that was judged, for each of the Application's sources.
    pub revisions: Vec<String>,
}

impl ArgoCd {
    pub(super) async fn prepare(
        &self,
        now: &Situation<'_>,
        decision: &mut Decision,
    ) -> Checked<Prepared> {
        let Situation { cx, found, installation, tracking, .. } = now;
        let handover = &self.handover;
        let mut prepared = Prepared::default();
        let input = match now.live {
            Some(live) => {
                let read = decision.collect_finding(self.read_sources(cx, found, live).await)?;
                let (input, revisions) = read.unzip();
                prepared.revisions = revisions.unwrap_or_default();
                if input.as_ref().is_some_and(|input| found.shares_nothing_with(input)) {
                    return Err(mismatch(&handover.app, "the objects that it delivers").into());
                }
                input
            }
            None => self.planned(now, &mut prepared, decision).await?,
        };
        let input = &input.unwrap_or_else(|| found.input());
        let kube_version = |server: &str| installation.settings.kube_version(server);
        let rendering = &handover.rendering(cx, (found, input), &kube_version).await?;
        // What Git has already is not this step's to give away.
        let is_written =
            now.live.is_none() && prepared.folder.as_ref().is_none_or(|it| it.files.is_none());
        if is_written {
            prepared.secrets = self.check_secrets(now, decision).await?;
        }
        let sync = FirstSync { cx, handover, found, input, rendering, syncer: tracking };
        if !sync.is_due() {
            return Ok(prepared);
        }
        let sorted = hooks::sort(&rendering.rendered);
        let objects = sync.place(sorted.objects.iter().copied(), decision).await?;
        let sources = sources_of(now.live.map_or(&now.manual, |live| live));
        decision.findings.extend(installation.cluster.check(&handover.app, &objects));
        self.check_project(now, sources, &objects, decision).await?;
        decision.findings.extend(self.check_objects(now, &objects));
        decision.findings.extend(self.check_collisions(now, &objects, &sorted.sync_hooks).await?);
        decision.findings.extend(sorted.findings(handover));
        sync.check_hooks(sorted.sync_hooks, "at every sync", decision).await?;
        let prediction = sync.predict(&objects, Vec::new(), decision).await?;
        decision.changes.extend(prediction);
        Ok(prepared)
    }

    /// Reports what may not be written out of the component, and returns its secret values.
    pub(super) async fn check_secrets(
        &self,
        Situation { cx, found, installation, .. }: &Situation<'_>,
        decision: &mut Decision,
    ) -> Checked<Vec<String>> {
        let deployed = match found {
            Found::Release(deployed) => deployed,
            Found::Objects(export) => {
                decision.findings.extend(export.findings.clone());
                return Ok(Vec::new());
            }
        };
        let kube_version = |server: &str| installation.settings.kube_version(server);
        let rendering = self.handover.rendering(cx, (found, &found.input()), &kube_version).await?;
        let secrets = rendering.secret_values(cx, &deployed.chart.values).await;
        decision.findings.extend(secrets.iter().map(|secret| self.exposure(secret)));
        Ok(secrets.iter().flat_map(|it| it.texts.clone()).collect())
    }

    /// Returns what the step's folder holds, if it has a folder and that has files.
    async fn planned(
        &self,
        Situation { cx, found, .. }: &Situation<'_>,
        prepared: &mut Prepared,
        decision: &mut Decision,
    ) -> Checked<Option<Input>> {
        let handover = &self.handover;
        let Some(git) = &handover.git else { return Ok(None) };
        let (wanted, needed) = match found {
            Found::Release(it) => {
                (vec![(VALUES.to_owned(), yaml::to_string(&it.chart.values)?)], VALUES)
            }
            Found::Objects(export) => (export.files()?, KUSTOMIZATION),
        };
        let folder = prepared.folder.insert(handover.folder(cx, git, &wanted, &[needed]).await?);
        let Some(files) = &folder.files else { return Ok(None) };
        Ok(decision.collect_finding(match found {
            Found::Release(it) => files
                .values(cx.view, VALUES)
                .map(|values| Input::Chart(ChartUse { values, ..it.chart.clone() })),
            Found::Objects(_) => files.manifests(cx.view).map(Input::Manifests),
        })?)
    }

    fn exposure(&self, SecretValue { key, why, is_certain, .. }: &SecretValue) -> Finding {
        let is_for_git = self.handover.git.is_some() || self.handover.write_to.is_some();
        let place = if is_for_git { "for Git" } else { "into the Application" };
        let cause = format!("it {why}, and would be written {place} in clear");
        let remedy = "Argo CD cannot take values from a Secret. Put it in one, say with External Secrets, and \
                      upgrade the release so that the chart uses that Secret (often `existingSecret`) and lacks this value";
        let finding = Finding::new(GITOPS_SECRET_IN_CLEAR, format!("values#{key}"), cause, remedy);
        if is_for_git && *is_certain { finding.into_final() } else { finding }
    }
}
