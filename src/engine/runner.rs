//! A plan bound to a run. The preview and the real run ask the steps through the same code.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use fixedbitset::FixedBitSet;
use jiff::Timestamp;

use super::codes::{SERVER_WARNING, STATE_STEP_EDITED};
use super::journal::{Run, RunHeader, Seq, StepNode};
use super::plan::{Ancestry, Plan};
use super::step::{Attempt, Declared, ReadOnlyHistory, Shared};
use super::{Change, Context, Decision, Effect, Session, Step, View, lockout};
use crate::clients::k8s::approval::{self};
use crate::error::{ErrorKind, Result};
use crate::model::finding::{CheckError, Finding};
use crate::model::object::meaning::respelled_as;
use crate::model::object::ownership::plan_manager;
use crate::support::text::some_of;

/// How many times an object may change while a step works on it, before the step gives up.
pub(super) const STALE_RETRIES: usize = 10;

pub struct Runner<'a> {
    pub(super) session: &'a Session,
    pub(super) plan: &'a Plan,
    pub(super) ancestry: Ancestry,
    pub(super) selected: FixedBitSet,
    pub(super) shared: Shared<'a>,
    pub(super) resumes: bool,
    /// The steps that a read-only preview cannot compare with what the journal has of them.
    pub(super) maybe_edited: HashSet<String>,
    positions: HashMap<&'a str, usize>,
}

