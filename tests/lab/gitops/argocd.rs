//! A stand-in for Argo CD. Like the real one, it:
//!
//! - renders without the cluster, and runs Helm's hooks at every sync;
//! - takes a sync's options from the operation alone, and otherwise applies client-side;
//! - leaves the last result in place, and compares only some time after a sync;
//! - calls an object Synced whether or not it is tracked, and may never call a DaemonSet Healthy;
//! - deletes the workload along with an Application that has the finalizer.

use serde_json::{Value, json};

use super::stand_in::{
    StandIn, chart_arguments, has_finalizer, if_unchanged, is_deleted, items, now, text,
    with_finalizers,
};

const MANAGER: &str = "argocd-application-controller";

pub fn reconcile(argo: &StandIn, url: &str, app: Value) -> Option<()> {
    let (status, source) = (&app["status"], &app["spec"]["source"]);
    let result = &status["operationState"];
    let patch = if is_deleted(&app) {
        has_finalizer(&app, "resources-finalizer.argocd.argoproj.io").then_some(())?;
        kubectl(argo, "delete --ignore-not-found", &render(argo, &app).ok()?.objects).ok()?;
        with_finalizers(&app, &[])
    } else if result["phase"] == "Running" {
        let (phase, message) = match sync(argo, &app, &result["operation"]["sync"]) {
            Ok(()) => ("Succeeded", "successfully synced (all tasks run)".to_owned()),
            Err(message) => ("Failed", message),
        };
        let result = json!({"phase": phase, "message": message, "finishedAt": now()});
        json!({"operation": null, "status": {"operationState": result, "reconciledAt": null}})
    } else if app["operation"].is_object() {
        let result = json!({"phase": "Running", "operation": app["operation"], "startedAt": now()});
        if_unchanged(&app, json!({"status": {"operationState": result}}))
    } else if status["sync"]["comparedTo"]["source"] != *source || status["reconciledAt"].is_null()
    {
        if_unchanged(&app, json!({"status": compare(argo, &app).ok()?}))
    } else {
        let policy = &app["spec"]["syncPolicy"];
        let is_due = status["sync"]["status"] == "OutOfSync" && result.is_null();
        (policy["automated"].is_object() && is_due).then_some(())?;
        let sync = json!({"syncOptions": policy["syncOptions"]});
        if_unchanged(&app, json!({"operation": {"initiatedBy": {"automated": true}, "sync": sync}}))
    };
    argo.patch(url, MANAGER, &patch).map(drop)
}

struct Rendered {
    hooks: Vec<Value>,
    objects: Vec<Value>,
}

fn render(argo: &StandIn, app: &Value) -> Result<Rendered, String> {
    let (source, namespace) = (&app["spec"]["source"], &app["spec"]["destination"]["namespace"]);
    let helm = &source["helm"];
    let release = helm["releaseName"].as_str().unwrap_or(text(&app["metadata"]["name"]));
    let chart =
        chart_arguments(text(&source["repoURL"]), &source["chart"], &source["targetRevision"]);
    let values =
        helm.get("valuesObject").map_or(text(&helm["values"]).to_owned(), Value::to_string);
    let args = format!("template {release} {chart} -n {} --skip-tests -f -", text(namespace));
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple(&argo.call("helm", &args, &values)?)
            .map_err(|cause| cause.to_string())?;
    documents.retain(Value::is_object);
    for document in documents.iter_mut().filter(|each| each["metadata"]["namespace"].is_null()) {
        document["metadata"]["namespace"] = namespace.clone();
    }
    let is_hook =
        |document: &Value| document["metadata"]["annotations"]["helm.sh/hook"].is_string();
    let (hooks, objects) = documents.into_iter().partition(is_hook);
    Ok(Rendered { hooks, objects })
}

fn sync(argo: &StandIn, app: &Value, request: &Value) -> Result<(), String> {
    let has = |option: &str| items(&request["syncOptions"]).iter().any(|given| given == option);
    let Rendered { hooks, mut objects } = render(argo, app)?;
    let settings = format!("/api/v1/namespaces/{}/configmaps/argocd-cm", argo.namespace);
    let settings = argo.get(&settings).ok_or("argocd-cm is missing")?;
    if has("RespectIgnoreDifferences=true") {
        let live = live(argo, &objects)?;
        objects.iter_mut().for_each(|object| keep_ignored(app, object, &live));
    }
    objects.iter_mut().for_each(|object| track(&settings["data"], app, object));
    let mode = if has("ServerSideApply=true") { "--server-side --force-conflicts" } else { "" };
    let apply = format!("apply --validate=false --field-manager=argocd-controller {mode}");
    kubectl(argo, "delete --ignore-not-found", &hooks)?;
    kubectl(argo, &apply, &hooks)?;
    kubectl(argo, &apply, &objects).map(drop)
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

fn compare(argo: &StandIn, app: &Value) -> Result<Value, String> {
    let objects = render(argo, app)?.objects;
    let live = live(argo, &objects)?;
    let is_progressing = objects.iter().any(|object| object["kind"] == "DaemonSet");
    let verdict = |is_synced| if is_synced { "Synced" } else { "OutOfSync" };
    let judge = |mut object: Value| {
        keep_ignored(app, &mut object, &live);
        let status = verdict(live.iter().any(|live| includes(live, &object)));
        json!({"kind": object["kind"], "name": object["metadata"]["name"], "status": status})
    };
    let resources: Vec<_> = objects.into_iter().map(judge).collect();
    let status = verdict(resources.iter().all(|resource| resource["status"] == "Synced"));
    let compared =
        json!({"source": app["spec"]["source"], "destination": app["spec"]["destination"]});
    Ok(json!({
        "sync": {"status": status, "comparedTo": compared},
        "health": {"status": if is_progressing { "Progressing" } else { "Healthy" }},
        "resources": resources,
        "reconciledAt": now(),
    }))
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

fn live(argo: &StandIn, objects: &[Value]) -> Result<Vec<Value>, String> {
    let found = kubectl(argo, "get --ignore-not-found -o json", objects)?;
    let found: Value = serde_json::from_str(&found).unwrap_or_default();
    Ok(found["items"].as_array().cloned().unwrap_or_else(|| vec![found]))
}

fn kubectl(argo: &StandIn, args: &str, objects: &[Value]) -> Result<String, String> {
    if objects.is_empty() {
        return Ok(String::new());
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    argo.call("kubectl", &format!("{args} -f -"), &list.to_string())
}
