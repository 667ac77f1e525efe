//! `migrate status` and `migrate history`: what the journal says, also while a run goes on.

use std::cmp::Reverse;
use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::identify;
use crate::change::Effect;
use crate::cli::args::{Format, StatusArgs};
use crate::cli::render::page::{Page, outcome_style};
use crate::cli::terminal::Terminal;
use crate::engine::report::FORMAT_VERSION;
use crate::error::Result;
use crate::journal::{Ending, Run, RunId, RunState};
use crate::k8s::Cluster;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RunStatus {
    run: RunId,
    plan: String,
    cluster: Cluster,
    status: &'static str,
    started: Timestamp,
    updated: Timestamp,
    by: String,
    /// How many objects it has changed, and how many of those changes are still in place.
    changed: usize,
    in_place: usize,
    next: Option<&'static str>,
    steps: Vec<StepStatus>,
}

#[derive(Serialize)]
struct StepStatus {
    id: String,
    kind: String,
    status: &'static str,
    message: String,
}

pub fn status(args: &StatusArgs, terminal: &Terminal) -> Result<()> {
    show(args, terminal, true, |page, runs| {
        table(page, runs);
        for run in runs.iter().filter(|_| args.plan.is_some() || runs.len() == 1) {
            page.blank();
            let row = |step: &StepStatus| {
                vec![
                    step.id.clone(),
                    step.kind.clone(),
                    step.status.to_owned(),
                    step.message.clone(),
                ]
            };
            page.table(
                &["STEP", "KIND", "STATUS", ""],
                run.steps.iter().map(row),
                (2, outcome_style),
            );
        }
        for RunStatus { run, next, .. } in runs {
            if let Some(next) = next {
                page.blank().wrapped(0, &format!("Run {run} is unfinished: {next}."));
            }
        }
    })
}

pub fn history(args: &StatusArgs, terminal: &Terminal) -> Result<()> {
    show(args, terminal, false, table)
}

fn show(
    args: &StatusArgs,
    terminal: &Terminal,
    latest_only: bool,
    draw: impl Fn(&mut Page, &[RunStatus]),
) -> Result<()> {
    let state = args.state.dir();
    let plan = args
        .plan
        .as_deref()
        .map(|plan| identify(plan, &args.vars))
        .transpose()?
        .map(|(name, _)| name);
    let mut runs = Vec::new();
    if let Some(store) = state.store()? {
        let active = state.holder().map(|(plan, _)| plan);
        let mut headers = Vec::new();
        for header in store.headers(plan.as_deref())? {
            // A rollback may reach past later runs that changed nothing.
            headers.push((
                if latest_only { store.last_activity(header.id)? } else { header.id },
                header,
            ));
        }
        headers.sort_by_key(|(position, _)| Reverse(*position));
        let mut seen = HashSet::new();
        for (_, header) in headers {
            if seen.insert((header.plan.clone(), header.cluster.uid.clone())) || !latest_only {
                let is_active = active.as_ref() == Some(&header.plan);
                runs.push(describe(&store.load(header)?, is_active));
            }
        }
    }
    let mut page = Page::default();
    match terminal.format {
        Format::Json => terminal.document(&json!({"formatVersion": FORMAT_VERSION, "runs": runs})),
        Format::Text if runs.is_empty() => {
            let of = plan.map(|plan| format!(" of `{plan}`")).unwrap_or_default();
            page.wrapped(0, &format!("There is no run{of} in {}.", state.path().display()));
        }
        Format::Text => draw(&mut page, &runs),
    }
    terminal.out(&page.finish());
    Ok(())
}

fn table(page: &mut Page, runs: &[RunStatus]) {
    let row = |run: &RunStatus| {
        let started = run.started.strftime("%Y-%m-%d %H:%M").to_string();
        vec![
            run.run.to_string(),
            run.plan.clone(),
            run.cluster.context.clone(),
            run.status.to_owned(),
            started,
            run.changed.to_string(),
        ]
    };
    page.table(
        &["RUN", "PLAN", "CLUSTER", "STATUS", "STARTED (UTC)", "OBJECTS"],
        runs.iter().map(row),
        (3, outcome_style),
    );
}

fn describe(run: &Run, is_active: bool) -> RunStatus {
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
        (true, _) => Some("`migrate rollback` carries on with its rollback"),
        (_, true) if run.changed_something() => {
            Some("`migrate apply` resumes it, and `migrate rollback` takes it back")
        }
        (_, true) => Some("`migrate apply` resumes it"),
        _ => None,
    };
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
        }
    });
    let deeds = || run.deeds.values().filter(|deed| !deed.undoing);
    RunStatus {
        run: run.header.id,
        plan: run.header.plan.clone(),
        cluster: run.header.cluster.clone(),
        status,
        started: run.header.started,
        updated: run.updated,
        by: run.by.clone(),
        changed: objects(deeds().flat_map(|deed| deed.effects.values())),
        in_place: objects(deeds().flat_map(|deed| deed.standing()).map(|(_, effect)| effect)),
        next,
        steps: steps.collect(),
    }
}

fn objects<'a>(effects: impl Iterator<Item = &'a Effect>) -> usize {
    effects
        .filter(|effect| !effect.transient)
        .map(|effect| &effect.target)
        .collect::<HashSet<_>>()
        .len()
}
