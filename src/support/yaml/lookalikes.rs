//! Refuses YAML that does not mean what it seems to, or that other programs read differently.

use super::{Kind, Node, Parsed};
use crate::error::{Error, Result};

/// No-break spaces come with text from a web page, and wide ones from Japanese and Korean input.
const SPACES: [char; 2] = ['\u{a0}', '\u{3000}'];
/// YAML 1.1 ends a line at each of these, and YAML 1.2 does not.
const BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

const SPACE_HINT: &str = "the file has no-break or full-width spaces; replace them with plain ones";

/// Returns a hint for text that does not parse, naming causes that the parser's message leaves out.
pub fn likely_cause(text: &str) -> &'static str {
    if text.lines().any(|line| line.starts_with("```")) {
        "remove the Markdown fences"
    } else if text.lines().any(|line| line.starts_with("<<<<<<< ")) {
        "resolve the merge conflict"
    } else if text.contains(SPACES) {
        SPACE_HINT
    } else {
        "check the indentation and the quotes here and on the line above"
    }
}

pub fn refuse(parsed: Parsed) -> Result<Parsed> {
    let Parsed { source, documents, .. } = &parsed;
    if let Some((at, found)) = source.text.char_indices().find(|(_, c)| BREAKS.contains(c)) {
        let code = u32::from(found);
        return Err(Error::new(format!("U+{code:04X} is a line break to some programs only"))
            .hint(format!("remove it, or write `\\u{code:04x}` inside double quotes"))
            .at(source, at..at));
    }
    if source.text.contains(SPACES)
        && let Some(node) = documents.iter().find_map(|root| misspaced(root, &source.text))
    {
        return Err(Error::new("this line has a space that YAML takes for part of a word")
            .hint(SPACE_HINT)
            .at(source, node.span.clone()));
    }
    Ok(parsed)
}

/// Finds unquoted text with an unusual space that was meant as indentation, `- item` or `a: b`.
fn misspaced<'a>(node: &'a Node, file: &str) -> Option<&'a Node> {
    let Kind::Plain(text) = &node.kind else {
        return node.children().find_map(|child| misspaced(child, file));
    };
    let (head, _) = text.split_once(SPACES)?;
    let before = file.get(..node.span.start)?.trim_end_matches([' ', '-']);
    let is_syntax = matches!(head, "" | "-") || (head.ends_with(':') && head.is_ascii());
    (is_syntax && (before.is_empty() || before.ends_with('\n'))).then_some(node)
}

/// Refuses `[a:]`, which holds the text `a:` for kubectl and Helm, but a mapping in YAML 1.2.
pub fn refuse_tight_colons(parsed: Parsed) -> Result<Parsed> {
    let Parsed { source, documents, .. } = &parsed;
    let Some(key) = documents.iter().find_map(|root| tight_key(root, &source.text)) else {
        return Ok(parsed);
    };
    Err(Error::new("this colon could end a key, or be part of the text")
        .hint("put the text in quotes, or a value after the colon")
        .at(source, key.span.clone()))
}

fn tight_key<'a>(node: &'a Node, file: &str) -> Option<&'a Node> {
    let is_tight = |key: &&Node| {
        matches!(key.kind, Kind::Plain(_))
            && matches!(file.get(key.span.end..key.span.end + 2), Some(":," | ":]" | ":}"))
    };
    let own = node.entries().iter().map(|(key, _)| key).find(is_tight);
    own.or_else(|| node.children().find_map(|child| tight_key(child, file)))
}
