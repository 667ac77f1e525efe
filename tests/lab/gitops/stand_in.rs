//! What both stand-ins work with: a loop over their objects, a client, Helm and kubectl.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::Running;
use crate::lab::crds::Crd;
use crate::lab::git::git;
use crate::lab::{Client, Cluster, THRIFT, tool};

#[derive(Clone)]
pub struct StandIn {
    pub client: Client,
    pub namespace: String,
    pub folder: PathBuf,
    pub kubeconfig: PathBuf,
}

impl StandIn {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self {
            client: cluster.admin.clone(),
            namespace: namespace.to_owned(),
            folder: tempfile::tempdir_in(&cluster.folder).unwrap().keep(),
            kubeconfig: cluster.kubeconfig.clone(),
        }
    }

    /// Shows `reconcile` each object and its URL, over and over. Giving up on one is its `None`.
    pub fn run(self, kind: &Crd, reconcile: fn(&Self, &str, Value) -> Option<()>) -> Running {
        let (url, (alive, ended)) = (kind.url(&self.namespace), channel::<()>());
        std::thread::spawn(move || {
            while ended.recv_timeout(Duration::from_millis(120)) == Err(RecvTimeoutError::Timeout) {
                for object in items(&self.get(&url).unwrap_or_default()["items"]) {
                    let url = format!("{url}/{}", text(&object["metadata"]["name"]));
                    reconcile(&self, &url, object.clone());
                }
            }
        });
        Box::new(alive)
    }

    pub fn get(&self, url: &str) -> Option<Value> {
        let (status, object) = self.client.send("GET", url, &Value::Null);
        (status == 200).then_some(object)
    }

    pub fn patch(&self, url: &str, manager: &str, patch: &Value) -> Option<Value> {
        let url = format!("{url}?fieldManager={manager}");
        let (status, object) = self.client.send("PATCH", &url, patch);
        (status == 200).then_some(object)
    }

    /// Returns a fresh copy of a repository at a revision, and the commit's hash.
    pub fn checkout(&self, url: &str, revision: &str) -> Result<(TempDir, String), String> {
        let folder = tempfile::tempdir_in(&self.folder).map_err(|cause| cause.to_string())?;
        let git = |args: &[&str]| said(git(folder.path()).args(args).output());
        git(&["init"])?;
        git(&["fetch", "--depth=1", url, revision])?;
        git(&["checkout", "FETCH_HEAD"])?;
        let commit = git(&["rev-parse", "HEAD"])?;
        Ok((folder, commit))
    }

    /// Returns what Kustomize makes of a folder.
    pub fn kustomize(&self, folder: &Path) -> Result<Vec<Value>, String> {
        documents(&self.call("kubectl", &format!("kustomize {}", folder.display()), "")?)
    }

    /// Runs kubectl on these objects.
    pub fn kubectl(&self, args: &str, objects: &[Value]) -> Result<String, String> {
        if objects.is_empty() {
            return Ok(String::new());
        }
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.call("kubectl", &format!("{args} -f -"), &list.to_string())
    }

    /// Returns those of the objects that exist, as the cluster has them.
    pub fn live(&self, objects: &[Value]) -> Result<Vec<Value>, String> {
        let found =
            self.kubectl("get --ignore-not-found --show-managed-fields -o json", objects)?;
        let found: Value = serde_json::from_str(&found).unwrap_or_default();
        Ok(found["items"]
            .as_array()
            .cloned()
            .unwrap_or_else(|| Vec::from_iter(found.is_object().then_some(found))))
    }

    /// Runs Helm or kubectl. The result is what it printed, or its complaint.
    pub fn call(&self, program: &str, args: &str, input: &str) -> Result<String, String> {
        let (program, stdin) = (tool("cluster", program), self.folder.join("stdin"));
        let output = std::fs::write(&stdin, input).and_then(|()| {
            Command::new(&program)
                .args(args.split_whitespace())
                .env_clear()
                .envs(THRIFT)
                .env("PATH", format!("{}:/usr/bin:/bin", program.parent().unwrap().display()))
                .envs(["HOME", "TMPDIR", "HELM_DATA_HOME"].map(|name| (name, &self.folder)))
                .env("KUBECONFIG", &self.kubeconfig)
                .current_dir(&self.folder)
                .stdin(File::open(&stdin)?)
                .output()
        });
        said(output)
    }
}

fn said(output: std::io::Result<Output>) -> Result<String, String> {
    let output = output.map_err(|cause| cause.to_string())?;
    let said = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    output.status.success().then(|| said(&output.stdout)).ok_or_else(|| said(&output.stderr))
}

pub fn documents(yaml: &str) -> Result<Vec<Value>, String> {
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple(yaml).map_err(|cause| cause.to_string())?;
    documents.retain(Value::is_object);
    Ok(documents)
}

/// One of Flux's conditions, for the object as it is now.
pub fn condition(object: &Value, kind: &str, status: &str, reason: &str, message: &str) -> Value {
    let generation = &object["metadata"]["generation"];
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now(), "observedGeneration": generation})
}

/// Helm's arguments for a chart in a repository or a registry.
pub fn chart_arguments(repo: &str, chart: &Value, version: &Value) -> String {
    let (chart, version) = (text(chart), text(version));
    if repo.starts_with("http://") {
        format!("{chart} --repo {repo} --version {version}")
    } else {
        let registry = repo.trim_start_matches("oci://");
        format!("oci://{registry}/{chart} --plain-http --version {version}")
    }
}

/// `patch`, which is refused if the object has changed since it was `seen`.
pub fn if_unchanged(seen: &Value, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
    patch
}

pub fn has_finalizer(object: &Value, name: &str) -> bool {
    items(&object["metadata"]["finalizers"]).iter().any(|finalizer| finalizer == name)
}

pub fn with_finalizers(object: &Value, names: &[&str]) -> Value {
    if_unchanged(object, json!({"metadata": {"finalizers": names}}))
}

pub fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn now() -> String {
    jiff::Timestamp::now().strftime("%FT%TZ").to_string()
}
