//! `migrate rollback`.

use std::collections::BTreeSet;

use serde_json::json;

use super::{environment, identify, same_place};
use crate::cli::args::{Format, RollbackArgs};
use crate::cli::conclusion::{Conclusion, Verdict};
use crate::cli::fleet::{self, Selection};
use crate::cli::render::{ending, progress, report};
use crate::cli::terminal::Terminal;
use crate::cli::{Exit, signals};
use crate::engine::{Environment, Rollback, RollbackScope, Session};
use crate::error::{Error, ErrorKind, Result};
use crate::text::{shell_word, suggest};

pub async fn run(args: RollbackArgs, terminal: &Terminal) -> Result<Exit> {
    match fleet::select(args)? {
        Selection::One(args) => Ok(on_one(&args, terminal).await?.exit),
        Selection::Fleet(fleet, args) => fleet.roll_back(&args, terminal).await,
    }
}

pub async fn on_one(args: &RollbackArgs, terminal: &Terminal) -> Result<Conclusion> {
    let stopped =
        || Conclusion::new(ending::not_started(terminal), Verdict::NotStarted, "it was stopped");
    let (name, choice) = identify(&args.plan, &args.vars)?;
    check_known(args, &name)?;
    let lock = if args.dry_run { None } else { Some(args.state.dir().lock(&name).await?) };
    let stop = signals::pause_on_signal(terminal)?;
    let env = environment((&args.cluster, &args.state), &choice, terminal, stop.clone());
    let env = Environment { is_undoing: true, ..env };
    let Some(session) = stop.run_until_cancelled(Session::open(env, &name)).await.transpose()?
    else {
        return Ok(stopped());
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
            Format::Json if args.dry_run && !terminal.is_labelled() => terminal.document(&report),
            Format::Json => terminal.event(&json!({"event": "preview", "preview": report})),
            Format::Text if rollback.is_empty() => {}
            Format::Text => terminal.out(&report::text(&report, terminal.verbose)),
        }
        if report.summary.blockers > 0 {
            return Err(Error::new("the rollback cannot start; nothing was changed")
                .hint("follow each remedy, and roll back again")
                .with_kind(ErrorKind::Irrevocable));
        }
        if !args.yes && !args.dry_run && report.writes() {
            terminal.confirm(&format!("Roll this back on `{}`?", session.cluster.context)).await?;
        }
        Result::<_>::Ok(())
    };
    if stop.run_until_cancelled(approved).await.transpose()?.is_none() {
        return Ok(stopped());
    }
    let outcome = match &lock {
        Some(lock) => rollback.run(lock).await?,
        None if rollback.is_empty() && terminal.format == Format::Text => None,
        None => return Ok(Conclusion::new(Exit::Done, Verdict::Pending, "")),
    };

    let mut again = format!(
        "migrate rollback {}",
        same_place(&args.plan, &args.vars, &args.state, &args.cluster)
    );
    again.extend(args.step.iter().map(|step| format!(" --step {}", shell_word(step))));
    again.extend(args.run.iter().map(|run| format!(" --run {run}")));
    let mut nothing =
        format!("Nothing to roll back for `{name}` in {}.", args.state.state_dir.display());
    nothing.extend(rollback.latest_standing().filter(|_| args.step.is_none()).map(|run| {
        format!(" The changes of run {run} are still in place; `--run {run}` takes those back too.")
    }));
    let exit = ending::of_rollback(terminal, outcome.as_ref(), &again, &nothing);
    let conclusion = Conclusion::of(exit, outcome.as_ref());
    let is_undone = exit == Exit::Done && outcome.is_some();
    Ok(if is_undone {
        Conclusion { verdict: Verdict::RolledBack, ..conclusion }
    } else {
        conclusion
    })
}

/// A mistyped name or the wrong folder must not pass for a finished rollback.
fn check_known(args: &RollbackArgs, name: &str) -> Result<()> {
    let state = args.state.dir();
    let runs = state.store()?.map(|store| store.headers(None)).transpose()?.unwrap_or_default();
    let plans: BTreeSet<_> = runs.iter().map(|run| run.plan.as_str()).collect();
    if plans.contains(name) || (args.plan.is_file() && state.path().exists()) {
        return Ok(());
    }
    let hint = match plans.is_empty() {
        true => "pass the --state-dir that `apply` used".to_owned(),
        false => suggest(name, plans),
    };
    Err(Error::new(format!("there is no run of `{name}` in {}", state.path().display())).hint(hint))
}
