//! Finds an object whose API version is no longer served. A read of that version finds nothing.

use crate::engine::codes::KIND_UNKNOWN;
use crate::engine::{UndoItem, Verb, View};
use crate::model::finding::{Checked, Finding};
use crate::model::object::{FieldPath, Object, Resource};

/// Returns the item under a served version, with its live object, unless its own version is served
/// or its whole kind is gone.
pub(super) async fn as_served(
    view: &View,
    item: &UndoItem,
) -> Checked<Option<(UndoItem, Option<Object>)>> {
    let target = &item.effect.target;
    let old = &target.resource;
    if !old.is_in_cluster() || view.is_foreseen(target) || view.serves(old).await? {
        return Ok(None);
    }
    let definition = if old.is_built_in() { None } else { view.get(&old.definition()).await? };
    let versions = match &definition {
        Some(definition) => Resource::defined_by(definition),
        None => {
            view.served(|it| it.resource == *old).await?.into_iter().map(|it| it.resource).collect()
        }
    };
    let unreadable = |why| {
        let cause =
            format!("the run used {}, which is not served any more, {why}", old.api_version());
        Finding::new(KIND_UNKNOWN, target, cause, "").into()
    };
    let Some(served) = versions.into_iter().next() else {
        return definition.map_or(Ok(None), |_| Err(unreadable("and no other version is")));
    };
    let has_same_fields = served.version == old.version
        || definition.is_some_and(|it| it["spec"]["conversion"]["strategy"] != "Webhook");
    if !has_same_fields && item.effect.verb() != Verb::Create {
        return Err(unreadable("and the other versions may have other fields"));
    }
    let mut item = item.clone();
    for object in item.effect.before.iter_mut().chain(&mut item.effect.after) {
        *object = object.with(&FieldPath::of(["apiVersion"]), Some(served.api_version().into()));
    }
    item.effect.target.resource = served;
    let live = view.get(&item.effect.target).await?;
    Ok(Some((item, live)))
}
