//! Changes a group's size, and follows the update to its end.

use std::time::Duration;

use aws_sdk_eks::types as sdk;

use super::Scaling;
use crate::clients::aws::{Aws, AwsError, IamContext};
use crate::features::nodes::aws::lag;

/// After this long the step goes on waiting itself, though it will not learn why an update failed.
const LIMIT: Duration = Duration::from_secs(20 * 60);

/// Sends only what is to change. EKS's desired size lags behind an autoscaler's, and to send the
/// old figure back would end nodes.
pub async fn resize(
    aws: &Aws,
    name: &str,
    before: Scaling,
    after: Scaling,
) -> Result<(), AwsError> {
    let changed = |size: fn(Scaling) -> i32| Some(size(after)).filter(|new| *new != size(before));
    let sizes = sdk::NodegroupScalingConfig::builder()
        .set_min_size(changed(|it| it.min))
        .set_desired_size(changed(|it| it.desired))
        .set_max_size(changed(|it| it.max));
    let call = aws.eks.update_nodegroup_config().cluster_name(&aws.cluster).nodegroup_name(name);
    let reply = call.scaling_config(sizes.build()).send().await;
    let reply = reply.for_action("eks:UpdateNodegroupConfig").map_err(|refusal| {
        // Another update has begun, or the sizes that were not sent have moved.
        let is_stale =
            ["ResourceInUseException", "InvalidParameterException"].contains(&&*refusal.code);
        AwsError { is_stale, ..refusal }
    })?;
    let id = reply.update.and_then(|update| update.id).unwrap_or_default();
    follow(aws, name, &id).await
}

async fn follow(aws: &Aws, name: &str, id: &str) -> Result<(), AwsError> {
    for pause in lag::pauses(LIMIT) {
        let call = aws.eks.describe_update().name(&aws.cluster).nodegroup_name(name).update_id(id);
        let reply = call.send().await.found("eks:DescribeUpdate");
        let reply = reply.map_err(|error| AwsError { is_unconfirmed: true, ..error })?;
        let update = reply.and_then(|reply| reply.update);
        match update.as_ref().and_then(|update| update.status()) {
            None | Some(sdk::UpdateStatus::InProgress) => tokio::time::sleep(pause).await,
            Some(sdk::UpdateStatus::Successful) => break,
            Some(_) => {
                let errors = update.iter().flat_map(|update| update.errors());
                let reasons: Vec<_> = errors.filter_map(|error| error.error_message()).collect();
                let message =
                    format!("EKS's update {id} of `{name}` has failed: {}", reasons.join("; "));
                // Part of it may have been made.
                return Err(AwsError { is_unconfirmed: true, ..AwsError::local(message) });
            }
        }
    }
    Ok(())
}
