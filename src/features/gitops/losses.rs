//! What Argo CD and Flux delete when one of their own objects is deleted or pointed elsewhere.

use crate::engine::Effect;
use crate::model::object::{Object, ObjectRef, items};

const ARGO_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
const FLUX_FINALIZER: &str = "finalizers.fluxcd.io";

/// On any kind but those that [`loss`] judges, these only guard it or remove a cache.
pub fn knows_finalizer(target: &ObjectRef, name: &str) -> bool {
    let group = &target.resource.group;
    let is_flux = ["helm", "image", "kustomize", "notification", "source"]
        .iter()
        .any(|part| group.strip_suffix(".toolkit.fluxcd.io") == Some(part));
    (name.starts_with(ARGO_FINALIZER) && group == "argoproj.io")
        || (name == FLUX_FINALIZER && is_flux)
}

pub fn loss(effect: &Effect) -> Option<&'static str> {
    let before = effect.before.as_ref().filter(|object| !object.is_terminating())?;
    let after = effect.after.as_ref();
    let resource = &effect.target.resource;
    match (resource.group.as_str(), resource.kind.as_str()) {
        ("argoproj.io", "Application") => of_application(before, after),
        ("argoproj.io", "ApplicationSet") => of_application_set(before, after?),
        ("helm.toolkit.fluxcd.io", "HelmRelease") => of_helm_release(before, after),
        ("kustomize.toolkit.fluxcd.io", "Kustomization") => of_kustomization(before, after),
        _ => None,
    }
}

fn differs(before: &Object, after: &Object, fields: &[&str]) -> bool {
    fields.iter().any(|field| before.pointer(field) != after.pointer(field))
}

fn of_application(before: &Object, after: Option<&Object>) -> Option<&'static str> {
    let Some(after) = after else {
        let cascades = before.finalizers().any(|name| name.starts_with(ARGO_FINALIZER));
        return cascades.then_some("its finalizer has Argo CD delete everything that it deployed");
    };
    let prunes = |application: &Object| {
        let automated = &application["spec"]["syncPolicy"]["automated"];
        automated["prune"] == true && automated["enabled"] != false
    };
    let has_extras =
        items(&before["status"]["resources"]).iter().any(|it| it["requiresPruning"] == true);
    let moves = differs(before, after, &["/spec/source", "/spec/sources", "/spec/destination"]);
    (prunes(after) && (moves || (has_extras && !prunes(before)))).then_some(
        "Argo CD prunes whatever the source does not have, and that cannot be seen from here",
    )
}

fn of_application_set(before: &Object, after: &Object) -> Option<&'static str> {
    let policy = after["spec"]["syncPolicy"]["applicationsSync"].as_str();
    let may_delete = !matches!(policy, Some("create-only" | "create-update"));
    (may_delete && differs(before, after, &["/spec/generators", "/spec/template/metadata/name"]))
        .then_some("Argo CD deletes the Applications that it no longer generates")
}

fn of_helm_release(before: &Object, after: Option<&Object>) -> Option<&'static str> {
    let identity = |release: &Object| {
        let spec = &release["spec"];
        let or_own = |field: &str| spec[field].as_str().or(release.namespace()).map(str::to_owned);
        let prefix =
            spec["targetNamespace"].as_str().map(|it| format!("{it}-")).unwrap_or_default();
        let name = spec["releaseName"].as_str().map_or(prefix + release.name(), str::to_owned);
        let chart = spec["chart"]["spec"]["chart"].as_str().or(spec["chartRef"]["name"].as_str());
        (name, or_own("targetNamespace"), or_own("storageNamespace"), chart.map(str::to_owned))
    };
    let uninstalls = match after {
        None => before["spec"]["suspend"] != true,
        Some(after) => identity(before) != identity(after),
    };
    uninstalls.then_some("Flux uninstalls the release")
}

fn of_kustomization(before: &Object, after: Option<&Object>) -> Option<&'static str> {
    let spec = &after.unwrap_or(before)["spec"];
    let Some(after) = after else {
        let deletes = match spec["deletionPolicy"].as_str() {
            None | Some("MirrorPrune") => spec["prune"] == true,
            Some(policy) => policy != "Orphan",
        };
        return (deletes && spec["suspend"] != true)
            .then_some("Flux deletes everything that it applied");
    };
    let moves = differs(
        before,
        after,
        &[
            "/spec/path",
            "/spec/sourceRef",
            "/spec/targetNamespace",
            "/spec/namePrefix",
            "/spec/nameSuffix",
            "/spec/components",
        ],
    );
    (spec["prune"] == true && moves).then_some(
        "Flux prunes whatever the source does not have, and that cannot be seen from here",
    )
}
