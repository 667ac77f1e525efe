//! `migrate job`: the objects that run a plan inside a cluster.
//!
//! The rights are those that a preview of the plan is seen to use, with those of its rollback.

mod bundle;
mod grants;
mod secret;

use std::collections::BTreeSet;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Parser;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{compile, environment};
use crate::cli::args::{Cli, ClusterArgs, Format, JobArgs, PlanArgs, StateArgs};
use crate::cli::fleet::Fleet;
use crate::cli::render::{progress, report};
use crate::cli::terminal::Terminal;
use crate::engine::report::FORMAT_VERSION;
use crate::engine::{Runner, Session};
use crate::error::{Error, IoContext, Result};
use crate::finding::Code;
use crate::k8s::{Eks, Right};
use crate::object::Resource;
use crate::object::secret::sounds_secret;
use crate::plan::Body;
use crate::text::count;
use crate::{mask, template, vault, yaml};
use bundle::Bundle;

const OBJECTS: &str = include_str!("../../../../templates/job-support.yaml.tera");
const JOB: &str = include_str!("../../../../templates/job.yaml.tera");

/// What the plan takes, on all the clusters that it is for.
#[derive(Default)]
struct Needs {
    plan: String,
    files: Vec<PathBuf>,
    rights: BTreeSet<Right>,
    actions: BTreeSet<&'static str>,
    clusters: Vec<Eks>,
}

