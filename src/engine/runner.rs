//! A plan bound to a run. The preview and the real thing ask its steps through the same code.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use fixedbitset::FixedBitSet;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Session, hazards};
use crate::change::Effect;
use crate::decision::Decision;
use crate::digest::digest;
use crate::error::{ErrorKind, Result};
use crate::finding::{Code, Finding, Obstacle};
use crate::journal::{Run, RunHeader, Seq, StepNode};
use crate::k8s::signoff;
use crate::object::ownership::plan_manager;
use crate::plan::{Body, Lineage, Plan, PlanStep};
use crate::steps::{Context, Past, Shared, Step};
use crate::text::some_of;
use crate::view::View;

/// How often an object may change under a step's eyes before the step gives up on it.
pub(super) const STALE_RETRIES: usize = 10;

pub struct Runner<'a> {
    pub(super) session: &'a Session,
    pub(super) plan: &'a Plan,
    pub(super) lineage: Lineage,
    pub(super) selected: FixedBitSet,
    pub(super) shared: Shared<'a>,
    pub(super) resumes: bool,
    positions: HashMap<&'a str, usize>,
}

impl<'a> Runner<'a> {
    /// With `targets`, only those steps and what they need are run.
    pub fn new(session: &'a Session, plan: &'a Plan, targets: &[String]) -> Result<Self> {
        let lineage = Lineage::of(plan);
        let mut selected = FixedBitSet::with_capacity(plan.steps.len());
        selected.set_range(.., targets.is_empty());
        for target in targets {
            for step in plan.find(target)? {
                selected.insert(step);
                selected.union_with(lineage.ancestors(step));
            }
        }
        let resumed = session.resumable();
        let resumes = resumed.is_some();
        let run = resumed.unwrap_or_else(|| RunHeader {
            id: session.next_run,
            uid: uuid::Uuid::new_v4().to_string(),
            plan: session.plan.clone(),
            cluster: session.cluster.clone(),
            started: Timestamp::now(),
        });
        let mut declared: HashMap<_, Vec<_>> = HashMap::new();
        let mut charts = HashMap::new();
        for step in &plan.steps {
            let Body::Run(step) = &step.body else { continue };
            charts.extend(step.installs());
            step.declares().iter().for_each(|document| {
                declared.entry(document.name.as_str()).or_default().push(document)
            });
        }
        let gate = |(position, step): (usize, &'a PlanStep)| {
            let behind = lineage.descendants(position).map(|later| &plan.steps[later]);
            let essence = |step: &PlanStep| json!([step.id, step.fingerprint, step.accept]);
            let all: Value = [step].into_iter().chain(behind).map(essence).collect();
            (step.id.as_str(), digest(&all))
        };
        let gates = plan.steps.iter().enumerate().filter(|(_, step)| step.is_gate());
        let shared = Shared {
            helm: &session.helm,
            history: Past::of(&session.history),
            backups: session.env.state.backups(&run),
            run,
            manager: plan_manager(&session.plan),
            fingerprints: plan
                .steps
                .iter()
                .map(|step| (step.id.as_str(), step.fingerprint.as_str()))
                .collect(),
            declared,
            charts,
            signoffs: signoff::location(&session.env.lock_namespace),
            gated: gates.map(gate).collect(),
            environment: session.environment.clone(),
            suggests_values: false,
            outlooks: RefCell::default(),
        };
        let positions = plan
            .steps
            .iter()
            .enumerate()
            .map(|(position, step)| (step.id.as_str(), position))
            .collect();
        Ok(Self { session, plan, lineage, selected, shared, resumes, positions })
    }

    /// Has the preview look for Helm values for every live setting, and not only where one is lost.
    pub fn suggest_values(&mut self, is_wanted: bool) {
        self.shared.suggests_values = is_wanted;
    }

    /// Adds the run to the history, unless it is being resumed.
    pub(super) fn enrol(&self) {
        if !self.resumes {
            self.session.history.borrow_mut().0.push(Run::new(self.shared.run.clone()));
        }
    }

