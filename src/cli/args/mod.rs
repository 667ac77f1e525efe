//! The commands and their flags. `--yes` and `--allow-irreversible` have no environment variables.

mod scan;
mod state;
mod unattended;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

use crate::clients::k8s::lease;
use crate::engine::journal::RunId;
use crate::engine::plan::Overrides;
use crate::error::{Error, Result};

use crate::model::finding::Acceptance;
use crate::support::input::Inputs;

use crate::support::timeout::parse_duration;

pub use scan::ScanArgs;
pub use state::{MoveStateArgs, StateArgs};
pub use unattended::*;

const EXIT_CODES: &str = "\
Exit codes:
  0  done
  1  error, blocker or wrong usage
  2  changes are pending, or scan found something (--detailed-exitcode)
  3  paused; run the same command again later
  4  locked by another run
  5  the rollback is incomplete

Secrets in the state are encrypted, with a key that is kept in the cluster
and in ~/.config/eks-migrate/keys, or MIGRATE_KEY_DIR. With
MIGRATE_STATE_PASSPHRASE set, everything there is encrypted with that.";

/// Preview, run, resume and take back migrations of Kubernetes clusters.
#[derive(Parser)]
#[command(name = "migrate", version, max_term_width = 80, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show who owns what in a cluster and what is wrong, and draft plans
    Scan(ScanArgs),
    /// Check a plan and its files, without a cluster
    Validate(PlanArgs),
    /// Draw a plan's steps and their order
    Graph(GraphArgs),
    /// Show what apply would do, and change nothing
    Plan(PreviewArgs),
    /// Preview a plan, ask, and run it; or resume its unfinished run
    Apply(ApplyArgs),
    /// Undo a plan's latest run that changed something
    Rollback(RollbackArgs),
    /// Approve a step, or decide on a command that was interrupted
    Approve(ApproveArgs),
    /// Put the objects of a backup back, as a run that can be rolled back
    Restore(RestoreArgs),
    /// Show each plan's latest run, or one plan's step by step
    Status(StatusArgs),
    /// List all runs, newest first
    History(StatusArgs),
    /// Print a run as one HTML page
    Report(ReportArgs),
    /// Print a backup, a log or a leftovers file in clear
    Decrypt {
        /// A file from a state directory, or its s3:// URL
        file: PathBuf,
        /// The cluster is asked only for a key that this machine lacks
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Remove old runs and backups
    Prune(PruneArgs),
    /// Move the state from a folder to a bucket, or back
    MoveState(MoveStateArgs),
    /// Print a Job or CronJob that runs a plan, with the rights that it needs
    Job(JobArgs),
    /// Say what a finding's code means, and what to do about it
    Explain {
        /// A code such as helm.setting-lost, or a family such as helm [default: list them]
        code: Option<String>,
    },
    /// Print the JSON Schema of a plan, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print an EKS token, as a kubeconfig's credential program
    #[command(hide = true)]
    Token(TokenArgs),
    /// Wait for a Job, as the first container of a fleet's next wave
    #[command(hide = true)]
    AwaitJob(AwaitJobArgs),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
    Markdown,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// The format of results; only plan has markdown
    #[arg(
        short,
        long,
        global = true,
        env = "MIGRATE_OUTPUT",
        default_value = "text",
        value_name = "FORMAT",
        display_order = 90
    )]
    pub output: OutputFormat,
    /// Print no colours
    #[arg(long, global = true, env = "MIGRATE_NO_COLOR", value_parser = FalseyValueParser::new(), display_order = 91)]
    pub no_color: bool,
    /// Show every field and retry; twice, every request too
    #[arg(short, long, global = true, env = "MIGRATE_VERBOSE", action = ArgAction::Count, display_order = 92)]
    pub verbose: u8,
    /// Print no progress, and nothing at all if there is nothing to do
    #[arg(short, long, global = true, env = "MIGRATE_QUIET", value_parser = FalseyValueParser::new(), display_order = 93)]
    pub quiet: bool,
    /// Show secrets in diffs; only on a terminal
    #[arg(long, global = true, display_order = 94)]
    pub show_secrets: bool,
}

