//! One key of aws-auth: a YAML or JSON list inside a string.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::layout::{Layout, block_item};
use super::{ListName, Mapping, location};
use crate::features::access::codes::AWSAUTH_UNREADABLE;
use crate::model::finding::Finding;
use crate::model::object::{items, text};
use crate::support::yaml::{self, Kind, Node};

#[derive(Clone, Debug)]
pub struct Entry {
    /// `None` if it has no ARN. The authenticator drops such an entry, and keeps the others.
    pub mapping: Option<Mapping>,
    /// The whole entry, including the fields that the authenticator ignores.
    pub value: Value,
    pub line: usize,
    /// The entry's text as an item of a block list, unindented and with its comments.
    pub(super) block: String,
}

impl From<&Mapping> for Entry {
    fn from(mapping: &Mapping) -> Self {
        let value = mapping.to_value();
        Self { mapping: Some(mapping.clone()), block: block_item(&value), value, line: 0 }
    }
}

impl Entry {
    pub fn arn(&self) -> Option<&str> {
        self.mapping.as_ref().map(|mapping| mapping.arn.as_str())
    }

    /// Whether it is only a placeholder for an empty list, as in `[{}]`.
    pub fn is_filler(&self) -> bool {
        self.value.is_null() || self.value.as_object().is_some_and(serde_json::Map::is_empty)
    }
}

#[derive(Debug)]
pub struct Unreadable {
    pub key: ListName,
    pub line: usize,
    pub cause: String,
}

impl From<Unreadable> for Finding {
    fn from(Unreadable { key, line, cause }: Unreadable) -> Self {
        Self::new(
            AWSAUTH_UNREADABLE,
            location().field(&key.path()),
            format!("line {line} of {} does not parse: {cause}", key.name()),
            format!("correct that line with `kubectl edit {}`", location().for_kubectl()),
        )
    }
}

#[derive(Clone, Debug)]
pub struct List {
    pub key: ListName,
    pub text: String,
    pub entries: Vec<Entry>,
    /// The index of each ARN's entry, by lower-case ARN. Of several entries, the last counts.
    positions: HashMap<String, usize>,
    /// `None` if the entries could be parsed, but not located in the text.
    layout: Option<Layout>,
}

impl List {
    pub fn of(key: ListName, config_map: Option<&Value>) -> Result<Self, Unreadable> {
        Self::read(key, config_map.map_or("", |object| text(&object["data"][key.name()])))
    }

    /// Returns what still counts of a broken key, as a value of the wrong type spoils only its entry.
    pub(super) fn in_force(key: ListName, config_map: &Value) -> Self {
        let text = text(&config_map["data"][key.name()]);
        Self::parse(key, text, |_| Ok((None, Value::Null))).unwrap_or_else(|_| Self::empty(key))
    }

    fn empty(key: ListName) -> Self {
        let layout = Some(Layout::Blank);
        Self { key, text: String::new(), entries: Vec::new(), positions: HashMap::new(), layout }
    }

    pub fn read(key: ListName, text: &str) -> Result<Self, Unreadable> {
        Self::parse(key, text, Err)
    }

