//! A plan must not leave a Service, a budget or a network policy without the pods that it had.
//!
//! This checks the outcome of the whole plan, as one step may remove pods and the next add others.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::codes::OBJECT_SELECTS_NOTHING;
use crate::clients::k8s::Query;
use crate::engine::{Effect, PreviewedPlan, Verb, View};
use crate::error::{ErrorKind, Result};
use crate::model::finding::Finding;
use crate::model::object::selection::{
    PodOutcome, selecting_kinds, selector_spec, selects, template,
};
use crate::model::object::{Object, Resource, Selector};
use crate::support::text::count;

/// Reports each finding under the last step that changes what is selected in its namespace.
pub async fn emptied_selectors(plan: &PreviewedPlan<'_>) -> Result<Vec<(usize, Finding)>> {
    let mut last_steps = BTreeMap::new();
    let mut effects = HashMap::<_, Vec<_>>::new();
    for (at, effect) in plan.effects().filter(|(_, effect)| effect.is_lasting()) {
        let (Some(namespace), resource) = (&effect.target.namespace, &effect.target.resource)
        else {
            continue;
        };
        last_steps.extend(changes_selection(effect).then(|| (namespace.clone(), at)));
        if resource.is_workload() || *resource == Resource::pods() {
            effects.entry(namespace.clone()).or_default().push(effect.clone());
        }
    }
    let mut findings = Vec::new();
    for (namespace, at) in last_steps {
        let found = match emptied(
            &plan.views(at),
            &namespace,
            &effects.remove(&namespace).unwrap_or_default(),
        )
        .await
        {
            Err(error) if error.kind == ErrorKind::Forbidden => {
                let cause = format!(
                    "whether anything there is left without pods cannot be checked: {error}"
                );
                vec![Finding::new(
                    OBJECT_SELECTS_NOTHING,
                    Resource::namespaces().named(None, &namespace),
                    cause,
                    "grant this permission",
                )]
            }
            found => found?,
        };

        findings.extend(found.into_iter().map(|finding| (at, finding)));
    }
    Ok(findings)
}

fn changes_selection(effect: &Effect) -> bool {
    let resource = &effect.target.resource;
    let runs_pods = resource.is_workload() || *resource == Resource::pods();
    match (effect.before.as_ref().or(effect.replaces.as_ref()), &effect.after) {
        (None, _) => false,
        (Some(_), None) => runs_pods,
        (Some(before), Some(after)) if resource.is_workload() => {
            template(before)["metadata"]["labels"] != template(after)["metadata"]["labels"]
        }
        (Some(before), Some(after)) => {
            selector_spec(resource, before) != selector_spec(resource, after)
        }
    }
}

/// Finds the selectors that lose all pods. `effects` are on the namespace's workloads and pods.
async fn emptied(
    [now, then]: &[View; 2],
    namespace: &str,
    effects: &[Effect],
) -> Result<Vec<Finding>> {
    let mut ends = HashMap::new();
    for effect in effects {
        let before = effect.before.as_ref().or(effect.replaces.as_ref());
        ends.entry(&effect.target).or_insert((before, None)).1 = effect.after.as_ref();
    }
    let workloads = || ends.iter().filter(|(target, _)| target.resource.is_workload());
    let changed: Vec<_> = workloads()
        .filter_map(|(target, (before, after))| Some((&target.resource, (*before)?, *after)))
        .collect();
    let query = |resource: &Resource| Query::new(resource, Some(namespace));
    let pods = now.list(&query(&Resource::pods())).await?;
    let mut outcomes = PodOutcome::of_pods(&pods, &changed);
    let deleted: HashSet<_> =
        effects.iter().filter(|it| it.verb() == Verb::Delete).map(|it| &it.target).collect();
    for outcome in &mut outcomes {
        let target = Resource::pods().reference(&Object::from(outcome.before.clone()));
        let is_deleted = deleted.contains(&target);
        outcome.after.take_if(|pod| is_deleted && pod["metadata"]["ownerReferences"].is_null());
    }
    let coming: Vec<_> =
        workloads().filter_map(|(_, (_, after))| Some(template((*after)?))).collect();
    let mut findings = Vec::new();
    for resource in selecting_kinds() {
        let query = query(&resource);
        let (all, remaining) = futures::try_join!(now.list(&query), then.list(&query))?;
        for before in &all {
            let Some(after) = remaining.iter().find(|it| it.name() == before.name()) else {
                continue;
            };
            let selected: Vec<_> =
                outcomes.iter().map(|pod| pod.is_selected(&resource, [before, after])).collect();
            let had = selected.iter().filter(|[was, _]| *was).count();
            let has_any = selected.iter().any(|[_, is]| *is)
                || coming.iter().any(|pod| selects(&resource, after, pod));
            // A Service with no selector has its endpoints from elsewhere.
            if had > 0
                && !has_any
                && let Some(selector) = selector_spec(&resource, after)
            {
                let cause = format!(
                    "it selects {} now, and after this plan none would have `{}`",
                    count(had, "pod"),
                    Selector::from_spec(&selector)
                );
                let remedy = "keep those labels on the pods, or have the plan change or delete this object too";
                findings.push(Finding::new(
                    OBJECT_SELECTS_NOTHING,
                    resource.reference(after),
                    cause,
                    remedy,
                ));
            }
        }
    }
    Ok(findings)
}
