//! AWS's own models of its APIs, from botocore. Each request is held to them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::{Map, Value, json};

use super::Call;
use crate::lab::tool;

pub struct Model(Value);

impl Model {
    /// Takes the name that requests are signed for.
    pub fn of(service: &str) -> Arc<Self> {
        static KNOWN: LazyLock<Mutex<HashMap<String, Arc<Model>>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock().unwrap();
        known.entry(service.to_owned()).or_insert_with(|| Self::load(service).into()).clone()
    }

    fn load(service: &str) -> Self {
        let folder = match service {
            "elasticloadbalancing" => "elbv2",
            "tagging" => "resourcegroupstaggingapi",
            service => service,
        };
        let newest = |folder: std::path::PathBuf| {
            folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).max().unwrap()
        };
        let python = newest(tool("venv", "moto_server").parent().unwrap().with_file_name("lib"));
        let version = newest(python.join("site-packages/botocore/data").join(folder));
        let packed = std::fs::File::open(version.join("service-2.json.gz")).unwrap();
        let text = std::io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap();
        Self(text.parse().unwrap())
    }

    /// Returns the name of the operation that a call is for.
    pub fn operation(&self, call: &Call) -> Option<String> {
        let route = call.route(&call.service);
        let is_called = |(name, operation): &(&String, &Value)| {
            if !call.action().is_empty() {
                return *name == call.action();
            }
            let path = operation["http"]["requestUri"].as_str().unwrap().split('/').skip(1);
            let pattern: Vec<_> =
                operation["http"]["method"].as_str().into_iter().chain(path).collect();
            pattern.len() == route.len()
                && pattern
                    .iter()
                    .zip(&route)
                    .all(|(wanted, part)| wanted.starts_with('{') || wanted == part)
        };
        self.0["operations"]
            .as_object()
            .unwrap()
            .iter()
            .find(is_called)
            .map(|(name, _)| name.clone())
    }

    pub fn check_request(&self, operation: &str, call: &Call) -> Result<(), String> {
        let input = &self.0["operations"][operation]["input"];
        if input.is_null() {
            return Ok(());
        }
        let body = if call.field("Action").is_empty() { call.json() } else { nested(call) };
        self.check(input, &if body.is_null() { json!({}) } else { body }, operation)
    }

    pub fn check_reply(&self, operation: &str, body: &Value) -> Result<(), String> {
        self.check(&self.0["operations"][operation]["output"], body, operation)
    }

    fn check(&self, member: &Value, value: &Value, path: &str) -> Result<(), String> {
        let shape = &self.0["shapes"][member["shape"].as_str().unwrap()];
        let fault = |what: &str| Err(format!("{path} {what}"));
        let size = match (shape["type"].as_str().unwrap(), value) {
            (_, Value::Null) => return Ok(()),
            ("structure", Value::Object(fields)) => return self.check_fields(shape, fields, path),
            ("map", Value::Object(entries)) => {
                for (key, value) in entries {
                    self.check(&shape["key"], &key.as_str().into(), path)?;
                    self.check(&shape["value"], value, &format!("{path}.{key}"))?;
                }
                entries.len() as f64
            }
            ("list", _) => {
                // A form numbers its items, under `member` unless it is for EC2.
                let numbered = value
                    .get("member")
                    .unwrap_or(value)
                    .as_object()
                    .into_iter()
                    .flat_map(Map::values);
                let items: Vec<_> =
                    value.as_array().into_iter().flatten().chain(numbered).collect();
                items.iter().try_for_each(|item| self.check(&shape["member"], item, path))?;
                items.len() as f64
            }
            ("string", Value::String(text)) => {
                // EC2 takes instance types that are newer than its model.
                let allowed =
                    shape["enum"].as_array().filter(|_| member["shape"] != "InstanceType");
                if allowed.is_some_and(|allowed| !allowed.contains(value)) {
                    return fault(&format!("cannot be {text}"));
                }
                text.chars().count() as f64
            }
            ("integer" | "long" | "double", _) => match value.to_string().trim_matches('"').parse()
            {
                Ok(number) => number,
                Err(_) => return fault("is no number"),
            },
            ("boolean" | "timestamp" | "blob", _) => return Ok(()),
            (kind, _) => return fault(&format!("is no {kind}")),
        };
        let is_outside = shape["min"].as_f64().is_some_and(|least| size < least)
            || shape["max"].as_f64().is_some_and(|most| size > most);
        if is_outside { fault(&format!("is out of range, at {size}")) } else { Ok(()) }
    }

    fn check_fields(
        &self,
        shape: &Value,
        fields: &Map<String, Value>,
        path: &str,
    ) -> Result<(), String> {
        let members = shape["members"].as_object().unwrap();
        let is_named = |(name, member): &(&String, &Value), field: &str| {
            let on_wire = member["queryName"].as_str().or(member["locationName"].as_str());
            on_wire.map_or(*name == field, |on_wire| on_wire.eq_ignore_ascii_case(field))
        };
        for (field, value) in fields {
            let member = members.iter().find(|member| is_named(member, field));
            let (_, member) = member.ok_or_else(|| format!("{path} has no field {field}"))?;
            self.check(member, value, &format!("{path}.{field}"))?;
        }
        let is_missing = |member: &(&String, &Value)| {
            shape["required"].as_array().is_some_and(|required| required.contains(&json!(member.0)))
                && member.1["location"].is_null()
                && !fields.keys().any(|field| is_named(member, field))
        };
        members
            .iter()
            .find(is_missing)
            .map_or(Ok(()), |(name, _)| Err(format!("{path} lacks {name}")))
    }
}

/// Turns the form's `A.B.1=x` into `{"A": {"B": {"1": "x"}}}`.
fn nested(call: &Call) -> Value {
    let mut whole = json!({});
    for (name, value) in
        call.fields.iter().filter(|(name, _)| !["Action", "Version"].contains(&name.as_str()))
    {
        *name.split('.').fold(&mut whole, |part, key| &mut part[key]) = value.as_str().into();
    }
    whole
}