#[derive(Args, Clone)]
pub struct PlanArgs {
    /// The plan file
    pub plan: PathBuf,
    #[command(flatten)]
    pub vars: VarArgs,
}

#[derive(Args, Clone, Default)]
pub struct VarArgs {
    /// Set a variable; it takes the type of its default
    #[arg(long, env = "MIGRATE_VAR", hide_env_values = true, value_name = "NAME=VALUE")]
    pub var: Vec<String>,
    /// Set variables from a YAML file
    #[arg(long, env = "MIGRATE_VAR_FILE", value_name = "FILE")]
    pub var_file: Vec<PathBuf>,
    #[arg(skip)]
    pub inputs: Inputs,
}

impl VarArgs {
    pub fn overrides(&self) -> Result<Overrides> {
        let split = |pair: &String| {
            let (name, value) = pair.split_once('=').ok_or_else(|| {
                Error::new("a --var has no `=`").hint("write it as `--var NAME=VALUE`")
            })?;
            Ok((name.to_owned(), value.to_owned()))
        };
        Ok(Overrides {
            files: self.var_file.clone(),
            values: self.var.iter().map(split).collect::<Result<_>>()?,
        })
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The kubeconfig, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, env = "MIGRATE_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context, in place of the plan's or the current one
    #[arg(long, env = "MIGRATE_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
    /// Use the pod's service account in place of a kubeconfig
    #[arg(long, env = "MIGRATE_IN_CLUSTER", value_parser = FalseyValueParser::new())]
    pub in_cluster: bool,
    /// Connect from the AWS login alone, even if there is a kubeconfig
    #[arg(long = "no-kubeconfig", env = "MIGRATE_NO_KUBECONFIG", value_parser = FalseyValueParser::new())]
    pub ignores_kubeconfig: bool,
    /// The EKS cluster, in place of the plan's
    #[arg(long, env = "MIGRATE_EKS", value_name = "NAME")]
    pub eks: Option<String>,
    /// The AWS region, in place of the plan's
    #[arg(long, env = "MIGRATE_REGION", value_name = "NAME")]
    pub region: Option<String>,
    /// The AWS profile
    #[arg(long, env = "MIGRATE_PROFILE", value_name = "NAME")]
    pub profile: Option<String>,
    /// The Helm program
    #[arg(long, env = "MIGRATE_HELM", default_value = "helm", value_name = "PROGRAM")]
    pub helm: PathBuf,
    /// The namespace of the Lease that keeps other runs out
    #[arg(long, env = "MIGRATE_LOCK_NAMESPACE", default_value = lease::DEFAULT_NAMESPACE, value_name = "NAME")]
    pub lock_namespace: String,
    /// How long one request may take
    #[arg(long, env = "MIGRATE_REQUEST_TIMEOUT", default_value = "35s", value_name = "TIME", value_parser = parse_duration)]
    pub request_timeout: Duration,
    /// The most requests to send to the cluster in a second [default: no cap]
    #[arg(long, env = "MIGRATE_QPS", value_name = "N", value_parser = parse_count)]
    pub qps: Option<NonZeroU16>,
    /// Wait this long for another run's lock, in place of exit 4
    #[arg(long, env = "MIGRATE_LOCK_TIMEOUT", value_name = "TIME", value_parser = parse_duration)]
    pub lock_timeout: Option<Duration>,
    /// How many steps may run at the same time
    #[arg(long, env = "MIGRATE_PARALLELISM", default_value = "8", value_name = "N", value_parser = parse_count)]
    pub parallelism: NonZeroU16,
    /// Only `plan` has a flag for this.
    #[arg(skip)]
    pub is_read_only: bool,
}

fn parse_count(text: &str) -> Result<NonZeroU16, &'static str> {
    text.parse().map_err(|_| "write a whole number from 1 to 65535")
}

#[derive(Args, Clone)]
pub struct TargetArgs {
    /// Only this step and those that it needs
    #[arg(long, env = "MIGRATE_TARGET", value_name = "STEP")]
    pub target: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Text,
    Dot,
    Mermaid,
}

