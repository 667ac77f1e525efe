//! Finds each entry in a list's text, so that one can be edited and the rest left as typed.

use std::ops::Range;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};

use crate::support::yaml::{self, Node};

#[derive(Clone, Debug)]
pub(super) enum Layout {
    /// An empty list in a form that cannot be appended to, such as `""` or `[]`.
    Blank,
    /// A YAML block list. Each item is whole lines, and a new one is inserted at `end`.
    Block { indent: usize, items: Vec<Range<usize>>, end: usize },
    /// JSON, or YAML in brackets. If the list is empty, a new item is inserted at `start`.
    Flow { items: Vec<Range<usize>>, start: usize },
}

impl Layout {
    pub fn of(text: &str, root: Option<&Node>) -> Option<Self> {
        let count = root.map_or(0, |root| root.items().len());
        let layout = match root {
            _ if count == 0 && !text.contains('#') => Self::Blank,
            None => Self::Block { indent: 0, items: Vec::new(), end: text.len() },
            Some(root) if text.get(root.span.start..)?.starts_with('[') => {
                Self::Flow { items: flow_items(text)?, start: root.span.start + 1 }
            }
            Some(_) => block(text)?,
        };
        (layout.items().len() == count).then_some(layout)
    }

    fn items(&self) -> &[Range<usize>] {
        match self {
            Self::Blank => &[],
            Self::Block { items, .. } | Self::Flow { items, .. } => items,
        }
    }

    /// Returns an item of a block list as it was typed, without the list's indentation.
    pub fn block_text(&self, text: &str, index: usize) -> Option<String> {
        let Self::Block { indent, items, .. } = self else { return None };
        let lines = text[items[index].clone()].lines();
        Some(lines.map(|line| format!("{}\n", &line[depth(line).min(*indent)..])).collect())
    }

    /// Returns the text with entries added at its end. Each is given as a block and as a value.
    pub fn append(&self, text: &str, entries: &[(String, &Value)]) -> String {
        let blocks = || String::from_iter(entries.iter().map(|(block, _)| block.as_str()));
        let values = entries.iter().map(|(_, value)| yaml::to_json(value));
        match self {
            _ if entries.is_empty() => text.to_owned(),
            Self::Blank => blocks(),
            Self::Block { indent, end, .. } => put_lines(text, *end..*end, *indent, &blocks()),
            Self::Flow { items, start } => match items.last() {
                None => splice(text, *start..*start, &Vec::from_iter(values).join(",")),
                Some(last) => {
                    let before = &text[..last.start];
                    let gap = &before[before.trim_end().len()..];
                    let new = String::from_iter(values.map(|json| format!(",{gap}{json}")));
                    splice(text, last.end..last.end, &new)
                }
            },
        }
    }

    /// Returns the text with the entry at `position` replaced. What follows it may be edited already.
    pub fn replace(
        &self,
        text: &str,
        position: usize,
        (block, value): &(String, &Value),
    ) -> String {
        let place = self.items()[position].clone();
        match self {
            Self::Block { indent, .. } => put_lines(text, place, *indent, block),
            Self::Blank | Self::Flow { .. } => splice(text, place, &yaml::to_json(value)),
        }
    }

    /// Returns the text without the entry at `position`. What follows it may be edited already.
    pub fn cut(&self, text: &str, position: usize) -> String {
        let item = self.items()[position].clone();
        let Self::Flow { items, .. } = self else { return splice(text, item, "") };
        // Remove one comma too: the next one, or for the last entry the previous one.
        if let Some(comma) = comma_after(text, item.end) {
            let rest = splice(text, comma..comma + 1, "");
            return splice(&rest, text[..item.start].trim_end_matches(' ').len()..item.end, "");
        }
        let previous = position.checked_sub(1).and_then(|at| comma_after(text, items[at].end));
        match previous {
            Some(comma) if text[comma + 1..item.start].trim().is_empty() => {
                splice(text, comma..item.end, "")
            }
            Some(comma) => splice(&splice(text, item, ""), comma..comma + 1, ""),
            None => splice(text, item, ""),
        }
    }
}

