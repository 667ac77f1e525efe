//! `sensitive`: the variables whose values are never shown.

use serde_json::{Map, Value};

use super::{Plan, PlanFile};
use crate::error::{Error, Result};
use crate::support::secrets::mask::{self, Origin, SHORTEST};
use crate::support::text::suggest;
use crate::support::yaml::{Kind, Node};

impl PlanFile {
    pub(super) fn hide_sensitive(&self, vars: &Map<String, Value>) -> Result<()> {
        let Some(list) = self.root.get("sensitive").filter(|list| !list.is_null()) else {
            return Ok(());
        };
        if !matches!(list.kind, Kind::List(_)) {
            let error = self.error(list, "`sensitive` must be a list of the names of variables");
            return Err(error.hint("write it as `sensitive: [NAME]`"));
        }
        Error::gather(list.items().iter().filter_map(|name| self.hide(name, vars).err()).collect())
    }

    fn hide(&self, node: &Node, vars: &Map<String, Value>) -> Result<()> {
        let name = node.text().unwrap_or_default();
        let value = vars.get(name).ok_or_else(|| {
            self.error(node, format!("the plan declares no variable `{name}`"))
                .hint(suggest(name, vars.keys().map(String::as_str)))
        })?;
        let (long, short): (Vec<_>, Vec<_>) =
            texts(value).into_iter().partition(|text| text.len() >= SHORTEST);
        long.iter().for_each(|text| mask::learn(text, Origin::Variable));
        if short.iter().all(String::is_empty) {
            return Ok(());
        }
        let hint = format!(
            "each text and number in it needs {SHORTEST} characters; \
             keep what is no secret in another variable"
        );
        Err(self.error(node, format!("`{name}` has a value that is too short to hide")).hint(hint))
    }
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Null | Value::Bool(_) => Vec::new(),
        Value::Number(number) => vec![number.to_string()],
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
    }
}

/// Refuses sensitive values in names, which go into paths, the Lease and commands that people type.
pub(super) fn check_names(plan: &Plan) -> Result<()> {
    let mut names = plan.steps.iter().map(|step| &step.id).chain([&plan.header.name.0]);
    names.find(mask::holds_variable).map_or(Ok(()), |name| {
        Err(Error::new(format!("the name `{name}` holds the value of a sensitive variable"))
            .hint("change the name or the value; under `forEach`, use a mapping with plain keys"))
    })
}
