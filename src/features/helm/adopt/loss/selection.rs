//! A changed label, selector or port name is no loss if everything still finds the same pods.

use serde_json::Value;

use super::{Adopted, Review};
use crate::clients::k8s::{self, Query, Served};
use crate::error::{ErrorKind, Result};
use crate::model::object::config::pod_spec;
use crate::model::object::container::port_number;
use crate::model::object::meaning::{Difference, is_descriptive_label};
use crate::model::object::selection::{
    PodOutcome, asks_for_label, runs, selecting_kinds, selector_path, selects, template,
};
use crate::model::object::{Object, Resource, items};

/// Whether only a label, selector or port name differs, and everything still finds the same pods.
pub(super) async fn is_harmless(
    review: &Review<'_>,
    adopted: &Adopted<'_>,
    difference: &Difference,
) -> Result<bool> {
    let resource = &adopted.target.resource;
    let path = &difference.path;
    let harmless = if selector_path(resource).is_some_and(|selector| selector.overlaps(path)) {
        // A workload's selector cannot change, which is a finding of its own.
        if resource.is_workload() { Ok(true) } else { selects_the_same(review, adopted).await }
    } else if is_descriptive_label(path)
        && let Some(value) = &difference.before
    {
        // Selectors look at a workload's pods, and never at its own labels.
        if resource.is_workload() && path.is_under(&["metadata"]) {
            Ok(true)
        } else {
            is_selected(review, path.last_name(), value).await.map(|it| !it)
        }
    } else {
        Ok(path.last_name() == "targetPort" && leads_to_the_same_port(review, adopted, difference))
    };
    match harmless {
        Err(error) if error.kind == ErrorKind::Forbidden => Ok(false),
        harmless => harmless,
    }
}

fn workloads<'a>(review: &'a Review<'_>) -> impl Iterator<Item = &'a Adopted<'a>> {
    review.adopted.iter().filter(|adopted| adopted.target.resource.is_workload())
}

async fn selects_the_same(review: &Review<'_>, adopted: &Adopted<'_>) -> Result<bool> {
    let changed: Vec<_> = workloads(review)
        .map(|it| (&it.target.resource, &it.original, Some(it.predicted)))
        .collect();
    let pods = review
        .view
        .list(&Query::new(&Resource::pods(), adopted.target.namespace.as_deref()))
        .await?;
    // A running pod may have labels of both versions, so use its workload's template instead.
    let is_others =
        |pod: &&Object| !changed.iter().any(|(kind, before, _)| runs(kind, before, pod));
    let mut outcomes =
        PodOutcome::of_pods(&Vec::from_iter(pods.iter().filter(is_others).cloned()), &[]);
    outcomes.extend(changed.iter().map(|(_, before, after)| PodOutcome {
        before: template(before).clone(),
        after: after.map(|after| template(after).clone()),
    }));
    let versions = [&*adopted.original, adopted.predicted];
    let selected: Vec<_> =
        outcomes.iter().map(|pod| pod.is_selected(&adopted.target.resource, versions)).collect();
    Ok(selected.contains(&[true, true]) && selected.iter().all(|[before, after]| before == after))
}

/// Whether anything will still ask for this label once the chart is installed.
async fn is_selected(review: &Review<'_>, key: &str, value: &Value) -> Result<bool> {
    let read = async || {
        // Other projects' kinds select pods too: policies, monitors, meshes and security groups.
        let is_custom = |group: &str| {
            group.contains('.') && (!group.ends_with(".k8s.io") || group.starts_with("policy."))
        };
        let may_select = |Served { resource, stored, .. }: &Served| {
            *stored
                && is_custom(&resource.group)
                && (resource.namespaced || is_cross_namespace(resource))
        };
        let custom = review.view.served(may_select).await?.into_iter().map(|it| it.resource);
        let resources: Vec<_> = selecting_kinds().into_iter().chain(custom).collect();
        let list = async |resource: &Resource| {
            let namespace = Some(review.step.release.namespace.as_str())
                .filter(|_| !is_cross_namespace(resource));
            let mut listed = match review.view.list(&Query::new(resource, namespace)).await {
                // The CRD has been deleted since discovery, and its objects with it.
                Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
                listed => listed?,
            };
            listed.retain(|it| review.rendered.object(&resource.reference(it)).is_none());
            Ok(listed)
        };
        let listed: Result<Vec<_>> = k8s::each(&resources, list).await.into_iter().collect();
        listed.map(|listed| listed.concat())
    };
    let others = review.selecting.get_or_try_init(read).await?.iter();
    let own = review
        .adopted
        .iter()
        .filter(|it| it.target.resource != Resource::definitions())
        .map(|it| it.predicted);
    let asks = |object: &Object| {
        ["spec", "specs"].iter().any(|it| asks_for_label(&object[it], key, value))
    };
    Ok(others.chain(own).any(asks))
}

/// Whether objects of this kind can select pods in other namespaces than their own.
fn is_cross_namespace(resource: &Resource) -> bool {
    ["Policy", "Monitor", "Scrape"].iter().any(|it| resource.kind.ends_with(it))
}

fn leads_to_the_same_port(
    review: &Review<'_>,
    service: &Adopted<'_>,
    difference: &Difference,
) -> bool {
    let number = |workload: &Value, port: &Option<Value>| {
        port_number(items(&pod_spec(workload)["containers"]), port.as_ref()?).cloned()
    };
    let mut behind = workloads(review)
        .filter(|it| selects(&service.target.resource, &service.original, template(&it.original)))
        .peekable();
    behind.peek().is_some()
        && behind.all(|it| {
            number(&it.original, &difference.before) == number(it.predicted, &difference.after)
        })
}
