//! `migrate apply`.

use serde_json::json;

use super::expect::Expected;
use super::{compile, environment, identify, rollback, same_place};
use crate::cli::args::{ApplyArgs, FleetArgs, Format, PlanArgs, RollbackArgs, RunArgs, VarArgs};
use crate::cli::conclusion::{Conclusion, Verdict};
use crate::cli::fleet::{self, Selection};
use crate::cli::render::ending::Commands;
use crate::cli::render::page::Page;
use crate::cli::render::{ending, progress, report};
use crate::cli::terminal::Terminal;
use crate::cli::tidings::Tidings;
use crate::cli::{Exit, signals};
use crate::engine::{Environment, Options, Report, Runner, Session};
use crate::error::{Error, Result};
use crate::journal::Retention;
use crate::plan::{ClusterChoice, Plan};
use crate::steps::Role;
use crate::text::{count, shell_word};

pub async fn run(args: ApplyArgs, terminal: &Terminal) -> Result<Exit> {
    let tidings = Tidings::new(&args.unattended)?;
    let name = identify(&args.plan.plan, &args.plan.vars)
        .map_or_else(|_| args.plan.plan.display().to_string(), |(name, _)| name);
    let applying = async {
        match fleet::select(args.clone())? {
            Selection::One(args) => {
                let expected = args.expect.as_deref().map(Expected::read).transpose()?;
                Ok(vec![on_one(&args, expected, terminal).await?])
            }
            Selection::Fleet(fleet, args) => fleet.apply(&args, terminal).await,
        }
    };
    let all = applying.await.unwrap_or_else(|error| vec![Conclusion::settle(Err(error), terminal)]);
    tidings.spread(&name, &all, terminal).await;
    Ok(Conclusion::worst(&all))
}

pub async fn on_one(
    args: &ApplyArgs,
    expected: Option<Expected>,
    terminal: &Terminal,
) -> Result<Conclusion> {
    let (plan, ApplyArgs { run, unattended, .. }) = (compile(&args.plan)?, args);
    let mut conclusion =
        execute(&plan, run, &args.targets.target, expected, commands(args, &plan), terminal)
            .await?;
    if let Some(id) =
        conclusion.run.filter(|_| unattended.rollback_on_failure && conclusion.exit == Exit::Failed)
    {
        let rollback = RollbackArgs {
            plan: args.plan.plan.clone(),
            yes: true,
            dry_run: false,
            step: None,
            run: Some(id),
            timeout: None,
            vars: args.plan.vars.clone(),
            state: run.state.clone(),
            cluster: run.cluster.clone(),
            fleet: FleetArgs::default(),
        };
        (conclusion.exit, conclusion.verdict) =
            match Conclusion::settle(rollback::on_one(&rollback, terminal).await, terminal).exit {
                Exit::Done => (Exit::Failed, Verdict::RolledBack),
                _ => (Exit::RollbackIncomplete, Verdict::RollbackIncomplete),
            };
    }
    if let Some(keep) = unattended.keep.filter(|_| conclusion.run.is_some()) {
        let (state, name) = (run.state.dir(), &plan.header.name.0);
        let retention = Retention { keep: keep.get().into(), since: None };
        state.prune(Some(name), &retention, Some(&state.lock(name).await?))?;
    }
    Ok(conclusion)
}

fn commands(
    ApplyArgs { plan: PlanArgs { plan: path, vars }, run, targets, .. }: &ApplyArgs,
    plan: &Plan,
) -> Commands {
    let place = |vars| same_place(path, vars, &run.state, &run.cluster);
    let mut resume = format!("migrate apply {}", place(vars));
    resume.extend(targets.target.iter().map(|step| format!(" --target {}", shell_word(step))));
    // Rollback needs variables only where the plan's name or context is made from them.
    let no_vars = VarArgs::default();
    let is_same = |(name, choice): (String, ClusterChoice)| {
        name == plan.header.name.0 && choice.context == plan.header.cluster.context
    };
    let undo = place(if identify(path, &no_vars).is_ok_and(is_same) { &no_vars } else { vars });
    // Whoever approves a Job's run does so from their own machine.
    let approve = format!(
        "migrate approve {}",
        if run.cluster.in_cluster { "PLAN".to_owned() } else { place(vars) }
    );
    Commands { resume, undo: format!("migrate rollback {undo}"), approve, upgrades: Vec::new() }
}

