//! Finds which tool other than Helm manages an object, from the marks that each one leaves.

use super::Object;
use super::ownership::Ownership;

pub const ARGO_MANAGER: &str = "argocd-controller";
pub const EKS_MANAGER: &str = "eks";
pub const FLUX_MANAGER: &str = "helm-controller";
pub const KUSTOMIZE_MANAGER: &str = "kustomize-controller";
pub const GITOPS_MANAGERS: [&str; 3] = [ARGO_MANAGER, FLUX_MANAGER, KUSTOMIZE_MANAGER];

pub const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
pub const ARGO_INSTANCE: &str = "argocd.argoproj.io/instance";
pub const ARGO_SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";
pub const FLUX_NAME: &str = "helm.toolkit.fluxcd.io/name";
pub const KUSTOMIZATION_NAME: &str = "kustomize.toolkit.fluxcd.io/name";
pub const KUSTOMIZATION_NAMESPACE: &str = "kustomize.toolkit.fluxcd.io/namespace";
pub const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";
pub const FLUX_NAMESPACE: &str = "helm.toolkit.fluxcd.io/namespace";
/// EKS puts this on each node of a managed node group.
pub const NODEGROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";
/// The label and the tag in which eksctl keeps the name of a node group.
pub const EKSCTL_NODEGROUP: &str = "alpha.eksctl.io/nodegroup-name";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ManagingTool {
    EksAddOn,
    ArgoCd,
    Flux,
}

impl ManagingTool {
    pub fn name(self) -> &'static str {
        match self {
            Self::EksAddOn => "an EKS add-on",
            Self::ArgoCd => "Argo CD",
            Self::Flux => "Flux",
        }
    }
}

/// Returns the tool that manages an object, and the evidence for it.
pub fn managing_tool(object: &Object) -> Option<(ManagingTool, String)> {
    let ownership = Ownership::of(object);
    let manager = |name: &str| {
        ownership.managers().any(|m| m == name).then(|| format!("the field manager {name}"))
    };
    let label = |key: &str| object.label(key).map(|value| format!("the label {key}={value}"));
    let annotation = |key: &str| object.annotation(key).map(|_| format!("the annotation {key}"));
    let managed_by = "app.kubernetes.io/managed-by";
    let evidence = [
        (ManagingTool::ArgoCd, annotation(TRACKING_ID)),
        (ManagingTool::ArgoCd, label(ARGO_INSTANCE)),
        (ManagingTool::ArgoCd, manager(ARGO_MANAGER)),
        (ManagingTool::Flux, label(KUSTOMIZATION_NAME)),
        (ManagingTool::Flux, label(FLUX_NAME)),
        (ManagingTool::EksAddOn, manager(EKS_MANAGER)),
        (
            ManagingTool::EksAddOn,
            label(managed_by).filter(|_| object.label(managed_by) == Some("EKS")),
        ),
    ];
    evidence.into_iter().find_map(|(managing_tool, evidence)| Some((managing_tool, evidence?)))
}

/// Whether EKS has installed an object. That does not show whether an add-on still keeps it.
pub fn has_eks_marks(object: &Object) -> bool {
    managing_tool(object).is_some_and(|(tool, _)| tool == ManagingTool::EksAddOn)
}
