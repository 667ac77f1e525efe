//! `argocdHandover`. The release record is deleted last, so while it exists there is more to do:
//!
//! 1. Check, clear the way, and journal the prediction.
//! 2. Create the Application without automation, or wait for Git to.
//! 3. Ask for a sync, and verify it.
//! 4. Turn automation on.
//! 5. Retire the record, so that a stray `helm uninstall` finds nothing.

mod checks;
mod project;
mod spec;
mod sync;
mod tracking;

use async_trait::async_trait;
use serde_json::json;

use super::Handover;
use super::delivery::{propose_creation, require_match};
use super::deployed::DeployedRelease;
use super::exposure::exposed;
use super::first_sync::FirstSync;
use crate::engine::{Change, Context, Decision, Hold, Key, Step, place};
use crate::features::gitops::codes::{ARGOCD_COMMIT_AUTOMATION, ARGOCD_DESTRUCTIVE};
use crate::model::finding::{Checked, Finding};
use crate::model::object::document::Document;
use crate::model::object::{Object, ObjectRef};
use sync::SyncState;
use tracking::Tracking;

pub use spec::Spec;

/// An Application that differs in any of these would not do what was predicted.
const PREDICTED_FIELDS: [&str; 5] =
    ["project", "source", "destination", "ignoreDifferences", "syncPolicy.syncOptions"];

struct ArgoCd {
    handover: Handover,
    project: ObjectRef,
    allow_repo: bool,
    sync_wave: Option<i32>,
    self_heal: bool,
    ignored: Vec<spec::Ignored>,
}

#[async_trait(?Send)]
impl Step for ArgoCd {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let handover @ Handover { app, release, .. } = &self.handover;
        cx.view.require(&app.resource).await?;
        let mut decision = Decision::done(format!("{app} manages what was {release}"));
        let live = cx.view.get(app).await?;
        let Some(deployed) = handover.deployed(cx).await? else {
            let is_done = live.is_some_and(|live| {
                live["spec"]["source"]["helm"]["releaseName"] == *release.name
                    && live["spec"]["destination"]["namespace"] == *release.namespace
            });
            return if is_done { Ok(decision) } else { Err(handover.no_release().into()) };
        };
        handover.require_deployed(&deployed)?;
        let manual = self.application(&deployed, false)?;
        let tracking = Tracking::read(cx.view, self).await?;
        let progress = match &live {
            Some(live) => {
                require_match(app, live, &manual, &PREDICTED_FIELDS)?;
                decision.findings.extend(destructive_setting(app, live));
                sync::progress(cx, app, live)?
            }
            None => SyncState::Due,
        };
        let mut secrets = Vec::new();
        if matches!(progress, SyncState::Due) || handover.expected(cx).is_empty() {
            secrets = self.prepare(cx, &deployed, &tracking, &mut decision).await?;
            if decision.has_work() {
                return Ok(decision);
            }
        }
        let Some(live) = live else {
            // Do the dry run even if Git will deliver the object, so that the server validates it.
            let change = propose_creation(cx, app, &manual, &secrets).await?;
            if handover.create {
                return Ok(decision.with(change));
            }
            decision.changes.extend(handover.export(cx, &[manual])?);
            decision.pause = Some(handover.awaiting_git());
            return Ok(decision);
        };
        match progress {
            SyncState::Due => decision.changes.extend(sync::request(cx, app, &live).await?),
            SyncState::Underway(state) => {
                let hint = format!(
                    "see `kubectl describe {}`, and check that Argo CD is running",
                    app.for_kubectl()
                );
                decision.holds(
                    cx.view,
                    Hold::new(Key::of("synced", app), format!("{app} to be synced"), state, hint),
                );
            }
            SyncState::Done => handover.verify(cx, &tracking, &mut decision).await?,
        }
        if !decision.has_work() {
            self.finish(cx, &deployed, &live, &mut decision).await?;
        }
        Ok(decision)
    }
}