impl<'a> Runner<'a> {
    /// Makes a runner. With `targets`, only those steps and the steps that they need are run.
    pub fn new(session: &'a Session, plan: &'a Plan, targets: &[String]) -> Result<Self> {
        let ancestry = Ancestry::of(plan);
        let mut selected = FixedBitSet::with_capacity(plan.steps.len());
        selected.set_range(.., targets.is_empty());
        for target in targets {
            for step in plan.find(target)? {
                selected.insert(step);
                selected.union_with(ancestry.ancestors(step));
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
        let shared = Shared {
            helm: &session.helm,
            history: ReadOnlyHistory::of(&session.history),
            backups: session.env.state.backups(&run),
            backups_shown: session.env.state.shown(&session.env.state.backups(&run)),
            run,
            manager: plan_manager(&session.plan),
            fingerprints: plan
                .steps
                .iter()
                .map(|step| (step.id.as_str(), step.fingerprint.as_str()))
                .collect(),
            declared: Declared::of(plan),
            plan,
            vault: &session.env.state.vault,
            approvals: approval::location(&session.env.lock_namespace),
            gated: RefCell::default(),
            environment: session.environment.clone(),
            suggests_values: false,
            foreseen_backups: RefCell::default(),
            turns: Default::default(),
        };
        let maybe_edited = if session.env.is_read_only {
            session.history.borrow_mut().assume_unedited(&shared.fingerprints)
        } else {
            HashSet::new()
        };
        let positions = plan
            .steps
            .iter()
            .enumerate()
            .map(|(position, step)| (step.id.as_str(), position))
            .collect();
        Ok(Self { session, plan, ancestry, selected, shared, resumes, maybe_edited, positions })
    }

    /// Makes the preview suggest Helm values for every live setting, not only for lost ones.
    pub fn suggest_values(&mut self, is_wanted: bool) {
        self.shared.suggests_values = is_wanted;
    }

    /// Returns the ids of the steps that need this one, directly or not.
    pub fn dependents(&self, position: usize) -> Vec<&str> {
        self.ancestry.descendants(position).map(|step| self.plan.steps[step].id.as_str()).collect()
    }

    /// Adds the run to the history, unless it is being resumed.
    pub(super) fn add_run_to_history(&self) {
        if !self.resumes {
            self.session.history.borrow_mut().0.push(Run::new(self.shared.run.clone()));
        }
    }

    /// Returns the cluster without what the step's dependents did after the step was last finished.
    pub(super) fn view(&self, position: usize, step: &dyn Step) -> View {
        let planned = &self.plan.steps[position];
        let history = self.session.history.borrow();
        let is_dependent = |id: &str| {
            self.positions.get(id).is_some_and(|&other| self.ancestry.precedes(position, other))
        };
        let since = |first_run| {
            history.finished_since(&planned.id, &planned.fingerprint, first_run).unwrap_or(Seq::MAX)
        };
        let this_run = since(if step.is_per_run() { self.shared.run.id } else { 0 });
        // A deleted Namespace or CRD counts from any run, since the step may read from it.
        let counts = |seq, effect: &Effect| {
            seq >= this_run || (effect.target.resource.deletes_contents() && effect.after.is_none())
        };
        let later = history
            .effects_after(since(0), is_dependent)
            .filter(|(seq, effect)| !effect.has_no_undo() && counts(*seq, effect));
        self.session.live.clone().rewinding(
            later.map(|(_, effect)| effect.clone()).collect(),
            !self.is_up_to_date(position),
        )
    }

    /// Whether a step was done in its present form, and none that it needs has acted since.
    fn is_up_to_date(&self, position: usize) -> bool {
        let planned = &self.plan.steps[position];
        let history = self.session.history.borrow();
        let is_needed = |id: &str| {
            self.positions.get(id).is_some_and(|&other| self.ancestry.precedes(other, position))
        };
        history
            .last_done(&planned.id, &planned.fingerprint)
            .is_some_and(|done| !history.changed_after(done, is_needed))
    }

    /// Finds the steps of a resumed run that changed something, and were edited or removed since.
    pub(super) fn edits_since(&self) -> Vec<Finding> {
        let history = self.session.history.borrow();
        let Some(run) = history.run(self.shared.run.id) else { return Vec::new() };
        let finding = |node: &StepNode| {
            let now = self.shared.fingerprints.get(node.id.as_str());
            let changed = run
                .effects_of(&node.id)
                .filter(|(_, effect)| !effect.is_transient())
                .map(|(_, effect)| effect.target.to_string());
            let changed: BTreeSet<_> = changed.collect();
            (!changed.is_empty() && now != Some(&node.fingerprint.as_str())).then(|| {
                let outcome = if now.is_some() { "its fields, files or variables are different now" } else { "it is no longer in the plan" };
                let cause = format!("run {} has changed {} in this step, and {outcome}", run.header.id, some_of(&changed, 3));
                Finding::new(STATE_STEP_EDITED, &node.id, cause, "those changes stay unless the plan replaces them; roll back first to start afresh")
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
        attempt: &Attempt,
    ) -> Result<Decision> {
        let planned = &self.plan.steps[position];
        let view = &view.looking_once();
        let cx = Context {
            step: &planned.id,
            view,
            shared: &self.shared,
            accept: &planned.accept,
            attempt,
            timeout: planned.timeout,
        };
        let mut tries_left = STALE_RETRIES;
        let mut decision = loop {
            match step.decide(&cx).await {
                Ok(decision) => break decision,
                Err(CheckError::Finding(finding)) => {
                    break Decision { findings: vec![*finding], ..Decision::default() };
                }
                Err(CheckError::Error(error))
                    if error.kind == ErrorKind::Stale && tries_left > 0 =>
                {
                    tries_left -= 1;
                    view.look_again();
                }
                Err(CheckError::Error(error)) => return Err(error),
            }
        };
        let registry = self.session.env.registry;
        view.judge(&mut decision.changes).await?;
        if view.is_preview() {
            note_replaced_objects(&cx, &mut decision);
        }
        let mut hazards = registry.check_changes(view, &decision.changes).await?;
        hazards.extend(view.check_new_pods(&decision.changes).await?);
        hazards.extend(server_warnings(&decision.changes));
        hazards
            .extend(lockout::check(view, &decision.changes, &self.session.lease_location()).await?);
        decision.findings.extend(step.lints().iter().cloned().chain(hazards));
        decision.findings.iter_mut().for_each(|finding| finding.apply_accept(&planned.accept));
        Ok(decision)
    }
}

fn server_warnings(changes: &[Change]) -> impl Iterator<Item = Finding> {
    let effects = changes.iter().flat_map(|change| &change.effects);
    effects.filter(|effect| !effect.warnings.is_empty() && !effect.is_transient()).map(|effect| {
        let cause = format!("the server warns: {}", effect.warnings.join("; "));
        Finding::new(
            SERVER_WARNING,
            &effect.target,
            cause,
            "see whether the object needs correcting",
        )
    })
}

/// Links each creation to the object that it replaces, so the preview shows changes and restarts.
fn note_replaced_objects(cx: &Context<'_>, decision: &mut Decision) {
    let effects = decision.changes.iter_mut().flat_map(|change| &mut change.effects);
    let made: Vec<_> =
        effects.filter(|effect| effect.before.is_none() && !effect.is_transient()).collect();
    let deletions = cx.deletions(made.iter().map(|effect| &effect.target));
    for effect in made {
        effect.replaces =
            deletions.get(&effect.target).and_then(|deletion| deletion.before.clone());
        if let Some((old, new)) = effect.replaces.as_ref().zip(effect.after.as_mut())
            && cx.view.is_read_only()
        {
            *new = new.with_content(respelled_as(&old.content(), new.content()));
        }
    }
}
