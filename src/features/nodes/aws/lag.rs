//! AWS's reads may lag behind its writes, so a write ends only once a read shows it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::clients::aws::Aws;
use crate::model::object::{Object, ObjectRef};

/// Returns the pauses between the looks at something that should change within `limit`.
pub fn pauses(limit: Duration) -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_secs(5))
        .with_total_delay(Some(limit))
        .without_max_times()
        .build()
}

/// Waits until a read shows a write. If none does, the step's next look reports that.
pub async fn until_shown(aws: &Aws, target: &ObjectRef, shows: impl Fn(Option<&Object>) -> bool) {
    for pause in pauses(Duration::from_secs(30)) {
        if aws.get(target).await.ok().is_none_or(|live| shows(live.as_ref())) {
            return;
        }
        tokio::time::sleep(pause).await;
    }
}
