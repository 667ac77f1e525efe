//! Empties nodes without taking a service down. Steps and undo both decide with it.
//!
//! All the nodes are cordoned first, so that no pod moves twice. Then each round evicts at most one
//! pod of each workload, and the next round waits until their replacements are ready. The
//! drains of a run take turns, and each minds the evictions of the others.

mod budget;
mod census;
mod checks;
mod context;
mod eviction;
mod expected_node;
mod fit;
mod job;
pub mod left_behind;
mod losses;
pub mod machines;
mod missing_config;
mod neighbours;
mod placement;
mod pods;
mod pool;
mod ports;
mod remaining;
mod requests;
mod roll;
mod round;
mod spread;
pub mod surge;
mod takeover;
pub mod together;
mod workload;

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::json;

use crate::clients::k8s::{self, Right};
use crate::engine::{Change, Decision, Hold, Key};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::object::health::is_ready;
use crate::model::object::{Object, Resource};
use crate::support::text::count;

use pods::Pod;
use round::Round;
use workload::Workloads;

pub use budget::{Budget, Budgets};
pub use context::DrainContext;
pub use eviction::{evicted_pod, eviction, refused_pod, why_not_yet};
pub use expected_node::{ARCHITECTURE_LABEL, ExpectedNode};
pub use losses::request_to_stay;
pub use pods::{belongs_to_its_node, has_finished, node_of};
pub use pool::{NodePool, why_not_on_spot};
pub use roll::Roll;
pub use takeover::Takeover;

/// How long work on nodes may take, unless the operator says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

/// Returns the RBAC rights that a drain needs, whichever pods are on the nodes by then.
pub fn rights(may_surge: bool) -> Vec<Right> {
    let read = [
        Resource::of::<ReplicaSet>(),
        Resource::of::<Deployment>(),
        Resource::of::<StatefulSet>(),
        Resource::of::<Job>(),
        Resource::of::<CronJob>(),
        Resource::pods(),
        Resource::of::<PersistentVolumeClaim>(),
        Resource::of::<PersistentVolume>(),
    ];
    let on = |verb, resource: &Resource| Right::on_all(verb, resource, None);
    let pods = Resource::pods();
    let nodes = Resource::nodes();
    let others = [
        on("list", &pods),
        on("create", &pods),
        on("create", &pods).within("eviction"),
        on("list", &Budget::resource()),
    ];
    let on_nodes = ["get", "list", "patch", "update"].map(|verb| on(verb, &nodes));
    let surging = may_surge.then(surge::rights).into_iter().flatten();
    read.iter().map(|kind| on("get", kind)).chain(others).chain(on_nodes).chain(surging).collect()
}

pub struct Drain<'a> {
    pub cx: &'a DrainContext<'a>,
    /// The key under which the operator approves the drain, whichever nodes it has by then.
    pub scope: Key,
    /// How many nodes lose pods at the same time.
    pub at_once: usize,
    /// In a preview, the nodes that will have joined by then.
    pub expected: Vec<ExpectedNode>,
}

pub fn is_cordoned(node: &Object) -> bool {
    node["spec"]["unschedulable"] == true
}

