//! The Job or CronJob itself, its arguments, and the objects that it needs.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};

use super::bundle::Bundle;
use super::roles::Rules;
use super::{Requirements, Settings};
use crate::clients::k8s::Right;
use crate::error::{Error, Result};
use crate::model::object::Resource;

use crate::ops::fleet::Fleet;
use crate::support::secrets::{mask, passphrase};
use crate::support::template;

const OBJECTS: &str = include_str!("../../../templates/job-support.yaml.tera");
const JOB: &str = include_str!("../../../templates/job.yaml.tera");

pub fn all(
    settings: &Settings<'_>,
    requirements: &Requirements,
    fleet: Option<&Fleet>,
) -> Result<Vec<Value>> {
    // A CronJob's name may have 52 characters, and a wave adds to it.
    let stem: String =
        requirements.plan.to_lowercase().replace(['_', '.'], "-").chars().take(36).collect();
    let name = format!("migrate-{}", stem.trim_end_matches('-'));
    let bundle = Bundle::of(requirements.files.iter().cloned(), settings.inputs)?;
    let job_name = |wave: u32| format!("{name}-wave-{wave}");
    let jobs = Resource::of::<Job>();
    let awaited = |wave| Right::on("get", &jobs.named(Some(settings.namespace), &job_name(wave)));
    let roles = match fleet {
        None => requirements.rules.roles(),
        Some(fleet) => {
            let system = Right::on("get", &Resource::namespaces().named(None, "kube-system"));
            let waves = fleet.members.iter().map(|member| awaited(member.wave));
            Rules::of(waves.chain([system]).collect()).roles()
        }
    };
    let webhook = split_webhook(settings.flags).0;
    let secret = match &bundle.secret_file {
        Some(file) => Some(format!("{} may hold a secret", file.display())),
        None if requirements.holds_secret => Some("the plan holds a secret".to_owned()),
        None if !settings.var_files.is_empty() => Some("a --var-file may hold a secret".to_owned()),
        None => webhook.is_some().then(|| "the URL of --notify is a secret".to_owned()),
    };
    if let Some(reason) = secret.filter(|_| !settings.wants_secret) {
        return Err(Error::new(format!(
            "the Job needs a Secret, which is never printed: {reason}"
        ))
        .hint("pass `--secret-out FILE`, and apply that file too"));
    }
    let elsewhere = |node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
    let elsewhere: Vec<_> =
        requirements.drained.iter().filter(|_| fleet.is_none()).map(elsewhere).collect();
    let mut data = bundle.data.clone();
    let mut env = vec![json!({"name": "HOME", "value": "/tmp"})];
    if let Some(url) = webhook {
        data.insert("notify".to_owned(), BASE64_STANDARD.encode(url).into());
        let source = json!({"secretKeyRef": {"name": name, "key": "notify"}});
        env.push(json!({"name": "MIGRATE_NOTIFY", "valueFrom": source}));
    }
    if let Some(secret) = settings.passphrase_secret {
        let source = json!({"secretKeyRef": {"name": secret, "key": "passphrase"}});
        env.push(json!({"name": passphrase::VARIABLE, "valueFrom": source}));
    }
    // The operator has given these to be printed, though a Secret may hold a registry's name too.
    let state = settings.state.map(ToString::to_string).unwrap_or_default();
    let given = [settings.image, &state, settings.role_arn.unwrap_or_default()];
    given.iter().flat_map(|it| it.split(['/', ':', '@'])).for_each(mask::learn_name);
    let common = json!({
        "name": name,
        // A ClusterRole has no namespace, and a plan of the same name may be in another one.
        "roleName": format!("{name}.{}", settings.namespace),
        "namespace": settings.namespace,
        "image": settings.image,
        "roleArn": settings.role_arn.unwrap_or_default(),
        "hasVolume": settings.state.is_none(),
    "envSecret": settings.env_secret.unwrap_or_default(),
    "storage": settings.storage,
        "storageClass": settings.storage_class.unwrap_or_default(),
        "isShared": fleet.is_some(),
        "data": data,
        "env": env,
        "items": bundle.items,
        "roles": roles,
        "isSecret": settings.wants_secret,
        "elsewhere": elsewhere,
        "args": arguments(settings, requirements, &bundle)?,
        "jobName": name,
        "pods": 0,
        "parallelism": 1,
        "after": "",
    });
    let mut objects = template::built_in(OBJECTS, &common)?;
    let mut before = String::new();
    for wave in fleet.iter().flat_map(|fleet| fleet.waves()) {
        let mut vars = common.clone();
        let number = wave[0].wave;
        let mut line = arguments(settings, requirements, &bundle)?;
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
        objects.extend(
            template::built_in(JOB, &common)?.into_iter().map(|job| scheduled(job, settings)),
        );
    }
    Ok(objects)
}

/// Wraps the Job in a CronJob if there is a schedule. Runs never overlap; the next one makes up for
/// a missed one.
fn scheduled(job: Value, settings: &Settings<'_>) -> Value {
    let Some(schedule) = settings.schedule else { return job };
    let spec = json!({"schedule": schedule, "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": job["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": job["metadata"], "spec": spec})
}

fn arguments(
    settings: &Settings<'_>,
    requirements: &Requirements,
    bundle: &Bundle,
) -> Result<Vec<String>> {
    let mut line = vec!["apply".to_owned(), bundle.mounted(settings.plan)?, "--yes".into()];
    match settings.state {
        None => line.push("--state-dir=/state/migrate".into()),
        Some(url) => line.extend([format!("--state={url}"), "--state-dir=/tmp/state".into()]),
    }
    // A new pod has nothing to show that the one before it is dead, until its Lease expires.
    if settings.state.is_some()
        && !settings.flags.iter().any(|flag| flag.starts_with("--lock-timeout"))
    {
        line.push("--lock-timeout=5m".into());
    }
    line.push(format!("--lock-namespace={}", settings.lock_namespace));
    match settings.fleet {
        Some(fleet) => line.push(format!("--fleet={}", bundle.mounted(fleet)?)),
        None => {
            line.push("--in-cluster".into());
            line.extend(requirements.clusters.iter().flat_map(|eks| {
                [format!("--eks={}", eks.name), format!("--region={}", eks.region)]
            }));
        }
    }
    for file in settings.var_files {
        line.push(format!("--var-file={}", bundle.mounted(file)?));
    }
    for pair in settings.vars {
        let is_secret = |(name, value): &(&str, &str)| mask::is_secret_variable(name, value);
        if let Some((name, _)) = pair.split_once('=').filter(is_secret) {
            return Err(Error::new(format!(
                "the variable `{name}` would be in the pod's arguments, for all to read"
            ))
            .hint("give it in a --var-file, and pass --secret-out"));
        }
        line.push(format!("--var={pair}"));
    }
    line.extend(split_webhook(settings.flags).1);
    // `$` is escaped, because Kubernetes would expand `$(NAME)`.
    Ok(line.iter().map(|word| word.replace('$', "$$")).collect())
}

/// Returns the URL of `--notify`, which is a secret, and the other flags.
fn split_webhook(flags: &[String]) -> (Option<String>, Vec<String>) {
    let mut url = None;
    let mut others = Vec::new();
    let mut flags = flags.iter();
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
