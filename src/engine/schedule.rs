//! Walks the graph: a step starts as soon as all that it needs has succeeded.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::plan::Plan;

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
    loop {
        while running.len() < parallelism
            && !halt.is_cancelled()
            && let Some(step) = ready.pop_first()
        {
            running.push(async move { (step, visit(step).await) });
        }
        let Some((step, succeeded)) = running.next().await else { return };
        for &dependent in dependents[step].iter().filter(|_| succeeded) {
            unmet[dependent] -= 1;
            ready.extend((unmet[dependent] == 0).then_some(dependent));
        }
    }
}
