//! A stand-in for Flux's Git source and its Kustomize controller. Like the real ones, it:
//!
//! - fetches only now and then, here when it is asked to, and applies whichever commit it has;
//! - takes over the fields that kubectl owns, and so deletes those that Git lacks;
//! - prunes when a Kustomization is deleted, if that says so and is not suspended.

use serde_json::{Value, json};

use super::GIT_REPOSITORIES;
use super::stand_in::{
    StandIn, condition, has_finalizer, is_deleted, items, text, with_finalizers,
};

const MANAGER: &str = "kustomize-controller";
const FINALIZER: &str = "finalizers.fluxcd.io";

pub fn fetch(flux: &StandIn, url: &str, source: Value) -> Option<()> {
    let (spec, status) = (&source["spec"], &source["status"]);
    let requested = &source["metadata"]["annotations"]["reconcile.fluxcd.io/requestedAt"];
    (status["artifact"].is_null() || status["lastHandledReconcileAt"] != *requested)
        .then_some(())?;
    let name = ["commit", "tag", "branch"].iter().find_map(|kind| spec["ref"][kind].as_str())?;
    let (_, commit) = flux.checkout(text(&spec["url"]), name).ok()?;
    let status = json!({
        "observedGeneration": source["metadata"]["generation"],
        "lastHandledReconcileAt": requested,
        "artifact": {"revision": format!("{name}@sha1:{commit}")},
        "conditions": [condition(&source, "Ready", "True", "Succeeded", "stored artifact")],
    });
    flux.patch(&format!("{url}/status"), "source-controller", &json!({"status": status})).map(drop)
}

pub fn reconcile(flux: &StandIn, url: &str, object: Value) -> Option<()> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let source =
        format!("{}/{}", GIT_REPOSITORIES.url(&flux.namespace), text(&spec["sourceRef"]["name"]));
    let source = flux.get(&source).unwrap_or_default();
    let revision = text(&source["status"]["artifact"]["revision"]);
    let build = || {
        let commit = revision.rsplit(':').next().unwrap_or_default();
        let (folder, _) = flux.checkout(text(&source["spec"]["url"]), commit)?;
        flux.kustomize(&folder.path().join(text(&spec["path"])))
    };
    if is_deleted(&object) {
        if spec["prune"] == true && spec["suspend"] != true {
            flux.kubectl("delete --ignore-not-found", &build().ok()?).ok()?;
        }
        return flux.patch(url, MANAGER, &with_finalizers(&object, &[])).map(drop);
    }
    if !has_finalizer(&object, FINALIZER) {
        return flux.patch(url, MANAGER, &with_finalizers(&object, &[FINALIZER])).map(drop);
    }
    let generation = &object["metadata"]["generation"];
    let is_new =
        status["observedGeneration"] != *generation || status["lastAttemptedRevision"] != revision;
    (spec["suspend"] != true && !revision.is_empty() && is_new).then_some(())?;

    let mut status = json!({"observedGeneration": generation, "lastAttemptedRevision": revision});
    let ready = match build().and_then(|objects| apply(flux, &object, objects)) {
        Ok(entries) => {
            status["inventory"] = json!({"entries": entries});
            status["lastAppliedRevision"] = revision.into();
            condition(&object, "Ready", "True", "ReconciliationSucceeded", "Applied revision")
        }
        Err(message) => condition(&object, "Ready", "False", "ReconciliationFailed", &message),
    };
    status["conditions"] = json!([ready]);
    flux.patch(&format!("{url}/status"), MANAGER, &json!({"status": status})).map(drop)
}

/// Returns the inventory.
fn apply(flux: &StandIn, owner: &Value, mut objects: Vec<Value>) -> Result<Vec<Value>, String> {
    for object in &mut objects {
        for field in ["name", "namespace"] {
            let label = format!("kustomize.toolkit.fluxcd.io/{field}");
            object["metadata"]["labels"][label] = owner["metadata"][field].clone();
        }
    }
    for live in flux.live(&objects)? {
        if let Some(entries) = without_kubectl(items(&live["metadata"]["managedFields"])) {
            let patch = json!({"metadata": {"managedFields": entries}});
            flux.kubectl(&format!("patch --type=merge --patch={patch}"), &[live])?;
        }
    }
    flux.kubectl(
        &format!(
            "apply --server-side --force-conflicts --validate=false --field-manager={MANAGER}"
        ),
        &objects,
    )?;
    let entry = |object: &Value| {
        let (group, version) = text(&object["apiVersion"]).rsplit_once('/').unwrap_or(("", "v1"));
        let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
        json!({"id": format!("{namespace}_{}_{group}_{}", name.replace(':', "__"), text(&object["kind"])), "v": version})
    };
    Ok(objects.iter().map(entry).collect())
}

/// Merges kubectl's entries into Flux's own, if there are any.
fn without_kubectl(entries: &[Value]) -> Option<Vec<Value>> {
    let is_kubectl = |it: &Value| {
        let name = text(&it["manager"]);
        (name.starts_with("kubectl") || name == "before-first-apply") && it["subresource"].is_null()
    };
    let mut own = entries.iter().find(|it| is_kubectl(it))?.clone();
    let (taken, mut others): (Vec<_>, Vec<_>) =
        entries.iter().cloned().partition(|it| is_kubectl(it) || it["manager"] == MANAGER);
    taken.iter().for_each(|entry| json_patch::merge(&mut own["fieldsV1"], &entry["fieldsV1"]));
    json_patch::merge(&mut own, &json!({"manager": MANAGER, "operation": "Apply"}));
    others.push(own);
    Some(others)
}
