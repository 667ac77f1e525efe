//! Adds up what a plan takes of each ResourceQuota. A dry run tries each object only by itself.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::ResourceQuota;
use serde_json::Value;

use super::codes::QUOTA_EXCEEDED;
use crate::clients::k8s::{Query, WORTH_LISTING};
use crate::engine::{Effect, PreviewedPlan, View};
use crate::error::{ErrorKind, Result};
use crate::model::finding::Finding;
use crate::model::object::config::pod_spec;
use crate::model::object::{FieldPath, Object, Resource, entries, items, printed, quantity};

/// Amounts in thousandths, by the name that a quota has for them.
type Usage = BTreeMap<String, i128>;
const ONE: i128 = 1000;

/// What one effect takes of something, or gives back.
struct Demand<'a> {
    step: usize,
    resource: &'a Resource,
    amount: i128,
}

pub async fn exceeded(plan: &PreviewedPlan<'_>) -> Result<Vec<(usize, Finding)>> {
    let mut demands: BTreeMap<&str, HashMap<String, Vec<Demand<'_>>>> = BTreeMap::new();
    for (step, effect) in plan.effects().filter(|(_, effect)| effect.is_lasting()) {
        let Some(namespace) = effect.target.namespace.as_deref() else { continue };
        for (name, amount) in growth(effect) {
            let demand = Demand { step, resource: &effect.target.resource, amount };
            demands.entry(namespace).or_default().entry(name).or_default().push(demand);
        }
    }
    demands.retain(|_, by_name| by_name.values().flatten().any(|demand| demand.amount > 0));
    let Some(step) = demands.values().flat_map(HashMap::values).flatten().map(|it| it.step).min()
    else {
        return Ok(Vec::new());
    };
    let [now, then] = plan.views(step);
    let mut findings = Vec::new();
    for quota in quotas(&then, demands.keys().copied()).await? {
        let Some(by_name) = quota.namespace().and_then(|it| demands.get(it)) else { continue };
        let target = Resource::of::<ResourceQuota>().reference(&quota);
        for (name, limit) in entries(&quota["spec"]["hard"]) {
            let (Some(demands), Some(limit)) = (by_name.get(canonical(name)), amount(limit)) else {
                continue;
            };
            // A new limit does not hold back the steps that come before it.
            let setters: Vec<_> = plan
                .effects()
                .filter(|(_, it)| it.target == target)
                .map(|(step, _)| step)
                .collect();
            let is_bound = |step: usize| setters.iter().all(|&setter| !plan.precedes(step, setter));
            let used = match amount(&quota["status"]["used"][name]) {
                Some(used) => used,
                None => in_use(&now, demands[0].resource, &quota, canonical(name)).await,
            };
            if let Some((step, peak)) =
                peaks(plan, demands).find(|&(step, peak)| is_bound(step) && used + peak > limit)
            {
                let [more, used, limit] = [peak, used, limit].map(|it| it as f64 / ONE as f64);
                let cause = format!(
                    "by this step the plan takes {more} more of {name}, where {used} of {limit} are in use"
                );
                let remedy = "raise the quota, or free some of it in a step that this one needs";
                findings.push((
                    step,
                    Finding::new(
                        QUOTA_EXCEEDED,
                        target.field(&FieldPath::of([&**name])),
                        cause,
                        remedy,
                    ),
                ));
            }
        }
    }
    Ok(findings)
}

/// Returns the most that the plan may have taken by the end of each step that takes any. What
/// another step gives back counts only if that step is sure to come first.
fn peaks(plan: &PreviewedPlan<'_>, demands: &[Demand<'_>]) -> impl Iterator<Item = (usize, i128)> {
    let mut by_step = BTreeMap::new();
    demands.iter().for_each(|demand| *by_step.entry(demand.step).or_insert(0) += demand.amount);
    let taking: Vec<_> =
        by_step.iter().filter(|(_, amount)| **amount > 0).map(|(step, _)| *step).collect();
    taking.into_iter().map(move |step| {
        let counts = |&(&other, &amount): &(&usize, &i128)| {
            if amount > 0 { other <= step } else { plan.precedes(other, step) }
        };
        (step, by_step.iter().filter(counts).map(|(_, amount)| amount).sum())
    })
}

