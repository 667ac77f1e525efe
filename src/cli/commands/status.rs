//! `migrate status` and `migrate history`: what the journal says, also while a run goes on.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{environment, identify};
use crate::cli::args::{Format, StatusArgs};
use crate::cli::fleet::{self, Selection};
use crate::cli::render::page::{Page, outcome_style};
use crate::cli::render::status::{RunStatus, StepStatus, describe};
use crate::cli::terminal::Terminal;
use crate::engine::journal::{Reading, StateDir};
use crate::engine::plan::ClusterChoice;
use crate::engine::report::FORMAT_VERSION;
use crate::engine::{self, Reversibility};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::support::text::{duration, nearest};

/// How long the cluster may take. The journal alone answers at once.
const PATIENCE: Duration = Duration::from_secs(4);

pub async fn status(args: StatusArgs, terminal: &Terminal) -> Result<()> {
    let args = &match fleet::select(args)? {
        Selection::One(args) => args,
        Selection::Fleet(fleet, args) => return fleet.status(&args, terminal).await,
    };
    let found = Runs::read(args, true).await?;
    let news = ask_cluster(args, &found, terminal).await;
    show(&found, news, terminal, |page, runs| {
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
    });
    Ok(())
}

pub async fn history(args: StatusArgs, terminal: &Terminal) -> Result<()> {
    let found = Runs::read(&fleet::select(args)?.one("history")?, false).await?;
    show(&found, Vec::new(), terminal, table);
    Ok(())
}

pub struct Runs {
    /// The newest is first.
    pub runs: Vec<RunStatus>,
    /// The plan that they are limited to.
    plan: Option<(String, ClusterChoice)>,
    state: StateDir,
    reading: Reading,
}

impl Runs {
    pub async fn read(args: &StatusArgs, latest_only: bool) -> Result<Self> {
        let state = args.state.dir();
        let plan = args.plan.as_deref().map(|plan| identify(plan, &args.vars)).transpose()?;
        let reading = state.read().await?;
        let mut runs = Vec::new();
        if let Some(store) = &reading.store {
            let mut headers = store.headers(plan.as_ref().map(|(name, _)| name.as_str()))?;
            headers.reverse();
            if latest_only {
                // Sort by last activity, since a rollback may skip later runs that changed nothing.
                let activity = store.last_activity()?;
                headers.sort_by_key(|header| Reverse(activity.get(&header.id)));
            }
            let mut seen = HashSet::new();
            for header in headers {
                if seen.insert((header.plan.clone(), header.cluster.uid.clone())) || !latest_only {
                    let is_active = reading.active_plan.as_ref() == Some(&header.plan);
                    runs.push(describe(&store.load(header)?, is_active));
                }
            }
        }
        Ok(Self { runs, plan, state, reading })
    }
}

/// Returns what the cluster's Lease knows and this state does not. If it cannot be asked, that is
/// a notice, since the journal is still worth showing.
async fn ask_cluster(args: &StatusArgs, found: &Runs, terminal: &Terminal) -> Vec<Finding> {
    let latest = found.runs.first();
    if found.reading.active_plan.is_some() || (latest.is_some() && found.state.bucket().is_some()) {
        return Vec::new();
    }
    let (plan, choice) = found.plan.clone().unzip();
    let choice = choice.unwrap_or_default();
    let ask = async |context: Option<String>| {
        let choice = ClusterChoice { context, ..choice.clone() };
        let env =
            environment((&args.cluster, &args.state), &choice, terminal, CancellationToken::new());
        if env.eks.is_none() && !env.in_cluster && env.connect.lacks_kubeconfig() {
            return Ok(Vec::new());
        }
        engine::news_of_lease(&env, &found.reading, plan.as_deref()).await
    };
    let asking = async {
        // A teammate's kubeconfig may have another name for the context of the latest run.
        if let Some(run) =
            latest.filter(|_| choice.context.is_none() && args.cluster.context.is_none())
            && let Ok(news) = ask(Some(run.cluster.context.clone())).await
        {
            return Ok(news);
        }
        ask(choice.context.clone()).await
    };
    let cause = match tokio::time::timeout(PATIENCE, asking).await {
        Ok(Ok(news)) => return news,
        Ok(Err(error)) => error.message,
        Err(_) => format!("it gave no answer in {}", duration(PATIENCE)),
    };
    if !terminal.quiet {
        let mut page = Page::default();
        page.wrapped(0, &format!("note: the cluster may know of later runs: {cause}"));
        terminal.err(&page.finish());
    }
    Vec::new()
}

fn show(
    found: &Runs,
    news: Vec<Finding>,
    terminal: &Terminal,
    draw: impl Fn(&mut Page, &[RunStatus]),
) {
    let Runs { runs, plan, state, reading } = found;
    if terminal.format == Format::Json {
        return terminal
            .document(&json!({"formatVersion": FORMAT_VERSION, "runs": runs, "findings": news}));
    }
    let mut page = Page::default();
    if runs.is_empty() {
        let of = plan.as_ref().map(|(plan, _)| format!(" of `{plan}`")).unwrap_or_default();
        page.wrapped(0, &format!("There is no run{of} in {state}."));
        let others = reading.headers(None).unwrap_or_default();
        let others = others.iter().map(|header| header.plan.as_str());
        if let Some(meant) = plan.as_ref().and_then(|(plan, _)| nearest(plan, others)) {
            page.wrapped(0, &format!("Did you mean `{meant}`?"));
        }
    } else {
        draw(&mut page, runs);
    }
    for Finding { code, cause, remedy, .. } in news {
        page.blank()
            .wrapped(0, &format!("But {cause} ({code})."))
            .wrapped(2, &format!("help: {remedy}"));
    }
    terminal.out(&page.finish());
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
