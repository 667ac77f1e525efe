//! Undoing a creation: delete the object, unless others have come to rely on it.

use serde_json::Value;

use super::{Item, Undoer, Verdict};
use crate::finding::{Checked, Code, Finding};
use crate::k8s::Query;
use crate::object::ownership::{Ownership, UNDO_MANAGER};
use crate::object::{Object, ObjectRef, Resource, Selector, alb};
use crate::text::some_of;
use crate::view::{View, Wait};

/// `live` is the object only if it is still the one that the run made.
pub(super) async fn undo(
    undoer: &Undoer,
    view: &View,
    item: &Item,
    live: Option<Object>,
) -> Checked<Verdict> {
    let target = &item.effect.target;
    let Some(live) = live else { return Ok(Verdict::Done) };
    if live.is_terminating() {
        return Ok(Verdict::Wait(Wait::gone(target, &live)));
    }
    let stays = |code, reason: String| {
        let remedy = format!("if that is not needed, `kubectl delete {}`", target.for_kubectl());
        Ok(Verdict::left(Finding::new(
            code,
            target,
            format!("the run created it, but it stays because {reason}"),
            remedy,
        )))
    };
    let others = other_authors(item, &live);
    if !others.is_empty() && !item.effect.is_release_record() {
        return stays(
            Code::RollbackChanged,
            format!("{} has written to it since", some_of(others, 3)),
        );
    }
    if let Some((user, _)) = undoer
        .kept
        .borrow()
        .iter()
        .find(|(user, object)| refers_to((user, object), (target, &live)))
    {
        return stays(Code::RollbackInUse, format!("{user} stays, and refers to it"));
    }
    if let Some(reason) = in_use(view, target, &live).await? {
        return stays(Code::RollbackInUse, reason);
    }
    let survey = undoer.survey(view, target).await?;
    let change = view.propose_delete(target, &live, &survey, UNDO_MANAGER).await?;
    // What a controller derived from it goes with it. What someone attached to it is theirs.
    let dependents = change
        .effects
        .iter()
        .skip(1)
        .filter_map(|effect| Some((&effect.target, effect.before.as_ref()?)));
    let attached = dependents.filter(|(_, object)| {
        !object.owner_references().is_empty()
            && object.controller().is_none()
            && !object.is_terminating()
    });
    match attached.map(|(target, _)| target).collect::<Vec<_>>() {
        attached if attached.is_empty() => Ok(Verdict::change(change)),
        attached => stays(Code::RollbackInUse, also_deletes(attached)),
    }
}

/// Those outside the run who have written to an object that it created.
pub(super) fn other_authors(item: &Item, live: &Object) -> Vec<String> {
    let is_ours = |manager: &str| {
        manager == UNDO_MANAGER || item.writers.iter().any(|writer| writer == manager)
    };
    Ownership::of(live).authors().filter(|manager| !is_ours(manager)).map(str::to_owned).collect()
}

fn also_deletes(objects: impl IntoIterator<Item: std::fmt::Display>) -> String {
    format!("deleting it would also delete {}", some_of(objects, 3))
}

/// Whether `user` names `used` anywhere, or is a Service in front of its pods.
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

/// What else deleting this would destroy. No precondition can guard against that.
async fn in_use(view: &View, target: &ObjectRef, live: &Object) -> Checked<Option<String>> {
    let resource = &target.resource;
    let mut held = Vec::new();
    if *resource == Resource::namespaces() {
        let survey = view.survey(Some(&target.name)).await?;
        if !survey.unchecked.is_empty() {
            return Ok(Some(format!(
                "{} could not be listed to prove it empty",
                some_of(&survey.unchecked, 3)
            )));
        }
        for (inside, object) in survey.deliberate() {
            // One whose owners are gone is only waiting to be collected.
            let mut is_held = object.owner_references().is_empty();
            for reference in object.owner_references() {
                is_held |= view
                    .owner(inside, reference)
                    .await?
                    .is_some_and(|owner| owner.namespace().is_none());
            }
            held.extend(is_held.then(|| inside.clone()));
        }
    } else if *resource == Resource::definitions()
        && let Some(defined) = Resource::defined_by(live).first()
    {
        let objects = match view.list(&Query::new(defined, None).metadata_only()).await {
            // A definition that never became established has nothing to list.
            Err(_) if view.served(|served| served.resource == *defined).await?.is_empty() => {
                Vec::new()
            }
            objects => objects?,
        };
        held.extend(
            objects
                .iter()
                .filter(|object| !object.is_terminating())
                .map(|object| defined.reference(object)),
        );
    } else if *resource == alb::classes() {
        let mut users = view.list(&Query::new(&alb::ingresses(), None)).await?;
        users.retain(|ingress| ingress["spec"]["ingressClassName"] == *target.name);
        let names = some_of(users.iter().map(|ingress| alb::ingresses().reference(ingress)), 3);
        return Ok((!users.is_empty()).then(|| format!("it is the class of {names}")));
    } else if resource.is("", &["PersistentVolumeClaim", "PersistentVolume"])
        && live["status"]["phase"] == "Bound"
    {
        return Ok(Some("it is bound, and may hold data by now".to_owned()));
    }
    Ok((!held.is_empty()).then(|| also_deletes(held)))
}
