//! A world's objects as flat lists of fields. It shares no code with the product's own diff.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::World;
use super::outcome::each;

pub type Fields = BTreeMap<String, Value>;

/// By `kind/namespace/name`, with the world's name written as `NS`.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot(pub BTreeMap<String, Fields>);

const KINDS: [&str; 11] = [
    "configmaps",
    "secrets",
    "services",
    "serviceaccounts",
    "deployments",
    "daemonsets",
    "statefulsets",
    "roles",
    "rolebindings",
    "beacons",
    "jobs",
];
/// What Kubernetes puts in every namespace, and the approvals and the key, which outlast a rollback.
const FIXTURES: [&str; 4] =
    ["default", "kube-root-ca.crt", "eks-migrate-approvals", "eks-migrate-key"];
const INGRESSES: &str = "/apis/networking.k8s.io/v1/namespaces/NS/ingresses";
const CHURN: [&str; 6] = [
    "status",
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.annotations[deployment.kubernetes.io/revision]",
    "metadata.annotations[deprecated.daemonset.template.generation]",
];

impl Snapshot {
    pub fn of(world: &World) -> Self {
        world.settle();
        await_addresses(world);
        let mut urls: Vec<_> = KINDS.iter().map(|kind| world.url(kind)).collect();
        // What tests make outside their namespace.
        urls.extend(
            [
                "/api/v1/nodes?labelSelector=world=NS,!instance",
                "/api/v1/namespaces/NS-new",
                "/api/v1/namespaces/NS-new/configmaps",
            ]
            .map(|url| world.url(url)),
        );
        urls.extend(
            [
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.NS.test",
                "/apis/NS.test/v1/gadgets",
                "/apis/networking.k8s.io/v1/ingressclasses/NS-new",
                INGRESSES,
            ]
            .map(|url| world.url(url)),
        );
        let mut objects = BTreeMap::new();
        for found in urls.iter().filter_map(|url| world.find(url)) {
            let found: Value =
                serde_json::from_str(&found.to_string().replace(&world.name, "NS")).unwrap();
            let kind = found["kind"].as_str().unwrap().trim_end_matches("List").to_lowercase();
            for object in found["items"].as_array().cloned().unwrap_or_else(|| vec![found.clone()])
            {
                let names = [&object["metadata"]["namespace"], &object["metadata"]["name"]]
                    .map(Value::as_str);
                let is_jobs = |name: &str| name.starts_with("migrate-") && name.ends_with(".NS");
                if !names[1].is_some_and(|name| FIXTURES.contains(&name) || is_jobs(name)) {
                    objects.insert(
                        [Some(kind.as_str())]
                            .into_iter()
                            .chain(names)
                            .flatten()
                            .collect::<Vec<_>>()
                            .join("/"),
                        fields(&object),
                    );
                }
            }
        }
        super::aws_auth::spell_out(&mut objects);
        objects.extend(
            world.aws().objects().into_iter().map(|(name, object)| (name, fields(&object))),
        );
        let pods = world.get("pods");
        let running = each(&pods["items"]).filter(|pod| pod["status"]["phase"] == "Running");
        let mut running: Vec<_> = running
            .map(|pod| {
                format!("{} {}", pod["spec"]["containers"][0]["image"], pod["status"]["message"])
            })
            .collect();
        running.sort();
        running.extend(
            each(&pods["items"])
                .filter(|pod| pod["spec"]["restartPolicy"] == "Never")
                .map(|pod| pod["metadata"]["name"].to_string()),
        );
        objects.insert(
            "pods".to_owned(),
            Fields::from([("image and configuration".to_owned(), json!(running))]),
        );
        Self(objects)
    }

    /// Without what differs between two objects that were made in the same way.
    pub fn without_identity(mut self) -> Self {
        for (name, fields) in &mut self.0 {
            let is_record = name.contains("sh.helm.release");
            fields.retain(|path, _| {
                let unique = ["uid", "creationTimestamp", "clusterIP", "ownerReferences"]
                    .iter()
                    .any(|part| path.contains(part));
                !unique
                    && (!is_record
                        || path == "metadata.labels.status"
                        || path == "metadata.labels.version")
            });
            *fields = std::mem::take(fields).into_iter().map(anonymous_owner).collect();
        }
        self
    }

    /// Each differing field as `object#path`, or `object` if only one side has it.
    pub fn differences(&self, other: &Self) -> BTreeMap<String, String> {
        let mut found = BTreeMap::new();
        for name in self.0.keys().chain(other.0.keys()) {
            let (Some(ours), Some(theirs)) = (self.0.get(name), other.0.get(name)) else {
                found.insert(name.clone(), format!("there before: {}", self.0.contains_key(name)));
                continue;
            };
            for path in
                ours.keys().chain(theirs.keys()).filter(|path| ours.get(*path) != theirs.get(*path))
            {
                found.insert(
                    format!("{name}#{path}"),
                    format!("{} != {}", json!(ours.get(path)), json!(theirs.get(path))),
                );
            }
        }
        found
    }

    #[track_caller]
    pub fn assert_same(&self, other: &Self, when: &str) {
        let differences = self.differences(other);
        assert!(differences.is_empty(), "{when}: {differences:#?}");
    }
}

/// A restore is named after its backup's checksum, and owner references are owned by their UIDs.
fn anonymous_owner((path, mut owned): (String, Value)) -> (String, Value) {
    if let Some(Value::Object(references)) = owned.pointer("/f:metadata/f:ownerReferences") {
        owned["f:metadata"]["f:ownerReferences"] = references.len().into();
    }
    match path.split_once("migrate/restore-") {
        Some((start, rest)) => (format!("{start}migrate/restore{}", &rest[8..]), owned),
        None => (path, owned),
    }
}

/// An Ingress that is labelled `served` is at rest once its controller has given it an address.
fn await_addresses(world: &World) {
    crate::lab::eventually(|| {
        let served = world.get(&format!("{INGRESSES}?labelSelector=served"));
        let is_new = |ingress: &&Value| ingress["status"]["loadBalancer"]["ingress"].is_null();
        each(&served["items"]).find(is_new).map_or(Ok(()), |ingress| Err(ingress.to_string()))
    });
}

fn fields(object: &Value) -> Fields {
    let mut fields = Fields::new();
    flatten("", object, &mut fields);
    fields.retain(|path, _| {
        !["kind", "apiVersion"].contains(&path.as_str())
            && !CHURN.iter().any(|churn| is_within(path, churn))
    });
    for entry in
        each(&object["metadata"]["managedFields"]).filter(|entry| entry["subresource"] != "status")
    {
        fields.insert(
            format!("owner {} {}", entry["manager"], entry["operation"]),
            entry["fieldsV1"].clone(),
        );
    }
    fields
}

pub fn is_within(path: &str, parent: &str) -> bool {
    path.strip_prefix(parent)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[', '#']))
}

pub fn flatten(path: &str, value: &Value, fields: &mut Fields) {
    let key =
        ["mountPath", "name"].into_iter().find(|key| each(value).all(|item| item[key].is_string()));
    match (value, key) {
        (Value::Object(map), _) if !map.is_empty() => {
            for (name, value) in map {
                let path = if name.contains('.') {
                    format!("{path}[{name}]")
                } else {
                    format!("{path}.{name}")
                };
                flatten(path.trim_start_matches('.'), value, fields);
            }
        }
        (Value::Array(items), Some(key)) if !items.is_empty() => {
            for item in items {
                flatten(&format!("{path}[{key}={}]", item[key].as_str().unwrap()), item, fields);
            }
        }
        _ => drop(fields.insert(path.to_owned(), value.clone())),
    }
}
