//! Finds the fields that a live object has and its chart lacks.

use serde_json::Value;

use crate::clients::helm::MANAGER;
use crate::clients::k8s::{Method, Request};
use crate::engine::{View, replacing};
use crate::model::object::meaning::{
    Aspect, Difference, canonical, differences, is_descriptive_label,
};
use crate::model::object::ownership::{is_controller, owners};
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, allocated};
use crate::support::text::{count, some_of};

/// Returns an object's content if it held only `body` and the server's defaults.
pub async fn with_only_defaults(
    view: &View,
    target: &ObjectRef,
    live: &Object,
    body: Value,
) -> Option<Value> {
    let like = Request::new(Method::Replace, target, Value::Null, MANAGER).lenient();
    let mut change = view.predict(replacing(&like, live, body), Some(live)).await.ok()?;
    Some(change.effects.pop()?.after?.content())
}

/// Describes the fields that `predicted` keeps from `live` though `body` lacks them, if any. `source`
/// says where the body is from.
pub async fn live_only(
    view: &View,
    target: &ObjectRef,
    [live, predicted]: [&Object; 2],
    (source, body): (&str, Value),
) -> Option<String> {
    let is_noted = |Difference { path, before, aspect, .. }: &Difference| {
        before.is_some()
            && *aspect != Aspect::Name
            && !(path.is_under(&["metadata"]) && is_descriptive_label(path))
            && !is_written_by_others(target, live, path)
            && !owners(predicted, path).into_iter().any(is_controller)
    };
    let namespace = target.namespace.as_deref();
    let kept = canonical(predicted, namespace);
    let extras = |chart: &Value| -> Vec<_> {
        let found = differences(&kept, &canonical(chart, namespace)).into_iter();
        found.filter(is_noted).map(|difference| difference.path).collect()
    };
    if extras(&body).is_empty() {
        return None;
    }
    // Only the server knows all defaults.
    let fields =
        extras(&with_only_defaults(view, target, live, body.clone()).await.unwrap_or(body));
    if fields.is_empty() {
        return None;
    }
    Some(format!("{source} lacks {}: {}", count(fields.len(), "live field"), some_of(&fields, 100)))
}

/// Whether the server chose a live field or a program maintains it, so that no person set it.
pub fn is_written_by_others(target: &ObjectRef, live: &Object, path: &FieldPath) -> bool {
    let owners = owners(live, path);
    let is_allocated = || {
        owners.is_empty()
            && allocated::fields(&target.resource, live).iter().any(|it| it.overlaps(path))
    };
    // Programs keep their own keys and tokens in the Secrets that come with them.
    let is_state = target.resource == Resource::secrets()
        && path.is_under(&["data"])
        && owners.iter().any(|name| name.ends_with("-server"));
    ["caBundle", "clusterIPs", "ipFamilies"].contains(&path.last_name())
        || owners.iter().copied().any(is_controller)
        || is_allocated()
        || is_state
}
