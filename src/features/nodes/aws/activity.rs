//! What an Auto Scaling group has been doing lately.

use aws_sdk_autoscaling::types as sdk;
use jiff::Timestamp;

use crate::clients::aws::{Aws, AwsError, IamContext};

/// Within this time a launched instance has joined, and AWS has made its next move.
const RECENT_SECONDS: i64 = 10 * 60;

/// The newest comes first.
pub struct Activities(Vec<sdk::Activity>);

impl Activities {
    pub async fn of(aws: &Aws, group: &str) -> Result<Self, AwsError> {
        let call = aws.auto_scaling.describe_scaling_activities().auto_scaling_group_name(group);
        let reply = call.max_records(20).send().await;
        Ok(Self(
            reply
                .for_action("autoscaling:DescribeScalingActivities")?
                .activities
                .unwrap_or_default(),
        ))
    }

    /// Returns why the latest launch failed, if it did.
    pub fn launch_failure(&self) -> Option<&str> {
        let is_launch =
            |it: &&sdk::Activity| it.description().is_some_and(|it| it.starts_with("Launching"));
        let latest = self.0.iter().find(is_launch)?;
        has_failed(latest).then(|| latest.status_message().unwrap_or("AWS gave no reason"))
    }

    /// Whether anything but a failure has happened in the last minutes.
    pub fn are_recent(&self) -> bool {
        self.recent().any(|it| !has_failed(it))
    }

    pub fn have_recent_failure(&self) -> bool {
        self.recent().any(has_failed)
    }

    fn recent(&self) -> impl Iterator<Item = &sdk::Activity> {
        let since = Timestamp::now().as_second() - RECENT_SECONDS;
        self.0
            .iter()
            .filter(move |it| it.end_time().or(it.start_time()).is_some_and(|at| at.secs() > since))
    }
}

fn has_failed(activity: &sdk::Activity) -> bool {
    activity.status_code() == Some(&sdk::ScalingActivityStatusCode::Failed)
}
