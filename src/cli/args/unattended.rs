//! The flags of runs that no one watches: schedules, Jobs, approvals and fleets.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::FalseyValueParser;

use super::{ClusterArgs, PlanArgs, StateArgs};
use crate::clients::aws::BucketUrl;
use crate::engine::journal::RunId;
use crate::support::timeout::parse_duration;

#[derive(Args, Clone)]
#[command(next_help_heading = "Unattended runs")]
pub struct UnattendedArgs {
    /// If the run fails, roll all of it back
    #[arg(long, env = "MIGRATE_ROLLBACK_ON_FAILURE", value_parser = FalseyValueParser::new())]
    pub rollback_on_failure: bool,
    /// Afterwards, prune all but this many of the plan's runs
    #[arg(long, env = "MIGRATE_KEEP", value_name = "N", value_parser = super::parse_count)]
    pub keep: Option<NonZeroU16>,
    /// Post a notice here when the run pauses, fails or finishes
    #[arg(long, env = "MIGRATE_NOTIFY", hide_env_values = true, value_name = "URL")]
    pub notify: Option<String>,
    /// Write the result here, for Prometheus's textfile collector
    #[arg(long, env = "MIGRATE_METRICS_FILE", value_name = "FILE")]
    pub metrics_file: Option<PathBuf>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Fleet")]
pub struct FleetArgs {
    /// Work on each of the clusters in this file
    #[arg(long, env = "MIGRATE_FLEET", value_name = "FILE")]
    pub fleet: Option<PathBuf>,
    /// Only on this one: its name, or WAVE:POSITION
    #[arg(long, env = "MIGRATE_MEMBER", value_name = "NAME", requires = "fleet")]
    pub member: Option<String>,
}

#[derive(Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// An `approval`, or an `exec` that was interrupted
    pub step: String,
    /// Run the interrupted command again
    #[arg(long, conflicts_with = "skip")]
    pub rerun: bool,
    /// Take the interrupted command as done
    #[arg(long)]
    pub skip: bool,
    #[command(flatten)]
    pub state: StateArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
    #[command(flatten)]
    pub fleet: FleetArgs,
}

#[derive(Args)]
pub struct ReportArgs {
    /// The run's number. The default is the latest
    pub run: Option<RunId>,
    /// Write the page here, in place of stdout
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub state: StateArgs,
}

#[derive(Args)]
pub struct PruneArgs {
    /// Only this plan: its file, or its name
    pub plan: Option<PathBuf>,
    /// How many of each plan's newest runs stay whole
    #[arg(long, env = "MIGRATE_KEEP", default_value = "10", value_name = "N", value_parser = super::parse_count)]
    pub keep: NonZeroU16,
    /// Spare younger runs too, such as `30d`
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub older_than: Option<Duration>,
    /// Show what would go, and remove nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub state: StateArgs,
}

#[derive(Args)]
pub struct JobArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// Make a CronJob, such as "0 2 * * *"
    #[arg(long, value_name = "CRON", conflicts_with = "fleet")]
    pub schedule: Option<String>,
    /// An image that is built from the Containerfile
    #[arg(long, env = "MIGRATE_IMAGE", default_value = concat!("eks-migrate:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// Where it runs
    #[arg(long, default_value = "kube-system", value_name = "NAME")]
    pub namespace: String,
    /// The IAM role of its service account
    #[arg(long, value_name = "ARN")]
    pub role_arn: Option<String>,
    /// The IAM role of self-managed nodes that the plan launches; may be repeated
    #[arg(long, value_name = "ARN")]
    pub node_role: Vec<String>,
    /// Keep its state in this bucket, so that it needs no volume
    #[arg(long, env = "MIGRATE_STATE", value_name = "s3://BUCKET/PREFIX")]
    pub state: Option<BucketUrl>,
    /// Give the pod this Secret's keys as variables, such as AWS_ENDPOINT_URL_S3
    #[arg(long, value_name = "NAME")]
    pub env_secret: Option<String>,
    /// The size of the volume for its state
    #[arg(long, default_value = "1Gi", value_name = "SIZE", conflicts_with = "state")]
    pub storage: String,
    /// That volume's class, in place of the default one
    #[arg(long, value_name = "NAME", conflicts_with = "state")]
    pub storage_class: Option<String>,
    /// Put the plan's files in a Secret, and write that here; needed if they hold secrets
    #[arg(long, value_name = "FILE")]
    pub secret_out: Option<PathBuf>,
    /// Encrypt its state with the key `passphrase` of this Secret
    #[arg(long, value_name = "NAME")]
    pub passphrase_secret: Option<String>,
    /// Make a Job for each wave of this fleet
    #[arg(long, value_name = "FILE")]
    pub fleet: Option<PathBuf>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// More flags for its `migrate apply`, such as --rollback-on-failure
    #[arg(last = true, value_name = "FLAG", help_heading = "Arguments")]
    pub flags: Vec<String>,
}

#[derive(Args)]
pub struct AwaitJobArgs {
    pub namespace: String,
    pub name: String,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub struct TokenArgs {
    #[arg(long)]
    pub cluster: String,
    #[arg(long)]
    pub region: Option<String>,
    #[arg(long)]
    pub profile: Option<String>,
}
