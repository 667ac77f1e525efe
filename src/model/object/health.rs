//! Conditions that an object can be waited on for, each a predicate over an object or its absence.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde_json::Value;

use super::{Object, items, text};
use crate::support::text::some_of;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    Rollout,
    /// No object has the name, or none with this UID.
    Deleted(Option<String>),
    Status {
        kind: String,
        status: String,
    },
    /// One container of a pod has ended or cannot start, or the deadline `by` has passed.
    Finished {
        container: &'static str,
        by: Timestamp,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Met,
    /// The condition is not met yet. The text says how far it is.
    Pending(String),
    /// Waiting longer will not help.
    Failed(String),
}

impl Condition {
    pub fn established() -> Self {
        Self::Status { kind: "Established".into(), status: "True".into() }
    }

    pub fn check(&self, object: Option<&Object>) -> Progress {
        match (self, object) {
            (Self::Deleted(_) | Self::Finished { .. }, None) => Progress::Met,
            (Self::Finished { container, by }, Some(pod))
                if has_ended(pod, container) || Timestamp::now() >= *by =>
            {
                Progress::Met
            }
            (Self::Finished { .. }, Some(pod)) => Progress::Pending(
                not_ready_reason(pod)
                    .unwrap_or_else(|| format!("it is {}", text(&pod["status"]["phase"]))),
            ),
            (Self::Deleted(Some(uid)), Some(object)) if object.uid() != uid => Progress::Met,
            (_, None) => Progress::Pending("it does not exist yet".into()),
            (_, Some(object)) if object.is_terminating() => {
                Progress::Pending(why_terminating(object))
            }
            (Self::Deleted(_), Some(_)) => Progress::Pending("it is still there".into()),
            (Self::Rollout, Some(object)) => rollout(object),
            (Self::Status { kind, status }, Some(object)) => status_condition(object, kind, status),
        }
    }
}

/// Explains why a terminating object still exists.
pub fn why_terminating(object: &Object) -> String {
    let reported = items(&object["status"]["conditions"]).iter().filter(|condition| {
        text(&condition["type"]).starts_with("Namespace") && condition["status"] == "True"
    });
    let finalizers = object.finalizers().map(|name| format!("finalizer {name}"));
    let causes: Vec<_> = finalizers
        .chain(reported.map(|condition| text(&condition["message"]).to_owned()))
        .collect();
    match causes.as_slice() {
        [] => "it is terminating".to_owned(),
        causes => format!("it is terminating, held by: {}", some_of(causes, 3)),
    }
}

pub fn find_condition<'a>(object: &'a Object, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"])
        .iter()
        .find(|condition| text(&condition["type"]).eq_ignore_ascii_case(kind))
}

pub fn is_ready(pod: &Object) -> bool {
    find_condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True")
}

/// Returns a container's state. It looks by name, since a webhook may have added containers.
pub fn container_state<'a>(pod: &'a Object, name: &str) -> &'a Value {
    let mut statuses = items(&pod["status"]["containerStatuses"]).iter();
    statuses.find(|status| status["name"] == name).map_or(&Value::Null, |status| &status["state"])
}

fn has_ended(pod: &Object, container: &str) -> bool {
    let state = container_state(pod, container);
    state["terminated"].is_object()
        || pod["status"]["phase"] == "Failed"
        || matches!(
            text(&state["waiting"]["reason"]),
            "InvalidImageName" | "ErrImageNeverPull" | "CreateContainerConfigError"
        )
}

fn is_behind(observed: &Value, object: &Object) -> bool {
    observed.as_i64() < object["metadata"]["generation"].as_i64()
}

const UNSEEN: &str = "its controller has not seen the latest change";

fn status_condition(object: &Object, kind: &str, wanted: &str) -> Progress {
    let Some(condition) = find_condition(object, kind) else {
        return Progress::Pending(format!("it has no condition {kind} yet"));
    };
    let observed = [&condition["observedGeneration"], &object["status"]["observedGeneration"]];
    let status = text(&condition["status"]);
    if observed
        .into_iter()
        .find(|seen| seen.is_number())
        .is_some_and(|seen| is_behind(seen, object))
    {
        Progress::Pending(UNSEEN.into())
    } else if status.eq_ignore_ascii_case(wanted) {
        Progress::Met
    } else {
        let reason = condition["message"].as_str().map(|message| format!(": {message}"));
        Progress::Pending(format!("{kind} is {status}{}", reason.unwrap_or_default()))
    }
}

/// Whether a change to the pod template leaves the running pods as they are.
pub fn keeps_old_pods(workload: &Value) -> bool {
    let (spec, strategy) = (&workload["spec"], &workload["spec"]["updateStrategy"]);
    let held = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let holds_all = held >= spec["replicas"].as_i64().unwrap_or(1).max(1);
    strategy["type"] == "OnDelete" || spec["paused"] == true || holds_all
}

