//! A preview for a pull request: a table of steps, the findings, and the whole text folded away.

use super::report;
use crate::engine::report::{ActionKind, Report, StepReport};
use crate::model::finding::{Finding, Severity};
use crate::support::text::{count, printable};

/// The most findings of one kind to show outside the fold.
const MAX_ALIKE: usize = 10;

pub fn text(preview: &Report, verbose: bool) -> String {
    let caveat =
        if preview.read_only { format!("{}\n\n", report::READ_ONLY) } else { String::new() };
    let mut page = format!(
        "### Plan {} on {}\n\n**{}.**\n\n{caveat}| step | kind | changes | undo |\n|---|---|---|---|\n",
        escape(&preview.plan),
        escape(&preview.cluster.context),
        report::summary_line(&preview.summary)
    );
    page.extend(preview.steps.iter().map(row));
    let findings =
        preview.findings.iter().chain(preview.steps.iter().flat_map(|step| &step.findings));
    let mut findings = Vec::from_iter(findings.filter(|finding| !finding.accepted));
    findings.sort_by_key(|finding| (finding.severity, finding.code));
    let items: String = findings
        .chunk_by(|a, b| (a.severity, a.code, &a.remedy) == (b.severity, b.code, &b.remedy))
        .map(item)
        .collect();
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
        0 if step.findings.iter().any(|it| it.severity == Severity::Unverified) => {
            "not known".to_owned()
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

/// Lists findings of one kind, with their one remedy.
fn item(alike: &[&Finding]) -> String {
    let Finding { severity, code, remedy, .. } = alike[0];
    let label = match severity {
        Severity::Blocker => "**blocker**",
        Severity::Deferred => "deferred",
        Severity::Unverified => "unverified",
        Severity::Warning => "warning",
    };
    let line = |it: &&Finding| {
        format!("- {label} `{code}` {}: {}\n", escape(&it.subject.to_string()), escape(&it.cause))
    };
    let mut lines: String = alike.iter().take(MAX_ALIKE).map(line).collect();
    if alike.len() > MAX_ALIKE {
        lines += &format!("- and {} more like it\n", alike.len() - MAX_ALIKE);
    }
    lines + &format!("  - {}\n", escape(remedy))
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
