//! Which components with EKS's marks an add-on still keeps. The marks outlast the add-on.

use super::components::Component;
use super::owner::Tool;
use crate::engine::View;
use crate::error::Result;
use crate::features::addons::keeper::Keeper;

/// Counts the components that no add-on keeps as hand-installed.
pub async fn mark_released(view: &View, components: &mut [Component]) {
    for component in components.iter_mut().filter(|it| it.owner == Tool::EksAddOn) {
        if addon_of(view, component).await == Ok(None) {
            component.owner = Tool::HandInstalled;
            component.evidence = "EKS made it, but no add-on keeps it".to_owned();
        }
    }
}

/// Returns the add-on that keeps a component, if any, or why that cannot be told.
pub async fn addon_of(view: &View, component: &Component) -> Result<Option<String>, String> {
    if component.owner != Tool::EksAddOn {
        return Ok(None);
    }
    if view.aws().is_none() {
        return Err("to take it from EKS, scan with `--eks NAME`".to_owned());
    }
    let workloads = view.get_all(component.members.iter().map(|member| &member.target)).await;
    let workloads: Vec<_> =
        workloads.into_iter().collect::<Result<_>>().map_err(|it| it.message)?;
    match Keeper::of(view, &Vec::from_iter(workloads.iter().flatten())).await {
        Keeper::Addon(name) => Ok(Some(name)),
        Keeper::Nothing => Ok(None),
        Keeper::Unknown(why) => Err(format!("its add-on is not known, as {why}")),
    }
}
