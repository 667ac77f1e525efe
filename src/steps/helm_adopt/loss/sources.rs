//! Pods that would read the chart's ConfigMap in place of one with another name.

use serde_json::Value;

use super::{Adopted, Review};
use crate::error::Result;
use crate::object::meaning::{Difference, canonical, differences};
use crate::object::{FieldPath, Resource};

/// Where the two differ in their data. `None` unless the difference is such a change of name.
pub(super) async fn changed_data(
    review: &Review<'_>,
    adopted: &Adopted<'_>,
    Difference { path, before, after, .. }: &Difference,
) -> Result<Option<Vec<FieldPath>>> {
    let holder = path.names().nth_back(1).unwrap_or_default();
    let is_reference = holder.starts_with("configMap") && path.last_name() == "name";
    let (true, Some(Value::String(old)), Some(Value::String(new))) = (is_reference, before, after)
    else {
        return Ok(None);
    };
    let namespace = adopted.target.namespace.as_deref();
    let [old, new] = [old, new].map(|name| Resource::config_maps().named(namespace, name));
    let Some(new) = review.rendered.object(&new) else { return Ok(None) };
    let Some(old) = review.view.get(&old).await? else { return Ok(None) };
    let changed = differences(&canonical(&old, namespace), &canonical(&new.body, namespace));
    Ok(Some(
        changed.into_iter().map(|it| it.path).filter(|it| !it.is_under(&["metadata"])).collect(),
    ))
}
