//! Removes old runs, but keeps the record of what the plan has done.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

use super::store::Database;
use super::{History, Run, RunHeader, StateDir, StateLock, StepNode};
use crate::engine::{Registry, Role};
use crate::error::{IoContext, Result};
use crate::model::object::LOCAL_GROUP;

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
    fn redundant(&self) -> Option<&Run> {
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
    pub fn prune(
        &self,
        plan: Option<&str>,
        retention: &Retention,
        lock: Option<&StateLock>,
    ) -> Result<Vec<(RunHeader, Pruned)>> {
        let mut pruned = Vec::new();
        for history in self.histories(plan)? {
            let has_any = |(run, what): &(&Run, Pruned)| {
                *what == Pruned::Run || self.files_of(&run.header).next().is_some()
            };
            pruned.extend(
                history
                    .prunable(retention, self.registry)
                    .into_iter()
                    .filter(has_any)
                    .map(|(run, what)| (run.header.clone(), what)),
            );
        }
        if lock.is_none() {
            return Ok(pruned);
        }
        for (run, what) in &pruned {
            self.remove(run, *what)?;
        }
        Ok(pruned)
    }

    /// Removes a redundant run, so that scheduled runs with nothing to do do not grow the journal.
    pub fn drop_redundant_run(&self, history: &History, _: &StateLock) -> Result<()> {
        history.redundant().map_or(Ok(()), |run| self.remove(&run.header, Pruned::Run))
    }

    /// Loads one history for each plan on each cluster.
    fn histories(&self, plan: Option<&str>) -> Result<Vec<History>> {
        let Some(store) = self.store()? else { return Ok(Vec::new()) };
        let mut headers = store.headers(plan)?;
        let key = |run: &RunHeader| (run.plan.clone(), run.cluster.uid.clone());
        headers.sort_by_key(key);
        let load = |runs: &[RunHeader]| {
            runs.iter().map(|run| store.load(run.clone())).collect::<Result<_>>().map(History)
        };
        headers.chunk_by(|a, b| key(a) == key(b)).map(load).collect()
    }

    fn files_of(&self, run: &RunHeader) -> impl Iterator<Item = std::path::PathBuf> {
        [self.backups(run), self.logs(run)].into_iter().filter(|folder| folder.exists())
    }

    /// Removes a run's data. The files go first, since only the run's record says where they are.
    fn remove(&self, run: &RunHeader, what: Pruned) -> Result<()> {
        self.files_of(run)
            .try_for_each(|folder| std::fs::remove_dir_all(&folder).doing("remove", &folder))?;
        if what == Pruned::Files {
            return Ok(());
        }
        let leftovers = self.leftovers(run);
        if leftovers.exists() {
            std::fs::remove_file(&leftovers).doing("remove", &leftovers)?;
        }
        Database::remove(&self.journal(), run.id)
    }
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
