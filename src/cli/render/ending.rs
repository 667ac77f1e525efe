//! The last lines of a run: what happened, and the commands for what can be done next.

use serde_json::json;

use super::findings::findings;
use super::page::{BOLD, CYAN, GREEN, PLAIN, Page, RED, YELLOW};
use crate::cli::Exit;
use crate::cli::args::Format;
use crate::cli::terminal::Terminal;
use crate::engine::codes::ROLLBACK_IRREVERSIBLE;
use crate::engine::journal::{Ending, StepOutcome};
use crate::engine::plan::{Opening, Plan};
use crate::engine::{Outcome, Role};
use crate::support::text::{shell_word, some_of};
use std::collections::BTreeSet;

/// With more subjects than this, the suggested command keeps them all by a wildcard.
const MAX_KEEPS: usize = 8;

/// The commands that are suggested at the end of a run.
#[derive(Default)]
pub struct NextCommands {
    pub resume: String,
    pub undo: String,
    /// The `migrate approve` command, without the step's id.
    pub approve: String,
    /// One upgrade command for each release that the run has installed.
    pub upgrades: Vec<String>,
    /// What people have to change elsewhere.
    pub reminders: Vec<String>,
}

pub fn not_started(terminal: &Terminal) -> Exit {
    let mut page = Page::default();
    page.line(0, &[(YELLOW.bold(), "Stopped before anything was changed.")]);
    conclude(terminal, page, None, None, Exit::Paused)
}

pub fn outside_window(terminal: &Terminal, opening: &Opening) -> Exit {
    let mut page = Page::default();
    let detail = format!(" Nothing was started. It opens on {opening}.");
    page.blank().line(0, &[(YELLOW.bold(), "The window is closed."), (PLAIN, &detail)]);
    conclude(terminal, page, None, Some(opening), Exit::Paused)
}

pub fn of_apply(
    terminal: &Terminal,
    plan: &Plan,
    outcome: Option<&Outcome>,
    NextCommands { resume, undo, approve, upgrades, reminders }: &NextCommands,
) -> Exit {
    let mut page = Page::default();
    let Some(outcome @ Outcome { run, ending, .. }) = outcome else {
        page.line(0, &[(GREEN.bold(), "Nothing to do.")]);
        return conclude(terminal, page, None, None, Exit::Done);
    };
    for (step, result) in &outcome.steps {
        match result {
            StepOutcome::Failed(cause) => {
                let (cause, hint) = cause.split_once("\nhelp: ").unwrap_or((cause, ""));
                page.blank().labelled(
                    0,
                    (RED.bold(), "error: "),
                    &format!("step `{step}`: {cause}"),
                );
                if !hint.is_empty() {
                    page.labelled(0, (CYAN.bold(), "help: "), hint);
                }
            }
            StepOutcome::Paused(cause) if *result != StepOutcome::halted() => {
                page.blank().labelled(
                    0,
                    (YELLOW.bold(), "paused: "),
                    &format!("step `{step}`: {cause}"),
                );
            }
            _ => {}
        }
    }
    let (style, headline, exit) = match ending {
        _ if outcome.lost_lease.is_some() && *ending != Ending::Complete => {
            (RED, "lost its lock", Exit::Locked)
        }
        Ending::Complete => (GREEN, "is done", Exit::Done),
        Ending::Partial => {
            (GREEN, "has done its targets, and stays open for the other steps", Exit::Done)
        }
        Ending::Paused => (YELLOW, "is paused", Exit::Paused),
        Ending::Failed => (RED, "failed", Exit::Failed),
    };
    let untouched =
        if outcome.changed_something { "" } else { " It changed nothing in the cluster." };
    page.blank().line(0, &[(style.bold(), &format!("Run {run} {headline}.")), (PLAIN, untouched)]);
    if let Some(opening) = &outcome.reopens {
        page.wrapped(0, &format!("The window has closed. It opens again on {opening}."));
    }
    if !outcome.detached.is_empty() {
        let names = some_of(&outcome.detached, 8);
        let risk = "The pods still run, but one that dies may not be replaced";
        page.wrapped(0, &format!("Deleted and not yet made again: {names}. {risk}."));
    }
    if !outcome.not_started.is_empty() {
        page.wrapped(0, &format!("Not started: {}.", some_of(&outcome.not_started, 8)));
    }
    approval_commands(&mut page, plan, outcome, approve);
    if exit == Exit::Done {
        for reminder in reminders {
            page.wrapped(0, reminder);
        }
        for upgrade in upgrades {
            page.line(2, &[(PLAIN, "To upgrade:   "), (BOLD, upgrade)]);
        }
    } else {
        page.line(2, &[(PLAIN, "To resume:    "), (BOLD, resume)]);
    }
    if outcome.changed_something {
        page.line(2, &[(PLAIN, "To roll back: "), (BOLD, undo)]);
    }
    conclude(terminal, page, Some(outcome), outcome.reopens.as_ref(), exit)
}

