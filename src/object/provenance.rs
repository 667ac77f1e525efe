//! Which tool other than Helm keeps an object, going by the marks that each one leaves.

use super::ownership::Ownership;
use super::{Object, gitops};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeper {
    EksAddOn,
    ArgoCd,
    Flux,
}

impl Keeper {
    pub fn name(self) -> &'static str {
        match self {
            Self::EksAddOn => "an EKS add-on",
            Self::ArgoCd => "Argo CD",
            Self::Flux => "Flux",
        }
    }
}

/// The keeper, and the evidence for it.
pub fn keeper(object: &Object) -> Option<(Keeper, String)> {
    let ownership = Ownership::of(object);
    let manager = |name: &str| {
        ownership.managers().any(|m| m == name).then(|| format!("the field manager {name}"))
    };
    let label = |key: &str| object.label(key).map(|value| format!("the label {key}={value}"));
    let annotation = |key: &str| object.annotation(key).map(|_| format!("the annotation {key}"));
    let managed_by = "app.kubernetes.io/managed-by";
    let evidence = [
        (Keeper::ArgoCd, annotation(gitops::TRACKING_ID)),
        (Keeper::ArgoCd, label(gitops::ARGO_INSTANCE)),
        (Keeper::ArgoCd, manager(gitops::ARGO_MANAGER)),
        (Keeper::Flux, label(gitops::KUSTOMIZATION_NAME)),
        (Keeper::Flux, label(gitops::FLUX_NAME)),
        (Keeper::EksAddOn, manager("eks")),
        (Keeper::EksAddOn, label(managed_by).filter(|_| object.label(managed_by) == Some("EKS"))),
    ];
    evidence.into_iter().find_map(|(keeper, evidence)| Some((keeper, evidence?)))
}