fn put_lines(text: &str, place: Range<usize>, indent: usize, block: &str) -> String {
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let is_mid_line = place.start > 0 && !text[..place.start].ends_with('\n');
    let mut new = if is_mid_line { newline.to_owned() } else { String::new() };
    new.extend(block.lines().map(|line| format!("{:indent$}{line}{newline}", "")));
    splice(text, place, &new)
}

fn splice(text: &str, place: Range<usize>, new: &str) -> String {
    [&text[..place.start], new, &text[place.end..]].concat()
}

fn depth(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Finds the comma that follows `offset`, skipping white space and comments.
fn comma_after(text: &str, offset: usize) -> Option<usize> {
    let mut rest = text[offset..].trim_start();
    while rest.starts_with('#') {
        rest = rest.split_once('\n')?.1.trim_start();
    }
    rest.starts_with(',').then(|| text.len() - rest.len())
}

/// Finds the items of a block list. Each runs from its dash to the last line that is indented
/// further, so a comment between items belongs to none and stays when one is removed.
fn block(text: &str) -> Option<Layout> {
    let is_dash = |line: &&str| line.split_whitespace().next() == Some("-");
    let indent = depth(text.lines().find(is_dash)?);
    let mut items: Vec<Range<usize>> = Vec::new();
    let mut end = 0;
    for line in text.split_inclusive('\n') {
        end += line.len();
        if depth(line) == indent && is_dash(&line) {
            items.push(end - line.len()..end);
        } else if let Some(item) = items.last_mut()
            && depth(line) > indent
            && !line.trim().is_empty()
        {
            item.end = end;
        }
    }
    Some(Layout::Block { indent, end: items.last()?.end, items })
}

fn flow_items(text: &str) -> Option<Vec<Range<usize>>> {
    let mut parser = Parser::new_from_str(text);
    let mut items: Vec<Range<usize>> = Vec::new();
    let mut level = 0;
    while let Some(next) = parser.next_event() {
        let (event, place) = next.ok()?;
        let (begins, step) = match event {
            Event::SequenceStart { .. } | Event::MappingStart { .. } => (true, 1),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => (false, -1),
            Event::Scalar { .. } | Event::Alias { .. } => (true, 0),
            _ => continue,
        };
        let span = place.byte_range()?;
        if begins && level == 1 {
            items.push(span);
        } else if level + step == 1 && !begins {
            items.last_mut()?.end = span.end;
        }
        level += step;
    }
    Some(items)
}

/// Formats an entry in the style of the EKS manual, with its ARN first.
pub(super) fn block_item(value: &Value) -> String {
    let Some(fields) = value.as_object().filter(|fields| !fields.is_empty()) else {
        return format!("- {}\n", inline(value));
    };
    let mut fields: Vec<_> = fields.iter().collect();
    fields.sort_by_key(|(name, _)| (!name.ends_with("arn"), *name != "username"));
    let mut text = String::new();
    for (name, value) in fields {
        text += if text.is_empty() { "- " } else { "  " };
        text += &inline(&name.as_str().into());
        match value.as_array().filter(|items| !items.is_empty()) {
            Some(items) => {
                text += ":\n";
                text.extend(items.iter().map(|item| format!("    - {}\n", inline(item))));
            }
            None => text += &format!(": {}\n", inline(value)),
        }
    }
    text
}

/// Formats a value without quotes if every YAML reader takes it as text, and otherwise as JSON.
fn inline(value: &Value) -> String {
    let is_bare = |text: &&str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && !text.ends_with(':')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_:/.@+=,{}".contains(c))
            && Node { span: 0..0, kind: yaml::Kind::Plain((*text).to_owned()) }
                .to_manifest_value()
                .is_string()
    };
    value.as_str().filter(is_bare).map_or_else(|| yaml::to_json(value), str::to_owned)
}
