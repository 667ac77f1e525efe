//! Walks the graph: a step starts as soon as all that it needs has succeeded.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::plan::Plan;
use crate::support::tally::Count;

/// Visits the selected steps, at most `parallelism` at a time. `visit` says whether the step's
/// dependents may start. Once `halt` is cancelled nothing starts, but what has started is awaited.
pub(super) async fn walk(
    plan: &Plan,
    selected: &FixedBitSet,
    parallelism: usize,
    halt: &CancellationToken,
    visit: impl AsyncFn(usize) -> bool,
) {
    let mut unmet: Vec<_> = plan.steps.iter().map(|step| step.needs.len()).collect();
    let mut dependents = vec![Vec::new(); plan.steps.len()];
    for step in selected.ones() {
        plan.steps[step].needs.iter().for_each(|&need| dependents[need].push(step));
    }
    let mut ready: BTreeSet<_> = selected.ones().filter(|&step| unmet[step] == 0).collect();
    let mut running = FuturesUnordered::new();
    let visit = &visit;
    let count = Count::start(selected.count_ones(..));
    loop {
        while running.len() < parallelism
            && !halt.is_cancelled()
            && let Some(step) = ready.pop_first()
        {
            running.push(async move { (step, visit(step).await) });
        }
        let Some((step, succeeded)) = running.next().await else { return };
        count.add(1);
        if !succeeded {
            continue;
        }
        for &dependent in &dependents[step] {
            unmet[dependent] -= 1;
            if unmet[dependent] == 0 {
                ready.insert(dependent);
            }
        }
    }
}

#[cfg(test)]
mod tests {

    use std::cell::RefCell;

    use super::*;
    use crate::engine::Role;
    use crate::engine::plan::{Body, PlanStep};

    fn plan(needs: &[Vec<usize>]) -> Plan {
        let step = |needs: &Vec<usize>| PlanStep {
            id: String::new(),
            kind: "any",
            role: Role::Other,
            needs: needs.clone(),
            timeout: Default::default(),
            retries: 0,
            accept: Vec::new(),
            fingerprint: String::new(),
            holds_secret: false,
            files: Vec::new(),
            body: Body::Skipped(""),
        };
        let header = serde_json::from_str(r#"{"version": 1, "name": "test"}"#).unwrap();
        Plan { header, steps: needs.iter().map(step).collect() }
    }

    fn all(plan: &Plan) -> FixedBitSet {
        (0..plan.steps.len()).collect()
    }

    #[tokio::test]
    async fn a_step_runs_once_exactly_when_all_that_it_needs_has_succeeded() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let needs = Vec::from_iter(
                (0..random.usize(1..12))
                    .map(|step| Vec::from_iter((0..step).filter(|_| random.u8(..4) == 0))),
            );
            let succeeds = Vec::from_iter(needs.iter().map(|_| random.u8(..6) > 0));
            let pauses = Vec::from_iter(needs.iter().map(|_| random.u8(..4)));
            let (plan, parallelism) = (plan(&needs), random.usize(1..4));
            let (started, ended) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
            walk(&plan, &all(&plan), parallelism, &CancellationToken::new(), async |step| {
                assert!(needs[step].iter().all(|need| ended.borrow().contains(need)));
                started.borrow_mut().push(step);
                assert!(started.borrow().len() - ended.borrow().len() <= parallelism);
                for _ in 0..pauses[step] {
                    tokio::task::yield_now().await;
                }
                ended.borrow_mut().push(step);
                succeeds[step]
            })
            .await;
            let mut expected = Vec::new();
            for (step, needs) in needs.iter().enumerate() {
                if needs.iter().all(|need| expected.contains(need) && succeeds[*need]) {
                    expected.push(step);
                }
            }
            let mut ended = ended.take();
            ended.sort_unstable();
            assert_eq!(ended, expected, "{needs:?} {succeeds:?}");
        }
    }

    #[tokio::test]
    async fn a_halt_starts_nothing_more_and_awaits_what_has_started() {
        let plan = plan(&[vec![], vec![], vec![], vec![0]]);
        let (halt, ended) = (CancellationToken::new(), RefCell::new(Vec::new()));
        walk(&plan, &all(&plan), 2, &halt, async |step| {
            if step == 1 {
                tokio::task::yield_now().await;
            }
            halt.cancel();
            ended.borrow_mut().push(step);
            true
        })
        .await;
        assert_eq!(ended.take(), [0, 1]);
    }
}
