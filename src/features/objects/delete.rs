//! `delete`: saves objects and what goes with them, deletes them, and waits until they are gone.

use std::collections::HashSet;

use async_trait::async_trait;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::codes::{DELETE_NOTHING, DELETE_RECREATED};
use crate::clients::k8s::{self, Query};
use crate::engine::codes::OBJECT_INVALID;
use crate::engine::{Compile, CompileContext, Context, Decision, Step, Wait};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::{FieldPath, Name, Object, ObjectRef, Selector, text};

/// Deletes objects, keeping a copy of them and of their dependents for rollback.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// A kind, as kubectl takes it.
    resource: String,
    /// The one object to delete.
    name: Option<Name>,
    /// The labels of the objects to delete.
    selector: Option<Selector>,
    namespace: Option<Name>,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.name.is_some() == self.selector.is_some() {
            let hint = "`name` deletes one object, `selector` all that have some labels";
            return Err(cx.error("selector", "give exactly one of `name` and `selector`", hint));
        }
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let place = cx
            .view
            .find(&self.resource, self.namespace.as_deref(), self.name.as_deref().unwrap_or("*"))
            .await?;
        if let (Some(namespace), None) = (self.namespace.as_deref(), &place.namespace) {
            let cause = format!(
                "{} have no namespace, so this would not be limited to {namespace}",
                place.resource
            );
            return Err(Finding::new(
                OBJECT_INVALID,
                place,
                cause,
                "remove `namespace` if the whole cluster is meant",
            )
            .into());
        }
        let mut decision = Decision::done(match &self.selector {
            Some(selector) => format!("no {} match {selector}", place.resource),
            None => format!("{place} is not there"),
        });
        let deleted = cx.own_effects();
        let mut objects = self.find(cx, &place).await?;
        let is_as_found =
            cx.view.layered(&Query::new(&place.resource, place.namespace.as_deref())).is_empty();
        if objects.is_empty() && deleted.is_empty() && is_as_found && !cx.was_done_before() {
            decision.findings.push(Finding::new(
                DELETE_NOTHING,
                &place,
                "there is nothing to delete",
                "if that is a surprise, check the name and the namespace",
            ));
        }
        if let Some((since, _)) = deleted.first() {
            objects.retain(|object| !is_replacement(object, *since));
        }
        let (going, present): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(Object::is_terminating);
        if present.is_empty() {
            let going =
                going.iter().map(|object| Wait::gone(&place.resource.reference(object), object));
            let deleted = deleted.iter().filter(|(_, effect)| effect.after.is_none()).filter_map(
                |(_, effect)| Some(Wait::gone(&effect.target, effect.before.as_ref()?)),
            );
            let mut seen = HashSet::new();
            decision
                .wait_for(cx.view, going.chain(deleted).filter(|wait| seen.insert(wait.clone())))
                .await?;
        } else {
            propose(cx, &place, &present, &mut decision).await?;
        }
        if self.name.is_some() {
            decision.claim(&place, vec![FieldPath::default()]);
        }
        Ok(decision)
    }
}

impl Spec {
    async fn find(&self, cx: &Context<'_>, place: &ObjectRef) -> Result<Vec<Object>> {
        match &self.selector {
            None => Ok(Vec::from_iter(cx.view.get(place).await?)),
            selector => {
                let query = Query::new(&place.resource, place.namespace.as_deref());
                cx.view.list(&query.selecting(selector.clone())).await
            }
        }
    }
}

/// Whether a controller made this object to replace a deleted one, so that it must be kept.
fn is_replacement(object: &Object, since: Timestamp) -> bool {
    object.controller().is_some()
        && object.created_at().is_some_and(|created| created.as_second() >= since.as_second())
}

async fn propose(
    cx: &Context<'_>,
    place: &ObjectRef,
    objects: &[Object],
    decision: &mut Decision,
) -> Result<()> {
    let uids: HashSet<_> = objects.iter().map(Object::uid).collect();
    let goes_with_another = |object: &Object| {
        let owners = object.owner_references();
        !owners.is_empty() && owners.iter().all(|owner| uids.contains(text(&owner["uid"])))
    };
    let roots: Vec<_> = objects.iter().filter(|object| !goes_with_another(object)).collect();
    let delete = async |object: &&Object| {
        cx.view.propose_delete(&place.resource.reference(object), object, cx.manager()).await
    };
    for (object, change) in roots.iter().zip(k8s::each(&roots, delete).await) {
        let change = decision.collect_finding(change)?;
        decision.changes.extend(change);
        decision.findings.extend(object.controller().map(|owner| {
            let cause = format!("{owner} controls it, and will probably make it again");
            Finding::new(
                DELETE_RECREATED,
                place.resource.reference(object),
                cause,
                "delete or change its owner instead",
            )
        }));
    }
    Ok(())
}
