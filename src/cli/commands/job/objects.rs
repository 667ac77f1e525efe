//! The Job or CronJob itself, its arguments, and the objects that it stands on.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::bundle::Bundle;
use super::{Needs, grants};
use crate::cli::args::JobArgs;
use crate::cli::fleet::Fleet;
use crate::error::{Error, Result};
use crate::k8s::Right;
use crate::object::Resource;
use crate::object::secret::sounds_secret;
use crate::{mask, template, vault};

const OBJECTS: &str = include_str!("../../../../templates/job-support.yaml.tera");
const JOB: &str = include_str!("../../../../templates/job.yaml.tera");

pub(super) fn all(args: &JobArgs, needs: &Needs, fleet: Option<&Fleet>) -> Result<Vec<Value>> {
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
