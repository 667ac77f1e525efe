//! Builds the check pod. It has no credentials, cannot write to the node, and ends by itself.

use serde_json::{Value, json};

use super::{PlannedPod, Spec};
use crate::engine::Context;
use crate::model::object::Object;
use crate::support::digest::digest;

/// The label that identifies a step's pods, whichever run left them.
pub const LABEL: &str = "eks-migrate/probe";
pub const CONTAINER: &str = "probe";
const FINGERPRINT: &str = "eks-migrate/fingerprint";

pub fn label_value(cx: &Context<'_>) -> String {
    digest(&json!([cx.shared.run.plan, cx.step]))[..10].to_owned()
}

pub fn name(cx: &Context<'_>, node: Option<&str>) -> String {
    let suffix = node.map(|node| format!("-{}", &digest(node)[..10]));
    format!("migrate-probe-{}{}", label_value(cx), suffix.unwrap_or_default())
}

/// Whether a pod ran the check as it is written now.
pub fn is_current(cx: &Context<'_>, pod: &Object) -> bool {
    pod.annotation(FINGERPRINT) == Some(cx.fingerprint(cx.step))
}

impl Spec {
    pub(super) fn pod(&self, cx: &Context<'_>, planned: &PlannedPod) -> Value {
        let paths = || {
            self.host_paths.iter().enumerate().map(|(index, path)| (format!("host-{index}"), path))
        };
        // With no type, a path that is missing would be created on the node.
        let volumes: Value = paths().map(|(name, path)| json!({"name": name, "hostPath": {"path": path, "type": "Directory"}})).collect();
        let mounts: Value = paths()
            .map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true}))
            .collect();
        let mut labels = self.labels.clone();
        labels.insert(LABEL.to_owned(), label_value(cx));
        // Kubernetes expands `$(NAME)` and `$$` in a command.
        let command: Vec<_> = self.command.iter().map(|word| word.replace('$', "$$")).collect();
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": planned.target.name,
                "namespace": planned.target.namespace,
                "labels": labels,
                "annotations": {FINGERPRINT: cx.fingerprint(cx.step), "eks-migrate/step": format!("{}/{}", cx.shared.run.plan, cx.step)},
            },
            "spec": {
                "nodeName": planned.node,
                "nodeSelector": self.node_selector,
                "tolerations": Vec::from_iter(self.every_node.then(|| json!({"operator": "Exists"}))),
                "restartPolicy": "Never",
                // Nothing sets this condition, so no Service sends the pod traffic, whatever its labels.
                "readinessGates": [{"conditionType": "eks-migrate/never"}],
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

/// Makes a pod fit the `restricted` Pod Security level. It then runs as `nobody`.
pub fn restrict(pod: &mut Value) {
    json_patch::merge(
        &mut pod["spec"]["securityContext"],
        &json!({"runAsNonRoot": true, "runAsUser": 65534}),
    );
    pod["spec"]["containers"][0]["securityContext"]["capabilities"] = json!({"drop": ["ALL"]});
}
