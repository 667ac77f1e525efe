//! The check pod: no credentials, no way to write to the node, and an end even if no one cleans up.

use serde_json::{Value, json};

use super::{Slot, Spec};
use crate::engine::Context;
use crate::model::object::Object;
use crate::support::digest::digest;

/// Finds a step's pods again, whichever run left them.
pub const LABEL: &str = "eks-migrate/probe";
pub const CONTAINER: &str = "probe";
const FINGERPRINT: &str = "eks-migrate/fingerprint";

pub fn family(cx: &Context<'_>) -> String {
    digest(&json!([cx.shared.run.plan, cx.step]))[..10].to_owned()
}

pub fn name(cx: &Context<'_>, node: Option<&str>) -> String {
    let suffix = node.map(|node| format!("-{}", &digest(&node.into())[..10]));
    format!("migrate-probe-{}{}", family(cx), suffix.unwrap_or_default())
}

/// Whether a pod ran the check as it is written now.
pub fn is_current(cx: &Context<'_>, pod: &Object) -> bool {
    pod.annotation(FINGERPRINT) == Some(cx.fingerprint(cx.step))
}

impl Spec {
    pub(super) fn pod(&self, cx: &Context<'_>, slot: &Slot) -> Value {
        let paths = || {
            self.host_paths.iter().enumerate().map(|(index, path)| (format!("host-{index}"), path))
        };
        // With no type, a path that is missing would be created on the node.
        let volumes: Value = paths().map(|(name, path)| json!({"name": name, "hostPath": {"path": path, "type": "Directory"}})).collect();
        let mounts: Value = paths()
            .map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true}))
            .collect();
        let mut labels = self.labels.clone();
        labels.insert(LABEL.to_owned(), family(cx));
        // Kubernetes expands `$(NAME)` and `$$` in a command.
        let command: Vec<_> = self.command.iter().map(|word| word.replace('$', "$$")).collect();
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": slot.target.name,
                "namespace": slot.target.namespace,
                "labels": labels,
                "annotations": {FINGERPRINT: cx.fingerprint(cx.step), "eks-migrate/step": format!("{}/{}", cx.shared.run.plan, cx.step)},
            },
            "spec": {
                "nodeName": slot.node,
                "nodeSelector": self.node_selector,
                "tolerations": Vec::from_iter(self.every_node.then(|| json!({"operator": "Exists"}))),
                "restartPolicy": "Never",
                "activeDeadlineSeconds": self.pod_timeout(cx).as_secs() + 60,
                // A pod on a node that is down is then removed at once, not waited for.
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "volumes": volumes,
                "containers": [{
                    "name": CONTAINER,
                    "image": self.image,
                    "command": command,
                    "volumeMounts": mounts,
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "securityContext": {"allowPrivilegeEscalation": false},
                }],
            },
        })
    }
}
