//! A preview: each step's work and findings, then one line that sums it up.

use std::collections::HashSet;
use std::mem::discriminant;

use super::fields;
use super::findings::findings;
use super::page::{BOLD, CYAN, DIM, GREEN, PLAIN, Page, RED, YELLOW};
use crate::clients::helm::values::CommentedValues;
use crate::engine::report::{ActionKind, ActionReport, Report, StepReport, Summary};
use crate::engine::{NO_DRY_RUN, Reversibility};
use crate::support::text::{count, some_of};

/// The most evictions to list without `-v`.
const MAX_EVICTIONS: usize = 10;

pub const READ_ONLY: &str = "This preview is read-only: the server has tried none of these changes, so its defaults, policies and quotas, the rights to apply and the Lease are unverified.";

pub fn text(report: &Report, verbose: bool) -> String {
    let mut page = Page::default();
    let is_rollback = !report.rolls_back.is_empty();
    let title = if is_rollback {
        format!("Rollback of {}, run {}", report.plan, some_of(&report.rolls_back, 10))
    } else {
        format!("Plan {}", report.plan)
    };
    let server = format!(" ({})", report.cluster.server);
    page.line(
        0,
        &[(BOLD, &title), (PLAIN, " on "), (BOLD, &report.cluster.context), (DIM, &server)],
    );
    if let Some(description) = &report.description {
        page.wrapped(0, description.trim());
    }
    if report.read_only {
        page.wrapped(0, READ_ONLY);
    }
    if let Some(run) = report.resumes {
        page.line(0, &[(YELLOW, &format!("This resumes run {run}, which is unfinished."))]);
    }
    findings(&mut page, 0, &report.findings, verbose);
    for each in &report.steps {
        step(page.blank(), each, verbose, is_rollback);
    }
    summary(page.blank(), &report.summary);
    page.finish()
}

fn step(page: &mut Page, step: &StepReport, verbose: bool, is_rollback: bool) {
    let after = if step.needs.is_empty() {
        String::new()
    } else {
        format!(", after {}", some_of(&step.needs, 4))
    };
    page.line(0, &[(BOLD, &step.id), (DIM, &format!(" ({}{after})", step.kind))]);
    if let Some(summary) = &step.summary {
        match (step.skipped, step.actions.is_empty()) {
            (true, _) => page.line(2, &[(DIM, "skipped: "), (DIM, summary)]),
            (_, true) => page.labelled(2, (DIM, "= "), summary),
            (_, false) => page.labelled(2, (CYAN, "> "), summary),
        };
    }
    let is_bookkeeping =
        |action: &&ActionReport| action.kind == ActionKind::Bookkeeping && !verbose;
    let objects = step.actions.iter().filter(is_bookkeeping).flat_map(|action| &action.objects);
    let bookkeeping = objects.map(|object| &object.object).collect::<HashSet<_>>().len();
    let mut bookkeeping = (bookkeeping > 0)
        .then(|| format!("set the field owners of {}", count(bookkeeping, "object")));
    let comes_in_bulk = |kind| [ActionKind::Eviction, ActionKind::Relabel].contains(&kind);
    for alike in step
        .actions
        .chunk_by(|a, b| a.kind == b.kind && (comes_in_bulk(a.kind) || is_same_edit(a, b)))
    {
        let each = &alike[0];
        if each.kind == ActionKind::Eviction {
            evictions(page, alike, verbose);
            continue;
        }
        if each.kind == ActionKind::Relabel && !verbose {
            let what = format!(
                "set the labels of running pods and their owners ({})",
                count(alike.len(), "object")
            );
            page.line(2, &[(CYAN, "> "), (PLAIN, &what)]);
            continue;
        }
        if each.kind == ActionKind::Relabel {
            alike.iter().for_each(|each| action(page, each, verbose));
            continue;
        }
        if each.kind == ActionKind::Probe && step.summary.is_some() && !verbose {
            continue;
        }
        if !is_bookkeeping(&each) {
            same_edits(page, alike, verbose);
        } else if let Some(line) = bookkeeping.take_if(|_| !is_rollback) {
            page.line(2, &[(CYAN, "> "), (PLAIN, &line)]);
        }
    }
    if let Some(line) = bookkeeping {
        page.line(2, &[(CYAN, "> "), (PLAIN, &line)]);
    }
    let writes = step
        .actions
        .iter()
        .filter(|action| !action.objects.is_empty() || action.kind == ActionKind::Command);
    let mut costs: Vec<_> = writes.map(|action| &action.undo).collect();
    costs.retain(|cost| !is_rollback || cost.is_irreversible());
    costs.sort();
    costs.dedup();
    undo(page, &costs);
    findings(page, 2, &step.findings, verbose);
    if let Some(values) = &step.suggested_values {
        suggestion(page, values);
    }
}