fn rollout(object: &Object) -> Progress {
    let spec = &object["spec"];
    let status = &object["status"];
    if is_behind(&status["observedGeneration"], object) {
        return Progress::Pending(UNSEEN.into());
    }
    let number = |field: &str| status[field].as_i64().unwrap_or(0);
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let (wanted, updated, available) = match text(&object["kind"]) {
        "DaemonSet" => ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"]
            .map(number)
            .into(),
        "StatefulSet" => {
            let held = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            (replicas, number("updatedReplicas") + held, number("readyReplicas"))
        }
        _ => (replicas, number("updatedReplicas"), number("availableReplicas")),
    };
    let surplus = number("replicas") - wanted;
    let pending = if updated < wanted {
        format!("{updated} of {wanted} pods updated")
    } else if available < wanted {
        format!("{available} of {wanted} pods available")
    } else if surplus > 0 {
        format!("{surplus} of the old pods still running")
    } else {
        return Progress::Met;
    };
    let stalled = find_condition(object, "Progressing")
        .is_some_and(|progressing| progressing["reason"] == "ProgressDeadlineExceeded");
    if stalled {
        Progress::Failed(format!("it passed its progress deadline with {pending}"))
    } else if updated < wanted && keeps_old_pods(object) {
        Progress::Failed(format!("{pending}, and it is paused or set to OnDelete"))
    } else {
        Progress::Pending(pending)
    }
}

/// Returns the reason that a pod's status gives for not being ready.
pub fn not_ready_reason(pod: &Object) -> Option<String> {
    let status = &pod["status"];
    let containers =
        items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    let unscheduled = find_condition(pod, "PodScheduled").filter(|c| c["status"] == "False");
    let cause = containers
        .map(|container| &container["state"]["waiting"])
        .chain(unscheduled)
        .find(|cause| cause["reason"].as_str().is_some_and(|reason| reason != "PodInitializing"))?;
    let detail = cause["message"].as_str().map(|message| format!(" ({message})"));
    Some(format!("pod {}: {}{}", pod.name(), text(&cause["reason"]), detail.unwrap_or_default()))
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let status =
            |kind: &str, status: &str| Self::Status { kind: kind.into(), status: status.into() };
        match text.split('=').collect::<Vec<_>>()[..] {
            ["rollout"] => Ok(Self::Rollout),
            ["deleted" | "delete"] => Ok(Self::Deleted(None)),
            ["condition", kind] if !kind.is_empty() => Ok(status(kind, "True")),
            ["condition", kind, wanted] if !kind.is_empty() => Ok(status(kind, wanted)),
            _ => Err(format!("expected `rollout`, `deleted` or `condition=NAME`, found `{text}`")),
        }
    }
}

/// Completes "waiting for the object to ...".
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rollout => f.write_str("roll out"),
            Self::Deleted(_) => f.write_str("be gone"),
            Self::Finished { .. } => f.write_str("finish"),
            Self::Status { kind, status } if status == "True" => write!(f, "be {kind}"),
            Self::Status { kind, status } => write!(f, "have {kind}={status}"),
        }
    }
}

crate::support::yaml::text_field!(Condition);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(generation: i64, [total, updated, available]: [i64; 3]) -> Object {
        let status = json!({"observedGeneration": 2, "replicas": total,
            "updatedReplicas": updated, "availableReplicas": available});
        json!({"kind": "Deployment", "metadata": {"generation": generation},
            "spec": {"replicas": 2}, "status": status})
        .into()
    }

    #[test]
    fn a_rollout_is_complete_only_when_current_updated_available_and_alone() {
        let met = |object| Condition::Rollout.check(Some(&object)) == Progress::Met;
        assert!(met(deployment(2, [2, 2, 2])));
        assert!(!met(deployment(3, [2, 2, 2])));
        for counts in [[2, 1, 2], [2, 2, 1], [3, 2, 2]] {
            assert!(!met(deployment(2, counts)), "{counts:?}");
        }
    }

    #[test]
    fn a_partition_keeps_the_old_pods_only_if_it_covers_them_all() {
        let keeps = |replicas: i64, partition: i64| {
            let strategy = json!({"rollingUpdate": {"partition": partition}});
            keeps_old_pods(&json!({"spec": {"replicas": replicas, "updateStrategy": strategy}}))
        };
        assert_eq!([keeps(3, 2), keeps(3, 3), keeps(0, 0)], [false, true, false]);
    }

    #[test]
    fn a_condition_from_an_older_generation_does_not_count() {
        let check = |observed: i64| {
            let ready = json!({"type": "Ready", "status": "True", "observedGeneration": observed});
            let object = json!({"metadata": {"generation": 2}, "status": {"conditions": [ready]}});
            "condition=ready".parse::<Condition>().unwrap().check(Some(&object.into()))
        };
        assert_eq!(check(2), Progress::Met);
        assert_ne!(check(1), Progress::Met);
    }
}