    /// The cluster, less what the step's dependents have done since it finished in its present form.
    pub(super) fn view(&self, position: usize, step: &dyn Step) -> View {
        let planned = &self.plan.steps[position];
        let history = self.session.history.borrow();
        let is_dependent = |id: &str| {
            self.positions.get(id).is_some_and(|&other| self.lineage.precedes(position, other))
        };
        let since = |first_run| {
            history.finished_since(&planned.id, &planned.fingerprint, first_run).unwrap_or(Seq::MAX)
        };
        let this_run = since(if step.is_per_run() { self.shared.run.id } else { 0 });
        // Whatever the run, a step must know that a dependent has removed what it reads from.
        let counts = |seq, effect: &Effect| {
            seq >= this_run || (effect.target.resource.is_container() && effect.after.is_none())
        };
        let later = history
            .effects_after(since(0), is_dependent)
            .filter(|(seq, effect)| !effect.spent && counts(*seq, effect));
        View::live(&self.session.reach).rewinding(
            later.map(|(_, effect)| effect.clone()).collect(),
            !self.is_undisturbed(position),
        )
    }

    /// Whether a step was done in its present form, and none that it needs has acted since.
    fn is_undisturbed(&self, position: usize) -> bool {
        let (planned, history) = (&self.plan.steps[position], self.session.history.borrow());
        let is_needed = |id: &str| {
            self.positions.get(id).is_some_and(|&other| self.lineage.precedes(other, position))
        };
        history
            .last_done(&planned.id, &planned.fingerprint)
            .is_some_and(|done| !history.changed_after(done, is_needed))
    }

    /// On a resume: the steps that changed something, and have been edited or removed since.
    pub(super) fn edits_since(&self) -> Vec<Finding> {
        let history = self.session.history.borrow();
        let Some(run) = history.run(self.shared.run.id) else { return Vec::new() };
        let finding = |node: &StepNode| {
            let now = self.shared.fingerprints.get(node.id.as_str());
            let changed = run
                .effects_of(&node.id)
                .filter(|(_, effect)| !effect.transient)
                .map(|(_, effect)| effect.target.to_string());
            let changed: BTreeSet<_> = changed.collect();
            (!changed.is_empty() && now != Some(&node.fingerprint.as_str())).then(|| {
                let fate = if now.is_some() { "its fields, files or variables are different now" } else { "it is no longer in the plan" };
                let cause = format!("run {} has changed {} in this step, and {fate}", run.header.id, some_of(&changed, 3));
                Finding::new(Code::StateStepEdited, &node.id, cause, "those changes stay unless the plan replaces them; roll back first to start afresh")
            })
        };
        run.graph.iter().filter_map(finding).collect()
    }

    /// Asks a step, adds the checks that hold for every change, and applies `accept`.
    pub(super) async fn ask(
        &self,
        position: usize,
        step: &dyn Step,
        view: &View,
        started: Timestamp,
    ) -> Result<Decision> {
        let planned = &self.plan.steps[position];
        let cx = Context {
            step: &planned.id,
            view,
            shared: &self.shared,
            accept: &planned.accept,
            attempt: (started, planned.timeout),
        };
        let mut tries_left = STALE_RETRIES;
        let mut decision = loop {
            match step.decide(&cx).await {
                Ok(decision) => break decision,
                Err(Obstacle::Finding(finding)) => {
                    break Decision { findings: vec![*finding], ..Decision::default() };
                }
                Err(Obstacle::Error(error)) if error.kind == ErrorKind::Stale && tries_left > 0 => {
                    tries_left -= 1
                }
                Err(Obstacle::Error(error)) => return Err(error),
            }
        };
        if view.is_preview() {
            note_earlier_selves(&cx, &mut decision);
        }
        let hazards =
            hazards::check(view, &decision.changes, &self.session.lease_location()).await?;
        decision.findings.extend(step.lints().iter().cloned().chain(hazards));
        decision.findings.iter_mut().for_each(|finding| finding.weigh(&planned.accept));
        Ok(decision)
    }
}

/// To delete an object and make it again must hide neither what changes in it nor the restart.
fn note_earlier_selves(cx: &Context<'_>, decision: &mut Decision) {
    let effects = decision.changes.iter_mut().flat_map(|change| &mut change.effects);
    let made: Vec<_> =
        effects.filter(|effect| effect.before.is_none() && !effect.transient).collect();
    let deletions = cx.deletions(made.iter().map(|effect| &effect.target));
    for effect in made {
        effect.replaces =
            deletions.get(&effect.target).and_then(|deletion| deletion.before.clone());
    }
}
