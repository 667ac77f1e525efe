//! Finds what would keep Flux from taking the component over, or have it do harm.

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::json;

use super::Flux;
use crate::clients::git::is_same_repository;
use crate::clients::k8s::Query;
use crate::engine::Context;
use crate::error::Result;
use crate::features::gitops::codes::{FLUX_DESTRUCTIVE, FLUX_SERVICE_ACCOUNT};
use crate::features::gitops::handover::delivery::{mismatch, require_match};
use crate::features::gitops::home::Home;
use crate::features::gitops::kinds;
use crate::model::finding::{Checked, Finding};
use crate::model::object::config::pod_spec;
use crate::model::object::provenance::KUSTOMIZE_MANAGER;
use crate::model::object::{Object, ObjectRef, Resource, Selector, items, text};

const DEFAULT_ACCOUNT: &str = "--default-service-account";

impl Flux {
    /// Fails if the object is for another cluster, or would install a second release beside this one.
    pub(super) fn require_ours(&self, live: &Object) -> Result<(), Finding> {
        let app = &self.handover.app;
        let Some(release) = self.handover.release() else {
            return require_match(app, live, &json!({}), &["kubeConfig"]);
        };
        let spec = &live["spec"];
        let or_home = |field: &str| spec[field].as_str().unwrap_or(self.home());
        let prefix =
            spec["targetNamespace"].as_str().map(|it| format!("{it}-")).unwrap_or_default();
        let name = spec["releaseName"].as_str().map_or(prefix + live.name(), str::to_owned);
        let identity = |name: &str, target: &str, storage: &str| json!({"spec": {"releaseName": name, "targetNamespace": target, "storageNamespace": storage}});
        let found = identity(&name, or_home("targetNamespace"), or_home("storageNamespace"));
        let wanted = identity(&release.name, &release.namespace, &release.namespace);
        require_match(
            app,
            &found,
            &wanted,
            &["releaseName", "targetNamespace", "storageNamespace"],
        )?;
        require_match(app, live, &wanted, &["kubeConfig"])
    }

    /// Returns what brings the folder to the app, if that has arrived: a Kustomization's source, or a
    /// HelmRelease's Kustomization. Fails if a Kustomization applies another folder.
    pub(super) async fn source_of(
        &self,
        cx: &Context<'_>,
        live: &Object,
    ) -> Checked<Option<(ObjectRef, Object)>> {
        let handover = &self.handover;
        let Some(git) = &handover.git else { return Ok(None) };
        if handover.release().is_some() {
            let target = self.kustomization();
            return Ok(cx.view.get(&target).await?.map(|live| (target, live)));
        }
        let (spec, named) = (&live["spec"], &live["spec"]["sourceRef"]);
        let folder = |path: &str| {
            Vec::from_iter(path.split('/').filter(|it| !["", "."].contains(it))).join("/")
        };
        if folder(text(&spec["path"])) != folder(&git.path) {
            return Err(mismatch(&handover.app, "spec.path").into());
        }
        let namespace = named["namespace"].as_str().unwrap_or(self.home());
        let target = kinds::git_repositories().named(Some(namespace), text(&named["name"]));
        let source = cx.view.get(&target).await?;
        let is_other =
            |source: &Object| !is_same_repository(text(&source["spec"]["url"]), &git.url);
        if named["kind"] != *target.resource.kind || source.as_ref().is_some_and(is_other) {
            return Err(mismatch(&handover.app, "spec.sourceRef").into());
        }
        Ok(source.map(|source| (target, source)))
    }

    /// Reports an account that is missing, or one that Flux would use without being told to.
    pub(super) async fn check_account(&self, cx: &Context<'_>) -> Result<Option<Finding>> {
        let app = &self.handover.app;
        let remedy = format!(
            "set `serviceAccountName` to an account in {} that may write these objects",
            self.home()
        );
        let finding = |cause: String| Some(Finding::new(FLUX_SERVICE_ACCOUNT, app, cause, &remedy));
        if let Some(name) = &self.account {
            let account = Resource::service_accounts().named(Some(self.home()), name);
            let is_missing = cx.view.get(&account).await?.is_none();
            return Ok(finding(format!("{account} does not exist")).filter(|_| is_missing));
        }
        let kustomizes = self.handover.git.as_ref().map(|_| KUSTOMIZE_MANAGER);
        for name in kustomizes.into_iter().chain([self.handover.manager()]) {
            let selector = Selector::equals([("app.kubernetes.io/component", name)]);
            let query = Query::new(&Resource::of::<Deployment>(), None).selecting(selector);
            let Some(controllers) = Home::Here(cx.view).list(&query).await? else {
                return Ok(finding(format!(
                    "you may not list Deployments, so {name} may run with {DEFAULT_ACCOUNT}"
                )));
            };
            let serves_us = |it: &&Object| {
                it.namespace() == Some(self.home())
                    || !has_argument(it, "--watch-all-namespaces=false")
            };
            if controllers.iter().filter(serves_us).any(|it| has_argument(it, DEFAULT_ACCOUNT)) {
                return Ok(finding(format!(
                    "{name} runs with {DEFAULT_ACCOUNT}, so it would act as an account that usually may do nothing"
                )));
            }
        }
        Ok(None)
    }
}

fn has_argument(controller: &Object, start: &str) -> bool {
    let containers = items(&pod_spec(controller)["containers"]).iter();
    containers
        .flat_map(|it| items(&it["args"]))
        .any(|it| text(it).starts_with(start) && !text(it).ends_with('='))
}

/// Reports a setting that someone may have added in Git, and that deletes or replaces objects.
pub(super) fn destructive_setting(target: &ObjectRef, live: &Object) -> Option<Finding> {
    let spec = &live["spec"];
    let cause = if spec["prune"] == true {
        "it prunes, so a mistake in Git would delete live objects"
    } else if spec["force"] == true || spec["upgrade"]["force"] == true {
        "with `force`, it replaces objects"
    } else if spec["upgrade"]["remediation"]["strategy"] == "uninstall" {
        "it uninstalls the release if an upgrade fails"
    } else {
        return None;
    };
    Some(Finding::new(FLUX_DESTRUCTIVE, target, cause, "take that out until the handover is done"))
}