impl ArgoCd {
    /// Does the checks and writes that precede a sync. Returns the values that must not be shown.
    async fn prepare(
        &self,
        cx: &Context<'_>,
        deployed: &DeployedRelease,
        tracking: &Tracking<'_>,
        decision: &mut Decision,
    ) -> Checked<Vec<String>> {
        let handover = &self.handover;
        let rendering = handover.rendering(cx, deployed).await?;
        let rendered = &rendering.rendered;
        let (exposures, secrets): (Vec<_>, Vec<_>) =
            exposed(&deployed.contents.values, rendered).into_iter().unzip();
        decision.findings.extend(exposures);
        if cx.view.assumptions().any(|effect| effect.delegated_to().is_some()) {
            return Ok(secrets);
        }
        // Detect a conflicting `writeTo` file before anything is written.
        decision.collect_finding(handover.export(cx, &[]))?;
        let is_hook = |document: &&Document| {
            document.body["metadata"]["annotations"]["argocd.argoproj.io/hook"].is_string()
        };
        let (mut hooks, documents): (Vec<_>, Vec<_>) = rendered.objects.iter().partition(is_hook);
        // If the chart has any Argo CD hook, Argo CD ignores all Helm hooks.
        if hooks.is_empty() {
            hooks.extend(&rendered.hooks);
            hooks.extend(
                rendered.upgrade_hooks.iter().filter(|hook| !rendered.hooks.contains(hook)),
            );
        }
        let objects =
            place(cx.view, Some(&handover.release.namespace), documents, decision).await?;
        self.check_project(cx, deployed, &objects, decision).await?;
        checks::drop_last_applied(cx, &objects, decision).await?;
        decision.findings.extend(self.check_objects(tracking, &objects));
        decision.findings.extend(self.check_collisions(cx, tracking, &objects, &hooks).await?);
        let sync = FirstSync { cx, handover, deployed, rendering: &rendering, syncer: tracking };
        sync.check_hooks(hooks, "at every sync", decision).await?;
        let prediction = sync.predict(&objects, decision).await?;
        if !decision.has_work() && handover.expected(cx).is_empty() {
            decision.changes.push(prediction);
        }
        Ok(secrets)
    }

    async fn finish(
        &self,
        cx: &Context<'_>,
        deployed: &DeployedRelease,
        live: &Object,
        decision: &mut Decision,
    ) -> Checked<()> {
        let handover @ Handover { app, release, .. } = &self.handover;
        let automated = self.application(deployed, true)?;
        if handover.create {
            let patch = json!({"spec": {"syncPolicy": automated["spec"]["syncPolicy"]}});
            decision.changes.extend(cx.view.propose_merge(app, live, patch, cx.manager()).await?);
        } else if !sync::is_automated(live) {
            let cause = "the first sync is verified, so its file now turns automation on";
            decision.findings.push(Finding::new(
                ARGOCD_COMMIT_AUTOMATION,
                app,
                cause,
                "commit the file again",
            ));
        }
        decision.changes.extend(handover.export(cx, &[automated])?);
        if decision.has_work() {
            return Ok(());
        }
        // Delete the deployed revision last, so that a crash cannot make an older one the latest.
        let records = if deployed.earlier.is_empty() {
            std::slice::from_ref(&deployed.record)
        } else {
            &deployed.earlier
        };
        for record in records {
            let target = release.record(record.revision());
            let change = cx.view.propose_delete(&target, &record.0, cx.manager()).await?;
            let reason = "with it, a stray `helm uninstall` would delete the workload";
            decision.changes.push(Change { reason: Some(reason.into()), ..change });
        }
        Ok(())
    }
}

/// Reports a destructive finalizer or pruning, which someone may have added in Git.
fn destructive_setting(target: &ObjectRef, application: &Object) -> Option<Finding> {
    let cause = if application.finalizers().any(|name| name.starts_with("resources-finalizer.")) {
        "it has the finalizer that deletes the workload along with it"
    } else if application["spec"]["syncPolicy"]["automated"]["prune"] == true {
        "it prunes, so a mistake in the chart would delete live objects"
    } else {
        return None;
    };
    Some(Finding::new(
        ARGOCD_DESTRUCTIVE,
        target,
        cause,
        "take that out until the handover is done",
    ))
}
