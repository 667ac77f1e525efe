//! `migrate plan`.

use tokio_util::sync::CancellationToken;

use super::{compile, environment, expect};
use crate::cli::Exit;
use crate::cli::args::{Format, PreviewArgs};
use crate::cli::render::{progress, report};
use crate::cli::terminal::Terminal;
use crate::engine::{Runner, Session};
use crate::error::Result;

pub async fn run(args: &PreviewArgs, terminal: &Terminal) -> Result<Exit> {
    let plan = compile(&args.plan)?;
    let env = environment(
        (&args.cluster, &args.state),
        &plan.header.cluster,
        terminal,
        CancellationToken::new(),
    );
    let session = Session::open(env, &plan.header.name.0).await?;
    let runner = Runner::new(&session, &plan, &args.targets.target)?;
    let report = runner.report(&progress::during(terminal, "previewing", runner.preview()).await?);
    if let Some(path) = &args.out {
        expect::save(&report, path)?;
    }
    match terminal.format {
        Format::Json => terminal.document(&report),
        Format::Text => terminal.out(&report::text(&report, terminal.verbose)),
    }
    Ok(if report.summary.blockers > 0 {
        Exit::Failed
    } else if args.detailed_exitcode && report.summary.changes_pending {
        Exit::ChangesPending
    } else {
        Exit::Done
    })
}
