//! One round of a drain: wait for the previous round's replacements, then choose the next pods.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::budget::{Budget, Budgets};
use super::eviction::{evicted_pod, why_not_yet};
use super::pods::{self, Pod, is_ailing, node_of};
use super::workload::{Workload, Workloads, has_made};
use super::{Drain, losses, surge};
use crate::engine::{Decision, Hold, Key};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::object::health::{is_ready, not_ready_reason, why_terminating};
use crate::model::object::{Object, Resource};
use crate::support::text::count;

const RESUME: &str = "the same command carries on; rollback uncordons the nodes";
const STILL_SURGED: &str =
    "it stays at two replicas until the drain goes on or is rolled back; make the new pod ready";

pub struct Round<'a> {
    drain: &'a Drain<'a>,
    /// Every pod that still has to leave.
    pods: &'a [Pod],
}

impl<'a> Round<'a> {
    pub fn new(drain: &'a Drain<'a>, pods: &'a [Pod]) -> Self {
        Self { drain, pods }
    }

    pub async fn decide(&self, decision: &mut Decision) -> Checked<()> {
        decision.hold = self.missing_replacement().await?;
        if decision.hold.is_some() {
            return Ok(());
        }
        let (finishing, moving) = self.drain.set_jobs_apart(self.pods).await?;
        let nodes = BTreeSet::from_iter(moving.iter().map(|pod| node_of(pod)));
        let current: Vec<_> = nodes.into_iter().take(self.drain.at_once).collect();
        // A pod that is not ready serves nobody, and its workload may need it replaced to get on.
        let (stopping, running): (Vec<_>, Vec<_>) = (moving.into_iter())
            .filter(|pod| current.contains(&node_of(pod)) || is_ailing(pod))
            .partition(|pod| pod.is_terminating());
        self.evict(&running, decision).await?;
        let stopping = stopping.first().map(|pod| {
            let what = format!("{} to stop", Resource::pods().reference(pod));
            self.hold(what, &why_terminating(pod), "see whether its node is up")
        });
        let finishing = finishing.first().map(|pod| {
            let what = format!("{} to finish", Resource::pods().reference(pod));
            let state = not_ready_reason(pod).unwrap_or_else(|| "its Job is running".to_owned());
            self.hold(what, &state, "let it finish, or accept `drain.running-job`")
        });
        decision.hold = decision.hold.take().or(stopping).or(finishing);
        Ok(())
    }

    /// Returns a hold for the first workload with fewer pods in service than before the last round.
    async fn missing_replacement(&self) -> Result<Option<Hold>> {
        let view = self.drain.cx.view;
        // Only the last round can be unfinished, and it evicted from the most recent nodes.
        let mut nodes = HashSet::new();
        let serving = self.drain.evictions().filter(|pod| pods::ready_before(pod) > 0);
        let recent = serving.take_while(|pod| {
            nodes.insert(node_of(pod));
            nodes.len() <= self.drain.at_once
        });
        let recent: Vec<_> = recent.collect();
        let workloads = Workloads::for_pods(view, recent.iter().copied(), false).await?;
        let mut seen = HashSet::new();
        for pod in recent {
            if let Some(workload) = workloads.of(pod).filter(|it| seen.insert(&it.name))
                && !self.pods.iter().any(|it| is_ailing(it) && has_made(&workload.object, it))
                && let Some(hold) = self.until_replaced(workload, &workload.pods(view).await?, pod)
            {
                return Ok(Some(hold));
            }
        }
        Ok(None)
    }

    fn until_replaced(
        &self,
        workload: &Workload,
        pods: &[Object],
        evicted: &Object,
    ) -> Option<Hold> {
        let wanted = pods::ready_before(evicted).min(workload.replicas().unwrap_or(usize::MAX));
        let (serving, others): (Vec<_>, Vec<_>) =
            pods.iter().partition(|pod| workload.is_available(self.drain.cx.view, pod));
        (serving.len() < wanted).then(|| {
            let state =
                format!("{} of {wanted} are ready{}", serving.len(), why_unavailable(&others));
            let what = format!("{} to replace its evicted pod", workload.name);
            self.hold(what, &state, "make the new pod ready")
        })
    }

