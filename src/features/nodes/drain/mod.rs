//! Empties nodes without taking a service down. Steps and undo both decide with it.
//!
//! All the nodes are cordoned first, so that no pod moves twice. Then each round evicts at most one
//! pod of each workload, and the next round waits until their replacements are ready.

mod budget;
mod checks;
mod eviction;
mod expected_node;
mod fit;
mod placement;
mod pods;
mod pool;
mod requests;
mod roll;
mod round;
mod workload;

use std::time::Duration;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::json;

use crate::clients::k8s::{self, Right};
use crate::engine::{Change, Decision, Effect, Hold, Key, View};
use crate::model::finding::Checked;
use crate::model::object::{Object, Resource};
use crate::support::text::count;

use pods::Pod;
use round::Round;

pub use budget::Budget;
pub use eviction::{eviction, is_eviction, try_eviction};
pub use expected_node::ExpectedNode;
pub use pods::{belongs_to_its_node, has_finished, node_of};
pub use pool::{NodePool, why_not_on_spot};
pub use roll::{Roll, scaling_group};

/// How long work on nodes may take, unless the operator says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

/// Returns the RBAC rights that a drain needs, whichever pods are on the nodes by then.
pub fn rights() -> Vec<Right> {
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
    read.iter().map(|kind| on("get", kind)).chain(others).chain(on_nodes).collect()
}

pub struct Drain<'a> {
    pub view: &'a View,
    pub manager: &'a str,
    /// The key under which the operator approves the drain, whichever nodes it has by then.
    pub scope: Key,
    /// What has been done so far, oldest first. Its evictions say whose replacements to await.
    pub done: &'a [Effect],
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
        let mut decision = Decision::done(format!("{} drained", count(nodes.len(), "node")));
        let pods = pods::on(self.view, nodes).await?;
        let open: Vec<_> = nodes.iter().filter(|node| !is_cordoned(node)).collect();
        if !open.is_empty() || self.view.is_preview() {
            decision.findings = checks::all(self, nodes, &pods).await?;
        }
        let leaving: Vec<_> = pods.into_iter().filter(|pod| !pods::tolerates_cordon(pod)).collect();
        if !open.is_empty() {
            for cordon in k8s::each(open, |node| self.cordon(node)).await {
                let cordon = decision.collect_finding(cordon)?;
                decision.changes.extend(cordon.flatten());
            }
        } else if self.view.is_preview() {
            self.preview_evictions(&leaving, &mut decision).await?;
        } else {
            Round::new(self, &leaving).decide(&mut decision).await?;
        }
        Ok(decision)
    }

    async fn cordon(&self, node: &Object) -> Checked<Option<Change>> {
        let target = Resource::nodes().reference(node);
        let patch = json!({"spec": {"unschedulable": true}});
        let change = self.view.propose_merge(&target, node, patch, self.manager).await?;
        Ok(change.map(|change| change.within(&self.scope)))
    }

    /// Adds every eviction at once, because a preview cannot know which round each will be in.
    async fn preview_evictions(&self, pods: &[Pod], decision: &mut Decision) -> Checked<()> {
        let pods: Vec<_> = pods.iter().filter(|pod| !pod.is_terminating()).collect();
        // The right to evict is given by namespace, so one trial in each is enough.
        let samples = pods.chunk_by(|a, b| a.namespace() == b.namespace()).map(|pods| pods[0]);
        for trial in k8s::each(samples, |pod| try_eviction(self.view, pod, self.manager)).await {
            decision.collect_finding(trial)?;
        }
        decision.changes.extend(pods.iter().map(|pod| self.eviction(pod, 0)));
        if pods.is_empty() && self.evictions().next().is_some() {
            decision.holds(
                self.view,
                Hold::new(
                    Key::new("replacements"),
                    "the evicted pods' replacements to be ready",
                    "",
                    "",
                ),
            );
        }
        Ok(())
    }

    fn eviction(&self, pod: &Object, ready_replicas: usize) -> Change {
        eviction::eviction(pods::eviction_record(pod, ready_replicas), self.manager)
            .within(&self.scope)
    }

    /// Returns the pods that have been evicted, newest first.
    fn evictions(&self) -> impl Iterator<Item = &Object> {
        let evictions = self.done.iter().rev().filter(|effect| is_eviction(effect));
        evictions.filter_map(|effect| effect.before.as_ref())
    }
}
