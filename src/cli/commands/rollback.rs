//! `migrate rollback`.

use serde_json::json;

use super::{environment, identify, same_place};
use crate::cli::args::{Format, RollbackArgs};
use crate::cli::render::{ending, progress, report};
use crate::cli::terminal::Terminal;
use crate::cli::{Exit, signals};
use crate::engine::{Rollback, RollbackScope, Session};
use crate::error::Result;
use crate::text::shell_word;

pub async fn run(args: &RollbackArgs, terminal: &Terminal) -> Result<Exit> {
    let (name, choice) = identify(&args.plan, &args.vars)?;
    let lock = if args.dry_run { None } else { Some(args.state.dir().lock(&name).await?) };
    let stop = signals::pause_on_signal(terminal)?;
    let env = environment((&args.cluster, &args.state), &choice, terminal, stop.clone());
    let Some(session) = stop.run_until_cancelled(Session::open(env, &name)).await.transpose()?
    else {
        return Ok(ending::not_started(terminal));
    };
    let scope = RollbackScope { run: args.run, step: args.step.clone(), timeout: args.timeout };
    let rollback = Rollback::new(&session, &scope)?;
    let approved = async {
        if let Some(lock) = &lock {
            session.check_free(lock)?;
            rollback.wait_out_doubts().await?;
        }
        let report = progress::during(terminal, "previewing", rollback.preview()).await?;
        match terminal.format {
            Format::Json if args.dry_run => terminal.document(&report),
            Format::Json => terminal.event(&json!({"event": "preview", "preview": report})),
            Format::Text if rollback.is_empty() => {}
            Format::Text => terminal.out(&report::text(&report, terminal.verbose)),
        }
        if !args.yes && !args.dry_run && report.summary.changes_pending {
            terminal.confirm(&format!("Roll this back on `{}`?", session.cluster.context)).await?;
        }
        Result::<_>::Ok(())
    };
    if stop.run_until_cancelled(approved).await.transpose()?.is_none() {
        return Ok(ending::not_started(terminal));
    }
    let outcome = match &lock {
        Some(lock) => rollback.run(lock).await?,
        None if rollback.is_empty() && terminal.format == Format::Text => None,
        None => return Ok(Exit::Done),
    };

    let mut again = format!(
        "migrate rollback {}",
        same_place(&args.plan, &args.vars, &args.state, &args.cluster)
    );
    again.extend(args.step.iter().map(|step| format!(" --step {}", shell_word(step))));
    again.extend(args.run.iter().map(|run| format!(" --run {run}")));
    let nothing = match session.has_history() {
        true => {
            format!("Nothing to roll back: no change of `{name}` is in place from its latest run.")
        }
        false => format!(
            "Nothing to roll back: {} has no run of `{name}`.",
            args.state.state_dir.display()
        ),
    };
    Ok(ending::of_rollback(terminal, outcome.as_ref(), &again, &nothing))
}
