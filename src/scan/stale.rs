//! Pods that started before their configuration last changed.
//!
//! Kubernetes keeps no time for a ConfigMap's data. It keeps one for each field manager's last
//! write, and which fields that manager owns. So no content is read, and some answers are guesses.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;

use super::pods::PodGroups;
use super::reader::Reader;
use super::workloads::WorkloadSummary;
use crate::engine::codes::OBJECT_MISSING;
use crate::features::access::aws_auth::diagnose::misplaced;
use crate::features::access::aws_auth::location;
use crate::features::config_rollout::codes::{CONFIG_MAYBE_STALE, CONFIG_STALE};
use crate::model::finding::Finding;
use crate::model::object::config::{Reading, Use};
use crate::model::object::secret::LAST_APPLIED;
use crate::model::object::{Object, ObjectRef, Resource, items, text};
use crate::support::text::{age, count};

#[derive(Default)]
pub struct Staleness {
    pub findings: Vec<Finding>,
    /// The workloads whose pods are certainly stale.
    pub certain: Vec<ObjectRef>,
}

/// One field manager's last write to an object in which it owns data.
struct DataWrite {
    at: Timestamp,
    manager: String,
    keys: Vec<String>,
    /// Why this write may not have changed any data.
    uncertainty: Option<&'static str>,
    /// Whether removing a key also updates the time, as it does for `kubectl apply`.
    counts_removals: bool,
}

pub async fn check(
    reader: &Reader<'_>,
    workloads: &[WorkloadSummary],
    pod_groups: &PodGroups,
) -> Staleness {
    let used: HashSet<_> = workloads.iter().flat_map(|it| &it.uses).map(|it| &it.source).collect();
    let mut writes = HashMap::new();
    let mut listed = Vec::new();
    let mut found = Staleness::default();
    for (resource, purpose) in [
        (Resource::config_maps(), "changes to ConfigMaps, and misplaced copies of aws-auth"),
        (Resource::secrets(), "changes to Secrets"),
    ] {
        let summarise = |object: Object| {
            let target = resource.reference(&object);
            (used.contains(&target) || is_misplaced(&target)).then(|| (target, writes_to(&object)))
        };
        if let Some(all) =
            reader.keep(purpose, reader.query(&resource).metadata_only(), summarise).await
        {
            writes.extend(all);
            listed.push(resource);
        }
    }
    // ConfigMaps are listed only here, so misplaced copies of aws-auth are reported here too.
    let copies = writes.keys().filter(|target| is_misplaced(target));
    found.findings.extend(copies.filter_map(|it| it.namespace.as_deref()).map(misplaced));
    found.findings.sort_by_cached_key(|finding| finding.subject.to_string());

    for workload in workloads {
        let pods = pod_groups.of(&workload.target).flat_map(|pod_group| &pod_group.pods);
        let starts: Vec<_> = pods.filter_map(|pod| pod.started).collect();
        let is_gone = |used: &&Use| {
            let is_needed = used.required && !starts.is_empty();
            is_needed
                && listed.contains(&used.source.resource)
                && !writes.contains_key(&used.source)
        };
        found.findings.extend(workload.uses.iter().filter(is_gone).map(|used| {
            let cause = format!("it is gone, so no new pod of {} can start", workload.target);
            Finding::new(OBJECT_MISSING, &used.source, cause, "make it again before a pod restarts")
        }));
        let missed = workload.uses.iter().flat_map(|used| {
            let writes = writes.get(&used.source).into_iter().flatten();
            writes.filter_map(|write| judge(&workload.target, &starts, used, write))
        });
        let Some(finding) = missed.min_by_key(|it| it.code != CONFIG_STALE) else { continue };
        found.certain.extend((finding.code == CONFIG_STALE).then(|| workload.target.clone()));
        found.findings.push(finding);
    }
    found
}

fn is_misplaced(target: &ObjectRef) -> bool {
    let real = location();
    target.resource == real.resource && target.name == real.name && *target != real
}

