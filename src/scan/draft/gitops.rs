//! The plan that hands a hand-installed component with no known chart to Argo CD or Flux.

use std::collections::HashSet;

use serde_json::json;

use super::{Draft, Var, unique};
use crate::clients::k8s::Query;
use crate::engine::View;
use crate::features::gitops::kinds;
use crate::model::object::Object;
use crate::scan::Component;

const STEPS: &str = include_str!("../../../templates/draft-gitops.yaml.tera");

/// The GitOps tools that this cluster has, as far as the user may see.
pub(super) struct Controllers {
    argocd_namespaces: Vec<String>,
    has_flux: bool,
}

impl Controllers {
    pub async fn find(view: &View) -> Self {
        let projects = view.list(&Query::new(&kinds::projects(), None).metadata_only()).await;
        let namespaces = projects.iter().flatten().filter_map(Object::namespace);
        Self {
            argocd_namespaces: namespaces.map(str::to_owned).collect(),
            has_flux: view.serves(&kinds::kustomizations()).await.unwrap_or_default(),
        }
    }

    /// With neither tool here, the draft is for a hub. It fails if no label picks the component.
    pub fn draft(&self, component: &Component) -> Result<Draft, String> {
        let Component { name, namespace, members, .. } = component;
        let is_shared =
            |label: &&(String, String)| members.iter().all(|it| it.labels.contains(label));
        let shared = members.iter().take(1).flat_map(|first| &first.labels).filter(is_shared);
        let (key, value) = shared.min_by_key(|(_, value)| value != name).ok_or(
            "no chart is known for its image, and no label picks its workloads; name a chart with `--known FILE`",
        )?;
        let homes = &self.argocd_namespaces;
        let argocd = homes.iter().min_by_key(|it| (*it != namespace, *it != "argocd"));
        let is_hub = argocd.is_none() && !self.has_flux;
        let plain = unique(&name.to_lowercase(), &mut HashSet::new());
        let facts = json!({
            "component": plain,
            "namespace": namespace,
            "selector": format!("{key}={value}"),
            "argocdNamespace": argocd.map_or("", String::as_str),
            "flux": argocd.is_none() && self.has_flux,
            "hub": is_hub,
            "application": format!("applications/{plain}.yaml"),
        });
        let purpose =
            format!("Move the hand-installed {name} in {namespace} to Git, as plain manifests");
        let mut draft = Draft::new(format!("gitops-{name}"), purpose, (STEPS, facts));
        let mut var =
            |name, about: &str, default| draft.vars.push(Var::new(name, about.into(), default));
        var("gitUrl", "the Git repository that the controller is to read", None);
        var("gitPath", "the folder in it", Some(format!("apps/{plain}")));
        var("checkout", "your copy of the repository, relative to this file", Some(".".into()));
        if is_hub {
            var("hubContext", "the kubeconfig context of the cluster that Argo CD runs in", None);
            var("clusterName", "the name that Argo CD has for this cluster", None);
        }
        Ok(draft)
    }
}
