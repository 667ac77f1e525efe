//! `verifyBackup`: checks that the objects in a backup are all still there, unchanged.

use std::collections::HashMap;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::codes::{BACKUP_CHANGED, BACKUP_MISSING, BACKUP_REPLACED};
use crate::clients::helm::recipe::stamps;
use crate::clients::k8s::Query;
use crate::engine::backup_file::{self, Save, SavedItem};
use crate::engine::{Compile, CompileContext, Context, Decision, Step, StepReference};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::secret::LAST_APPLIED;
use crate::model::object::{Object, ObjectRef};
use crate::support::text::{count, some_of};

/// Checks that every object in a backup is still there, with the same UID and content.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The id of a `backup` step that this one needs, directly or not.
    backup: String,
}

impl Compile for Spec {
    fn compile(self, _: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let mut decision = Decision::default();
        if cx.view.is_read_only() {
            return Ok(Decision::done("a read-only preview does not open backups"));
        }
        let mut checked = 0;
        for (Save { subject, file, .. }, objects) in cx.saved_by(&self.backup) {
            let SavedItem::Objects(query) = subject else { continue };
            let mut saved = Vec::new();
            backup_file::read(&cx.shared.backups.join(file), cx.shared.vault, |object| {
                saved.push(object)
            })?;
            decision.findings.extend(compare(cx, &query, saved).await?);
            checked += objects;
        }
        decision.summary = format!("{} checked against the backup", count(checked, "object"));

        // If the backup is not taken yet, only the plan's own changes can be checked against it.
        let foreseen_backup =
            cx.shared.foreseen_backups.borrow().get(self.backup.as_str()).cloned();
        if let Some((then, saves)) = foreseen_backup {
            for Save { subject, .. } in saves {
                let SavedItem::Objects(query) = subject else { continue };
                for target in cx.view.layered(&query) {
                    if let Some(saved) =
                        then.get(&target).await?.filter(|saved| query.selects(saved))
                    {
                        decision.findings.extend(compare_object(
                            cx,
                            &target,
                            &saved,
                            cx.view.get(&target).await?.as_ref(),
                        ));
                    }
                }
            }
            decision.summary =
                format!("will compare the cluster with what `{}` saves", self.backup);
        }
        Ok(decision)
    }

    fn reads_step(&self) -> Option<StepReference<'_>> {
        Some(StepReference { kind: "backup", id: &self.backup })
    }

    fn is_per_run(&self) -> bool {
        true
    }
}

async fn compare(cx: &Context<'_>, query: &Query, saved: Vec<Object>) -> Result<Vec<Finding>> {
    let view = cx.view;
    let resource = &query.resource;
    let kind_is_gone = view.served(|served| served.resource == *resource).await?.is_empty();
    let live = if kind_is_gone { Vec::new() } else { view.list(query).await? };
    let mut live: HashMap<_, _> =
        live.into_iter().map(|object| (resource.reference(&object), object)).collect();
    let mut findings = Vec::new();
    for saved in saved {
        let target = resource.reference(&saved);
        let current = match live.remove(&target) {
            // It may only have lost the labels that selected it.
            None if query.selector.is_some() => view.get(&target).await?,
            listed => listed,
        };
        findings.extend(compare_object(cx, &target, &saved, current.as_ref()));
    }
    Ok(findings)
}

fn compare_object(
    cx: &Context<'_>,
    target: &ObjectRef,
    saved: &Object,
    current: Option<&Object>,
) -> Option<Finding> {
    let remedy = "accept it if the plan is meant to do this; `migrate restore` puts back what is already lost";
    let finding = |code, cause: String| Some(Finding::new(code, target, cause, remedy));
    let is_gone = current.is_none_or(|current| current.uid() != saved.uid());
    if is_gone && cx.deletions([target]).values().any(|deletion| deletion.release.is_some()) {
        // An adoption was told to replace or delete it, and has already reported the loss.
        return None;
    }
    match current {
        None => finding(BACKUP_MISSING, "it is in the backup, but not in the cluster".into()),
        Some(current) if current.uid() != saved.uid() => {
            finding(BACKUP_REPLACED, "it has been deleted and made again since the backup".into())
        }
        Some(current) if current.is_terminating() => {
            finding(BACKUP_MISSING, "it is being deleted".into())
        }
        Some(current) => {
            let mut changes = diff(&saved.content(), &current.content());
            changes.retain(|change| !is_harmless(change));
            if changes.is_empty() {
                return None;
            }
            let fields = some_of(changes.iter().map(|change| &change.path), 5);
            finding(BACKUP_CHANGED, format!("it differs from the backup in {fields}"))
        }
    }
}

/// Whether a change loses nothing. An adoption only adds labels and annotations, and a handover
/// only drops kubectl's copy of the manifest.
fn is_harmless(change: &FieldChange) -> bool {
    let tags =
        ["labels", "annotations"].iter().any(|tags| change.path.is_under(&["metadata", tags]));
    (tags && change.before.is_none())
        || stamps().contains(&change.path)
        || (tags && change.path.last_name() == LAST_APPLIED)
}