/// Prints the commands for the steps that have paused for someone's decision.
fn approval_commands(page: &mut Page, plan: &Plan, outcome: &Outcome, approve: &str) {
    for (id, result) in &outcome.steps {
        let is_waiting = matches!(result, StepOutcome::Paused(_))
            && *result != StepOutcome::halted()
            && !outcome.needs_consent.contains(id);
        let choices: &[_] = match plan.steps.iter().find(|step| is_waiting && step.id == *id) {
            Some(step) if step.is_gate() => &[("To approve:   ", "")],
            Some(step) if step.role == Role::Runs => {
                &[("To rerun it:  ", " --rerun"), ("To skip it:   ", " --skip")]
            }
            _ => &[],
        };
        for (label, flag) in choices {
            page.line(2, &[(PLAIN, label), (BOLD, &format!("{approve} {}{flag}", shell_word(id)))]);
        }
    }
}

pub fn of_rollback(
    terminal: &Terminal,
    outcome: Option<&Outcome>,
    again: &str,
    nothing: &str,
) -> Exit {
    let mut page = Page::default();
    let Some(outcome @ Outcome { run, ending, .. }) = outcome else {
        page.wrapped(0, nothing);
        return conclude(terminal, page, None, None, Exit::Done);
    };
    findings(&mut page, 0, &outcome.left, true);
    let (style, headline, exit) = match ending {
        _ if outcome.lost_lease.is_some() && *ending != Ending::Complete => {
            (RED, "lost its lock", Exit::Locked)
        }
        Ending::Complete => (GREEN, "is complete", Exit::Done),
        Ending::Paused => (YELLOW, "is paused", Exit::Paused),
        Ending::Partial | Ending::Failed => {
            (RED, "is incomplete: what is listed above is left", Exit::RollbackIncomplete)
        }
    };
    page.blank().line(0, &[(style.bold(), &format!("The rollback of run {run} {headline}."))]);
    if let Some(path) = &outcome.saved_copies {
        page.line(2, &[(PLAIN, "Saved copies: "), (BOLD, path)]);
    }
    let is_final = *ending == Ending::Partial
        && outcome.left.iter().all(|finding| finding.code == ROLLBACK_IRREVERSIBLE);
    if exit != Exit::Done && !is_final {
        page.line(2, &[(PLAIN, "To try again: "), (BOLD, again)]);
    }
    if exit == Exit::RollbackIncomplete && outcome.may_keep {
        let subjects: BTreeSet<_> = outcome.left.iter().map(|it| it.subject.to_string()).collect();
        let flags: String =
            subjects.iter().map(|it| format!(" --keep {}", shell_word(it))).collect();
        let flags = if subjects.len() > MAX_KEEPS { " --keep '*'" } else { &flags };
        page.line(2, &[(PLAIN, "To keep it:   "), (BOLD, &format!("{again}{flags}"))]);
    }
    conclude(terminal, page, Some(outcome), outcome.reopens.as_ref(), exit)
}

fn conclude(
    terminal: &Terminal,
    page: Page,
    outcome: Option<&Outcome>,
    opening: Option<&Opening>,
    exit: Exit,
) -> Exit {
    if terminal.format == Format::Json {
        terminal.event(&json!({
            "event": "ended",
            "exitCode": exit as u8,
            "run": outcome.map(|outcome| outcome.run),
            "ending": outcome.map(|outcome| outcome.ending),
            "notStarted": outcome.map(|outcome| &outcome.not_started),
            "needsConsent": outcome.map(|outcome| &outcome.needs_consent),
            "nextOpening": opening.map(|opening| opening.start.timestamp()),
            "left": outcome.map(|outcome| &outcome.left),
        }));
    }
    match exit {
        Exit::Done
            if terminal.quiet && outcome.is_none_or(|outcome| !outcome.changed_something) => {}
        Exit::Done if terminal.format == Format::Text => terminal.out(&page.finish()),
        Exit::Done => {}
        _ => terminal.err(&page.finish()),
    }
    exit
}
