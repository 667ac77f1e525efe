//! `exec`: runs any command. Its effects cannot be observed, so the journal records that it ran.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::codes::EXEC_STILL_NEEDED;
use super::scripts;
use crate::clients::command::{self, Command, CommandEnding, Launcher};
use crate::clients::k8s::approval::ApprovalKind;
use crate::engine::{
    Action, Change, Compile, CompileContext, Context, Decision, Effect, Purpose, Step,
};
use crate::error::Error;
use crate::error::{IoContext, Result};
use crate::model::finding::{Checked, Finding};
use crate::support::digest::digest;
use crate::support::secrets::mask;

/// Runs a program on this machine, in the plan's folder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The program and its arguments. No shell is involved unless you name one.
    command: Vec<String>,
    /// A check that changes nothing. The command runs only if this fails.
    unless: Option<Vec<String>>,
    /// Any values. The command runs again when they change.
    triggers: Option<Value>,
    /// Run once in every run.
    #[serde(default)]
    always: bool,
    /// What rollback runs. Without it the command is irreversible.
    undo: Option<Vec<String>>,
    /// More environment variables, for `unless` and `undo` too. Sensitive variables go here.
    #[serde(default)]
    env: BTreeMap<String, String>,
}

struct Exec {
    command: Command,
    unless: Option<Command>,
    undo: Option<Command>,
    always: bool,
    /// A digest of the command, its triggers and its variables.
    inputs: String,
    /// The words of its three commands that may name files.
    words: BTreeSet<String>,
    /// When the preview read those files, and their digests.
    previewed: OnceCell<(Timestamp, Vec<(String, String)>)>,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.unless.is_some() && (self.always || self.triggers.is_some()) {
            let message = "`unless` alone decides whether the command runs";
            return Err(cx.error(
                "unless",
                message,
                "leave it out, or else `always` and `triggers`",
            ));
        }
        if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains('=')) {
            let message = format!("`{name}` cannot name an environment variable");
            return Err(cx.error("env", message, "write each as `NAME: VALUE`"));
        }
        let here = cx.folder().join(".");
        let folder = std::path::absolute(&here).doing("find", &here)?;
        let command = |field: &str, argv: Vec<String>| {
            if argv.first().is_none_or(String::is_empty) {
                return Err(cx.error(
                    field,
                    format!("`{field}` is empty"),
                    "write it as `[program, argument]`",
                ));
            }
            if mask::holds_variable(&argv) {
                return Err(cx.error(
                    field,
                    format!("`{field}` holds a sensitive variable, which the process list would show"),
                    "pass it as `env: {NAME: \"{{ vars.NAME }}\"}`, and have the command read $NAME",
                ));
            }

            Ok(Command { argv, folder: folder.clone(), env: self.env.clone() })
        };
        let commands = [&self.command].into_iter().chain(&self.unless).chain(&self.undo);
        let words: BTreeSet<_> =
            commands.flat_map(|argv| scripts::named(&folder, argv, self.env.values())).collect();
        // Register each script as a file of the plan, so that a Job gets it too.
        for path in scripts::present(&folder, &words) {
            cx.path(&path);
        }
        let mut inputs = vec![json!(self.command), json!(self.triggers)];
        inputs.extend((!self.env.is_empty()).then(|| json!(self.env)));
        let inputs = digest(&inputs);
        if cx.holds_secret() {
            // The journal has this digest, against which a reader could test guesses.
            mask::learn(&inputs, mask::Origin::Seen);
        }
        Ok(Box::new(Exec {
            inputs,
            command: command("command", self.command)?,
            unless: self.unless.map(|argv| command("unless", argv)).transpose()?,
            undo: self.undo.map(|argv| command("undo", argv)).transpose()?,
            always: self.always,
            words,
            previewed: OnceCell::new(),
        }))
    }
}

#[async_trait(?Send)]
impl Step for Exec {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        if cx.view.assumptions().next().is_some() {
            return Ok(Decision::done("it runs only if `unless` fails"));
        }
        let mut decision = match &self.unless {
            Some(unless) => self.by_check(cx, unless).await?,
            None => self.by_journal(cx).await?,
        };
        for change in &mut decision.changes {
            change.sources = self.sources(cx)?;
        }
        Ok(decision)
    }
}

