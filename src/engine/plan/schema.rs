//! The JSON Schema of a plan, for editors.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::format::{Common, Header};
use crate::engine::Registry;

pub fn schema(registry: Registry) -> Value {
    let mut generator = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let mut step = properties(Common::json_schema(&mut generator).to_value());
    step.extend(properties(json!({"properties": {
        "id": {"type": "string", "description": "The step's name, unique in the plan."},
        "when": {"type": "boolean", "description": "If false, the step is skipped."},
        "forEach": {"type": ["array", "object"], "description": "One step for each `item`."},
    }})));
    for kind in registry.step_kinds() {
        let mut schema = (kind.schema)(&mut generator).to_value();
        schema["properties"] = properties(schema.clone()).into();
        step.insert(kind.name.to_owned(), schema);
    }
    let one_kind: Vec<_> =
        registry.step_kinds().map(|kind| json!({"required": [kind.name]})).collect();
    let step = json!({"type": "object", "required": ["id"], "properties": step, "oneOf": one_kind, "additionalProperties": false});

    let mut plan = properties(Header::json_schema(&mut generator).to_value());
    plan.insert("version".into(), json!({"const": 1}));
    plan.insert("vars".into(), json!({"type": "object", "description": "Defaults. Null means that the caller must give it."}));
    plan.insert("sensitive".into(), json!({"type": "array", "items": {"type": "string"}, "description": "Variables whose values are never shown."}));
    plan.insert("steps".into(), json!({"type": "array", "minItems": 1, "items": step}));
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "migrate plan",
        "type": "object",
        "required": ["version", "name", "steps"],
        "properties": plan,
        "additionalProperties": false,
    })
}

/// Returns a schema's properties, changed so that each accepts an expression and none accepts null.
fn properties(schema: Value) -> Map<String, Value> {
    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    for property in properties.values_mut().filter_map(Value::as_object_mut) {
        let mut types = match property.get("type") {
            Some(Value::Array(types)) => types.clone(),
            single => Vec::from_iter(single.cloned()),
        };
        types.retain(|name| name != "null");
        if types.contains(&"string".into()) {
            // `version: 1.20` is text here, but a number to an editor.
            types.push("number".into());
        } else {
            types.push("string".into());
            property.insert("pattern".into(), r"\{\{".into());
        }
        property.insert("type".into(), types.into());
    }
    properties
}
