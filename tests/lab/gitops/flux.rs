//! A stand-in for Flux's source and Helm controllers. Like the real ones, it:
//!
//! - looks for the release under Flux's default name and namespace, unless told otherwise;
//! - upgrades what it finds with the HelmRelease's values alone, whenever they change, and
//!   else installs another;
//! - applies the chart's crds folder at an upgrade too, unless told to skip it;
//! - uninstalls the release when the HelmRelease is deleted, unless that is suspended;
//! - makes a HelmChart, and leaves it behind.

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::client::Body;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::task::JoinHandle;

use super::stand_in::{
    StandIn, chart_arguments, condition, documents, has_finalizer, is_deleted, items, now, text,
    with_finalizers,
};
use super::{HELM_CHARTS, HELM_RELEASES, HELM_REPOSITORIES, Running};
use crate::lab::Client;
use crate::lab::http::serve;

const MANAGER: &str = "helm-controller";
const FINALIZER: &str = "finalizers.fluxcd.io";

/// A post-renderer for Helm, which takes the labels to add as its arguments.
const LABELLER: &str = "
apiVersion: v1
type: postrenderer/v1
name: label
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand: [{command: sh, args: [$HELM_PLUGIN_DIR/label.sh]}]
";
/// kubectl prints nothing between one object and the next.
const LABEL: &str =
    r#"kubectl label --local --overwrite -f - -o yaml "$@" | awk '/^apiVersion:/ {print "---"} 1'"#;

pub fn start(flux: StandIn) -> Running {
    let client = flux.client.clone();
    let (server, relay) = serve(move |request| as_controller(client.clone(), request));
    let config = json!({
        "current-context": "flux",
        "contexts": [{"name": "flux", "context": {"cluster": "lab"}}],
        "clusters": [{"name": "lab", "cluster": {"server": server}}],
    });
    let (kubeconfig, plugin) = (flux.folder.join("kubeconfig"), flux.folder.join("plugins/label"));
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    std::fs::create_dir_all(&plugin).unwrap();
    std::fs::write(plugin.join("plugin.yaml"), LABELLER).unwrap();
    std::fs::write(plugin.join("label.sh"), LABEL).unwrap();
    let running = StandIn { kubeconfig, ..flux }.run(&HELM_RELEASES, reconcile);
    Box::new((running, Relay(relay)))
}

struct Relay(JoinHandle<()>);

impl Drop for Relay {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Passes Helm's requests on under Flux's name, which the program has no flag for.
async fn as_controller(
    client: Client,
    request: http::Request<Incoming>,
) -> Result<http::Response<Body>, String> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.map_err(|cause| cause.to_string())?.to_bytes();
    let url = head.uri.to_string().replace("fieldManager=helm", &format!("fieldManager={MANAGER}"));
    head.uri = url.parse().unwrap();
    head.headers.remove("host");
    head.headers.insert("user-agent", MANAGER.parse().unwrap());
    let request = http::Request::from_parts(head, Body::from(body));
    client.0.send(request).await.map_err(|cause| cause.to_string())
}

