//! A container's command line, as flags and other words.
//!
//! Order matters among the other words, among the values of one flag, and between a flag and a
//! subcommand. Nothing after `--` is a flag.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Aspect, Difference};
use crate::model::object::{FieldPath, items, printed};

/// A flag, however it is spelled.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    /// The name with its dashes.
    pub name: String,
    /// A flag that is given alone has the value `true`.
    pub value: String,
    /// The words as they are written.
    pub words: Vec<String>,
    /// The field that holds it: `command` or `args`.
    pub field: &'static str,
    /// How many other words stand between the first flag and this one.
    section: usize,
}

#[derive(Default)]
pub struct CommandLine {
    pub flags: Vec<Flag>,
    pub others: Vec<String>,
}

impl Flag {
    /// Returns the flag as `--name=value`.
    pub fn spelled_out(&self) -> String {
        format!("{}={}", self.name, self.value)
    }

    pub fn bare_name(&self) -> &str {
        self.name.trim_start_matches('-')
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.bare_name() == other.bare_name() && self.value == other.value
    }
}

fn is_flag(word: &str) -> bool {
    let name = word.trim_start_matches('-');
    name.len() < word.len() && name.starts_with(char::is_alphabetic)
}

impl CommandLine {
    pub fn of(container: &Value) -> Self {
        let words = ["command", "args"].into_iter().flat_map(|field| {
            let word = move |it: &Value| (field, printed(it).unwrap_or_else(|| it.to_string()));
            items(&container[field]).iter().map(word)
        });
        let mut words = words.peekable();
        let mut line = Self::default();
        let mut section = 0;
        while let Some((field, word)) = words.next() {
            if !is_flag(&word) || line.others.iter().any(|other| other == "--") {
                if !line.flags.is_empty() {
                    section += 1;
                }
                line.others.push(word);
                continue;
            }
            let takes =
                |(_, next): &(_, String)| !word.contains('=') && !is_flag(next) && next != "--";
            let next = words.next_if(takes).map(|(_, next)| next);
            let (name, value) =
                word.split_once('=').unwrap_or((&word, next.as_deref().unwrap_or("true")));
            let name = name.to_owned();
            let value = value.to_owned();
            let words = [word].into_iter().chain(next).collect();
            line.flags.push(Flag { name, value, words, field, section });
        }
        line
    }

    /// Returns each flag's occurrences in order. An immediate repeat has no effect, and is dropped.
    fn by_name(&self) -> BTreeMap<&str, Vec<&Flag>> {
        let mut flags = BTreeMap::<_, Vec<_>>::new();
        self.flags.iter().for_each(|flag| flags.entry(flag.bare_name()).or_default().push(flag));
        flags.values_mut().for_each(|same| same.dedup_by(|a, b| a.is_same(b)));
        flags
    }
}

pub(super) fn compare(container: &FieldPath, versions: [&Value; 2]) -> Vec<Difference> {
    let lines = versions.map(CommandLine::of);
    let mut found = Vec::new();
    // Without a `command`, the words are added to the image's entrypoint.
    let has_command = versions.map(|version| version.get("command").is_some());
    if lines[0].others != lines[1].others || has_command[0] != has_command[1] {
        let in_command =
            versions.map(|it| CommandLine::of(&json!({"command": it["command"]})).others);
        let (field, words) = if in_command[0] == in_command[1] {
            ("args", [lines[0].others.clone(), lines[1].others.clone()])
        } else if lines[0].others == lines[1].others {
            ("command", in_command)
        } else {
            ("command", [lines[0].others.clone(), lines[1].others.clone()])
        };
        let [before, after] = words.map(|words| Some(words.into()));
        found.push(Difference {
            path: container.child(field),
            before,
            after,
            aspect: Aspect::Field,
        });
    }
    let by_name = lines.each_ref().map(CommandLine::by_name);
    for name in by_name.iter().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
        let [before, after] = by_name.each_ref().map(|flags| flags.get(name));
        let meaning = |flags: Option<&Vec<&Flag>>| -> Vec<_> {
            flags.into_iter().flatten().map(|it| (it.section, it.value.clone())).collect()
        };
        let Some(first) = before.or(after).and_then(|flags| flags.first()) else { continue };
        if meaning(before) != meaning(after) {
            let path = container.child(first.field).child(&first.name);
            let [before, after] = [before, after].map(|flags| {
                let words = Vec::from_iter(flags?.iter().map(|flag| flag.words.join(" ")));
                Some(words.join(" ").into())
            });
            found.push(Difference { path, before, after, aspect: Aspect::Flag });
        }
    }
    found
}
