//! `migrate job`: the objects that run a plan inside a cluster.
//!
//! Its RBAC rules allow what a preview of the plan uses, and what its rollback needs.

use clap::Parser;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{compile, environment};
use crate::cli::args::{Cli, ClusterArgs, Format, JobArgs, PlanArgs, StateArgs};
use crate::cli::fleet;
use crate::cli::render::{progress, report};
use crate::cli::terminal::Terminal;
use crate::engine::codes::STATE_MISSING;
use crate::engine::plan::Body;
use crate::engine::report::FORMAT_VERSION;
use crate::engine::{Runner, Session};
use crate::error::{Error, IoContext, Result};
use crate::ops::fleet::Fleet;
use crate::ops::job::{Requirements, Settings, grants, objects, secret};
use crate::support::text::count;
use crate::support::yaml;

pub async fn run(args: &JobArgs, terminal: &Terminal) -> Result<()> {
    check(args)?;
    // The Job starts with no journal, so the preview does too.
    let empty = tempfile::tempdir().doing("make a folder in", &std::env::temp_dir())?;
    let state = StateArgs::at(empty.path().to_owned());
    let files = [&args.plan.plan].into_iter().chain(&args.plan.vars.var_file).chain(&args.fleet);
    let mut requirements =
        Requirements { files: files.cloned().collect(), ..Requirements::default() };
    let fleet =
        args.fleet.as_deref().map(|path| Fleet::read(path, &args.plan.vars.inputs)).transpose()?;
    if fleet.is_none() {
        add_needs(&mut requirements, &args.plan, &args.cluster, &state, terminal).await?;
    }
    for member in fleet.iter().flat_map(|fleet| &fleet.members) {
        if member.is_local() {
            return Err(Error::new(format!(
                "a pod could not reach `{}`, which is known only by its context",
                member.name
            ))
            .hint("name it by `eks` alone, or give it a `kubeconfig` file"));
        }
        let mut plan = args.plan.clone();
        let mut state = state.clone();
        let mut cluster = args.cluster.clone();
        fleet::adapt(member, &mut plan.vars, &mut state, Some(&mut cluster));
        add_needs(&mut requirements, &plan, &cluster, &state, terminal).await?;
        requirements.files.extend(member.files());
    }
    let objects = secret::write_secret_separately(
        objects::all(&settings(args), &requirements, fleet.as_ref())?,
        args.secret_out.as_deref(),
    )?;
    if state.vault.has_passphrase() && args.passphrase_secret.is_none() {
        terminal.err("warning: without --passphrase-secret, only the secrets in the Job's state are encrypted\n");
    }
    let policy = grants::iam_policy(&requirements.clusters, requirements.actions);
    let member_roles = fleet.is_some().then(|| grants::roles(requirements.rights));
    if terminal.format == Format::Json {
        terminal.document(&json!({"formatVersion": FORMAT_VERSION, "objects": objects, "iamPolicy": policy, "memberRoles": member_roles}));
        return Ok(());
    }
    let mut notes =
        vec!["Rendered by `migrate job`. The Secret holds the plan and its files.".to_owned()];
    notes.extend(policy.map(|policy| format!("Its IAM role needs this policy:\n{policy:#}")));
    if let Some(roles) = member_roles {
        notes.push(format!(
            "In each of the fleet's clusters, its user needs these rules:\n{}",
            yaml::to_string(&roles.into())?
        ));
    }
    let mut text: String = notes
        .join("\n\n")
        .lines()
        .map(|line| format!("# {line}").trim_end().to_owned() + "\n")
        .collect();
    for object in &objects {
        text += &format!("---\n{}", yaml::to_string(object)?);
    }
    terminal.verbatim(&text)
}

fn settings(args: &JobArgs) -> Settings<'_> {
    let PlanArgs { plan, vars } = &args.plan;
    Settings {
        plan,
        vars: &vars.var,
        var_files: &vars.var_file,
        inputs: &vars.inputs,
        fleet: args.fleet.as_deref(),
        flags: &args.flags,
        lock_namespace: &args.cluster.lock_namespace,
        namespace: &args.namespace,
        image: &args.image,
        role_arn: args.role_arn.as_deref(),
        storage: &args.storage,
        storage_class: args.storage_class.as_deref(),
        passphrase_secret: args.passphrase_secret.as_deref(),
        schedule: args.schedule.as_deref(),
    }
}

/// Checks the flags now, so that a mistake is not first found by a pod at night.
fn check(args: &JobArgs) -> Result<()> {
    let is_cron =
        |schedule: &String| schedule.starts_with('@') || schedule.split_whitespace().count() == 5;
    if !args.schedule.iter().all(is_cron) {
        return Err(Error::new("--schedule is not a cron schedule")
            .hint("it has five fields, in quotes: \"0 2 * * *\""));
    }
    // Variables after `--` would skip the preview, the Secret and the check for secrets.
    if args.flags.iter().any(|flag| flag.starts_with("--var")) {
        return Err(Error::new("variables cannot be given after `--`")
            .hint("put --var and --var-file before it"));
    }
    let line =
        ["migrate", "apply", "plan.yaml"].into_iter().chain(args.flags.iter().map(String::as_str));
    Cli::try_parse_from(line).map(drop).map_err(|cause| {
        let cause = cause.to_string();
        let cause = cause.lines().next().unwrap_or_default().trim_start_matches("error: ");
        Error::new(format!("after `--`: {cause}")).hint("`migrate apply --help` lists the flags")
    })
}

/// Previews the plan on one cluster, and adds the rights and files that it uses to `needs`.
async fn add_needs(
    requirements: &mut Requirements,
    args: &PlanArgs,
    cluster: &ClusterArgs,
    state: &StateArgs,
    terminal: &Terminal,
) -> Result<()> {
    let mut plan = compile(args)?;
    // An unfinished run is most likely the Job's own, whose journal is in its volume.
    plan.header.accept.extend(STATE_MISSING.name.parse());
    let env =
        environment((cluster, state), &plan.header.cluster, terminal, CancellationToken::new());
    let session = Session::open(env, &plan.header.name.0).await?;
    let runner = Runner::new(&session, &plan, &[])?;
    let preview = progress::during(terminal, "previewing", runner.preview()).await?;
    let shown = runner.report(&preview);
    if shown.summary.blockers > 0 {
        terminal.err(&report::text(&shown, terminal.verbose));
        let blockers = count(shown.summary.blockers, "blocker");
        return Err(Error::new(format!(
            "with {blockers} in the way, it is not known what the plan needs"
        ))
        .hint("follow each remedy, or add the `accept` line where there is one"));
    }
    requirements.rights.extend(runner.rights(&preview));
    requirements.clusters.extend(session.cluster.eks.clone());
    for step in &plan.steps {
        requirements.files.extend(step.files.iter().cloned());
        if let Body::Run(body) = &step.body {
            requirements.actions.extend(body.iam_actions());
        }
    }
    requirements.plan.clone_from(&plan.header.name.0);
    Ok(())
}
