//! Collects the errors that the controller has reported, in events and in its log.

use serde_json::Value;

use crate::clients::k8s::{LogTail, Query};
use crate::engine::View;
use crate::error::Result;
use crate::features::ingress::alb::Controller;
use crate::model::object::health::{container_state, not_ready_reason};
use crate::model::object::{Object, Resource, text};

const MAX_LINES: usize = 3;

/// Lists events, oldest first. They only add detail, so a failure to read them is ignored.
async fn events(
    view: &View,
    namespace: Option<&str>,
    about: impl Fn(&Value) -> bool,
) -> Vec<Object> {
    let mut events =
        view.list(&Query::new(&Resource::events(), namespace)).await.unwrap_or_default();
    events.retain(|event| about(&event["involvedObject"]));
    events.sort_by_key(|event| {
        let times = [&event["lastTimestamp"], &event["metadata"]["creationTimestamp"]];
        times.into_iter().find_map(|time| text(time).parse::<jiff::Timestamp>().ok())
    });
    events
}

fn summarise(event: &Object) -> String {
    format!("{}: {}", text(&event["reason"]), text(&event["message"]))
}

/// Returns the controller's latest result for a member of a group, if that is a failure.
pub async fn current_failure(view: &View, ingress: &Object) -> Option<String> {
    let events = events(view, ingress.namespace(), |about| about["uid"] == ingress.uid()).await;
    let is_failure = |event: &&Object| text(&event["reason"]).starts_with("Failed");
    let last = events
        .iter()
        .rfind(|event| is_failure(event) || event["reason"] == "SuccessfullyReconciled");
    last.filter(is_failure).map(summarise)
}

/// Returns the state of the controller's pods, its latest warnings and its last logged errors.
pub async fn controller_errors(view: &View, controller: &Controller) -> Result<Vec<String>> {
    let Controller { target, .. } = controller;
    let pods = view.unready_pods(target).await?;
    let mut lines = Vec::from_iter(pods.iter().find_map(not_ready_reason));
    let is_its = |about: &Value| text(&about["name"]).starts_with(&target.name);
    let events = events(view, target.namespace.as_deref(), is_its).await;
    let warnings = events.iter().rev().filter(|event| event["type"] == "Warning");
    lines.extend(warnings.take(MAX_LINES).map(|event| format!("event {}", summarise(event))));

    let container = controller.container_name();
    let has_run = |pod: &&Object| {
        let state = container_state(pod, container);
        state["running"].is_object()
            || state["terminated"].is_object()
            || state["waiting"]["reason"] == "CrashLoopBackOff"
    };
    if let Some(pod) = pods.iter().find(has_run) {
        let log = view
            .logs(&Resource::pods().reference(pod), container, LogTail::SHORT)
            .await
            .unwrap_or_default();
        let errors: Vec<_> = log.lines().filter_map(logged_error).collect();
        lines.extend(
            errors[errors.len().saturating_sub(MAX_LINES)..]
                .iter()
                .map(|error| format!("log {error}")),
        );
    }
    Ok(lines)
}

fn logged_error(line: &str) -> Option<String> {
    match serde_json::from_str::<Value>(line) {
        Ok(entry) => (entry["level"] == "error")
            .then(|| format!("{}: {}", text(&entry["msg"]), text(&entry["error"]))),
        Err(_) => line.to_lowercase().contains("error").then(|| line.to_owned()),
    }
}
