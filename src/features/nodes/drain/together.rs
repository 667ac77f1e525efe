//! Whether there is room once all the drains of a plan have run. Each alone counts on the nodes
//! that the others empty.

use std::collections::{HashMap, HashSet};

use super::pods::Pod;
use super::workload::Workloads;
use super::{evicted_pod, fit};
use crate::clients::aws::is_aws_object;
use crate::engine::PreviewedPlan;
use crate::error::Result;
use crate::model::finding::Finding;

pub async fn check(plan: &PreviewedPlan<'_>) -> Result<Vec<(usize, Finding)>> {
    // A step that replaces machines brings as many new ones, and has checked its pods against them.
    let replacing: HashSet<_> =
        plan.effects().filter(|(_, it)| is_aws_object(&it.target)).map(|(step, _)| step).collect();
    let (steps, targets): (Vec<_>, Vec<_>) = (plan.effects())
        .filter(|(step, effect)| evicted_pod(effect).is_some() && !replacing.contains(step))
        .map(|(step, effect)| (step, &effect.target))
        .unzip();
    let Some(&first) = steps.first().filter(|first| steps.iter().any(|step| step != *first)) else {
        return Ok(Vec::new());
    };
    let [now, after] = plan.views(first);
    let mut evicted = Vec::new();
    for (step, pod) in steps.into_iter().zip(now.get_all(targets).await) {
        evicted.extend(pod?.map(Pod::new).transpose()?.map(|pod| (step, pod)));
    }
    let pods: Vec<_> = evicted.iter().map(|(_, pod)| pod).collect();
    let workloads = Workloads::for_pods(&now, pods.iter().map(|pod| &pod.object), false).await?;
    let steps: HashMap<_, _> =
        evicted.iter().map(|(step, pod)| (workloads.name_of(pod), *step)).collect();
    let findings = fit::check(&after, &[], &[], &pods, &workloads).await?;
    let place = |finding: Finding| {
        let cause = format!("once all of the plan's drains have run, {}", finding.cause);
        Some((*steps.get(&finding.subject.to_string())?, Finding { cause, ..finding }))
    };
    Ok(findings.into_iter().filter_map(place).collect())
}
