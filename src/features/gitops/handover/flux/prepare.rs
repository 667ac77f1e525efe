//! The checks and writes that precede Flux's first sync.

use serde_json::{Value, json};

use super::Flux;
use super::objects::FluxObject;
use super::values::SplitValues;
use crate::engine::{Context, Decision, Effect};
use crate::features::gitops::handover::Found;
use crate::features::gitops::handover::delivery::mismatch;
use crate::features::gitops::handover::deployed::DeployedRelease;
use crate::features::gitops::handover::first_sync::FirstSync;
use crate::features::gitops::handover::folder::{Folder, KUSTOMIZATION, VALUES};
use crate::features::gitops::handover::rendering::{ChartUse, Input};
use crate::features::gitops::kinds;
use crate::model::finding::Checked;
use crate::model::object::provenance::{FLUX_MANAGER, KUSTOMIZATION_NAME, KUSTOMIZE_MANAGER};
use crate::model::object::{Object, ObjectRef};

#[derive(Default)]
pub(super) struct Prepared {
    /// Flux's objects, each after those that it needs.
    pub objects: Vec<FluxObject>,
    pub folder: Option<Folder>,
    pub values: Option<SplitValues>,
}

impl Flux {
    pub(super) async fn prepare(
        &self,
        cx: &Context<'_>,
        found: &Found,
        decision: &mut Decision,
    ) -> Checked<Prepared> {
        let handover = &self.handover;
        let mut prepared = Prepared::default();
        let mut input = found.input();
        let as_it_is = &str::to_owned;
        if let Found::Release(deployed) = found {
            deployed.require_deployed()?;
            let rendering = handover.rendering(cx, (found, &input), as_it_is).await?;
            let given = &deployed.chart.values;
            let split = SplitValues::new(given, rendering.secret_values(cx, given).await);
            prepared.objects = self.helm_objects(deployed, &split)?;
            prepared.values = Some(split);
        }
        input = self.read_folder(cx, found, &mut prepared, decision).await?.unwrap_or(input);
        let input = &input;
        let rendering = &handover.rendering(cx, (found, input), as_it_is).await?;
        let syncer = &self.syncer(found);
        let sync = FirstSync { cx, handover, found, input, rendering, syncer };
        if !sync.is_due() {
            return Ok(prepared);
        }
        decision.findings.extend(self.check_account(cx).await?);
        let placed = sync.place(&rendering.rendered.objects, decision).await?;
        sync.check_hooks(&rendering.rendered.upgrade_hooks, "at the handover", decision).await?;
        let bookkeeping = match found {
            Found::Release(deployed) => self.bookkeeping(cx, deployed).await?,
            Found::Objects(_) => Vec::new(),
        };
        let prediction = sync.predict(&placed, bookkeeping, decision).await?;
        decision.changes.extend(prediction.map(|change| match handover.release() {
            Some(release) => change.part_of(release),
            None => change,
        }));
        Ok(prepared)
    }

    /// Returns what the step's folder holds, if it has a folder and that has files.
    async fn read_folder(
        &self,
        cx: &Context<'_>,
        found: &Found,
        prepared: &mut Prepared,
        decision: &mut Decision,
    ) -> Checked<Option<Input>> {
        let handover = &self.handover;
        let Some(git) = &handover.git else { return Ok(None) };
        let (wanted, needed) = match (found, &prepared.values) {
            (Found::Objects(export), _) => (export.files()?, &[KUSTOMIZATION][..]),
            (_, split) => (
                split
                    .iter()
                    .map(|it| self.values_files(it))
                    .next()
                    .transpose()?
                    .unwrap_or_default(),
                &[VALUES, KUSTOMIZATION][..],
            ),
        };
        let folder = prepared.folder.insert(handover.folder(cx, git, &wanted, needed).await?);
        prepared.objects.splice(..0, self.git_objects(cx, git, &folder.checkout.reference).await?);
        let input = match (found, &folder.files, &prepared.values) {
            (Found::Objects(export), None, _) => {
                decision.findings.extend(export.findings.clone());
                return Ok(None);
            }
            (Found::Objects(_), Some(files), _) => files.manifests(cx.view).map(Input::Manifests),
            (Found::Release(it), Some(files), Some(split)) => {
                self.read_values(cx, files).map(|public| {
                    decision.findings.extend(split.exposed_in(&public, folder.is_committed));
                    Input::Chart(ChartUse { values: split.with_public(public), ..it.chart.clone() })
                })
            }
            (Found::Release(_), ..) => return Ok(None),
        };
        Ok(decision.collect_finding(input)?)
    }

    /// Returns those of Flux's own writes that the journal lacks. Its upgrade adds a revision and
    /// supersedes the present one. It also makes a HelmChart, and a ConfigMap of the values in Git.
    /// Both stay when what made them is suspended and deleted.
    async fn bookkeeping(
        &self,
        cx: &Context<'_>,
        DeployedRelease { release, record, .. }: &DeployedRelease,
    ) -> Checked<Vec<Effect>> {
        let handover = &self.handover;
        let [superseded, next] = record.upgraded(release);
        let made = |target: &ObjectRef, manager: &str| {
            let metadata = json!({"name": target.name, "uid": uuid::Uuid::new_v4().to_string()});
            Effect::new(
                target,
                None,
                Some(Object::from(Value::from_iter([("metadata", metadata)]))),
                manager,
            )
        };
        let home = self.home();
        let chart =
            kinds::helm_charts().named(Some(home), &format!("{home}-{}", handover.app.name));
        let effects = [
            Effect::new(
                &release.record(record.revision()),
                Some(record.0.clone()),
                Some(superseded),
                FLUX_MANAGER,
            ),
            Effect::new(&release.record(record.revision() + 1), None, Some(next), FLUX_MANAGER),
            made(&chart, FLUX_MANAGER),
        ];
        let mut effects =
            Vec::from(effects.map(|effect| handover.delegated(&handover.app, effect)));
        if handover.git.is_some() {
            let (values, kustomization) = (self.values_config_map(), self.kustomization());
            match cx.view.get(&values).await? {
                None => effects
                    .push(handover.delegated(&kustomization, made(&values, KUSTOMIZE_MANAGER))),
                Some(live) if live.label(KUSTOMIZATION_NAME) == Some(&kustomization.name) => {}
                Some(_) => return Err(mismatch(&values, "what delivers it").into()),
            }
        }
        let known = cx.done_so_far();
        let is_known = |new: &Effect| {
            known.iter().any(|it| it.target == new.target && it.verb() == new.verb())
        };
        effects.retain(|effect| !is_known(effect));
        Ok(effects)
    }
}
