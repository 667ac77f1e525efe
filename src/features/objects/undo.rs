//! The special cases in undoing changes to Kubernetes' own kinds.

use async_trait::async_trait;
use serde_json::Value;

use super::losses;
use super::rules::starts_aggregating;
use super::users::{self, Users};
use crate::clients::k8s::Query;
use crate::engine::codes::ROLLBACK_IN_USE;
use crate::engine::{Effect, UndoDecision, UndoItem};
use crate::engine::{Survey, Undo, Undoer, View};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::finding::Finding;
use crate::model::object::config::{as_workload, used_by};
use crate::model::object::selection::services;
use crate::model::object::{FieldPath, entries};
use crate::model::object::{Object, ObjectRef, Resource};
use crate::support::text::some_of;

#[derive(Default)]
pub struct ObjectUndo(Users);

#[async_trait(?Send)]
impl Undo for ObjectUndo {
    fn claims(&self, item: &UndoItem) -> bool {
        starts_aggregating(&item.effect) && item.effect.delegated_to().is_none()
    }

    /// Restores a role's own rules too. The controller has replaced them because of the run.
    async fn decide(
        &self,
        undoer: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        let mut item = item.clone();
        if let (Some(after), Some(live)) = (&mut item.effect.after, &live)
            && live["aggregationRule"] == after["aggregationRule"]
        {
            *after = after.with(&FieldPath::of(["rules"]), live.get("rules").cloned());
        }
        undoer.default_undo(view, &item, live).await
    }

    /// Leaves a ConfigMap or a Secret whose new key someone's pods cannot start without by now.
    async fn objection(
        &self,
        undoer: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<&Object>,
    ) -> Result<Option<Finding>> {
        let Effect { target, before: Some(before), after: Some(after), .. } = &item.effect else {
            return Ok(None);
        };
        let has = |object: &Object, key: &String| {
            ["data", "binaryData"].iter().any(|part| object[part].get(key).is_some())
        };
        let is_new = |key: &String| {
            !has(before, key) && has(after, key) && live.is_some_and(|live| has(live, key))
        };
        let mut keys = entries(&after["data"]).chain(entries(&after["binaryData"]));
        if !target.resource.is_config() || !keys.any(|(key, _)| is_new(key)) {
            return Ok(None);
        }
        let needs_one = |kind: &Resource, user: &Object| {
            let workload = if *kind == Resource::pods() { as_workload(user) } else { user.clone() };
            used_by(&workload)
                .iter()
                .any(|used| used.source == *target && used.keys.iter().any(is_new))
        };
        let mut users = self.0.of(view, target).await?;
        users.retain(|(user, object)| {
            needs_one(&user.resource, object)
                && !object.is_older_version_than(after)
                && !had_it_in_the_run(undoer, user, |it| needs_one(&user.resource, it))
        });
        Ok((!users.is_empty()).then(|| {
            let cause = format!(
                "it stays, because {} cannot start without a key that the run added",
                some_of(users.iter().map(|(user, _)| user), 3)
            );
            Finding::new(
                ROLLBACK_IN_USE,
                target,
                cause,
                "take that reference out, and roll back again",
            )
        }))
    }

    async fn in_use(
        &self,
        undoer: &Undoer,
        view: &View,
        target: &ObjectRef,
        live: &Object,
    ) -> Result<Option<String>> {
        let resource = &target.resource;
        let held = if *resource == Resource::namespaces() {
            let namespace = Some(target.name.as_str());
            // Whatever has come since a survey would be lost, so the deletion itself gets its own.
            let survey = if view.is_preview() {
                view.survey(namespace).await?
            } else {
                view.survey_anew(namespace, None).await?
            };
            if !survey.unchecked.is_empty() {
                return Ok(Some(format!(
                    "{} could not be listed to prove it empty",
                    some_of(&survey.unchecked, 3)
                )));
            }
            namespace_contents(view, &survey).await?
        } else if *resource == Resource::definitions() {
            objects_defined_by(view, live).await?
        } else {
            return self.new_users(undoer, view, target, live).await;
        };
        Ok((!held.is_empty())
            .then(|| format!("deleting it would also delete {}", some_of(held, 3))))
    }

    async fn prepare_copy(
        &self,
        view: &View,
        target: &ObjectRef,
        saved: &Object,
        content: &mut Value,
    ) -> Result<Option<Finding>> {
        if target.resource == services() {
            return losses::prepare_service(target, saved, content);
        }
        losses::renew_token(view, target, saved, content).await
    }
}

impl ObjectUndo {
    /// Says who has come to need an object since the run created it.
    async fn new_users(
        &self,
        undoer: &Undoer,
        view: &View,
        target: &ObjectRef,
        live: &Object,
    ) -> Result<Option<String>> {
        // The object that had this name before the run comes back next.
        if undoer.effects_on(target).first().is_some_and(|first| first.before.is_some()) {
            return Ok(None);
        }
        let mut users = Vec::new();
        for (user, object) in self.0.of(view, target).await? {
            let is_the_runs_affair = had_it_in_the_run(undoer, &user, |it| {
                users::needs(&user.resource, it).contains(target)
            });
            if !is_the_runs_affair
                && !object.was_last_edited_before(live)
                && !view.is_orphaned(&user, object.owner_references()).await?
            {
                users.push(user);
            }
        }
        users.dedup();
        Ok((!users.is_empty()).then(|| format!("it is needed by {}", some_of(users, 3))))
    }
}

/// Whether a user had its need before the run, or got it from the run. Then it is no one else's.
fn had_it_in_the_run(
    undoer: &Undoer,
    user: &ObjectRef,
    needs_it: impl Fn(&Object) -> bool,
) -> bool {
    undoer.effects_on(user).iter().flat_map(|it| it.before.iter().chain(&it.after)).any(needs_it)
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
