//! Replaces the instances of an Auto Scaling group one at a time, each drained first.
//!
//! Once purchase options change, AWS replaces instances by itself and drains none. Protection from
//! scale-in holds that back, so it goes on before the options do.

use std::collections::HashMap;

use super::census::Census;
use super::machines::{self, instance_of};
use super::{Drain, DrainContext, ExpectedNode, fit, is_cordoned};
use crate::clients::k8s::Query;
use crate::engine::{Change, Decision, Effect, Hold, Key, Purpose, Reversibility, View};
use crate::error::Result;
use crate::features::nodes::aws::activity::Activities;
use crate::features::nodes::aws::instance::Instance;
use crate::features::nodes::aws::scaling_group::{ScalingGroup, ScalingGroupSpec};
use crate::model::finding::Checked;
use crate::model::object::health::is_ready;
use crate::model::object::{Object, Resource};
use crate::support::text::count;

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
            decision.changes = machines::protect(self.group, &self.scope(), needs_guard);
        }
        if decision.changes.is_empty() {
            let after = ScalingGroup { spec, ..self.group.clone() }.object();
            decision.changes.push(Change::aws(&target, Some(self.group.object()), Some(after)));
        }
        decision
    }

    /// Decides what to do next to replace the `outgoing` instances, and to lift the protection
    /// from the others at the end. `start` is the group as it was when its options changed.
    pub async fn replace(
        &self,
        cx: &DrainContext<'_>,
        start: &ScalingGroup,
        outgoing: &[&str],
    ) -> Checked<Decision> {
        let census = Census::of(self, start, outgoing, &cx.done);
        let mut due = census.due.clone();
        let left = format!("{} to replace", count(due.len(), "instance"));
        let mut decision = Decision::default();
        if census.is_settling() && !self.view.is_preview() {
            if self.is_about_to_rebalance(&census).await? {
                due.extend(census.most_crowded());
            } else if let Some(instance) = census.starting() {
                decision.changes = self.protect_newcomers(&census);
                decision.hold = Some(self.until_joined(instance));
                return Ok(decision);
            } else {
                due.extend(census.most_crowded().filter(|_| census.has_surplus()));
            }
        }
        if !due.is_empty() {
            decision.changes = self.protect_newcomers(&census);
        }
        let lacking = if outgoing.is_empty() { 0 } else { census.lacking() };
        if decision.has_work()
            || (lacking > 0
                && decision.holds(self.view, self.until_full_size(lacking, &left).await?))
        {
            return Ok(decision);
        }
        if let Some(aws) = self.view.aws().filter(|_| census.has_shrunk()) {
            decision.findings.push(
                machines::shrunk(aws, self.group, self.group.target(), start.status.desired)
                    .await?,
            );
        }
        let mut decision = decision.then(self.drain_next(cx, due, outgoing, lacking).await?);
        if let Some(hold) = &mut decision.hold {
            hold.state += &format!("; {left}");
        }
        if !decision.has_work() {
            decision.changes = self.lift_protection(&cx.done);
        }
        Ok(decision)
    }

    pub fn lift_protection(&self, done: &[Effect]) -> Vec<Change> {
        machines::lift_protection(self.group, &self.scope(), done)
    }

    /// To even out its zones, AWS would end the newcomers, which have just taken the pods.
    fn protect_newcomers(&self, census: &Census<'_>) -> Vec<Change> {
        machines::protect(self.group, &self.scope(), |it| census.is_newcomer(it))
    }

    /// Whether AWS would end an instance, undrained, to even out its zones once the protection is off.
    async fn is_about_to_rebalance(&self, census: &Census<'_>) -> Result<bool> {
        let Some(aws) =
            self.view.aws().filter(|_| census.is_uneven() && self.group.evens_out_zones())
        else {
            return Ok(false);
        };
        let activities = Activities::of(aws, &self.group.name).await?;
        Ok(activities.are_recent() && !activities.have_recent_failure())
    }

    fn until_joined(&self, instance: &Instance) -> Hold {
        let target = self.group.target();
        let state = format!("{} is no ready node yet", instance.id);
        let hint = "its instances stay protected; the same command carries on";
        Hold::new(Key::of("settled", &target), format!("{target} to settle"), state, hint)
    }

    /// Drains the node of one of the `due` instances, and then terminates that instance.
    async fn drain_next(
        &self,
        cx: &DrainContext<'_>,
        mut due: Vec<&Instance>,
        outgoing: &[&str],
        lacking: usize,
    ) -> Checked<Decision> {
        due.sort_by_key(|instance| !self.node_of(instance).is_some_and(is_cordoned));
        // A preview drains all nodes at once, with the room that exists while the last is drained.
        let coming = if self.view.is_preview() {
            (lacking + due.len()).saturating_sub(1)
        } else {
            due.truncate(1);
            0
        };
        let nodes: Vec<_> = due.iter().filter_map(|it| self.node_of(it)).cloned().collect();
        let types =
            self.group.spec.mixed_instances.as_ref().map_or(&[][..], |mix| &mix.instance_types);
        let expected = ExpectedNode::many(self.view, &nodes, coming, types, &[]).await?;
        let drain = Drain { cx, scope: self.scope(), at_once: 1, expected };
        let mut decision = drain.decide(&nodes).await?;
        let is_whole = lacking == 0
            && nodes.len() == due.len()
            && nodes.iter().all(|node| is_ready(node) && !is_cordoned(node));
        if self.view.is_preview() && is_whole {
            for finding in fit::stranded(self.view, &nodes).await? {
                if decision
                    .findings
                    .iter()
                    .all(|it| (it.code, &it.subject) != (finding.code, &finding.subject))
                {
                    decision.findings.push(finding);
                }
            }
        }
        if !decision.has_work() {
            decision
                .changes
                .extend(due.iter().map(|instance| self.termination(instance, outgoing)));
        }
        Ok(decision)
    }

    async fn until_full_size(&self, lacking: usize, left: &str) -> Result<Hold> {
        let mut state = format!("it lacks {}; {left}", count(lacking, "ready node"));
        if let Some(aws) = self.view.aws() {
            state.extend(
                Activities::of(aws, &self.group.name)
                    .await?
                    .launch_failure()
                    .map(|why| format!("; {why}")),
            );
        }
        let what = format!("{} to be at full strength", self.group.target());
        let hint = "no other instance is touched until it is; the same command carries on";
        Ok(Hold::new(Key::of("full-strength", &self.group.target()), what, state, hint))
    }

    fn termination(&self, instance: &Instance, outgoing: &[&str]) -> Change {
        let is_outgoing = outgoing.contains(&instance.id.as_str());
        let verb = if is_outgoing { "terminate" } else { "even out the group: terminate" };
        let change = Change::aws(&instance.target(), Some(instance.object()), None).called(verb);
        let cost = "terminated instances are replaced by new ones";
        Change {
            reversibility: Reversibility::Compensable(cost.into()),
            reason: Some(
                "one at a time, each once its node is empty and the group is whole; others too, if the zones end up uneven".into(),
            ),
            ..change.with_purpose(Purpose::NoUndo).within(&self.scope())
        }
    }
}