#[derive(Args, Clone)]
pub struct GraphArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// How to draw it
    #[arg(long, default_value = "text")]
    pub format: GraphFormat,
}

#[derive(Args, Clone)]
pub struct PreviewArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// Exit with 2 if changes are pending
    #[arg(long, env = "MIGRATE_DETAILED_EXITCODE", value_parser = FalseyValueParser::new())]
    pub detailed_exitcode: bool,
    /// Send no dry run and read no Lease, so that the `view` role is enough
    #[arg(long, env = "MIGRATE_READ_ONLY", value_parser = FalseyValueParser::new())]
    pub read_only: bool,
    /// Save the preview, for `apply --expect`
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Write the Helm values that would keep live settings
    #[arg(long, value_name = "FILE")]
    pub suggest_values: Option<PathBuf>,
    #[command(flatten)]
    pub targets: TargetArgs,
    #[command(flatten)]
    pub state: StateArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
    #[command(flatten)]
    pub fleet: FleetArgs,
}

/// What every command that runs steps takes.
#[derive(Args, Clone)]
pub struct RunArgs {
    /// Do not ask before starting
    #[arg(short, long, visible_alias = "auto-approve")]
    pub yes: bool,
    /// Let this step make changes that cannot be undone
    #[arg(long, value_name = "STEP")]
    pub allow_irreversible: Vec<String>,
    #[command(flatten)]
    pub state: StateArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args, Clone)]
pub struct ApplyArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// Refuse unless the preview matches this one from `plan --out`
    #[arg(long, value_name = "FILE")]
    pub expect: Option<PathBuf>,
    #[command(flatten)]
    pub targets: TargetArgs,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub unattended: UnattendedArgs,
    #[command(flatten)]
    pub fleet: FleetArgs,
}

#[derive(Args, Clone)]
pub struct RestoreArgs {
    /// A backup's folder or one of its files, as a path or an s3:// URL
    pub backup: PathBuf,
    /// Show what would be restored, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Leave objects that exist as they are
    #[arg(long)]
    pub only_missing: bool,
    /// Take this blocker as a warning
    #[arg(long, value_name = "CODE[:SUBJECT]")]
    pub accept: Vec<String>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args, Clone)]
pub struct RollbackArgs {
    /// The plan file, or the plan's name
    pub plan: PathBuf,
    /// Do not ask before starting
    #[arg(short, long, visible_alias = "auto-approve")]
    pub yes: bool,
    /// Show what would be undone, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Only this step and those that depend on it
    #[arg(long, value_name = "STEP")]
    pub step: Option<String>,
    /// Undo every run back through this one, newest first
    #[arg(long, value_name = "ID")]
    pub run: Option<RunId>,
    /// Record that something which has to be left may stay, so that the rollback can complete
    #[arg(long, value_name = "SUBJECT")]
    pub keep: Vec<String>,
    /// Accept a finding of a drain that moves pods back, or state.behind, as a step's `accept` does
    #[arg(long, value_name = "FINDING")]
    pub accept: Vec<Acceptance>,
    /// Let the undo of this step destroy something, such as a volume or a load balancer
    #[arg(long, value_name = "STEP")]
    pub allow_irreversible: Vec<String>,
    /// How long to wait for each thing [default: 5m, and 6h where pods move between nodes]
    #[arg(long, env = "MIGRATE_TIMEOUT", value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub vars: VarArgs,
    #[command(flatten)]
    pub state: StateArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
    #[command(flatten)]
    pub fleet: FleetArgs,
}

#[derive(Args, Clone)]
pub struct StatusArgs {
    /// A plan file, or a plan's name
    pub plan: Option<PathBuf>,
    #[command(flatten)]
    pub vars: VarArgs,
    #[command(flatten)]
    pub state: StateArgs,
    /// Only `status` asks the cluster, and only whether it knows more
    #[command(flatten)]
    pub cluster: ClusterArgs,
    #[command(flatten)]
    pub fleet: FleetArgs,
}
