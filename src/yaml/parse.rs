//! Builds [`Node`]s from the parser's events: aliases, merge keys, repeated keys and limits.

use std::collections::HashMap;
use std::sync::Arc;

use serde_saphyr::granit_parser::{self as events, Event, Parser, ScalarStyle, StrInput};

use super::{Kind, Node};
use crate::error::{Error, Result, Source, Span};

const MAX_DEPTH: usize = 100;
/// Bounds what aliases may copy, counted in bytes of text plus a charge for each node.
const MAX_ALIAS_WEIGHT: usize = 64 << 20;
const NODE_WEIGHT: usize = 64;

pub struct Parsed {
    pub source: Arc<Source>,
    /// The documents that are not empty. Where a key is repeated, its last value is kept.
    pub documents: Vec<Node>,
    pub duplicates: Vec<Duplicate>,
}

/// A key that one mapping has twice.
#[derive(Clone, Debug)]
pub struct Duplicate {
    /// An index into [`Parsed::documents`].
    pub document: usize,
    /// The keys and list positions that lead to it, itself last.
    pub path: Vec<String>,
    pub first: (Node, Node),
    pub second: (Node, Node),
}

impl Parsed {
    /// The documents, provided that no key is repeated.
    pub fn unambiguous(self) -> Result<Vec<Node>> {
        let errors = self.duplicates.iter().map(|duplicate| {
            let (first, second) = (&duplicate.first.0, &duplicate.second.0);
            Error::new(format!(
                "duplicate key `{}`",
                duplicate.path.last().map_or("", String::as_str)
            ))
            .hint("keep one of the two, or merge them")
            .at(&self.source, second.span.clone())
            .related(first.span.clone(), "first given here")
        });
        Error::gather(errors.collect())?;
        Ok(self.documents)
    }
}

pub fn parse(source: &Arc<Source>) -> Result<Parsed> {
    let mut builder = Builder {
        parser: Parser::new_from_str(&source.text),
        anchors: HashMap::new(),
        copied: 0,
        path: Vec::new(),
        parsed: Parsed { source: source.clone(), documents: Vec::new(), duplicates: Vec::new() },
    };
    while let Some(node) = builder.node(0)? {
        if !node.is_null() {
            builder.parsed.documents.push(node);
        }
    }
    Ok(builder.parsed)
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    path: Vec<String>,
    parsed: Parsed,
}

