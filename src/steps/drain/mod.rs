//! `drain`: cordons nodes and evicts their pods, as fast as replacements become ready.

use std::num::NonZeroUsize;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Compile, Context, Decision, Site, Step};
use crate::change::Effect;
use crate::drain::{self, Drain};
use crate::error::Result;
use crate::finding::{Checked, Code, Finding};
use crate::k8s::Query;
use crate::k8s::Right;
use crate::object::{Name, Object, Resource, Selector};
use crate::text::{some_of, suggest};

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
}

impl Compile for Spec {
    fn compile(self, site: &Site<'_>) -> Result<Box<dyn Step>> {
        if self.nodes.is_empty() == self.selector.is_none() {
            let hint = "`nodes` lists them by name, `selector` takes all that have some labels";
            return Err(site.error("selector", "give exactly one of `nodes` and `selector`", hint));
        }
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    fn rights(&self) -> Vec<Right> {
        crate::drain::rights()
    }

    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let query = Query::new(&Resource::nodes(), None).selecting(self.selector.clone());
        let mut nodes = cx.view.list(&query).await?;
        let done = cx.done_so_far();
        let absent = if cx.was_done_before() { Vec::new() } else { self.absent(&nodes, &done) };
        nodes.retain(|node| {
            let is_meant = self.selector.is_some() || self.names().any(|name| name == node.name());
            // A later step has had its way with the node since, and may have let pods back on.
            is_meant && !cx.view.is_rewound(&Resource::nodes().reference(node))
        });
        let drain = Drain {
            view: cx.view,
            manager: cx.manager(),
            scope: self.scope(),
            done: &done,
            at_once: self.nodes_at_once.map_or(1, NonZeroUsize::get),
            coming: Vec::new(),
        };
        let mut decision = drain.decide(&nodes).await?;
        decision.findings.extend(absent);
        Ok(decision)
    }

    fn default_timeout(&self) -> Duration {
        drain::PATIENCE
    }
}

impl Spec {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|name| &**name)
    }

    fn scope(&self) -> String {
        match &self.selector {
            Some(selector) => format!("the nodes with {selector}"),
            None => format!("the nodes {}", some_of(self.names(), usize::MAX)),
        }
    }

    /// An autoscaler may remove a node as soon as it is empty, so only a drain that has not begun
    /// takes a missing node for a mistake.
    fn absent(&self, found: &[Object], done: &[Effect]) -> Vec<Finding> {
        if !done.is_empty() {
            return Vec::new();
        }
        if let Some(selector) = self.selector.as_ref().filter(|_| found.is_empty()) {
            let remedy = "compare it with `kubectl get nodes --show-labels`";
            return vec![Finding::new(Code::DrainNoNodes, selector, "no node matches", remedy)];
        }
        let known = || found.iter().map(Object::name);
        let missing = |name| {
            let target = Resource::nodes().named(None, name);
            Finding::new(Code::ObjectMissing, target, "it does not exist", suggest(name, known()))
        };
        self.names().filter(|name| known().all(|known| known != *name)).map(missing).collect()
    }
}
