//! Keeps a rollback from deleting an object that the run created, if that would destroy more.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimStatus, PersistentVolumeStatus,
};

use crate::clients::k8s::Query;
use crate::engine::{Survey, Undo, View};
use crate::error::Result;
use crate::model::object::{Object, ObjectRef, Resource};
use crate::support::text::some_of;

pub struct ObjectUndo;

#[async_trait(?Send)]
impl Undo for ObjectUndo {
    async fn in_use(
        &self,
        view: &View,
        target: &ObjectRef,
        live: &Object,
    ) -> Result<Option<String>> {
        let resource = &target.resource;
        let held = if *resource == Resource::namespaces() {
            let survey = view.survey(Some(&target.name)).await?;
            if !survey.unchecked.is_empty() {
                return Ok(Some(format!(
                    "{} could not be listed to prove it empty",
                    some_of(&survey.unchecked, 3)
                )));
            }
            namespace_contents(view, &survey).await?
        } else if *resource == Resource::definitions() {
            objects_defined_by(view, live).await?
        } else if is_bound(resource, live)? {
            return Ok(Some("it is bound, and may hold data by now".to_owned()));
        } else {
            Vec::new()
        };
        Ok((!held.is_empty())
            .then(|| format!("deleting it would also delete {}", some_of(held, 3))))
    }
}

async fn namespace_contents(view: &View, survey: &Survey) -> Result<Vec<ObjectRef>> {
    let mut held = Vec::new();
    for (inside, object) in survey.user_objects() {
        // An object whose owners are gone is only waiting for garbage collection.
        let mut is_held = object.owner_references().is_empty();
        for reference in object.owner_references() {
            is_held |= view
                .owner(inside, reference)
                .await?
                .is_some_and(|owner| owner.namespace().is_none());
        }
        held.extend(is_held.then(|| inside.clone()));
    }
    Ok(held)
}

async fn objects_defined_by(view: &View, definition: &Object) -> Result<Vec<ObjectRef>> {
    let Some(defined) = Resource::defined_by(definition).into_iter().next() else {
        return Ok(Vec::new());
    };
    let objects = match view.list(&Query::new(&defined, None).metadata_only()).await {
        // A definition that never became established has nothing to list.
        Err(_) if view.served(|served| served.resource == defined).await?.is_empty() => Vec::new(),
        objects => objects?,
    };
    let lasting = objects.iter().filter(|object| !object.is_terminating());
    Ok(lasting.map(|object| defined.reference(object)).collect())
}

fn is_bound(resource: &Resource, live: &Object) -> Result<bool> {
    let phase = if *resource == Resource::of::<PersistentVolumeClaim>() {
        live.status::<PersistentVolumeClaimStatus>()?.phase
    } else if *resource == Resource::of::<PersistentVolume>() {
        live.status::<PersistentVolumeStatus>()?.phase
    } else {
        None
    };
    Ok(phase.as_deref() == Some("Bound"))
}
