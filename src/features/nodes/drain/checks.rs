//! Finds what would harm a workload or block the drain, before any node is cordoned.

use std::collections::HashSet;

use super::budget::Budget;
use super::pods::{self, Pod};
use super::workload::{Workload, Workloads};
use super::{Drain, fit};
use crate::error::Result;
use crate::features::nodes::codes::{
    DRAIN_BARE_POD, DRAIN_BUDGET_EXHAUSTED, DRAIN_LOCAL_DATA, DRAIN_SINGLE_REPLICA,
    DRAIN_TOLERATES_CORDON,
};
use crate::model::finding::Finding;
use crate::model::object::Object;
use crate::model::object::health::is_ready;
use crate::support::text::some_of;

/// The annotation in which a pod names the volumes whose content it can do without.
const SPARE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

pub async fn all(drain: &Drain<'_>, nodes: &[Object], pods: &[Pod]) -> Result<Vec<Finding>> {
    let pods: Vec<_> = pods.iter().filter(|pod| !pod.is_terminating()).collect();
    let workloads = Workloads::for_pods(drain.view, pods.iter().map(|pod| &pod.object)).await?;
    let (staying, leaving): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|pod| pods::tolerates_cordon(pod));
    let budgets = Budget::for_pods(drain.view, &leaving).await?;
    let has_begun = drain.evictions().next().is_some();

    let mut findings: Vec<_> = staying.iter().map(|pod| stays(pod, &workloads)).collect();
    for pod in &leaving {
        findings.extend(losses(pod, &workloads));
        let replicas = workloads.of(pod).and_then(Workload::replicas);
        let problem = Budget::problem(&budgets, pod, &workloads.name_of(pod), replicas);
        // Once the drain has begun, its own evictions use up the budgets.
        findings.extend(problem.filter(|it| !has_begun || it.code != DRAIN_BUDGET_EXHAUSTED));
    }
    findings.extend(fit::check(drain, nodes, &leaving, &workloads).await?);
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert(finding.identity()));
    Ok(findings)
}

/// Reports what evicting this pod would cost.
pub fn losses(pod: &Pod, workloads: &Workloads) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut found = |code, cause: &str, remedy| {
        findings.push(Finding::new(code, workloads.name_of(pod), cause, remedy));
    };
    if pod.controller_reference().is_none() {
        let remedy = "move its work elsewhere and delete it, or accept losing it";
        found(DRAIN_BARE_POD, "it has no controller, so nothing would replace it", remedy);
    }
    if workloads.of(pod).is_some_and(|workload| workload.is_on_last_try) {
        let cause = "its `backoffLimit` leaves no retry, so an eviction fails the Job for good";
        found(DRAIN_BARE_POD, cause, "let the Job finish, or accept losing its work");
    }
    let spare = pod.annotation(SPARE_VOLUMES).unwrap_or_default();
    let is_spare = |name: &str| spare.split(',').any(|it| it.trim() == name);
    let scratch =
        pod.volumes().filter(|volume| volume.empty_dir.is_some() && !is_spare(&volume.name));
    let scratch = some_of(scratch.map(|volume| &volume.name), 3);
    if !scratch.is_empty() {
        let cause = format!("an eviction deletes what is in its emptyDir {scratch}");
        found(DRAIN_LOCAL_DATA, &cause, "accept this if that is only scratch space");
    }
    let is_alone = workloads.of(pod).and_then(Workload::replicas) == Some(1);
    if is_alone && pods::is_service(pod) && is_ready(pod) {
        let cause = "it has one replica, so it is down until the replacement is ready";
        found(DRAIN_SINGLE_REPLICA, cause, "scale it to two first, or accept the gap");
    }
    findings
}

fn stays(pod: &Object, workloads: &Workloads) -> Finding {
    Finding::new(
        DRAIN_TOLERATES_CORDON,
        workloads.name_of(pod),
        "it tolerates a cordon and could come straight back, so it is not evicted; if the nodes are removed, its pods stop with them, whatever their budget",
        "narrow its tolerations, or accept that it runs there until the node goes",
    )
}
