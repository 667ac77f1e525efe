//! Removes old runs, but keeps the record of what the plan has done.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::{History, Journal, Reading, Run, RunHeader, StateDir, StateLock, StepNode};
use crate::engine::{Registry, Role};
use crate::error::Result;
use crate::model::object::LOCAL_GROUP;
use crate::support::files;

pub struct Retention {
    /// How many of each plan's newest runs are kept in full.
    pub keep: usize,
    /// Any run that was active since this time is also kept in full.
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Pruned {
    Run,
    /// Only backups and logs are removed. The run is the only record of changes still in place.
    Files,
}

impl History {
    /// Returns the runs that can be pruned, newest first.
    fn prunable(&self, retention: &Retention, registry: Registry) -> Vec<(&Run, Pruned)> {
        let is_gate = |step: &&StepNode| {
            registry.step_kinds().any(|kind| kind.name == step.kind && kind.role == Role::Gate)
        };
        let mut repeated = HashSet::new();
        let mut cancelled_gates = HashSet::new();
        let mut found = Vec::new();
        for (age, run) in self.0.iter().rev().enumerate() {
            let mut is_sole_record = false;
            for change in run.changes.values() {
                for (_, effect) in
                    change.effects_in_place().filter(|(_, effect)| effect.is_lasting())
                {
                    // A command is identified by its step alone, other effects by their fields.
                    let paths = if effect.target.resource.group == LOCAL_GROUP {
                        Vec::new()
                    } else {
                        effect.paths()
                    };
                    let key = (&change.step, &effect.target, paths);
                    is_sole_record |= !repeated.contains(&key);
                    // An unfinished run may still be rolled back, so it replaces no older record.
                    if !run.is_unfinished() {
                        repeated.insert(key);
                    }
                }
            }
            // A gate's latest rollback is kept, or the approval it cancelled would count again.
            for gate in run.graph.iter().filter(is_gate) {
                if run.steps.get(&gate.id).is_some_and(|step| step.last_rollback.is_some()) {
                    is_sole_record |= cancelled_gates.insert(&gate.id);
                }
            }
            let is_recent =
                age < retention.keep || retention.since.is_some_and(|since| run.updated >= since);
            if !is_recent && !run.is_resumable() && !run.is_mid_rollback() {
                found.push((run, if is_sole_record { Pruned::Files } else { Pruned::Run }));
            }
        }
        found
    }

