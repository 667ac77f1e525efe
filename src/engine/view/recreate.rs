//! Recreates an object from a saved copy.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::View;
use crate::clients::k8s::{Method, Request};
use crate::engine::codes::SERVICE_NEW_ADDRESS;
use crate::engine::{Action, Change, Effect};
use crate::error::{ErrorKind, Result};
use crate::model::finding::{Checked, Finding};
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::merge::overlay;
use crate::model::object::{FieldPath, Object, ObjectRef, allocated, items, text};

impl View {
    /// Returns the object that now has the kind and name in one of `dependent`'s owner references.
    pub async fn owner(&self, dependent: &ObjectRef, reference: &Value) -> Result<Option<Object>> {
        match self.locate_owner(dependent.namespace.as_deref(), reference).await? {
            Some(owner) => self.get(&owner).await,
            None => Ok(None),
        }
    }

    /// Reads the controllers of many objects together, so that this view's look has them. Returns
    /// those that it finds. A failure is left for whoever asks for that one.
    pub async fn read_controllers<'a>(
        &self,
        objects: impl IntoIterator<Item = &'a Object>,
    ) -> Vec<Object> {
        let mut owners = HashSet::new();
        for object in objects {
            let Some(reference) = object.controller_reference() else { continue };
            owners.extend(self.locate_owner(object.namespace(), reference).await.ok().flatten());
        }
        self.get_all(&owners).await.into_iter().flatten().flatten().collect()
    }

    async fn locate_owner(
        &self,
        namespace: Option<&str>,
        reference: &Value,
    ) -> Result<Option<ObjectRef>> {
        let group = text(&reference["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
        let served =
            self.served(|served| served.resource.is(group, &[text(&reference["kind"])])).await?;
        Ok(served.first().map(|served| served.resource.named(namespace, text(&reference["name"]))))
    }

    /// Whether an object names owners, none of which exists, so that Kubernetes deletes it. An owner
    /// that may not be read does not count.
    pub async fn is_orphaned(&self, dependent: &ObjectRef, owners: &[Value]) -> Result<bool> {
        for reference in owners {
            match self.owner(dependent, reference).await {
                Ok(Some(owner)) if reference["uid"] == owner.uid() => return Ok(false),
                Err(error) if error.kind != ErrorKind::Forbidden => return Err(error),
                _ => {}
            }
        }
        Ok(!owners.is_empty())
    }

    /// Returns the change that creates this object, and a warning if its addresses are taken.
    pub async fn propose_recreate(
        &self,
        target: &ObjectRef,
        saved: &Object,
        mut body: Value,
        manager: &str,
    ) -> Checked<(Change, Option<Finding>)> {
        // A kind with no status subresource takes its status here, and any other ignores it.
        FieldPath::of(["status"]).copy(saved, &mut body);
        let mut renewed = allocated::fields(&target.resource, &body);
        let is_service = target.resource.is("", &["Service"]);
        if is_service {
            let wanted = renewed.iter().filter_map(|field| field.get(&body)).collect();
            let taken = self.taken_addresses(wanted).await;
            renewed
                .retain(|field| field.get(&body).is_some_and(|address| taken.contains(&address)));
        }
        renewed.iter().for_each(|field| field.set(&mut body, None));
        let note = (is_service && !renewed.is_empty()).then(|| {
            let cause =
                "its IP or node port has gone to another Service, so it comes back with a new one";
            Finding::new(
                SERVICE_NEW_ADDRESS,
                target,
                cause,
                "update whatever reaches it by address rather than by name",
            )
        });
        let request = Request::new(Method::Post, target, body, manager).lenient();
        Ok((self.predict(request, None).await?, note))
    }

    /// Restores a custom resource's status, since a new one lacks it and may have no controller.
    pub async fn propose_status(
        &self,
        target: &ObjectRef,
        saved: &Object,
        live: &Object,
        manager: &str,
    ) -> Result<Option<Change>> {
        let is_written = items(&live["metadata"]["managedFields"])
            .iter()
            .any(|entry| entry["subresource"] == "status");
        let is_there = saved["status"].is_null()
            || overlay(&live["status"], &saved["status"]) == live["status"];
        if is_written
            || is_there
            || target.resource.is_built_in()
            || self.get(&target.resource.definition()).await?.is_none()
        {
            return Ok(None);
        }
        let has_status = !self
            .served(|served| served.resource == target.resource && served.has_status)
            .await?
            .is_empty();
        let after = live.with(&FieldPath::of(["status"]), Some(saved["status"].clone()));
        let request =
            Request::new(Method::Status, target, json!({"status": saved["status"]}), manager);
        let effect = Effect::new(target, Some(live.clone()), Some(after), manager);
        Ok(has_status.then(|| Change::new(Action::Write(request.lenient()), vec![effect])))
    }
}

/// Returns the fields of a custom resource's saved copy that the server has not kept.
pub fn dropped_by_schema(target: &ObjectRef, saved: &Value, stored: &Object) -> Vec<FieldPath> {
    if target.resource.is_built_in() {
        return Vec::new();
    }
    let is_dropped = |it: &FieldChange| {
        it.after.is_none() && !it.path.is_under(&["metadata"]) && !it.path.is_under(&["status"])
    };
    diff(saved, stored).into_iter().filter(is_dropped).map(|field| field.path).collect()
}
