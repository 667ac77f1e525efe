//! Helm releases whose latest revision did not end well. Only the records' labels are read.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::reader::Reader;
use crate::finding::{Code, Finding};
use crate::helm::{Record, Release};
use crate::object::{Object, Resource, Selector};
use crate::text::{age, shell_word};

struct Revision {
    status: String,
    written: Option<Timestamp>,
}

/// Each release's revisions by their numbers.
type Histories = BTreeMap<Release, BTreeMap<u32, Revision>>;

pub async fn check(reader: &Reader<'_>) -> Vec<Finding> {
    let records =
        reader.query(&Resource::secrets()).selecting(Selector::equals([("owner", "helm")]));
    let histories = reader.fold("Helm releases", records.metadata_only(), add).await;
    histories.iter().flatten().filter_map(|(release, history)| judge(release, history)).collect()
}

fn add(histories: &mut Histories, secret: Object) {
    let Some((name, namespace)) = secret.label("name").zip(secret.namespace()) else { return };
    let release = Release { name: name.to_owned(), namespace: namespace.to_owned() };
    let modified =
        secret.label("modifiedAt").and_then(|at| Timestamp::from_second(at.parse().ok()?).ok());
    let (written, record) = (modified.or(secret.created_at()), Record(secret));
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
    let (name, namespace) = (shell_word(&release.name), &release.namespace);
    let has_run = |revision: &Revision| matches!(&*revision.status, "deployed" | "superseded");
    let remedy = match history.iter().rfind(|(_, revision)| has_run(revision)) {
        _ if status == "uninstalling" => {
            format!("if it is meant to go, finish that:\n  helm uninstall {name} -n {namespace}")
        }
        Some((good, _)) => format!(
            "go back to the last revision that was deployed:\n  helm rollback {name} {good} -n {namespace}"
        ),
        None => format!(
            "`helm uninstall` would delete its objects; delete the records alone, then adopt them:\n  kubectl delete secrets -n {namespace} -l owner=helm,name={name}"
        ),
    };
    Some(Finding::new(Code::HelmReleaseStuck, release, cause, remedy))
}
