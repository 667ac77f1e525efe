//! `replaceWorkloads`: recreates a workload that cannot be changed in place, and keeps its pods.
//!
//! The workload is deleted without its dependents, those get the labels that the chart selects by,
//! and Helm creates the new one. Each decision reads only the cluster and the journal, so the run
//! can stop after any write.

use serde_json::Value;

use super::HelmAdopt;
use crate::clients::helm::Recipe;
use crate::clients::k8s::{Method, Request};
use crate::engine::codes::{OBJECT_IMMUTABLE, OBJECT_INVALID};
use crate::engine::{Change, Context, Decision, Placed, Purpose, View, Wait};
use crate::features::helm::transfer::{propose_detach, propose_transfer, with_labels_of};
use crate::model::finding::{CheckError, Checked, Finding};
use crate::model::object::config::pod_spec;
use crate::model::object::meaning::{canonical, is_same, pair_items};
use crate::model::object::merge::overlay;
use crate::model::object::selection::{selects, template};
use crate::model::object::{FieldPath, Object, ObjectRef, Selector, items, secret, text};

pub(super) const REPLACE: &str =
    "set `replaceWorkloads: true`, which makes it again around its running pods";

/// Returns the field that keeps a live workload from being updated to `body`, if any.
pub(super) fn immutable_field(
    target: &ObjectRef,
    live: &Object,
    body: &Value,
) -> Option<FieldPath> {
    let fixed: &[_] = match target.resource.kind.as_str() {
        _ if !target.resource.is_workload() => return None,
        "StatefulSet" => {
            &["selector", "serviceName", "podManagementPolicy", "volumeClaimTemplates"]
        }
        _ => &["selector"],
    };
    let [before, after] = [&**live, body].map(|object| canonical(object, None));
    let differs = |field: &&&str| {
        let now = &live["spec"][**field];
        let wanted = &body["spec"][**field];
        // The server also compares labels, such as the chart's version.
        let marks = |list: &Value| {
            Vec::from_iter(items(list).iter().map(|it| it["metadata"]["labels"].clone()))
        };
        let has_new_marks = marks(now)
            .iter()
            .zip(marks(wanted))
            .any(|(now, wanted)| !wanted.is_null() && overlay(now, &wanted) != *now);
        has_new_marks || !is_same(field, &before["spec"][**field], &after["spec"][**field])
    };
    let renames = |list: &&str| {
        let [before, after] = [&before, &after].map(|object| items(&pod_spec(object)[*list]));
        let mut pairs = pair_items(list, before, after).into_iter().flatten();
        pairs.any(|pair| matches!(pair, [Some(old), Some(new)] if old["name"] != new["name"]))
    };
    let renamed = || {
        ["containers", "initContainers"].into_iter().find(renames).zip(target.resource.pod_spec())
    };
    let field = fixed.iter().find(differs).map(|field| FieldPath::of(["spec", field]));
    field.or_else(|| renamed().map(|(list, pod)| pod.child(list)))
}

/// Adds the live value, the chart's value and a remedy to the server's refusal of a workload.
pub(super) fn explain(Placed { document, target, live }: &Placed<'_>, refusal: Finding) -> Finding {
    let is_immutable = refusal.code == OBJECT_IMMUTABLE;
    let Some((live, field)) = live
        .as_ref()
        .filter(|_| is_immutable)
        .and_then(|live| Some((live, immutable_field(target, live, &document.body)?)))
    else {
        return refusal;
    };
    let [now, wanted] = both_values(target, &field, [live, &document.body]);
    let cause = format!("it cannot change in place: it is {now}, and the chart has {wanted}");
    Finding::new(
        OBJECT_IMMUTABLE,
        target.field(&field),
        cause,
        format!("give it its live value, or {REPLACE}"),
    )
}

fn both_values(target: &ObjectRef, field: &FieldPath, objects: [&Value; 2]) -> [String; 2] {
    match field.last_name() {
        "selector" => {
            objects.map(|object| format!("`{}`", Selector::from_spec(&object["spec"]["selector"])))
        }
        _ => secret::show(&target.resource, field, objects.map(|object| field.get(object))),
    }
}

