//! Findings, with the exact line that accepts each blocker.

use super::page::{BOLD, CYAN, DIM, PLAIN, Page, RED, YELLOW};
use crate::model::finding::{Finding, Severity};

/// The most warnings of one kind to show without `-v`.
const MAX_SHOWN: usize = 5;

/// Prints findings. Those that differ only in subject and cause share one heading and one remedy.
pub fn findings(page: &mut Page, indent: usize, findings: &[Finding], verbose: bool) {
    let kind = |finding: &Finding| {
        (finding.severity, finding.code, finding.group, finding.accepted, finding.remedy.clone())
    };
    let mut sorted: Vec<_> = findings.iter().collect();
    sorted.sort_by_key(|finding| kind(finding));
    for alike in sorted.chunk_by(|a, b| kind(a) == kind(b)) {
        let Finding { severity, code, accepted, remedy, group, .. } = alike[0];
        let (style, label) = match severity {
            Severity::Blocker => (RED, "blocker"),
            Severity::Deferred => (CYAN, "deferred"),
            Severity::Unverified => (CYAN, "unverified"),
            Severity::Warning if *accepted => (YELLOW, "accepted"),
            Severity::Warning => (YELLOW, "warning"),
        };
        let name = group.map_or_else(|| code.to_string(), |group| format!("{code}:{group}"));
        page.blank().line(indent, &[(style.bold(), &format!("{label}[{name}]"))]);
        let is_brief = !verbose && *severity == Severity::Warning && alike.len() > MAX_SHOWN + 1;
        let shown = if is_brief { &alike[..MAX_SHOWN] } else { alike };
        for same in shown.chunk_by(|a, b| a.cause == b.cause) {
            for finding in same {
                page.line(indent + 2, &[(BOLD, &finding.subject.to_string())]);
            }
            page.wrapped(indent + 4, &same[0].cause);
        }
        if is_brief {
            page.line(
                indent + 2,
                &[(DIM, &format!("and {} more; -v shows all", alike.len() - MAX_SHOWN))],
            );
        }
        if *severity == Severity::Deferred {
            page.wrapped(
                indent + 2,
                "An earlier step may fix this. It is checked again before this step writes.",
            );
        }
        if !accepted {
            page.labelled(indent + 2, (CYAN, "help: "), remedy);
        }
        let mut entries: Vec<_> =
            alike.iter().filter_map(|finding| finding.accept.as_deref()).collect();
        entries.dedup();
        acceptance(page, indent + 2, &entries);
    }
}

fn acceptance(page: &mut Page, indent: usize, entries: &[&str]) {
    let quoted = |entry: &str| serde_json::json!(entry).to_string();
    match entries {
        [] => {}
        [entry] => {
            page.line(
                indent,
                &[(CYAN, "or add: "), (PLAIN, &format!("accept: [{}]", quoted(entry)))],
            );
        }
        entries => {
            page.line(indent, &[(CYAN, "or add: "), (PLAIN, "accept:")]);
            for entry in entries {
                page.line(indent + 2, &[(PLAIN, "- "), (PLAIN, &quoted(entry))]);
            }
        }
    }
}
