//! What Kubernetes itself destroys after a write to one of its own kinds.

mod accounts;
mod schemas;
mod services;
mod volumes;
mod workloads;

use crate::engine::{Effect, Scene};
use crate::error::Result;

pub use accounts::renew_token;
pub use services::prepare_service;
pub use volumes::{DATA_LOSS, deletes_claims_when_scaled, unordered_scaling};

/// These only hold an object back while it is in use, or remove what would be made again.
const HARMLESS_FINALIZERS: [&str; 13] = [
    "acme.cert-manager.io/finalizer",
    "batch.kubernetes.io/job-tracking",
    "customresourcecleanup.apiextensions.k8s.io",
    "finalizer.acme.cert-manager.io",
    "finalizer.keda.sh",
    "foregroundDeletion",
    "karpenter.k8s.aws/termination",
    "kubernetes.io/pv-protection",
    "kubernetes.io/pvc-protection",
    "kubernetes.io/vac-protection",
    "networking.k8s.io/service-cidr-finalizer",
    "orphan",
    "secretstore.externalsecrets.io/finalizer",
];

pub fn knows_finalizer(name: &str) -> bool {
    HARMLESS_FINALIZERS.contains(&name) || services::FINALIZERS.contains(&name)
}

pub async fn consequences(scene: &Scene<'_>, effect: &Effect) -> Result<Vec<Effect>> {
    let (resource, Some(before)) = (&effect.target.resource, &effect.before) else {
        return Ok(Vec::new());
    };
    match (resource.group.as_str(), resource.kind.as_str(), &effect.after) {
        ("apps", "StatefulSet", after) => {
            volumes::claims_deleted(scene, before, after.as_ref()).await
        }
        ("", "Service", None) => services::endpoints_deleted(scene, before).await,
        ("", "ServiceAccount", None) => accounts::tokens_deleted(scene, before).await,
        ("apiextensions.k8s.io", "CustomResourceDefinition", Some(after)) => {
            schemas::objects_pruned(scene, before, after).await
        }
        _ => Ok(Vec::new()),
    }
}

pub async fn loss(scene: &Scene<'_>, effect: &Effect) -> Result<Option<String>> {
    let Some(before) = &effect.before else { return volumes::scaled_away(scene, effect).await };
    if let Some(after) = &effect.after
        && !effect.is_consequence()
        && after.owner_references() != before.owner_references()
        && scene.view.is_orphaned(&effect.target, after.owner_references()).await?
    {
        return Ok(Some("its new owners do not exist, so Kubernetes deletes it".to_owned()));
    }
    let causes = [
        volumes::loss(effect, before)?,
        volumes::scaled_away(scene, effect).await?,
        schemas::loss(effect),
        services::loss(scene, effect, before).await?,
        accounts::loss(effect, before),
        workloads::loss(scene, effect, before).await?,
    ];
    Ok(causes.into_iter().flatten().next())
}