/// Reports why the running pods could not be moved to the new workload and back, if so.
fn transfer_blocker(target: &ObjectRef, live: &Object, body: &Value) -> Option<Finding> {
    let claims = |object: &Value| {
        let names = items(&object["spec"]["volumeClaimTemplates"])
            .iter()
            .map(|it| text(&it["metadata"]["name"]));
        std::collections::BTreeSet::from_iter(names.map(str::to_owned))
    };
    let takes = |workload: &Value, from: &Value| {
        selects(&target.resource, workload, &with_labels_of(template(from), template(workload)))
    };
    let (field, cause, remedy) = if claims(live) != claims(body) {
        let [now, wanted] = [&**live, body].map(|it| Vec::from_iter(claims(it)).join(", "));
        let cause = format!(
            "its claims are named [{now}] and the chart's [{wanted}], so new pods would not get the old volumes"
        );
        (
            "volumeClaimTemplates",
            cause,
            "set the chart's values so that the claims keep their names",
        )
    } else if !takes(body, live) || !takes(live, body) {
        let [now, wanted] = both_values(target, &FieldPath::of(["selector"]), [live, body]);
        let cause = format!(
            "it is {now}, and the chart has {wanted}; a running pod cannot have two values for one label"
        );
        (
            "selector",
            cause,
            "give that label its live value: mostly `release` or `nameOverride` sets it",
        )
    } else {
        return None;
    };
    Some(Finding::new(
        OBJECT_IMMUTABLE,
        target.field(&FieldPath::of(["spec", field])),
        cause,
        remedy,
    ))
}

impl HelmAdopt {
    /// Proposes to delete, without its pods, each live workload that has to be recreated.
    pub(super) async fn detachments(
        &self,
        cx: &Context<'_>,
        recipe: Recipe,
        objects: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Checked<Vec<Change>> {
        if !self.replace_workloads {
            return Ok(Vec::new());
        }
        let mut changes = Vec::new();
        for Placed { document, target, live } in
            objects.iter().filter(|it| it.target.resource.is_workload())
        {
            let Some(live) = live.as_ref().filter(|live| !live.is_terminating()) else { continue };
            let body = self.release.stamp(document.body_for(target));
            let is_refused = async || {
                let attempt = cx
                    .view
                    .predict(recipe.request(target, body.clone(), Some(live)), Some(live))
                    .await;
                matches!(attempt, Err(CheckError::Finding(it)) if [OBJECT_IMMUTABLE, OBJECT_INVALID].contains(&it.code))
            };
            if immutable_field(target, live, &body).is_some() || is_refused().await {
                decision.findings.extend(transfer_blocker(target, live, &body));
                let change = decision
                    .collect_finding(propose_detach(cx.view, target, live, cx.manager()).await)?;
                changes.extend(change.map(|change| change.part_of(&self.release)));
            }
        }
        Ok(changes)
    }

    /// Creates each new workload whose size is left to an autoscaler. Helm would give it one pod.
    ///
    /// `pending` are the detachments that are still to be done.
    pub(super) async fn create_autoscaled(
        &self,
        (cx, view): (&Context<'_>, &View),
        objects: &[Placed<'_>],
        pending: &[Change],
        decision: &mut Decision,
    ) -> Checked<Vec<Change>> {
        let is_due = |it: &&Placed<'_>| {
            it.target.resource.is_workload()
                && it.live.is_none()
                && it.document.body["spec"]["replicas"].is_null()
        };
        let done = cx.deletions(objects.iter().filter(is_due).map(|placed| &placed.target));
        let mut changes = Vec::new();
        for Placed { document, target, .. } in objects.iter().filter(is_due) {
            let mut deletions = pending.iter().flat_map(|it| &it.effects).chain(done.values());
            let detached =
                deletions.find(|it| it.target == *target && it.purpose == Purpose::Detach);
            let Some(size) =
                detached.and_then(|it| it.before.as_ref()?["spec"]["replicas"].as_u64())
            else {
                continue;
            };
            let mut body = self.release.stamp(document.body_for(target));
            body["spec"]["replicas"] = size.into();
            let request = Request::new(Method::Post, target, body, cx.manager()).lenient();
            let reason =
                Some("it keeps its number of pods, which the chart does not set".to_owned());
            let change = decision.collect_finding(view.predict(request, None).await)?;
            changes.extend(change.map(|change| Change { reason, ..change.part_of(&self.release) }));
        }
        Ok(changes)
    }

    /// Finishes the work on workloads that this run has detached, before Helm recreates them.
    pub(super) async fn finish_detaching(
        &self,
        cx: &Context<'_>,
        objects: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Checked<()> {
        let workloads = || objects.iter().filter(|it| it.target.resource.is_workload());
        let deletions = cx.deletions(workloads().map(|placed| &placed.target));
        for Placed { document, target, live } in workloads() {
            let deletion = deletions.get(target).filter(|it| it.purpose == Purpose::Detach);
            match (deletion.and_then(|it| it.before.as_ref()), live) {
                (Some(_), Some(live)) if live.is_terminating() => {
                    decision.wait_for(cx.view, [Wait::gone(target, live)]).await?
                }
                (Some(old), None) => {
                    let changes =
                        propose_transfer(cx.view, target, [old, &document.body], cx.manager())
                            .await?;
                    decision
                        .changes
                        .extend(changes.into_iter().map(|change| change.part_of(&self.release)));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
