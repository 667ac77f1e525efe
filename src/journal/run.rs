//! A run, as the sum of its entries. Reading old entries and making new ones use the same fold.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::{EffectId, Ending, Entry, Record, RunId, Seq, StepNode, StepOutcome};
use crate::backup::Save;
use crate::change::settle::Fate;
use crate::change::{Effect, Transfer};
use crate::k8s::Cluster;
use crate::object::FieldPath;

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
pub struct Deed {
    pub at: Timestamp,
    pub step: String,
    pub batch: String,
    pub undoing: bool,
    /// By index. An effect that turned out not to have happened is gone from here.
    pub effects: BTreeMap<usize, Effect>,
    /// `None` until anyone has looked for the effects.
    pub quiet_at: Option<Timestamp>,
    /// For each effect that a rollback has dealt with, the fields that it had to leave.
    pub left: HashMap<usize, Vec<FieldPath>>,
}

impl Deed {
    pub fn doubts(&self) -> impl Iterator<Item = (usize, &Effect)> {
        self.effects
            .iter()
            .filter(|(_, effect)| effect.in_doubt)
            .map(|(index, effect)| (*index, effect))
    }

    /// The effects that are still in place, wholly or in part.
    pub fn standing(&self) -> impl Iterator<Item = (usize, &Effect)> {
        let stands = |index: &usize| {
            !self.undoing && self.left.get(index).is_none_or(|left| !left.is_empty())
        };
        self.effects
            .iter()
            .filter(move |(index, _)| stands(index))
            .map(|(index, effect)| (*index, effect))
    }
}

#[derive(Clone, Debug, Default)]
pub struct StepHistory {
    /// `None` while it runs, or if it was cut off.
    pub outcome: Option<StepOutcome>,
    pub rolled_back: bool,
    /// When a rollback last reached it.
    pub last_rollback: Option<Timestamp>,
    /// Each time that it was done, and what it was then.
    pub completions: Vec<(Seq, String)>,
    /// Backup files, with the number of objects in each.
    pub saved: Vec<(Save, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// With no ending, it is running or was cut off.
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
    pub deeds: BTreeMap<Seq, Deed>,
    /// What its latest rollback was limited to.
    pub rollback_steps: Option<Vec<String>>,
    applied: bool,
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
            deeds: BTreeMap::new(),
            rollback_steps: None,
            applied: false,
        }
    }

    pub fn absorb(&mut self, Entry { seq, at, record }: Entry) {
        self.updated = at;
        match record {
            Record::ApplyBegan { steps, by } => {
                // A step that has left the plan may still have to be undone.
                let staying: HashSet<_> = steps.iter().map(|step| &step.id).collect();
                self.graph
                    .retain(|old| !staying.contains(&old.id) && self.steps.contains_key(&old.id));
                self.graph.extend(steps);
                (self.state, self.by) = (RunState::Apply(None), by);
            }
            Record::ApplyEnded(ending) => {
                (self.state, self.applied) =
                    (RunState::Apply(Some(ending)), ending == Ending::Complete);
            }
            Record::StepBegan { step } => {
                let step = self.steps.entry(step).or_default();
                (step.outcome, step.rolled_back) = (None, false);
            }
            Record::StepEnded { step, fingerprint, outcome } => {
                let step = self.steps.entry(step).or_default();
                step.completions
                    .extend(matches!(outcome, StepOutcome::Done(_)).then_some((seq, fingerprint)));
                step.outcome = Some(outcome);
            }
            Record::Found { .. } => {}
            Record::Saved { step, save, objects } => {
                self.steps.entry(step).or_default().saved.push((save, objects));
            }
            Record::Intent { step, batch, effects, undoing, .. } => {
                let effects = effects
                    .into_iter()
                    .map(|effect| Effect { in_doubt: true, ..effect })
                    .enumerate();
                let (effects, left) = (effects.collect(), HashMap::new());
                self.deeds
                    .insert(seq, Deed { at, step, batch, undoing, effects, quiet_at: None, left });
            }
            Record::Settled { intent, fates, quiet_at } => self.settle(intent, fates, quiet_at),
            Record::RollbackBegan { steps, by } => {
                for (id, step) in &mut self.steps {
                    if steps.as_ref().is_none_or(|steps| steps.contains(id)) {
                        step.completions.clear();
                        (step.rolled_back, step.last_rollback) = (true, Some(at));
                    }
                }
                let whole =
                    steps.is_none() || matches!(self.state, RunState::Rollback { whole: true, .. });
                (self.state, self.by) = (RunState::Rollback { whole, ending: None }, by);
                self.rollback_steps = steps.filter(|_| !whole);
            }
            Record::Undone { effects, left } => {
                for EffectId { intent, index } in effects {
                    self.deeds
                        .entry(intent)
                        .and_modify(|deed| drop(deed.left.insert(index, left.clone())));
                }
            }
            Record::RollbackEnded(ended) => {
                if let RunState::Rollback { ending, .. } = &mut self.state {
                    *ending = Some(ended);
                }
            }
        }
    }

    fn settle(&mut self, intent: Seq, fates: Vec<Fate>, quiet_at: Timestamp) {
        let Some(deed) = self.deeds.get_mut(&intent) else { return };
        let mut doubts: HashMap<_, _> =
            deed.effects.extract_if(.., |_, effect| effect.in_doubt).collect();
        for fate in fates {
            let (Fate::Landed { index, .. } | Fate::InDoubt { index }) = fate;
            let Some(mut effect) = doubts.remove(&index) else { continue };
            if let Fate::Landed { after, .. } = fate {
                (effect.after, effect.in_doubt) = (after, false);
            }
            deed.effects.insert(index, effect);
        }
        deed.quiet_at = Some(quiet_at);
    }

    /// Whether it has had, or may have had, any effect on the cluster.
    pub fn changed_something(&self) -> bool {
        self.deeds
            .values()
            .any(|deed| !deed.undoing && deed.effects.values().any(|effect| !effect.transient))
    }

    /// The workloads that it has deleted from around their pods, and has yet to make again.
    pub fn detached(&self) -> Vec<String> {
        let mut targets = Vec::new();
        for (_, effect) in self.deeds.values().flat_map(Deed::standing) {
            targets.retain(|it| *it != &effect.target);
            targets.extend((effect.transfer == Some(Transfer::Detach)).then_some(&effect.target));
        }
        targets.iter().map(ToString::to_string).collect()
    }

    /// Whether a rollback was cut off, paused, or stopped by errors.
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
        self.deeds.values().any(|deed| deed.standing().any(|(_, effect)| !effect.transient))
    }

    /// Whether it has left the cluster somewhere between its start and its end.
    pub fn is_unfinished(&self) -> bool {
        self.is_mid_rollback() || (self.is_resumable() && self.has_changes_in_place())
    }

    /// The effects of one step that are still in place, oldest first.
    pub fn effects_of<'a>(&'a self, step: &'a str) -> impl Iterator<Item = (&'a Deed, &'a Effect)> {
        let deeds = self.deeds.values().filter(move |deed| deed.step == step);
        deeds.flat_map(|deed| deed.standing().map(move |(_, effect)| (deed, effect)))
    }
}
