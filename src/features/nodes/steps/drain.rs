//! `drain`: cordons nodes and evicts their pods, as fast as replacements become ready.

use std::num::NonZeroUsize;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::clients::k8s::{Query, Right};
use crate::engine::codes::OBJECT_MISSING;
use crate::engine::{Compile, CompileContext, Context, Decision, Effect, Key, Step};
use crate::error::Result;
use crate::features::nodes::codes::DRAIN_NO_NODES;
use crate::features::nodes::drain::{self, Drain, DrainContext};
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Name, Object, Resource, Selector};
use crate::support::text::suggest;

/// Cordons nodes and evicts their pods, within their disruption budgets.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// The nodes, by name.
    #[serde(default)]
    nodes: Vec<Name>,
    /// The labels of the nodes. One that joins during the drain is drained too.
    selector: Option<Selector>,
    /// How many nodes lose pods at the same time. The default is one.
    nodes_at_once: Option<NonZeroUsize>,
    /// Give a Deployment of one pod a second before that pod is evicted.
    #[serde(default)]
    surge: bool,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.nodes.is_empty() == self.selector.is_none() {
            let hint = "`nodes` lists them by name, `selector` takes all that have some labels";
            return Err(cx.error("selector", "give exactly one of `nodes` and `selector`", hint));
        }
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    fn rights(&self) -> Vec<Right> {
        drain::rights(self.surge)
    }

    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let context = DrainContext::of_step(cx, self.surge).await;
        let query = Query::new(&Resource::nodes(), None).selecting(self.selector.clone());
        let mut nodes = cx.view.list(&query).await?;

        let absent =
            if cx.was_done_before() { Vec::new() } else { self.absent(&nodes, &context.done) };
        nodes.retain(|node| {
            let is_meant = self.selector.is_some() || self.names().any(|name| name == node.name());
            // A later step has changed the node since, and may have let pods back on.
            is_meant && !cx.view.is_rewound(&Resource::nodes().reference(node))
        });
        let drain = Drain {
            cx: &context,
            scope: Key::new("drained-nodes"),

            at_once: self.nodes_at_once.map_or(1, NonZeroUsize::get),
            expected: Vec::new(),
        };
        let mut decision = drain.decide(&nodes).await?;
        decision.findings.extend(absent);
        Ok(decision)
    }

    fn default_timeout(&self) -> Duration {
        drain::DEFAULT_TIMEOUT
    }
}

impl Spec {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|name| &**name)
    }

    /// Reports missing nodes, but only before the drain has begun, because an autoscaler may remove
    /// a node as soon as it is empty.
    fn absent(&self, found: &[Object], done: &[Effect]) -> Vec<Finding> {
        if !done.is_empty() {
            return Vec::new();
        }
        if found.is_empty()
            && let Some(selector) = &self.selector
        {
            let remedy = "compare it with `kubectl get nodes --show-labels`";
            return vec![Finding::new(
                DRAIN_NO_NODES,
                selector.to_string(),
                "no node matches",
                remedy,
            )];
        }
        let known = || found.iter().map(Object::name);
        let missing = |name| {
            let target = Resource::nodes().named(None, name);
            Finding::new(OBJECT_MISSING, target, "it does not exist", suggest(name, known()))
        };
        self.names().filter(|name| known().all(|known| known != *name)).map(missing).collect()
    }
}
