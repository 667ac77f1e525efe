//! Replaces the pods that read configuration while it had values which a rollback has taken back.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use jiff::Timestamp;
use serde_json::Value;

use crate::clients::k8s::Query;
use crate::engine::codes::{POD_REFUSED, ROLLBACK_CHANGED};
use crate::engine::{Decision, Effect, Hold, Key, Undoer, View};
use crate::error::{ErrorKind, Result};
use crate::features::nodes::drain::{eviction, request_to_stay, why_not_yet};
use crate::model::finding::Finding;
use crate::model::object::config::{Reading, Use, as_workload, used_by};
use crate::model::object::health::is_ready;
use crate::model::object::ownership::UNDO_MANAGER;
use crate::model::object::selection::{runs, workload_name_of};
use crate::model::object::{Object, ObjectRef, Resource, items, text};

/// A time during which a ConfigMap or a Secret had a run's values.
pub struct Interlude {
    pub source: ObjectRef,
    /// The object as the run left it.
    pub written: Object,
    pub keys: BTreeSet<String>,
    pub from: Timestamp,
    pub until: Timestamp,
    /// Its place among the rollback's writes, as in `restarts`.
    pub ended: usize,
    pub restarts: Rc<Restarts>,
}

/// The workloads that the rollback has restarted, by name, each with its place among the writes.
#[derive(Default)]
pub struct Restarts(HashMap<String, Vec<(usize, Resource, Object)>>);

impl Restarts {
    pub fn add(&mut self, at: usize, effect: &Effect) {
        let restart = effect.after.clone().map(|it| (at, effect.target.resource.clone(), it));
        self.0.entry(effect.target.name.clone()).or_default().extend(restart);
    }

    fn has_one_of(&self, pod: &Object, after: usize) -> bool {
        let is_its = |(at, kind, workload): &(usize, Resource, Object)| {
            *at > after && runs(kind, workload, pod)
        };
        match workload_name_of(pod) {
            Some((_, name)) => self.0.get(name).into_iter().flatten().any(is_its),
            None => self.0.values().flatten().any(is_its),
        }
    }
}

impl Interlude {
    /// Whether a container of the pod started within it, and read one of its keys for good.
    fn has_marked(&self, view: &View, pod: &Object, used: &Use) -> bool {
        let is_restarted = self.restarts.has_one_of(pod, self.ended);
        let [from, until] = [self.from, self.until].map(|at| at.as_second() + view.clock_skew());
        // Start times are in whole seconds. Near the end, only a restart proves a pod to be fresh.
        let until = if is_restarted { until - 1 } else { until + 1 };
        let mut started = items(&pod["status"]["containerStatuses"]).iter().filter_map(|status| {
            text(&status["state"]["running"]["startedAt"]).parse::<Timestamp>().ok()
        });
        let reads_it = |reading: &Reading| match reading {
            Reading::Environment => true,
            Reading::Variable(key) => self.keys.contains(key),
            Reading::Files => false,
        };
        !(is_restarted && view.is_preview())
            && started.any(|at| (from..=until).contains(&at.as_second()))
            && !pod.is_older_version_than(&self.written)
            && used.readings.iter().any(reads_it)
    }
}

