//! A run's state, built from its entries. Old and new entries go through the same code.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::{EffectId, Ending, Entry, Record, RunId, Seq, StepNode, StepOutcome};
use crate::clients::k8s::Cluster;
use crate::engine::backup_file::Save;
use crate::engine::change::settle::WriteOutcome;
use crate::engine::{Effect, Purpose, Reversibility};
use crate::model::finding::{Acceptance, Subject};
use crate::model::object::{FieldPath, ObjectRef, text};

#[derive(Clone, Debug)]
pub struct RunHeader {
    /// The number that people use. It counts up within one state directory.
    pub id: RunId,
    /// Names the run in the cluster: on the Lease and on Helm records.
    pub uid: String,
    pub plan: String,
    pub cluster: Cluster,
    pub started: Timestamp,
}

/// One intent, and what has become of it since.
#[derive(Clone, Debug)]
pub struct JournaledChange {
    pub at: Timestamp,
    pub step: String,
    pub batch: String,
    pub undoing: bool,
    pub verdict: Reversibility,
    /// The effects by index. One that turned out not to have happened is removed.
    pub effects: BTreeMap<usize, Box<Effect>>,
    /// When no write can still land. This is `None` until the effects have been checked.
    pub quiet_at: Option<Timestamp>,
    /// For each effect that a rollback has dealt with, the fields that it had to leave.
    pub left: HashMap<usize, Vec<FieldPath>>,
}

impl JournaledChange {
    pub fn effects(&self) -> impl DoubleEndedIterator<Item = &Effect> + Clone {
        self.effects.values().map(Box::as_ref)
    }

    pub fn unconfirmed(&self) -> impl Iterator<Item = (usize, &Effect)> {
        self.effects
            .iter()
            .filter(|(_, effect)| effect.is_unconfirmed)
            .map(|(index, effect)| (*index, &**effect))
    }

    /// Returns the effects that are still in place, wholly or in part.
    pub fn effects_in_place(&self) -> impl Iterator<Item = (usize, &Effect)> {
        let is_in_place = |index: &usize| {
            !self.undoing && self.left.get(index).is_none_or(|left| !left.is_empty())
        };
        self.effects
            .iter()
            .filter(move |(index, _)| is_in_place(index))
            .map(|(index, effect)| (*index, &**effect))
    }
}

#[derive(Clone, Debug, Default)]
pub struct StepHistory {
    /// This is `None` while the step runs, or if it was interrupted.
    pub outcome: Option<StepOutcome>,
    pub rolled_back: bool,
    /// When a rollback last included the step.
    pub last_rollback: Option<Timestamp>,
    /// The entry and the step's fingerprint for each time that it was done.
    pub completions: Vec<(Seq, String)>,
    /// Backup files, with the number of objects in each.
    pub saved: Vec<(Save, usize)>,
    /// The findings that the plan has accepted for it, each limited to its subject and its cause.
    pub accepted: Vec<Acceptance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// With no ending, the run is still going or was interrupted.
    Apply(Option<Ending>),
    Rollback {
        whole: bool,
        ending: Option<Ending>,
    },
}

#[derive(Clone, Debug)]
pub struct Run {
    pub header: RunHeader,
    pub state: RunState,
    pub updated: Timestamp,
    pub by: String,
    pub graph: Vec<StepNode>,
    pub steps: HashMap<String, StepHistory>,
    pub changes: BTreeMap<Seq, JournaledChange>,
    /// The steps that its latest rollback was limited to.
    pub rollback_steps: Option<Vec<String>>,
    /// What its rollbacks have had to leave, at any time.
    pub left_subjects: Vec<Subject>,
    applied: bool,
    /// The changes of each step, and those of each object, oldest first.
    by_step: HashMap<String, Vec<Seq>>,
    by_target: HashMap<ObjectRef, Vec<Seq>>,
}

