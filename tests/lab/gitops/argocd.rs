//! A stand-in for Argo CD. Like the real one, it:
//!
//! - renders without the cluster, and runs Helm's hooks at every sync;
//! - takes a sync's options from the operation alone, and otherwise applies client-side;
//! - leaves the last result in place, and compares only some time after a sync;
//! - calls an object Synced whether or not it is tracked, and may never call a DaemonSet Healthy;
//! - deletes the workload along with an Application that has the finalizer;
//! - adds a finalizer for a chart's delete hooks, and runs them at any delete;
//! - deploys to whichever cluster its Secrets give for the destination;
//! - looks at Git again only now and then, here when it is asked to.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::stand_in::{
    StandIn, chart_arguments, documents, has_finalizer, if_unchanged, is_deleted, items, now, text,
    with_finalizers,
};

const MANAGER: &str = "argocd-application-controller";

const CASCADE: &str = "resources-finalizer.argocd.argoproj.io";
const DELETE_HOOKS: &str = "pre-delete-finalizer.argocd.argoproj.io";
const REFRESH: &str = "argocd.argoproj.io/refresh";

pub fn reconcile(argo: &StandIn, url: &str, app: Value) -> Option<()> {
    let (status, marks) = (&app["status"], &app["metadata"]["annotations"]);
    (marks["argocd.argoproj.io/skip-reconcile"] != "true").then_some(())?;
    let result = &status["operationState"];
    let there = || destination(argo, &app["spec"]["destination"]);
    let patch = if is_deleted(&app) {
        let Rendered { objects, delete_hooks, .. } = render(argo, &app, &Value::Null).ok()?;
        if has_finalizer(&app, DELETE_HOOKS) {
            there()?.kubectl("apply", &delete_hooks).ok()?;
        }
        if has_finalizer(&app, CASCADE) {
            there()?.kubectl("delete --ignore-not-found", &objects).ok()?;
        }
        with_finalizers(&app, &[])
    } else if result["phase"] == "Running" {
        let (phase, message, synced) =
            match sync(argo, &there()?, &app, &result["operation"]["sync"]) {
                Ok(revision) => {
                    ("Succeeded", "successfully synced (all tasks run)".to_owned(), revision)
                }
                Err(message) => ("Failed", message, text(&status["sync"]["revision"]).to_owned()),
            };
        let result = json!({"phase": phase, "message": message, "finishedAt": now(), "syncResult": {"revision": synced}});
        json!({"operation": null, "status": {"operationState": result, "reconciledAt": null}})
    } else if app["operation"].is_object() {
        let result = json!({"phase": "Running", "operation": app["operation"], "startedAt": now()});
        if_unchanged(&app, json!({"status": {"operationState": result}}))
    } else if sources(&status["sync"]["comparedTo"]) != sources(&app["spec"])
        || status["reconciledAt"].is_null()
        || marks[REFRESH].is_string()
    {
        if_unchanged(&app, compare(argo, &there()?, &app).ok()?)
    } else {
        let policy = &app["spec"]["syncPolicy"];
        let is_due = status["sync"]["status"] == "OutOfSync"
            && result["syncResult"]["revision"] != status["sync"]["revision"];
        (policy["automated"].is_object() && is_due).then_some(())?;
        let sync = json!({"syncOptions": policy["syncOptions"]});
        let operation = json!({"initiatedBy": {"automated": true}, "sync": sync});
        if_unchanged(&app, json!({"operation": operation, "status": {"operationState": null}}))
    };
    argo.patch(url, MANAGER, &patch).map(drop)
}

/// Returns the stand-in with the kubeconfig of the destination, if it knows that cluster.
fn destination(argo: &StandIn, wanted: &Value) -> Option<StandIn> {
    if wanted["server"] == "https://kubernetes.default.svc" {
        return Some(argo.clone());
    }
    let selector = "labelSelector=argocd.argoproj.io/secret-type%3Dcluster";
    let secrets = argo.get(&format!("/api/v1/namespaces/{}/secrets?{selector}", argo.namespace))?;
    let field = |secret: &Value, key: &str| {
        String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][key])).unwrap()).unwrap()
    };
    let is_it =
        |secret: &&Value| ["server", "name"].iter().any(|key| wanted[key] == field(secret, key));
    let secret = items(&secrets["items"]).iter().find(is_it)?;
    let login: Value = serde_json::from_str(&field(secret, "config")).ok()?;
    let cluster = json!({"server": field(secret, "server"), "certificate-authority-data": login["tlsClientConfig"]["caData"]});
    let config = json!({
        "current-context": "there",
        "contexts": [{"name": "there", "context": {"cluster": "there", "user": "argo"}}],
        "clusters": [{"name": "there", "cluster": cluster}],
        "users": [{"name": "argo", "user": {"token": login["bearerToken"]}}],
    });
    let kubeconfig = argo.folder.join("destination");
    std::fs::write(&kubeconfig, config.to_string()).ok()?;
    Some(StandIn { kubeconfig, ..argo.clone() })
}

