//! `migrate plan`.

use tokio_util::sync::CancellationToken;

use super::{compile, environment, suggestions};
use crate::cli::Exit;
use crate::cli::args::{ClusterArgs, Format, PreviewArgs, StateArgs};
use crate::cli::fleet::{self, Selection};
use crate::cli::render::json;
use crate::cli::render::{markdown, progress, report};
use crate::cli::terminal::Terminal;
use crate::engine::plan::Plan;
use crate::engine::{Report, Runner, Session};
use crate::error::Result;
use crate::ops::expected;

pub async fn run(args: PreviewArgs, terminal: &Terminal) -> Result<Exit> {
    let args = match fleet::select(args)? {
        Selection::One(args) => args,
        Selection::Fleet(fleet, args) => return fleet.plan(&args, terminal).await,
    };
    let plan = compile(&args.plan)?;
    let place = (&args.cluster, &args.state);
    let suggests = args.suggest_values.is_some();
    let report = preview(&plan, (&args.targets.target, suggests), place, terminal).await?;
    show(&report, terminal);
    if let Some(path) = &args.out {
        expected::save(&json::document(&report), path)?;
    }
    if let Some(path) = &args.suggest_values {
        suggestions::save(&report, path, terminal)?;
    }
    Ok(exit(&report, args.detailed_exitcode))
}

pub fn show(report: &Report, terminal: &Terminal) {
    match terminal.format {
        Format::Json => terminal.document(report),
        Format::Text => print(report, terminal),
    }
}

pub async fn preview(
    plan: &Plan,
    (targets, suggests_values): (&[String], bool),
    place: (&ClusterArgs, &StateArgs),
    terminal: &Terminal,
) -> Result<Report> {
    let env = environment(place, &plan.header.cluster, terminal, CancellationToken::new());
    let session = Session::open(env, &plan.header.name.0).await?;
    let mut runner = Runner::new(&session, plan, targets)?;
    runner.suggest_values(suggests_values);
    Ok(runner.report(&progress::during(terminal, "previewing", runner.preview()).await?))
}

pub fn print(report: &Report, terminal: &Terminal) {
    let render = if terminal.is_markdown { markdown::text } else { report::text };
    terminal.out(&render(report, terminal.verbose));
}

pub fn exit(report: &Report, detailed: bool) -> Exit {
    if report.summary.blockers > 0 {
        Exit::Failed
    } else if detailed && report.summary.changes_pending {
        Exit::ChangesPending
    } else {
        Exit::Done
    }
}
