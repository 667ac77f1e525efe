//! What Argo CD and Flux mean for changes, whichever step makes them.

use std::collections::HashMap;

use async_trait::async_trait;

use super::codes::{GITOPS_FILE_EXISTS, GITOPS_REVERTED};
use super::losses;
use super::undo::creates_app;
use crate::clients::k8s::Right;
use crate::engine::{Action, Change, Effect, PreviewedPlan, Rules, View};
use crate::engine::{Scene, Verb};
use crate::error::Result;
use crate::features::addons::keeper::Keeper;
use crate::model::finding::{Finding, Subject};
use crate::model::object::diff::FieldChange;
use crate::model::object::ownership::{is_ours, owners};
use crate::model::object::provenance::{EKS_MANAGER, GITOPS_MANAGERS};
use crate::model::object::provenance::{ManagingTool, managing_tool};
use crate::model::object::{Object, ObjectRef};

pub struct GitOpsRules;

#[async_trait(?Send)]
impl Rules for GitOpsRules {
    async fn loss(&self, _: &Scene<'_>, effect: &Effect) -> Result<Option<String>> {
        Ok(losses::loss(effect).map(str::to_owned))
    }

    fn knows_finalizer(&self, target: &ObjectRef, name: &str) -> bool {
        losses::knows_finalizer(target, name)
    }

    /// Adds `patch`, because undo stops the controller with a patch before it deletes the object.
    fn undo_rights(&self, effect: &Effect) -> Vec<Right> {
        Vec::from_iter(creates_app(effect).then(|| Right::on("patch", &effect.target)))
    }

    async fn check_changes(&self, view: &View, changes: &[Change]) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for effect in changes.iter().filter_map(|change| change.effects.first()) {
            findings.extend(kept_in_git(view, effect).await);
        }
        Ok(findings)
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

async fn kept_in_git(view: &View, effect: &Effect) -> Option<Finding> {
    // Adoptions and handovers report this with their own blockers.
    let is_judged = effect.release.is_some() || effect.delegated_to().is_some();
    if is_judged || effect.has_no_undo() || effect.only_moves_ownership() {
        return None;
    }
    let before = effect.before.as_ref()?;
    let (tool, evidence) = managing_tool(before)?;
    let is_reverted = effect.verb() == Verb::Delete
        || effect.fields().iter().any(|field| is_kept_by(tool, before, field));
    let manages = format!("{} manages it, going by {evidence}", tool.name());
    let remedy = match tool {
        ManagingTool::EksAddOn if !is_reverted => return None,
        ManagingTool::EksAddOn => {
            let release = Keeper::of(view, &[before]).await.remedy()?;
            format!("change the add-on's configuration values instead, or {release}")
        }
        ManagingTool::ArgoCd | ManagingTool::Flux => "make the same change in Git".to_owned(),
    };
    let finding = |outcome| {
        Finding::new(GITOPS_REVERTED, &effect.target, format!("{manages}, and {outcome}"), remedy)
    };
    Some(if is_reverted {
        finding("will revert this")
    } else {
        finding("this is lost if it makes the object again").into_warning()
    })
}

/// Whether the tool sets this field. A sync that changes nothing leaves no owner, so any field
/// that exists may be in Git, unless a plan alone has set it.
fn is_kept_by(tool: ManagingTool, object: &Object, field: &FieldChange) -> bool {
    let managers: &[_] =
        if tool == ManagingTool::EksAddOn { &[EKS_MANAGER] } else { &GITOPS_MANAGERS };
    let owners = owners(object, &field.path);
    let may_be_in_git = tool != ManagingTool::EksAddOn
        && field.before.is_some()
        && (owners.is_empty() || !owners.iter().all(|owner| is_ours(owner)));
    may_be_in_git || owners.iter().any(|owner| managers.contains(owner))
}
