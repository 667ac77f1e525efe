//! The pods that still have to leave many cordoned nodes, without a listing of each in every round.
//!
//! A pod is evicted only on the strength of a listing from the same round. An older one serves to
//! count what is left, and to say which nodes are next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::pods::{self, Pod, is_ailing, is_service, node_of};
use crate::clients::k8s::WORTH_LISTING;
use crate::engine::{Attempt, View};
use crate::error::Result;
use crate::model::object::Object;

/// A pod that stops being ready on a node whose turn has not come is noticed within this time.
const MAX_AGE: Duration = Duration::from_secs(30);

struct Remaining {
    by_node: BTreeMap<String, Vec<Pod>>,
    listed: Instant,
}

/// Returns the pods that have to leave `nodes`, of which `at_once` lose pods in a round.
pub async fn on(
    view: &View,
    attempt: Option<&Attempt>,
    nodes: &[Object],
    at_once: usize,
) -> Result<Vec<Pod>> {
    let known = attempt.and_then(Attempt::take::<Remaining>);
    let known = known.filter(|it| it.listed.elapsed() < MAX_AGE && nodes.len() >= WORTH_LISTING);
    let remaining = if let Some(mut known) = known
        && known.update(view, nodes, at_once).await?
    {
        known
    } else {
        let mut all = Remaining { by_node: BTreeMap::new(), listed: Instant::now() };
        all.list(view, nodes).await?;
        all
    };
    let leaving = pods::sorted(remaining.by_node.values().flatten().cloned().collect());
    attempt.inspect(|attempt| attempt.keep(remaining));
    Ok(leaving)
}

impl Remaining {
    async fn list(&mut self, view: &View, nodes: &[Object]) -> Result<()> {
        self.by_node.extend(nodes.iter().map(|node| (node.name().to_owned(), Vec::new())));
        for pod in
            pods::on(view, nodes).await?.into_iter().filter(|pod| !pods::tolerates_cordon(pod))
        {
            self.by_node.entry(node_of(&pod).to_owned()).or_default().push(pod);
        }
        Ok(())
    }

    /// Lists each node that the round may evict from. Returns false if the drain is near its end,
    /// or has other nodes now, so that all of them have to be listed.
    async fn update(&mut self, view: &View, nodes: &[Object], at_once: usize) -> Result<bool> {
        let nodes: BTreeMap<_, _> = nodes.iter().map(|node| (node.name(), node)).collect();
        if !nodes.keys().eq(self.by_node.keys()) {
            return Ok(false);
        }
        let mut busy = 0;
        for (name, node) in nodes {
            let is_next = busy < at_once;
            if self.by_node[name].iter().any(|pod| is_next || is_ailing(pod)) {
                self.list(view, std::slice::from_ref(node)).await?;
                busy += usize::from(self.by_node[name].iter().any(is_service));
            }
        }
        Ok(busy > 0)
    }
}
