//! Finds what would harm a workload or block the drain, before any node is cordoned.

use std::collections::HashSet;

use super::budget::{Budget, Budgets};
use super::pods::{self, Pod};
use super::workload::{Workload, Workloads};
use super::{Drain, fit, losses, missing_config};
use crate::error::Result;
use crate::features::nodes::codes::{DRAIN_BUDGET_EXHAUSTED, DRAIN_TOLERATES_CORDON};
use crate::model::finding::Finding;
use crate::model::object::Object;

pub async fn all(drain: &Drain<'_>, nodes: &[Object], pods: &[Pod]) -> Result<Vec<Finding>> {
    let cx = drain.cx;
    let pods: Vec<_> = pods.iter().filter(|pod| !pod.is_terminating()).collect();
    let workloads = drain.workloads(&pods).await?;
    let (staying, mut leaving): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|pod| pods::tolerates_cordon(pod));
    let mut findings: Vec<_> = staying.iter().map(|pod| stays(pod, &workloads)).collect();
    findings.extend(leaving.iter().filter_map(|pod| losses::running_job(pod, &workloads)));
    leaving.retain(|pod| !losses::is_left_to_finish(cx, pod, &workloads));

    let budgets = Budgets::for_pods(cx.view, &leaving).await?;
    let has_begun = !cx.evictions.is_empty() || drain.evictions().next().is_some();
    for pod in &leaving {
        findings.extend(losses::of(pod, &workloads));
        let workload = workloads.of(pod);
        let surges = workload.is_some_and(|workload| workload.will_surge);
        let replicas = if surges { Some(2) } else { workload.and_then(Workload::replicas) };
        let covering = budgets.covering(pod);
        let problem = Budget::problem(&covering, &workloads.name_of(pod), replicas);
        // The run's own evictions use up a budget, and a surge makes room in one.
        let is_passing = |it: &Finding| it.code == DRAIN_BUDGET_EXHAUSTED && (has_begun || surges);
        findings.extend(problem.filter(|it| !is_passing(it) && !Budget::exempt(&covering, pod)));
    }
    findings.extend(fit::check(cx.view, nodes, &drain.expected, &leaving, &workloads).await?);
    findings.extend(missing_config::check(cx.view, &leaving, &workloads).await?);
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert(finding.identity()));
    Ok(findings)
}

fn stays(pod: &Object, workloads: &Workloads) -> Finding {
    let finding = Finding::new(
        DRAIN_TOLERATES_CORDON,
        workloads.name_of(pod),
        "it tolerates a cordon and could come straight back, so it is not evicted; if the nodes are removed, its pods stop with them, whatever their budget",
        "narrow its tolerations, or accept that it runs there until the node goes",
    );
    finding.in_group("stays")
}
