//! What Argo CD takes for a hook. It decides for each object, by that object's own annotations.

use crate::clients::helm::{HOOK, Rendered};
use crate::features::gitops::codes::{ARGOCD_DELETE_HOOK, GITOPS_HOOK_RUNS};
use crate::features::gitops::handover::Handover;
use crate::features::gitops::handover::first_sync::HOOK_REMEDY;
use crate::model::finding::Finding;
use crate::model::object::document::Document;
use crate::support::text::{count, some_of};

const ARGO_HOOK: &str = "argocd.argoproj.io/hook";

#[derive(Default)]
pub(super) struct Sorted<'a> {
    pub objects: Vec<&'a Document>,
    pub sync_hooks: Vec<&'a Document>,
    delete_hooks: Vec<&'a Document>,
    nameless: usize,
}

pub(super) fn sort(rendered: &Rendered) -> Sorted<'_> {
    let mut sorted = Sorted { nameless: rendered.nameless_hooks, ..Sorted::default() };
    for document in rendered.everything() {
        let [argo, helm] =
            [ARGO_HOOK, HOOK].map(|key| document.body["metadata"]["annotations"][key].as_str());
        let has = |events: Option<&str>, wanted: &[&str]| {
            events.unwrap_or_default().split(',').any(|event| wanted.contains(&event.trim()))
        };
        let by_argo = has(argo, &["PreSync", "Sync", "PostSync", "SyncFail"]);
        let by_helm = has(helm, &["pre-install", "pre-upgrade", "post-install", "post-upgrade"]);
        if by_argo || (by_helm && !has(argo, &["Skip"])) {
            sorted.sync_hooks.push(document);
        } else if argo.is_none() && helm.is_none_or(|events| events == "crd-install") {
            sorted.objects.push(document);
        }
        if has(argo, &["PreDelete", "PostDelete"]) || has(helm, &["pre-delete", "post-delete"]) {
            sorted.delete_hooks.push(document);
        }
    }
    sorted
}

impl Sorted<'_> {
    /// Reports the hooks that have no name, and those that run at a delete.
    pub fn findings(&self, handover: &Handover) -> Vec<Finding> {
        let mut findings = Vec::new();
        if self.nameless > 0 {
            let cause = format!(
                "{} with a generated name will run at every sync",
                count(self.nameless, "hook")
            );
            findings.push(Finding::new(GITOPS_HOOK_RUNS, handover.subject(), cause, HOOK_REMEDY));
        }
        if !self.delete_hooks.is_empty() {
            let names = self.delete_hooks.iter().map(|it| format!("{} {}", it.kind, it.name));
            let cause = format!(
                "deleting it, even without cascading, will run the chart's uninstall hooks: {}",
                some_of(names, 4)
            );
            let remedy = "to remove it and keep the workload, use `migrate rollback`, or first take its finalizers off";
            findings.push(Finding::new(ARGOCD_DELETE_HOOK, &handover.app, cause, remedy));
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_hook_of_argo_cd_does_not_turn_off_those_of_helm() {
        let manifest: String = [
            ("plain", ""),
            ("argo", "argocd.argoproj.io/hook: PreSync"),
            ("helm", "helm.sh/hook: pre-upgrade"),
            ("skipped", "helm.sh/hook: pre-install, argocd.argoproj.io/hook: Skip"),
            ("test", "helm.sh/hook: test"),
            ("last", "helm.sh/hook: post-delete"),
        ]
        .map(|(name, marks)| format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, annotations: {{{marks}}}}}}}\n"))
        .concat();
        let rendered = Rendered::parse(&manifest).unwrap();
        let Sorted { objects, sync_hooks, delete_hooks, .. } = sort(&rendered);
        let names =
            [objects, sync_hooks, delete_hooks].map(|it| some_of(it.iter().map(|it| &it.name), 9));
        assert_eq!(names, ["plain", "argo, helm", "last"]);
    }
}
