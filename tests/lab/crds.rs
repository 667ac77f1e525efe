//! The custom resources of other projects: their real schemas where `LAB_CRDS` names a folder of
//! them, as `GROUP_PLURAL.yaml`, and otherwise definitions that take any content.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use serde_json::{Value, json};

use super::{Cluster, eventually, tool};

pub struct Crd {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    /// Whether `status` is a subresource.
    pub has_status: bool,
}

impl Crd {
    /// Returns once the kind can be used. Any number of tests may ask for the same one.
    pub fn install(&self, cluster: &Cluster) {
        let schemas = std::env::var_os("LAB_CRDS").filter(|folder| !folder.is_empty());
        self.install_from(cluster, schemas.as_ref().map(Path::new));
    }

    /// With no folder of `schemas`, the definition takes any content.
    pub fn install_from(&self, cluster: &Cluster, schemas: Option<&Path>) {
        static INSTALLED: LazyLock<Mutex<HashSet<PathBuf>>> = LazyLock::new(Mutex::default);
        let file = format!("{}_{}.yaml", self.group, self.plural);
        let own = cluster.folder.join(&file);
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        if installed.contains(&own) {
            return;
        }
        match schemas {
            Some(folder) => install_file(cluster, &folder.join(file), &self.name()),
            None => {
                std::fs::write(&own, self.minimal().to_string()).unwrap();
                install_file(cluster, &own, &self.name());
            }
        }
        installed.insert(own);
    }

    /// Where a namespace's objects of this kind are listed.
    pub fn url(&self, namespace: &str) -> String {
        format!("/apis/{}/{}/namespaces/{namespace}/{}", self.group, self.version, self.plural)
    }

    fn name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    fn minimal(&self) -> Value {
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.name()},
            "spec": {
                "group": self.group,
                "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
                "names": {"kind": self.kind, "plural": self.plural},
                "versions": [{
                    "name": self.version,
                    "served": true,
                    "storage": true,
                    "subresources": if self.has_status { json!({"status": {}}) } else { json!({}) },
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        })
    }
}

/// Applies the definition `name` from a file, and waits until discovery shows its kind.
pub fn install_file(cluster: &Cluster, file: &Path, name: &str) {
    assert!(file.exists(), "{} is missing; add it, or unset LAB_CRDS", file.display());
    let kubectl = |args: &[&str]| {
        let mut kubectl = Command::new(tool("cluster", "kubectl"));
        kubectl.env_clear().env("HOME", &cluster.folder).env("KUBECONFIG", &cluster.kubeconfig);
        let output = kubectl.args(args).output().unwrap();
        output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
    };
    kubectl(&["apply", "--server-side", "--validate=false", "-f", file.to_str().unwrap()]).unwrap();
    eventually(|| kubectl(&["get", name]));
}
