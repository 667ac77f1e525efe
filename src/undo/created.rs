//! Undoing a creation: delete the object, unless others have come to rely on it.

use super::{Item, Verdict};
use crate::finding::{Checked, Code, Finding};
use crate::k8s::Query;
use crate::object::ownership::{Ownership, UNDO_MANAGER, is_controller};
use crate::object::{Object, ObjectRef, Resource};
use crate::text::some_of;
use crate::view::{Survey, View, Wait};

/// `live` is the object only if it is still the one that the run made.
pub(super) async fn undo(view: &View, item: &Item, live: Option<Object>) -> Checked<Verdict> {
    let target = &item.effect.target;
    let Some(live) = live else { return Ok(Verdict::Done) };
    if live.is_terminating() {
        return Ok(Verdict::Wait(Wait::gone(target, &live)));
    }
    let remedy = format!("if that is not needed, `kubectl delete {}`", target.for_kubectl());
    let ownership = Ownership::of(&live);
    let is_ours = |manager: &str| {
        manager == UNDO_MANAGER || item.writers.iter().any(|writer| writer == manager)
    };
    let others: Vec<_> = ownership
        .managers()
        .filter(|manager| !is_ours(manager) && !is_controller(manager))
        .collect();
    if !others.is_empty() && !item.effect.is_release_record() {
        let cause = format!(
            "the run created it, but {} has written to it since, so it stays",
            some_of(others, 3)
        );
        return Ok(Verdict::left(Finding::new(Code::RollbackChanged, target, cause, remedy)));
    }
    if let Some(reason) = in_use(view, target, &live).await? {
        let cause = format!("the run created it, but it stays because {reason}");
        return Ok(Verdict::left(Finding::new(Code::RollbackInUse, target, cause, remedy)));
    }
    let change = view.propose_delete(target, &live, &Survey::default(), UNDO_MANAGER).await?;
    Ok(Verdict::change(change))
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
        held.extend(survey.deliberate().cloned());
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
    } else if resource.is("", &["PersistentVolumeClaim", "PersistentVolume"])
        && live["status"]["phase"] == "Bound"
    {
        return Ok(Some("it is bound, and may hold data by now".to_owned()));
    }
    Ok((!held.is_empty()).then(|| format!("deleting it would also delete {}", some_of(held, 3))))
}
