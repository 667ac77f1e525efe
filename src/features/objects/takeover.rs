//! Makes a field go when it is taken out of a manifest, though kubectl owns it too.
//!
//! Server-side apply removes only what no one else owns. So the plan claims what it declares, even
//! where that changes nothing, and later removes by itself what it has stopped declaring.

use serde_json::Value;

use crate::clients::k8s::Request;
use crate::engine::{Change, View, replacing};
use crate::model::finding::Checked;
use crate::model::object::diff::{diff, leaves};
use crate::model::object::ownership::{Ownership, has_applied, is_by_hand, owners};
use crate::model::object::secret::LAST_APPLIED;
use crate::model::object::{FieldPath, Object};

/// Whether this apply has to reckon with fields that someone applied by hand.
pub fn is_needed(view: &View, request: &Request, live: &Object) -> bool {
    let target = &request.target;
    Ownership::of(live).managers().any(is_by_hand)
        && !view.is_foreseen(target)
        && !view.is_rewound(target)
        && !request.changes_nothing_in(live)
}

pub async fn propose(view: &View, request: Request, live: &Object) -> Checked<Option<Change>> {
    let change = view.predict(request.clone(), Some(live)).await?;
    let effect = &change.effects[0];
    let (Some(live), Some(after)) = (&effect.before, &effect.after) else {
        return Ok(Some(change));
    };
    let manager = request.manager.as_str();
    let mut content = after.content();
    for field in diff(&request.body, &content) {
        let is_shared_by_hand =
            |path| owners(after, path).iter().all(|it| is_by_hand(it) || *it == manager);
        if field.before.is_none()
            && is_wholly_declared(live, &field.path, manager)
            && is_shared_by_hand(&field.path)
        {
            field.path.set(&mut content, None);
        }
    }
    if content != after.content() {
        return view.propose(replacing(&request, live, content), Some(live)).await;
    }
    let is_idle = effect.only_moves_ownership() && Ownership::of(live) == Ownership::of(after);
    Ok((!is_idle).then_some(change))
}

/// Whether the plan's last apply had this field. For a list item, that is all that kubectl's had:
/// a manifest that only set a container's image must not take the container away.
fn is_wholly_declared(live: &Object, path: &FieldPath, manager: &str) -> bool {
    let by_hand: Option<Value> =
        live.annotation(LAST_APPLIED).and_then(|it| serde_json::from_str(it).ok());
    let declared = by_hand.as_ref().and_then(|it| path.get(it)).or(path.get(live));
    let mut parts =
        declared.filter(|it| it.is_object()).map(leaves).unwrap_or_default().into_iter();
    let below = |part: FieldPath| FieldPath([path.0.clone(), part.0].concat());
    has_applied(live, path, manager) && parts.all(|part| has_applied(live, &below(part), manager))
}
