//! What Argo CD and Flux mean for changes, whichever step makes them.

use std::collections::HashMap;

use async_trait::async_trait;

use super::codes::{GITOPS_FILE_EXISTS, GITOPS_REVERTED};
use super::undo::creates_app;
use crate::clients::k8s::Right;
use crate::engine::{Action, Change, Effect, PreviewedPlan, Rules, View};
use crate::error::Result;
use crate::model::finding::{Finding, Subject};
use crate::model::object::provenance::{ManagingTool, managing_tool};

pub struct GitOpsRules;

#[async_trait(?Send)]
impl Rules for GitOpsRules {
    /// Adds `patch`, because undo stops the controller with a patch before it deletes the object.
    fn undo_rights(&self, effect: &Effect) -> Vec<Right> {
        Vec::from_iter(creates_app(effect).then(|| Right::on("patch", &effect.target)))
    }

    async fn check_changes(&self, _: &View, changes: &[Change]) -> Result<Vec<Finding>> {
        Ok(changes.iter().filter_map(|change| kept_in_git(change.effects.first()?)).collect())
    }

    /// Reports two steps that export to one file. In any order, one would overwrite the other.
    async fn check_plan(&self, plan: &PreviewedPlan<'_>) -> Result<Vec<(usize, Finding)>> {
        let mut writers = HashMap::new();
        let mut findings = Vec::new();
        for (step, change) in plan.changes() {
            let Action::Export(path, _) = &change.action else { continue };
            let first = *writers.entry(path).or_insert(step);
            if first != step {
                let cause = format!("the step `{}` writes it too", plan.id(first));
                let remedy = "give each step a file of its own";
                findings.push((
                    step,
                    Finding::new(GITOPS_FILE_EXISTS, Subject::name(path.display()), cause, remedy),
                ));
            }
        }
        Ok(findings)
    }
}

fn kept_in_git(effect: &Effect) -> Option<Finding> {
    // Adoptions and handovers report this with their own blockers.
    let is_judged = effect.release.is_some() || effect.delegated_to().is_some();
    if is_judged || effect.has_no_undo() || effect.only_moves_ownership() {
        return None;
    }
    let (tool, evidence) = managing_tool(effect.before.as_ref()?)
        .filter(|(tool, _)| *tool != ManagingTool::EksAddOn)?;
    let cause = format!("{} manages it, going by {evidence}, and will revert this", tool.name());
    Some(Finding::new(GITOPS_REVERTED, &effect.target, cause, "make the same change in Git"))
}
