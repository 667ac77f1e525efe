//! Brings an object into the form that the server would store, without asking the server.
//!
//! A default that is missing here only makes a live field look like a setting, which is safe.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::marks::is_cosmetic;
use crate::model::object::container::image_parts;
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::{FieldPath, content_of, entries, printed, quantity, text};

/// The server's defaults, by the name of the field or list that holds them.
static DEFAULTS: LazyLock<Value> = LazyLock::new(|| {
    let container = json!({
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    });
    let probe = json!({
        "initialDelaySeconds": 0, "timeoutSeconds": 1, "periodSeconds": 10,
        "successThreshold": 1, "failureThreshold": 3,
    });
    let mode = json!({"defaultMode": 420});
    let required = json!({"optional": false});
    let files = json!({"defaultMode": 420, "optional": false});
    json!({
        "pod": {
            "dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "serviceAccountName": "default",
            "schedulerName": "default-scheduler", "terminationGracePeriodSeconds": 30,
            "hostNetwork": false, "hostPID": false, "hostIPC": false, "hostUsers": true,
            "enableServiceLinks": true, "automountServiceAccountToken": true,
        },
        "containers": container, "initContainers": container,
        "livenessProbe": probe, "readinessProbe": probe, "startupProbe": probe,
        "httpGet": {"scheme": "HTTP", "path": "/"},
        "ports": {"protocol": "TCP"},
        "volumeMounts": {"readOnly": false},
        "tolerations": {"operator": "Equal"},
        "fieldRef": {"apiVersion": "v1"},
        "resourceFieldRef": {"divisor": "1"},
        "configMap": files, "secret": files, "projected": mode, "downwardAPI": mode,
        "configMapKeyRef": required, "secretKeyRef": required,
        "configMapRef": required, "secretRef": required,
        "webhooks": {
            "failurePolicy": "Fail", "matchPolicy": "Equivalent", "timeoutSeconds": 10,
            "namespaceSelector": {}, "objectSelector": {},
        },
        "service": {"port": 443},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io"},
        "volumeClaimTemplates": {"apiVersion": "v1", "kind": "PersistentVolumeClaim"},
    })
});

/// Returns an object's content with its defaults, and without nulls, empty fields and tool marks.
pub fn canonical(object: &Value, namespace: Option<&str>) -> Value {
    let mut content = content_of(object.clone());
    let group = text(&content["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
    let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
    if let Some(Value::Object(metadata)) = content.get_mut("metadata") {
        metadata.retain(|field, _| ["name", "labels", "annotations"].contains(&field.as_str()));
        drop_empty_and_cosmetic(&FieldPath::of(["metadata"]), &mut content["metadata"]);
    }
    if is_built_in && content["kind"] != "CustomResourceDefinition" {
        drop_empty_and_cosmetic(&FieldPath::default(), &mut content);
        fill("", &mut content);
    }
    if is_built_in {
        let defaults = of_kind(&content);
        fill_in(&mut content, &defaults);
        fill_references(&mut content, namespace);
    }
    content
}

/// Returns `content` with the values of `stored` where it only has another spelling of them: a
/// default, an empty field, or a quantity in other units.
pub fn respelled_as(stored: &Value, mut content: Value) -> Value {
    let namespace = stored["metadata"]["namespace"].as_str();
    let [old, new] = [stored, &content].map(|it| canonical(it, namespace));
    for FieldChange { path, before, after } in diff(stored, &content) {
        let is_same = match [path.get(&old), path.get(&new)] {
            [Some(old), Some(new)] => is_same_setting(&path, old, new),
            // Marks are missing from both too, and those are real changes.
            [None, None] => [&before, &after]
                .into_iter()
                .flatten()
                .all(|it| [json!(""), json!([]), json!({}), Value::Null].contains(it)),
            _ => false,
        };
        if is_same {
            path.set(&mut content, before);
        }
    }
    content
}

fn is_same_setting(path: &FieldPath, old: &Value, new: &Value) -> bool {
    let [amount, other] = [old, new].map(|it| quantity::parse(&printed(it)?));
    old == new
        || (amount.is_some()
            && amount == other
            && path.names().any(|name| ["limits", "requests"].contains(&name)))
}

/// Returns a value of the field `name`, without what the server would fill in by itself.
pub fn without_defaults(name: &str, value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| without_defaults(name, item)).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(key, field)| DEFAULTS[name].get(key.as_str()) != Some(field))
            .map(|(key, field)| (key.clone(), without_defaults(key, field)))
            .collect(),
        scalar => scalar.clone(),
    }
}

