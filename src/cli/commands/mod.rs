//! One file for each command, and what they share.

pub mod apply;
mod approve;
mod await_job;
mod decrypt;
mod explain;
mod job;
mod move_state;
mod offline;
pub mod plan;
mod prune;
mod report;
mod restore;
pub mod rollback;
mod scan;
pub mod status;
mod suggestions;
mod token;

use std::path::Path;
use std::time::{Duration, Instant};

use clap::CommandFactory;
use futures::future::LocalBoxFuture;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::args::{Cli, ClusterArgs, Command, PlanArgs, StateArgs, VarArgs};
use super::render::progress::ProgressPrinter;
use super::terminal::Terminal;
use crate::clients::aws::{AwsOptions, BucketUrl};
use crate::clients::k8s::{ConnectOptions, lease};
use crate::engine::plan::{ClusterChoice, Identifier, Plan, PlanFile};
use crate::engine::{self, Environment, Event, PlanFolder, journal};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::features::REGISTRY;

use crate::support::secrets::mask;
use crate::support::secrets::passphrase::Passphrase;
use crate::support::secrets::vault::Vault;
use crate::support::text::shell_word;

pub async fn run(command: Command, terminal: &Terminal) -> Result<Exit> {
    if terminal.is_markdown && !matches!(command, Command::Plan(_)) {
        return Err(Error::new("only `plan` writes Markdown").hint("use `-o text` or `-o json`"));
    }
    Passphrase::given().iter().try_for_each(Passphrase::check)?;
    if terminal.shows_secrets {
        use Command::{Apply, Plan, Restore, Rollback};
        terminal
            .reveal_secrets(matches!(command, Plan(_) | Apply(_) | Rollback(_) | Restore(_)))?;
    }
    match command.completed() {
        Command::Scan(args) => return scan::run(&args, terminal).await,
        Command::Plan(args) => return plan::run(args, terminal).await,
        Command::Apply(args) => return apply::run(args, terminal).await,
        Command::Rollback(args) => return rollback::run(args, terminal).await,
        Command::Restore(args) => return restore::run(&args, terminal).await,
        Command::Approve(args) => approve::run(args, terminal).await?,
        Command::Report(args) => report::run(&args, terminal).await?,
        Command::Decrypt { file, cluster } => decrypt::run(&file, &cluster, terminal).await?,
        Command::Explain { code } => explain::run(code.as_deref(), terminal)?,
        Command::Prune(args) => prune::run(&args, terminal).await?,
        Command::MoveState(args) => move_state::run(&args, terminal).await?,
        Command::Job(args) => job::run(&args, terminal).await?,
        Command::AwaitJob(args) => await_job::run(&args, terminal).await?,
        Command::Validate(args) => offline::validate(&args, terminal)?,
        Command::Graph(args) => offline::graph(&args, terminal)?,
        Command::Status(args) => status::status(args, terminal).await?,
        Command::History(args) => status::history(args, terminal).await?,
        Command::Token(args) => token::run(args, terminal).await?,
        Command::Schema => terminal.document(&crate::engine::plan::schema(REGISTRY)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "migrate", &mut script);
            terminal.verbatim(&String::from_utf8_lossy(&script)).ok();
        }
    }
    Ok(Exit::Done)
}

pub fn compile(args: &PlanArgs) -> Result<Plan> {
    PlanFile::read(&args.plan, &args.vars.inputs, REGISTRY)?.compile(&args.vars.overrides()?)
}

/// Returns a plan's name and cluster choice. `plan` is its file, or its name if the file is gone.
pub fn identify(plan: &Path, vars: &VarArgs) -> Result<(String, ClusterChoice)> {
    const BY_NAME: &str = "the plan's name works here too; `migrate status` lists them";

    let is_file = plan.is_file()
        || plan.extension().is_some_and(|kind| kind == "yaml" || kind == "yml" || kind == "json");
    if !is_file && let Some(Identifier(name)) = plan.to_str().and_then(|name| name.parse().ok()) {
        return Ok((name, ClusterChoice::default()));
    }
    let file = PlanFile::read(plan, &vars.inputs, REGISTRY).map_err(|error| error.hint(BY_NAME))?;
    let header = file.header(&vars.overrides()?).map_err(|error| {
        let first = error.hint.as_ref().map(|hint| format!("{hint}\n")).unwrap_or_default();
        error.hint(first + BY_NAME)
    })?;
    Ok((header.name.0, header.cluster))
}

fn environment(
    (cluster, state): (&ClusterArgs, &StateArgs),
    choice: &ClusterChoice,
    terminal: &Terminal,
    stop: CancellationToken,
) -> Environment {
    let region = cluster.region.clone().or_else(|| choice.region.clone());
    let credential_env = [("AWS_REGION", region.clone()), ("AWS_PROFILE", cluster.profile.clone())];
    let names =
        [&region, &cluster.profile, &cluster.context, &choice.context, &cluster.eks, &choice.eks];
    names.into_iter().flatten().for_each(|name| mask::learn_name(name));
    state
        .bucket
        .iter()
        .flat_map(|url| url.prefix.split('/').chain([&*url.bucket]))
        .for_each(mask::learn_name);
    let progress = ProgressPrinter::new(terminal);
    Environment {
        registry: REGISTRY,
        connect: ConnectOptions {
            kubeconfig: cluster.kubeconfig.clone(),
            context: cluster.context.clone().or_else(|| choice.context.clone()),
            needs_identity: true,
            qps: cluster.qps,
            request_timeout: cluster.request_timeout,
            credential_env: credential_env
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .collect(),
        },
        in_cluster: cluster.in_cluster,
        ignores_kubeconfig: cluster.ignores_kubeconfig,
        eks: cluster.eks.clone().or_else(|| choice.eks.clone()),
        aws: AwsOptions {
            region,
            profile: cluster.profile.clone(),
            request_timeout: cluster.request_timeout,
            kinds: REGISTRY.aws_kinds(),
        },
        is_undoing: false,
        runs_commands: false,
        is_read_only: cluster.is_read_only,
        plan_folder: PlanFolder::default(),
        state: state.dir(),
        helm: cluster.helm.clone(),
        lock_namespace: cluster.lock_namespace.clone(),
        parallelism: cluster.parallelism.get().into(),
        stop,
        events: Box::new(move |event| progress.show(&event)),
    }
}

