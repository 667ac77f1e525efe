//! Replaces the instances of an Auto Scaling group one at a time, each drained first.
//!
//! Once purchase options change, AWS replaces instances by itself and drains none. Protection from
//! scale-in holds that back, so it goes on before the options do.

use std::collections::HashMap;

use super::{Drain, ExpectedNode, fit, is_cordoned};
use crate::clients::k8s::Query;
use crate::engine::{Change, Decision, Effect, Hold, Key, Purpose, Reversibility, View};
use crate::error::Result;
use crate::features::nodes::aws::instance::Instance;
use crate::features::nodes::aws::scaling_group::{ScalingGroup, ScalingGroupSpec, launch_failure};
use crate::model::finding::Checked;
use crate::model::object::health::is_ready;
use crate::model::object::{Object, Resource, text};
use crate::support::text::count;

/// Reads a group, including the changes that a preview has made to its instances.
pub async fn scaling_group(view: &View, name: &str) -> Result<Option<ScalingGroup>> {
    let Some(group) = view.get(&ScalingGroup::named(name)).await? else { return Ok(None) };
    let mut group = ScalingGroup::from(&group);
    for instance in std::mem::take(&mut group.status.instances) {
        group.status.instances.extend(if view.is_foreseen(&instance.target()) {
            view.get(&instance.target()).await?.as_ref().map(Instance::from)
        } else {
            Some(instance)
        });
    }
    Ok(Some(group))
}

/// Returns the node's instance id, which is the end of `aws:///eu-west-1a/i-0123`.
pub fn instance_of(node: &Object) -> &str {
    text(&node["spec"]["providerID"]).rsplit('/').next().unwrap_or_default()
}

pub struct Roll<'a> {
    view: &'a View,
    pub group: &'a ScalingGroup,
    /// The cluster's nodes, by instance id.
    nodes: HashMap<String, Object>,
}

impl<'a> Roll<'a> {
    pub async fn of(view: &'a View, group: &'a ScalingGroup) -> Result<Self> {
        let nodes = view.list(&Query::new(&Resource::nodes(), None)).await?;
        let nodes = nodes.into_iter().map(|node| (instance_of(&node).to_owned(), node)).collect();
        Ok(Self { view, group, nodes })
    }

    pub fn node_of(&self, instance: &Instance) -> Option<&Object> {
        self.nodes.get(&instance.id)
    }

    fn scope(&self) -> Key {
        Key::of("instances", &self.group.target())
    }

    /// Decides the next change towards `spec`. If that changes purchase options, the instances that
    /// `needs_guard` picks are protected from scale-in first.
    pub fn reconfigure(
        &self,
        spec: ScalingGroupSpec,
        needs_guard: impl Fn(&Instance) -> bool,
    ) -> Decision {
        let mut decision = Decision::default();
        let target = self.group.target();
        if spec.spot_terms() != self.group.spec.spot_terms() {
            let mut instances = self.group.status.instances.iter();
            if let Some(starting) = instances.find(|it| it.state.starts_with("Pending")) {
                let what = format!("every instance of {target} to be in service");
                let state = format!("{} cannot be protected while it starts", starting.id);
                if decision.holds(
                    self.view,
                    Hold::new(
                        Key::of("in-service", &target),
                        what,
                        state,
                        "the same command carries on",
                    ),
                ) {
                    return decision;
                }
            }
            decision.changes = self.protect(true, needs_guard);
        }
        if decision.changes.is_empty() {
            let after = ScalingGroup { spec, ..self.group.clone() }.object();
            decision.changes.push(Change::aws(&target, Some(self.group.object()), Some(after)));
        }
        decision
    }

    pub fn protect(&self, is_protected: bool, chosen: impl Fn(&Instance) -> bool) -> Vec<Change> {
        let change = |instance: &Instance| {
            let after = Instance { is_protected, ..instance.clone() }.object();
            Change::aws(&instance.target(), Some(instance.object()), Some(after))
                .within(&self.scope())
        };
        let due =
            self.group.in_service().filter(|it| it.is_protected != is_protected && chosen(it));
        due.map(change).collect()
    }

    /// Decides what to do next to replace the `outgoing` instances and get back to full size.
    pub async fn replace(
        &self,
        outgoing: &[&str],
        manager: &str,
        done: &[Effect],
    ) -> Checked<Decision> {
        let mut decision = Decision::default();
        if outgoing.is_empty() {
            return Ok(decision);
        }
        // AWS may list an instance as in service for a moment after it was told to terminate it.
        let is_ended = |it: &Instance| {
            done.iter().any(|change| change.has_no_undo() && change.target.name == it.id)
        };
        let (mut due, others): (Vec<_>, Vec<_>) = (self.group.in_service())
            .filter(|instance| !is_ended(instance))
            .partition(|instance| outgoing.contains(&instance.id.as_str()));
        let left = format!("{} to replace", count(due.len(), "instance"));
        let serving = others.iter().filter(|it| self.node_of(it).is_some_and(is_ready)).count();
        let lacking = self.group.status.desired.saturating_sub(serving + due.len());
        if lacking > 0 && decision.holds(self.view, self.until_full_size(lacking, &left).await?) {
            return Ok(decision);
        }
        due.sort_by_key(|instance| !self.node_of(instance).is_some_and(is_cordoned));
        if !self.view.is_preview() {
            due.truncate(1);
        }
        let nodes: Vec<_> = due.iter().filter_map(|it| self.node_of(it)).cloned().collect();
        // A preview drains all nodes at once, with the room that exists while the last is drained.
        let types =
            self.group.spec.mixed_instances.as_ref().map_or(&[][..], |mix| &mix.instance_types);
        let expected =
            ExpectedNode::like(&nodes, (lacking + due.len()).saturating_sub(1), types, &[]);
        let drain =
            Drain { view: self.view, manager, scope: self.scope(), done, at_once: 1, expected };
        decision = drain.decide(&nodes).await?;
        let is_whole = lacking == 0
            && nodes.len() == due.len()
            && nodes.iter().all(|node| is_ready(node) && !is_cordoned(node));
        if self.view.is_preview() && is_whole {
            for finding in fit::stranded(self.view, &nodes).await? {
                if decision.findings.iter().all(|it| it.identity() != finding.identity()) {
                    decision.findings.push(finding);
                }
            }
        }
        if let Some(hold) = &mut decision.hold {
            hold.state += &format!("; {left}");
        }
        if !decision.has_work() {
            decision.changes.extend(due.iter().map(|instance| self.termination(instance)));
        }
        Ok(decision)
    }

    async fn until_full_size(&self, lacking: usize, left: &str) -> Result<Hold> {
        let mut state = format!("it lacks {}; {left}", count(lacking, "ready node"));
        if let Some(aws) = self.view.aws() {
            state
                .extend(launch_failure(aws, &self.group.name).await?.map(|why| format!("; {why}")));
        }
        let what = format!("{} to be at full strength", self.group.target());
        let hint = "no other instance is touched until it is; the same command carries on";
        Ok(Hold::new(Key::of("full-strength", &self.group.target()), what, state, hint))
    }

    fn termination(&self, instance: &Instance) -> Change {
        let change = Change::aws(&instance.target(), Some(instance.object()), None);
        let cost = "terminated instances are replaced by new ones";
        Change {
            reversibility: Reversibility::Compensable(cost.into()),
            reason: Some(
                "one at a time, each once its node is empty and the group is whole".into(),
            ),
            ..change.with_purpose(Purpose::NoUndo).within(&self.scope())
        }
    }
}