/// Evicts the next such pod, once its workload can spare it. A preview lists them all.
pub async fn replace_next(
    undoer: &Undoer,
    view: &View,
    interludes: &[Interlude],
    refusals: &[Effect],
) -> Result<Decision> {
    let mut by_source: HashMap<_, Vec<_>> = HashMap::new();
    interludes.iter().for_each(|it| by_source.entry(&it.source).or_default().push(it));
    let marking = |pod: &Object| {
        used_by(&as_workload(pod)).iter().find_map(|used| {
            by_source.get(&used.source)?.iter().copied().find(|it| it.has_marked(view, pod, used))
        })
    };
    let mut decision = Decision::default();
    for namespace in BTreeSet::from_iter(by_source.keys().map(|source| source.namespace.as_deref()))
    {
        let pods = match view.list(&Query::new(&Resource::pods(), namespace)).await {
            Err(error) if error.kind == ErrorKind::Forbidden => continue,
            pods => pods?,
        };
        let mut stale: Vec<_> = (pods
            .iter()
            .filter(|pod| pod["spec"]["restartPolicy"] == "Always" && !pod.is_terminating()))
        .filter_map(|pod| Some((pod, marking(pod)?)))
        .collect();
        // A pod that is not ready costs nothing to replace.
        stale.sort_by_key(|(pod, _)| is_ready(pod));
        for (pod, interlude) in stale {
            let target = Resource::pods().reference(pod);
            let is_kept = undoer.may_keep(&(&target).into());
            if let Some(reason) = why_not_to_evict(pod).or(is_kept.then_some("is to be kept")) {
                let cause = format!(
                    "it started with the run's values of {}, and {reason}",
                    interlude.source
                );
                decision.findings.push(Finding::new(
                    ROLLBACK_CHANGED,
                    target,
                    cause,
                    "restart it by hand when it suits, and roll back again",
                ));
            } else if view.is_preview() || !decision.has_work() {
                replace(view, pod, &pods, interlude, refusals, &mut decision).await?;
            }
        }
    }
    Ok(decision)
}

fn why_not_to_evict(pod: &Object) -> Option<&'static str> {
    let is_local =
        |volume: &Value| volume["emptyDir"].is_object() || volume["ephemeral"].is_object();
    if pod.controller().is_none() {
        Some("has no controller to replace it")
    } else if request_to_stay(pod).is_some() {
        Some("asks not to be evicted")
    } else {
        items(&pod["spec"]["volumes"])
            .iter()
            .any(is_local)
            .then_some("has a volume that would go with it")
    }
}

async fn replace(
    view: &View,
    pod: &Object,
    pods: &[Object],
    interlude: &Interlude,
    refusals: &[Effect],
    decision: &mut Decision,
) -> Result<()> {
    let target = Resource::pods().reference(pod);
    let change = eviction(pod, UNDO_MANAGER);
    if let Some(refusal) = view
        .check_new_pods(std::slice::from_ref(&change))
        .await?
        .into_iter()
        .find(|it| it.code == POD_REFUSED)
    {
        let cause =
            format!("it keeps the run's values of {}, because {}", interlude.source, refusal.cause);
        decision.findings.push(Finding::new(
            ROLLBACK_CHANGED,
            target,
            cause,
            "satisfy that, and roll back again",
        ));
        return Ok(());
    }
    let obstacle = if view.is_preview() {
        None
    } else if Timestamp::now().as_second() <= interlude.until.as_second() + 2 {
        Some("its replacement could not yet be told from it".to_owned())
    } else if is_ready(pod) && !is_at_full_strength(view, pod, pods).await? {
        Some("another pod of its workload is not ready".to_owned())
    } else {
        let Some(tried) =
            decision.collect_finding(why_not_yet(view, pod, UNDO_MANAGER, refusals).await)?
        else {
            return Ok(());
        };
        tried
    };
    match obstacle {
        None => decision.changes.push(change),
        Some(state) => {
            let what = format!(
                "a moment to replace {target}, which has the run's values of {}",
                interlude.source
            );
            decision.hold = Some(Hold::new(
                Key::of("stale-pod", &target),
                what,
                state,
                "restart it by hand, and roll back again",
            ));
        }
    }
    Ok(())
}

async fn is_at_full_strength(view: &View, pod: &Object, pods: &[Object]) -> Result<bool> {
    let Some(reference) = pod.controller_reference() else { return Ok(true) };
    let owner = view.owner(&Resource::pods().reference(pod), reference).await?;
    let wanted = owner.and_then(|it| {
        it["spec"]["replicas"].as_u64().or(it["status"]["desiredNumberScheduled"].as_u64())
    });
    let siblings: Vec<_> = pods.iter().filter(|it| it.controller() == pod.controller()).collect();
    let ready = siblings.iter().filter(|it| is_ready(it) && !it.is_terminating()).count();
    Ok(ready as u64 >= wanted.unwrap_or(siblings.len() as u64))
}