/// Returns a built-in object without what looks like a default. Some of that may be a setting,
/// so only the server can confirm the result.
pub fn as_written(mut content: Value) -> Value {
    let mut defaults = of_kind(&content);
    // People state this even if it is 1.
    FieldPath::of(["spec", "replicas"]).set(&mut defaults, None);
    if content["kind"] != "CustomResourceDefinition" {
        strip("", &mut content);
    }
    take_out(&mut content, &defaults);
    content
}

fn strip(name: &str, value: &mut Value) {
    // A schema requires the first, and Argo CD reports a difference without the second.
    const STATED: [&str; 2] = ["roleRef", "volumeClaimTemplates"];
    const ADDED_EMPTY: [&str; 3] = ["metadata", "resources", "securityContext"];
    let fields = match value {
        Value::Array(items) => return items.iter_mut().for_each(|item| strip(name, item)),
        Value::Object(fields) if !is_free_form(name) => fields,
        _ => return,
    };
    let name = if name == "spec" && fields.contains_key("containers") { "pod" } else { name };
    let derived = match name {
        "pod" => json!({"serviceAccount": fields.get("serviceAccountName")}),
        "containers" | "initContainers" => json!({"imagePullPolicy": pull_policy(fields)}),
        "ports" => json!({"targetPort": fields.get("port")}),
        "rules" => json!({"scope": "*"}),
        "hostPath" => json!({"type": ""}),
        "resourceFieldRef" => json!({"divisor": "0"}),
        "volumeClaimTemplates" => {
            json!({"spec": {"volumeMode": "Filesystem"}, "status": {"phase": "Pending"}})
        }
        _ => Value::Null,
    };
    fields.retain(|name, field| {
        strip(name, field);
        !field.is_null() && (*field != json!({}) || !ADDED_EMPTY.contains(&name.as_str()))
    });
    take_out(value, &derived);
    if !STATED.contains(&name) {
        take_out(value, &DEFAULTS[name]);
    }
}

/// Reverses [`fill_in`].
fn take_out(value: &mut Value, defaults: &Value) {
    let Value::Object(fields) = value else { return };
    fields.retain(|name, field| match defaults.get(name) {
        Some(default) if field.is_object() => {
            take_out(field, default);
            *field != json!({})
        }
        default => default != Some(&*field),
    });
}

fn pull_policy(container: &Map<String, Value>) -> &'static str {
    let image = container.get("image").map_or("", text);
    let floats = ["", "latest"].contains(&image_parts(image).1) && !image.contains('@');
    if floats { "Always" } else { "IfNotPresent" }
}

/// Whether this is a map whose keys people choose, and in which an empty text is a value.
fn is_free_form(name: &str) -> bool {
    ["data", "binaryData", "labels", "annotations", "matchLabels", "nodeSelector"].contains(&name)
}

fn drop_empty_and_cosmetic(path: &FieldPath, value: &mut Value) {
    const MEANT_WHEN_EMPTY: [&str; 6] = [
        "emptyDir",
        "selector",
        "podSelector",
        "namespaceSelector",
        "labelSelector",
        "storageClassName",
    ];
    match value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| drop_empty_and_cosmetic(path, item))
        }
        Value::Object(fields) => fields.retain(|name, field| {
            let inner = path.child(name);
            drop_empty_and_cosmetic(&inner, field);
            let is_empty = match field {
                Value::Null => return false,
                Value::String(text) => text.is_empty() && !is_free_form(path.last_name()),
                Value::Array(items) => items.is_empty(),
                Value::Object(fields) => fields.is_empty(),
                _ => false,
            };
            !is_cosmetic(&inner)
                && (!is_empty
                    || MEANT_WHEN_EMPTY.contains(&name.as_str())
                    || name.ends_with("Probe"))
        }),
        _ => {}
    }
}

fn fill(name: &str, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill(name, item)),
        Value::Object(fields) if !is_free_form(name) => {
            let is_pod = name == "spec" && fields.contains_key("containers");
            fill_derived(if is_pod { "pod" } else { name }, fields);
            fields.iter_mut().for_each(|(name, field)| fill(name, field));
            fill_in(value, &DEFAULTS[if is_pod { "pod" } else { name }]);
        }
        _ => {}
    }
}

