//! `migrate rollback`.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use super::{environment, identify, rerun_args, when_unlocked};
use crate::cli::args::{Format, RollbackArgs};
use crate::cli::conclusion::{Conclusion, RunResult};
use crate::cli::fleet::{self, Selection};
use crate::cli::render::{ending, progress, report};
use crate::cli::terminal::Terminal;
use crate::cli::{Exit, signals};
use crate::engine::{Environment, PlanFolder, Report, RollbackOptions};
use crate::error::{Error, Result};
use crate::features::REGISTRY;
use crate::ops::rollback::RolledBack;
use crate::ops::{self, Operator};
use crate::support::text::{shell_word, suggest};

pub async fn run(args: RollbackArgs, terminal: &Terminal) -> Result<Exit> {
    match fleet::select(args)? {
        Selection::One(args) => Ok(on_one(&args, terminal).await?.exit),
        Selection::Fleet(fleet, args) => fleet.roll_back(&args, terminal).await,
    }
}

pub async fn on_one(args: &RollbackArgs, terminal: &Terminal) -> Result<Conclusion> {
    let (name, choice) = identify(&args.plan, &args.vars)?;
    check_known(args, &name).await?;
    args.accept.iter().try_for_each(|entry| entry.check(REGISTRY.codes()))?;

    let options = RollbackOptions {
        run: args.run,
        step: args.step.clone(),
        timeout: args.timeout,
        keep: args.keep.clone(),
        accept: args.accept.clone(),
        allow_irreversible: args.allow_irreversible.clone(),
    };
    let prompt = Prompt { args, terminal };
    let stop = signals::pause_on_signal(terminal)?;
    let attempt = async || {
        let env = environment((&args.cluster, &args.state), &choice, terminal, stop.clone());
        ops::rollback::run(
            &name,
            &options,
            args.dry_run,
            Environment { plan_folder: plan_folder(args), ..env },
            &prompt,
        )
        .await
    };
    let (outcome, in_place) = match when_unlocked(&args.cluster, terminal, &stop, attempt).await? {
        RolledBack::Stopped => return Ok(Conclusion::stopped(terminal)),
        RolledBack::Ran(outcome) => (Some(*outcome), None),
        RolledBack::NothingToDo(run) if !args.dry_run || terminal.format == Format::Text => {
            (None, run)
        }
        RolledBack::NothingToDo(_) | RolledBack::Previewed => {
            return Ok(Conclusion::new(Exit::Done, RunResult::Pending, ""));
        }
    };
    let mut again = format!(
        "migrate rollback {}",
        rerun_args(&args.plan, &args.vars, &args.state, &args.cluster)
    );
    again.extend(args.step.iter().map(|step| format!(" --step {}", shell_word(step))));
    again.extend(args.run.iter().map(|run| format!(" --run {run}")));
    again.extend(
        args.allow_irreversible
            .iter()
            .map(|step| format!(" --allow-irreversible {}", shell_word(step))),
    );
    let mut nothing = format!("Nothing to roll back for `{name}` in {}.", args.state.dir());
    if let Some(run) = in_place
        && args.step.is_none()
    {
        nothing += &format!(
            " The changes of run {run} are still in place; `--run {run}` takes those back too."
        );
    }
    let exit = ending::of_rollback(terminal, outcome.as_ref(), &again, &nothing);
    let conclusion = Conclusion::of(exit, outcome.as_ref());
    let is_undone = exit == Exit::Done && outcome.is_some();
    Ok(if is_undone {
        Conclusion { result: RunResult::RolledBack, ..conclusion }
    } else {
        conclusion
    })
}

fn plan_folder(args: &RollbackArgs) -> PlanFolder {
    let parent = |path: &Path| {
        let path = std::path::absolute(path).unwrap_or_default();
        path.parent().map(Path::to_owned).unwrap_or_default()
    };
    if args.plan.is_file() {
        PlanFolder::Named(parent(&args.plan))
    } else {
        PlanFolder::Guessed(parent(&args.state.state_dir))
    }
}

struct Prompt<'a> {
    args: &'a RollbackArgs,
    terminal: &'a Terminal,
}

impl Operator for Prompt<'_> {
    async fn while_previewing<T>(&self, preview: impl Future<Output = T>) -> T {
        progress::during(self.terminal, "previewing", preview).await
    }

    fn show(&self, report: &Report, is_idle: bool) {
        let Self { args, terminal } = self;
        match terminal.format {
            Format::Json if args.dry_run && !terminal.is_labelled() => terminal.document(report),
            Format::Json => terminal.event(&json!({"event": "preview", "preview": report})),
            Format::Text if is_idle => {}
            Format::Text => terminal.out(&report::text(report, terminal.verbose)),
        }
    }

    async fn confirm(&self, report: &Report) -> Result<()> {
        if self.args.yes || !report.writes() {
            return Ok(());
        }
        self.terminal.confirm(&format!("Roll this back on `{}`?", report.cluster.context)).await
    }
}

/// Fails for an unknown plan, so that a wrong name or folder does not look like a done rollback.
async fn check_known(args: &RollbackArgs, name: &str) -> Result<()> {
    let state = args.state.dir();
    if args.plan.is_file() && state.path().exists() {
        return Ok(());
    }
    let runs = state.read().await?.headers(None)?;
    let plans: BTreeSet<_> = runs.iter().map(|run| run.plan.as_str()).collect();
    if plans.contains(name) || (args.plan.is_file() && !runs.is_empty()) {
        return Ok(());
    }
    let hint = if plans.is_empty() {
        "pass the --state or --state-dir that `apply` used".to_owned()
    } else {
        suggest(name, plans)
    };
    Err(Error::new(format!("there is no run of `{name}` in {state}")).hint(hint))
}
