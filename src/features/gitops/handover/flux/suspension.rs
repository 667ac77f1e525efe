//! What reads a folder in Git, and is itself delivered by Git, arrives suspended. Otherwise it would
//! act on files that nobody has checked, and on a prediction that may be days old.

use serde_json::json;

use super::Flux;
use super::objects::FluxObject;
use super::prepare::Prepared;
use crate::engine::{Action, Change, Context, Decision, Purpose};
use crate::features::gitops::codes::FLUX_COMMIT_RESUMED;
use crate::features::gitops::handover::folder::unpredictable;
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Object, ObjectRef};

/// The line in the file for Git.
const SUSPENDED: &str = "  suspend: true";

/// The fields of a Kustomization or a HelmRelease that decide what it makes of the folder.
const DECISIVE: [&str; 14] = [
    "chart/spec/chart",
    "chart/spec/version",
    "commonMetadata",
    "components",
    "images",
    "namePrefix",
    "nameSuffix",
    "patches",
    "postBuild",
    "postRenderers",
    "targetNamespace",
    "upgrade/crds",
    "values",
    "valuesFrom",
];

impl Flux {
    pub(super) fn starts_suspended(&self) -> bool {
        !self.handover.create && self.handover.git.is_some()
    }

    /// Lets it sync, once what it reads from has the commit that was judged.
    pub(super) async fn resume(
        &self,
        cx: &Context<'_>,
        (live, source): (&Object, Option<(ObjectRef, Object)>),
        Prepared { objects, folder, values }: &Prepared,
        decision: &mut Decision,
    ) -> Checked<()> {
        let handover = &self.handover;
        let app = &handover.app;
        let planned = objects.iter().find(|it| it.target == *app);
        decision.findings.extend(planned.and_then(|planned| edited_field(live, planned)));
        let Some(((target, source), folder)) =
            source.zip(folder.as_ref().filter(|it| it.is_committed))
        else {
            decision.pause = handover.awaiting_git(folder.as_ref());
            return Ok(());
        };
        self.propose_secret(cx, values.as_ref(), decision).await?;
        self.await_commit(cx, (&target, &source), &folder.checkout.commit, decision);
        if !decision.has_work() {
            self.unsuspend(cx, live, decision).await?;
        }
        Ok(())
    }

    pub(super) async fn unsuspend(
        &self,
        cx: &Context<'_>,
        live: &Object,
        decision: &mut Decision,
    ) -> Checked<()> {
        let patch = json!({"spec": {"suspend": null}});
        let change = cx.view.propose_merge(&self.handover.app, live, patch, cx.manager()).await?;
        decision.changes.extend(change.map(|change| Change {
            reason: Some("what Git has delivered is checked, so it may sync".into()),
            ..change.with_purpose(Purpose::NoUndo)
        }));
        Ok(())
    }

    /// Takes the suspension out of the file for Git, and leaves the rest as the user has it.
    pub(super) fn unsuspend_file(&self, cx: &Context<'_>, decision: &mut Decision) -> Checked<()> {
        let handover = &self.handover;
        let Some(path) = handover.write_to.as_ref().filter(|_| self.starts_suspended()) else {
            return Ok(());
        };
        let cause = "after the first sync, Git would suspend it again";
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

/// Reports a field in which the delivered object differs from the one whose sync was predicted.
fn edited_field(live: &Object, FluxObject { target, body, .. }: &FluxObject) -> Option<Finding> {
    let field = DECISIVE.iter().find(|field| {
        let pointer = format!("/spec/{field}");
        live.pointer(&pointer) != body.pointer(&pointer)
    })?;
    let cause = format!("its `{}` differs from this handover's", field.replace('/', "."));
    Some(unpredictable(target, &cause))
}

pub(super) fn still_suspended(app: &ObjectRef) -> Finding {
    let cause = "it is suspended, so commits do not reach the cluster";
    let remedy = "unless that is meant, take `suspend: true` out of it in Git";
    Finding::new(FLUX_COMMIT_RESUMED, app, cause, remedy)
}
