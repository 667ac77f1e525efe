//! Compares an object with what was predicted for it.

use crate::engine::Effect;
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::ownership::{is_controller, owners};
use crate::model::object::secret::LAST_APPLIED;
use crate::model::object::{FieldPath, Object};

/// Finds the fields that the controller has set or removed against the prediction.
pub(super) fn surprises(effect: &Effect, live: &Object) -> Vec<FieldChange> {
    let Some(predicted) = effect.after.as_ref().filter(|_| effect.before.is_some()) else {
        return Vec::new();
    };
    let manager = effect.writer.as_str();
    // A predicted change may have another value, if the chart makes that up.
    let mut foreseen = effect.paths();
    foreseen.push(FieldPath::annotation(LAST_APPLIED));
    let is_surprise = |FieldChange { path, after, .. }: &FieldChange| {
        let is_its_work = match after {
            Some(_) => owners(live, path) == [manager],
            None => owners(predicted, path).iter().all(|it| *it == manager || !is_controller(it)),
        };
        is_its_work && !path.is_order() && !foreseen.iter().any(|known| known.overlaps(path))
    };
    diff(&predicted.content(), &live.content()).into_iter().filter(is_surprise).collect()
}
