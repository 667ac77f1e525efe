//! Runs the whole plan against a forecast instead of the cluster.

mod conflicts;
mod deferral;
mod iam;
mod permissions;
mod unverified;
mod whole_plan;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::ops::Deref;
use std::rc::Rc;

use fixedbitset::FixedBitSet;

use super::codes::{CLUSTER_EKS_UNCHECKED, WAIT_HOPELESS};
use super::connect::AccountProblem;
use super::plan::Body;
use super::schedule::walk;
use super::step::Attempt;
use super::view::{DryRuns, Forecast};
use super::{Action, Change, Effect, Runner, Step, View, Wait};
use crate::clients::helm::values::CommentedValues;
use crate::clients::k8s::RightsLog;
use crate::error::{Error, ErrorKind, Result};
use crate::model::finding::{Finding, Severity};
use crate::model::object::health::Progress;
use crate::model::object::{FieldPath, ObjectRef};
use crate::support::secrets::mask::{self, Origin};
use crate::support::text::count;
use permissions::{AccessChecker, UsedRights};

pub use unverified::NO_DRY_RUN;
pub use whole_plan::PreviewedPlan;

/// No step needs this many rounds. One that asks for more is not converging.
const MAX_ROUNDS: usize = 25;

pub struct Preview {
    /// The findings about the run as a whole.
    pub(super) findings: Vec<Finding>,
    pub(super) steps: Vec<StepPreview>,
}

/// A preview that has no blocker. Only this can be applied.
pub struct ClearPreview(pub(super) Preview);

impl Preview {
    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        self.steps.iter().flat_map(StepPreview::effects)
    }

    /// Returns the UIDs that the preview has given to objects which do not exist yet.
    pub(super) fn foreseen_uids(steps: &[StepPreview]) -> HashSet<String> {
        steps
            .iter()
            .flat_map(StepPreview::effects)
            .filter_map(Effect::made_uid)
            .map(str::to_owned)
            .collect()
    }

    pub fn into_clear(self) -> Result<ClearPreview> {
        let findings =
            self.findings.iter().chain(self.steps.iter().flat_map(|step| &step.findings));
        match findings.filter(|finding| finding.blocks()).count() {
            0 => Ok(ClearPreview(self)),
            blockers => Err(Error::new(format!(
                "{} in the way; nothing was changed",
                count(blockers, "blocker")
            ))
            .hint("follow each remedy, or add the `accept` line where there is one")),
        }
    }
}

impl Deref for ClearPreview {
    type Target = Preview;

    fn deref(&self) -> &Preview {
        &self.0
    }
}

#[derive(Default)]
pub(super) struct StepPreview {
    pub position: usize,
    pub work: Vec<Work>,
    pub findings: Vec<Finding>,
    pub claims: Vec<(ObjectRef, Vec<FieldPath>)>,
    pub suggested_values: Option<CommentedValues>,
    pub summary: String,
    pub used: UsedRights,
    /// This is empty unless the step will find the cluster as the preview did.
    pub dry_runs: DryRuns,
    pub is_gate: bool,
}

pub(super) enum Work {
    Change(Box<Change>),
    Wait(Wait),
    Hold(String),
    Pause(String),
}

impl StepPreview {
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.work
            .iter()
            .filter_map(|work| if let Work::Change(change) = work { Some(&**change) } else { None })
    }

    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        self.changes().flat_map(|change| &change.effects)
    }

    /// Returns each object that it writes, or would if that were not done already. One may repeat.
    fn targets(&self) -> impl Iterator<Item = &ObjectRef> {
        let claimed = self.claims.iter().map(|(target, _)| target);
        self.effects().map(|effect| &effect.target).chain(claimed)
    }

    /// Whether the cluster may be different after this step, if only because time has passed.
    fn may_alter_cluster(&self) -> bool {
        let only_saves = |work: &Work| matches!(work, Work::Change(change) if matches!(change.action, Action::Save(_)));
        self.is_deferred() || !self.work.iter().all(only_saves)
    }

    pub fn is_deferred(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Deferred)
    }
}

