//! `argocdHandover`. A release's record is deleted last, so while it exists there is more to do:
//!
//! 1. Check, clear the way, and journal the prediction.
//! 2. Write the files for Git, and wait until it has them.
//! 3. Create the Application without automation, or wait for Git to.
//! 4. Ask for a sync, or have a person do so on a hub, and verify it.
//! 5. Make Argo CD the only owner of its fields, and turn automation on.
//! 6. Retire the record, so that a stray `helm uninstall` finds nothing.

mod application;
mod checks;
mod destination;
mod hooks;
mod prepare;
mod project;
mod settings;
mod sources;
mod spec;
mod sync;
mod tracking;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::delivery::propose_creation;
use super::deployed::DeployedRelease;
use super::memo::Memo;
use super::{Found, Handover};
use crate::engine::codes::OBJECT_MISSING;
use crate::engine::{Change, Context, Decision, Hold, Key, Step};
use crate::features::gitops::codes::ARGOCD_COMMIT_AUTOMATION;
use crate::features::gitops::home::Home;
use crate::model::finding::{CheckError, Checked, Finding};
use crate::model::object::provenance::managing_tool;
use crate::model::object::{Object, ObjectRef};
use application::{ignored_by, is_automated};
use destination::{Cluster, Destination};
use prepare::Prepared;
use settings::Settings;
use sync::SyncState;
use tracking::Tracking;

pub use spec::Spec;

struct ArgoCd {
    handover: Handover,
    project: ObjectRef,
    destination: Option<Destination>,
    allow_repo: bool,
    sync_wave: Option<i32>,
    self_heal: bool,
    ignored: Vec<spec::Ignored>,
    installations: Memo<Installation>,
}

/// How this Argo CD is set up, and how it knows this cluster.
struct Installation {
    settings: Settings,
    cluster: Cluster,
}

/// What one look at the cluster has found.
struct Situation<'a> {
    cx: &'a Context<'a>,
    home: &'a Home<'a>,
    found: &'a Found,
    installation: &'a Installation,
    tracking: Tracking<'a>,
    /// The Application as this step writes it, without automation.
    manual: Value,
    live: Option<&'a Object>,
}

#[async_trait(?Send)]
impl Step for ArgoCd {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let handover @ Handover { app, .. } = &self.handover;
        if handover.hub.is_none() {
            cx.view.require(&app.resource).await.map_err(suggest_hub)?;
        }
        let home = &Home::open(cx.view, handover.hub.as_ref(), &app.resource).await?;
        let live = home.get(app).await?;
        let decision = Decision::done(format!("{app} manages what was {}", handover.subject()));
        if live.is_some() && handover.release().is_none() && cx.was_done_before() {
            return Ok(decision);
        }
        let found = &match handover.find(cx).await {
            Err(CheckError::Finding(it))
                if it.code == OBJECT_MISSING
                    && live.as_ref().is_some_and(|it| self.has_release(it)) =>
            {
                return Ok(decision);
            }
            found => found?,
        };
        if let Found::Release(deployed) = found {
            deployed.require_deployed()?;
        }
        let installation = &*self.installations.get(cx, &(), self.installation(cx, home)).await?;
        let manual = self.application(found, false)?;
        let ignored = ignored_by(live.as_deref().unwrap_or(&manual));
        let tracking = Tracking { handover, settings: &installation.settings, ignored };
        let live = live.as_ref();
        self.advance(&Situation { cx, home, found, installation, tracking, manual, live }, decision)
            .await
    }
}

impl ArgoCd {
    async fn installation(&self, cx: &Context<'_>, home: &Home<'_>) -> Checked<Installation> {
        let settings = Settings::read(home, self.project.namespace.as_deref()).await?;
        let cluster = self.cluster(cx, home, &settings).await?;
        Ok(Installation { settings: settings.for_cluster(&cluster), cluster })
    }

