//! Judges a pod by its last state. A pod that never ran proves nothing, whatever was expected.

use std::str::FromStr;

use super::codes::{PROBE_FAILED, PROBE_NEVER_RAN};
use super::pod::CONTAINER;
use crate::clients::k8s::{LogTail, Query};
use crate::engine::View;
use crate::model::finding::Finding;
use crate::model::object::health::{container_state, not_ready_reason};
use crate::model::object::{Object, ObjectRef, Resource, text};

/// The field of a saved pod's status that holds what it printed.
pub const OUTPUT: &str = "probeOutput";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Expect {
    #[default]
    Success,
    Failure,
}

impl FromStr for Expect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "success" | "succeed" => Ok(Self::Success),
            "failure" | "fail" => Ok(Self::Failure),
            _ => Err(format!("expected `success` or `failure`, found `{text}`")),
        }
    }
}

crate::support::yaml::text_field!(Expect);

impl Expect {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Success => "succeed",
            Self::Failure => "fail",
        }
    }

    /// Returns a finding, or `None` if the pod did as expected.
    pub fn judge(self, pod: &Object) -> Option<Finding> {
        let (code, cause, remedy) = match exit_code(pod) {
            Ok(exit) if (exit == 0) == (self == Self::Success) => return None,
            Ok(exit) => {
                let cause = format!("the command should {} and exited with {exit}", self.verb());
                (PROBE_FAILED, cause, "repair it and apply again, or roll back")
            }
            Err(reason) => (
                PROBE_NEVER_RAN,
                reason,
                "check the image, the command, the host paths and `podTimeout`",
            ),
        };
        let subject = pod["spec"]["nodeName"]
            .as_str()
            .map_or_else(|| format!("pod/{}", pod.name()), |node| format!("node/{node}"));
        let output = text(&pod["status"][OUTPUT]).lines().map(|line| format!("\n| {line}"));
        Some(Finding::new(code, subject, cause + &output.collect::<String>(), remedy))
    }
}

/// Returns the command's own exit code, or why there is none.
fn exit_code(pod: &Object) -> Result<i64, String> {
    let status = &pod["status"];
    let state = container_state(pod, CONTAINER);
    if let Some(reason) = status["reason"].as_str() {
        return Err(format!("the pod was stopped: {reason}"));
    }
    match (state["terminated"]["exitCode"].as_i64(), text(&state["terminated"]["reason"])) {
        (Some(exit @ (126 | 127)), _) => {
            Err(format!("the command was not found or cannot be run (exit {exit})"))
        }
        (Some(137), _) => Err("the command was killed".to_owned()),
        (Some(exit), "" | "Completed" | "Error") => Ok(exit),
        (Some(_), reason) => Err(format!("the container ended with {reason}")),
        (None, _) if state["running"].is_object() => {
            Err("the command did not finish in time".to_owned())
        }
        (None, _) => Err(format!(
            "it did not start in time{}",
            not_ready_reason(pod).map(|why| format!(": {why}")).unwrap_or_default()
        )),
    }
}

/// Returns what the pod printed or, if it never started, what Kubernetes said about it.
pub async fn output(view: &View, target: &ObjectRef, pod: &Object) -> String {
    let state = container_state(pod, CONTAINER);
    if let Some(message) = state["terminated"]["message"].as_str() {
        return message.to_owned();
    }
    if state["terminated"].is_object() || state["running"].is_object() {
        return view
            .logs(target, CONTAINER, LogTail::SHORT)
            .await
            .unwrap_or_else(|error| format!("({error})"));
    }
    let events = view
        .list(&Query::new(&Resource::events(), target.namespace.as_deref()))
        .await
        .unwrap_or_default();
    let warnings = events
        .iter()
        .filter(|event| event["involvedObject"]["uid"] == pod.uid() && event["type"] == "Warning");
    warnings.map(|event| format!("{}\n", text(&event["message"]))).take(3).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_the_commands_own_failure_is_the_expected_one() {
        let sidecar = json!({"name": "a-proxy", "state": {"terminated": {"exitCode": 1}}});
        let judge = |state: Value| {
            Expect::Failure
                .judge(&json!({"status": {"containerStatuses": [sidecar.clone(), {"name": CONTAINER, "state": state}]}}).into())
                .map(|finding| finding.code)
        };
        assert_eq!(judge(json!({"terminated": {"exitCode": 1, "reason": "Error"}})), None);
        assert_eq!(
            judge(json!({"terminated": {"exitCode": 0, "reason": "Completed"}})),
            Some(PROBE_FAILED)
        );
        for state in [
            json!({"terminated": {"exitCode": 127, "reason": "Error"}}),
            json!({"terminated": {"exitCode": 128, "reason": "StartError"}}),
            json!({"terminated": {"exitCode": 137, "reason": "Error"}}),
            json!({"waiting": {"reason": "ImagePullBackOff"}}),
            json!({"running": {}}),
        ] {
            assert_eq!(judge(state), Some(PROBE_NEVER_RAN));
        }
    }
}
