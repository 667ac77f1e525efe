//! One managed group takes the pods of another. A step does this one way, and its undo the other.

use super::{Drain, DrainContext, NodePool, machines};
use crate::clients::aws::Aws;
use crate::engine::{Change, Decision, Effect, Hold, View};
use crate::error::Result;
use crate::features::nodes::aws::attachment::{self, Attachment, traffic_sources};
use crate::features::nodes::aws::nodegroup::Scaling;
use crate::model::finding::Checked;

pub struct Takeover<'a> {
    pub aws: &'a Aws,
    pub from: &'a NodePool,
    pub to: &'a NodePool,
}

impl Takeover<'_> {
    /// Returns what people have added to the one Auto Scaling group, and not to the other.
    pub async fn missing_attachments(&self) -> Result<Vec<Attachment>> {
        let Some(from) = self.from.generated_name() else { return Ok(Vec::new()) };
        let to = self.to.generated_name();
        let mut missing = attachment::of(self.aws, from, to.unwrap_or_default()).await?;
        if let Some(to) = to.filter(|_| !missing.is_empty()) {
            let present = attachment::of(self.aws, to, to).await?;
            missing.retain(|wanted| !present.iter().any(|it| it.is(wanted)));
        }
        Ok(missing)
    }

    /// Drains the nodes. First their instances are protected and the group's size is capped, in that
    /// order: should an autoscaler grow it at that moment, AWS then finds only newcomers to end.
    pub async fn drain(&self, cx: &DrainContext<'_>) -> Checked<Decision> {
        let from = self.from;
        let expected = self.to.expected_nodes(cx.view, from).await?;
        let decision =
            Drain { cx, scope: from.scope(), at_once: 1, expected }.decide(&from.nodes).await?;
        let first = if decision.has_work() { self.guards() } else { Vec::new() };
        Ok(if first.is_empty() {
            decision
        } else {
            Decision { changes: first, turn: None, ..decision }
        })
    }

    fn guards(&self) -> Vec<Change> {
        let (from, scope) = (self.from, self.from.scope());
        let protections =
            from.generated.iter().flat_map(|it| machines::protect(it, &scope, |_| true));
        let protections: Vec<_> =
            protections.map(|it| it.because("so that AWS ends none of them undrained")).collect();
        // EKS updates only a group that is active.
        if !protections.is_empty() || from.group.status.state != "ACTIVE" {
            return protections;
        }
        let size = from.group.spec.scaling;
        let running = i32::try_from(from.lasting().count()).unwrap_or(i32::MAX);
        let cap =
            from.resized(Scaling { max: from.desired.max(running).max(1).min(size.max), ..size });
        Vec::from_iter(
            cap.map(|it| it.within(&scope).because("so that evicted pods cannot make it grow")),
        )
    }

    /// Decides what is left to do before the drained machines may go. No work means that they may.
    pub async fn release(&self, view: &View, done: &[Effect]) -> Result<Decision> {
        let mut decision = Decision::default();
        if self.from.lasting().next().is_none() {
            return Ok(decision);
        }
        let holds = [self.from.until_all_joined(self.aws).await?, self.until_serving().await?];
        if !holds.into_iter().flatten().any(|hold| decision.holds(view, hold)) {
            let lift = |group| machines::lift_protection(group, &self.from.scope(), done);
            decision.changes = self.from.generated.iter().flat_map(lift).collect();
        }
        Ok(decision)
    }

    /// Returns a hold while a load balancer that uses the drained instances has no other.
    async fn until_serving(&self) -> Result<Option<Hold>> {
        let Some((from, to)) = self.from.generated_name().zip(self.to.generated_name()) else {
            return Ok(None);
        };
        let mut served = traffic_sources(self.aws, from).await?;
        served.retain(|it| it.state() == Some("InService"));
        let coming =
            if served.is_empty() { Vec::new() } else { traffic_sources(self.aws, to).await? };
        let mut shared =
            coming.iter().filter(|it| served.iter().any(|old| old.identifier == it.identifier));
        Ok(shared.find(|it| it.state() != Some("InService")).map(|source| {
            let what = format!("an instance of {} to pass its load balancer's health check", self.to.group.target());
            let [name, state] = [source.identifier(), source.state()].map(Option::unwrap_or_default);
            let hint = "the drained instances stay until one has; see the targets' health, and the nodes' security groups";
            self.to.hold("serving", what, format!("{name} is {state}"), hint)
        }))
    }
}
