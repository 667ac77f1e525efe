//! The writes that delete a volume's data.

use std::ops::Range;

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec};
use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimStatus, PersistentVolumeSpec,
    PersistentVolumeStatus,
};
use serde_json::Value;

use crate::engine::codes::PLAN_WRITE_CONFLICT;
use crate::engine::{Effect, PreviewedPlan, Scene};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Object, Resource, text};
use crate::support::text::some_of;

pub const DATA_LOSS: &str = "its data may be deleted, and a saved copy would not bind again";

/// Returns the claims that a StatefulSet's retention policy deletes along with its pods.
pub async fn claims_deleted(
    scene: &Scene<'_>,
    before: &Object,
    after: Option<&Object>,
) -> Result<Vec<Effect>> {
    let mut had = Vec::from_iter([ordinals(&before.spec()?)]);
    let spec: StatefulSetSpec = after.unwrap_or(before).spec()?;
    let policy = spec.persistent_volume_claim_retention_policy.clone().unwrap_or_default();
    let (policy, kept) = match after {
        Some(_) => (policy.when_scaled, ordinals(&spec)),
        None => (policy.when_deleted, 0..0),
    };
    if after.is_some_and(deletes_claims_when_scaled) && !deletes_claims_when_scaled(before) {
        // The new policy also covers the pods that an earlier scaling down has not yet removed.
        let pods = scene.list(&Resource::pods(), before.namespace()).await?;
        let prefix = format!("{}-", before.name());
        had.extend(
            pods.iter()
                .filter_map(|pod| pod.name().strip_prefix(&prefix)?.parse().ok())
                .map(|it: i64| it..it + 1),
        );
    }
    let is_dropped =
        |ordinal: i64| had.iter().any(|it| it.contains(&ordinal)) && !kept.contains(&ordinal);
    let drops_any = had.iter().any(|it| is_dropped(it.start) || is_dropped(it.end - 1));
    let templates = spec.volume_claim_templates.into_iter().flatten();
    let prefixes: Vec<_> = templates
        .filter_map(|template| Some(format!("{}-{}-", template.metadata.name?, before.name())))
        .collect();
    if policy.as_deref() != Some("Delete") || !drops_any || prefixes.is_empty() {
        return Ok(Vec::new());
    }
    let is_doomed = |claim: &&Object| {
        let ordinal = |prefix| claim.name().strip_prefix(prefix)?.parse().ok();
        prefixes.iter().filter_map(ordinal).any(is_dropped)
    };
    let resource = Resource::of::<PersistentVolumeClaim>();
    let deletion =
        |claim: &Object| Effect::new(&resource.reference(claim), Some(claim.clone()), None, "");
    let claims = scene.list(&resource, before.namespace()).await?;
    Ok(claims.iter().filter(is_doomed).map(deletion).collect())
}

pub fn deletes_claims_when_scaled(set: &Object) -> bool {
    set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
}

/// Names the claims that a new or changed autoscaler may delete, by scaling a StatefulSet down.
pub async fn scaled_away(scene: &Scene<'_>, effect: &Effect) -> Result<Option<String>> {
    let resource = &effect.target.resource;
    let (least, most, default) = if resource.is("autoscaling", &["HorizontalPodAutoscaler"]) {
        ("minReplicas", "maxReplicas", 1)
    } else if resource.is("keda.sh", &["ScaledObject"]) {
        ("minReplicaCount", "maxReplicaCount", 0)
    } else {
        return Ok(None);
    };
    let Some(spec) = effect
        .after
        .as_ref()
        .map(|it| &it["spec"])
        .filter(|it| it["scaleTargetRef"]["kind"] == "StatefulSet")
    else {
        return Ok(None);
    };
    let bounds = |spec: &Value| {
        [spec[least].as_i64().unwrap_or(default), spec[most].as_i64().unwrap_or(i64::MAX)]
    };
    let old = effect
        .before
        .as_ref()
        .map(|it| &it["spec"])
        .filter(|old| old["scaleTargetRef"] == spec["scaleTargetRef"]);
    let ([least, most], [old_least, old_most]) = (bounds(spec), old.map_or([i64::MAX; 2], bounds));
    if least >= old_least && most >= old_most {
        return Ok(None);
    }
    let target = Resource::of::<StatefulSet>()
        .named(effect.target.namespace.as_deref(), text(&spec["scaleTargetRef"]["name"]));
    let Some(set) = scene.view.get(&target).await? else { return Ok(None) };
    let floor = if least < old_least { least } else { most };
    let scaled = set.with(&FieldPath::of(["spec", "replicas"]), Some(floor.into()));
    let claims = claims_deleted(scene, &set, Some(&scaled)).await?;
    let names = some_of(claims.iter().map(|claim| &claim.target), 8);
    Ok((!claims.is_empty())
        .then(|| format!("it may scale {target} down to {floor}, which deletes {names}")))
}

/// Finds a step that scales a StatefulSet, while another makes that delete claims in no set order.
pub fn unordered_scaling(plan: &PreviewedPlan<'_>) -> Vec<(usize, Finding)> {
    let writing = |field: &'static str| {
        plan.effects().filter(move |(_, effect)| {
            effect.target.resource == Resource::of::<StatefulSet>()
                && effect.paths().iter().any(|path| path.is_under(&["spec", field]))
        })
    };
    let finding = |(step, policy): (usize, &Effect)| {
        let is_unordered =
            |other| other != step && !plan.precedes(other, step) && !plan.precedes(step, other);
        let (other, _) = writing("replicas")
            .find(|(other, it)| it.target == policy.target && is_unordered(*other))?;
        let cause = format!(
            "`{}` scales it and `{}` sets what becomes of its claims, and either could go first",
            plan.id(other),
            plan.id(step)
        );
        Some((
            step,
            Finding::new(PLAN_WRITE_CONFLICT, &policy.target, cause, "order the two with `needs`"),
        ))
    };
    writing("persistentVolumeClaimRetentionPolicy").filter_map(finding).collect()
}

fn ordinals(spec: &StatefulSetSpec) -> Range<i64> {
    let start = i64::from(spec.ordinals.as_ref().and_then(|it| it.start).unwrap_or(0));
    start..start + i64::from(spec.replicas.unwrap_or(1))
}

pub fn loss(effect: &Effect, before: &Object) -> Result<Option<String>> {
    let resource = &effect.target.resource;
    let Some(after) = &effect.after else {
        // A pod's ephemeral volume is meant to end with it.
        let is_scratch = before.controller().is_some_and(|owner| owner.starts_with("pod/"));
        return Ok((!is_scratch && is_bound(resource, before)?).then(|| DATA_LOSS.to_owned()));
    };
    if *resource != Resource::of::<PersistentVolume>() {
        return Ok(None);
    }
    let deletes = |volume: &Object| -> Result<bool> {
        let policy = volume.spec::<PersistentVolumeSpec>()?.persistent_volume_reclaim_policy;
        Ok(matches!(policy.as_deref(), Some("Delete" | "Recycle")))
    };
    let is_released =
        before.status::<PersistentVolumeStatus>()?.phase.as_deref() == Some("Released");
    let cause = "it is released, so this reclaim policy deletes its data at once";
    Ok((is_released && !deletes(before)? && deletes(after)?).then(|| cause.to_owned()))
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