    async fn advance(&self, now: &Situation<'_>, mut decision: Decision) -> Checked<Decision> {
        let Situation { cx, tracking, .. } = now;
        let handover @ Handover { app, .. } = &self.handover;
        let Some(live) = now.live else { return self.deliver(now, decision).await };
        self.require_ours(now, live)?;
        let is_unpredicted = handover.expected(cx).is_empty();
        if let (Found::Objects(export), true) = (now.found, is_unpredicted)
            && export.is_tracked(cx.view, tracking, handover.manager()).await?
        {
            // The objects were handed over before this run, so Git decides what happens to them now.
            return Ok(decision);
        }
        decision.findings.extend(self.check_application(live));
        let progress = sync::progress(cx, handover, live)?;
        if matches!(progress, SyncState::Due) || is_unpredicted {
            let Prepared { revisions, .. } = self.prepare(now, &mut decision).await?;
            match progress {
                _ if decision.has_work() => {}
                SyncState::Due if handover.hub.is_some() => {
                    decision.pause = Some(sync::awaiting_person(app, live))
                }
                SyncState::Due => {
                    decision.changes.extend(sync::request(cx, app, live, &revisions).await?)
                }
                _ => {}
            }
        }
        match progress {
            _ if decision.has_work() => {}
            SyncState::Due => {}
            SyncState::Underway(state) => {
                let hint = format!(
                    "see `kubectl describe {}`, and check that Argo CD is running",
                    app.for_kubectl()
                );
                let what = format!("{app} to be synced");
                decision.holds(cx.view, Hold::new(Key::of("synced", app), what, state, hint));
            }
            SyncState::Done => {
                handover.verify(cx, tracking, &sync::applied(live), &mut decision).await?
            }
        }
        if !decision.has_work() {
            handover.hand_all_fields(cx, &mut decision).await?;
        }
        if !decision.has_work() {
            self.automate(now, live, &mut decision).await?;
        }
        if let (Found::Release(deployed), false) = (now.found, decision.has_work()) {
            decision.changes.extend(retire(cx, deployed).await?);
        }
        Ok(decision)
    }

    /// Does what comes before the Application exists.
    async fn deliver(&self, now: &Situation<'_>, mut decision: Decision) -> Checked<Decision> {
        let Situation { cx, manual, .. } = now;
        let handover @ Handover { app, .. } = &self.handover;
        let export = decision.collect_finding(handover.export(cx, std::slice::from_ref(manual)))?;
        let Prepared { secrets, folder, .. } = self.prepare(now, &mut decision).await?;
        if decision.has_work() {
            return Ok(decision);
        }
        // Do the dry run even if Git will deliver the object, so that the server validates it.
        let mut creation = None;
        if handover.hub.is_none() {
            creation = Some(propose_creation(cx, app, manual, &secrets).await?);
        }
        decision.pause = handover.awaiting_git(folder.as_ref());
        decision.changes.extend(folder.into_iter().flat_map(|folder| folder.exports));
        if !handover.create {
            decision.changes.extend(export.flatten());
        } else if decision.pause.is_none() {
            decision.changes.extend(creation);
        }
        Ok(decision)
    }

    /// Turns automation on, or says where a person has to.
    async fn automate(
        &self,
        now: &Situation<'_>,
        live: &Object,
        decision: &mut Decision,
    ) -> Checked<()> {
        let Situation { cx, found, manual, .. } = now;
        let handover @ Handover { app, .. } = &self.handover;
        let automated = self.application(found, true)?;
        let file =
            handover.write_to.as_ref().map(|path| cx.view.export(path)).transpose()?.flatten();
        let is_file_unedited = match &file {
            Some(text) => [manual, &automated].into_iter().any(|it| {
                handover.text_of(std::slice::from_ref(it)).is_ok_and(|ours| ours == *text)
            }),
            None => handover.create,
        };
        let is_generated = live.controller().is_some();
        if handover.create && !is_generated && managing_tool(live).is_none() {
            let patch = json!({"spec": {"syncPolicy": {"automated": automated["spec"]["syncPolicy"]["automated"]}}});
            decision.changes.extend(cx.view.propose_merge(app, live, patch, cx.manager()).await?);
        } else if !is_automated(live) {
            let (cause, remedy) = if is_file_unedited && file.is_some() && !is_generated {
                (
                    "once the first sync is verified, its file turns automation on",
                    "commit the file again",
                )
            } else {
                (
                    "after the first sync, commits will not sync by themselves",
                    "give it `syncPolicy.automated` with `prune: false`, wherever it comes from",
                )
            };
            decision.findings.push(Finding::new(ARGOCD_COMMIT_AUTOMATION, app, cause, remedy));
        }
        if is_file_unedited {
            // The Application may be older than the run, whose file then has not been checked.
            if file.is_none() && handover.write_to.is_some() && handover.git.is_none() {
                self.check_secrets(now, decision).await?;
            }
            decision.changes.extend(handover.export(cx, &[automated])?);
        }
        Ok(())
    }
}

/// Deletes the deployed revision last, so that a crash cannot make an older one the latest.
async fn retire(cx: &Context<'_>, deployed: &DeployedRelease) -> Checked<Vec<Change>> {
    let DeployedRelease { release, record, earlier, .. } = deployed;
    let mut changes = Vec::new();
    for record in if earlier.is_empty() { std::slice::from_ref(record) } else { earlier } {
        let target = release.record(record.revision());
        let change = cx.view.propose_delete(&target, &record.0, cx.manager()).await?;
        let reason = "with it, a stray `helm uninstall` would delete the workload";
        changes.push(Change { reason: Some(reason.into()), ..change });
    }
    Ok(changes)
}

fn suggest_hub(mut error: CheckError) -> CheckError {
    if let CheckError::Finding(finding) = &mut error {
        finding.remedy =
            "install Argo CD; if it runs in another cluster, add `hub` and `destination`".into();
    }
    error
}
