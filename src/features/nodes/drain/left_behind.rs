//! Workloads that a drain does not move, and that would not run on the new group's nodes.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::CronJob;
use serde_json::json;

use super::Takeover;
use super::neighbours::Neighbours;
use super::placement::{Node, why_excluded};
use super::pods::{self, Pod};
use super::workload::has_made;
use crate::clients::k8s::{Query, Right};
use crate::engine::View;
use crate::error::Result;
use crate::features::nodes::codes::NODES_LEFT_BEHIND;
use crate::model::finding::Finding;
use crate::model::object::config::pod_spec;
use crate::model::object::{Object, Resource};

fn kinds() -> [Resource; 4] {
    [
        Resource::of::<DaemonSet>(),
        Resource::of::<Deployment>(),
        Resource::of::<StatefulSet>(),
        Resource::of::<CronJob>(),
    ]
}

pub fn rights() -> Vec<Right> {
    kinds().iter().map(|kind| Right::on_all("list", kind, None)).collect()
}

/// Only a preview checks this, since a node that has just joined may lack labels that agents add.
pub async fn check(view: &View, Takeover { from, to, .. }: &Takeover<'_>) -> Result<Vec<Finding>> {
    if !view.is_preview() {
        return Ok(Vec::new());
    }
    let expected = to.expected_nodes(view, from).await?.into_iter().map(|it| it.node);
    let new = read(expected.chain(to.nodes.iter().cloned()))?;
    let mut others = view.list(&Query::new(&Resource::nodes(), None)).await?;
    others.retain(|node| from.nodes.iter().all(|old| old.name() != node.name()));
    let (old, others) = (read(from.nodes.iter().cloned())?, read(others)?);
    // The drain's own check reports the workloads of these.
    let moving = pods::on(view, &from.nodes).await?;

    let mut findings = Vec::new();
    for kind in kinds() {
        for workload in view.list(&Query::new(&kind, None)).await? {
            let pod = Pod::new(json!({"spec": pod_spec(&workload)}).into())?;
            let why_not = |node| why_excluded(&pod, &[], node, &Neighbours::new([]));
            let suits = |node| why_not(node).is_none();
            let why = new
                .first()
                .and_then(why_not)
                .filter(|_| old.iter().any(suits) && !new.iter().any(suits));
            let Some(why) = why else { continue };
            let (group, fate) = if kind == Resource::of::<DaemonSet>() {
                ("daemon-set", "it runs on the old nodes, and would not on the new")
            } else if others.iter().any(suits) || moving.iter().any(|it| has_made(&workload, it)) {
                continue;
            } else {
                ("idle", "its next pod would find no node")
            };
            let remedy = "let it select the new nodes too, in an earlier step";
            let finding = Finding::new(
                NODES_LEFT_BEHIND,
                kind.reference(&workload),
                format!("{fate}: {why}"),
                remedy,
            );
            findings.push(finding.in_group(group));
        }
    }
    Ok(findings)
}

fn read(nodes: impl IntoIterator<Item = Object>) -> Result<Vec<Node>> {
    nodes.into_iter().map(Node::new).collect()
}
