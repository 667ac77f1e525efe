//! The ConfigMaps and Secrets that a workload's containers read.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Object, ObjectRef, Resource, items, text};

/// The annotation in which a workload keeps a short hash of each of them.
pub const SOURCE_HASHES: &str = "eks-migrate/config-sources";

/// Returns a workload's hashes that cover a Secret. One with no key lets a reader test guesses.
pub fn secret_hashes(workload: &Value) -> Vec<String> {
    let Some(hashes) = workload["metadata"]["annotations"][SOURCE_HASHES]
        .as_str()
        .filter(|hashes| hashes.contains("secret/"))
    else {
        return Vec::new();
    };
    let maps = [&workload["metadata"], &workload["spec"]["template"]["metadata"]]
        .map(|metadata| metadata["annotations"].as_object());
    let values = maps.into_iter().flatten().flat_map(|annotations| annotations.values().map(text));
    let is_sha256 = |value: &&str| value.len() == 64 && hex::decode(value).is_ok();
    values.filter(is_sha256).chain([hashes]).map(str::to_owned).collect()
}

/// One ConfigMap or Secret, and what all the references to it need from it.
#[derive(Debug, PartialEq)]
pub struct Use {
    pub source: ObjectRef,
    /// Whether pods cannot start without it.
    pub required: bool,
    /// The keys that pods cannot start without.
    pub keys: BTreeSet<String>,
    pub readings: BTreeSet<Reading>,
}

/// How a container reads a ConfigMap or Secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    /// It reads all keys as environment variables, once, when it starts.
    Environment,
    /// It reads one key when it starts: as a variable, or as a `subPath` file, which never updates.
    Variable(String),
    Files,
}

/// Returns the spec of the pods that a workload or a CronJob makes.
pub fn pod_spec(workload: &Value) -> &Value {
    let maker = workload["spec"].get("jobTemplate").unwrap_or(workload);
    &maker["spec"]["template"]["spec"]
}

/// Returns the ConfigMaps and Secrets that a workload reads, by kind and name. Pull secrets and
/// storage credentials are left out, because the kubelet reads those and the containers do not.
pub fn used_by(workload: &Object) -> Vec<Use> {
    let mut uses = BTreeMap::new();
    for (resource, reference, reading) in references(pod_spec(workload)) {
        let Some(name) = reference["name"].as_str().or(reference["secretName"].as_str()) else {
            continue;
        };
        let source = resource.named(workload.namespace(), name);
        let known = uses.entry(source.to_string()).or_insert(Use {
            source,
            required: false,
            keys: BTreeSet::new(),
            readings: BTreeSet::new(),
        });
        known.readings.insert(reading);
        if reference["optional"] != true {
            known.required = true;
            let keyed = items(&reference["items"]).iter().chain([reference]);
            let keys = keyed.map(|item| text(&item["key"])).filter(|key| !key.is_empty());
            known.keys.extend(keys.map(str::to_owned));
        }
    }
    uses.into_values().collect()
}

fn references(pod: &Value) -> Vec<(Resource, &Value, Reading)> {
    let containers = || items(&pod["initContainers"]).iter().chain(items(&pod["containers"]));
    let variables = containers().flat_map(|c| items(&c["env"])).map(|env| &env["valueFrom"]);
    let environments = containers().flat_map(|c| items(&c["envFrom"]));
    let volumes = items(&pod["volumes"]);
    let projections = volumes.iter().flat_map(|volume| items(&volume["projected"]["sources"]));
    let places = variables.map(|place| (place, ["configMapKeyRef", "secretKeyRef"]));
    places
        .chain(environments.map(|place| (place, ["configMapRef", "secretRef"])))
        .chain(volumes.iter().chain(projections).map(|place| (place, ["configMap", "secret"])))
        .flat_map(|(place, fields)| {
            let kinds = [Resource::config_maps(), Resource::secrets()];
            kinds.into_iter().zip(fields).flat_map(move |(kind, field)| {
                let readings = match field {
                    "configMap" | "secret" => mounted(containers(), place, &place[field]),
                    "configMapRef" | "secretRef" => vec![Reading::Environment],
                    _ => vec![Reading::Variable(text(&place[field]["key"]).to_owned())],
                };
                readings.into_iter().map(move |reading| (kind.clone(), &place[field], reading))
            })
        })
        .collect()
}

fn mounted<'a>(
    containers: impl Iterator<Item = &'a Value>,
    volume: &Value,
    source: &Value,
) -> Vec<Reading> {
    let mounts = containers.flat_map(|container| items(&container["volumeMounts"]));
    let reading = |mount: &Value| match mount["subPath"].as_str() {
        Some(key) if source["items"].is_null() => Reading::Variable(key.to_owned()),
        _ => Reading::Files,
    };
    let readings: Vec<_> =
        mounts.filter(|mount| mount["name"] == volume["name"]).map(reading).collect();
    if readings.is_empty() { vec![Reading::Files] } else { readings }
}

/// Returns the ServiceAccount, ConfigMaps and Secrets that a workload's pods use.
pub fn needs_of(workload: &Object) -> Vec<ObjectRef> {
    let pod = pod_spec(workload);
    let named = |resource: Resource, name: &Value| resource.named(workload.namespace(), text(name));
    let pull =
        items(&pod["imagePullSecrets"]).iter().map(|it| named(Resource::secrets(), &it["name"]));
    let config = used_by(workload).into_iter().map(|used| used.source);
    config
        .chain(pull)
        .chain([named(Resource::service_accounts(), &pod["serviceAccountName"])])
        .collect()
}

/// Puts a pod in the shape of a workload.
pub fn as_workload(pod: &Object) -> Object {
    serde_json::json!({"metadata": {"namespace": pod.namespace()}, "spec": {"template": pod}})
        .into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_to_read_configuration_is_found_and_one_required_use_makes_it_required() {
        let pod = json!({
            "imagePullSecrets": [{"name": "pull"}],
            "initContainers": [{"envFrom": [{"secretRef": {"name": "init"}}]}],
            "containers": [{
                "envFrom": [{"configMapRef": {"name": "a", "optional": true}}],
                "env": [
                    {"valueFrom": {"configMapKeyRef": {"name": "a", "key": "k"}}},
                    {"valueFrom": {"secretKeyRef": {"name": "a", "key": "k", "optional": true}}},
                ],
            }],
            "volumes": [
                {"name": "x", "configMap": {"name": "files", "items": [{"key": "f"}]}},
                {"name": "y", "secret": {"secretName": "tls"}},
                {"name": "z", "projected": {"sources": [{"configMap": {"name": "p"}}, {"secret": {"name": "p"}}]}},
            ],
        });
        let uses = used_by(&json!({"spec": {"template": {"spec": pod}}}).into());
        let describe = |used: &Use| format!("{} {} {:?}", used.source, used.required, used.keys);
        let expected = [
            r#"configmap/a true {"k"}"#,
            r#"configmap/files true {"f"}"#,
            "configmap/p true {}",
            "secret/a false {}",
            "secret/init true {}",
            "secret/p true {}",
            "secret/tls true {}",
        ];
        assert_eq!(uses.iter().map(describe).collect::<Vec<_>>(), expected);
    }
}