/// Locks, previews, asks and runs.
pub async fn execute(
    plan: &Plan,
    args: &RunArgs,
    targets: &[String],
    expected: Option<Expected>,
    mut commands: Commands,
    terminal: &Terminal,
) -> Result<Conclusion> {
    for step in args.allow_irreversible.iter().chain(targets) {
        plan.find(step)?;
    }
    let options = Options { allow_irreversible: args.allow_irreversible.clone() };
    let name = &plan.header.name.0;
    let stopped =
        || Conclusion::new(ending::not_started(terminal), Verdict::NotStarted, "it was stopped");

    let lock = args.state.dir().lock(name).await?;
    let stop = signals::pause_on_signal(terminal)?;
    let env =
        environment((&args.cluster, &args.state), &plan.header.cluster, terminal, stop.clone());
    let env =
        Environment { runs_commands: plan.steps.iter().any(|step| step.role == Role::Runs), ..env };
    let Some(session) = stop.run_until_cancelled(Session::open(env, name)).await.transpose()?
    else {
        return Ok(stopped());
    };
    session.check_free(&lock)?;
    let (runner, context) = (Runner::new(&session, plan, targets)?, &session.cluster.context);
    let approved = async {
        let preview = progress::during(terminal, "previewing", runner.preview()).await?;
        let (report, is_idle) = (runner.report(&preview), runner.is_idle(&preview));
        show(&report, is_idle, terminal);
        if report.summary.blockers > 0 {
            let blockers = count(report.summary.blockers, "blocker");
            return Err(Error::new(format!("{blockers} in the way; nothing was changed"))
                .hint("follow each remedy, or add the `accept` line where there is one"));
        }
        expected.as_ref().map_or(Ok(()), |expected| expected.check(&report))?;
        // If it is closed no one is asked, so it must not count as open a moment later.
        let closed_until = runner.closed_until();
        if closed_until.is_none() {
            announce_pauses(&report, &options, terminal);
            if !args.yes && report.writes() {
                terminal.confirm(&format!("Apply this to `{context}`?")).await?;
            }
        }
        Ok((preview, is_idle, closed_until.or_else(|| runner.closed_until())))
    };
    let (preview, is_idle, closed_until) =
        match stop.run_until_cancelled(approved).await.filter(|_| !stop.is_cancelled()) {
            Some(Ok(approved)) => approved,
            Some(Err(error)) => return Ok(Conclusion::settle(Err(error), terminal).on(context)),
            None => return Ok(stopped().on(context)),
        };
    if let Some(opening) = closed_until.filter(|_| !is_idle) {
        let exit = ending::outside_window(terminal, &opening);
        return Ok(Conclusion::new(
            exit,
            Verdict::NotStarted,
            format!("the window opens on {opening}"),
        )
        .on(context));
    }
    let outcome = runner.apply(&preview, &lock, &options).await?;

    let consent = args
        .allow_irreversible
        .iter()
        .chain(outcome.iter().flat_map(|outcome| &outcome.needs_consent));
    commands
        .resume
        .extend(consent.map(|step| format!(" --allow-irreversible {}", shell_word(step))));
    commands.upgrades = runner.upgrade_commands(&preview);
    let exit = ending::of_apply(terminal, plan, outcome.as_ref(), &commands);
    Ok(Conclusion::of(exit, outcome.as_ref()).on(context))
}

/// A preview that has no news is left out, as is a member's that its fleet has shown already.
fn show(report: &Report, is_idle: bool, terminal: &Terminal) {
    let summary = &report.summary;
    let is_dull = match terminal.quiet {
        true => !summary.changes_pending,
        false => is_idle && summary.warnings == 0 && !terminal.verbose,
    };
    match terminal.format {
        Format::Json => terminal.event(&json!({"event": "preview", "preview": report})),
        Format::Text if summary.blockers == 0 && (is_dull || terminal.is_labelled()) => {}
        Format::Text => terminal.out(&report::text(report, terminal.verbose)),
    }
}

fn announce_pauses(report: &Report, options: &Options, terminal: &Terminal) {
    for step in report.steps.iter().filter(|step| !options.consents_to(&step.id)) {
        if step.actions.iter().any(|action| action.undo.is_irreversible()) {
            let flag = format!("--allow-irreversible {}", shell_word(&step.id));
            let notice = format!(
                "The run will pause before the irreversible change in `{}`, as {flag} is not given.",
                step.id
            );
            let mut page = Page::default();
            page.wrapped(0, &notice);
            terminal.err(&page.finish());
        }
    }
}