impl Exec {
    /// Returns the digests of its files as previewed. It fails if one has been edited since, unless
    /// one of the run's own commands may have done that.
    fn sources(&self, cx: &Context<'_>) -> Result<Vec<(String, String)>> {
        let now = scripts::digests(&self.command.folder, &self.words)?;
        let (at, previewed) = self.previewed.get_or_init(|| (Timestamp::now(), now.clone()));
        let history = cx.shared.history.borrow();
        let mut changes =
            history.run(cx.shared.run.id).into_iter().flat_map(|run| run.changes.values());
        let has_run = changes.any(|it| it.at > *at && it.effects().any(Effect::is_command));
        match previewed.iter().find(|file| !has_run && !now.contains(file)) {
            Some((name, _)) => Err(Error::new(format!("{name} has been edited since the preview"))
                .hint("run the same command again, if that was meant")),
            None => Ok(previewed.clone()),
        }
    }

    fn change(&self, cx: &Context<'_>) -> Change {
        let target = command::resource().named(None, cx.step);
        let record = command::record(&target, &self.inputs, self.undo.as_ref());
        Change::new(
            Action::Run(self.command.clone()),
            vec![Effect::new(&target, None, Some(record), "")],
        )
    }

    async fn by_check(&self, cx: &Context<'_>, unless: &Command) -> Checked<Decision> {
        if cx.view.is_preview() {
            let unverified =
                Some(format!("only if `{unless}` fails, which a preview does not try"));
            let change = Change { unverified, ..self.change(cx) };
            // After the step has been done once, this is only a check, not a pending change.
            return Ok(Decision::default().with(if cx.was_done_before() {
                change.with_purpose(Purpose::Transient)
            } else {
                change
            }));
        }
        self.sources(cx)?;
        let launcher = Launcher {
            environment: &cx.shared.environment,
            on_line: &|_| {},
            vault: cx.shared.vault,
        };
        let has_run = cx.own_effects().last().is_some_and(|(at, effect)| {
            *at >= cx.attempt.started
                && effect.after.as_ref().map(command::ending_of) == Some(CommandEnding::Succeeded)
        });
        match launcher.run(unless, cx.timeout, None).await? {
            (CommandEnding::Succeeded, _) => {
                Ok(Decision::done(if has_run { "it has run" } else { "`unless` holds" }))
            }
            (CommandEnding::Interrupted, Some(error)) => Err(error.into()),
            _ if has_run => {
                let cause = "the command has succeeded, yet `unless` still fails, so its result is not there";
                let remedy = "make `unless` test what the command does";
                let findings = vec![Finding::new(EXEC_STILL_NEEDED, cx.step, cause, remedy)];
                Ok(Decision { findings, ..Decision::done("it has run") })
            }
            _ => Ok(Decision::default().with(self.change(cx))),
        }
    }

    async fn by_journal(&self, cx: &Context<'_>) -> Checked<Decision> {
        let due = Decision::default().with(self.change(cx));
        let latest = cx.shared.history.borrow().latest_effect_of(cx.step);
        let Some((run, at, Some(record))) = latest.map(|(run, at, effect)| (run, at, effect.after))
        else {
            return Ok(due);
        };
        if record["status"]["inputs"] != *self.inputs || (self.always && run != cx.shared.run.id) {
            return Ok(due);
        }
        match command::ending_of(&record) {
            CommandEnding::Succeeded => return Ok(Decision::done(format!("it ran in run {run}"))),
            CommandEnding::Failed => return Ok(due),
            CommandEnding::Interrupted => {}
        }
        let approval = cx.approval().await?.filter(|approval| {
            approval.at > at
                && approval
                    .covers
                    .get(cx.step)
                    .is_some_and(|it| cx.shared.command_digest(cx.step).matches(&it.definition))
        });
        Ok(match approval {
            Some(approval) if approval.ruling == ApprovalKind::Rerun => due,
            Some(approval) => {
                Decision::done(format!("it was interrupted, and {} took it as done", approval.by))
            }
            None => {
                let pause = format!(
                    "`{}` was interrupted; see how far it got, then approve it with --rerun or --skip",
                    self.command
                );
                Decision { pause: Some(pause), ..Decision::default() }
            }
        })
    }
}
