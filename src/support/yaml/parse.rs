//! Builds [`Node`]s from the parser's events: aliases, merge keys, repeated keys and limits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser as events;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{Kind, Node, lookalikes, scalar};
use crate::error::{Error, Result, Source, Span};
use crate::support::limits::{self, Allowance, Size};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Standard,
    /// YAML as kubectl and Helm read it: `on` and `yes` are one key, `<<` overrides the keys above
    /// it, and what JSON cannot hold is an error.
    Kubernetes,
}

pub struct Parsed {
    pub source: Arc<Source>,
    /// The documents that are not empty. Where a key is repeated, its last value is kept.
    pub documents: Vec<Node>,
    pub duplicates: Vec<Duplicate>,
    pub size: Size,
}

/// A key that one mapping has twice.
#[derive(Clone, Debug)]
pub struct Duplicate {
    /// An index into [`Parsed::documents`].
    pub document: usize,
    /// The keys and list positions that lead to the key, and then the key itself.
    pub path: Vec<String>,
    pub first: (Node, Node),
    pub second: (Node, Node),
}

impl Parsed {
    /// Returns the documents, or an error if any key is repeated.
    pub fn unambiguous(self) -> Result<Vec<Node>> {
        let errors = self.duplicates.iter().map(|duplicate| {
            let first = &duplicate.first.0;
            let second = &duplicate.second.0;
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

pub fn parse(source: &Arc<Source>, dialect: Dialect) -> Result<Parsed> {
    let (documents, duplicates) = Default::default();
    let mut parsed =
        Parsed { source: source.clone(), documents, duplicates, size: Size::default() };
    let allowance = Allowance::for_file();
    for part in parts(&source.text) {
        let options = events::options! { emit_comments: false };
        let mut builder = Builder {
            parser: Parser::new_from_str_with_options(&source.text[part.clone()], options),
            offset: part.start,
            dialect,
            allowance: &allowance,
            anchors: HashMap::new(),
            path: Vec::new(),
            parsed: &mut parsed,
        };
        while let Some(node) = builder.node(0)? {
            if !node.is_null() {
                builder.parsed.documents.push(node);
            }
        }
    }
    Ok(Parsed { size: allowance.used(), ..parsed })
}

/// Splits a stream of JSON objects, as jq prints and kubectl reads. Any other text is one part.
fn parts(text: &str) -> Vec<Span> {
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut parts = Vec::new();
    let mut start = 0;
    while parts.len() <= limits::FILE.values
        && text[start..].trim_start().starts_with('{')
        && let Some(Ok(_)) = objects.next()
    {
        parts.push(start..objects.byte_offset());
        start = objects.byte_offset();
    }
    if parts.is_empty() || !text[start..].trim().is_empty() {
        parts.clear();
        parts.push(0..text.len());
    }
    parts
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Where in the file the parser's text begins.
    offset: usize,
    dialect: Dialect,
    allowance: &'a Allowance,
    anchors: HashMap<usize, Node>,
    path: Vec<String>,
    parsed: &'a mut Parsed,
}

impl Builder<'_> {
    /// Reads the next node, or returns `None` where the enclosing collection or the stream ends.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        while let Some(next) = self.parser.next_event() {
            let (event, place) = next.map_err(|cause| self.syntax_error(&cause))?;
            let span = place.byte_range().unwrap_or_default();
            let span = self.offset + span.start..self.offset + span.end;
            if event.is_node() {
                self.check_depth(depth, &span)?;
                self.spend(Size::of_text(event.scalar().map_or("", |(text, _)| text)), &span)?;
            }
            let (kind, anchor) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let kind = match (tag, style) {
                        (Some(tag), _) => self.tagged(&tag, value.into_owned(), &span)?,
                        (None, ScalarStyle::Plain { .. }) => Kind::Plain(value.into_owned()),
                        (None, _) => Kind::Text(value.into_owned()),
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
                self.anchors.insert(anchor, self.copy(&node, &node.span)?);
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn tagged(&self, tag: &events::Tag, text: String, span: &Span) -> Result<Kind> {
        let name = [tag.handle(), tag.suffix()].concat();
        // A password such as `!Xk29` would be read as empty text. The error must not quote it.
        if self.dialect == Dialect::Standard && !name.starts_with(scalar::CORE_TAGS) {
            let error = self.error("YAML takes a word that starts with `!` for a tag", span);
            return Err(error.hint("put the value in quotes"));
        }
        scalar::tagged(&name, text).ok_or_else(|| {
            self.error(&format!("this cannot be read as `{}`", tag.original()), span)
                .hint("remove the tag")
        })
    }

    fn list(&mut self, depth: usize) -> Result<Kind> {
        let mut items = Vec::new();
        while let Some(item) = self.child(items.len().to_string(), depth)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Kind::List(items))
    }

    fn map(&mut self, depth: usize) -> Result<Kind> {
        let mut entries: Vec<(Node, Node)> = Vec::new();
        let mut positions = HashMap::new();
        // Each `<<` value, with the number of the mapping's own keys that stand above it.
        let mut merges = Vec::new();
        while let Some(key) = self.node(depth)? {
            let name = self.name(&key)?;
            let Some(value) = self.child(name.clone(), depth)? else { break };
            if matches!(&key.kind, Kind::Plain(text) if text == "<<") {
                merges.push((entries.len(), value));
            } else if let Some(&position) = positions.get(&name) {
                let second = (key.clone(), self.copy(&value, &key.span)?);
                let first = std::mem::replace(&mut entries[position], (key, value));
                self.note_duplicate(name, first, second)?;
            } else {
                positions.insert(name, entries.len());
                entries.push((key, value));
            }
        }
        let own = entries.len();
        for (above, merged) in merges {
            for entry in self.merged_entries(merged)? {
                let position = *positions.entry(self.name(&entry.0)?).or_insert(entries.len());
                if position == entries.len() {
                    entries.push(entry);
                } else if self.dialect == Dialect::Kubernetes && !(above..own).contains(&position) {
                    entries[position] = entry;
                }
            }
        }
        entries.shrink_to_fit();
        Ok(Kind::Map(entries))
    }

    /// Returns a key's name. Two keys with one name are the same key.
    fn name(&self, key: &Node) -> Result<String> {
        match (&key.kind, self.dialect) {
            (_, Dialect::Kubernetes) if key.is_null() => {
                Err(self.error("a key cannot be empty or null", &key.span).hint("put it in quotes"))
            }
            (Kind::Plain(text), Dialect::Kubernetes) => Ok(scalar::as_kubernetes_key(text)),
            (Kind::Plain(text) | Kind::Text(text), _) => Ok(text.clone()),
            (Kind::List(_) | Kind::Map(_), _) => Err(self
                .error("a key must be text", &key.span)
                .hint("a value that starts with `{{` needs quotes: \"{{ vars.name }}\"")),
        }
    }

    fn child(&mut self, name: String, depth: usize) -> Result<Option<Node>> {
        self.path.push(name);
        let node = self.node(depth);
        self.path.pop();
        if let Ok(Some(Node { span, kind: Kind::Plain(text) })) = &node
            && self.dialect == Dialect::Kubernetes
            && scalar::is_not_finite(text)
        {
            return Err(self.error("Kubernetes has no such number", span).hint("put it in quotes"));
        }
        node
    }

    fn note_duplicate(
        &mut self,
        name: String,
        first: (Node, Node),
        second: (Node, Node),
    ) -> Result<()> {
        if self.parsed.duplicates.len() == limits::REPEATED_KEYS {
            let message = format!("more than {} keys are repeated", limits::REPEATED_KEYS);
            return Err(self.error(&message, &second.0.span).hint("put `---` between documents"));
        }
        self.spend(self.path.iter().map(|key| Size::of_text(key)).sum(), &second.0.span)?;
        let path = self.path.iter().cloned().chain([name]).collect();
        let document = self.parsed.documents.len();
        self.parsed.duplicates.push(Duplicate { document, path, first, second });
        Ok(())
    }

    /// Returns the entries that a `<<` merges in. If several mappings have a key, the first wins.
    fn merged_entries(&self, value: Node) -> Result<Vec<(Node, Node)>> {
        let maps = if let Kind::List(items) = value.kind { items } else { vec![value] };
        let mut entries = Vec::new();
        let mut names = HashSet::new();
        for map in maps {
            let Kind::Map(more) = map.kind else {
                return Err(self
                    .error("`<<` takes a mapping or a list of mappings", &map.span)
                    .hint(lookalikes::likely_cause(&self.parsed.source.text)));
            };
            for entry in more {
                if names.insert(self.name(&entry.0)?) {
                    entries.push(entry);
                }
            }
        }
        Ok(entries)
    }

    fn alias(&self, anchor: usize, depth: usize, span: &Span) -> Result<Kind> {
        let Some(node) = self.anchors.get(&anchor) else {
            return Err(self.error("an alias cannot be inside its own anchor", span));
        };
        self.check_depth(depth + node.height(), span)?;
        Ok(self.copy(node, span)?.kind)
    }

    fn copy(&self, node: &Node, span: &Span) -> Result<Node> {
        self.spend(node.size(), span).map(|()| node.clone())
    }

    fn spend(&self, size: Size, span: &Span) -> Result<()> {
        self.allowance.spend(size).map_err(|error| error.at(&self.parsed.source, span.clone()))
    }

    fn check_depth(&self, depth: usize, span: &Span) -> Result<()> {
        limits::check_depth(depth).map_err(|error| error.at(&self.parsed.source, span.clone()))
    }

    fn syntax_error(&self, cause: &events::ScanError) -> Error {
        let source = &self.parsed.source;
        let at = cause.marker().byte_offset().unwrap_or_default();
        let error = match cause.kind() {
            // The scanner reads ahead, so it can get to its own, higher limit first.
            events::ErrorKind::RecursionLimitExceeded => limits::too_deep(),
            _ => Error::new(format!("invalid YAML: {}", cause.info()))
                .hint(lookalikes::likely_cause(&source.text)),
        };
        error.at(source, self.offset + at..self.offset + at)
    }

    fn error(&self, message: &str, span: &Span) -> Error {
        Error::new(message).at(&self.parsed.source, span.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::error::Source;
    use crate::support::yaml::{parse, parse_generated, parse_manifest};

    #[test]
    fn a_merge_key_overrides_the_keys_above_it_only_for_kubernetes() {
        let text = "---\n---\nbase: &b {a: 1, b: 2, c: 3}\nuse:\n  b: 0\n  <<: *b\n  c: 0\n";
        let source = Source::unquotable("t", text);
        for (parsed, b) in [(parse(&source), 0), (parse_manifest(&source), 2)] {
            let documents = parsed.unwrap().unambiguous().unwrap();
            assert_eq!(documents.len(), 1);
            assert_eq!(documents[0].to_manifest_value()["use"], json!({"a": 1, "b": b, "c": 0}));
        }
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
        assert!(error.message.contains("expands to more than"), "{error}");
    }
}
