//! Variables: the plan's defaults, then variable files, then `--var`.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::PlanFile;
use crate::error::{Error, Result};
use crate::support::secrets::mask;
use crate::support::text::suggest;
use crate::support::yaml::{self, Kind, Node};

#[derive(Default)]
pub struct Overrides {
    pub files: Vec<PathBuf>,
    pub values: Vec<(String, String)>,
}

impl PlanFile {
    /// Returns all variables. One that has been given no value is null.
    pub(super) fn vars(&self, overrides: &Overrides) -> Result<Map<String, Value>> {
        let defaults = match self.root.get("vars").map(|node| (node, node.to_lossless_value())) {
            None | Some((_, Value::Null)) => Map::new(),
            Some((_, Value::Object(defaults))) => defaults,
            Some((node, _)) => {
                return Err(self.error(node, "`vars` must map names to default values"));
            }
        };
        let mut vars = defaults.clone();
        for path in &overrides.files {
            let source = self.inputs.read(path)?;
            for document in yaml::parse(&source)?.unambiguous()? {
                if !matches!(document.kind, Kind::Map(_)) {
                    return Err(Error::new("a variable file must map names to values")
                        .at(&source, document.span));
                }
                for (key, node) in document.entries() {
                    let name = key.text().unwrap_or_default();
                    let value = typed(name, node, &defaults)
                        .map_err(|error| error.at(&source, key.span.clone()))?;
                    vars.insert(name.to_owned(), value);
                }
            }
        }
        for (name, text) in &overrides.values {
            let kind = match defaults.get(name) {
                Some(Value::Array(_) | Value::Object(_)) => {
                    let documents =
                        yaml::parse_generated(&format!("--var {name}"), text)?.unambiguous()?;
                    documents.into_iter().next().map_or(Kind::Text(String::new()), |node| node.kind)
                }
                Some(Value::String(_)) => Kind::Text(text.clone()),
                _ if text.is_empty() => Kind::Text(String::new()),
                _ => Kind::Plain(text.clone()),
            };
            vars.insert(name.clone(), typed(name, &Node { span: 0..0, kind }, &defaults)?);
        }
        vars.iter().for_each(|(name, value)| mask::learn_from(name, value));
        self.hide_sensitive(&vars).map(|()| vars)
    }

    pub(super) fn require(&self, vars: &Map<String, Value>) -> Result<()> {
        let declared = self.root.get("vars").map_or(&[][..], Node::entries);
        let missing = declared.iter().filter_map(|(key, _)| {
            let name = key.text().filter(|name| vars.get(*name).is_some_and(Value::is_null))?;
            let error = self.error(key, format!("the variable `{name}` has no value"));
            Some(error.hint(format!("pass `--var {name}=VALUE`, or give it in a --var-file")))
        });
        Error::gather(missing.collect())
    }
}

/// Converts a given value to the type of the variable's default.
fn typed(name: &str, given: &Node, defaults: &Map<String, Value>) -> Result<Value> {
    let Some(default) = defaults.get(name) else {
        // What follows the colon is most likely the value, which may be secret.
        if let Some((name, _)) = name.split_once(':') {
            let message = format!("`{name}` and its value have run together");
            return Err(Error::new(message).hint("put a space after the colon"));
        }
        let hint = suggest(name, defaults.keys().map(String::as_str));
        return Err(Error::new(format!("the plan declares no variable `{name}`")).hint(hint));
    };
    let text = given.text().filter(|_| !given.is_null());
    let (value, wanted) = match default {
        Value::Null => return Ok(given.to_lossless_value()),
        Value::String(_) => (text.map(Value::from), "text"),
        Value::Number(_) => {
            (text.and_then(|text| text.parse().ok()).map(Value::Number), "a number")
        }
        Value::Bool(_) => (
            text.and_then(|text| text.to_lowercase().parse().ok()).map(Value::Bool),
            "`true` or `false`",
        ),
        Value::Array(_) => {
            (Some(given.to_lossless_value()).filter(Value::is_array), "a list such as `[a, b]`")
        }
        Value::Object(_) => {
            (Some(given.to_lossless_value()).filter(Value::is_object), "a mapping such as `{a: b}`")
        }
    };
    value.ok_or_else(|| {
        Error::new(format!("the variable `{name}` must be {wanted}"))
            .hint("a variable has the type of its default in the plan")
    })
}
