//! An add-on's workloads: noted when it is released, and looked at before it is given back.

use super::addon::Addon;
use super::names::among;
use crate::clients::helm::Release;
use crate::clients::k8s::Query;
use crate::engine::View;
use crate::error::Result;
use crate::model::object::provenance::{ManagingTool, has_eks_marks, managing_tool};
use crate::model::object::selection::workload_kinds;
use crate::model::object::{Object, ObjectRef};

/// Returns the workloads that EKS alone keeps for an add-on. If none names it, those count that
/// name no other.
pub async fn of(view: &View, addon: &Addon, installed: &[String]) -> Result<Vec<ObjectRef>> {
    let mut kept = around(view, addon).await?;
    kept.retain(|(_, it)| has_eks_marks(it) && Release::claiming(it).is_none());
    let naming = |wanted| {
        let named = kept.iter().filter(|(_, it)| among(it, installed) == wanted);
        Vec::from_iter(named.map(|(target, _)| target.clone()))
    };
    let own = naming(Some(&addon.name));
    Ok(if own.is_empty() { naming(None) } else { own })
}

/// Says what has become of a released add-on's workloads, if EKS must not have them back.
pub async fn obstacle(view: &View, released: &Addon) -> Result<Option<String>> {
    let live = around(view, released).await?;
    Ok(released.status.workloads.iter().find_map(|target| {
        let Some((_, workload)) = live.iter().find(|(found, _)| found == target) else {
            return Some(format!("{target} has been deleted since, and EKS would start it again"));
        };
        let tool = managing_tool(workload).filter(|(tool, _)| *tool != ManagingTool::EksAddOn);
        let owner = tool.map(|(tool, _)| tool.name().to_owned());
        let owner = owner.or_else(|| Some(Release::claiming(workload)?.to_string()))?;
        Some(format!("{owner} keeps {target} now, and EKS would fight over it"))
    }))
}

async fn around(view: &View, addon: &Addon) -> Result<Vec<(ObjectRef, Object)>> {
    let mut all = Vec::new();
    for kind in workload_kinds() {
        let query = Query::new(&kind, addon.spec.namespace.as_deref()).metadata_only();
        all.extend(view.list(&query).await?.into_iter().map(|it| (kind.reference(&it), it)));
    }
    Ok(all)
}