/// Lists the quotas that cover all objects of these namespaces. One that this user may not read is
/// left to the server.
async fn quotas(
    view: &View,
    namespaces: impl ExactSizeIterator<Item = &str>,
) -> Result<Vec<Object>> {
    let scopes: Vec<_> =
        if namespaces.len() < WORTH_LISTING { namespaces.map(Some).collect() } else { vec![None] };
    let mut quotas = Vec::new();
    for scope in scopes {
        match view.list(&Query::new(&Resource::of::<ResourceQuota>(), scope)).await {
            Err(error) if error.kind == ErrorKind::Forbidden => {}
            listed => quotas.extend(listed?),
        }
    }
    quotas.retain(|quota| ["scopes", "scopeSelector"].iter().all(|it| quota["spec"][it].is_null()));
    Ok(quotas)
}

/// Counts for a quota that the server has not counted for yet.
async fn in_use(view: &View, resource: &Resource, quota: &Object, name: &str) -> i128 {
    let objects = view.list(&Query::new(resource, quota.namespace())).await.unwrap_or_default();
    objects.iter().filter_map(|object| usage(resource, object).remove(name)).sum()
}

fn canonical(name: &str) -> &str {
    match name {
        "cpu" => "requests.cpu",
        "memory" => "requests.memory",
        name => name.strip_prefix("count/").unwrap_or(name),
    }
}

fn amount(value: &Value) -> Option<i128> {
    quantity::parse(&printed(value)?)
}

fn growth(effect: &Effect) -> Usage {
    let mut growth = Usage::new();
    for (sign, object) in [(-1, &effect.before), (1, &effect.after)] {
        for (name, amount) in object.iter().flat_map(|it| usage(&effect.target.resource, it)) {
            *growth.entry(name).or_default() += sign * amount;
        }
    }
    growth.retain(|_, amount| *amount != 0);
    growth
}

/// Returns the least that an object counts for, with the pods that it asks for.
fn usage(resource: &Resource, object: &Object) -> Usage {
    let mut usage = Usage::from([(resource.to_string(), ONE)]);
    let mut add =
        |name: String, amount: Option<i128>| *usage.entry(name).or_default() += amount.unwrap_or(0);
    let spec = &object["spec"];
    let mut add_pods = |pod: &Value, number: i128| {
        for container in items(&pod["containers"]) {
            for bound in ["requests", "limits"] {
                for (name, each) in entries(&container["resources"][bound]) {
                    add(format!("{bound}.{name}"), amount(each).map(|each| each * number));
                }
            }
        }
    };
    match (resource.group.as_str(), resource.kind.as_str()) {
        ("", "Pod") => add_pods(spec, 1),
        ("apps", "Deployment" | "StatefulSet") => {
            let replicas = i128::from(spec["replicas"].as_i64().unwrap_or(1));
            add_pods(pod_spec(object), replicas);
            add("pods".into(), Some(replicas * ONE));
        }
        ("", "PersistentVolumeClaim") => {
            add("requests.storage".into(), amount(&spec["resources"]["requests"]["storage"]))
        }
        ("", "Service") => {
            let is_balanced = spec["type"] == "LoadBalancer";
            let has_ports = spec["type"] == "NodePort"
                || (is_balanced && spec["allocateLoadBalancerNodePorts"] != false);
            add("services.loadbalancers".into(), is_balanced.then_some(ONE));
            add(
                "services.nodeports".into(),
                has_ports.then(|| items(&spec["ports"]).len() as i128 * ONE),
            );
        }
        _ => {}
    }
    usage
}
