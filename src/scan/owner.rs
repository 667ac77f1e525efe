//! Which tool made a workload, going by the marks that each one leaves.

use serde::Serialize;

use crate::clients::helm::Release;
use crate::model::object::Object;
use crate::model::object::ownership::{Ownership, is_controller};
use crate::model::object::provenance::{
    ARGO_INSTANCE, FLUX_NAME, KUSTOMIZATION_NAME, ManagingTool, TRACKING_ID, managing_tool,
};
use crate::support::text::some_of;

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tool {
    HandInstalled,
    Helm,
    Argocd,
    Flux,
    EksAddOn,
    Terraform,
    Operator,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::HandInstalled => "hand-installed",
            Self::Helm => "Helm",
            Self::Argocd => "Argo CD",
            Self::Flux => "Flux",
            Self::EksAddOn => "EKS add-on",
            Self::Terraform => "Terraform",
            Self::Operator => "operator-made",
        }
    }
}

pub struct Owner {
    pub tool: Tool,
    /// The release, Application or custom resource, if the tool has such a thing.
    pub unit: Option<String>,
    pub evidence: String,
    /// The release that it claims, if the tool is Helm.
    pub release: Option<Release>,
}

impl Owner {
    fn new(tool: Tool, unit: Option<&str>, evidence: String) -> Self {
        Self { tool, unit: unit.map(str::to_owned), evidence, release: None }
    }

    /// Tries the outermost tool first: operators copy marks, and Flux and Terraform drive Helm.
    pub fn of(workload: &Object) -> Self {
        let ownership = Ownership::of(workload);
        let mut managers: Vec<_> = ownership.managers().collect();
        managers.dedup();
        let release = Release::claiming(workload);
        let by_operator = || {
            let parent = workload.controller()?;
            let unit = parent.split_once('/').map(|(_, name)| name);
            Some(Self::new(Tool::Operator, unit, format!("its owner is {parent}")))
        };
        let by_terraform = || {
            let manager = managers.iter().find(|manager| is_terraform(manager))?;
            let unit = release.as_ref().map(|release| release.name.as_str());
            Some(Self::new(Tool::Terraform, unit, format!("the field manager {manager}")))
        };
        let by_helm = || {
            let claimed = release.as_ref()?;
            let evidence = format!("the annotations of {claimed}");
            Some(Self {
                release: release.clone(),
                ..Self::new(Tool::Helm, Some(&claimed.name), evidence)
            })
        };
        let by_label = || {
            let name = workload.label(MANAGED_BY)?;
            let tool = match name {
                _ if is_terraform(name) => Tool::Terraform,
                _ if is_controller(name) => Tool::Operator,
                _ => return None,
            };
            Some(Self::new(tool, None, format!("the label {MANAGED_BY}={name}")))
        };
        (by_operator().or_else(|| Self::by_managing_tool(workload)))
            .or_else(by_terraform)
            .or_else(by_helm)
            .or_else(by_label)
            .unwrap_or_else(|| Self::by_hand(workload, &managers))
    }

    fn by_managing_tool(workload: &Object) -> Option<Self> {
        let (managing_tool, evidence) = managing_tool(workload)?;
        let label = |keys: [&str; 2]| keys.into_iter().find_map(|key| workload.label(key));
        let (tool, unit) = match managing_tool {
            ManagingTool::EksAddOn => (Tool::EksAddOn, None),
            ManagingTool::Flux => (Tool::Flux, label([FLUX_NAME, KUSTOMIZATION_NAME])),
            ManagingTool::ArgoCd => {
                let tracked = workload.annotation(TRACKING_ID);
                let labelled = || label([ARGO_INSTANCE, "app.kubernetes.io/instance"]);
                (Tool::Argocd, tracked.and_then(|id| id.split(':').next()).or_else(labelled))
            }
        };
        Some(Self::new(tool, unit, evidence))
    }

    fn by_hand(workload: &Object, managers: &[&str]) -> Self {
        let people = some_of(managers.iter().filter(|manager| !is_controller(manager)), 2);
        let evidence = if workload.label(MANAGED_BY) == Some("Helm") {
            "it has Helm's label, but no release".to_owned()
        } else if let Some(name) = workload.label(MANAGED_BY).filter(|name| !name.is_empty()) {
            format!("it says that {name} manages it")
        } else if people.is_empty() {
            "no tool has left its mark".to_owned()
        } else {
            format!("written by {people}")
        };
        Self::new(Tool::HandInstalled, None, evidence)
    }
}

/// Whether this names Terraform. Its Kubernetes provider's typed resources write as `HashiCorp`.
fn is_terraform(name: &str) -> bool {
    name == "HashiCorp" || name.to_lowercase().starts_with("terraform")
}
