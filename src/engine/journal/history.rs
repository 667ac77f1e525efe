//! One plan's runs on one cluster.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{Run, RunId, RunState, Seq};
use crate::engine::Effect;

/// The runs, oldest first.
#[derive(Default)]
pub struct History(pub Vec<Run>);

impl History {
    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.0.iter().rfind(|run| run.header.id == id)
    }

    pub fn run_mut(&mut self, id: RunId) -> Option<&mut Run> {
        self.0.iter_mut().rfind(|run| run.header.id == id)
    }

    /// Takes each fingerprint that is masked, for want of the key, to be the step's present one.
    /// Returns those steps.
    pub fn assume_unedited(&mut self, present: &HashMap<&str, &str>) -> HashSet<String> {
        let mut assumed = HashSet::new();
        for Run { graph, steps, .. } in &mut self.0 {
            let planned = graph.iter_mut().map(|node| (&node.id, &mut node.fingerprint));
            let completions = steps
                .iter_mut()
                .flat_map(|(id, step)| step.completions.iter_mut().map(move |(_, it)| (id, it)));
            for (id, fingerprint) in
                planned.chain(completions).filter(|(_, it)| hex::decode(&**it).is_err())
            {
                *fingerprint = present.get(id.as_str()).copied().unwrap_or_default().to_owned();
                assumed.insert(id.clone());
            }
        }
        assumed
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.0.iter().any(|run| run.header.uid == uid)
    }

    /// Returns the oldest run of an unfinished rollback, unless a later run has built on top of it.
    pub fn unfinished_rollback(&self) -> Option<&Run> {
        let is_built_on = |run: &Run| {
            let is_later = |other: &&Run| {
                other.header.started > run.updated
                    && !matches!(other.state, RunState::Rollback { .. })
            };
            self.0.iter().filter(is_later).any(Run::changed_something)
        };
        self.0.iter().find(|run| run.is_mid_rollback() && !is_built_on(run))
    }

    /// Returns the run that has left the cluster partly changed, if there is one.
    pub fn unfinished(&self) -> Option<&Run> {
        self.unfinished_rollback().or(self.0.last().filter(|run| run.is_unfinished()))
    }

    /// Returns the entry at which a step was first done in its present form. Runs before
    /// `first_run` are ignored.
    pub fn finished_since(&self, step: &str, fingerprint: &str, first_run: RunId) -> Option<Seq> {
        let runs = self.0.iter().rev().take_while(|run| run.header.id >= first_run);
        let completions = runs
            .filter_map(|run| run.steps.get(step))
            .flat_map(|step| step.completions.iter().rev());
        completions.take_while(|(_, then)| then == fingerprint).last().map(|(seq, _)| *seq)
    }

    /// Returns the entry at which a step was last done, if it has not been edited since.
    pub fn last_done(&self, step: &str, fingerprint: &str) -> Option<Seq> {
        let (seq, then) = self.last_completion(step)?;
        (then == fingerprint).then_some(*seq)
    }

    fn last_completion(&self, step: &str) -> Option<&(Seq, String)> {
        self.0.iter().rev().find_map(|run| run.steps.get(step)?.completions.last())
    }

    pub fn effects_in_place(&self) -> impl Iterator<Item = &Effect> {
        self.effects_after(0, |_| true).map(|(_, effect)| effect)
    }

    /// Returns every effect that is known to have happened, those of rollbacks included.
    pub fn confirmed_effects(&self) -> impl Iterator<Item = &Effect> {
        let changes = self.0.iter().flat_map(|run| run.changes.values());
        changes.flat_map(|change| change.effects()).filter(|effect| !effect.is_unconfirmed)
    }

    pub fn last_rollback_of(&self, step: &str) -> Option<Timestamp> {
        self.0.iter().filter_map(|run| run.steps.get(step)?.last_rollback).max()
    }

    /// Returns a step's newest effect that is still in place, with its run and its time.
    pub fn latest_effect_of(&self, step: &str) -> Option<(RunId, Timestamp, Effect)> {
        self.0.iter().rev().find_map(|run| {
            let (change, effect) = run.effects_of(step).last()?;
            Some((run.header.id, change.at, effect.clone()))
        })
    }

    /// Whether a step has changed something after `since`, and has not been done since that.
    pub fn is_under_way(&self, step: &str, since: Timestamp) -> bool {
        let first = self.last_completion(step).map_or(0, |(seq, _)| *seq);
        let mut changes = self.0.iter().flat_map(|run| run.changes.range(first..));
        changes.any(|(_, it)| {
            it.step == step && it.at > since && it.effects_in_place().next().is_some()
        })
    }

    /// Whether any of the chosen steps has changed the cluster after `since`, or been undone.
    pub fn changed_after(&self, since: Seq, chosen: impl Fn(&str) -> bool) -> bool {
        let mut changes = self.0.iter().flat_map(|run| run.changes.range(since..));
        changes.any(|(_, change)| {
            chosen(&change.step) && change.effects().any(|effect| !effect.is_transient())
        })
    }

    /// Returns the chosen steps' effects after `since` that are still in place, oldest first.
    pub fn effects_after(
        &self,
        since: Seq,
        chosen: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (Seq, &Effect)> {
        let changes = self.0.iter().flat_map(move |run| run.changes.range(since..));
        changes
            .filter(move |(_, change)| chosen(&change.step))
            .flat_map(|(seq, change)| change.effects_in_place().map(|(_, effect)| (*seq, effect)))
    }
}
