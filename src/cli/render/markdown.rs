//! A preview for a pull request: a table of steps, and the whole text folded away beneath it.

use super::report;
use crate::engine::report::{ActionKind, Report, StepReport};
use crate::model::finding::{Finding, Severity};
use crate::support::text::{count, printable};

pub fn text(preview: &Report, verbose: bool) -> String {
    let mut page = format!(
        "### Plan {} on {}\n\n**{}.**\n\n| step | kind | changes | undo |\n|---|---|---|---|\n",
        escape(&preview.plan),
        escape(&preview.cluster.context),
        report::summary_line(&preview.summary)
    );
    page.extend(preview.steps.iter().map(row));
    let findings =
        preview.findings.iter().chain(preview.steps.iter().flat_map(|step| &step.findings));
    let items: String =
        findings.filter(|finding| finding.severity != Severity::Warning).map(item).collect();
    if !items.is_empty() {
        page += &format!("\n{items}");
    }
    let whole = anstream::adapter::strip_str(&report::text(preview, verbose)).to_string();
    let longest_run = whole.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    page + &format!(
        "\n<details><summary>Every change and finding</summary>\n\n{fence}text\n{whole}{fence}\n\n</details>\n\n"
    )
}

fn row(step: &StepReport) -> String {
    let objects: std::collections::HashSet<_> = step
        .actions
        .iter()
        .flat_map(|action| &action.objects)
        .map(|object| &object.object)
        .collect();
    let changes = match objects.len() {
        _ if step.skipped => "skipped".to_owned(),
        0 if step.actions.iter().any(|action| action.kind == ActionKind::Command) => {
            "a command".to_owned()
        }
        0 => "none".to_owned(),
        number => count(number, "object"),
    };
    let worst = step.actions.iter().map(|action| &action.undo).min();
    format!(
        "| {} | {} | {changes} | {} |\n",
        escape(&step.id),
        step.kind,
        worst.map_or("", |worst| worst.name())
    )
}

fn item(Finding { severity, code, subject, cause, .. }: &Finding) -> String {
    let label = if *severity == Severity::Blocker { "**blocker**" } else { "deferred" };
    format!("- {label} `{code}` {}: {}\n", escape(&subject.to_string()), escape(cause))
}

/// Numeric entities are text to Markdown and to HTML alike.
fn escape(text: &str) -> String {
    let safe = |c: char| match c {
        '\n' => " ".to_owned(),
        c if "\\`*_[]<>|&~#@!$".contains(c) => format!("&#{};", u32::from(c)),
        c => c.to_string(),
    };
    printable(text).chars().map(safe).collect()
}