    fn parse(
        key: ListName,
        text: &str,
        on_faulty_entry: fn(Fault) -> EntryRead,
    ) -> Result<Self, Unreadable> {
        let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line = |offset| breaks.partition_point(|at| *at < offset) + 1;
        let unreadable = |(offset, cause)| Unreadable { key, line: line(offset), cause };
        let root = root_of(text).map_err(unreadable)?;
        let nodes = root.as_ref().map_or(&[][..], Node::items);
        let layout = Layout::of(text, root.as_ref());
        let mut entries = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let (mapping, value) =
                read_entry(key, node).or_else(on_faulty_entry).map_err(unreadable)?;
            let written = layout.as_ref().and_then(|layout| layout.block_text(text, index));
            let block = written.unwrap_or_else(|| block_item(&value));
            entries.push(Entry { mapping, value, line: line(node.span.start), block });
        }
        let position = |(index, entry): (usize, &Entry)| Some((entry.arn()?.to_lowercase(), index));
        let positions = entries.iter().enumerate().filter_map(position).collect();
        Ok(Self { key, text: text.to_owned(), entries, positions, layout })
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.entries.iter().filter_map(|entry| entry.mapping.as_ref())
    }

    fn position(&self, arn: &str) -> Option<usize> {
        self.positions.get(&arn.to_lowercase()).copied()
    }

    pub fn find(&self, arn: &str) -> Option<&Entry> {
        self.entries.get(self.position(arn)?)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.iter().all(Entry::is_filler)
    }

    /// Returns this list with each entry replacing the effective one for its ARN, or appended.
    pub(super) fn with(&self, entries: &[&Entry]) -> Option<Self> {
        if entries.is_empty() {
            return Some(self.clone());
        }
        let layout = self.layout.as_ref()?;
        let mut expected = self.values();
        let (mut replacing, mut new) = (BTreeMap::new(), Vec::new());
        for &entry in entries {
            if let Some(position) = self.position(entry.arn()?) {
                expected[position] = &entry.value;
                replacing.insert(position, entry);
            } else {
                expected.push(&entry.value);
                new.push(entry);
            }
        }
        let write = |block: fn(&Entry) -> String| {
            let new = Vec::from_iter(new.iter().map(|entry| (block(entry), &entry.value)));
            // The edits go from the end to the start, so that each finds its place unmoved.
            let text =
                replacing.iter().rfold(layout.append(&self.text, &new), |text, (at, entry)| {
                    layout.replace(&text, *at, &(block(entry), &entry.value))
                });
            self.checked(&text, &expected)
        };
        // An entry's original text may refer to a YAML anchor that this list does not have.
        write(|entry| entry.block.clone()).or_else(|| write(|entry| block_item(&entry.value)))
    }

    /// Removes all entries for these ARNs. Removing only the last would make an earlier one count.
    pub(super) fn without(&self, arns: &[&str]) -> Option<Self> {
        let unwanted: HashSet<_> = arns.iter().map(|arn| arn.to_lowercase()).collect();
        let is_unwanted =
            |entry: &Entry| entry.arn().is_some_and(|arn| unwanted.contains(&arn.to_lowercase()));
        let (gone, kept): (Vec<_>, Vec<_>) =
            self.entries.iter().enumerate().partition(|(_, entry)| is_unwanted(entry));
        if gone.is_empty() {
            return Some(self.clone());
        }
        let layout = self.layout.as_ref()?;
        let text = gone.iter().rfold(self.text.clone(), |text, (at, _)| layout.cut(&text, *at));
        self.checked(&text, &Vec::from_iter(kept.iter().map(|(_, entry)| &entry.value)))
    }

    fn values(&self) -> Vec<&Value> {
        self.entries.iter().map(|entry| &entry.value).collect()
    }

    /// Parses an edited text, and returns it only if it has exactly the expected entries.
    fn checked(&self, text: &str, expected: &[&Value]) -> Option<Self> {
        Self::read(self.key, text).ok().filter(|list| list.values() == expected)
    }
}

/// An offset in the text, and what is wrong there.
type Fault = (usize, String);
/// An entry's mapping, if it has an ARN, and its whole value.
type EntryRead = Result<(Option<Mapping>, Value), Fault>;

/// Parses the list. Returns `None` for any of the ways to write an empty one.
fn root_of(text: &str) -> Result<Option<Node>, Fault> {
    if matches!(text.trim(), "" | "``" | "\"\"" | "''") {
        return Ok(None);
    }
    if let Some(offset) = indenting_tab(text) {
        return Err((offset, "it is indented with a tab; YAML takes only spaces".to_owned()));
    }
    let parsed = yaml::parse_generated("", text).map_err(|error| {
        let offset = error.excerpt.as_ref().map_or(0, |excerpt| excerpt.span.start);
        let cause = match error.message.as_str() {
            "a key must be text" => "a value that starts with `{{` needs quotes".to_owned(),
            message if text.lines().any(|line| line.matches("arn: ").count() > 1) => {
                format!("{message}; a folded block (`>`) may have joined lines")
            }
            message => message.to_owned(),
        };
        (offset, cause)
    })?;
    let mut documents = parsed.documents.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err((second.span.start, "nothing after `---` is read".to_owned())),
        (Some(root), _) if !matches!(root.kind, Kind::List(_)) => {
            Err((root.span.start, "it is not a list; each entry starts with `- `".to_owned()))
        }
        (Some(root), _)
            if let Some(offset) = root.items().iter().find_map(|entry| broken_key(text, entry)) =>
        {
            Err((offset, "a field's name is missing, or runs over two lines".to_owned()))
        }
        (root, _) => Ok(root),
    }
}

