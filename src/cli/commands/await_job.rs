//! `migrate await-job`: keeps a wave's pods from starting until the wave before it is done.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use tokio_util::sync::CancellationToken;

use super::environment;
use crate::cli::args::{AwaitJobArgs, StateArgs};
use crate::cli::terminal::Terminal;
use crate::engine;
use crate::engine::plan::ClusterChoice;
use crate::error::{Error, Result};
use crate::model::object::Resource;
use crate::model::object::health::find_condition;

pub async fn run(
    AwaitJobArgs { namespace, name, cluster }: &AwaitJobArgs,
    terminal: &Terminal,
) -> Result<()> {
    let no_state = StateArgs::at(Default::default());
    let env = environment(
        (cluster, &no_state),
        &ClusterChoice::default(),
        terminal,
        CancellationToken::new(),
    );
    let connection = engine::connect(&env).await?;
    let target = Resource::of::<Job>().named(Some(namespace), name);
    loop {
        let job = connection.clients.get(&target).await?;
        let is = |kind| {
            job.as_ref()
                .and_then(|job| find_condition(job, kind))
                .is_some_and(|it| it["status"] == "True")
        };
        if is("Complete") {
            return Ok(());
        } else if is("Failed") {
            return Err(Error::new(format!(
                "{target} has failed or paused, so this wave does not start"
            ))
            .hint("see its logs; then delete the fleet's Jobs and apply them again"));
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
