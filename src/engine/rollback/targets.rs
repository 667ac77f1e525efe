//! Which runs a rollback undoes, and which of their steps.

use std::collections::HashMap;

use super::RollbackOptions;
use crate::engine::Session;
use crate::engine::codes::STATE_MISSING;
use crate::engine::journal::{
    Ending, History, JournaledChange, Run, RunHeader, RunState, how_to_use,
};
use crate::engine::plan::names_step;
use crate::error::{Error, Result};
use crate::model::finding::Finding;
use crate::support::text::suggest;

pub(super) struct TargetRun {
    pub run: RunHeader,
    /// The steps to undo. `None` means the whole run.
    pub steps: Option<Vec<String>>,
}

impl TargetRun {
    pub fn includes(&self, step: &str) -> bool {
        self.steps.as_ref().is_none_or(|steps| steps.iter().any(|id| id == step))
    }
}

/// Returns the runs to undo, newest first. Runs that have nothing left to undo are left out.
pub(super) fn choose(session: &Session, options: &RollbackOptions) -> Result<Vec<TargetRun>> {
    check_state(session, options)?;
    let history = session.history.borrow();
    let Some(oldest) = oldest_run(&history, options)? else { return Ok(Vec::new()) };
    let runs = || history.0.iter().rev().take_while(|run| run.header.id >= oldest.header.id);
    if let Some(step) = &options.step
        && runs().all(|run| with_dependents(run, step).is_empty())
    {
        let hint = suggest(step, oldest.graph.iter().map(|node| node.id.as_str()));
        return Err(Error::new(format!("run {} has no step `{step}`", oldest.header.id)).hint(hint));
    }
    // An interrupted rollback is resumed with the steps that it had, and no others.
    let resumed = history.unfinished_rollback().filter(|_| options.run.is_none());
    let target = |run: &Run| {
        let steps = match &options.step {
            Some(step) => Some(with_dependents(run, step)),
            None => resumed.and_then(|run| run.rollback_steps.clone()),
        };
        Some(TargetRun { run: run.header.clone(), steps }).filter(|target| has_work(run, target))
    };
    Ok(runs().filter_map(target).collect())
}

/// Refuses a state directory and a cluster that do not belong together.
fn check_state(session: &Session, options: &RollbackOptions) -> Result<()> {
    if let Some(mut behind) = session.behind() {
        behind.apply_accept(&options.accept);
        if behind.blocks() {
            let Finding { code, subject, cause, remedy, .. } = behind;
            let hint = format!("{remedy}; if that is lost, pass --accept {code}:{subject}");
            return Err(Error::new(format!("{cause} ({code})")).hint(hint));
        }
    }
    if let Some(mark) = session.foreign_run() {
        let message = "the cluster has an unfinished run of this plan whose journal is not here";
        let hint = format!("it was in {}; {}", mark.state, how_to_use(&mark.state));
        return Err(Error::new(format!("{message} ({STATE_MISSING})")).hint(hint));
    }
    let is_meant = |run: &&Run| match options.run {
        Some(wanted) => wanted == run.header.id,
        None => run.is_unfinished() || session.history.borrow().0.is_empty(),
    };
    let Some(run) = session.other_cluster_runs.iter().find(is_meant) else { return Ok(()) };
    let Finding { code, cause, remedy, .. } = session.other_cluster(&run.header);
    Err(Error::new(format!("{cause} ({code})")).hint(remedy))
}

fn oldest_run<'h>(history: &'h History, options: &RollbackOptions) -> Result<Option<&'h Run>> {
    if let Some(id) = options.run {
        let unknown = || Error::new(format!("this plan has no run {id} on this cluster"));
        return history
            .run(id)
            .map(Some)
            .ok_or_else(|| unknown().hint("`migrate history` lists the runs"));
    }
    let latest = match &options.step {
        Some(name) => oldest_for_step(history, name),
        None => history.0.iter().rfind(|run| run.changed_something()),
    };
    Ok(history.unfinished_rollback().or(latest).or(history.0.last()))
}

/// Returns the run that a step's latest change is from, since its dependents may have acted in
/// later ones. For a step that has changed nothing, it is their latest run.
fn oldest_for_step<'h>(history: &'h History, name: &str) -> Option<&'h Run> {
    let mut latest = HashMap::new();
    for run in &history.0 {
        let named = acting_steps(run).filter(|step| names_step(name, step));
        latest.extend(named.map(|step| (step, run)));
    }
    let by_dependents = |run: &&Run| {
        let steps = with_dependents(run, name);
        acting_steps(run).any(|step| steps.contains(step))
    };
    latest
        .into_values()
        .min_by_key(|run| run.header.id)
        .or_else(|| history.0.iter().rfind(by_dependents))
}

fn acting_steps(run: &Run) -> impl Iterator<Item = &String> {
    let lasts = |change: &&JournaledChange| change.effects().any(|effect| !effect.is_transient());
    run.changes.values().filter(lasts).map(|change| &change.step)
}

/// Whether rolling back would do anything, if only to close a run or look at its workloads again.
fn has_work(run: &Run, target: &TargetRun) -> bool {
    let has_effects = run
        .changes
        .values()
        .any(|change| target.includes(&change.step) && change.effects_in_place().next().is_some());
    let incomplete =
        matches!(run.state, RunState::Rollback { ending, .. } if ending != Some(Ending::Complete));
    has_effects || incomplete || (run.is_resumable() && target.steps.is_none())
}

fn with_dependents(run: &Run, name: &str) -> Vec<String> {
    let mut chosen: Vec<_> =
        run.graph.iter().map(|node| &node.id).filter(|id| names_step(name, id)).cloned().collect();
    let mut next = 0;
    while let Some(step) = chosen.get(next).cloned() {
        let dependents = run
            .graph
            .iter()
            .filter(|node| node.needs.contains(&step) && !chosen.contains(&node.id));
        chosen.extend(dependents.map(|node| node.id.clone()).collect::<Vec<_>>());
        next += 1;
    }
    chosen
}