    /// Returns the second-newest run, if the newest repeated its steps and both only read.
    pub(in crate::engine) fn redundant(&self) -> Option<&Run> {
        let [.., earlier, latest] = self.0.as_slice() else { return None };
        let only_looked = |run: &Run| {
            !run.is_resumable()
                && !run.changed_something()
                && run.steps.values().all(|step| step.saved.is_empty())
        };
        let is_repeated = |step: &String| latest.has_done(step);
        (only_looked(earlier) && only_looked(latest) && earlier.steps.keys().all(is_repeated))
            .then_some(earlier)
    }
}

impl StateDir {
    /// Prunes old runs. Without the lock, it only lists what would be removed.
    pub async fn prune(
        &self,
        plan: Option<&str>,
        retention: &Retention,
        lock: Option<&StateLock>,
    ) -> Result<Vec<(RunHeader, Pruned)>> {
        let reading = self.read().await?;
        let mut pruned = Vec::new();
        for history in histories(&reading, plan)? {
            let found = history.prunable(retention, self.registry);
            pruned.extend(found.into_iter().map(|(run, what)| (run.header.clone(), what)));
        }
        let mut stored = BTreeSet::new();
        for folder in ["backups", "logs", "leftovers"].into_iter().filter(|_| !pruned.is_empty()) {
            stored.extend(self.list(&self.path().join(folder)).await?);
        }
        let paths = |(run, what): &(RunHeader, Pruned)| {
            let [backups, logs, leftovers] = self.files_of(run);
            [backups, logs].into_iter().chain((*what == Pruned::Run).then_some(leftovers))
        };
        let within = |path: PathBuf| {
            stored.range(path.clone()..).take_while(move |it| it.starts_with(&path))
        };
        pruned.retain(|it| it.1 == Pruned::Run || paths(it).flat_map(within).next().is_some());
        let Some(lock) = lock.filter(|_| !pruned.is_empty()) else { return Ok(pruned) };

        let writer = lock.writer("(pruning)", None);
        reading.check_free_for(&writer)?;
        // The files go first, since only a run's record says where they are.
        self.unpublish(&Vec::from_iter(pruned.iter().flat_map(paths).flat_map(within))).await?;
        pruned.iter().flat_map(paths).try_for_each(|path| files::remove(&path))?;
        let whole = Vec::from_iter(
            pruned.iter().filter(|(_, what)| *what == Pruned::Run).map(|(run, _)| run.id),
        );
        if !whole.is_empty() {
            let journal = Journal::open(self, &reading, writer)?;
            journal.remove_runs(whole).await?;
            journal.close().await?;
        }
        Ok(pruned)
    }
}

/// Loads one history for each plan on each cluster.
fn histories(reading: &Reading, plan: Option<&str>) -> Result<Vec<History>> {
    let Some(store) = &reading.store else { return Ok(Vec::new()) };
    let mut headers = store.headers(plan)?;
    let key = |run: &RunHeader| (run.plan.clone(), run.cluster.uid.clone());
    headers.sort_by_key(key);
    let load = |runs: &[RunHeader]| {
        runs.iter().map(|run| store.load(run.clone())).collect::<Result<_>>().map(History)
    };
    headers.chunk_by(|a, b| key(a) == key(b)).map(load).collect()
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::*;
    use crate::engine::journal::Ending;
    use crate::engine::testing::{config_map, effect, run_of};

    /// A run that has changed these keys of one ConfigMap, each by itself.
    fn run(id: usize, keys: &str, ending: Ending) -> Run {
        let edit = |key: char| {
            effect(&config_map("a"), json!({"data": {}}), json!({"data": {key.to_string(): ""}}))
        };
        run_of(id as i64, keys.chars().map(edit), ending)
    }

    fn pruned(history: &History, keep: usize) -> Vec<(i64, bool)> {
        let found = history.prunable(&Retention { keep, since: None }, Registry(&[]));
        found.into_iter().map(|(run, what)| (run.header.id, what == Pruned::Run)).collect()
    }

    #[test]
    fn an_old_run_goes_whole_only_if_a_later_one_records_all_its_changes() {
        use Ending::{Complete, Failed};
        for (runs, keep, expected) in [
            ([("x", Complete), ("x", Complete)], 2, vec![]),
            ([("x", Complete), ("x", Complete)], 1, vec![(0, true)]),
            ([("", Complete), ("x", Complete)], 1, vec![(0, true)]),
            ([("xy", Complete), ("x", Complete)], 1, vec![(0, false)]),
            ([("x", Complete), ("x", Failed)], 1, vec![(0, false)]),
            ([("x", Failed), ("x", Complete)], 1, vec![]),
        ] {
            let history = History(
                runs.iter()
                    .enumerate()
                    .map(|(id, (keys, ending))| run(id, keys, *ending))
                    .collect(),
            );
            assert_eq!(pruned(&history, keep), expected, "{runs:?}");
        }
    }

    #[test]
    fn pruning_forgets_no_change_and_no_run_that_is_recent_or_unfinished() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut removed = 0;
        for _ in 0..500 {
            let keys = Vec::from_iter(
                (0..random.usize(1..8))
                    .map(|_| String::from_iter("xyz".chars().filter(|_| random.bool()))),
            );
            let endings = Vec::from_iter(
                keys.iter()
                    .map(|_| if random.u8(..5) == 0 { Ending::Paused } else { Ending::Complete }),
            );
            let history =
                History((0..keys.len()).map(|id| run(id, &keys[id], endings[id])).collect());
            let keep = random.usize(1..3);
            let pruned = pruned(&history, keep);
            for &(id, is_whole) in &pruned {
                let id = id as usize;
                assert!(id + keep < keys.len() && endings[id] == Ending::Complete);
                let stays = |other: &usize| {
                    endings[*other] == Ending::Complete && !pruned.contains(&(*other as i64, true))
                };
                let recorded: String =
                    (id..keys.len()).filter(stays).map(|other| keys[other].as_str()).collect();
                assert!(keys[id].chars().all(|key| recorded.contains(key)), "{keys:?} {endings:?}");
                removed += usize::from(is_whole);
            }
        }
        assert!(removed > 100);
    }
}
