//! Helm releases whose latest revision did not end well. Only the records' labels are read.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::owner::Tool;
use super::reader::Reader;
use super::workloads::WorkloadSummary;
use crate::clients::helm::{Release, ReleaseRecord};
use crate::features::helm::codes::HELM_RELEASE_STUCK;
use crate::model::finding::Finding;
use crate::model::object::{Object, Resource, Selector};
use crate::support::text::{age, shell_word};

struct Revision {
    status: String,
    written: Option<Timestamp>,
}

/// Each release's revisions by their numbers.
type Histories = BTreeMap<Release, BTreeMap<u32, Revision>>;

/// Finds stuck releases. Also marks a workload as hand-installed if its release has no record.
pub async fn check(reader: &Reader<'_>, workloads: &mut [WorkloadSummary]) -> Vec<Finding> {
    let records = reader
        .query(&Resource::secrets())
        .selecting(Selector::equals([("owner", "helm")]))
        .metadata_only();
    let histories = reader.fold("Helm releases", records.clone(), add).await;
    let Some(histories) = histories else { return Vec::new() };
    // With `HELM_DRIVER=configmap`, a release keeps its records in ConfigMaps.
    let records = records.of(Resource::config_maps());
    let elsewhere = if workloads
        .iter()
        .filter_map(|it| it.owner.release.as_ref())
        .all(|it| histories.contains_key(it))
    {
        Histories::new()
    } else {
        reader.fold("Helm releases", records, add).await.unwrap_or_default()
    };
    let is_lost = |release: &Release| {
        !elsewhere.contains_key(release)
            && reader.namespace.is_none_or(|only| only == release.namespace)
            && !histories.contains_key(release)
    };
    for WorkloadSummary { owner, .. } in workloads {
        if let Some(release) = owner.release.as_ref().filter(|release| is_lost(release)) {
            owner.evidence = format!("it names {release}, which has no record");
            owner.tool = Tool::HandInstalled;
        }
    }
    histories.iter().filter_map(|(release, history)| judge(release, history)).collect()
}

fn add(histories: &mut Histories, secret: Object) {
    let Some((name, namespace)) = secret.label("name").zip(secret.namespace()) else { return };
    let release = Release { name: name.to_owned(), namespace: namespace.to_owned() };
    let modified =
        secret.label("modifiedAt").and_then(|at| Timestamp::from_second(at.parse().ok()?).ok());
    let written = modified.or(secret.created_at());
    let record = ReleaseRecord(secret);
    let revision = Revision { status: record.status().to_owned(), written };
    histories.entry(release).or_default().insert(record.revision(), revision);
}

fn judge(release: &Release, history: &BTreeMap<u32, Revision>) -> Option<Finding> {
    let (&latest, Revision { status, written }) = history.last_key_value()?;
    let consequence = match status.as_str() {
        "pending-install" | "pending-upgrade" | "pending-rollback" => {
            "unless Helm is still at work, it will refuse every upgrade"
        }
        "failed" => "its objects may be partly changed",
        "uninstalling" => "unless Helm is still at work, some of its objects are left",
        _ => return None,
    };
    let span = written.map(|since| format!(" for {}", age(since))).unwrap_or_default();
    let cause = format!("revision {latest} has been {status}{span}; {consequence}");
    let name = shell_word(&release.name);
    let namespace = &release.namespace;
    let has_run = |revision: &Revision| matches!(&*revision.status, "deployed" | "superseded");
    let remedy = match history.iter().rfind(|(_, revision)| has_run(revision)) {
        _ if status == "uninstalling" => {
            format!("if it is meant to go, finish that:\n  helm uninstall {name} -n {namespace}")
        }
        Some((good, _)) => format!(
            "go back to the last revision that was deployed:\n  helm rollback {name} {good} -n {namespace}"
        ),
        None if status == "failed" => format!(
            "fix the cause, and try again with `helm upgrade`; `helm uninstall` would delete its objects. To see the cause:\n  helm history {name} -n {namespace}"
        ),
        None => format!(
            "`helm uninstall` would delete its objects; save its values, delete the records alone, then adopt the objects:\n  helm get values {name} -n {namespace}\n  kubectl delete secrets -n {namespace} -l owner=helm,name={name}"
        ),
    };
    Some(Finding::new(HELM_RELEASE_STUCK, release, cause, remedy))
}
