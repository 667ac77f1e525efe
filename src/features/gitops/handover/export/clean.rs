//! Turns a live object into the manifest that a person would have written.

use std::collections::HashSet;

use serde_json::Value;

use crate::engine::View;
use crate::error::Result;
use crate::features::helm::extras::with_only_defaults;
use crate::model::object::diff::{diff, leaves};
use crate::model::object::meaning::as_written;
use crate::model::object::ownership::{Ownership, is_by_hand, is_controller, is_ours, owners};
use crate::model::object::provenance::{
    GITOPS_MANAGERS, INSTALLATION_ID, KUSTOMIZATION_NAME, KUSTOMIZATION_NAMESPACE, TRACKING_ID,
};
use crate::model::object::secret::LAST_APPLIED;
use crate::model::object::{FieldPath, Object, ObjectRef, allocated, items};

/// What tools note on an object, and no one would commit.
const NOTES: [&str; 8] = [
    LAST_APPLIED,
    TRACKING_ID,
    INSTALLATION_ID,
    KUSTOMIZATION_NAME,
    KUSTOMIZATION_NAMESPACE,
    crate::engine::CREATED_BY,
    "kubectl.kubernetes.io/restartedAt",
    "kubernetes.io/change-cause",
];

/// Whether a field manager sets fields of its own accord, so that Git must not.
pub(super) fn is_program(manager: &str) -> bool {
    is_controller(manager) && !GITOPS_MANAGERS.contains(&manager)
}

/// With `is_scaled`, an autoscaler sets the object's replicas.
pub(super) async fn manifest(
    view: &View,
    target: &ObjectRef,
    live: &Object,
    is_scaled: bool,
) -> Result<Value> {
    let settings = settings(target, live, is_scaled);
    if !target.resource.is_built_in() {
        let definition = view.get(&target.resource.definition()).await?;
        let versions = definition.iter().flat_map(|it| items(&it["spec"]["versions"]));
        let mut versions = versions.filter(|it| it["name"] == *target.resource.version);
        let schema = versions.next().map_or(&Value::Null, |it| &it["schema"]["openAPIV3Schema"]);
        return Ok(without_schema_defaults(settings, schema));
    }
    let mut manifest = as_written(settings.clone());
    if manifest == settings {
        return Ok(manifest);
    }
    // What the server does not fill in again was a setting after all.
    let content = live.content();
    let Some(filled) = with_only_defaults(view, target, live, as_written(content.clone())).await
    else {
        return Ok(settings);
    };
    diff(&filled, &content).iter().for_each(|field| field.path.copy(&settings, &mut manifest));
    Ok(manifest)
}

/// Returns the content without what the server, a controller or a tool has put there.
fn settings(target: &ObjectRef, live: &Object, is_scaled: bool) -> Value {
    let has_owners = Ownership::of(live).managers().next().is_some();
    let allocated = allocated::fields(&target.resource, live);
    let is_service = target.resource.is("", &["Service"]);
    let is_dropped = |path: &FieldPath| {
        let name = path.last_name();
        let owners = owners(live, path);
        let is_chosen =
            owners.iter().any(|it| is_by_hand(it) || is_ours(it) || GITOPS_MANAGERS.contains(it));
        // With no record of owners, a node port may be one that a firewall relies on.
        let is_allocated = (allocated.iter().any(|it| it.overlaps(path)) || name == "ipFamilies")
            && owners.is_empty()
            && (has_owners || name != "nodePort");
        let is_programs = !owners.is_empty() && owners.into_iter().all(is_program);
        NOTES.contains(&name)
            || path.is_under(&["metadata", "finalizers"])
            || (is_service && (is_allocated || name == "clusterIPs"))
            || (name == "caBundle" && has_owners && !is_chosen)
            || (is_scaled && *path == FieldPath::of(["spec", "replicas"]))
            // A workload is not whole without its image, whoever updates that.
            || (is_programs && name != "image")
    };
    let mut content = live.content();
    let (dropped, kept): (Vec<_>, Vec<_>) = leaves(&content).into_iter().partition(is_dropped);
    let prefixes = |path: &FieldPath| {
        Vec::from_iter((1..=path.0.len()).map(|end| FieldPath(path.0[..end].to_vec())))
    };
    let name = FieldPath::of(["metadata", "name"]);
    let needed: HashSet<_> = kept.iter().chain([&name]).flat_map(prefixes).collect();
    for path in dropped {
        let outermost = prefixes(&path).into_iter().find(|prefix| !needed.contains(prefix));
        outermost.unwrap_or(path).set(&mut content, None);
    }
    content
}

/// Defaults inside lists stay, because Argo CD would report each such list as a difference.
fn without_schema_defaults(value: Value, schema: &Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let keep = |(name, field): (String, Value)| {
        let schema = &schema["properties"][&name];
        (schema.get("default") != Some(&field))
            .then(|| (name, without_schema_defaults(field, schema)))
    };
    fields.into_iter().filter_map(keep).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::object::selection::services;

    #[test]
    fn a_port_that_was_chosen_stays_and_one_that_was_allocated_goes() {
        let port = |number| format!(r#"k:{{"port":{number},"protocol":"TCP"}}"#);
        let fields =
            json!({"f:spec": {"f:ports": {port(1): {"f:nodePort": {}}, port(2): {"f:port": {}}}}});
        let ports = [1, 2].map(|n| json!({"name": format!("p{n}"), "port": n, "protocol": "TCP", "nodePort": 30000 + n}));
        let balancer = json!({"f:metadata": {"f:annotations": {"f:arn": {}}}});
        let managed = json!([{"manager": "kubectl", "fieldsV1": fields}, {"manager": "lb-controller", "fieldsV1": balancer}]);
        let live = json!({
            "metadata": {"name": "s", "managedFields": managed, "annotations": {"arn": "a"}},
            "spec": {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"], "ports": ports},
        });
        let manifest = settings(&services().named(Some("n"), "s"), &live.into(), false);
        let second = json!({"name": "p2", "port": 2, "protocol": "TCP"});
        assert_eq!(
            manifest,
            json!({"metadata": {"name": "s"}, "spec": {"ports": [ports[0], second]}})
        );
    }

    #[test]
    fn a_custom_resource_loses_the_defaults_of_its_schema() {
        let fields = json!({"mode": {"default": "on"}, "size": {"default": 1}});
        let schema = json!({"properties": {"spec": {"properties": fields}}});
        let manifest = without_schema_defaults(json!({"spec": {"mode": "on", "size": 2}}), &schema);
        assert_eq!(manifest, json!({"spec": {"size": 2}}));
    }
}
