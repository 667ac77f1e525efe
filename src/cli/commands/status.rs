//! `migrate status` and `migrate history`: what the journal says, also while a run goes on.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde_json::json;

use super::identify;
use crate::cli::args::{Format, StatusArgs};
use crate::cli::fleet::{self, Selection};
use crate::cli::render::page::{Page, outcome_style};
use crate::cli::render::status::{RunStatus, StepStatus, describe};
use crate::cli::terminal::Terminal;
use crate::engine::Reversibility;
use crate::engine::report::FORMAT_VERSION;
use crate::error::Result;
use crate::support::text::nearest;

pub fn status(args: StatusArgs, terminal: &Terminal) -> Result<()> {
    let args = &match fleet::select(args)? {
        Selection::One(args) => args,
        Selection::Fleet(fleet, args) => return fleet.status(&args, terminal),
    };
    show(args, terminal, true, |page, runs| {
        table(page, runs);
        if args.plan.is_some() || runs.len() == 1 {
            for run in runs {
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
                for StepStatus { id, undo, .. } in &run.steps {
                    if let Some(loss) = undo.as_ref().and_then(Reversibility::loss) {
                        page.blank().wrapped(0, &format!("`{id}` was irreversible: {loss}"));
                    }
                }
            }
        }
        for RunStatus { run, next, .. } in runs {
            if let Some(next) = next {
                page.blank().wrapped(0, &format!("Run {run} is unfinished: {next}."));
            }
        }
    })
}

pub fn history(args: StatusArgs, terminal: &Terminal) -> Result<()> {
    show(&fleet::select(args)?.one("history")?, terminal, false, table)
}

/// Returns the runs, newest first, and the name of the plan that they are limited to.
pub fn runs(args: &StatusArgs, latest_only: bool) -> Result<(Vec<RunStatus>, Option<String>)> {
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
            // Sort by last activity, since a rollback may skip later runs that changed nothing.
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
    Ok((runs, plan))
}

fn show(
    args: &StatusArgs,
    terminal: &Terminal,
    latest_only: bool,
    draw: impl Fn(&mut Page, &[RunStatus]),
) -> Result<()> {
    let (runs, plan) = runs(args, latest_only)?;
    let state = args.state.dir();
    let mut page = Page::default();
    match terminal.format {
        Format::Json => terminal.document(&json!({"formatVersion": FORMAT_VERSION, "runs": runs})),
        Format::Text if runs.is_empty() => {
            let of = plan.as_ref().map(|plan| format!(" of `{plan}`")).unwrap_or_default();
            page.wrapped(0, &format!("There is no run{of} in {}.", state.path().display()));
            let others = state.store()?.map(|store| store.headers(None)).transpose()?;
            let others = others.iter().flatten().map(|header| header.plan.as_str());
            if let Some(meant) = plan.and_then(|plan| nearest(&plan, others)) {
                page.wrapped(0, &format!("Did you mean `{meant}`?"));
            }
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
