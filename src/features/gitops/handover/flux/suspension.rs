//! A Kustomization that Git delivers arrives suspended. Otherwise it would act on a prediction that
//! may be days old, and delete whatever kubectl has set since.

use serde_json::json;

use super::Flux;
use super::prepare::Prepared;
use crate::engine::{Action, Change, Context, Decision, Purpose};
use crate::features::gitops::codes::FLUX_COMMIT_RESUMED;
use crate::features::gitops::handover::folder::unpredictable;
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Object, ObjectRef};

/// The line in the file for Git.
const SUSPENDED: &str = "  suspend: true";

/// The fields with which a Kustomization changes what its folder holds.
const EDITS: [&str; 8] = [
    "commonMetadata",
    "components",
    "images",
    "namePrefix",
    "nameSuffix",
    "patches",
    "postBuild",
    "targetNamespace",
];

impl Flux {
    pub(super) fn starts_suspended(&self) -> bool {
        !self.handover.create && self.handover.release().is_none()
    }

    /// Lets the Kustomization sync, once its source has the commit that was judged.
    pub(super) async fn resume(
        &self,
        cx: &Context<'_>,
        (live, source): (&Object, Option<(ObjectRef, Object)>),
        Prepared { folder, .. }: &Prepared,
        decision: &mut Decision,
    ) -> Checked<()> {
        let handover = &self.handover;
        let app = &handover.app;
        let edit = EDITS.iter().find(|field| !live["spec"][field].is_null());
        decision
            .findings
            .extend(edit.map(|field| unpredictable(app, &format!("it has `{field}`"))));
        let Some(((target, source), folder)) =
            source.zip(folder.as_ref().filter(|it| it.is_committed))
        else {
            decision.pause = handover.awaiting_git(folder.as_ref());
            return Ok(());
        };
        self.await_commit(cx, (&target, &source), &folder.checkout.commit, decision);
        if !decision.has_work() {
            let patch = json!({"spec": {"suspend": null}});
            let change = cx.view.propose_merge(app, live, patch, cx.manager()).await?;
            decision.changes.extend(change.map(|change| Change {
                reason: Some("what Git has delivered is checked, so it may sync".into()),
                ..change.with_purpose(Purpose::NoUndo)
            }));
        }
        Ok(())
    }

    /// Takes the suspension out of the file for Git, and leaves the rest as the user has it.
    pub(super) fn unsuspend_file(&self, cx: &Context<'_>, decision: &mut Decision) -> Checked<()> {
        let handover = &self.handover;
        let Some(path) = handover.write_to.as_ref().filter(|_| self.starts_suspended()) else {
            return Ok(());
        };
        let cause = "the first sync is verified, but Git would suspend it again";
        let mut remedy = "take `suspend: true` out of it in Git, if it has that";
        if let Some(text) = cx.view.export(path)?.filter(|text| handover.has_written(text)) {
            let lines = text.split_inclusive('\n').filter(|line| line.trim_end() != SUSPENDED);
            let resumed = String::from_iter(lines);
            if resumed == text {
                return Ok(());
            }
            decision.changes.push(Change::new(Action::Export(path.clone(), resumed), Vec::new()));
            remedy = "commit its file again, which no longer has `suspend: true`";
        }
        decision.findings.push(Finding::new(FLUX_COMMIT_RESUMED, &handover.app, cause, remedy));
        Ok(())
    }
}