impl Run {
    pub fn new(header: RunHeader) -> Self {
        Self {
            state: RunState::Apply(None),
            updated: header.started,
            header,
            by: String::new(),
            graph: Vec::new(),
            steps: HashMap::new(),
            changes: BTreeMap::new(),
            rollback_steps: None,
            left_subjects: Vec::new(),
            applied: false,
            by_step: HashMap::new(),
            by_target: HashMap::new(),
        }
    }

    pub fn apply_entry(&mut self, Entry { seq, at, record }: Entry) {
        self.updated = at;
        match record {
            Record::ApplyBegan { steps, by } => {
                // A step that was removed from the plan may still have to be undone.
                let staying: HashSet<_> = steps.iter().map(|step| &step.id).collect();
                self.graph
                    .retain(|old| !staying.contains(&old.id) && self.steps.contains_key(&old.id));
                self.graph.extend(steps);
                self.state = RunState::Apply(None);
                self.by = by;
            }
            Record::ApplyEnded(ending) => {
                self.state = RunState::Apply(Some(ending));
                self.applied = ending == Ending::Complete;
            }
            Record::StepBegan { step } => {
                let step = self.steps.entry(step).or_default();
                step.outcome = None;
                step.rolled_back = false;
            }
            Record::StepEnded { step, fingerprint, outcome } => {
                let step = self.steps.entry(step).or_default();
                if matches!(outcome, StepOutcome::Done(_)) {
                    step.completions.push((seq, fingerprint));
                }
                step.outcome = Some(outcome);
            }
            Record::Found { step, findings } => {
                if matches!(self.state, RunState::Rollback { .. }) {
                    self.left_subjects
                        .extend(findings.iter().map(|it| Subject::from(text(&it["subject"]))));
                } else if let Some(step) = step.and_then(|step| self.steps.get_mut(&step)) {
                    let accepted = findings.iter().filter(|it| it["accepted"] == true);
                    step.accepted.extend(accepted.map(|it| {
                        Acceptance::of(
                            text(&it["code"]),
                            it["group"].as_str(),
                            text(&it["subject"]),
                        )
                    }));
                }
            }
            Record::Saved { step, save, objects } => {
                self.steps.entry(step).or_default().saved.push((save, objects));
            }
            Record::Intent { step, batch, effects, undoing, verdict, .. } => {
                self.by_step.entry(step.clone()).or_default().push(seq);
                for effect in &effects {
                    let changes = self.by_target.entry(effect.target.clone()).or_default();
                    changes.push(seq);
                    changes.dedup();
                }
                let effects = effects
                    .into_iter()
                    .map(|effect| Box::new(Effect { is_unconfirmed: true, ..effect }))
                    .enumerate();
                let effects = effects.collect();
                let left = HashMap::new();
                let verdict = verdict.unwrap_or(Reversibility::Reversible);
                self.changes.insert(
                    seq,
                    JournaledChange {
                        at,
                        step,
                        batch,
                        undoing,
                        verdict,
                        effects,
                        quiet_at: None,
                        left,
                    },
                );
            }
            Record::Settled { intent, outcomes, quiet_at } => {
                self.settle(intent, outcomes, quiet_at)
            }
            Record::RollbackBegan { steps, by } => {
                for (id, step) in &mut self.steps {
                    if steps.as_ref().is_none_or(|steps| steps.contains(id)) {
                        step.completions.clear();
                        step.rolled_back = true;
                        step.last_rollback = Some(at);
                    }
                }
                let whole =
                    steps.is_none() || matches!(self.state, RunState::Rollback { whole: true, .. });
                self.state = RunState::Rollback { whole, ending: None };
                self.by = by;
                self.rollback_steps = steps.filter(|_| !whole);
            }
            Record::Undone { effects, left } => {
                for EffectId { intent, index } in effects {
                    if let Some(change) = self.changes.get_mut(&intent) {
                        change.left.insert(index, left.clone());
                    }
                }
            }
            Record::RollbackEnded(ended) => {
                if let RunState::Rollback { ending, .. } = &mut self.state {
                    *ending = Some(ended);
                }
            }
        }
    }