fn writes_to(object: &Object) -> Vec<DataWrite> {
    let members = |set: &Value| -> Vec<String> {
        let names = set.as_object().into_iter().flat_map(serde_json::Map::keys);
        names.filter_map(|name| Some(name.strip_prefix("f:")?.to_owned())).collect()
    };
    let write = |entry: &Value| {
        let at = text(&entry["time"]).parse().ok()?;
        let owned = &entry["fieldsV1"];
        let keys =
            ["f:data", "f:binaryData", "f:stringData"].map(|it| members(&owned[it])).concat();
        let metadata = &owned["f:metadata"];
        let annotations = members(&metadata["f:annotations"]);
        let owns_more = members(metadata).iter().any(|field| field != "annotations")
            || annotations.iter().any(|key| key != LAST_APPLIED)
            || owned.get("f:immutable").is_some();
        let uncertainty = if Some(at) <= object.created_at() {
            Some("it was made anew, perhaps with the same data")
        } else {
            (owns_more || entry["operation"] == "Apply")
                .then_some("that write need not have changed its data")
        };
        (!keys.is_empty()).then(|| DataWrite {
            at,
            manager: text(&entry["manager"]).to_owned(),
            keys,
            uncertainty,
            counts_removals: !annotations.is_empty(),
        })
    };
    items(&object["metadata"]["managedFields"]).iter().filter_map(write).collect()
}

fn judge(
    workload: &ObjectRef,
    starts: &[Timestamp],
    used: &Use,
    write: &DataWrite,
) -> Option<Finding> {
    let older = starts.iter().filter(|started| **started < write.at).count();
    let reads = |reading| used.readings.contains(&reading);
    let variables =
        write.keys.iter().filter(|key| reads(Reading::Variable((*key).clone()))).count();
    let uncertainty = match variables {
        _ if older == 0 => return None,
        _ if reads(Reading::Environment) => write.uncertainty,
        _ if variables == write.keys.len() && write.counts_removals => {
            write.uncertainty.or(Some("that write may only have removed another key"))
        }
        _ if variables == write.keys.len() => write.uncertainty,
        0 if reads(Reading::Files) => {
            write.uncertainty.or(Some("they have it as files, and may have read those again"))
        }
        0 => return None,
        _ => write.uncertainty.or(Some("they read only some of its keys")),
    };
    let cause = format!(
        "{older} of {} started before {} wrote to {}, {} ago",
        count(starts.len(), "pod"),
        write.manager,
        used.source,
        age(write.at),
    );
    Some(match uncertainty {
        None => {
            let remedy = "they get the new settings at their next restart, whenever that is; a `configRollout` step does it now";
            Finding::new(CONFIG_STALE, workload, cause, remedy)
        }
        Some(uncertainty) => {
            let remedy = "check which settings they run; a `configRollout` step restarts them";
            Finding::new(
                CONFIG_MAYBE_STALE,
                workload,
                format!("{cause}; this is a guess, as {uncertainty}"),
                remedy,
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_is_certain_only_where_a_write_of_data_alone_met_the_environment() {
        let code_for = |owned: Value, time: &str, reading: Reading| {
            let entry =
                json!({"manager": "m", "operation": "Update", "time": time, "fieldsV1": owned});
            let metadata =
                json!({"creationTimestamp": "2026-01-01T00:00:00Z", "managedFields": [entry]});
            let source = Resource::config_maps().named(Some("n"), "app");
            let used = Use { source, required: true, keys: [].into(), readings: [reading].into() };
            let starts = ["2026-01-02T00:00:00Z".parse().unwrap()];
            let writes = writes_to(&json!({"metadata": metadata}).into());
            judge(&used.source, &starts, &used, writes.first()?).map(|finding| finding.code)
        };
        let (later, variable) = ("2026-01-03T00:00:00Z", |key: &str| Reading::Variable(key.into()));
        let (one, two) =
            (json!({"f:data": {"f:a": {}}}), json!({"f:data": {"f:a": {}, "f:b": {}}}));
        let labels = json!({"f:labels": {"f:x": {}}});
        let labelled = json!({"f:data": {"f:a": {}}, "f:metadata": labels});
        let (certain, guess) = (Some(CONFIG_STALE), Some(CONFIG_MAYBE_STALE));
        assert_eq!(code_for(one.clone(), later, Reading::Environment), certain);
        assert_eq!(code_for(one.clone(), later, variable("a")), certain);
        assert_eq!(code_for(one.clone(), later, Reading::Files), guess);
        let last_applied = json!({"f:annotations": {format!("f:{LAST_APPLIED}"): {}}});
        let applied = json!({"f:data": {"f:a": {}}, "f:metadata": last_applied});
        assert_eq!(code_for(applied.clone(), later, Reading::Environment), certain);
        assert_eq!(code_for(applied, later, variable("a")), guess);
        assert_eq!(code_for(two, later, variable("a")), guess);
        assert_eq!(code_for(labelled, later, Reading::Environment), guess);
        assert_eq!(code_for(one.clone(), later, variable("b")), None);
        assert_eq!(code_for(one, "2026-01-02T00:00:00Z", Reading::Environment), None);
        assert_eq!(code_for(json!({"f:metadata": labels}), later, Reading::Environment), None);
    }
}
