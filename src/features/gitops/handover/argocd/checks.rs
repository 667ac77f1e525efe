//! Finds what would make Argo CD refuse the component, or harm this component or another one.

use serde_json::{Value, json};

use super::destination::registrations;
use super::project::{append, inherit, list_denying_kind, permits_namespace, permits_repo};
use super::settings::TrackingMethod;
use super::{ArgoCd, Installation, Situation};
use crate::engine::codes::OBJECT_MISSING;
use crate::engine::{Decision, Placed, is_automatic};
use crate::error::Result;
use crate::features::gitops::codes::{
    ARGOCD_COLLISION, ARGOCD_EXCLUDED, ARGOCD_LABEL_REWRITTEN, ARGOCD_PROJECT, ARGOCD_SYNC_OPTION,
    ARGOCD_TRACKING_UNKNOWN,
};
use crate::model::finding::{Checked, Finding};
use crate::model::object::document::Document;
use crate::model::object::secret::decoded;
use crate::model::object::{FieldPath, Object, ObjectRef, Selector, items, text};
use crate::support::text::some_of;

const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

impl ArgoCd {
    pub(super) async fn check_project(
        &self,
        now: &Situation<'_>,
        sources: &[Value],
        objects: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Checked<()> {
        let Situation { cx, home, installation, .. } = now;
        let target = &self.project;
        let Some(own) = home.get(target).await? else {
            let remedy = "check `project` and `argocdNamespace`, or create it in an earlier step";
            return Err(Finding::new(OBJECT_MISSING, target, "it does not exist", remedy).into());
        };
        let mut project = self.with_inherited(now, &own).await?;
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
        let namespaces = objects.iter().filter_map(|placed| placed.target.namespace.as_deref());
        for namespace in namespaces.chain([self.handover.namespace()]) {
            if !permits_namespace(&project, &installation.cluster, namespace) {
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
        let refused = |project: &Value| {
            let urls = sources.iter().map(|source| source["repoURL"].clone());
            Vec::from_iter(
                urls.filter(|url| !permits_repo(items(&project["spec"]["sourceRepos"]), text(url))),
            )
        };
        if refused(&project).is_empty() {
            return Ok(());
        }
        let scoped = home.list(&registrations("repository", target.namespace.as_deref())).await?;
        let ours =
            scoped.iter().flatten().filter(|it| decoded(&it["data"]["project"]) == target.name);
        append(
            &mut project,
            "sourceRepos",
            &Vec::from_iter(ours.map(|it| decoded(&it["data"]["url"]).into())),
        );
        let lacking = refused(&project);
        let urls = some_of(lacking.iter().map(text), 3);
        append(&mut project, "sourceRepos", &lacking);
        if lacking.is_empty() {
            return Ok(());
        } else if !refused(&project).is_empty() {
            refuses("sourceRepos", format!("an entry with `!` denies {urls}"), edit);
        } else if self.allow_repo {
            let patch = json!({"spec": {"sourceRepos": ([items(&own["spec"]["sourceRepos"]), &lacking].concat())}});
            decision
                .changes
                .extend(cx.view.propose_merge(target, &own, patch, cx.manager()).await?);
        } else {
            let unread = if scoped.is_none() {
                ", and you may not list the repositories that are scoped to it"
            } else {
                ""
            };
            let remedy = if self.handover.hub.is_some() {
                edit
            } else {
                "set `allowRepo: true` to append it"
            };
            refuses("sourceRepos", format!("no entry matches {urls}{unread}"), remedy);
        }
        Ok(())
    }

    /// Returns a project with what its global projects allow, and this cluster if that is scoped to it.
    async fn with_inherited(&self, now: &Situation<'_>, own: &Object) -> Result<Value> {
        let Installation { settings, cluster } = now.installation;
        let mut project = own.to_value();
        for global in items(&settings.parsed("globalProjects").unwrap_or_default()) {
            let selector = global.get("labelSelector").map(Selector::from_spec).unwrap_or_default();
            let name = text(&global["projectName"]).to_owned();
            if !name.is_empty() && selector.matches(own) {
                let global = now.home.get(&ObjectRef { name, ..self.project.clone() }).await?;
                global.iter().for_each(|global| inherit(&mut project, global));
            }
        }
        if cluster.project == self.project.name {
            // The registration's own limit to some namespaces is checked with the destination.
            append(
                &mut project,
                "destinations",
                &[json!({"server": cluster.server, "namespace": "*"})],
            );
        }
        Ok(project)
    }

    pub(super) fn check_objects(
        &self,
        now: &Situation<'_>,
        objects: &[Placed<'_>],
    ) -> Vec<Finding> {
        let Installation { settings, cluster } = now.installation;
        let key = settings.label_key();
        let would = if settings.tracking_method().is_some() { "would" } else { "may" };
        let name = &self.handover.app.name;
        let mut findings = Vec::new();
        for Placed { document, target, live } in objects {
            let label = live.as_ref().and_then(|live| live.label(key));
            if let Some(label) = label.filter(|label| settings.sets_label() && label != name) {
                let cause =
                    format!("Argo CD {would} change its label {key} from `{label}` to `{name}`");
                let remedy =
                    format!("set `application: {label}`, or have Argo CD track by annotation");
                findings.push(Finding::new(ARGOCD_LABEL_REWRITTEN, target, cause, remedy));
            }
            if settings.excludes(&target.resource, cluster) {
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
        Situation { cx, installation, .. }: &Situation<'_>,
        objects: &[Placed<'_>],
        hooks: &[&Document],
    ) -> Result<Vec<Finding>> {
        let app = &self.handover.app;
        let key = installation.settings.label_key();
        let method = installation.settings.tracking_method();
        let mut findings = Vec::from_iter(method.is_none().then(|| {
            let cause = "neither `argocd-cm` nor a running controller says how Argo CD tracks objects; so it may track by label";
            Finding::new(ARGOCD_TRACKING_UNKNOWN, app, cause, "set `application.resourceTrackingMethod`")
        }));
        if matches!(method, Some(TrackingMethod::Annotation | TrackingMethod::Both)) {
            return Ok(findings);
        }
        let survey =
            cx.view.survey_anew(None, Some(&Selector::equals([(key, app.name.as_str())]))).await?;
        let is_ours = |target: &ObjectRef| {
            objects.iter().any(|placed| placed.target == *target)
                || hooks.iter().any(|hook| hook.is(target))
        };
        let remedy = "choose another `application`, or have Argo CD track by annotation";
        for (target, object) in survey.objects() {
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