impl Drain<'_> {
    /// Decides what to do next about `nodes`. No work means that they are cordoned and empty.
    pub async fn decide(&self, nodes: &[Object]) -> Checked<Decision> {
        let view = self.cx.view;
        let mut decision = Decision::done(format!("{} drained", count(nodes.len(), "node")));
        decision.turn.clone_from(&self.cx.turn);
        let open: Vec<_> = nodes.iter().filter(|node| !is_cordoned(node)).collect();
        let leaving = if !open.is_empty() || view.is_preview() {
            let pods = pods::on(view, nodes).await?;
            decision.findings = checks::all(self, nodes, &pods).await?;
            pods.into_iter().filter(|pod| !pods::tolerates_cordon(pod)).collect()
        } else {
            remaining::on(view, self.cx.attempt, nodes, self.at_once).await?
        };
        for cordon in k8s::each(open.iter(), |node| self.cordon(node)).await {
            let cordon = decision.collect_finding(cordon)?;
            decision.changes.extend(cordon.flatten());
        }
        if open.is_empty() {
            decision.changes = self.end_surges(&leaving).await?;
        }
        if !open.is_empty() || decision.has_work() {
            return Ok(decision);
        } else if view.is_preview() {
            self.preview_evictions(&leaving, &mut decision).await?;
        } else {
            Round::new(self, &leaving).decide(&mut decision).await?;
        }
        Ok(decision)
    }

    async fn cordon(&self, node: &Object) -> Checked<Option<Change>> {
        let target = Resource::nodes().reference(node);
        let patch = json!({"spec": {"unschedulable": true}});
        let change = self.cx.view.propose_merge(&target, node, patch, self.cx.manager).await?;
        Ok(change.map(|change| change.called("cordon").within(&self.scope)))
    }

    /// Adds every eviction at once, because a preview cannot know which round each will be in.
    async fn preview_evictions(&self, pods: &[Pod], decision: &mut Decision) -> Checked<()> {
        let DrainContext { view, manager, .. } = *self.cx;
        let (finishing, mut pods) = self.set_jobs_apart(pods).await?;
        pods.retain(|pod| !pod.is_terminating());
        if self.cx.surge {
            let workloads = self.workloads(&pods).await?;
            let serving =
                pods.iter().filter(|pod| is_ready(pod)).filter_map(|pod| workloads.of(pod));
            let mut seen = HashSet::new();
            for alone in serving.filter(|it| it.will_surge && seen.insert(&it.name)) {
                let surge = decision.collect_finding(self.surge(alone).await)?;
                decision.changes.extend(surge.flatten());
            }
        }
        // The right to evict is given by namespace, so one trial in each is enough.
        let samples = pods.chunk_by(|a, b| a.namespace() == b.namespace()).map(|pods| pods[0]);
        for trial in k8s::each(samples, |pod| why_not_yet(view, pod, manager, &[])).await {
            decision.collect_finding(trial)?;
        }
        decision.changes.extend(pods.iter().map(|pod| self.eviction(pod, 0)));
        let jobs = format!("{} of Jobs to finish", count(finishing.len(), "pod"));
        let waits = [
            self.evictions()
                .next()
                .map(|_| ("replacements", "the evicted pods' replacements to be ready")),
            finishing.first().map(|_| ("jobs", jobs.as_str())),
        ];
        let holds = waits.into_iter().flatten().filter(|_| pods.is_empty());
        let mut holds = holds.map(|(key, what)| Hold::new(Key::new(key), what, "", ""));
        decision.hold = holds.find_map(|hold| view.unless_over(hold));
        Ok(())
    }

    async fn workloads(&self, pods: &[&Pod]) -> Result<Workloads> {
        Workloads::for_pods(self.cx.view, pods.iter().map(|pod| &pod.object), self.cx.surge).await
    }

    /// Splits pods into those that are left to finish and those that have to move.
    async fn set_jobs_apart<'p>(&self, pods: &'p [Pod]) -> Result<(Vec<&'p Pod>, Vec<&'p Pod>)> {
        let ending: Vec<_> = pods.iter().filter(|pod| !pods::is_service(pod)).collect();
        let jobs = self.workloads(&ending).await?;
        Ok(pods.iter().partition(|pod| losses::is_left_to_finish(self.cx, pod, &jobs)))
    }

    fn eviction(&self, pod: &Object, ready_replicas: usize) -> Change {
        eviction::eviction(&pods::eviction_record(pod, ready_replicas), self.cx.manager)
            .within(&self.scope)
    }

    /// Returns the pods that this drain has evicted, newest first.
    fn evictions(&self) -> impl Iterator<Item = &Object> {
        self.cx.done.iter().rev().filter_map(evicted_pod)
    }
}
