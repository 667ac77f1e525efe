//! Helm values as a tree of keys.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use crate::error::{Result, Source};
use crate::model::object::{FieldPath, Segment, entries};
use crate::support::text::{printable, split_words};
use crate::support::yaml::{self, Node};

/// Values, some of whose keys have a comment.
#[derive(Clone, Debug)]
pub struct CommentedValues {
    pub values: Value,
    pub comments: HashMap<FieldPath, String>,
}

impl Default for CommentedValues {
    fn default() -> Self {
        Self { values: json!({}), comments: HashMap::new() }
    }
}

/// Serializes the values alone, because JSON has no comments.
impl serde::Serialize for CommentedValues {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.values.serialize(serializer)
    }
}

impl CommentedValues {
    /// Reads a values file, with the comment on the lines above each key.
    pub fn read(source: &std::sync::Arc<Source>) -> Result<Self> {
        let mut all = Self::default();
        for document in yaml::parse_manifest(source)?.documents {
            merge(&mut all.values, document.to_manifest_value());
            all.read_comments(&FieldPath::default(), &document, &source.text);
        }
        Ok(all)
    }

    fn read_comments(&mut self, parent: &FieldPath, map: &Node, text: &str) {
        for (key, value) in map.entries() {
            let path = parent.child(key.text().unwrap_or_default());
            let above = text.get(..key.span.start).unwrap_or_default().rsplit('\n').skip(1);
            let mut lines = Vec::from_iter(
                above.map_while(|line| line.trim().strip_prefix('#')).map(str::trim),
            );
            lines.reverse();
            if !lines.is_empty() {
                self.comments.insert(path.clone(), lines.join(" "));
            }
            self.read_comments(&path, value, text);
        }
    }

    pub fn is_empty(&self) -> bool {
        entries(&self.values).next().is_none()
    }

    pub fn extend(&mut self, later: Self) {
        merge(&mut self.values, later.values);
        self.comments.extend(later.comments);
    }

    pub fn to_yaml(&self) -> Result<String> {
        if self.is_empty() {
            yaml::to_string(&self.values)
        } else {
            self.write(&FieldPath::default(), &self.values)
        }
    }

    fn write(&self, parent: &FieldPath, map: &Value) -> Result<String> {
        let mut text = String::new();
        for (key, value) in entries(map) {
            let path = parent.child(key);
            if let Some(comment) = self.comments.get(&path) {
                text += &format!("# {}\n", printable(comment).replace(char::is_whitespace, " "));
            }
            let has_comments =
                self.comments.keys().any(|it| it.0.len() > path.0.len() && it.overlaps(&path));
            let heading = yaml::to_string(&json!({key: 0}))?;
            match heading.strip_suffix(" 0\n") {
                Some(heading) if has_comments && entries(value).next().is_some() => {
                    text += &format!(
                        "{heading}\n{}",
                        textwrap::indent(&self.write(&path, value)?, "  ")
                    )
                }
                _ => text += &yaml::to_string(&json!({key: value}))?,
            }
        }
        Ok(text)
    }
}

/// Merges as Helm merges values files: maps merge, anything else replaces, and null is kept.
pub fn merge(base: &mut Value, layer: Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            for (key, value) in layer {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, layer) => *base = layer,
    }
}

/// Returns every key with its value, parents before their children. A list is one value.
pub fn keys(values: &Value) -> Vec<(FieldPath, &Value)> {
    let mut found = vec![(FieldPath::default(), values)];
    let mut next = 0;
    while let Some((path, value)) = found.get(next).cloned() {
        let children = value.as_object().into_iter().flatten();
        found.extend(children.map(|(key, value)| (path.join(Segment::Field(key.clone())), value)));
        next += 1;
    }
    found.split_off(1)
}

/// Whether these values set a key, a part of it, or something that holds it.
pub fn touches(values: &Value, key: &FieldPath) -> bool {
    leaves(values).any(|(set, _)| set.overlaps(key))
}

pub fn leaves(values: &Value) -> impl Iterator<Item = (FieldPath, &Value)> {
    keys(values).into_iter().filter(|(_, value)| !value.is_object())
}

pub fn with(values: &Value, key: &FieldPath, value: Value) -> Value {
    let mut changed = values.clone();
    key.set(&mut changed, Some(value));
    changed
}

/// Returns the stems of a name's words, which are the same for `bpf.lbMapMax` and `bpf-lb-map-max`.
pub fn words(name: &str) -> HashSet<String> {
    let stem = |word: &str| word.trim_end_matches("count").trim_end_matches(['s', 'd']).to_owned();
    split_words(name).iter().map(|word| stem(word)).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_their_comments_read_back_as_they_were_written() {
        let values = json!({"a": {"on": "no", "x.y/z": null, "file": " one\n\n  two\n\n"}, "b": [{"c": "1.10"}]});
        let comment = |key: &str| (key.parse().unwrap(), format!("Keeps {key}."));
        let written = CommentedValues {
            values,
            comments: ["a.on", "a.file", "a[x.y/z]", "b"].map(comment).into(),
        };
        let read =
            CommentedValues::read(&Source::unquotable("values", &written.to_yaml().unwrap()))
                .unwrap();
        assert_eq!((read.values, read.comments), (written.values, written.comments));
    }
}
