//! One round of a drain: wait for the previous round's replacements, then choose the next pods.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::budget::Budget;
use super::eviction::try_eviction;
use super::pods::{self, Pod, node_of};
use super::workload::Workloads;
use super::{Drain, checks};
use crate::engine::{Decision, Hold, Key};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::object::health::{is_ready, not_ready_reason, why_terminating};
use crate::model::object::{Object, Resource};
use crate::support::text::count;

const RESUME: &str = "the same command carries on; rollback uncordons the nodes";

pub struct Round<'a> {
    drain: &'a Drain<'a>,
    /// Every pod that still has to leave.
    pods: &'a [Pod],
    nodes: BTreeSet<&'a str>,
}

impl<'a> Round<'a> {
    pub fn new(drain: &'a Drain<'a>, pods: &'a [Pod]) -> Self {
        Self { drain, pods, nodes: pods.iter().map(|pod| node_of(pod)).collect() }
    }

    pub async fn decide(&self, decision: &mut Decision) -> Checked<()> {
        decision.hold = self.missing_replacement().await?;
        if decision.hold.is_some() {
            return Ok(());
        }
        let current: Vec<_> = self.nodes.iter().take(self.drain.at_once).collect();
        let (stopping, running): (Vec<_>, Vec<_>) = (self.pods.iter())
            .filter(|pod| current.contains(&&node_of(pod)))
            .partition(|pod| pod.is_terminating());
        self.evict(&running, decision).await?;
        if let (None, Some(pod)) = (&decision.hold, stopping.first()) {
            let what = format!("{} to stop", Resource::pods().reference(pod));
            decision.hold =
                Some(self.hold(what, &why_terminating(pod), "see whether its node is up"));
        }
        Ok(())
    }

    /// Returns a hold for the first workload with fewer ready pods than before the last round.
    async fn missing_replacement(&self) -> Result<Option<Hold>> {
        let Drain { view, at_once, .. } = *self.drain;
        // Only the last round can be unfinished, and it evicted from the most recent nodes.
        let mut nodes = HashSet::new();
        let recent = self.drain.evictions().take_while(|pod| {
            nodes.insert(node_of(pod));
            nodes.len() <= at_once
        });
        let recent: Vec<_> = recent.filter(|pod| pods::ready_before(pod) > 0).collect();
        let workloads = Workloads::for_pods(view, recent.iter().copied()).await?;
        let mut seen = HashSet::new();
        for pod in recent {
            let Some(workload) = workloads.of(pod).filter(|it| seen.insert(&it.name)) else {
                continue;
            };
            let wanted = pods::ready_before(pod).min(workload.replicas().unwrap_or(usize::MAX));
            let (ready, unready): (Vec<_>, Vec<_>) =
                workload.pods(view).await?.into_iter().partition(is_ready);
            if ready.len() < wanted {
                let mut state = format!("{} of {wanted} are ready", ready.len());
                state.extend(
                    unready.iter().find_map(not_ready_reason).map(|why| format!("; {why}")),
                );
                let what = format!("{} to replace its evicted pod", workload.name);
                return Ok(Some(self.hold(what, &state, "make the new pod ready")));
            }
        }
        Ok(None)
    }

    /// Adds the evictions that may happen now, and a hold for the first that may not.
    async fn evict(&self, candidates: &[&Pod], decision: &mut Decision) -> Checked<()> {
        let Drain { view, manager, .. } = *self.drain;
        let workloads = Workloads::for_pods(view, candidates.iter().map(|pod| &pod.object)).await?;
        let budgets = Budget::for_pods(view, candidates).await?;
        let mut disturbed = HashSet::new();
        let mut evicted: HashMap<String, usize> = HashMap::new();
        for pod in candidates {
            let name = workloads.name_of(pod);
            let budget = budgets.iter().find(|budget| budget.covers(pod));
            // A dry run uses up nothing, so the server cannot count this round's other evictions.
            let is_used_up = |budget: &Budget| {
                evicted.get(&budget.to_string()).is_some_and(|used| *used >= budget.allowed_now())
            };
            if disturbed.contains(&name) || budget.is_some_and(is_used_up) {
                continue;
            }
            let mut ready = 0;
            if pods::is_service(pod)
                && let Some(workload) = workloads.of(pod)
            {
                ready = workload.pods(view).await?.iter().filter(|pod| is_ready(pod)).count();
                if ready == 1 && is_ready(pod) && workload.replicas() > Some(1) {
                    let what = format!("{name} to have a second ready pod");
                    let state = format!("{} is its only one", pod.name());
                    let hold = self.hold(what, &state, "repair its other pods");
                    decision.hold.get_or_insert(hold);
                    continue;
                }
            }
            if let Some(refusal) = try_eviction(view, pod, manager).await? {
                decision.hold.get_or_insert(self.refused(pod, budget, &refusal));
                continue;
            }
            // A pod may have arrived between the checks and the cordon.
            decision.findings.extend(checks::losses(pod, &workloads));
            decision.changes.push(self.drain.eviction(pod, ready));
            disturbed.insert(name);
            if let Some(budget) = budget {
                *evicted.entry(budget.to_string()).or_default() += 1;
            }
        }
        Ok(())
    }

    fn refused(&self, pod: &Object, budget: Option<&Budget>, refusal: &str) -> Hold {
        match budget.filter(|budget| budget.allowed_now() == 0) {
            Some(budget) => self.hold(
                format!("{budget} to allow an eviction"),
                &budget.state(),
                "repair its pods, or relax it",
            ),
            None => self.hold(
                format!("permission to evict {}", Resource::pods().reference(pod)),
                refusal,
                "see what refuses it",
            ),
        }
    }

    fn hold(&self, what: String, state: &str, remedy: &str) -> Hold {
        let [nodes, pods] = [count(self.nodes.len(), "node"), count(self.pods.len(), "pod")];
        Hold::new(
            Key::new("round"),
            what,
            format!("{state} ({nodes} and {pods} left)"),
            format!("{remedy}, and {RESUME}"),
        )
    }
}