/// Reads a stored file or folder, which may be in a bucket. If that needs a key that this machine
/// lacks, it asks the cluster for it.
async fn read_stored<T>(
    path: &Path,
    (cluster, state): (&ClusterArgs, &StateArgs),
    terminal: &Terminal,
    read: impl Fn(&Path, &Vault) -> Result<T>,
) -> Result<T> {
    let scratch;
    let mut local = path.to_owned();
    if let Some(url) = bucket_url(&path.to_string_lossy())? {
        scratch = scratch_folder()?;
        local = scratch.path().join(path.file_name().unwrap_or_default());
        journal::download(&state.reach(&url), &local).await?;
    }
    let read = |vault: &Vault| read(&local, vault).map_err(|error| error.about(&local, path));
    match read(&state.vault) {
        Err(missing) if missing.kind == ErrorKind::KeyMissing => {
            let env = environment(
                (cluster, state),
                &ClusterChoice::default(),
                terminal,
                CancellationToken::new(),
            );
            read(
                &engine::vault_of_cluster(&env)
                    .await
                    .map_err(|cause| Error { others: vec![cause], ..missing })?,
            )
        }
        read => read,
    }
}

/// Returns `None` if `place` is a path.
fn bucket_url(place: &str) -> Result<Option<BucketUrl>> {
    let invalid =
        |hint| Error::new(format!("`{place}` is not the URL of a bucket's prefix")).hint(hint);
    BucketUrl::is_meant_by(place).then(|| place.parse().map_err(invalid)).transpose()
}

fn scratch_folder() -> Result<TempDir> {
    tempfile::tempdir().doing("make a folder in", &std::env::temp_dir())
}

/// Tries again while another run has the lock, for as long as --lock-timeout allows.
pub async fn when_unlocked<T>(
    cluster: &ClusterArgs,
    terminal: &Terminal,
    stop: &CancellationToken,
    attempt: impl AsyncFn() -> Result<T>,
) -> Result<T> {
    const PAUSE: Duration = Duration::from_secs(2);
    let started = Instant::now();
    let mut is_first = true;
    loop {
        // A whole run is nested too deeply for the compiler to lay it out in its caller.
        let running: LocalBoxFuture<'_, _> = Box::pin(attempt());
        match running.await {
            Err(error)
                if error.kind == ErrorKind::Locked
                    && cluster.lock_timeout.is_some_and(|it| started.elapsed() < it) =>
            {
                if std::mem::take(&mut is_first) {
                    ProgressPrinter::new(terminal)
                        .show(&Event::Notice { message: format!("{error}; waiting for it") });
                }
                stop.run_until_cancelled(tokio::time::sleep(PAUSE)).await.ok_or(error)?;
            }
            result => return result,
        }
    }
}

/// Returns the arguments after `migrate VERB` that select the same plan, state and cluster again.
/// It leaves out the values of variables that may be secrets.
fn rerun_args(plan: &Path, vars: &VarArgs, state: &StateArgs, cluster: &ClusterArgs) -> String {
    let path = |path: &Path| path.display().to_string();
    let unless = |value: String, default: &str| (value != default).then_some(value);
    let flags = [
        ("--state-dir", unless(path(&state.state_dir), "./state")),
        ("--state", state.bucket.as_ref().map(ToString::to_string)),
        (
            "--state-profile",
            state
                .state_profile
                .clone()
                .filter(|_| state.bucket.is_some() && state.state_profile != cluster.profile),
        ),
        ("--kubeconfig", cluster.kubeconfig.as_deref().map(path)),
        ("--context", cluster.context.clone()),
        ("--eks", cluster.eks.clone()),
        ("--region", cluster.region.clone()),
        ("--profile", cluster.profile.clone()),
        ("--qps", cluster.qps.map(|qps| qps.to_string())),
        ("--helm", unless(path(&cluster.helm), "helm")),
        ("--lock-namespace", unless(cluster.lock_namespace.clone(), lease::DEFAULT_NAMESPACE)),
    ];
    let files = vars.var_file.iter().map(|file| ("--var-file", Some(path(file))));
    let names = vars.var.iter().map(|pair| {
        (
            "--var",
            pair.split_once('=').map(|(name, value)| {
                let is_secret = mask::is_secret_variable(name, value);
                format!("{name}={}", if is_secret { "..." } else { value })
            }),
        )
    });
    let flags = flags.into_iter().chain(files).chain(names);
    let flags = flags.filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_word(&value?))));
    let switches =
        [(" --in-cluster", cluster.in_cluster), (" --no-kubeconfig", cluster.ignores_kubeconfig)];
    let switches =
        switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned());
    shell_word(&path(plan)) + &flags.chain(switches).collect::<String>()
}
