//! The writes that delete a volume's data.

use std::ops::Range;

use k8s_openapi::api::apps::v1::StatefulSetSpec;
use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimStatus, PersistentVolumeSpec,
    PersistentVolumeStatus,
};

use crate::engine::{Effect, Scene};
use crate::error::Result;
use crate::model::object::{Object, Resource};

pub const DATA_LOSS: &str = "its data may be deleted, and a saved copy would not bind again";

/// Returns the claims that a StatefulSet's retention policy deletes along with its pods.
pub async fn claims_deleted(
    scene: &Scene<'_>,
    before: &Object,
    after: Option<&Object>,
) -> Result<Vec<Effect>> {
    let had = ordinals(&before.spec()?);
    let spec: StatefulSetSpec = after.unwrap_or(before).spec()?;
    let policy = spec.persistent_volume_claim_retention_policy.clone().unwrap_or_default();
    let (policy, kept) = match after {
        Some(_) => (policy.when_scaled, ordinals(&spec)),
        None => (policy.when_deleted, 0..0),
    };
    let is_dropped = |ordinal: i64| had.contains(&ordinal) && !kept.contains(&ordinal);
    let drops_any = is_dropped(had.start) || is_dropped(had.end - 1);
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
