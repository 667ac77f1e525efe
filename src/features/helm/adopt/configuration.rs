//! Writes configuration before Helm does, where the install starts pods that read it.
//!
//! Helm goes on to a workload even if its write to a ConfigMap has failed. The new pods would keep
//! the old values, since the next attempt finds the workload done.

use std::collections::HashSet;

use serde_json::Value;

use super::HelmAdopt;
use super::trials::Trials;
use crate::clients::k8s::{Method, Request};
use crate::engine::{Change, Context, Decision, Placed, replacing};
use crate::model::finding::Checked;
use crate::model::object::config::used_by;
use crate::model::object::merge::overlay;
use crate::model::object::selection::template;
use crate::model::object::{FieldPath, Object, ObjectRef, entries};

impl HelmAdopt {
    pub(super) async fn configure_first(
        &self,
        cx: &Context<'_>,
        trials: &Trials<'_>,
        objects: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Checked<Vec<Change>> {
        let read: HashSet<_> = objects.iter().flat_map(read_by_new_pods).collect();
        let mut changes = Vec::new();
        for Placed { document, target, live } in
            objects.iter().filter(|it| read.contains(&it.target))
        {
            let Some(live) = live.as_ref().filter(|live| live["immutable"] != true) else {
                continue;
            };
            let mut keys = changed_keys(&document.body, live);
            if !keys.is_empty() {
                // Helm would replace a generated value at once.
                let volatile = trials.volatile().await;
                keys.retain(|key| !volatile.includes(target, key));
            }
            if keys.is_empty() {
                continue;
            }
            let mut content = live.content();
            keys.iter().for_each(|key| key.copy(&document.body, &mut content));
            let like = Request::new(Method::Replace, target, Value::Null, cx.manager()).lenient();
            let proposed = cx.view.propose(replacing(&like, live, content), Some(live)).await;
            let reason = Some("the new pods have to find these values".to_owned());
            let change = decision.collect_finding(proposed)?.flatten();
            changes.extend(change.map(|it| Change { reason, ..it.part_of(&self.release) }));
        }
        Ok(changes)
    }
}

/// Returns what a workload's pods read, if the install creates it or changes its template.
fn read_by_new_pods(Placed { document, target, live }: &Placed<'_>) -> Vec<ObjectRef> {
    let keeps_pods =
        |live: &Object| overlay(template(live), template(&document.body)) == *template(live);
    if !target.resource.is_workload() || live.as_ref().is_some_and(keeps_pods) {
        return Vec::new();
    }
    used_by(&document.body_for(target).into()).into_iter().map(|used| used.source).collect()
}

fn changed_keys(rendered: &Value, live: &Object) -> Vec<FieldPath> {
    let changed = |map: &'static str| {
        let differing = entries(&rendered[map])
            .filter(move |(key, value)| value.is_string() && live[map][key] != **value);
        differing.map(move |(key, _)| FieldPath::of([map, key]))
    };
    changed("data").chain(changed("binaryData")).collect()
}
