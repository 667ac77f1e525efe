//! Finds what would make Argo CD refuse the release, or harm this release or another one.

use serde_json::json;

use super::ArgoCd;
use super::project::{list_denying_kind, permits_namespace, permits_repo};
use super::spec::repo_url;
use super::tracking::{Tracking, TrackingMethod};
use crate::engine::codes::OBJECT_MISSING;
use crate::engine::{Context, Decision, Placed, is_automatic};
use crate::error::Result;
use crate::features::gitops::codes::{
    ARGOCD_COLLISION, ARGOCD_EXCLUDED, ARGOCD_LABEL_REWRITTEN, ARGOCD_LAST_APPLIED, ARGOCD_PROJECT,
    ARGOCD_SYNC_OPTION, ARGOCD_TRACKING_UNKNOWN,
};
use crate::features::gitops::handover::deployed::DeployedRelease;
use crate::model::finding::{Checked, Finding};
use crate::model::object::document::Document;
use crate::model::object::secret::LAST_APPLIED;
use crate::model::object::{FieldPath, ObjectRef, Selector, items, text};
use crate::support::text::some_of;

const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

impl ArgoCd {
    pub(super) async fn check_project(
        &self,
        cx: &Context<'_>,
        deployed: &DeployedRelease,
        objects: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Checked<()> {
        let target = &self.project;
        let Some(project) = cx.view.get(target).await? else {
            let remedy = "check `project` and `argocdNamespace`, or create it in an earlier step";
            return Err(Finding::new(OBJECT_MISSING, target, "it does not exist", remedy).into());
        };
        let mut refuses = |field: &str, cause: String, remedy: &str| {
            let finding = Finding::new(
                ARGOCD_PROJECT,
                target.field(&FieldPath::of(["spec", field])),
                cause,
                remedy,
            );
            if !decision.findings.contains(&finding) {
                decision.findings.push(finding);
            }
        };
        let edit = "allow it in the project, or choose another `project`";
        let namespaces = objects.iter().filter_map(|placed| placed.target.namespace.as_ref());
        for namespace in namespaces.chain([&self.handover.release.namespace]) {
            if !permits_namespace(&project, namespace) {
                refuses(
                    "destinations",
                    format!("the namespace {namespace} of this cluster is not allowed"),
                    edit,
                );
            }
        }
        for Placed { target, .. } in objects {
            if let Some(list) = list_denying_kind(&project, target) {
                refuses(&list, format!("{} are not allowed", target.resource), edit);
            }
        }
        let url = repo_url(deployed);
        let listed = items(&project["spec"]["sourceRepos"]);
        let appended = [listed, &[url.into()]].concat();
        if permits_repo(listed, url) {
            return Ok(());
        } else if !permits_repo(&appended, url) {
            refuses("sourceRepos", format!("an entry with `!` denies {url}"), edit);
        } else if !self.allow_repo {
            refuses(
                "sourceRepos",
                format!("no entry matches {url}"),
                "set `allowRepo: true` to append it",
            );
        } else {
            let patch = json!({"spec": {"sourceRepos": appended}});
            decision
                .changes
                .extend(cx.view.propose_merge(target, &project, patch, cx.manager()).await?);
        }
        Ok(())
    }

    pub(super) fn check_objects(
        &self,
        tracking: &Tracking<'_>,
        objects: &[Placed<'_>],
    ) -> Vec<Finding> {
        let key = tracking.label_key();
        let name = &self.handover.app.name;
        let mut findings = Vec::new();
        for Placed { document, target, live } in objects {
            let label = live.as_ref().and_then(|live| live.label(key));
            if let Some(label) = label.filter(|label| tracking.sets_label() && label != name) {
                let cause =
                    format!("Argo CD would change its label {key} from `{label}` to `{name}`");
                let remedy =
                    format!("set `application: {label}`, or have Argo CD track by annotation");
                findings.push(Finding::new(ARGOCD_LABEL_REWRITTEN, target, cause, remedy));
            }
            if tracking.excludes(&target.resource) {
                let cause = "`argocd-cm` has Argo CD ignore this kind, so no one would manage it";
                findings.push(Finding::new(
                    ARGOCD_EXCLUDED,
                    target,
                    cause,
                    "change its `resource.exclusions` or `resource.inclusions`",
                ));
            }
            let rendered = text(&document.body["metadata"]["annotations"][SYNC_OPTIONS]);
            let options = [
                rendered,
                live.as_ref().and_then(|live| live.annotation(SYNC_OPTIONS)).unwrap_or_default(),
            ]
            .concat();
            let harmful = ["Replace=true", "Force=true", "ServerSideApply=false"];
            if let Some(option) = harmful.iter().find(|option| options.contains(*option)) {
                let cause = format!(
                    "it has the sync option {option}, so the sync may replace it or drop fields"
                );
                findings.push(Finding::new(
                    ARGOCD_SYNC_OPTION,
                    target,
                    cause,
                    "remove the option for the handover",
                ));
            }
        }
        findings
    }

    /// Finds unrelated objects with the tracking label, which Argo CD would treat as its own.
    pub(super) async fn check_collisions(
        &self,
        cx: &Context<'_>,
        tracking: &Tracking<'_>,
        objects: &[Placed<'_>],
        hooks: &[&Document],
    ) -> Result<Vec<Finding>> {
        let app = &self.handover.app;
        let key = tracking.label_key();
        let mut findings = Vec::from_iter(tracking.method.is_none().then(|| {
            let cause = "neither `argocd-cm` nor a running controller says how Argo CD tracks objects; annotations are assumed";
            Finding::new(ARGOCD_TRACKING_UNKNOWN, app, cause, "set `application.resourceTrackingMethod`")
        }));
        if matches!(tracking.method, Some(TrackingMethod::Annotation | TrackingMethod::Both)) {
            return Ok(findings);
        }
        let survey =
            cx.view.survey_with(None, Some(Selector::equals([(key, app.name.as_str())]))).await?;
        let is_ours = |target: &ObjectRef| {
            objects.iter().any(|placed| placed.target == *target)
                || hooks.iter().any(|hook| hook.is(target))
        };
        let remedy = "choose another `application`, or have Argo CD track by annotation";
        for (target, object) in &survey.objects {
            if object.owner_references().is_empty()
                && !is_automatic(target, object)
                && !is_ours(target)
            {
                let cause = format!(
                    "it has the label {key}={}, so Argo CD would take it for its own, and could delete it",
                    app.name
                );
                findings.push(Finding::new(ARGOCD_COLLISION, target, cause, remedy));
            }
        }
        if !survey.unchecked.is_empty() {
            let cause =
                format!("{} could not be searched for the label", some_of(&survey.unchecked, 4));
            findings.push(Finding::new(
                ARGOCD_COLLISION,
                app,
                cause,
                "grant `list`, or repair the API",
            ));
        }
        Ok(findings)
    }
}

/// Removes kubectl's last-applied annotation. Argo CD would read it as its own last apply, and
/// delete the fields that the annotation has and the chart lacks.
pub(super) async fn drop_last_applied(
    cx: &Context<'_>,
    objects: &[Placed<'_>],
    decision: &mut Decision,
) -> Checked<()> {
    for Placed { target, live, .. } in objects {
        let Some(live) = live.as_ref().filter(|live| live.annotation(LAST_APPLIED).is_some())
        else {
            continue;
        };
        let patch = json!({"metadata": {"annotations": {LAST_APPLIED: null}}});
        decision.changes.extend(cx.view.propose_merge(target, live, patch, cx.manager()).await?);
        let cause = "kubectl's last-applied annotation would have Argo CD drop fields, so it is removed first";
        decision.findings.push(Finding::new(
            ARGOCD_LAST_APPLIED,
            target,
            cause,
            "there is nothing to do; a rollback brings it back",
        ));
    }
    Ok(())
}
