//! The variables that a template mentions.

use crate::error::Span;

/// A dotted name such as `vars.chart.version` inside a tag.
pub struct Reference<'a> {
    pub names: Vec<&'a str>,
    pub span: Span,
    /// Whether the template handles a missing value itself, as with `default` or `is defined`.
    pub guarded: bool,
}

/// Finds the dotted names in a template. tera itself reports only the first part of each.
pub fn references(text: &str) -> Vec<Reference<'_>> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut found = Vec::new();
    let mut rest = text;
    let mut in_tag = false;
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let skip_past = |end: &str| after.split_once(end).map_or("", |(_, rest)| rest);
        rest = match first {
            '{' if !in_tag && after.starts_with('#') => skip_past("#}"),
            '{' if !in_tag && after.starts_with(['{', '%']) => {
                let tag = after.trim_start_matches(['%', '-', ' ']);
                in_tag = !(after.starts_with('%') && tag.starts_with("raw"));
                if in_tag { after } else { skip_past("endraw") }
            }
            '}' | '%' if in_tag && after.starts_with('}') => {
                in_tag = false;
                after
            }
            '"' | '\'' | '`' if in_tag => skip_past(&first.to_string()),
            _ if in_tag && is_name(first) => {
                let (dotted, mut tail) =
                    rest.split_at(rest.find(|c| !is_name(c) && c != '.').unwrap_or(rest.len()));
                let mut names: Vec<_> = dotted.split('.').collect();
                while let Some(quoted) = tail.strip_prefix("[\"").or(tail.strip_prefix("['"))
                    && let Some((name, more)) = quoted.split_once(['"', '\''])
                {
                    names.push(name);
                    tail = more.trim_start_matches(']');
                }
                let next = tail.trim_start_matches([' ', '|']);
                let guards = ["default", "is defined", "is not defined", "is undefined", "?"];
                let guarded = guards.iter().any(|guard| next.starts_with(guard));
                let span = text.len() - rest.len()..text.len() - tail.len();
                found.push(Reference { names, span, guarded });
                tail
            }
            _ => after,
        };
    }
    found
}
