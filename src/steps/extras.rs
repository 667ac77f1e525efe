//! What a live object has beyond its chart.

use serde_json::Value;

use crate::change::CREATED_BY;
use crate::helm::MANAGER;
use crate::helm::recipe::{KEEP, stamps};
use crate::k8s::{Method, Request};
use crate::object::diff::diff;
use crate::object::ownership::{is_controller, owners};
use crate::object::secret::LAST_APPLIED;
use crate::object::{FieldPath, Object, ObjectRef, Segment};
use crate::text::{count, some_of};
use crate::view::{View, replacing};

/// An object's content if it held only `body` and the server's defaults.
pub async fn pristine(
    view: &View,
    target: &ObjectRef,
    live: &Object,
    body: Value,
) -> Option<Value> {
    let like = Request::new(Method::Replace, target, Value::Null, MANAGER).lenient();
    let mut change = view.predict(replacing(&like, live, body), Some(live)).await.ok()?;
    Some(change.effects.pop()?.after?.content())
}

/// Words for the fields that `predicted` keeps from `live` though `body` lacks them, if any.
pub async fn live_only(
    view: &View,
    target: &ObjectRef,
    [live, predicted]: [&Object; 2],
    body: Value,
) -> Option<String> {
    let unremarkable =
        [LAST_APPLIED, KEEP, CREATED_BY, "kubectl.kubernetes.io/restartedAt", "finalizers"];
    let is_noted = |path: &FieldPath| {
        !unremarkable.contains(&path.last_name())
            && !is_cosmetic(path)
            && !owners(predicted, path).into_iter().any(is_controller)
    };
    let extras = |chart: &Value| -> Vec<_> {
        let added = diff(chart, &predicted.content()).into_iter().filter(|f| f.before.is_none());
        added.map(|field| field.path).filter(is_noted).collect()
    };
    // Most of what an object has beyond its render is defaults, which only the server can tell.
    extras(&body).first()?;
    let fields = extras(&pristine(view, target, live, body).await?);
    fields.first()?;
    Some(format!(
        "the chart lacks {}: {}",
        count(fields.len(), "live field"),
        some_of(&fields, 100)
    ))
}

/// Marks that say what made an object, and set nothing. They are in the diff, but are no loss.
pub fn is_cosmetic(path: &FieldPath) -> bool {
    let marks = [
        "helm.sh/chart",
        "chart",
        "heritage",
        "app.kubernetes.io/version",
        "app.kubernetes.io/managed-by",
    ];
    match path.0.as_slice() {
        [.., Segment::Field(map), Segment::Field(key)] if map == "labels" => {
            marks.contains(&key.as_str())
        }
        [.., Segment::Field(map), Segment::Field(key)] if map == "annotations" => {
            (key.contains("checksum") && path.is_under(&["spec"])) || stamps().contains(path)
        }
        _ => false,
    }
}