    /// Returns a hold while the workload cannot spare this pod, whichever step took its last one.
    fn until_spared(&self, workload: &Workload, pods: &[Object], pod: &Pod) -> Option<Hold> {
        let cx = self.drain.cx;
        let name = &workload.name;
        let others: Vec<_> = pods.iter().filter(|other| other.uid() != pod.uid()).collect();
        let mut evicted = cx
            .evictions
            .iter()
            .rev()
            .filter_map(evicted_pod)
            .filter(|it| pods::ready_before(it) > 0);
        if let Some(latest) = evicted.find(|evicted| has_made(&workload.object, evicted)) {
            // A webhook has refused that eviction, and its operator may stop the pod at any time.
            if others.iter().any(|other| other.uid() == latest.uid()) {
                let what = format!("{} to be moved", Resource::pods().reference(latest));
                return Some(self.hold(
                    what,
                    "a webhook has refused to evict it",
                    "see its operator",
                ));
            } else if let Some(hold) = self.until_replaced(workload, pods, latest) {
                return Some(hold);
            }
        }
        let is_last = !others.iter().any(|it| workload.is_available(cx.view, it));
        (is_last && workload.replicas() > Some(1)).then(|| {
            let state = format!("{} is its only one{}", pod.name(), why_unavailable(&others));
            let remedy = if surge::is_under_way(cx, workload) {
                STILL_SURGED
            } else {
                "repair its other pods"
            };
            self.hold(format!("{name} to have a second ready pod"), &state, remedy)
        })
    }

    /// Adds the evictions that may happen now, and a hold for the first that may not.
    async fn evict(&self, candidates: &[&Pod], decision: &mut Decision) -> Checked<()> {
        let cx = self.drain.cx;
        let workloads = self.drain.workloads(candidates).await?;
        let budgets = Budgets::for_pods(cx.view, candidates).await?;
        let mut disturbed = HashSet::new();
        let mut evicted: HashMap<String, usize> = HashMap::new();
        for pod in candidates {
            let name = workloads.name_of(pod);
            let covering = budgets.covering(pod);
            let budget = covering.first().copied().filter(|_| !Budget::exempt(&covering, pod));
            // A dry run uses up nothing, so the server cannot count this round's other evictions.
            let is_used_up = |budget: &Budget| {
                evicted.get(&budget.to_string()).is_some_and(|used| *used >= budget.allowed_now())
            };
            if disturbed.contains(&name) || budget.is_some_and(is_used_up) {
                continue;
            }
            let mut ready = 0;
            if let Some(workload) =
                workloads.of(pod).filter(|_| pods::is_service(pod) && is_ready(pod))
            {
                if workload.will_surge {
                    decision.changes.extend(self.drain.surge(workload).await?);
                    disturbed.insert(name);
                    continue;
                }
                let pods = workload.pods(cx.view).await?;
                if let Some(hold) = self.until_spared(workload, &pods, pod) {
                    decision.hold.get_or_insert(hold);
                    continue;
                }
                ready = pods.iter().filter(|pod| is_ready(pod)).count();
                if surge::is_under_way(cx, workload) {
                    ready = ready.min(1);
                }
            }
            if let Some(refusal) = why_not_yet(cx.view, pod, cx.manager, &cx.evictions).await? {
                decision.hold.get_or_insert(self.refused(pod, budget, &refusal));
                continue;
            }
            // A pod may have arrived between the checks and the cordon.
            decision.findings.extend(losses::of(pod, &workloads));
            decision.changes.push(self.drain.eviction(pod, ready));
            disturbed.insert(name);
            if let Some(budget) = budget {
                *evicted.entry(budget.to_string()).or_default() += 1;
            }
        }
        Ok(())
    }

    fn refused(&self, pod: &Object, budget: Option<&Budget>, refusal: &str) -> Hold {
        match budget.filter(|budget| budget.allowed_now() == 0 && !refusal.contains("webhook")) {
            Some(budget) => self.hold(
                format!("{budget} to allow an eviction"),
                &budget.state(),
                "repair its pods, or relax it",
            ),
            None => self.hold(
                format!("{} to leave", Resource::pods().reference(pod)),
                refusal,
                "see what refuses its eviction",
            ),
        }
    }

    fn hold(&self, what: String, state: &str, remedy: &str) -> Hold {
        let nodes: HashSet<_> = self.pods.iter().map(|pod| node_of(pod)).collect();
        let [nodes, pods] = [count(nodes.len(), "node"), count(self.pods.len(), "pod")];
        Hold::new(
            Key::new("round"),
            what,
            format!("{state} ({nodes} and {pods} left)"),
            format!("{remedy}, and {RESUME}"),
        )
    }
}

/// Returns the end of a sentence that says why these pods do not count yet.
fn why_unavailable(pods: &[&Object]) -> String {
    let unready = pods.iter().filter(|pod| !is_ready(pod)).find_map(|pod| not_ready_reason(pod));
    let young = pods.iter().find(|pod| is_ready(pod));
    let young = young.map(|pod| format!("{} is within its `minReadySeconds`", pod.name()));
    unready.or(young).map(|why| format!("; {why}")).unwrap_or_default()
}
