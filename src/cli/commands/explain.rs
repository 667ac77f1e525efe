//! `migrate explain`: what a finding's code means, and what to do about it.

use serde_json::json;

use crate::cli::args::Format;
use crate::cli::render::page::{BOLD, CYAN, DIM, PLAIN, Page};
use crate::cli::terminal::Terminal;
use crate::engine::report::FORMAT_VERSION;
use crate::error::{Error, Result};
use crate::features::REGISTRY;
use crate::model::finding::{Code, DefaultSeverity};
use crate::support::text::nearest;

pub fn run(asked: Option<&str>, terminal: &Terminal) -> Result<()> {
    let found = choose(asked)?;
    let mut page = Page::default();
    match terminal.format {
        Format::Json => {
            let describe = |code: &Code| json!({"code": code, "kind": code.severity.name(), "cause": code.cause, "remedy": code.remedy});
            let codes: Vec<_> = found.iter().map(describe).collect();
            terminal.document(&json!({"formatVersion": FORMAT_VERSION, "codes": codes}))
        }
        Format::Text if asked.is_none() => {
            let row = |code: &Code| vec![code.to_string(), code.severity.name().to_owned()];
            page.table(&["CODE", "KIND"], found.iter().map(row), (1, |_| PLAIN));
            page.blank().labelled(0, (CYAN, "next: "), "migrate explain CODE");
        }
        Format::Text => {
            for (at, code) in found.iter().enumerate() {
                describe(if at == 0 { &mut page } else { page.blank() }, code);
            }
        }
    }
    terminal.out(&page.finish());
    Ok(())
}

/// Finds the codes that match a name, a family such as `helm`, or text pasted from a preview.
fn choose(asked: Option<&str>) -> Result<Vec<Code>> {
    let mut all: Vec<_> = REGISTRY.codes().collect();
    all.sort();
    let Some(asked) = asked else { return Ok(all) };
    let entry = asked.split_once(':').map_or(asked, |(code, _)| code);
    let name = entry.rsplit('[').next().unwrap_or(entry).trim_end_matches(']');
    let is_meant = |code: &Code| {
        code.name == name || code.name.split_once('.').is_some_and(|(family, _)| family == name)
    };
    let found: Vec<_> = all.iter().copied().filter(is_meant).collect();
    if found.is_empty() {
        let hint = match nearest(name, all.iter().map(|code| code.name)) {
            Some(code) => format!("did you mean `{code}`?"),
            None => "`migrate explain` lists them all".to_owned(),
        };
        return Err(Error::new(format!("there is no finding `{name}`")).hint(hint));
    }
    Ok(found)
}

fn describe(page: &mut Page, code: &Code) {
    let gist = match code.severity {
        DefaultSeverity::Blocker => "a blocker",
        DefaultSeverity::Final => "a blocker that cannot be accepted",
        DefaultSeverity::Warning => "a warning",
    };
    page.line(0, &[(BOLD, code.name), (DIM, &format!(": {gist}"))]).wrapped(2, code.cause);
    page.labelled(2, (CYAN, "help: "), code.remedy);
    if code.severity == DefaultSeverity::Blocker {
        page.line(2, &[(CYAN, "or add: "), (PLAIN, &format!("accept: [\"{code}:SUBJECT\"]"))]);
        page.wrapped(10, "The preview has the exact line. The code alone accepts every one.");
    }
}
