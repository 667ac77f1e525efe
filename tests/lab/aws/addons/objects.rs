//! What EKS does to an add-on's objects: server-side applies under the field manager `eks`.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::lab::{Cluster, THRIFT, tool};

/// The code and the message of a health issue.
type Issue = (&'static str, String);

const APPLY: [&str; 3] = ["apply", "--server-side", "--field-manager=eks"];
const CONFLICT: &str = "ConfigurationConflict";

#[derive(Clone)]
pub struct Applier {
    kubeconfig: PathBuf,
    home: PathBuf,
}

impl Applier {
    pub fn on(cluster: &Cluster) -> Self {
        Self { kubeconfig: cluster.kubeconfig.clone(), home: cluster.folder.clone() }
    }

    /// With `PRESERVE`, an object that has a conflict is left as it is.
    pub fn apply(&self, mut objects: Vec<Value>, addon: &Value, mode: &str) -> Result<(), Issue> {
        let has_identity = addon["podIdentityAssociations"][0].is_string();
        let role =
            Some(&addon["serviceAccountRoleArn"]).filter(|it| it.is_string() && !has_identity);
        let account = objects.iter_mut().find(|object| object["kind"] == "ServiceAccount");
        if let Some((account, role)) = account.zip(role) {
            account["metadata"]["annotations"]["eks.amazonaws.com/role-arn"] = role.clone();
        }
        let apply = |flags: &[&str]| self.kubectl(&[&APPLY, flags].concat(), &objects);
        match mode {
            "OVERWRITE" => apply(&["--force-conflicts"]),
            "PRESERVE" => apply(&[]).or_else(|it| if it.0 == CONFLICT { Ok(()) } else { Err(it) }),
            _ => apply(&["--dry-run=server"]).and_then(|()| apply(&[])),
        }
    }

    pub fn delete(&self, objects: &[Value]) -> Result<(), Issue> {
        self.kubectl(&["delete", "--ignore-not-found", "--wait=false"], objects)
    }

    fn kubectl(&self, args: &[&str], objects: &[Value]) -> Result<(), Issue> {
        let objects = Vec::from_iter(objects.iter().filter(|object| !object.is_null()));
        if objects.is_empty() {
            return Ok(());
        }
        let mut kubectl = Command::new(tool("cluster", "kubectl"));
        kubectl
            .env_clear()
            .envs(THRIFT)
            .env("KUBECONFIG", &self.kubeconfig)
            .env("HOME", &self.home);
        kubectl.args(args).args(["-f", "-"]);
        kubectl.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = kubectl.spawn().unwrap();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        child.stdin.take().unwrap().write_all(list.to_string().as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr).into_owned();
        match complaint.lines().find(|line| line.contains("conflict")) {
            _ if output.status.success() => Ok(()),
            Some(line) => Err((CONFLICT, format!("Conflicts found when trying to apply.\n{line}"))),
            None => Err(("AdmissionRequestDenied", complaint)),
        }
    }
}
