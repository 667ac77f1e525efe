//! Errors, with the line that they are about where there is one.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde_json::{Value, json};

use super::page::{BOLD, CYAN, Page, RED};
use crate::error::{Error, Excerpt, Span};
use crate::support::secrets::mask;
use crate::support::text::printable;

const MAX_SHOWN: usize = 20;
/// The most errors in JSON output. Finding an error's line takes a pass over its file.
const MAX_LISTED: usize = 1000;

pub fn text(error: &Error) -> String {
    let all = [error].into_iter().chain(&error.others);
    let mut texts: Vec<_> = all.take(MAX_SHOWN).map(one).collect();
    if error.others.len() >= MAX_SHOWN {
        texts.push(format!("and {} more\n", error.others.len() + 1 - MAX_SHOWN));
    }
    texts.join("\n")
}

fn one(error: &Error) -> String {
    let excerpt = error.excerpt.as_deref();
    if let Some(excerpt) = excerpt.filter(|excerpt| is_quotable(excerpt)) {
        return quoted(error, excerpt);
    }
    let mut page = Page::default();
    page.labelled(0, (RED.bold(), "error: "), &error.message);
    if let Some(Excerpt { source, span, related }) = excerpt {
        page.line(2, &[(CYAN, "--> "), (BOLD, &source.locate(span))]);
        if let Some((span, label)) = related {
            page.line(
                2,
                &[(CYAN, "--> "), (BOLD, &source.locate(span)), (CYAN, &format!(" {label}"))],
            );
        }
    }
    if let Some(hint) = &error.hint {
        page.labelled(0, (CYAN.bold(), "help: "), hint);
    }
    page.finish()
}

/// A line with a secret is not quoted at all, since a long one would be cut before it is masked.
fn is_quotable(Excerpt { source, span, related }: &Excerpt) -> bool {
    let line_of = |span: &Span| source.position(span.start).0;
    let [own, other] = [span, related.as_ref().map_or(span, |(span, _)| span)].map(line_of);
    let quoted = |text: &str| -> Vec<String> {
        text.lines().take(own.max(other)).skip(own.min(other) - 1).map(str::to_owned).collect()
    };
    source.quotable && quoted(&source.text) == quoted(&mask::hide_content(&source.text))
}

fn quoted(error: &Error, Excerpt { source, span, related }: &Excerpt) -> String {
    // Only the first line is marked, since a mapping's span is empty and a block's is long.
    let first_line = |span: &Span| {
        let start = source.text.floor_char_boundary(span.start);
        let line_end =
            source.text[start..].find('\n').map_or(source.text.len(), |length| start + length);
        start..if span.is_empty() {
            line_end
        } else {
            source.text.floor_char_boundary(span.end).clamp(start, line_end)
        }
    };
    let mut snippet = Snippet::source(&source.text)
        .path(printable(&source.name))
        .annotation(AnnotationKind::Primary.span(first_line(span)));
    if let Some((span, label)) = related {
        snippet = snippet.annotation(AnnotationKind::Context.span(first_line(span)).label(label));
    }
    let group = Group::with_title(Level::ERROR.primary_title(printable(&error.message)))
        .element(snippet)
        .elements(error.hint.iter().map(|hint| Level::HELP.message(printable(hint))));
    Renderer::styled().render(&[group]) + "\n"
}

pub fn json(error: &Error, exit_code: u8) -> Value {
    let describe = |error: &Error| {
        let place = error.excerpt.as_deref().map(|Excerpt { source, span, .. }| {
            let (line, column) = source.position(span.start);
            json!({"file": source.name, "line": line, "column": column})
        });
        json!({"message": error.message, "hint": error.hint, "place": place})
    };
    let errors: Vec<_> =
        [error].into_iter().chain(&error.others).take(MAX_LISTED).map(describe).collect();
    json!({"event": "error", "errors": errors, "exitCode": exit_code})
}
