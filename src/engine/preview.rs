//! Runs the whole plan against a forecast instead of the cluster.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use jiff::Timestamp;

use super::Runner;
use super::connect::Doubt;
use super::permissions::{Grants, Used};
use super::schedule::walk;
use crate::change::{Action, Change, Effect};
use crate::error::{Error, ErrorKind, Result};
use crate::finding::{Code, Finding, Severity};
use crate::helm::values::Explained;
use crate::k8s::Ledger;
use crate::object::health::Progress;
use crate::object::{FieldPath, ObjectRef};
use crate::plan::Body;
use crate::steps::Step;
use crate::view::{DryRuns, Forecast, View, Wait};

/// No step has this many phases. One that goes on asking is not converging.
const MOST_ROUNDS: usize = 25;

pub struct Preview {
    /// Those about the run as a whole.
    pub(super) findings: Vec<Finding>,
    pub(super) steps: Vec<StepPreview>,
}

#[derive(Default)]
pub(super) struct StepPreview {
    pub position: usize,
    pub work: Vec<Work>,
    pub findings: Vec<Finding>,
    pub claims: Vec<(ObjectRef, FieldPath)>,
    pub suggested_values: Option<Explained>,
    pub summary: String,
    pub used: Used,
    /// Empty unless the step will find the cluster as the preview did.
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

    /// Whether the cluster may be another once this step has run, if only because time has passed.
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
        findings.iter_mut().for_each(|finding| finding.weigh(&self.plan.header.accept));
        if findings.iter().any(Finding::blocks) {
            // Against the wrong journal, the steps would only report nonsense.
            return Ok(Preview { findings, steps: Vec::new() });
        }

        let forecast = Rc::new(Forecast::default());
        let (done, grants) = (RefCell::new(BTreeMap::new()), Grants::default());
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
                    let (earlier, dry_runs) =
                        (self.lineage.ancestors(position), DryRuns::default());
                    let mut view =
                        self.view(position, step.as_ref()).after(&forecast, earlier.clone());
                    if altering.borrow().is_disjoint(earlier) {
                        view = view.recording(&dry_runs);
                    }
                    let previewed =
                        self.preview_with_rights(position, step.as_ref(), view, &grants).await;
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
        self.shared.outlooks.take();
        Error::gather(errors.take())?;

        let mut steps: Vec<_> = done.take().into_values().collect();
        let emptied = self.emptied_selectors(&mut steps, &forecast).await?;
        for (position, mut finding) in
            [self.write_conflicts(&steps), self.unordered_teardowns(&steps), emptied].concat()
        {
            finding.weigh(&self.plan.steps[position].accept);
            steps
                .iter_mut()
                .filter(|step| step.position == position)
                .for_each(|step| step.findings.push(finding.clone()));
        }
        if steps
            .iter()
            .any(|step| !step.work.is_empty() || step.findings.iter().any(Finding::blocks))
        {
            findings.extend(self.check_lease_rights(&grants).await);
        }
        Ok(Preview { findings, steps })
    }

    /// A step that may not even look does not hide what the steps after it lack.
    async fn preview_with_rights(
        &self,
        position: usize,
        step: &dyn Step,
        view: View,
        grants: &Grants,
    ) -> Result<StepPreview> {
        let ledger = Ledger::default();
        let (preview, refusal) = match self.preview_step(position, step, view.noting(&ledger)).await
        {
            Err(error) if error.kind == ErrorKind::Forbidden => {
                (StepPreview { position, ..StepPreview::default() }, Some(error))
            }
            previewed => (previewed?, None),
        };
        let mut preview = StepPreview { used: ledger.take(), is_gate: step.is_gate(), ..preview };
        for mut finding in self.check_rights(&preview, refusal.as_ref(), grants).await {
            finding.weigh(&self.plan.steps[position].accept);
            preview.findings.push(finding);
        }
        Ok(preview)
    }

    /// A plan that can do without AWS is not held up by it.
    fn eks_finding(&self) -> Result<Option<Finding>> {
        let calls_aws = |at: usize| matches!(&self.plan.steps[at].body, Body::Run(step) if !step.iam_actions().is_empty());
        Ok(match &self.session.doubt {
            None => None,
            Some(Doubt::Mismatch(finding)) => Some(finding.clone()),
            Some(Doubt::Unreachable(_, error)) if self.selected.ones().any(calls_aws) => {
                return Err(error.clone());
            }
            Some(Doubt::Unreachable(name, error)) => {
                let cause = format!(
                    "it is not compared with the cluster that the kubeconfig reaches: {error}"
                );
                let remedy =
                    error.hint.as_deref().unwrap_or("pin the cluster with `cluster.context`");
                Some(Finding::new(Code::ClusterEksUnchecked, name, cause, remedy))
            }
        })
    }

    /// Asks, assumes the answer carried out, and asks again, as the run will.
    async fn preview_step(
        &self,
        position: usize,
        step: &dyn Step,
        mut view: View,
    ) -> Result<StepPreview> {
        let mut preview = StepPreview { position, ..StepPreview::default() };
        let (mut reported, started) = (HashSet::new(), Timestamp::now());
        for _ in 0..MOST_ROUNDS {
            let mut decision = self.ask(position, step, &view, started).await?;
            let mut finished = !decision.has_work();
            if decision.changes.is_empty() {
                decision.findings.extend(hopeless(&view, &decision.waits).await?);
                view.assume_met(decision.waits.iter().cloned());
                preview.work.extend(decision.waits.into_iter().map(Work::Wait));
                if let Some(hold) = decision.hold {
                    view.outwait(&hold.what);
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
                    .outlooks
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

/// Waits that cannot end, on objects that the plan does not change first.
async fn hopeless(view: &View, waits: &[Wait]) -> Result<Vec<Finding>> {
    let untouched = waits.iter().filter(|wait| !view.is_foreseen(&wait.target)).cloned();
    let finding = |(wait, progress): (Wait, Progress)| {
        let Progress::Failed(cause) = progress else { return None };
        let remedy =
            format!("repair it first; see `kubectl describe {}`", wait.target.for_kubectl());
        Some(Finding::new(
            Code::WaitHopeless,
            &wait.target,
            format!("it will not {}: {cause}", wait.condition),
            remedy,
        ))
    };
    Ok(view.unmet(untouched).await?.into_iter().filter_map(finding).collect())
}
