//! `migrate apply`.

use serde_json::json;

use super::{compile, environment, identify, rerun_args, rollback, when_unlocked};
use crate::cli::args::{ApplyArgs, FleetArgs, Format, PlanArgs, RollbackArgs, RunArgs, VarArgs};
use crate::cli::conclusion::{Conclusion, RunResult};
use crate::cli::fleet::{self, Selection};
use crate::cli::notices::Notifier;
use crate::cli::render::ending::{self, NextCommands};
use crate::cli::render::page::Page;
use crate::cli::render::{progress, report};
use crate::cli::terminal;
use crate::cli::terminal::Terminal;
use crate::cli::{Exit, signals};
use crate::engine::journal::Retention;
use crate::engine::plan::{ClusterChoice, Plan};
use crate::engine::{ApplyOptions, Report};
use crate::error::Result;
use crate::ops::Operator;
use crate::ops::apply::{Applied, Apply};
use crate::ops::expected::Expected;
use crate::support::text::shell_word;

pub async fn run(args: ApplyArgs, terminal: &Terminal) -> Result<Exit> {
    let notifier = Notifier::new(&args.unattended)?;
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
    let all = applying
        .await
        .unwrap_or_else(|error| vec![Conclusion::or_print_error(Err(error), terminal)]);
    notifier.send(&name, &all, terminal).await;
    Ok(Conclusion::worst(&all))
}

pub async fn on_one(
    args: &ApplyArgs,
    expected: Option<Expected>,
    terminal: &Terminal,
) -> Result<Conclusion> {
    let plan = compile(&args.plan)?;
    let ApplyArgs { run, unattended, .. } = args;
    let mut conclusion =
        execute(&plan, run, &args.targets.target, expected, commands(args, &plan), terminal)
            .await?;
    if unattended.rollback_on_failure
        && conclusion.exit == Exit::Failed
        && let Some(id) = conclusion.run
    {
        let rollback = RollbackArgs {
            accept: Vec::new(),
            plan: args.plan.plan.clone(),
            yes: true,
            dry_run: false,
            step: None,
            keep: Vec::new(),
            allow_irreversible: Vec::new(),
            run: Some(id),
            timeout: None,
            vars: args.plan.vars.clone(),
            state: run.state.clone(),
            cluster: run.cluster.clone(),
            fleet: FleetArgs::default(),
        };
        (conclusion.exit, conclusion.result) =
            match Conclusion::or_print_error(rollback::on_one(&rollback, terminal).await, terminal)
                .exit
            {
                Exit::Done => (Exit::Failed, RunResult::RolledBack),
                _ => (Exit::RollbackIncomplete, RunResult::RollbackIncomplete),
            };
    }
    if let Some(keep) = unattended.keep
        && conclusion.run.is_some()
    {
        let state = run.state.dir();
        let name = &plan.header.name.0;
        let retention = Retention { keep: keep.get().into(), since: None };
        state.prune(Some(name), &retention, Some(&state.lock(name).await?)).await?;
    }
    Ok(conclusion)
}

fn commands(
    ApplyArgs { plan: PlanArgs { plan: path, vars }, run, targets, .. }: &ApplyArgs,
    plan: &Plan,
) -> NextCommands {
    let place = |vars| rerun_args(path, vars, &run.state, &run.cluster);
    let mut resume = format!("migrate apply {}", place(vars));
    resume.extend(targets.target.iter().map(|step| format!(" --target {}", shell_word(step))));
    // A rollback needs variables only if the plan's name or context is made from them.
    let no_vars = VarArgs { inputs: vars.inputs.clone(), ..VarArgs::default() };
    let is_same = |(name, choice): (String, ClusterChoice)| {
        name == plan.header.name.0 && choice.context == plan.header.cluster.context
    };
    let undo = place(if identify(path, &no_vars).is_ok_and(is_same) { &no_vars } else { vars });
    // Whoever approves a Job's run does so from their own machine.
    let approve = format!(
        "migrate approve {}",
        if run.cluster.in_cluster { "PLAN".to_owned() } else { place(vars) }
    );
    NextCommands {
        resume,
        undo: format!("migrate rollback {undo}"),
        approve,
        ..NextCommands::default()
    }
}

/// Takes the locks, previews the plan, asks for confirmation and runs it.
pub async fn execute(
    plan: &Plan,
    args: &RunArgs,
    targets: &[String],
    expected: Option<Expected>,
    mut commands: NextCommands,
    terminal: &Terminal,
) -> Result<Conclusion> {
    let options = &ApplyOptions { allow_irreversible: args.allow_irreversible.clone() };
    let prompt = Prompt { terminal, options, is_confirmed: args.yes };
    let apply = Apply { plan, targets, expected, options };
    let stop = signals::pause_on_signal(terminal)?;
    let attempt = async || {
        let env =
            environment((&args.cluster, &args.state), &plan.header.cluster, terminal, stop.clone());
        apply.run(env, &prompt).await
    };
    let (applied, context) = when_unlocked(&args.cluster, terminal, &stop, attempt).await?;
    let conclusion = match applied {
        Applied::Stopped => Conclusion::stopped(terminal),
        Applied::Refused(error) => Conclusion::or_print_error(Err(error), terminal),
        Applied::OutsideWindow(opening) => {
            let exit = ending::outside_window(terminal, &opening);
            Conclusion::new(exit, RunResult::NotStarted, format!("the window opens on {opening}"))
        }
        Applied::Ran { outcome, upgrade_commands, reminders } => {
            let paused = outcome.iter().flat_map(|outcome| &outcome.needs_consent);
            for step in args.allow_irreversible.iter().chain(paused) {
                commands.resume += &format!(" --allow-irreversible {}", shell_word(step));
            }
            commands.upgrades = upgrade_commands;
            commands.reminders = reminders;
            let exit = ending::of_apply(terminal, plan, outcome.as_deref(), &commands);
            Conclusion::of(exit, outcome.as_deref())
        }
    };
    Ok(conclusion.on(&context))
}

struct Prompt<'a> {
    terminal: &'a Terminal,
    options: &'a ApplyOptions,
    is_confirmed: bool,
}

impl Operator for Prompt<'_> {
    async fn while_previewing<T>(&self, preview: impl Future<Output = T>) -> T {
        progress::during(self.terminal, "previewing", preview).await
    }

    /// Prints the preview, unless it has nothing new or the fleet command has already printed it.
    fn show(&self, report: &Report, is_idle: bool) {
        let Self { terminal, .. } = self;
        let summary = &report.summary;
        let has_no_news = if terminal.quiet {
            !summary.changes_pending
        } else {
            is_idle && summary.warnings == 0 && !terminal.verbose
        };
        match terminal.format {
            Format::Json => terminal.event(&json!({"event": "preview", "preview": report})),
            Format::Text if summary.blockers == 0 && (has_no_news || terminal.is_labelled()) => {}
            Format::Text => terminal.out(&report::text(report, terminal.verbose)),
        }
    }

    async fn confirm(&self, report: &Report) -> Result<()> {
        terminal::check_output()?;
        announce_pauses(report, self.options, self.terminal);
        if self.is_confirmed || !report.writes() {
            return Ok(());
        }
        self.terminal.confirm(&format!("Apply this to `{}`?", report.cluster.context)).await
    }
}

fn announce_pauses(report: &Report, options: &ApplyOptions, terminal: &Terminal) {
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
