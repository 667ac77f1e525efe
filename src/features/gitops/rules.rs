//! What Argo CD and Flux mean for changes, whichever step makes them.

use std::collections::HashMap;

use async_trait::async_trait;

use super::codes::{GITOPS_FILE_EXISTS, GITOPS_REVERTED};
use super::undo::creates_agent;
use crate::clients::k8s::Right;
use crate::engine::{Action, Change, Effect, PreviewedPlan, Rules, View};
use crate::error::Result;
use crate::model::finding::{Finding, Subject};
use crate::model::object::provenance::{ManagingTool, managing_tool};

pub struct GitOpsRules;

#[async_trait(?Send)]
impl Rules for GitOpsRules {
    /// The controller is stopped with a patch before its object is deleted.
    fn undo_rights(&self, effect: &Effect) -> Vec<Right> {
        Vec::from_iter(creates_agent(effect).then(|| Right::on("patch", &effect.target)))
    }

    async fn check_changes(&self, _: &View, changes: &[Change]) -> Result<Vec<Finding>> {
        Ok(changes.iter().filter_map(|change| kept_in_git(change.effects.first()?)).collect())
    }

    /// Whatever the order of two steps, the second one's file would take the place of the first one's.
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
    // An adoption and a handover have blockers of their own for this.
    let is_judged = effect.release.is_some() || effect.delegated_to().is_some();
    if is_judged || effect.has_no_undo() || effect.only_moves_ownership() {
        return None;
    }
    let (tool, evidence) = managing_tool(effect.before.as_ref()?)
        .filter(|(tool, _)| *tool != ManagingTool::EksAddOn)?;
    let cause = format!("{} manages it, going by {evidence}, and will revert this", tool.name());
    Some(Finding::new(GITOPS_REVERTED, &effect.target, cause, "make the same change in Git"))
}
