//! Objects that the chart would add beside live ones that do the same job.

use serde_json::Value;

use super::Review;
use crate::error::Result;
use crate::features::helm::adopt::component::{Inventory, Member};
use crate::features::helm::adopt::pairing::pair;
use crate::features::helm::codes::{HELM_OBJECT_ADDED, HELM_SECOND_COPY};
use crate::model::finding::Finding;
use crate::model::object::meaning::canonical;
use crate::model::object::selection::{selects, services, template};
use crate::model::object::{ObjectRef, Resource};

const RENAME: &str = "give the chart's the live name, with `fullnameOverride` or the like";

/// Returns a blocker for each harmful duplicate, and a warning for each other added object.
pub(super) async fn added(review: &Review<'_>) -> Result<Vec<Finding>> {
    let adds_workload = review.added.iter().any(|target| target.resource.is_workload());
    if review.added.is_empty() || (review.adopted.is_empty() && !adds_workload) {
        return Ok(Vec::new());
    }
    let release = &review.step.release;
    let inventory = Inventory::read(review.view, &release.namespace).await?;
    let is_old = |(target, object): &&Member| {
        review.rendered.object(target).is_none()
            && object.controller().is_none()
            && !object.is_terminating()
    };
    let others: Vec<_> = inventory.of_kind(Resource::is_workload).filter(is_old).collect();
    let mut duplicates = counterparts(review, &others);
    let adopted = review.adopted.iter().filter(|it| it.target.resource.is_workload());
    let mut workloads: Vec<_> =
        adopted.map(|it| (it.target.clone(), it.original.clone())).collect();
    workloads.extend(duplicates.iter().flatten().copied().cloned());
    review.duplicates.replace(duplicates.iter().flatten().copied().cloned().collect());
    let mut old = inventory.component(&workloads);
    old.retain(|member| is_old(member) && !member.0.resource.is_workload());
    for (duplicate, other) in duplicates.iter_mut().zip(counterparts(review, &old)) {
        *duplicate = duplicate.or(other);
    }

    let mut findings = Vec::new();
    for (target, duplicate) in review.added.iter().zip(duplicates) {
        let body = review.rendered.object(target).map_or(&Value::Null, |document| &document.body);
        let rival = old.iter().copied().find(|(it, live)| {
            it.resource == target.resource && compete(review, target, [live, body])
        });
        let is_harmful = |(_, live): &&Member| {
            let are_balancers = [live, body].iter().all(|it| it["spec"]["type"] == "LoadBalancer");
            target.resource.is_workload()
                || target.resource.is_webhook()
                || (target.resource == services() && are_balancers)
        };
        findings.extend(match (rival.or(duplicate.filter(is_harmful)), duplicate) {
            (Some((live, _)), _) => {
                let cause = format!("the chart adds it beside {live}, which does the same job");
                Some(Finding::new(HELM_SECOND_COPY, *target, cause, RENAME))
            }
            _ if target.resource.is_workload()
                && inventory.unreadable.contains(&target.resource) =>
            {
                let cause = "the chart adds it, and you may not list its kind to look for another";
                Some(Finding::new(HELM_SECOND_COPY, *target, cause, "grant this permission"))
            }
            _ if review.adopted.is_empty() => None,
            (None, Some((live, _))) => {
                let cause = format!(
                    "the chart adds it, and {live} seems to be the same under another name"
                );
                Some(Finding::new(HELM_OBJECT_ADDED, *target, cause, RENAME))
            }
            (None, None) => Some(Finding::new(
                HELM_OBJECT_ADDED,
                *target,
                "the chart adds it",
                "check that it is wanted",
            )),
        });
    }
    Ok(findings)
}

/// Returns, for each object that the chart adds, its counterpart in `live`, if any.
fn counterparts<'m>(review: &Review<'_>, live: &[&'m Member]) -> Vec<Option<&'m Member>> {
    let body = |target: &&ObjectRef| {
        let document = review
            .rendered
            .object(target)
            .filter(|_| live.iter().any(|it| it.0.resource == target.resource));
        document.map(|it| canonical(&it.body, target.namespace.as_deref())).unwrap_or_default()
    };
    let added: Vec<_> = review.added.iter().map(body).collect();
    let old: Vec<_> = live
        .iter()
        .map(|(target, object)| canonical(object, target.namespace.as_deref()))
        .collect();
    let paired: Vec<_> = review.adopted.iter().map(|it| it.target.resource.kind.as_str()).collect();
    let common_words = format!("{} {}", review.step.release.name, review.trials.what.chart.name);
    pair(&Vec::from_iter(&added), &Vec::from_iter(&old), (&common_words, &paired))
        .into_iter()
        .map(|at| Some(live[at?]))
        .collect()
}

/// Whether two objects conflict. A pod under two disruption budgets can never be evicted, and two
/// autoscalers undo each other's work.
fn compete(review: &Review<'_>, target: &ObjectRef, objects: [&Value; 2]) -> bool {
    let resource = &target.resource;
    let scaled =
        objects.map(|it| ["kind", "name"].map(|field| &it["spec"]["scaleTargetRef"][field]));
    match resource.kind.as_str() {
        "PodDisruptionBudget" => {
            let mut pods = review.adopted.iter().filter(|it| it.target.resource.is_workload());
            pods.any(|it| {
                objects.iter().all(|budget| selects(resource, budget, template(it.predicted)))
            })
        }
        "HorizontalPodAutoscaler" => scaled[0] == scaled[1],
        _ => false,
    }
}