/// Finds a tab in indentation. Unlike our parser, the authenticator's allows it only in brackets.
fn indenting_tab(text: &str) -> Option<usize> {
    let mut offset = 0;
    let mut open = 0;
    let mut has_begun = false;
    for line in text.split_inclusive('\n') {
        let content = line.trim_start_matches([' ', '-']);
        if open == 0 && content.starts_with('\t') {
            return Some(offset);
        }
        if !has_begun && line.trim_start().starts_with('[') {
            break;
        }
        has_begun |= !content.trim().is_empty() && !content.starts_with('#');
        open = (open + line.matches(['[', '{']).count())
            .saturating_sub(line.matches([']', '}']).count());
        offset += line.len();
    }
    None
}

/// Finds a key that is missing or spans lines, which only the authenticator's parser rejects.
fn broken_key(text: &str, entry: &Node) -> Option<usize> {
    let mut keys = entry.entries().iter().map(|(key, _)| &key.span);
    keys.find(|span| {
        text.get((*span).clone()).is_some_and(|key| key.is_empty() || key.contains('\n'))
    })
    .map(|span| span.start)
}

fn read_entry(key: ListName, node: &Node) -> EntryRead {
    let fault = |node: &Node, cause: &str| Err((node.span.start, cause.to_owned()));
    let mut mapping = Mapping { key, arn: String::new(), username: String::new(), groups: vec![] };
    let mut value = node.to_manifest_value();
    match (&node.kind, key) {
        _ if node.is_null() => {}
        (Kind::Map(fields), _) if fields.is_empty() => {}
        // Unlike the other two keys, this one is read as typed, so leading zeros stay.
        (Kind::Plain(id) | Kind::Text(id), ListName::Accounts) => {
            mapping.arn = id.clone();
            value = id.as_str().into();
        }
        (_, ListName::Accounts) => return fault(node, "an entry must be an account id"),
        (Kind::Map(fields), _) => {
            // The authenticator sorts the fields, and then matches their names in any case.
            let mut fields: Vec<_> =
                fields.iter().map(|(name, node)| (name.text(), node)).collect();
            fields.sort_by_key(|(name, _)| *name);
            for (name, node) in fields.into_iter().filter(|(_, node)| !node.is_null()) {
                let name = name.unwrap_or_default().to_lowercase();
                let is_arn = name == key.id_field();
                match (name.as_str(), node.to_manifest_value()) {
                    ("groups", groups) => match names(&groups) {
                        Some(groups) => mapping.groups = groups,
                        None => return fault(node, "`groups` must be a list of text"),
                    },
                    ("username", Value::String(username)) => mapping.username = username,
                    (_, Value::String(arn)) if is_arn => mapping.arn = arn,
                    ("userid", Value::String(_)) => {}
                    _ if is_arn || name == "username" || name == "userid" => {
                        return fault(node, &format!("`{name}` must be text; put it in quotes"));
                    }
                    _ => {}
                }
            }
        }
        _ => {
            return fault(
                node,
                &format!("an entry needs fields, as in `- {}: ARN`", key.id_field()),
            );
        }
    }
    Ok(((!mapping.arn.is_empty()).then_some(mapping), value))
}

fn names(list: &Value) -> Option<Vec<String>> {
    list.as_array()?;
    let given = items(list).iter().filter(|name| !name.is_null());
    given.map(|name| name.as_str().map(str::to_owned)).collect()
}