impl Runner<'_> {
    pub async fn preview(&self) -> Result<Preview> {
        let env = &self.session.env;
        let mut findings = self.session.state_findings();
        findings.extend(self.edits_since());
        findings.extend(self.eks_finding()?);
        findings.iter_mut().for_each(|finding| finding.apply_accept(&self.plan.header.accept));
        if findings.iter().any(Finding::blocks) {
            // With the wrong journal, the steps' findings would be misleading.
            return Ok(Preview { findings, steps: Vec::new() });
        }

        let forecast = Rc::new(Forecast::default());
        let look = Rc::default();
        let done = RefCell::new(BTreeMap::new());
        let access = AccessChecker::default();
        let errors = RefCell::new(Vec::new());
        let altering = RefCell::new(FixedBitSet::with_capacity(self.plan.steps.len()));
        walk(self.plan, &self.selected, env.parallelism, &env.stop, async |position| {
            let planned = &self.plan.steps[position];
            let previewed = match &planned.body {
                Body::Skipped(reason) => Ok(StepPreview {
                    position,
                    summary: (*reason).to_owned(),
                    ..StepPreview::default()
                }),
                Body::Run(step) => {
                    let earlier = self.ancestry.ancestors(position);
                    let dry_runs = DryRuns::default();
                    let mut view = self
                        .view(position, step.as_ref())
                        .after(&forecast, earlier.clone())
                        .within(&look);
                    if altering.borrow().is_disjoint(earlier) {
                        view = view.recording_dry_runs(&dry_runs);
                    }
                    let previewed =
                        self.preview_with_rights(position, step.as_ref(), view, &access).await;
                    previewed.map(|preview| StepPreview { dry_runs, ..preview })
                }
            };
            match previewed {
                Ok(mut preview) => {
                    self.defer(&mut preview, &done.borrow());
                    altering.borrow_mut().set(position, preview.may_alter_cluster());
                    forecast.add(position, preview.effects());
                    done.borrow_mut().insert(position, preview);
                    true
                }
                Err(error) => {
                    errors.borrow_mut().push(Error {
                        message: format!("step `{}`: {}", planned.id, error.message),
                        ..error
                    });
                    false
                }
            }
        })
        .await;
        self.shared.foreseen_backups.take();
        drop(look);
        Error::gather(errors.take())?;

        let mut steps: Vec<_> = done.take().into_values().collect();
        self.check_whole_plan(&mut steps, &forecast).await?;
        self.ask_gates_again(&mut steps).await?;
        if !env.is_read_only
            && steps
                .iter()
                .any(|step| !step.work.is_empty() || step.findings.iter().any(Finding::blocks))
        {
            findings.extend(self.check_lease_rights(&access).await);
            findings.extend(self.check_key(&steps).await);
            findings.extend(self.check_iam(&mut steps).await?);
        }
        Ok(Preview { findings, steps })
    }

    /// Asks each gate again, now that it can compare its approval with what lies behind it.
    async fn ask_gates_again(&self, steps: &mut [StepPreview]) -> Result<()> {
        if steps.iter().any(|step| step.is_gate) {
            self.inform_gates(steps);
        }
        for gate in steps
            .iter_mut()
            .filter(|step| step.is_gate && step.work.is_empty() && step.findings.is_empty())
        {
            let Body::Run(step) = &self.plan.steps[gate.position].body else { continue };
            let view = self.view(gate.position, step.as_ref());
            gate.work = self.preview_step(gate.position, step.as_ref(), view).await?.work;
        }
        Ok(())
    }

    /// Notes whether the run will need the key, and reports it if that could not be kept.
    async fn check_key(&self, steps: &[StepPreview]) -> Option<Finding> {
        let session = self.session;
        for step in steps {
            let planned = &self.plan.steps[step.position];
            let uses_key = step.changes().any(|change| session.uses_key(change));
            // The journal has each fingerprint, against which a reader could test guesses.
            if planned.holds_secret || (uses_key && step.effects().any(Effect::holds_secret)) {
                mask::learn(&planned.fingerprint, Origin::Seen);
            }
            let is_sealed = planned.holds_secret && !session.env.state.vault.has_passphrase();
            session.keys.is_needed.update(|is_needed| is_needed || uses_key || is_sealed);
        }
        if session.keys.is_needed.get() { session.check_key().await } else { None }
    }

    /// Previews a step and checks its rights. A refused read is a finding, so later steps go on.
    async fn preview_with_rights(
        &self,
        position: usize,
        step: &dyn Step,
        view: View,
        access: &AccessChecker,
    ) -> Result<StepPreview> {
        let rights_log = RightsLog::default();
        let previewed = self.preview_step(position, step, view.logging_rights(&rights_log)).await;
        if self.session.env.is_read_only {
            return self.mark_unverified(position, previewed, &rights_log.take());
        }
        let (preview, refusal) = match previewed {
            Err(error) if error.kind == ErrorKind::Forbidden => {
                (StepPreview { position, ..StepPreview::default() }, Some(error))
            }
            previewed => (previewed?, None),
        };
        let mut preview = StepPreview {
            used: rights_log.take(),
            is_gate: self.plan.steps[position].is_gate(),
            ..preview
        };
        for mut finding in self.check_rights(&preview, refusal.as_ref(), access).await {
            finding.apply_accept(&self.plan.steps[position].accept);
            preview.findings.push(finding);
        }
        Ok(preview)
    }

    /// Checks `cluster.eks`. Failing to reach AWS is an error only if a selected step calls AWS.
    fn eks_finding(&self) -> Result<Option<Finding>> {
        let calls_aws =
            |at: usize| matches!(&self.plan.steps[at].body, Body::Run(step) if step.calls_aws());
        Ok(match &self.session.account_problem {
            None => None,
            Some(AccountProblem::Mismatch(finding)) => Some(finding.clone()),
            Some(AccountProblem::Unreachable(_, error)) if self.selected.ones().any(calls_aws) => {
                return Err(error.clone());
            }
            Some(AccountProblem::Unreachable(name, _))
                if self.session.known_names.contains(name) =>
            {
                None
            }
            Some(AccountProblem::Unreachable(name, error)) => {
                let cause = format!(
                    "it is not compared with the cluster that the kubeconfig reaches: {error}"
                );
                let remedy = error.hint.as_deref().unwrap_or("log in to AWS");
                Some(Finding::new(CLUSTER_EKS_UNCHECKED, name, cause, remedy))
            }
        })
    }

    /// Asks the step, assumes that its decision is carried out, and asks again, as the run will.
    async fn preview_step(
        &self,
        position: usize,
        step: &dyn Step,
        mut view: View,
    ) -> Result<StepPreview> {
        let mut preview = StepPreview { position, ..StepPreview::default() };
        let mut reported = HashSet::new();
        let attempt = Attempt::start();
        for _ in 0..MAX_ROUNDS {
            let mut decision = self.ask(position, step, &view, &attempt).await?;
            let mut finished = !decision.has_work();
            if decision.changes.is_empty() {
                decision.findings.extend(hopeless_waits(&view, &decision.waits).await?);
                view.assume_met(decision.waits.iter().cloned());
                preview.work.extend(decision.waits.into_iter().map(Work::Wait));
                if let Some(hold) = decision.hold {
                    view.assume_over(&hold);
                    preview.work.push(Work::Hold(hold.what));
                }
                // What follows a pause is previewed by the command that resumes.
                finished |= decision.pause.is_some();
                preview.work.extend(decision.pause.map(Work::Pause));
            }
            let saves: Vec<_> = (decision.changes.iter())
                .filter_map(|change| {
                    if let Action::Save(save) = &change.action { Some(save.clone()) } else { None }
                })
                .collect();
            if !saves.is_empty() {
                finished = true;
                self.shared
                    .foreseen_backups
                    .borrow_mut()
                    .insert(self.plan.steps[position].id.clone(), (view.actual(), saves));
            }
            decision.changes.iter().for_each(|change| view.assume_made(change));
            preview
                .work
                .extend(decision.changes.into_iter().map(|change| Work::Change(Box::new(change))));
            decision.findings.retain(|finding| reported.insert(finding.identity()));
            preview.findings.append(&mut decision.findings);
            preview.suggested_values = decision.suggested_values.or(preview.suggested_values);
            if finished {
                return Ok(StepPreview {
                    claims: decision.claims,
                    summary: decision.summary,
                    ..preview
                });
            }
        }
        Err(Error::new("each of its changes leads to another")
            .hint("look for a webhook that rewrites these objects"))
    }
}

/// Finds waits that can never end, on objects that the plan does not change first.
async fn hopeless_waits(view: &View, waits: &[Wait]) -> Result<Vec<Finding>> {
    let untouched = waits.iter().filter(|wait| !view.is_foreseen(&wait.target)).cloned();
    let finding = |(wait, progress): (Wait, Progress)| {
        let Progress::Failed(cause) = progress else { return None };
        let remedy =
            format!("repair it first; see `kubectl describe {}`", wait.target.for_kubectl());
        Some(Finding::new(
            WAIT_HOPELESS,
            &wait.target,
            format!("it will not {}: {cause}", wait.condition),
            remedy,
        ))
    };
    Ok(view.unmet(untouched).await?.into_iter().filter_map(finding).collect())
}
