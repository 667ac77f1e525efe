//! `migrate report`.

use crate::cli::args::{Format, ReportArgs};
use crate::cli::render::html::RunReport;
use crate::cli::render::json;
use crate::cli::terminal::Terminal;
use crate::error::{Error, IoContext, Result};
use crate::support::text::printable;

pub async fn run(args: &ReportArgs, terminal: &Terminal) -> Result<()> {
    let state = args.state.dir();
    let missing = || {
        let number = args.run.map(|run| format!(" {run}")).unwrap_or_default();
        Error::new(format!("there is no run{number} in {state}")).hint(
            "`migrate history` lists the runs; pass the --state or --state-dir that `apply` used",
        )
    };
    let reading = state.read().await?;
    let store = reading.store.as_ref().ok_or_else(missing)?;
    let header =
        store.headers(None)?.into_iter().rfind(|run| args.run.is_none_or(|id| id == run.id));
    let header = header.ok_or_else(missing)?;
    let mut entries = Vec::new();
    store.replay(header.id, |entry| entries.push(entry))?;
    let is_active = reading.active_plan.as_ref() == Some(&header.plan);
    let report = RunReport::of(header, &entries, is_active);
    let text = match terminal.format {
        Format::Json => json::document(&report),
        Format::Text => report.html()?,
    };
    let Some(path) = &args.out else {
        terminal.out(&text);
        return Ok(());
    };
    let is_report =
        |old: &[u8]| old.is_empty() || old.starts_with(&text.as_bytes()[..text.len().min(15)]);
    if std::fs::read(path).is_ok_and(|old| !is_report(&old)) {
        return Err(Error::new(format!(
            "{} exists and is not a report, so it is not overwritten",
            path.display()
        ))
        .hint("name a new file"));
    }
    std::fs::write(path, text).doing("write", path)?;
    if !terminal.quiet {
        terminal.err(&printable(&format!("The report is in {}.\n", path.display())));
    }
    Ok(())
}