fn sources(spec: &Value) -> &[Value] {
    spec["sources"].as_array().map_or(std::slice::from_ref(&spec["source"]), Vec::as_slice)
}

#[derive(Default)]
struct Rendered {
    hooks: Vec<Value>,
    delete_hooks: Vec<Value>,
    objects: Vec<Value>,
    revision: String,
}

/// Renders the revisions that a `request` for a sync names, or else those of the Application.
fn render(argo: &StandIn, app: &Value, request: &Value) -> Result<Rendered, String> {
    let (sources, namespace) = (sources(&app["spec"]), &app["spec"]["destination"]["namespace"]);
    let source = &sources[0];
    let mut rendered = Rendered::default();
    let mut checkout = None;
    if let Some(at) = sources.iter().position(|source| source["chart"].is_null()) {
        let revisions =
            [&request["revisions"][at], &request["revision"], &sources[at]["targetRevision"]];
        let revision = revisions.into_iter().find_map(Value::as_str).unwrap_or("HEAD");
        let (folder, commit) = argo.checkout(text(&sources[at]["repoURL"]), revision)?;
        (checkout, rendered.revision) = (Some(folder), commit);
    }
    let root = checkout.as_ref().map_or(argo.folder.as_path(), |folder| folder.path());
    let documents = match source["path"].as_str() {
        Some(path) => argo.kustomize(&root.join(path))?,
        None => {
            let helm = &source["helm"];
            let release = helm["releaseName"].as_str().unwrap_or(text(&app["metadata"]["name"]));
            let chart = chart_arguments(
                text(&source["repoURL"]),
                &source["chart"],
                &source["targetRevision"],
            );
            let file = |it: &Value| {
                format!("-f {} ", root.join(text(it).split_once('/').unwrap().1).display())
            };
            let files: String = items(&helm["valueFiles"]).iter().map(file).collect();
            let set = |it: &Value| format!(" --set {}={}", text(&it["name"]), text(&it["value"]));
            let sets: String = items(&helm["parameters"]).iter().map(set).collect();
            let values =
                helm.get("valuesObject").map_or(text(&helm["values"]).to_owned(), Value::to_string);
            let args = format!(
                "template {release} {chart} -n {} --skip-tests {files}-f -{sets}",
                text(namespace)
            );
            documents(&argo.call("helm", &args, &values)?)?
        }
    };
    for mut document in documents {
        if document["metadata"]["namespace"].is_null() {
            document["metadata"]["namespace"] = namespace.clone();
        }
        let marks = &document["metadata"]["annotations"];
        let list =
            match marks["argocd.argoproj.io/hook"].as_str().or(marks["helm.sh/hook"].as_str()) {
                None => &mut rendered.objects,
                Some("pre-delete") => &mut rendered.delete_hooks,
                Some(_) => &mut rendered.hooks,
            };
        list.push(document);
    }
    Ok(rendered)
}

/// Returns the objects as a sync applies them.
fn marked(argo: &StandIn, app: &Value, mut objects: Vec<Value>) -> Result<Vec<Value>, String> {
    let settings = format!("/api/v1/namespaces/{}/configmaps/argocd-cm", argo.namespace);
    let settings = argo.get(&settings).ok_or("argocd-cm is missing")?;
    objects.iter_mut().for_each(|object| track(&settings["data"], app, object));
    Ok(objects)
}

