//! Resolves `needs`, refuses cycles, and answers what comes before what.

use std::collections::HashMap;

use fixedbitset::FixedBitSet;
use petgraph::algo::{astar, has_path_connecting, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

use super::compile::UnlinkedStep;
use super::{Body, Plan, PlanFile, PlanStep};
use crate::engine::StepReference;
use crate::error::{Error, Result};
use crate::support::limits;
use crate::support::text::suggest;

/// Edges lead from a step to those that it needs.
type Graph = DiGraph<(), ()>;

impl PlanFile {
    /// Sorts the steps so that each follows its needs, and otherwise keeps the file's order.
    pub(super) fn link(&self, unlinked: Vec<UnlinkedStep<'_>>) -> Result<Vec<PlanStep>> {
        let graph = self.graph(&unlinked)?;
        self.refuse_cycles(&graph, &unlinked)?;
        self.check_references(&graph, &unlinked)?;

        let mut position = vec![0; unlinked.len()];
        let mut search = DfsPostOrder::empty(&graph);
        let mut next = 0;
        for start in graph.node_indices() {
            search.move_to(start);
            while let Some(node) = search.next(&graph) {
                position[node.index()] = next;
                next += 1;
            }
        }
        let place = |(node, written): (NodeIndex, UnlinkedStep<'_>)| {
            let mut needs: Vec<_> =
                graph.neighbors(node).map(|need| position[need.index()]).collect();
            needs.sort_unstable();
            needs.dedup();
            (position[node.index()], PlanStep { needs, ..written.step })
        };
        let mut steps: Vec<_> = graph.node_indices().zip(unlinked).map(place).collect();
        steps.sort_by_key(|(position, _)| *position);
        Ok(steps.into_iter().map(|(_, step)| step).collect())
    }

    fn graph(&self, unlinked: &[UnlinkedStep<'_>]) -> Result<Graph> {
        let mut graph = Graph::new();
        let mut named: HashMap<&str, Vec<NodeIndex>> = HashMap::new();
        for UnlinkedStep { step, group, .. } in unlinked {
            let node = graph.add_node(());
            named.entry(group).or_default().push(node);
            named.entry(&step.id).or_insert_with(|| vec![node]);
        }
        let mut pairs = 0;
        for need in unlinked.iter().flat_map(|written| &written.needs) {
            pairs += need.text().and_then(|name| named.get(name)).map_or(0, Vec::len);
            if pairs > limits::NEEDS {
                return Err(self
                    .error(need, format!("the plan has more than {} `needs`", limits::NEEDS))
                    .hint("each item here needs each item there; put one step between the two"));
            }
        }
        for (node, written) in graph.node_indices().zip(unlinked) {
            for need in &written.needs {
                let name = need.text().unwrap_or_default();
                let needed = named.get(name).ok_or_else(|| {
                    let mut known: Vec<_> =
                        named.keys().copied().filter(|id| *id != written.group).collect();
                    known.sort_unstable();
                    self.error(need, format!("there is no step `{name}`"))
                        .hint(suggest(name, known))
                })?;
                graph.extend_with_edges(needed.iter().map(|needed| (node, *needed)));
            }
        }
        Ok(graph)
    }

    fn refuse_cycles(&self, graph: &Graph, unlinked: &[UnlinkedStep<'_>]) -> Result<()> {
        for component in kosaraju_scc(graph) {
            let Some(&start) = component.iter().min() else { continue };
            let Some(next) = graph.neighbors(start).find(|next| component.contains(next)) else {
                continue;
            };
            let way_back =
                astar(graph, next, |node| node == start, |_| 1, |_| 0).map(|(_, path)| path);
            let cycle = [start].into_iter().chain(way_back.unwrap_or_default());
            let ids: Vec<_> = cycle.map(|node| unlinked[node.index()].step.id.as_str()).collect();
            let node = unlinked[start.index()].node;
            let error = self.error(
                node.get("needs").unwrap_or(node),
                format!("these steps form a cycle: {}", ids.join(" -> ")),
            );
            return Err(error.hint("each needs the next; remove one of these `needs`"));
        }
        Ok(())
    }

    fn check_references(&self, graph: &Graph, unlinked: &[UnlinkedStep<'_>]) -> Result<()> {
        let check = |(node, written): (NodeIndex, &UnlinkedStep<'_>)| {
            let Body::Run(step) = &written.step.body else { return None };
            let StepReference { kind, id } = step.reads_step()?;
            let of_kind =
                || graph.node_indices().zip(unlinked).filter(|(_, other)| other.step.kind == kind);
            let (message, hint) = match of_kind().find(|(_, other)| other.step.id == id) {
                None => {
                    let hint = suggest(id, of_kind().map(|(_, other)| other.step.id.as_str()));
                    (format!("there is no `{kind}` step `{id}`"), hint)
                }
                Some((_, other)) if matches!(other.step.body, Body::Skipped(_)) => (
                    format!("the {kind} `{id}` is skipped"),
                    "give this step the same `when`".to_owned(),
                ),
                Some((other, _)) if !has_path_connecting(graph, node, other, None) => (
                    format!("this step could run before the {kind} `{id}`"),
                    format!("add `{id}` to its `needs`"),
                ),
                Some(_) => return None,
            };
            let field = written.node.get(written.step.kind).and_then(|spec| spec.get(kind));
            Some(self.error(field.unwrap_or(written.node), message).hint(hint))
        };
        Error::gather(graph.node_indices().zip(unlinked).filter_map(check).collect())
    }
}

/// For each step, all the steps that it needs, directly or not.
pub struct Ancestry(Vec<FixedBitSet>);

impl Ancestry {
    pub fn of(plan: &Plan) -> Self {
        let mut all: Vec<FixedBitSet> = Vec::with_capacity(plan.steps.len());
        for (position, step) in plan.steps.iter().enumerate() {
            let mut ancestors = FixedBitSet::with_capacity(position);
            for &need in &step.needs {
                ancestors.union_with(&all[need]);
                ancestors.insert(need);
            }
            all.push(ancestors);
        }
        Self(all)
    }

    pub fn ancestors(&self, step: usize) -> &FixedBitSet {
        &self.0[step]
    }

    pub fn descendants(&self, step: usize) -> impl Iterator<Item = usize> {
        (step..self.0.len()).filter(move |&later| self.precedes(step, later))
    }

    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.0[later].contains(earlier)
    }
}
