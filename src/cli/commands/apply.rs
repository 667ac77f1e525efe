//! `migrate apply`.

use serde_json::json;

use super::expect::Expected;
use super::{compile, environment, identify, same_place};
use crate::cli::args::{ApplyArgs, Format, PlanArgs, RunArgs, VarArgs};
use crate::cli::render::{ending, progress, report};
use crate::cli::terminal::Terminal;
use crate::cli::{Exit, signals};
use crate::engine::{Options, Report, Runner, Session};
use crate::error::{Error, Result};
use crate::plan::{ClusterChoice, Plan};
use crate::text::{count, shell_word};

pub async fn run(args: &ApplyArgs, terminal: &Terminal) -> Result<Exit> {
    let ApplyArgs { plan: PlanArgs { plan: path, vars }, run, targets, expect } = args;
    let plan = compile(&args.plan)?;
    let expected = expect.as_deref().map(Expected::read).transpose()?;
    let mut resume = format!("migrate apply {}", same_place(path, vars, &run.state, &run.cluster));
    resume.extend(targets.target.iter().map(|step| format!(" --target {}", shell_word(step))));
    // Rollback needs variables only where the plan's name or context is made from them.
    let no_vars = VarArgs::default();
    let is_same = |(name, choice): (String, ClusterChoice)| {
        name == plan.header.name.0 && choice.context == plan.header.cluster.context
    };
    let vars = if identify(path, &no_vars).is_ok_and(is_same) { &no_vars } else { vars };
    let undo = format!("migrate rollback {}", same_place(path, vars, &run.state, &run.cluster));
    execute(&plan, run, &targets.target, expected, Commands { resume, undo }, terminal).await
}

/// What the last lines offer.
pub struct Commands {
    pub resume: String,
    pub undo: String,
}

/// Locks, previews, asks and runs.
pub async fn execute(
    plan: &Plan,
    args: &RunArgs,
    targets: &[String],
    expected: Option<Expected>,
    mut commands: Commands,
    terminal: &Terminal,
) -> Result<Exit> {
    for step in args.allow_irreversible.iter().chain(targets) {
        plan.find(step)?;
    }
    let options = Options { allow_irreversible: args.allow_irreversible.clone() };
    let name = &plan.header.name.0;

    let lock = args.state.dir().lock(name).await?;
    let stop = signals::pause_on_signal(terminal)?;
    let env =
        environment((&args.cluster, &args.state), &plan.header.cluster, terminal, stop.clone());
    let Some(session) = stop.run_until_cancelled(Session::open(env, name)).await.transpose()?
    else {
        return Ok(ending::not_started(terminal));
    };
    session.check_free(&lock)?;
    let runner = Runner::new(&session, plan, targets)?;
    let approved = async {
        let preview = progress::during(terminal, "previewing", runner.preview()).await?;
        let report = runner.report(&preview);
        match terminal.format {
            Format::Json => terminal.event(&json!({"event": "preview", "preview": report})),
            Format::Text => terminal.out(&report::text(&report, terminal.verbose)),
        }
        if report.summary.blockers > 0 {
            let message = format!(
                "{} in the way; nothing was changed",
                count(report.summary.blockers, "blocker")
            );
            return Err(Error::new(message)
                .hint("follow each remedy, or add the `accept` line where there is one"));
        }
        expected.as_ref().map_or(Ok(()), |expected| expected.check(&report))?;
        announce_pauses(&report, &options, terminal);
        if !args.yes && report.writes() {
            terminal.confirm(&format!("Apply this to `{}`?", session.cluster.context)).await?;
        }
        Ok(preview)
    };
    let Some(preview) =
        stop.run_until_cancelled(approved).await.filter(|_| !stop.is_cancelled()).transpose()?
    else {
        return Ok(ending::not_started(terminal));
    };
    let outcome = runner.apply(&preview, &lock, &options).await?;

    let consent = args
        .allow_irreversible
        .iter()
        .chain(outcome.iter().flat_map(|outcome| &outcome.needs_consent));
    commands
        .resume
        .extend(consent.map(|step| format!(" --allow-irreversible {}", shell_word(step))));
    Ok(ending::of_apply(terminal, outcome.as_ref(), &commands.resume, &commands.undo))
}

fn announce_pauses(report: &Report, options: &Options, terminal: &Terminal) {
    for step in report.steps.iter().filter(|step| !options.consents_to(&step.id)) {
        if step.actions.iter().any(|action| action.undo.is_irreversible()) {
            let flag = format!("--allow-irreversible {}", shell_word(&step.id));
            let notice = format!(
                "The run will pause before the irreversible change in `{}`, as {flag} is not given.\n",
                step.id
            );
            terminal.err(&crate::text::printable(&notice));
        }
    }
}
