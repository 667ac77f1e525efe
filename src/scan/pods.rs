//! Reads pods. It keeps one sample of each group of similar pods, and a few bytes for each pod.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::reader::Reader;
use super::workloads::WorkloadSummary;
use crate::features::nodes::drain::{has_finished, node_of};
use crate::model::object::selection::workload_name_of;
use crate::model::object::{Object, ObjectRef, Resource, items, text};
use crate::support::text::some_of;

/// A workload's pods that have the same labels, and so the same revision and the same budgets.
pub struct PodGroup {
    /// One pod, cut down to its images and to what decides its placement and its budgets.
    pub sample: Object,
    pub pods: Vec<PodSummary>,
}

pub struct PodSummary {
    pub node: String,
    /// When its oldest running container started.
    pub started: Option<Timestamp>,
}

/// The pod groups by workload name, such as `deployment/web/shop`, and then by their labels.
#[derive(Default)]
pub struct PodGroups {
    by_workload: BTreeMap<String, BTreeMap<String, PodGroup>>,
    /// Whether the pods could not be listed. If so, having none here proves nothing.
    pub are_unknown: bool,
}

impl PodGroups {
    pub fn of(&self, workload: &ObjectRef) -> impl Iterator<Item = &PodGroup> + use<'_> {
        self.named(&workload.to_string())
    }

    pub fn named(&self, workload: &str) -> impl Iterator<Item = &PodGroup> + use<'_> {
        self.by_workload.get(workload).into_iter().flat_map(BTreeMap::values)
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &PodGroup)> {
        self.by_workload
            .iter()
            .flat_map(|(name, pod_groups)| pod_groups.values().map(|it| (name.as_str(), it)))
    }

    fn add(&mut self, pod: Object) {
        if has_finished(&pod) || pod.is_terminating() {
            return;
        }
        let pod_groups = self.by_workload.entry(workload_of(&pod)).or_default();
        let pod_group = (pod_groups.entry(pod["metadata"]["labels"].to_string()))
            .or_insert_with(|| PodGroup { sample: sample(&pod), pods: Vec::new() });
        let starts = items(&pod["status"]["containerStatuses"]).iter();
        let starts =
            starts.filter_map(|it| text(&it["state"]["running"]["startedAt"]).parse().ok());
        pod_group.pods.push(PodSummary { node: node_of(&pod).to_owned(), started: starts.min() });
    }
}

pub async fn read(reader: &Reader<'_>) -> PodGroups {
    let purpose = "running versions, stale pods, budgets and what pins pods";
    let pod_groups = reader.fold(purpose, reader.query(&Resource::pods()), PodGroups::add).await;
    pod_groups.unwrap_or(PodGroups { are_unknown: true, ..PodGroups::default() })
}

/// Notes the pods whose kind of workload is not scanned, such as bare pods or a Rollout's.
pub fn note_other_pods(reader: &Reader<'_>, workloads: &[WorkloadSummary], pod_groups: &PodGroups) {
    let known: HashSet<_> = workloads.iter().map(|it| it.target.to_string()).collect();
    let is_other = |name: &&String| {
        !known.contains(*name) && !name.starts_with("job/") && !name.starts_with("node/")
    };
    let others = some_of(pod_groups.by_workload.keys().filter(is_other), 3);
    if !others.is_empty() {
        let purpose = format!("the owners and settings of {others}");
        reader.note(&purpose, "only the usual kinds of workload are read".to_owned(), false);
    }
}

fn workload_of(pod: &Object) -> String {
    let Some((kind, name)) = workload_name_of(pod) else {
        return Resource::pods().reference(pod).to_string();
    };
    format!("{}/{}/{name}", kind.to_lowercase(), pod.namespace().unwrap_or_default())
}

fn sample(pod: &Object) -> Object {
    let metadata = &pod["metadata"];
    let spec = &pod["spec"];
    let mirror = "kubernetes.io/config.mirror";
    let images: Value =
        items(&spec["containers"]).iter().map(|it| json!({"image": it["image"]})).collect();
    json!({
        "metadata": {
            "namespace": metadata["namespace"],
            "labels": metadata["labels"],
            "annotations": {mirror: metadata["annotations"][mirror]},
            "ownerReferences": metadata["ownerReferences"],
        },
        "spec": {"containers": images, "nodeSelector": spec["nodeSelector"], "affinity": spec["affinity"]},
    })
    .into()
}
