//! Undoes a creation by deleting the object, unless others now rely on it.

use serde_json::Value;

use super::{UndoDecision, Undoer};
use crate::engine::codes::{ROLLBACK_CHANGED, ROLLBACK_IN_USE};
use crate::engine::rollback::UndoItem;
use crate::engine::{View, Wait};
use crate::model::finding::{Checked, Finding};
use crate::model::object::ownership::UNDO_MANAGER;
use crate::model::object::{Object, ObjectRef, Selector};
use crate::support::text::some_of;

impl Undoer {
    /// Undoes a creation. `live` must be `None` unless it is the same object that the run made.
    pub async fn undo_creation(
        &self,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        let target = &item.effect.target;
        let Some(live) = live else { return Ok(UndoDecision::Done) };
        if live.is_terminating() {
            return Ok(UndoDecision::Wait(Wait::gone(target, &live)));
        }
        let stays = |code, reason: String| {
            let remedy =
                format!("if that is not needed, `kubectl delete {}`", target.for_kubectl());
            Ok(UndoDecision::left(Finding::new(
                code,
                target,
                format!("the run created it, but it stays because {reason}"),
                remedy,
            )))
        };
        let others = item.other_authors(&live);
        if !others.is_empty() && !item.effect.is_release_record() {
            return stays(
                ROLLBACK_CHANGED,
                format!("{} has written to it since", some_of(others, 3)),
            );
        }
        if let Some((user, _)) = self
            .kept
            .borrow()
            .iter()
            .find(|(user, object)| refers_to((user, object), (target, &live)))
        {
            return stays(ROLLBACK_IN_USE, format!("{user} stays, and refers to it"));
        }
        for feature in self.features() {
            if let Some(reason) = feature.in_use(self, view, target, &live).await? {
                return stays(ROLLBACK_IN_USE, reason);
            }
        }
        Ok(UndoDecision::change(view.propose_delete(target, &live, UNDO_MANAGER).await?))
    }
}

/// Whether `user` names `used` anywhere, or is a Service that selects its pods.
fn refers_to(user: (&ObjectRef, &Object), used: (&ObjectRef, &Object)) -> bool {
    fn mentions(value: &Value, name: &str) -> bool {
        match value {
            Value::Object(fields) => {
                fields.iter().any(|(key, value)| key != "metadata" && mentions(value, name))
            }
            Value::Array(items) => items.iter().any(|item| mentions(item, name)),
            scalar => scalar == name,
        }
    }
    let selector = &user.1["spec"]["selector"];
    let fronts = user.0.resource.is("", &["Service"])
        && selector.is_object()
        && Selector::from_spec(&serde_json::json!({"matchLabels": selector}))
            .matches(&used.1["spec"]["template"].clone().into());
    let is_in_reach = user.0.namespace.is_none()
        || used.0.namespace.is_none()
        || user.0.namespace == used.0.namespace;
    user.0 != used.0 && is_in_reach && (fronts || mentions(&user.1.content(), &used.0.name))
}