    fn settle(&mut self, intent: Seq, outcomes: Vec<WriteOutcome>, quiet_at: Timestamp) {
        let Some(change) = self.changes.get_mut(&intent) else { return };
        let mut unconfirmed: HashMap<_, _> =
            change.effects.extract_if(.., |_, effect| effect.is_unconfirmed).collect();
        for outcome in outcomes {
            let (WriteOutcome::Landed { index, .. } | WriteOutcome::Unconfirmed { index }) =
                outcome;
            let Some(mut effect) = unconfirmed.remove(&index) else { continue };
            if let WriteOutcome::Landed { after, .. } = outcome {
                effect.after = after;
                effect.is_unconfirmed = false;
            }
            change.effects.insert(index, effect);
        }
        change.quiet_at = Some(quiet_at);
    }

    /// Packs the objects of a settled change, if the run is large enough for its memory to matter.
    pub fn pack(&mut self, intent: Seq) {
        const LARGE: usize = 100;
        let is_large = self.changes.len() > LARGE;
        let Some(change) = self.changes.get_mut(&intent).filter(|_| is_large) else { return };
        for effect in change.effects.values_mut().filter(|effect| !effect.is_unconfirmed) {
            for object in effect.before.iter_mut().chain(&mut effect.after) {
                *object = object.packed();
            }
        }
    }

    /// Whether it has had, or may have had, any effect on the cluster.
    pub fn changed_something(&self) -> bool {
        self.changes
            .values()
            .any(|change| !change.undoing && change.effects().any(|effect| !effect.is_transient()))
    }

    /// Returns the workloads that it deleted without their pods, and has not yet recreated.
    pub fn detached(&self) -> Vec<String> {
        let mut targets = Vec::new();
        for (_, effect) in self.changes.values().flat_map(JournaledChange::effects_in_place) {
            targets.retain(|it| *it != &effect.target);
            targets.extend((effect.purpose == Purpose::Detach).then_some(&effect.target));
        }
        targets.iter().map(ToString::to_string).collect()
    }

    /// Whether a rollback was interrupted, paused, or stopped by errors.
    pub fn is_mid_rollback(&self) -> bool {
        matches!(
            self.state,
            RunState::Rollback { ending: None | Some(Ending::Paused | Ending::Failed), .. }
        )
    }

    /// Whether the next `apply` carries on with this run.
    pub fn is_resumable(&self) -> bool {
        !self.applied && !matches!(self.state, RunState::Rollback { whole: true, .. })
    }

    pub fn has_changes_in_place(&self) -> bool {
        self.changes
            .values()
            .any(|change| change.effects_in_place().any(|(_, effect)| !effect.is_transient()))
    }

    /// Whether it has left the cluster partly changed.
    pub fn is_unfinished(&self) -> bool {
        self.is_mid_rollback() || (self.is_resumable() && self.has_changes_in_place())
    }

    pub fn has_done(&self, step: &str) -> bool {
        self.steps.get(step).is_some_and(|step| !step.completions.is_empty())
    }

    /// Returns the effects of one step that are still in place, oldest first.
    pub fn effects_of<'a>(
        &'a self,
        step: &'a str,
    ) -> impl Iterator<Item = (&'a JournaledChange, &'a Effect)> {
        self.changes_at(self.by_step.get(step))
            .flat_map(|change| change.effects_in_place().map(move |(_, effect)| (change, effect)))
    }

    /// Returns the effects on one object that are still in place, oldest first.
    pub fn effects_on<'a>(&'a self, target: &'a ObjectRef) -> impl Iterator<Item = &'a Effect> {
        let changes = self.changes_at(self.by_target.get(target));
        let effects = changes.flat_map(JournaledChange::effects_in_place).map(|(_, effect)| effect);
        effects.filter(move |effect| effect.target == *target)
    }

    fn changes_at<'a>(
        &'a self,
        entries: Option<&'a Vec<Seq>>,
    ) -> impl Iterator<Item = &'a JournaledChange> {
        entries.into_iter().flatten().filter_map(|seq| self.changes.get(seq))
    }
}