pub async fn run(args: &JobArgs, terminal: &Terminal) -> Result<()> {
    check(args)?;
    // The Job starts with no journal, so the preview does too.
    let empty = tempfile::tempdir().doing("make a folder in", &std::env::temp_dir())?;
    let state = StateArgs { state_dir: empty.path().to_owned() };
    let files = [&args.plan.plan].into_iter().chain(&args.plan.vars.var_file).chain(&args.fleet);
    let mut needs = Needs { files: files.cloned().collect(), ..Needs::default() };
    let fleet = args.fleet.as_deref().map(Fleet::read).transpose()?;
    if fleet.is_none() {
        needs.learn(&args.plan, &args.cluster, &state, terminal).await?;
    }
    for member in fleet.iter().flat_map(|fleet| &fleet.members) {
        if member.is_local() {
            return Err(Error::new(format!(
                "a pod could not reach `{}`, which is known only by its context",
                member.name
            ))
            .hint("name it by `eks` alone, or give it a `kubeconfig` file"));
        }
        let (mut plan, mut state, mut cluster) =
            (args.plan.clone(), state.clone(), args.cluster.clone());
        member.adapt(&mut plan.vars, &mut state, Some(&mut cluster));
        needs.learn(&plan, &cluster, &state, terminal).await?;
        needs.files.extend(member.files());
    }
    let objects =
        secret::set_aside(objects(args, &needs, fleet.as_ref())?, args.secret_out.as_deref())?;
    if vault::is_on() && args.passphrase_secret.is_none() {
        terminal.err("warning: the Job's state is in clear unless you pass --passphrase-secret\n");
    }
    let policy = grants::iam_policy(&needs.clusters, needs.actions);
    let member_roles = fleet.is_some().then(|| grants::roles(needs.rights));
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

/// A mistake found now is better than one found by a pod at night.
fn check(args: &JobArgs) -> Result<()> {
    let is_cron =
        |schedule: &String| schedule.starts_with('@') || schedule.split_whitespace().count() == 5;
    if !args.schedule.iter().all(is_cron) {
        return Err(Error::new("--schedule is not a cron schedule")
            .hint("it has five fields, in quotes: \"0 2 * * *\""));
    }
    // There they would miss the preview, the Secret and the check for secrets.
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

impl Needs {
    async fn learn(
        &mut self,
        args: &PlanArgs,
        cluster: &ClusterArgs,
        state: &StateArgs,
        terminal: &Terminal,
    ) -> Result<()> {
        let mut plan = compile(args)?;
        // An unfinished run is most likely the Job's own, whose journal is in its volume.
        plan.header.accept.extend(Code::StateMissing.name().parse());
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
        self.rights.extend(runner.rights(&preview));
        self.clusters.extend(session.cluster.eks.clone());
        for step in &plan.steps {
            self.files.extend(step.files.iter().cloned());
            if let Body::Run(body) = &step.body {
                self.actions.extend(body.iam_actions());
            }
        }
        self.plan.clone_from(&plan.header.name.0);
        Ok(())
    }
}

fn objects(args: &JobArgs, needs: &Needs, fleet: Option<&Fleet>) -> Result<Vec<Value>> {
    // A CronJob's name may have 52 characters, and a wave adds to it.
    let stem: String =
        needs.plan.to_lowercase().replace(['_', '.'], "-").chars().take(36).collect();
    let name = format!("migrate-{}", stem.trim_end_matches('-'));
    let bundle = Bundle::of(needs.files.iter().cloned())?;
    let job_name = |wave: u32| format!("{name}-wave-{wave}");
    let jobs = Resource::v1("batch", "Job", true);
    let awaited = |wave| Right::on("get", &jobs.named(Some(&args.namespace), &job_name(wave)));
    let rights = match fleet {
        None => needs.rights.clone(),
        Some(fleet) => {
            let system = Right::on("get", &Resource::namespaces().named(None, "kube-system"));
            fleet.members.iter().map(|member| awaited(member.wave)).chain([system]).collect()
        }
    };
    let mut data = bundle.data.clone();
    let mut env = vec![json!({"name": "HOME", "value": "/tmp"})];
    if let Some(url) = split_webhook(&args.flags).0 {
        data.insert("notify".to_owned(), BASE64_STANDARD.encode(url).into());
        let source = json!({"secretKeyRef": {"name": name, "key": "notify"}});
        env.push(json!({"name": "MIGRATE_NOTIFY", "valueFrom": source}));
    }
    if let Some(secret) = &args.passphrase_secret {
        let source = json!({"secretKeyRef": {"name": secret, "key": "passphrase"}});
        env.push(json!({"name": vault::PASSPHRASE, "valueFrom": source}));
    }
    let common = json!({
        "name": name,
        // Roles reach beyond the namespace, where a plan of the same name may have its own.
        "roleName": format!("{name}.{}", args.namespace),
        "namespace": args.namespace,
        "image": args.image,
        "roleArn": args.role_arn.as_deref().unwrap_or_default(),
        "storage": args.storage,
        "storageClass": args.storage_class.as_deref().unwrap_or_default(),
        "isShared": fleet.is_some(),
        "data": data,
        "env": env,
        "items": bundle.items,
        "roles": grants::roles(rights),
        "args": arguments(args, needs, &bundle)?,
        "jobName": name,
        "pods": 0,
        "parallelism": 1,
        "after": "",
    });
    let mut objects = template::built_in(OBJECTS, &common)?;
    let mut before = String::new();
    for wave in fleet.iter().flat_map(|fleet| fleet.waves()) {
        let (mut vars, number) = (common.clone(), wave[0].wave);
        let mut line = arguments(args, needs, &bundle)?;
        line.push(format!("--member={number}:$(JOB_COMPLETION_INDEX)"));
        let parallelism = fleet.map(|fleet| fleet.parallelism.min(wave.len()));
        let after = std::mem::replace(&mut before, job_name(number));
        json_patch::merge(
            &mut vars,
            &json!({"jobName": before, "args": line, "pods": wave.len(), "parallelism": parallelism, "after": after}),
        );
        objects.extend(template::built_in(JOB, &vars)?);
    }
    if fleet.is_none() {
        objects
            .extend(template::built_in(JOB, &common)?.into_iter().map(|job| scheduled(job, args)));
    }
    Ok(objects)
}

/// Runs never overlap, and one that is missed is simply made up for by the next.
fn scheduled(job: Value, args: &JobArgs) -> Value {
    let Some(schedule) = &args.schedule else { return job };
    let spec = json!({"schedule": schedule, "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": job["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": job["metadata"], "spec": spec})
}

fn arguments(args: &JobArgs, needs: &Needs, bundle: &Bundle) -> Result<Vec<String>> {
    let mut line = vec![
        "apply".to_owned(),
        bundle.mounted(&args.plan.plan)?,
        "--yes".into(),
        "--state-dir=/state/migrate".into(),
    ];
    line.push(format!("--lock-namespace={}", args.cluster.lock_namespace));
    match &args.fleet {
        Some(fleet) => line.push(format!("--fleet={}", bundle.mounted(fleet)?)),
        None => {
            line.push("--in-cluster".into());
            line.extend(needs.clusters.iter().flat_map(|eks| {
                [format!("--eks={}", eks.name), format!("--region={}", eks.region)]
            }));
        }
    }
    for file in &args.plan.vars.var_file {
        line.push(format!("--var-file={}", bundle.mounted(file)?));
    }
    for pair in &args.plan.vars.var {
        let is_secret = |(name, value): &(&str, &str)| sounds_secret(name) || mask::reveals(value);
        if let Some((name, _)) = pair.split_once('=').filter(is_secret) {
            return Err(Error::new(format!(
                "the variable `{name}` would be in the pod's arguments, for all to read"
            ))
            .hint("give it in a --var-file, which goes into the Secret"));
        }
        line.push(format!("--var={pair}"));
    }
    line.extend(split_webhook(&args.flags).1);
    // Kubernetes would expand `$(NAME)`.
    Ok(line.iter().map(|word| word.replace('$', "$$")).collect())
}

/// The URL of `--notify`, which is a secret, and the other flags.
fn split_webhook(flags: &[String]) -> (Option<String>, Vec<String>) {
    let (mut url, mut others, mut flags) = (None, Vec::new(), flags.iter());
    while let Some(flag) = flags.next() {
        match flag.strip_prefix("--notify=") {
            Some(given) => url = Some(given.to_owned()),
            None if flag == "--notify" => url = flags.next().cloned(),
            None => others.push(flag.clone()),
        }
    }
    (url, others)
}

#[cfg(test)]
mod tests {
    use super::split_webhook;

    #[test]
    fn a_webhook_stays_out_of_the_arguments() {
        for line in ["--keep 3 --notify URL --quiet", "--keep 3 --notify=URL --quiet"] {
            let flags: Vec<String> = line.split(' ').map(str::to_owned).collect();
            let (url, others) = split_webhook(&flags);
            assert_eq!(url.as_deref(), Some("URL"));
            assert_eq!(others, ["--keep", "3", "--quiet"]);
        }
    }
}