/// Fills in the defaults that follow from other fields.
fn fill_derived(name: &str, fields: &mut Map<String, Value>) {
    match name {
        "pod" => {
            if let Some(old_spelling) = fields.remove("serviceAccount") {
                fields.entry("serviceAccountName").or_insert(old_spelling);
            }
        }
        "containers" | "initContainers" => {
            let policy = pull_policy(fields);
            fields.entry("imagePullPolicy").or_insert(policy.into());
        }
        "resourceFieldRef" => fields.retain(|name, value| name != "divisor" || !is_unit(value)),
        "volumeClaimTemplates" => {
            fields.remove("status");
            if let Some(spec) = fields.get_mut("spec") {
                fill_in(spec, &json!({"volumeMode": "Filesystem"}));
            }
        }
        _ => {}
    }
}

fn is_unit(divisor: &Value) -> bool {
    *divisor == "0" || *divisor == 1
}

fn of_kind(object: &Value) -> Value {
    let spec = &object["spec"];
    let strategy = |field: &str, rolling: Value| match spec[field]["type"].as_str() {
        None | Some("RollingUpdate") => json!({"type": "RollingUpdate", "rollingUpdate": rolling}),
        Some(_) => json!({}),
    };
    let spec = match text(&object["kind"]) {
        "Deployment" => json!({
            "replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600,
            "minReadySeconds": 0,
            "strategy": strategy("strategy", json!({"maxSurge": "25%", "maxUnavailable": "25%"})),
        }),
        "DaemonSet" => json!({
            "revisionHistoryLimit": 10, "minReadySeconds": 0,
            "updateStrategy": strategy("updateStrategy", json!({"maxSurge": 0, "maxUnavailable": 1})),
        }),
        "StatefulSet" => json!({
            "replicas": 1, "revisionHistoryLimit": 10, "minReadySeconds": 0,
            "podManagementPolicy": "OrderedReady",
            "updateStrategy": strategy("updateStrategy", json!({"partition": 0})),
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
        }),
        "Service" => {
            let mut defaults = json!({
                "type": "ClusterIP", "sessionAffinity": "None", "internalTrafficPolicy": "Cluster",
                "ipFamilyPolicy": "SingleStack", "publishNotReadyAddresses": false,
            });
            if spec["type"] == "LoadBalancer" {
                defaults["allocateLoadBalancerNodePorts"] = true.into();
            }
            if spec["type"] == "LoadBalancer" || spec["type"] == "NodePort" {
                defaults["externalTrafficPolicy"] = "Cluster".into();
            }
            defaults
        }
        "CustomResourceDefinition" => json!({"conversion": {"strategy": "None"}}),
        "ServiceAccount" => return json!({"automountServiceAccountToken": true}),
        "Secret" => return json!({"type": "Opaque"}),
        _ => return Value::Null,
    };
    json!({"spec": spec})
}

fn fill_references(object: &mut Value, namespace: Option<&str>) {
    if object["kind"] == "Service"
        && let Some(Value::Array(ports)) = object.pointer_mut("/spec/ports")
    {
        for port in ports {
            let defaults = json!({"targetPort": port["port"]});
            fill_in(port, &defaults);
        }
    }
    if let Some(Value::Array(subjects)) = object.get_mut("subjects") {
        for subject in subjects {
            let defaults = match text(&subject["kind"]) {
                "ServiceAccount" => json!({"namespace": namespace}),
                _ => DEFAULTS["roleRef"].clone(),
            };
            fill_in(subject, &defaults);
        }
    }
    if let Some(Value::Array(webhooks)) = object.get_mut("webhooks") {
        let rules = webhooks.iter_mut().filter_map(|it| it.get_mut("rules")?.as_array_mut());
        rules.flatten().for_each(|rule| fill_in(rule, &json!({"scope": "*"})));
    }
}

fn fill_in(value: &mut Value, defaults: &Value) {
    let Value::Object(fields) = value else { return };
    for (name, default) in entries(defaults) {
        match fields.get_mut(name) {
            Some(field) => fill_in(field, default),
            None => {
                fields.insert(name.clone(), default.clone());
            }
        }
    }
}
