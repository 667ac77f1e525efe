//! The request that Helm sends for each object, so that a dry run of it predicts the install.

use serde_json::{Value, json};

use super::{MANAGER, Release};
use crate::clients::k8s::{Method, Request};
use crate::model::object::merge::overlay;
use crate::model::object::{FieldPath, Object, ObjectRef, Segment, content_of, items};

pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// With this annotation set to `keep`, Helm does not delete an object.
pub const KEEP: &str = "helm.sh/resource-policy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipe {
    /// Helm 3: a patch, which keeps fields that the chart does not render.
    ClientSide,
    /// Helm 4: server-side apply.
    ServerSide,
}

impl Recipe {
    pub fn request(self, target: &ObjectRef, mut body: Value, live: Option<&Object>) -> Request {
        let method = match (self, live) {
            (Self::ServerSide, _) => Method::Apply,
            (Self::ClientSide, None) => Method::Post,
            (Self::ClientSide, Some(live)) => {
                for list in repeating_lists(target, &body, live).filter(|list| list.is_in_place()) {
                    list.path.set(&mut body, None);
                }
                retain_rendered_keys(target, &mut body);
                Method::Strategic
            }
        };
        Request {
            strict: self == Self::ServerSide,
            ..Request::new(method, target, content_of(body), MANAGER)
        }
    }
}

/// A rendered list in which two items have the same strategic merge key, as port 53 has for UDP and
/// TCP. Helm 3 sends only the differences, and that is correct only if there are none.
pub struct RepeatingList {
    pub path: FieldPath,
    live: Value,
    /// The live list with the rendered items laid over it.
    pub merged: Value,
}

impl RepeatingList {
    pub fn is_in_place(&self) -> bool {
        self.live == self.merged
    }
}

pub fn repeating_lists(
    target: &ObjectRef,
    body: &Value,
    live: &Object,
) -> impl Iterator<Item = RepeatingList> + use<> {
    let mut lists = Vec::from_iter(
        target.resource.is("", &["Service"]).then(|| (FieldPath::of(["spec", "ports"]), "port")),
    );
    for containers in target
        .resource
        .pod_spec()
        .iter()
        .flat_map(|pod| ["containers", "initContainers"].map(|list| pod.child(list)))
    {
        for container in containers.get(body).map_or(&[][..], items) {
            let container = containers.join(Segment::item("name", container));
            lists.extend([
                (container.child("ports"), "containerPort"),
                (container.child("env"), "name"),
            ]);
        }
    }
    let list = |(path, key): (FieldPath, &str)| {
        let rendered = items(path.get(body)?);
        let live = path.get(live)?;
        let repeats = |list: &[Value], item: &Value| {
            list.iter().filter(|it| it[key] == item[key]).count() > 1
        };
        rendered.iter().find(|item| repeats(rendered, item) || repeats(items(live), item))?;
        Some(RepeatingList {
            merged: merge_items(key, items(live), rendered),
            live: live.clone(),
            path,
        })
    };
    Vec::from_iter(lists.into_iter().filter_map(list)).into_iter()
}

/// Merges two lists. Rendered items keep their order and fill the matching slots; new ones go last.
fn merge_items(key: &str, live: &[Value], rendered: &[Value]) -> Value {
    let identity =
        |item: &Value| (item[key].clone(), item["protocol"].as_str().unwrap_or("TCP").to_owned());
    let mut merged = live.to_vec();
    let mut places = Vec::new();
    let mut ours = Vec::new();
    for item in rendered {
        let is_it = |at: &usize| !places.contains(at) && identity(&live[*at]) == identity(item);
        let at = (0..live.len()).find(is_it).unwrap_or(merged.len());
        if at == merged.len() {
            merged.push(item.clone());
        }
        ours.push(overlay(&merged[at], item));
        places.push(at);
    }
    places.sort_unstable();
    places.into_iter().zip(ours).for_each(|(at, item)| merged[at] = item);
    merged.into()
}

/// Adds `$retainKeys` as Helm does: a strategy or a volume has one type, so other keys are cleared.
fn retain_rendered_keys(target: &ObjectRef, body: &mut Value) {
    fn retain(map: &mut Value) {
        if let Value::Object(fields) = map {
            let keys: Vec<_> =
                fields.iter().filter(|(_, v)| !v.is_null()).map(|(k, _)| k).collect();
            if !keys.is_empty() {
                fields.insert("$retainKeys".to_owned(), json!(keys));
            }
        }
    }
    let resource = &target.resource;
    if resource.is("apps", &["Deployment"])
        && let Some(strategy) = body.pointer_mut("/spec/strategy")
    {
        retain(strategy);
    }
    if let Some(path) = resource.pod_spec().map(|pod| pod.join(Segment::Field("volumes".into())))
        && let Some(Value::Array(mut volumes)) = path.get(body).cloned()
    {
        volumes.iter_mut().for_each(retain);
        path.set(body, Some(volumes.into()));
    }
}

/// Returns the label and annotations by which Helm knows a release's objects.
pub fn stamps() -> [FieldPath; 3] {
    [
        FieldPath::label(MANAGED_BY),
        FieldPath::annotation(RELEASE_NAME),
        FieldPath::annotation(RELEASE_NAMESPACE),
    ]
}

impl Release {
    pub fn stamp(&self, mut body: Value) -> Value {
        for (path, value) in stamps().iter().zip(["Helm", &self.name, &self.namespace]) {
            path.set(&mut body, Some(value.into()));
        }
        body
    }

    /// Returns the release that an object's annotations name.
    pub fn claiming(object: &Object) -> Option<Self> {
        let name = object.annotation(RELEASE_NAME)?.to_owned();
        Some(Self { name, namespace: object.annotation(RELEASE_NAMESPACE)?.to_owned() })
    }
}
