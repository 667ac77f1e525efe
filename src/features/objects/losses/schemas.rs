//! The values that custom resources lose when their CRD stops describing a field.

use serde_json::Value;

use crate::engine::{Effect, Scene};
use crate::error::Result;
use crate::model::object::{Object, Resource, items};
use crate::support::text::some_of;

/// Returns an update for each object that has a field which the new schema lacks.
pub async fn objects_pruned(
    scene: &Scene<'_>,
    before: &Object,
    after: &Object,
) -> Result<Vec<Effect>> {
    let mut effects = Vec::new();
    let served = Resource::defined_by(before);
    // A write prunes by the version that it uses, and then by the stored one.
    let is_stored = |version: &&Value| version["storage"] == true;
    let stored = items(&after["spec"]["versions"]).iter().find(is_stored);
    let converts = after["spec"]["conversion"]["strategy"] == "Webhook";
    for (at, resource) in served.iter().enumerate() {
        let old = schema(before, &resource.version);
        let mut new = Vec::from_iter(schema(after, &resource.version));
        new.extend(
            stored.filter(|_| at == 0 && !converts).map(|it| &it["schema"]["openAPIV3Schema"]),
        );
        new.retain(|new| old.is_some_and(|old| lacks_a_field(old, new)));
        if new.is_empty() || !effects.is_empty() {
            continue;
        }
        for object in scene.list(resource, None).await?.iter() {
            let mut pruned = object.to_value();
            new.iter().for_each(|schema| prune(schema, &mut pruned, true, false));
            // A controller writes the status again.
            let pruned = object.with_content(Object::from(pruned).content());
            if pruned != *object {
                let target = resource.reference(object);
                effects.push(Effect::new(&target, Some(object.clone()), Some(pruned), ""));
            }
        }
    }
    Ok(effects)
}

pub fn loss(effect: &Effect) -> Option<String> {
    if !effect.is_consequence() {
        return None;
    }
    let mut erased = effect.fields();
    erased.retain(|field| !field.path.is_under(&["metadata"]));
    let erased: Vec<_> = erased.into_iter().map(|field| field.path).collect();
    (!erased.is_empty()).then(|| format!("its new schema erases {}", some_of(erased, 4)))
}

fn schema<'a>(definition: &'a Object, version: &str) -> Option<&'a Value> {
    let found = items(&definition["spec"]["versions"]).iter().find(|it| it["name"] == version)?;
    Some(&found["schema"]["openAPIV3Schema"])
}

fn keeps_unknown(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true
}

/// Returns the schema of one field of a map, or `None` if it has none.
fn of_field<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or(schema.get("additionalProperties").filter(|it| **it != false))
}

/// Whether `new` may drop something that `old` kept. If not, no object has to be read.
fn lacks_a_field(old: &Value, new: &Value) -> bool {
    let is_lost = |old: &Value, kept: Option<&Value>| match kept {
        Some(kept) => lacks_a_field(old, kept),
        None => !keeps_unknown(new),
    };
    let mut fields = old["properties"].as_object().into_iter().flatten();
    let mut unnamed = ["items", "additionalProperties"].into_iter();
    old != new
        && (keeps_unknown(old)
            || fields.any(|(name, old)| is_lost(old, of_field(new, name)))
            || unnamed.any(|part| old.get(part).is_some_and(|old| is_lost(old, new.get(part)))))
}

/// Drops the fields that a schema does not describe, as the API server does.
fn prune(schema: &Value, value: &mut Value, is_resource: bool, in_open_list: bool) {
    let is_open = in_open_list || keeps_unknown(schema);
    let is_resource = is_resource || schema["x-kubernetes-embedded-resource"] == true;
    match value {
        Value::Array(list) => {
            list.iter_mut().for_each(|item| prune(&schema["items"], item, false, is_open))
        }
        Value::Object(fields) => fields.retain(|name, value| match of_field(schema, name) {
            _ if is_resource && matches!(name.as_str(), "apiVersion" | "kind" | "metadata") => true,
            Some(field) => {
                prune(field, value, false, false);
                true
            }
            None => is_open,
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_drops_what_the_api_server_would() {
        let open = json!({"x-kubernetes-preserve-unknown-fields": true});
        let named = json!({"properties": {"a": {}}});
        for (schema, value, expected) in [
            (named.clone(), json!({"a": 1, "b": 2}), json!({"a": 1})),
            (open.clone(), json!({"a": {"b": 2}}), json!({"a": {"b": 2}})),
            (open.clone(), json!([{"b": 2}]), json!([{"b": 2}])),
            (json!({"items": named}), json!([{"a": 1, "b": 2}]), json!([{"a": 1}])),
            (json!({"additionalProperties": named}), json!({"k": {"b": 2}}), json!({"k": {}})),
            (
                json!({"x-kubernetes-embedded-resource": true}),
                json!({"kind": "K", "b": 2}),
                json!({"kind": "K"}),
            ),
        ] {
            let mut pruned = value.clone();
            prune(&schema, &mut pruned, false, false);
            assert_eq!(pruned, expected, "{schema}");
            assert!(pruned == value || lacks_a_field(&open, &schema), "{schema}");
        }
        let wider = json!({"properties": {"a": {"description": "new"}, "b": {}}});
        assert!(!lacks_a_field(&named, &wider) && lacks_a_field(&wider, &named));
    }
}
