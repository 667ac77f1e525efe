//! Decides which patch a workload needs, and why.

use serde_json::{Value, json};

use super::Spec;
use super::checksum::key_id;
use super::checksum::short_name;
use super::codes::{CONFIG_CHECKSUM_UNKEYED, CONFIG_KEY_UNKNOWN};
use super::workload::Workload;
use crate::engine::Context;
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::config::SOURCE_HASHES;
use crate::support::secrets::vault::Vault;
use crate::support::text::some_of;

/// This annotation is on the workload's own metadata, where a change restarts nothing.
const BASELINE: &str = "eks-migrate/config-baseline";

/// The annotation that `kubectl rollout restart` writes.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub struct PendingPatch {
    pub patch: Value,
    /// Whether the patch restarts pods. A baseline does not.
    pub rolls: bool,
    pub reason: String,
}

impl Spec {
    pub(super) fn need(
        &self,
        cx: &Context<'_>,
        workload: &Workload,
        findings: &mut Vec<Finding>,
    ) -> Result<Option<PendingPatch>> {
        let vault = cx.shared.vault;
        let current = workload.contents.under(Some(vault.key()?));
        let (checksum, hashes) = (current.checksum(), current.hashes());
        let stamped = workload.template_annotation(&self.annotation);
        let recorded = stamped.or(workload.object.annotation(BASELINE));
        let has_config = !workload.sources.is_empty();
        let standing = recorded
            .map_or(Standing::Stale, |recorded| standing(workload, recorded, &checksum, vault));
        findings.extend(self.key_finding(workload, &standing, stamped.is_some()));
        let is_stale = has_config && matches!(standing, Standing::Stale | Standing::UnknownKey(_));
        let started = format!("{:.3}", cx.shared.run.started);
        let restarts = self.restart && workload.template_annotation(RESTARTED_AT) != Some(&started);
        let baseline = |reason| {
            let patch =
                json!({"metadata": {"annotations": {BASELINE: checksum, SOURCE_HASHES: hashes}}});
            Ok(Some(PendingPatch { patch, rolls: false, reason }))
        };
        if !is_stale && !restarts {
            return match (standing, stamped) {
                (Standing::Unkeyed, None) => {
                    baseline("its baseline gets a key; no pod restarts".to_owned())
                }
                _ => Ok(None),
            };
        }

        // The pods cannot already have configuration that this same run has changed.
        let edited = workload.sources.iter().filter(|source| cx.run_changes_data(source));
        let edited: Vec<_> = edited.map(short_name).collect();
        if self.baseline && recorded.is_none() && edited.is_empty() {
            return baseline(format!("a baseline for {}; no pod restarts", all_sources(workload)));
        }

        let mut patch = json!({});
        let mut on_template = json!({});
        if has_config {
            patch["metadata"] = json!({"annotations": {BASELINE: null, SOURCE_HASHES: hashes}});
            on_template[&self.annotation] = checksum.into();
        }
        if restarts {
            on_template[RESTARTED_AT] = started.into();
        }
        patch["spec"] = json!({"template": {"metadata": {"annotations": on_template}}});
        let mut reason = if restarts {
            "`restart: true`".to_owned()
        } else {
            staleness(workload, recorded.is_some(), edited, vault)
        };
        if workload.is_scaled_to_zero() {
            reason += "; it has no pods to restart now";
        }
        Ok(Some(PendingPatch { patch, rolls: true, reason }))
    }

    fn key_finding(
        &self,
        workload: &Workload,
        standing: &Standing,
        is_stamped: bool,
    ) -> Option<Finding> {
        let (code, cause, remedy) = match standing {
            _ if self.restart => return None,
            Standing::Unkeyed if is_stamped => (
                CONFIG_CHECKSUM_UNKEYED,
                "its checksum has no key, so whoever can read it can test guesses at its Secrets"
                    .to_owned(),
                "its next restart mends that; `restart: true` does so now, and then rotate any weak password",
            ),
            Standing::UnknownKey(id) => (
                CONFIG_KEY_UNKNOWN,
                format!(
                    "its checksum was made with the key {id}, which this user lacks, so it cannot be compared"
                ),
                "use the --lock-namespace of the earlier run, with `get` on the Secret eks-migrate-key; or accept one restart",
            ),
            _ => return None,
        };
        Some(Finding::new(code, &workload.target, cause, remedy))
    }
}

/// How a recorded checksum relates to the present configuration.
enum Standing {
    Current,
    /// It is current, and has no key though it covers a Secret.
    Unkeyed,
    Stale,
    UnknownKey(String),
}

/// Compares under the key that the checksum was made with, so that a new key restarts nothing.
fn standing(workload: &Workload, recorded: &str, current: &str, vault: &Vault) -> Standing {
    let matches = |key| workload.contents.under(key).checksum() == recorded;
    if recorded == current {
        return Standing::Current;
    } else if !workload.contents.has_secret() {
        return Standing::Stale;
    }
    let id = workload.object.annotation(SOURCE_HASHES).and_then(key_id);
    let key = id.and_then(|id| vault.find_key(id));
    match (id, &key) {
        _ if matches(None) => Standing::Unkeyed,
        (_, Some(key)) if matches(Some(key)) => Standing::Current,
        (Some(id), None) => Standing::UnknownKey(id.to_owned()),
        _ => Standing::Stale,
    }
}

fn all_sources(workload: &Workload) -> String {
    some_of(workload.sources.iter().map(short_name), 5)
}

fn staleness(
    workload: &Workload,
    has_checksum: bool,
    edited: Vec<String>,
    vault: &Vault,
) -> String {
    let hashes = workload.object.annotation(SOURCE_HASHES);
    let changed = hashes
        .map_or(edited, |hashes| Vec::from_iter(workload.contents.changed_since(hashes, vault)));
    if !changed.is_empty() {
        format!("a change in {}", some_of(changed, 5))
    } else if has_checksum {
        format!("a checksum that does not match {}", all_sources(workload))
    } else {
        let sources = all_sources(workload);
        format!(
            "the first checksum of {sources}, which restarts pods too; `baseline: true` avoids that"
        )
    }
}
