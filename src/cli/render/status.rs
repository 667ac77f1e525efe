//! The status of a run and its steps, in the words that `status` and `report` share.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::clients::k8s::Cluster;
use crate::engine::journal::{Ending, Run, RunId, RunState};
use crate::engine::{Effect, Reversibility};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    pub run: RunId,
    pub plan: String,
    pub cluster: Cluster,
    pub status: &'static str,
    pub started: Timestamp,
    pub updated: Timestamp,
    pub by: String,
    /// How many objects it has changed, and how many of those changes are still in place.
    pub changed: usize,
    pub in_place: usize,
    pub next: Option<&'static str>,
    pub steps: Vec<StepStatus>,
}

#[derive(Serialize)]
pub struct StepStatus {
    pub id: String,
    pub kind: String,
    pub status: &'static str,
    pub message: String,
    /// The worst verdict on its changes, if it has made any.
    pub undo: Option<Reversibility>,
}

pub fn describe(run: &Run, is_active: bool) -> RunStatus {
    let status = match run.state {
        RunState::Apply(None) if is_active => "running",
        RunState::Apply(None) => "interrupted",
        RunState::Apply(Some(Ending::Complete)) => "done",
        RunState::Apply(Some(Ending::Partial)) => "partly done",
        RunState::Apply(Some(Ending::Paused)) => "paused",
        RunState::Apply(Some(Ending::Failed)) => "failed",
        RunState::Rollback { ending: None, .. } if is_active => "rolling back",
        RunState::Rollback { ending: None | Some(Ending::Paused), .. } => "rollback interrupted",
        RunState::Rollback { ending: Some(Ending::Complete), whole: true } => "rolled back",
        RunState::Rollback { ending: Some(Ending::Complete), whole: false } => "partly rolled back",
        RunState::Rollback { ending: Some(Ending::Partial | Ending::Failed), .. } => {
            "rollback incomplete"
        }
    };
    let next = match (run.is_mid_rollback(), run.is_resumable()) {
        _ if is_active => None,
        (true, _) => Some("the same `migrate rollback` carries on with its rollback"),
        (_, true) if run.changed_something() => {
            Some("the same `migrate apply` resumes it, and `migrate rollback PLAN` takes it back")
        }
        (_, true) => Some("the same `migrate apply` resumes it"),
        _ => None,
    };
    let mut verdicts: HashMap<&str, Vec<&Reversibility>> = HashMap::new();
    for change in run.changes.values().filter(|it| !it.undoing && !it.effects.is_empty()) {
        verdicts.entry(&change.step).or_default().push(&change.verdict);
    }
    let steps = run.graph.iter().map(|node| {
        let (status, message) = match run.steps.get(&node.id) {
            None => ("not started", ""),
            Some(step) if step.rolled_back && run.effects_of(&node.id).next().is_some() => {
                ("not undone", "")
            }
            Some(step) if step.rolled_back => ("rolled back", ""),
            Some(step) => step
                .outcome
                .as_ref()
                .map_or((if is_active { "running" } else { "interrupted" }, ""), |o| o.parts()),
        };
        StepStatus {
            id: node.id.clone(),
            kind: node.kind.clone(),
            status,
            message: message.to_owned(),
            undo: verdicts.get(node.id.as_str()).map(|it| Reversibility::worst_of(it)),
        }
    });
    let changes = || run.changes.values().filter(|change| !change.undoing);
    RunStatus {
        run: run.header.id,
        plan: run.header.plan.clone(),
        cluster: run.header.cluster.clone(),
        status,
        started: run.header.started,
        updated: run.updated,
        by: run.by.clone(),
        changed: objects(changes().flat_map(|change| change.effects())),
        in_place: objects(
            changes().flat_map(|change| change.effects_in_place()).map(|(_, effect)| effect),
        ),
        next,
        steps: steps.collect(),
    }
}

fn objects<'a>(effects: impl Iterator<Item = &'a Effect>) -> usize {
    effects
        .filter(|effect| !effect.is_transient())
        .map(|effect| &effect.target)
        .collect::<HashSet<_>>()
        .len()
}
