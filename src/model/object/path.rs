//! The path of a field. List items are named by key, so a path stays valid if the list is edited.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The fields by which Kubernetes tells list items apart, the most specific first.
const LIST_KEYS: [&str; 7] =
    ["mountPath", "uid", "name", "containerPort", "port", "ip", "topologyKey"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Segment {
    Field(String),
    /// The item whose field `key` holds `value`.
    Item {
        key: String,
        value: Value,
    },
    /// The sequence of a list's items, as opposed to any one of them.
    Order,
}

impl Segment {
    pub fn item(key: &str, item: &Value) -> Self {
        Self::Item { key: key.to_owned(), value: item[key].clone() }
    }

    pub fn get<'a>(&self, parent: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Field(name) => parent.get(name),
            Self::Item { key, value } => parent.as_array()?.iter().find(|item| item[key] == *value),
            Self::Order => Some(parent),
        }
    }
}

/// Returns the field that tells the items of each of these lists apart, if there is one.
pub(super) fn list_key(lists: &[&[Value]]) -> Option<&'static str> {
    LIST_KEYS.into_iter().find(|key| {
        lists.iter().all(|list| {
            let mut seen = HashSet::new();
            list.iter().all(|item| {
                (item[key].is_string() || item[key].is_number()) && seen.insert(&item[key])
            })
        })
    })
}

/// The empty path is the whole object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FieldPath(pub Vec<Segment>);

impl FieldPath {
    pub fn of<'a>(fields: impl IntoIterator<Item = &'a str>) -> Self {
        Self(fields.into_iter().map(|name| Segment::Field(name.to_owned())).collect())
    }

    pub fn annotation(key: &str) -> Self {
        Self::of(["metadata", "annotations", key])
    }

    pub fn label(key: &str) -> Self {
        Self::of(["metadata", "labels", key])
    }

    pub fn join(&self, segment: Segment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }

    pub fn child(&self, name: &str) -> Self {
        self.join(Segment::Field(name.to_owned()))
    }

    /// Returns the names of the fields along the path, without the list items.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter_map(|segment| match segment {
            Segment::Field(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn is_under(&self, fields: &[&str]) -> bool {
        self.0.len() >= fields.len()
            && self
                .0
                .iter()
                .zip(fields)
                .all(|(s, f)| matches!(s, Segment::Field(name) if name == f))
    }

    /// Whether one of the two paths lies inside the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(ours, theirs)| ours == theirs)
    }

    /// Returns the name of the innermost field that is not a list item.
    pub fn last_name(&self) -> &str {
        self.names().next_back().unwrap_or_default()
    }

    /// Returns the path of the outermost list on this path, or the whole path if it has none.
    pub fn outermost_list(&self) -> Self {
        Self(
            self.0
                .iter()
                .take_while(|segment| matches!(segment, Segment::Field(_)))
                .cloned()
                .collect(),
        )
    }

    pub fn is_order(&self) -> bool {
        self.0.last() == Some(&Segment::Order)
    }

    pub fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, segment| segment.get(value))
    }

    /// Sets the field, making its parents as needed. `None` removes it.
    pub fn set(&self, root: &mut Value, value: Option<Value>) {
        if value.is_some() || self.get(root).is_some() {
            set(&self.0, root, value);
        }
    }

    /// Copies the field from `from` to `to`, or removes it from `to` if `from` lacks it.
    pub fn copy(&self, from: &Value, to: &mut Value) {
        self.set(to, self.get(from).cloned());
    }
}

fn set(segments: &[Segment], parent: &mut Value, value: Option<Value>) {
    let Some((segment, rest)) = segments.split_first() else {
        *parent = value.unwrap_or_default();
        return;
    };
    let removes = rest.is_empty() && value.is_none();
    match (segment, &mut *parent) {
        (Segment::Order, _) => set(rest, parent, value),
        (Segment::Field(name), Value::Object(map)) if removes => {
            map.remove(name);
        }
        (Segment::Field(name), Value::Object(map)) => {
            set(rest, map.entry(name).or_insert(Value::Null), value);
        }
        (Segment::Item { key, value: id }, Value::Array(list)) => {
            match list.iter().position(|item| item[key] == *id) {
                Some(index) if removes => {
                    list.remove(index);
                }
                Some(index) => set(rest, &mut list[index], value),
                None => set(rest, list.push_mut(json!({ key: id })), value),
            }
        }
        (Segment::Field(_), _) => {
            *parent = Map::new().into();
            set(segments, parent, value);
        }
        (Segment::Item { .. }, _) => {
            *parent = Value::Array(Vec::new());
            set(segments, parent, value);
        }
    }
}

/// Prints as `spec.containers[name=web].image`, `metadata.labels[example.test/tier]`.
impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Field(name) if name.contains(['.', '[', ' ']) => write!(f, "[{name}]"),
                Segment::Field(name) if index == 0 => f.write_str(name),
                Segment::Field(name) => write!(f, ".{name}"),
                Segment::Item { key, value: Value::String(id) } => write!(f, "[{key}={id}]"),
                Segment::Item { key, value } => write!(f, "[{key}={value}]"),
                Segment::Order => f.write_str("(order)"),
            }?;
        }
        Ok(())
    }
}

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            format!("`{text}` is not a field path such as `spec.containers[name=web].resources`")
        };
        let mut segments = Vec::new();
        let mut rest = text;
        loop {
            let (segment, after) = if let Some(inside) = rest.strip_prefix('[') {
                let (inside, after) = inside.split_once(']').ok_or_else(invalid)?;
                let segment = match inside.split_once('=') {
                    Some((key, id)) if key.to_lowercase().ends_with("port") => {
                        let port: u16 = id.parse().map_err(|_| invalid())?;
                        Segment::Item { key: key.to_owned(), value: port.into() }
                    }
                    Some((key, id)) => Segment::Item { key: key.to_owned(), value: id.into() },
                    None => Segment::Field(inside.to_owned()),
                };
                (segment, after)
            } else {
                let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
                if name.is_empty() {
                    return Err(invalid());
                }
                (Segment::Field(name.to_owned()), after)
            };
            segments.push(segment);
            if after.is_empty() {
                return Ok(Self(segments));
            }
            rest = after.strip_prefix('.').unwrap_or(after);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_read_back_as_they_print() {
        for text in ["spec.replicas", "data[a.yaml]", "spec.c[name=web].ports[port=80].protocol"] {
            assert_eq!(text.parse::<FieldPath>().unwrap().to_string(), text);
        }
        for text in ["", "a..b", "a[b", "a."] {
            assert!(text.parse::<FieldPath>().is_err(), "{text}");
        }
    }

    #[test]
    fn setting_makes_parents_and_removing_does_not() {
        let path: FieldPath = "spec.env[name=A].value".parse().unwrap();
        let mut object = json!({});
        path.set(&mut object, None);
        assert_eq!(object, json!({}));
        path.set(&mut object, Some("1".into()));
        assert_eq!(object, json!({"spec": {"env": [{"name": "A", "value": "1"}]}}));
    }
}
