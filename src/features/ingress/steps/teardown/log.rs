//! Reads the controller's log. It records no event on a terminating Ingress, so only the log says
//! why it keeps the finalizer.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::clients::k8s::{LogTail, Query};
use crate::engine::View;
use crate::features::ingress::alb::{self, AlbInventory, Controller};
use crate::features::ingress::codes::INGRESS_STUCK;
use crate::model::finding::Finding;
use crate::model::object::health::is_ready;
use crate::model::object::{Object, ObjectRef, Resource, Selector, text};

/// The controller prints whole models, and its retries come to be many minutes apart.
const TAIL: LogTail = LogTail { lines: 500, bytes: 4 << 20 };

/// How one attempt to deploy a group ended.
struct Attempt {
    group: String,
    at: Timestamp,
    error: Option<String>,
}

/// The attempts of each controller, oldest first. Each log is read once.
#[derive(Default)]
pub struct ControllerLogs(HashMap<ObjectRef, Vec<Attempt>>);

impl ControllerLogs {
    /// Reports the error with which the controller last failed to release a terminating Ingress.
    pub async fn why_held(
        &mut self,
        view: &View,
        inventory: &AlbInventory,
        ingress: &Object,
    ) -> Option<Finding> {
        let deleted_at = ingress.deleted_at()?;
        let controller = inventory.controller_for(ingress)?;
        if !self.0.contains_key(&controller.target) {
            self.0.insert(controller.target.clone(), read(view, controller).await);
        }
        let attempts = self.0.get(&controller.target)?;
        let mut groups = alb::finalizer_groups(ingress).into_iter();
        let error = groups.find_map(|group| standing_error(attempts, &group, deleted_at))?;
        let cause = format!("the controller's log says: {error}");
        // Version 2 words a security group that is in use as a mere timeout.
        let is_in_use = error.contains("DependencyViolation")
            || error.contains("failed to delete securityGroup: timed out");
        let fix = if is_in_use {
            "remove each network interface, and each rule of another group, that still uses its security group"
        } else {
            "fix what the error names"
        };
        let remedy =
            format!("{fix}; the controller tries again by itself, and at once if it is restarted");
        Some(Finding::new(INGRESS_STUCK, alb::ingresses().reference(ingress), cause, remedy))
    }
}

fn standing_error<'a>(attempts: &'a [Attempt], group: &str, since: Timestamp) -> Option<&'a str> {
    let last = attempts.iter().rfind(|attempt| attempt.group == group)?;
    last.error.as_deref().filter(|_| last.at >= since)
}

/// Reads every ready pod, since any may be the leader. The log only adds detail, so a failure to
/// read it is ignored.
async fn read(view: &View, controller: &Controller) -> Vec<Attempt> {
    let selector = Selector::from_spec(&controller.deployment["spec"]["selector"]);
    let query = Query::new(&Resource::pods(), controller.target.namespace.as_deref());
    let pods = view.list(&query.selecting(selector)).await.unwrap_or_default();
    let mut attempts = Vec::new();
    for pod in pods.iter().filter(|pod| is_ready(pod)) {
        let log =
            view.logs(&Resource::pods().reference(pod), controller.container_name(), TAIL).await;
        attempts.extend(log.unwrap_or_default().lines().filter_map(Attempt::parse));
    }
    attempts.sort_by_key(|attempt| attempt.at);
    attempts
}

impl Attempt {
    fn parse(line: &str) -> Option<Self> {
        let entry: Value = serde_json::from_str(line).ok()?;
        // Older versions give the time in seconds, and name the controller in the logger.
        let at = match entry["ts"].as_f64() {
            Some(seconds) => Timestamp::from_second(seconds as i64).ok()?,
            None => text(&entry["ts"]).parse().ok()?,
        };
        let is_about_ingresses =
            entry["controller"] == "ingress" || text(&entry["logger"]).ends_with(".ingress");
        let (group, error) = match text(&entry["msg"]) {
            "successfully deployed model" => (entry["ingressGroup"].as_str()?.to_owned(), None),
            "Reconciler error" if is_about_ingresses => {
                let group = format!("{}/{}", text(&entry["namespace"]), text(&entry["name"]));
                (group.trim_start_matches('/').to_owned(), Some(text(&entry["error"]).to_owned()))
            }
            _ => return None,
        };
        Some(Self { group, at, error })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_stands_if_it_is_the_groups_last_word_and_came_after_the_delete() {
        let log = r#"not JSON
{"ts":"1970-01-01T00:00:05Z","msg":"Reconciler error","controller":"ingress","namespace":"a","name":"early","error":"old"}
{"ts":20.5,"msg":"Reconciler error","logger":"controller.ingress","namespace":"","name":"shop","error":"denied"}
{"ts":21,"msg":"Reconciler error","controller":"ingress","namespace":"a","name":"web","error":"in use"}
{"ts":22,"msg":"successfully deployed model","ingressGroup":"a/web"}
{"ts":23,"msg":"Reconciler error","controller":"service","namespace":"a","name":"web","error":"a Service's"}"#;
        let attempts: Vec<_> = log.lines().filter_map(Attempt::parse).collect();
        let since = |second| Timestamp::from_second(second).unwrap();
        let errors =
            ["a/early", "shop", "a/web"].map(|it| standing_error(&attempts, it, since(10)));
        assert_eq!(errors, [None, Some("denied"), None]);
        assert_eq!(standing_error(&attempts, "a/early", since(5)), Some("old"));
    }
}
