//! The request that Helm sends for each object, so that a dry run of it predicts the install.

use serde_json::{Value, json};

use super::{MANAGER, Release};
use crate::k8s::{Method, Request};
use crate::object::{FieldPath, Object, ObjectRef, Segment, content_of};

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
    pub fn request(self, target: &ObjectRef, mut body: Value, exists: bool) -> Request {
        let method = match (self, exists) {
            (Self::ServerSide, _) => Method::Apply,
            (Self::ClientSide, false) => Method::Post,
            (Self::ClientSide, true) => {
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

/// A strategy and a volume are each one of several alternatives, so Helm clears the other keys.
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
    if resource.is("apps", &["Deployment"]) {
        body.pointer_mut("/spec/strategy").into_iter().for_each(retain);
    }
    if let Some(path) = resource.pod_spec().map(|pod| pod.join(Segment::Field("volumes".into())))
        && let Some(Value::Array(mut volumes)) = path.get(body).cloned()
    {
        volumes.iter_mut().for_each(retain);
        path.set(body, Some(volumes.into()));
    }
}

/// The label and annotations by which Helm knows a release's objects.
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

    /// The release that an object says it belongs to.
    pub fn claiming(object: &Object) -> Option<Self> {
        let name = object.annotation(RELEASE_NAME)?.to_owned();
        Some(Self { name, namespace: object.annotation(RELEASE_NAMESPACE)?.to_owned() })
    }
}
