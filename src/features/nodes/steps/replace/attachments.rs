//! Keeps pods on the old group until the new one has what people had added to it. Without the same
//! target groups, a site would go dark while every pod is ready.

use crate::clients::aws::Aws;
use crate::engine::{Context, Decision, Hold};
use crate::error::Result;
use crate::features::nodes::aws::attachment::{self, Attachment, traffic_sources};
use crate::features::nodes::codes::NODES_ATTACHMENT;
use crate::features::nodes::drain::NodePool;
use crate::model::finding::Finding;
use crate::support::text::{count, shell_word};

fn generated(pool: &NodePool) -> Option<&str> {
    pool.group.status.auto_scaling_group.as_deref()
}

/// Pauses while the new group lacks something that the plan has not agreed to go without.
pub async fn check(cx: &Context<'_>, aws: &Aws, [old, new]: [&NodePool; 2]) -> Result<Decision> {
    let mut decision = Decision::default();
    let Some(from) = generated(old) else { return Ok(decision) };
    let mut missing = attachment::of(aws, from, generated(new).unwrap_or_default()).await?;
    if let Some(to) = generated(new).filter(|_| !missing.is_empty()) {
        let present = attachment::of(aws, to, to).await?;
        missing.retain(|wanted| !present.iter().any(|it| it.is(wanted)));
    }
    let finding = |it: &Attachment| {
        let cause = format!(
            "the Auto Scaling group of {} has this, and EKS gives it to no new group",
            old.group.target()
        );
        let remedy = format!(
            "the run pauses before any pod moves, until you have added it to the new group; to go without, accept `{NODES_ATTACHMENT}:{}`",
            it.kind
        );
        Finding::new(NODES_ATTACHMENT, it.to_string(), cause, remedy)
            .in_group(it.kind)
            .into_warning()
    };
    decision.findings = missing.iter().map(finding).collect();
    missing.retain(|it| !finding(it).is_accepted_by(cx.accept));
    let what =
        format!("{} of the old group's Auto Scaling group", count(missing.len(), "attachment"));
    if missing.is_empty() {
        return Ok(decision);
    } else if generated(new).is_none() {
        // A preview ends at a pause, and what follows has to be checked before anything is made.
        let state = "the new group has no Auto Scaling group yet".to_owned();
        let what = format!("you to give the new group {what}");
        decision.holds(cx.view, new.hold("attached", what, state, "the same command carries on"));
    } else {
        let region = shell_word(&aws.region);
        let commands = missing
            .iter()
            .map(|it| format!("\n`aws --region {region} autoscaling {}`", it.command));
        let reason = format!(
            "{} lacks {what}; add each where you keep the old group's, or with:",
            new.group.target()
        );
        decision.pause = Some(reason + &String::from_iter(commands));
    }
    Ok(decision)
}

/// Returns a hold while a load balancer that uses the old instances has found no new one healthy.
pub async fn until_serving(aws: &Aws, [old, new]: [&NodePool; 2]) -> Result<Option<Hold>> {
    let Some((from, to)) = generated(old).zip(generated(new)) else { return Ok(None) };
    let served = traffic_sources(aws, from).await?;
    let mut coming = if served.is_empty() { Vec::new() } else { traffic_sources(aws, to).await? };
    coming.retain(|it| {
        let is_in_use = served
            .iter()
            .any(|old| old.identifier == it.identifier && old.state() == Some("InService"));
        is_in_use && it.state() != Some("InService")
    });
    Ok(coming.first().map(|source| {
        let what = format!("an instance of {} to pass its load balancer's health check", new.group.target());
        let [name, state] = [source.identifier(), source.state()].map(Option::unwrap_or_default);
        let hint = "the old instances stay until one has; see the targets' health, and the new nodes' security groups";
        new.hold("serving", what, format!("{name} is {state}"), hint)
    }))
}