/// Returns the commit that it has synced.
fn sync(argo: &StandIn, there: &StandIn, app: &Value, request: &Value) -> Result<String, String> {
    let has = |option: &str| items(&request["syncOptions"]).iter().any(|given| given == option);
    let Rendered { hooks, mut objects, revision, .. } = render(argo, app, request)?;
    if has("RespectIgnoreDifferences=true") {
        let live = there.live(&objects)?;
        objects.iter_mut().for_each(|object| keep_ignored(app, object, &live));
    }
    let mode = if has("ServerSideApply=true") { "--server-side --force-conflicts" } else { "" };
    let apply = format!("apply --validate=false --field-manager=argocd-controller {mode}");
    there.kubectl("delete --ignore-not-found", &hooks)?;
    there.kubectl(&apply, &hooks)?;
    there.kubectl(&apply, &marked(argo, app, objects)?).map(|_| revision)
}

fn track(settings: &Value, app: &Value, object: &mut Value) {
    let (method, name) =
        (&settings["application.resourceTrackingMethod"], &app["metadata"]["name"]);
    let group = text(&object["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group);
    let prefix = format!("{}:{group}/{}", text(name), text(&object["kind"]));
    let metadata = &mut object["metadata"];
    if text(method).contains("label") {
        metadata["labels"]["app.kubernetes.io/instance"] = name.clone();
    }
    if method != "label" {
        let id = format!("{prefix}:{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
        let annotations = &mut metadata["annotations"];
        annotations["argocd.argoproj.io/tracking-id"] = id.into();
        annotations["argocd.argoproj.io/installation-id"] = settings["installationID"].clone();
    }
}

/// Returns the patch for the Application.
fn compare(argo: &StandIn, there: &StandIn, app: &Value) -> Result<Value, String> {
    let Rendered { objects, delete_hooks, revision, .. } = render(argo, app, &Value::Null)?;
    let live = there.live(&objects)?;
    // A field that Git has dropped is a difference only if an apply would remove it.
    let synced = &app["status"]["operationState"]["syncResult"]["revision"];
    let dry_run = "diff --server-side --force-conflicts --field-manager=argocd-controller";
    let loses_fields = synced.is_string()
        && *synced != revision
        && there.kubectl(dry_run, &marked(argo, app, objects.clone())?).is_err();
    let is_progressing = objects.iter().any(|object| object["kind"] == "DaemonSet");
    let verdict = |is_synced| if is_synced { "Synced" } else { "OutOfSync" };
    let judge = |mut object: Value| {
        keep_ignored(app, &mut object, &live);
        let status = verdict(!loses_fields && live.iter().any(|live| includes(live, &object)));
        json!({"kind": object["kind"], "name": object["metadata"]["name"], "status": status})
    };
    let resources: Vec<_> = objects.into_iter().map(judge).collect();
    let status = verdict(resources.iter().all(|resource| resource["status"] == "Synced"));
    let spec = &app["spec"];
    let compared = json!({"source": spec["source"], "sources": spec["sources"], "destination": spec["destination"]});
    let status = json!({
        "sync": {"status": status, "comparedTo": compared, "revision": revision},
        "health": {"status": if is_progressing { "Progressing" } else { "Healthy" }},
        "resources": resources,
        "reconciledAt": now(),
    });
    let mut finalizers = items(&app["metadata"]["finalizers"]).to_vec();
    finalizers.extend(
        (!delete_hooks.is_empty() && !has_finalizer(app, DELETE_HOOKS))
            .then(|| DELETE_HOOKS.into()),
    );
    Ok(
        json!({"metadata": {"finalizers": finalizers, "annotations": {REFRESH: null}}, "status": status}),
    )
}

fn includes(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, value)| includes(&live[key], value)),
        Value::Array(list) => list.iter().enumerate().all(|(at, item)| includes(&live[at], item)),
        scalar => scalar.is_null() || scalar == live,
    }
}

fn keep_ignored(app: &Value, object: &mut Value, live: &[Value]) {
    let identity = |object: &Value| [object["kind"].clone(), object["metadata"]["name"].clone()];
    let Some(live) = live.iter().find(|live| identity(live) == identity(object)) else { return };
    let rules = items(&app["spec"]["ignoreDifferences"]).iter();
    for rule in rules.filter(|rule| rule["kind"] == live["kind"]) {
        for pointer in items(&rule["jsonPointers"]).iter().map(text) {
            if let (Some(field), Some(kept)) = (object.pointer_mut(pointer), live.pointer(pointer))
            {
                field.clone_from(kept);
            }
        }
    }
}