fn reconcile(flux: &StandIn, url: &str, object: Value) -> Option<()> {
    let (spec, generation) = (&object["spec"], &object["metadata"]["generation"]);
    let (name, is_suspended) = (release_name(&object), spec["suspend"] == true);
    let namespace = spec["storageNamespace"].as_str().unwrap_or(&flux.namespace);
    if is_deleted(&object) {
        if !is_suspended && object["status"]["history"].is_array() {
            let uninstall = format!("uninstall {name} -n {namespace} --ignore-not-found");
            flux.call("helm", &uninstall, "").ok()?;
        }
        return flux.patch(url, MANAGER, &with_finalizers(&object, &[])).map(drop);
    }
    if !has_finalizer(&object, FINALIZER) {
        return flux.patch(url, MANAGER, &with_finalizers(&object, &[FINALIZER])).map(drop);
    }
    let values = values(flux, spec)?.to_string();
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(&values)));
    let status = &object["status"];
    let is_new = status["observedGeneration"] != *generation
        || status["lastAttemptedConfigDigest"] != digest;
    (!is_suspended && is_new).then_some(())?;

    let chart = &spec["chart"]["spec"];
    let metadata =
        json!({"name": format!("{}-{}", flux.namespace, text(&object["metadata"]["name"]))});
    let made = json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "HelmChart", "metadata": metadata, "spec": chart});
    flux.client.send(
        "POST",
        &format!("{}?fieldManager={MANAGER}", HELM_CHARTS.url(&flux.namespace)),
        &made,
    );
    let sources = HELM_REPOSITORIES.url(&flux.namespace);
    let source = flux.get(&format!("{sources}/{}", text(&chart["sourceRef"]["name"])))?;
    let source = chart_arguments(text(&source["spec"]["url"]), &chart["chart"], &chart["version"]);
    if spec["upgrade"]["crds"] != "Skip" {
        let definitions =
            documents(&flux.call("helm", &format!("show crds {source}"), "").ok()?).ok()?;
        flux.kubectl(
            &format!("apply --server-side --force-conflicts --field-manager={MANAGER}"),
            &definitions,
        )
        .ok()?;
    }
    let release = format!("{name} -n {namespace}");
    let last = flux.call("helm", &format!("get metadata {release} -o json"), "");
    let last: Value = serde_json::from_str(&last.unwrap_or_default()).unwrap_or_default();
    let force = if last["applyMethod"] == "ssa" { "--force-conflicts" } else { "" };
    let label = "--post-renderer-args helm.toolkit.fluxcd.io";
    let upgrade = format!(
        "upgrade {release} {source} --install --take-ownership --reset-values -f - {force} --history-max {}
         --post-renderer label {label}/name={} {label}/namespace={}",
        spec["maxHistory"].as_u64().unwrap_or(5),
        text(&object["metadata"]["name"]),
        flux.namespace,
    );
    let upgraded = flux.call("helm", &upgrade, &values);

    let condition =
        |kind, status, reason, message| condition(&object, kind, status, reason, message);
    let conditions = match &upgraded {
        Ok(_) => vec![condition("Ready", "True", "UpgradeSucceeded", "Helm upgrade succeeded")],
        Err(message) => vec![
            condition("Stalled", "True", "RetriesExceeded", "Failed to upgrade after 1 attempt(s)"),
            condition("Ready", "False", "UpgradeFailed", message),
        ],
    };
    let snapshot = json!({
        "name": name,
        "namespace": namespace,
        "version": last["revision"].as_u64().unwrap_or(0) + 1,
        "status": if upgraded.is_ok() { "deployed" } else { "failed" },
        "chartName": chart["chart"],
        "chartVersion": chart["version"],
        "configDigest": "",
        "digest": "",
        "firstDeployed": now(),
        "lastDeployed": now(),
    });
    let status = json!({"observedGeneration": generation, "conditions": conditions, "lastAttemptedConfigDigest": digest, "history": [snapshot]});
    flux.patch(&format!("{url}/status"), MANAGER, &json!({"status": status})).map(drop)
}

/// Returns the merged values, or `None` while a source of them is missing.
fn values(flux: &StandIn, spec: &Value) -> Option<Value> {
    let mut all = json!({});
    for source in items(&spec["valuesFrom"]) {
        let kind = text(&source["kind"]).to_lowercase();
        let found = flux.get(&format!(
            "/api/v1/namespaces/{}/{kind}s/{}",
            flux.namespace,
            text(&source["name"])
        ))?;
        let stored = text(&found["data"]["values.yaml"]);
        let yaml = if kind == "secret" {
            String::from_utf8(BASE64_STANDARD.decode(stored).ok()?).ok()?
        } else {
            stored.to_owned()
        };
        documents(&yaml).ok()?.iter().for_each(|layer| json_patch::merge(&mut all, layer));
    }
    spec.get("values").into_iter().for_each(|layer| json_patch::merge(&mut all, layer));
    Some(all)
}

fn release_name(object: &Value) -> String {
    let (spec, name) = (&object["spec"], text(&object["metadata"]["name"]));
    match (spec["releaseName"].as_str(), spec["targetNamespace"].as_str()) {
        (Some(given), _) => given.to_owned(),
        (None, Some(target)) => format!("{target}-{name}"),
        (None, None) => name.to_owned(),
    }
}
