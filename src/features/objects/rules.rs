//! What changes do to Kubernetes' own kinds of object.

use std::collections::HashMap;

use async_trait::async_trait;
use k8s_openapi::api::autoscaling::v1::{HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionSpec;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::codes::FIELD_RECONCILED;
use super::selectors::emptied_selectors;
use super::{addresses, losses, quotas};
use crate::clients::k8s::Query;
use crate::clients::k8s::Right;
use crate::engine::Scene;
use crate::engine::{Change, Effect, PreviewedPlan, Purpose, Reversibility, Rules, View};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::ownership::{is_controller, owners};
use crate::model::object::provenance::GITOPS_MANAGERS;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource};

pub struct ObjectRules;

#[async_trait(?Send)]
impl Rules for ObjectRules {
    fn reversibility(&self, effect: &Effect) -> Result<Option<Reversibility>> {
        let resource = &effect.target.resource;
        let loss = match (&effect.before, &effect.after) {
            (Some(_), None) => lost_by_deleting(resource),
            (Some(before), Some(after)) => one_way_edit(resource, before, after)?,
            (None, after) => {
                return Ok(after.as_ref().and_then(|made| kept_once_used(resource, made)));
            }
        };
        Ok(loss
            .map(|loss| Reversibility::Irreversible(loss.to_owned()))
            .or_else(|| cost_of_update(effect)))
    }

    async fn consequences(&self, scene: &Scene<'_>, effect: &Effect) -> Result<Vec<Effect>> {
        losses::consequences(scene, effect).await
    }

    async fn loss(&self, scene: &Scene<'_>, effect: &Effect) -> Result<Option<String>> {
        losses::loss(scene, effect).await
    }

    fn knows_finalizer(&self, _: &ObjectRef, name: &str) -> bool {
        losses::knows_finalizer(name)
    }

    /// A rollback deletes an object that controllers build on only if it sees every claim, and a
    /// CRD only if it sees that there is none of its kind.
    fn undo_rights(&self, effect: &Effect) -> Vec<Right> {
        let ObjectRef { resource, namespace, .. } = &effect.target;
        let (None, Some(made), true) = (&effect.before, &effect.after, effect.is_lasting()) else {
            return Vec::new();
        };
        let mut listed =
            Vec::from_iter(resource.is_built_on().then(Resource::of::<PersistentVolumeClaim>));
        if *resource == Resource::definitions() {
            listed.extend(Resource::defined_by(made));
        }
        listed.iter().map(|kind| Right::on_all("list", kind, namespace.as_deref())).collect()
    }

    /// Finds the fields that a controller would set back.
    async fn check_changes(&self, view: &View, changes: &[Change]) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let mut autoscalers = HashMap::new();
        for effect in changes.iter().flat_map(|change| &change.effects) {
            let Some(before) = &effect.before else { continue };
            if [Purpose::NoUndo, Purpose::Detach, Purpose::Relabel, Purpose::Consequence]
                .contains(&effect.purpose)
            {
                continue;
            }
            for field in effect.fields() {
                let mut by = owners(before, &field.path)
                    .into_iter()
                    .find(|owner| is_controller(owner) && !GITOPS_MANAGERS.contains(owner))
                    .map(str::to_owned);
                if field.path == FieldPath::of(["spec", "replicas"]) {
                    by = autoscaler(view, &effect.target, &mut autoscalers).await?.or(by);
                }
                if by.is_none() && !field.path.is_under(&["metadata"]) {
                    by = before.controller();
                }
                let Some(controller) = by else { continue };
                let cause =
                    format!("{controller} keeps this field in shape, and would fight the change");
                let remedy = "change it through that controller, or leave the field to it: `cede` in a manifest, values in a chart";
                findings.push(Finding::new(
                    FIELD_RECONCILED,
                    effect.target.field(&field.path),
                    cause,
                    remedy,
                ));
            }
        }
        Ok(findings)
    }

    async fn check_plan(&self, plan: &PreviewedPlan<'_>) -> Result<Vec<(usize, Finding)>> {
        Ok([
            emptied_selectors(plan).await?,
            quotas::exceeded(plan).await?,
            addresses::taken(plan).await?,
            losses::unordered_scaling(plan),
        ]
        .concat())
    }
}