impl Builder<'_> {
    /// The next node, or `None` where the enclosing collection or the stream ends.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        while let Some(next) = self.parser.next_event() {
            let (event, place) = next.map_err(|cause| self.syntax_error(&cause))?;
            let span = place.byte_range().unwrap_or_default();
            if depth > MAX_DEPTH {
                return Err(self.too_deep(span));
            }
            let (kind, anchor) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let tagged_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    let kind = match style {
                        ScalarStyle::Plain { .. } if !tagged_text => {
                            Kind::Plain(value.into_owned())
                        }
                        _ => Kind::Text(value.into_owned()),
                    };
                    (kind, anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => (self.list(depth + 1)?, anchor_id),
                Event::MappingStart { anchor_id, .. } => (self.map(depth + 1)?, anchor_id),
                Event::Alias { anchor_id, .. } => (self.alias(anchor_id, depth, &span)?, 0),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => {
                    return Ok(None);
                }
                _ => continue,
            };
            let node = Node { span, kind };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn list(&mut self, depth: usize) -> Result<Kind> {
        let mut items = Vec::new();
        while let Some(item) = self.child(items.len().to_string(), depth)? {
            items.push(item);
        }
        Ok(Kind::List(items))
    }

    fn map(&mut self, depth: usize) -> Result<Kind> {
        let mut entries: Vec<(Node, Node)> = Vec::new();
        let mut positions = HashMap::new();
        let mut inherited = Vec::new();
        while let Some(key) = self.node(depth)? {
            let name = key.text().map(str::to_owned).ok_or_else(|| {
                self.error("a key must be text", key.span.clone())
                    .hint("a value that starts with `{{` needs quotes: \"{{ vars.name }}\"")
            })?;
            let Some(value) = self.child(name.clone(), depth)? else { break };
            if matches!(&key.kind, Kind::Plain(text) if text == "<<") {
                inherited.extend(self.merged_entries(value)?);
            } else if let Some(&position) = positions.get(&name) {
                let second = (key, value);
                let first = std::mem::replace(&mut entries[position], second.clone());
                let path = self.path.iter().cloned().chain([name]).collect();
                let document = self.parsed.documents.len();
                self.parsed.duplicates.push(Duplicate { document, path, first, second });
            } else {
                positions.insert(name, entries.len());
                entries.push((key, value));
            }
        }
        inherited.retain(|(key, _)| {
            positions.insert(key.text().unwrap_or_default().to_owned(), 0).is_none()
        });
        entries.append(&mut inherited);
        Ok(Kind::Map(entries))
    }

    fn child(&mut self, name: String, depth: usize) -> Result<Option<Node>> {
        self.path.push(name);
        let node = self.node(depth);
        self.path.pop();
        node
    }

    fn merged_entries(&self, value: Node) -> Result<Vec<(Node, Node)>> {
        let maps = if let Kind::List(items) = value.kind { items } else { vec![value] };
        let mut entries = Vec::new();
        for map in maps {
            let Kind::Map(mut more) = map.kind else {
                return Err(self.error("`<<` takes a mapping or a list of mappings", map.span));
            };
            entries.append(&mut more);
        }
        Ok(entries)
    }

    fn alias(&mut self, anchor: usize, depth: usize, span: &Span) -> Result<Kind> {
        let Some(node) = self.anchors.get(&anchor) else {
            return Err(self.error("an alias cannot be inside its own anchor", span.clone()));
        };
        let (weight, height) = measure(node);
        self.copied += weight;
        if self.copied > MAX_ALIAS_WEIGHT {
            return Err(self
                .error("aliases expand to more than 64 MiB", span.clone())
                .hint("look for aliases that repeat other aliases"));
        }
        if depth + height > MAX_DEPTH {
            return Err(self.too_deep(span.clone()));
        }
        Ok(node.kind.clone())
    }

    fn syntax_error(&self, cause: &events::ScanError) -> Error {
        let at = cause.marker().byte_offset().unwrap_or_default();
        let text = &self.parsed.source.text;
        let hint = if text.lines().any(|line| line.starts_with("```")) {
            "remove the Markdown fences"
        } else if text.lines().any(|line| line.trim_start_matches(' ').starts_with('\t')) {
            "the file is indented with tabs; YAML takes only spaces"
        } else if text.contains('\u{a0}') {
            "the file has no-break spaces, as pasted from a web page; replace them with plain ones"
        } else {
            "check the indentation and the quotes here and on the line above"
        };
        self.error(&format!("invalid YAML: {}", cause.info()), at..at).hint(hint)
    }

    fn too_deep(&self, span: Span) -> Error {
        self.error(&format!("nested more than {MAX_DEPTH} levels deep"), span)
    }

    fn error(&self, message: &str, span: Span) -> Error {
        Error::new(message).at(&self.parsed.source, span)
    }
}

/// A node's weight, and how many levels it has below it.
fn measure(node: &Node) -> (usize, usize) {
    let children = node.items().iter().chain(node.entries().iter().flat_map(|(k, v)| [k, v]));
    children
        .map(measure)
        .fold((NODE_WEIGHT + node.text().map_or(0, str::len), 0), |(weight, height), child| {
            (weight + child.0, height.max(child.1 + 1))
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::yaml::parse_generated;

    #[test]
    fn own_keys_win_over_merged_ones() {
        let text = "---\n---\nbase: &b {a: 1, b: 2}\nuse:\n  b: 3\n  <<: *b\n";
        let documents = parse_generated("t", text).unwrap().unambiguous().unwrap();
        assert_eq!(documents.len(), 1);
        assert_eq!(documents[0].to_manifest_value()["use"], json!({"a": 1, "b": 3}));
    }

    #[test]
    fn a_repeated_key_is_reported_with_its_path_and_the_last_value_wins() {
        let parsed = parse_generated("t", "a:\n- b: 1\n  b: 2\n").unwrap();
        assert_eq!(parsed.duplicates[0].path, ["a", "0", "b"]);
        assert_eq!(parsed.documents[0].to_manifest_value(), json!({"a": [{"b": 2}]}));
        assert_eq!(parsed.unambiguous().unwrap_err().to_string(), "t:3:3: duplicate key `b`");
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let mut text = "a0: &a0 [x, x]\n".to_owned();
        for level in 1..12 {
            let copies = vec![format!("*a{}", level - 1); 9].join(", ");
            text += &format!("a{level}: &a{level} [{copies}]\n");
        }
        let error = parse_generated("t", &text).err().unwrap();
        assert!(error.message.contains("aliases expand"), "{error}");
    }
}
