//! `migrate job`: the objects that run a plan inside a cluster.
//!
//! Its RBAC rules allow what a preview of the plan uses, and what its rollback needs.

use clap::Parser;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{compile, environment, scratch_folder};
use crate::cli::args::{Cli, ClusterArgs, Format, JobArgs, PlanArgs, StateArgs};
use crate::cli::fleet;
use crate::cli::render::{progress, report};
use crate::cli::terminal::Terminal;
use crate::engine::codes::STATE_MISSING;

use crate::engine::report::FORMAT_VERSION;
use crate::engine::{Runner, Session};
use crate::error::{Error, Result};
use crate::ops::fleet::Fleet;
use crate::ops::job::{Requirements, Settings, claim, objects, secret};
use crate::support::text::count;
use crate::support::yaml;

pub async fn run(args: &JobArgs, terminal: &Terminal) -> Result<()> {
    check(args)?;
    // The Job starts with no journal, so the preview does too.
    let empty = scratch_folder()?;
    let state = StateArgs::at(empty.path().to_owned());
    let files = [&args.plan.plan].into_iter().chain(&args.plan.vars.var_file).chain(&args.fleet);
    let mut requirements = Requirements::default();
    requirements.files.extend(files.cloned());
    let mut warnings = Vec::new();
    let fleet =
        args.fleet.as_deref().map(|path| Fleet::read(path, &args.plan.vars.inputs)).transpose()?;
    if fleet.is_none() {
        let session =
            add_needs(&mut requirements, (args, &args.plan), (&args.cluster, &state), terminal)
                .await?;
        if args.state.is_none() {
            warnings.extend(claim::obstacle(&session.live, args.storage_class.as_deref()).await?);
        }
    } else if args.storage_class.is_none() && args.state.is_none() {
        warnings.push(claim::FLEET_NEEDS_CLASS.to_owned());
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
        add_needs(&mut requirements, (args, &plan), (&cluster, &state), terminal).await?;
        requirements.files.extend(member.files());
    }
    if let Some(url) = &args.state {
        requirements.add_bucket(url, args.role_arn.as_deref());
        if args.role_arn.is_none() && args.env_secret.is_none() {
            warnings.push("the Job needs a login for the bucket: pass --role-arn, or give its service account a Pod Identity".into());
        }
    }
    let objects = secret::write_secret_separately(
        objects::all(&settings(args), &requirements, fleet.as_ref())?,
        args.secret_out.as_deref(),
    )?;
    if state.vault.has_passphrase() && args.passphrase_secret.is_none() {
        warnings.push(
            "without --passphrase-secret, only the secrets in the Job's state are encrypted".into(),
        );
    }
    warnings.iter().for_each(|warning| terminal.err(&format!("warning: {warning}\n")));
    let policy = requirements.iam_policy();
    let member_roles = fleet.is_some().then(|| requirements.rules.roles());
    if terminal.format == Format::Json {
        terminal.document(&json!({"formatVersion": FORMAT_VERSION, "objects": objects, "iamPolicy": policy, "memberRoles": member_roles, "warnings": warnings}));
        return Ok(());
    }
    let mut notes = vec![match &args.secret_out {
        Some(file) => {
            format!("Rendered by `migrate job`. Apply the Secret in {} too.", file.display())
        }
        None => "Rendered by `migrate job`. The ConfigMap holds the plan and its files.".to_owned(),
    }];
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
        state: args.state.as_ref(),
        env_secret: args.env_secret.as_deref(),
        storage: &args.storage,
        storage_class: args.storage_class.as_deref(),
        passphrase_secret: args.passphrase_secret.as_deref(),
        schedule: args.schedule.as_deref(),
        wants_secret: args.secret_out.is_some(),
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
    let is_role = |arn: &&String| {
        arn.starts_with("arn:") && arn.contains(":role/") && !arn.contains(['*', '?'])
    };
    if let Some(arn) = args.node_role.iter().find(|arn| !is_role(arn)) {
        return Err(Error::new(format!("--node-role `{arn}` is not the ARN of one role"))
            .hint("write it as arn:aws:iam::ACCOUNT:role/NAME"));
    }
    // Variables after `--` would skip the preview, the Secret and the check for secrets.
    if args.flags.iter().any(|flag| flag.starts_with("--var")) {
        return Err(Error::new("variables cannot be given after `--`")
            .hint("put --var and --var-file before it"));
    }
    if args.flags.iter().any(|flag| flag == "--state" || flag.starts_with("--state=")) {
        return Err(Error::new("--state cannot be given after `--`")
            .hint("put it before, so that the Job gets no volume and its policy has the bucket"));
    }
    let line =
        ["migrate", "apply", "plan.yaml"].into_iter().chain(args.flags.iter().map(String::as_str));
    Cli::try_parse_from(line).map(drop).map_err(|cause| {
        let cause = cause.to_string();
        let cause = cause.lines().next().unwrap_or_default().trim_start_matches("error: ");
        Error::new(format!("after `--`: {cause}")).hint("`migrate apply --help` lists the flags")
    })
}

/// Previews the plan on one cluster, and adds the rights and files that it uses.
async fn add_needs(
    requirements: &mut Requirements,
    (job, args): (&JobArgs, &PlanArgs),
    (cluster, state): (&ClusterArgs, &StateArgs),
    terminal: &Terminal,
) -> Result<Session> {
    let mut plan = compile(args)?;
    // An unfinished run is most likely the Job's own, whose journal is elsewhere.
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
    requirements.add((&plan, &runner), &preview, &job.node_role).await?;
    requirements.clusters.extend(session.cluster.eks.clone());
    drop(runner);
    Ok(session)
}
