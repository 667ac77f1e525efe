//! Pauses until the new group has what people had added to the old one. Without the same target
//! groups, a site would go dark while every pod is ready.

use crate::engine::{Context, Decision};
use crate::error::Result;
use crate::features::nodes::aws::attachment::Attachment;
use crate::features::nodes::codes::NODES_ATTACHMENT;
use crate::features::nodes::drain::Takeover;
use crate::model::finding::Finding;
use crate::support::text::{count, shell_word};

/// Pauses while the new group lacks something that the plan has not agreed to go without.
pub async fn for_attachments(cx: &Context<'_>, takeover: &Takeover<'_>) -> Result<Decision> {
    let Takeover { aws, from: old, to: new } = takeover;
    let finding = |it: &Attachment| {
        let cause = format!(
            "the Auto Scaling group of {} has this, and EKS gives it to no new group",
            old.group.target()
        );
        let remedy = format!(
            "the run pauses until you have added it to the new group; to go without, accept `{NODES_ATTACHMENT}:{}`",
            it.kind
        );
        Finding::new(NODES_ATTACHMENT, it.to_string(), cause, remedy)
            .in_group(it.kind)
            .into_warning()
    };
    let mut missing = takeover.missing_attachments().await?;
    let mut decision =
        Decision { findings: missing.iter().map(finding).collect(), ..Decision::default() };
    missing.retain(|it| !finding(it).is_accepted_by(cx.accept));
    let what =
        format!("{} of the old group's Auto Scaling group", count(missing.len(), "attachment"));
    if missing.is_empty() {
        return Ok(decision);
    } else if new.generated_name().is_none() {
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
