//! `argocdHandover`. The release record goes last, so while there is one, there is more to do:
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
use super::delivery::{creation, mismatch};
use super::exposure::exposed;
use super::first_sync::FirstSync;
use super::subject::DeployedRelease;
use crate::engine::{Change, Context, Decision, Hold, Key, Step, Survey, place};
use crate::features::gitops::codes::{ARGOCD_COMMIT_AUTOMATION, ARGOCD_DESTRUCTIVE};
use crate::model::finding::{Checked, Finding};
use crate::model::object::document::Document;
use crate::model::object::{Object, ObjectRef};
use sync::Sync;
use tracking::Tracking;

pub use spec::Spec;

/// An Application that differs in any of these would not do what was predicted.
const PREDICTED: [&str; 5] =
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
        let handover @ Handover { agent, release, .. } = &self.handover;
        cx.view.require(&agent.resource).await?;
        let mut decision = Decision::done(format!("{agent} manages what was {release}"));
        let live = cx.view.get(agent).await?;
        let Some(subject) = handover.subject(cx).await? else {
            let is_done = live.is_some_and(|live| {
                live["spec"]["source"]["helm"]["releaseName"] == *release.name
                    && live["spec"]["destination"]["namespace"] == *release.namespace
            });
            return if is_done { Ok(decision) } else { Err(handover.no_release().into()) };
        };
        handover.require_deployed(&subject)?;
        let manual = self.application(&subject, false)?;
        let tracking = Tracking::read(cx.view, self).await?;
        let progress = match &live {
            Some(live) => {
                mismatch(agent, live, &manual, &PREDICTED)?;
                decision.findings.extend(dangers(agent, live));
                sync::progress(cx, agent, live)?
            }
            None => Sync::Due,
        };
        let mut secrets = Vec::new();
        if matches!(progress, Sync::Due) || handover.expected(cx).is_empty() {
            secrets = self.prepare(cx, &subject, &tracking, &mut decision).await?;
            if decision.has_work() {
                return Ok(decision);
            }
        }
        let Some(live) = live else {
            // Also where Git is to deliver it, so that the server has passed it first.
            let change = creation(cx, agent, &manual, &secrets).await?;
            if handover.create {
                return Ok(decision.with(change));
            }
            decision.changes.extend(handover.export(cx, &[manual])?);
            decision.pause = Some(handover.awaiting_git());
            return Ok(decision);
        };
        match progress {
            Sync::Due => decision.changes.extend(sync::request(cx, agent, &live).await?),
            Sync::Underway(state) => {
                let hint = format!(
                    "see `kubectl describe {}`, and check that Argo CD is running",
                    agent.for_kubectl()
                );
                decision.holds(
                    cx.view,
                    Hold::new(
                        Key::of("synced", agent),
                        format!("{agent} to be synced"),
                        state,
                        hint,
                    ),
                );
            }
            Sync::Done => handover.verify(cx, &tracking, &mut decision).await?,
        }
        if !decision.has_work() {
            self.finish(cx, &subject, &live, &mut decision).await?;
        }
        Ok(decision)
    }
}

impl ArgoCd {
    /// Everything that comes before a sync. Returns the values that must not be shown.
    async fn prepare(
        &self,
        cx: &Context<'_>,
        subject: &DeployedRelease,
        tracking: &Tracking<'_>,
        decision: &mut Decision,
    ) -> Checked<Vec<String>> {
        let handover = &self.handover;
        let rendering = handover.rendering(cx, subject).await?;
        let rendered = &rendering.rendered;
        let (exposures, secrets): (Vec<_>, Vec<_>) =
            exposed(&subject.contents.values, rendered).into_iter().unzip();
        decision.findings.extend(exposures);
        if cx.view.assumptions().any(|effect| effect.delegated_to().is_some()) {
            return Ok(secrets);
        }
        // A file that is in the way must be found before anything is written.
        decision.collect_finding(handover.export(cx, &[]))?;
        let is_hook = |document: &&Document| {
            document.body["metadata"]["annotations"]["argocd.argoproj.io/hook"].is_string()
        };
        let (mut hooks, documents): (Vec<_>, Vec<_>) = rendered.objects.iter().partition(is_hook);
        // One hook of Argo CD's own turns all of Helm's off.
        if hooks.is_empty() {
            hooks.extend(&rendered.hooks);
            hooks.extend(
                rendered.upgrade_hooks.iter().filter(|hook| !rendered.hooks.contains(hook)),
            );
        }
        let objects =
            place(cx.view, Some(&handover.release.namespace), documents, decision).await?;
        self.check_project(cx, subject, &objects, decision).await?;
        checks::drop_last_applied(cx, &objects, decision).await?;
        decision.findings.extend(self.check_objects(tracking, &objects));
        decision.findings.extend(self.check_collisions(cx, tracking, &objects, &hooks).await?);
        let sync = FirstSync { cx, handover, subject, rendering: &rendering, syncer: tracking };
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
        subject: &DeployedRelease,
        live: &Object,
        decision: &mut Decision,
    ) -> Checked<()> {
        let handover @ Handover { agent, release, .. } = &self.handover;
        let automated = self.application(subject, true)?;
        if handover.create {
            let patch = json!({"spec": {"syncPolicy": automated["spec"]["syncPolicy"]}});
            decision.changes.extend(cx.view.propose_merge(agent, live, patch, cx.manager()).await?);
        } else if !sync::is_automated(live) {
            let cause = "the first sync is verified, so its file now turns automation on";
            decision.findings.push(Finding::new(
                ARGOCD_COMMIT_AUTOMATION,
                agent,
                cause,
                "commit the file again",
            ));
        }
        decision.changes.extend(handover.export(cx, &[automated])?);
        if decision.has_work() {
            return Ok(());
        }
        // The deployed revision goes last, so that a crash cannot leave an older one in charge.
        let records = if subject.earlier.is_empty() {
            std::slice::from_ref(&subject.record)
        } else {
            &subject.earlier
        };
        for record in records {
            let target = release.record(record.revision());
            let change = cx
                .view
                .propose_delete(&target, &record.0, &Survey::default(), cx.manager())
                .await?;
            let reason = "with it, a stray `helm uninstall` would delete the workload";
            decision.changes.push(Change { reason: Some(reason.into()), ..change });
        }
        Ok(())
    }
}

/// What someone may have added to an Application on its way through Git.
fn dangers(target: &ObjectRef, application: &Object) -> Option<Finding> {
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
