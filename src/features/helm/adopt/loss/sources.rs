//! Checks pods that would read the chart's ConfigMap in place of one with another name.

use serde_json::Value;

use super::{Adopted, Review};
use crate::error::Result;
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::meaning::{Difference, canonical, differences};
use crate::model::object::{FieldPath, Resource};

/// Returns where two ConfigMaps' data differs, or `None` if `difference` is not such a rename.
pub(super) async fn changed_data(
    review: &Review<'_>,
    adopted: &Adopted<'_>,
    difference: &Difference,
) -> Result<Option<Vec<FieldPath>>> {
    let Some(names) = renamed(difference) else { return Ok(None) };
    let namespace = adopted.target.namespace.as_deref();
    let [old, new] = names.map(|name| Resource::config_maps().named(namespace, &name));
    let Some(new) = review.rendered.object(&new) else { return Ok(None) };
    let Some(old) = review.view.get(&old).await? else { return Ok(None) };
    let changed = differences(&canonical(&old, namespace), &canonical(&new.body, namespace));
    let paths = changed.into_iter().map(|difference| difference.path);
    Ok(Some(paths.filter(|path| !path.is_under(&["metadata"])).collect()))
}

/// Returns the old and new name, if the difference only renames a ConfigMap reference.
pub(super) fn renamed(Difference { path, before, after, .. }: &Difference) -> Option<[String; 2]> {
    let changes = match (before, after) {
        // The items of `envFrom` have no keys, so it differs as a whole.
        (Some(Value::Array(old)), Some(Value::Array(new))) if old.len() == new.len() => {
            old.iter().zip(new).flat_map(|(old, new)| diff(old, new)).collect()
        }
        _ => vec![FieldChange { path: path.clone(), before: before.clone(), after: after.clone() }],
    };
    let [FieldChange { path, before: Some(old), after: Some(new) }] = &changes[..] else {
        return None;
    };
    let is_name = path.names().nth_back(1)?.starts_with("configMap") && path.last_name() == "name";
    is_name.then_some([old.as_str()?.to_owned(), new.as_str()?.to_owned()])
}
