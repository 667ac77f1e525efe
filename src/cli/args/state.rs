//! The flags that say where the state is.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::{ClusterArgs, Command};
use crate::clients::aws::{Bucket, BucketUrl};
use crate::engine::journal::{MEMBERS, StateDir};
use crate::features::REGISTRY;
use crate::support::secrets::vault::Vault;

/// For the commands that have no --request-timeout.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Args, Clone)]
pub struct StateArgs {
    /// Where the journal and the backups are kept; with --state, their working copy
    #[arg(long, env = "MIGRATE_STATE_DIR", default_value = "./state", value_name = "DIR", value_parser = PathBufValueParser::new().try_map(folder))]
    pub state_dir: PathBuf,
    /// Keep them in a bucket, so that any machine can carry on
    #[arg(long = "state", env = "MIGRATE_STATE", value_name = "s3://BUCKET/PREFIX")]
    pub bucket: Option<BucketUrl>,
    /// The AWS profile for that bucket [default: --profile]
    #[arg(long, env = "MIGRATE_STATE_PROFILE", value_name = "NAME")]
    pub state_profile: Option<String>,
    #[arg(skip = REQUEST_TIMEOUT)]
    request_timeout: Duration,
    #[arg(skip = Vault::from_env())]
    pub vault: Vault,
}

/// A folder of such a name would look like a bucket in every message, and go with its machine.
fn folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    if BucketUrl::is_meant_by(&path.to_string_lossy()) {
        Err("this takes a folder; a bucket is a --state")
    } else {
        Ok(path)
    }
}

impl StateArgs {
    pub fn at(state_dir: PathBuf) -> Self {
        Self {
            state_dir,
            bucket: None,
            state_profile: None,
            request_timeout: REQUEST_TIMEOUT,
            vault: Vault::from_env(),
        }
    }

    /// Takes what the bucket shares with the cluster. A fleet's members then change only the latter.
    pub fn following(&mut self, cluster: &ClusterArgs) -> &mut Self {
        self.state_profile = self.state_profile.take().or_else(|| cluster.profile.clone());
        self.request_timeout = cluster.request_timeout;
        self
    }

    pub fn of_member(&self, name: &str) -> Self {
        let state_dir = self.state_dir.join(MEMBERS).join(name);
        let bucket = self.bucket.as_ref().map(|url| url.join(MEMBERS).join(name));
        Self { state_dir, bucket, ..self.clone() }
    }

    pub fn reach(&self, url: &BucketUrl) -> Bucket {
        Bucket::new(url.clone(), self.state_profile.clone(), self.request_timeout)
    }

    pub fn dir(&self) -> StateDir {
        let dir = StateDir::new(&self.state_dir, &self.vault, REGISTRY);
        match &self.bucket {
            Some(url) => dir.with_bucket(self.reach(url)),
            None => dir,
        }
    }
}

#[derive(Args)]
pub struct MoveStateArgs {
    /// A state directory, or s3://BUCKET/PREFIX
    pub from: String,
    /// An empty one of either kind
    pub to: String,
    /// The AWS profile for the buckets [default: --profile]
    #[arg(long, env = "MIGRATE_STATE_PROFILE", value_name = "NAME")]
    pub state_profile: Option<String>,
    /// The cluster is asked only for a key, if an earlier version has left secrets in clear
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

impl Command {
    /// Passes flags on to the groups that they also concern.
    pub fn completed(mut self) -> Self {
        let (state, cluster) = match &mut self {
            Self::Plan(args) => {
                args.cluster.is_read_only = args.read_only;
                (&mut args.state, &args.cluster)
            }
            Self::Apply(args) => (&mut args.run.state, &args.run.cluster),
            Self::Restore(args) => (&mut args.run.state, &args.run.cluster),
            Self::Rollback(args) => (&mut args.state, &args.cluster),
            Self::Approve(args) => (&mut args.state, &args.cluster),
            Self::Status(args) | Self::History(args) => (&mut args.state, &args.cluster),
            _ => return self,
        };
        state.following(cluster);
        self
    }
}