/// Prints one entry for each level of reversibility. `costs` are sorted, the worst first.
fn undo(page: &mut Page, costs: &[&Reversibility]) {
    let degrees = costs.chunk_by(|a, b| discriminant(*a) == discriminant(*b));
    for (index, alike) in degrees.enumerate() {
        let texts = alike.iter().filter_map(|cost| match cost {
            Reversibility::Irreversible(text) | Reversibility::Compensable(text) => Some(&**text),
            Reversibility::Reversible => None,
        });
        let text = texts.collect::<Vec<_>>().join("; ");
        match alike.first() {
            Some(Reversibility::Irreversible(_)) => {
                page.labelled(2, (RED.bold(), "undo: irreversible: "), &text)
            }
            Some(Reversibility::Compensable(_)) => {
                page.labelled(2, (YELLOW, "undo: compensable: "), &text)
            }
            _ if index == 0 => page.line(2, &[(DIM, "undo: reversible")]),
            _ => page,
        };
    }
}

fn action(page: &mut Page, action: &ActionReport, verbose: bool) {
    let has_title = action.kind != ActionKind::Write;
    if has_title {
        page.line(2, &[(CYAN, "> "), (PLAIN, &action.title)]);
    }
    if action.kind != ActionKind::Bookkeeping {
        for (index, object) in action.objects.iter().enumerate() {
            // The objects after a write's first one are its side effects, so they are indented.
            fields::object(page, if has_title || index > 0 { 4 } else { 2 }, object, verbose);
        }
    }
    if let Some(reason) = &action.reason {
        page.labelled(6, (DIM, "why: "), reason);
    }
    if let Some(reason) = action.unverified.as_ref().filter(|it| *it != NO_DRY_RUN) {
        page.labelled(6, (DIM, "not fully verified: "), reason);
    }
}

/// Whether two actions set the same fields of two members of a set.
fn is_same_edit(a: &ActionReport, b: &ActionReport) -> bool {
    let edit = |action: &ActionReport| {
        let fields = action.objects.iter().flat_map(|object| &object.fields);
        Vec::from_iter(
            fields.map(|field| (field.path.clone(), field.before.clone(), field.after.clone())),
        )
    };
    a.kind == ActionKind::Write
        && a.is_in_set
        && b.is_in_set
        && a.reason == b.reason
        && edit(a) == edit(b)
}

fn same_edits(page: &mut Page, actions: &[ActionReport], verbose: bool) {
    let shown = if verbose { actions.len() } else { 1 };
    actions.iter().take(shown).for_each(|each| action(page, each, verbose));
    let others = actions[shown..].iter().flat_map(|action| action.objects.first());
    let others = some_of(others.map(|object| &object.object), MAX_EVICTIONS);
    if !others.is_empty() {
        page.labelled(6, (DIM, "the same for: "), &others);
    }
}

fn evictions(page: &mut Page, actions: &[ActionReport], verbose: bool) {
    let title = format!("evict {}, and any that arrive first", count(actions.len(), "pod"));
    page.line(2, &[(CYAN, "> "), (PLAIN, &title)]);
    let shown = if verbose { usize::MAX } else { MAX_EVICTIONS };
    for pod in actions.iter().flat_map(|action| &action.objects).take(shown) {
        fields::object(page, 4, pod, verbose);
    }
    if actions.len() > shown {
        page.line(4, &[(DIM, &format!("and {} more; -v shows all", actions.len() - shown))]);
    }
}

fn suggestion(page: &mut Page, CommentedValues { values, .. }: &CommentedValues) {
    page.blank().line(
        2,
        &[
            (CYAN.bold(), "These values keep the live settings"),
            (DIM, " (--suggest-values FILE writes them)"),
        ],
    );
    for line in
        crate::support::yaml::to_string(values).unwrap_or_else(|_| values.to_string()).lines()
    {
        page.line(4, &[(PLAIN, line)]);
    }
}

pub fn summary_line(summary: &Summary) -> String {
    let Summary {
        create,
        update,
        delete,
        restarts,
        evictions,
        commands,
        irreversible,
        blockers,
        deferred,
        unverified,
        warnings,
        changes_pending,
    } = *summary;
    let mut parts = vec![if changes_pending {
        format!("{create} to create, {update} to update, {delete} to delete")
    } else if blockers > 0 {
        "nothing can be changed yet".to_owned()
    } else if unverified > 0 {
        "no changes seen".to_owned()
    } else {
        "no changes".to_owned()
    }];
    if commands > 0 {
        parts.push(format!("{} to run", count(commands, "command")));
    }
    if evictions > 0 {
        parts.push(format!("{} to evict", count(evictions, "pod")));
    }
    if changes_pending && (restarts > 0 || evictions == 0) {
        parts.push(if restarts == 0 {
            "no restarts".to_owned()
        } else {
            format!("{} to restart", count(restarts, "workload"))
        });
    }
    let counts = [
        (irreversible, "irreversible change"),
        (blockers, "blocker"),
        (deferred, "deferred check"),
        (unverified, "unverified check"),
        (warnings, "warning"),
    ];
    parts.extend(
        counts
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| count(number, noun)),
    );
    parts.join("; ")
}

fn summary(page: &mut Page, summary: &Summary) {
    let style = if summary.blockers > 0 {
        RED
    } else if summary.changes_pending {
        YELLOW
    } else {
        GREEN
    };
    page.labelled(0, (style.bold(), "Summary: "), &format!("{}.", summary_line(summary)));
}