/// Says why a saved copy does not undo deleting an object of this kind, if it does not.
fn lost_by_deleting(resource: &Resource) -> Option<&'static str> {
    if *resource == Resource::namespaces() {
        Some("everything in it is deleted with it")
    } else if *resource == Resource::definitions() {
        Some("every object of its kind is deleted with it")
    } else if resource.is("", &["PersistentVolumeClaim", "PersistentVolume"]) {
        Some(losses::DATA_LOSS)
    } else if *resource == Resource::of::<Job>() {
        Some("a saved copy would run it again")
    } else {
        None
    }
}

fn one_way_edit(
    resource: &Resource,
    before: &Object,
    after: &Object,
) -> Result<Option<&'static str>> {
    Ok(if resource.is_config() && after["immutable"] == true && before["immutable"] != true {
        Some("`immutable` cannot be unset")
    } else if *resource == Resource::definitions()
        && stored_version(before)? != stored_version(after)?
    {
        Some("a version that has been the stored one cannot be removed")
    } else if *resource == Resource::of::<PersistentVolumeClaim>() && size(before)? != size(after)?
    {
        Some("a volume cannot shrink")
    } else {
        None
    })
}

fn stored_version(definition: &Object) -> Result<Option<String>> {
    let versions = definition.spec::<CustomResourceDefinitionSpec>()?.versions;
    Ok(versions.into_iter().find(|version| version.storage).map(|version| version.name))
}

fn size(claim: &Object) -> Result<Option<Quantity>> {
    let resources = claim.spec::<PersistentVolumeClaimSpec>()?.resources;
    Ok(resources.and_then(|resources| resources.requests?.remove("storage")))
}

/// Finds the target's autoscaler by listing, because one owns no field until it first scales.
async fn autoscaler(
    view: &View,
    target: &ObjectRef,
    known: &mut HashMap<Option<String>, Vec<Object>>,
) -> Result<Option<String>> {
    let resource = Resource::of::<HorizontalPodAutoscaler>();
    if !known.contains_key(&target.namespace) {
        // Without the right to list them, the field managers still reveal one that has scaled.
        let listed = view.list(&Query::new(&resource, target.namespace.as_deref())).await;
        known.insert(target.namespace.clone(), listed.unwrap_or_default());
    }
    for autoscaler in &known[&target.namespace] {
        let scaled = autoscaler.spec::<HorizontalPodAutoscalerSpec>()?.scale_target_ref;
        if scaled.kind == target.resource.kind && scaled.name == target.name {
            return Ok(Some(resource.reference(autoscaler).to_string()));
        }
    }
    Ok(None)
}

/// Says that a rollback may have to leave a new object, if it can come to hold data or an address.
fn kept_once_used(resource: &Resource, made: &Object) -> Option<Reversibility> {
    let spec = &made["spec"];
    let holds = if *resource == Resource::of::<PersistentVolumeClaim>()
        || (resource.is("apps", &["StatefulSet"])
            && spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete")
    {
        "a volume"
    } else if resource.is("", &["Service"]) && spec["type"] == "LoadBalancer" {
        "a load balancer"
    } else {
        return None;
    };
    Some(Reversibility::Compensable(format!(
        "once it has {holds}, rollback deletes it only with consent"
    )))
}

fn cost_of_update(effect: &Effect) -> Option<Reversibility> {
    let (before, after) = effect.before.as_ref().zip(effect.after.as_ref())?;
    let grows = after["spec"]["replicas"].as_i64() > before["spec"]["replicas"].as_i64();
    let cost = if starts_aggregating(effect) {
        "Kubernetes replaces its rules with those that it aggregates"
    } else if grows && losses::deletes_claims_when_scaled(after) {
        "once the new pods have volumes, rollback scales down only with consent"
    } else {
        return None;
    };
    Some(Reversibility::Compensable(cost.to_owned()))
}

/// Whether a ClusterRole with rules of its own gets an `aggregationRule`.
pub fn starts_aggregating(effect: &Effect) -> bool {
    let aggregates =
        |role: &Option<Object>| role.as_ref().map(|it| it["aggregationRule"].is_object());
    effect.target.resource.is("rbac.authorization.k8s.io", &["ClusterRole"])
        && [aggregates(&effect.before), aggregates(&effect.after)] == [Some(false), Some(true)]
}
