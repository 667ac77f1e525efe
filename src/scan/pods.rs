//! Pods, kept as one sample for each kind that a workload has, and a few bytes for each of the others.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::reader::Reader;
use super::workloads::Workload;
use crate::drain::{has_finished, node_of};
use crate::object::selection::runner_of;
use crate::object::{Object, ObjectRef, Resource, items, text};
use crate::text::some_of;

/// A workload's pods that have the same labels, and so the same revision and the same budgets.
pub struct Brood {
    /// What decides where they can run and which budgets they have, and their images.
    pub sample: Object,
    pub pods: Vec<Pod>,
}

pub struct Pod {
    pub node: String,
    /// When its oldest running container started.
    pub started: Option<Timestamp>,
}

/// By the name of their workload, such as `deployment/web/shop`, and then by their labels.
#[derive(Default)]
pub struct Broods {
    by_workload: BTreeMap<String, BTreeMap<String, Brood>>,
    /// Whether pods could not be listed, so that there being none means nothing.
    pub are_unknown: bool,
}

impl Broods {
    pub fn of(&self, workload: &ObjectRef) -> impl Iterator<Item = &Brood> + use<'_> {
        self.named(&workload.to_string())
    }

    pub fn named(&self, workload: &str) -> impl Iterator<Item = &Brood> + use<'_> {
        self.by_workload.get(workload).into_iter().flat_map(BTreeMap::values)
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Brood)> {
        self.by_workload
            .iter()
            .flat_map(|(name, broods)| broods.values().map(|it| (name.as_str(), it)))
    }

    fn add(&mut self, pod: Object) {
        if has_finished(&pod) || pod.is_terminating() {
            return;
        }
        let broods = self.by_workload.entry(workload_of(&pod)).or_default();
        let brood = (broods.entry(pod["metadata"]["labels"].to_string()))
            .or_insert_with(|| Brood { sample: sample(&pod), pods: Vec::new() });
        let starts = items(&pod["status"]["containerStatuses"]).iter();
        let starts =
            starts.filter_map(|it| text(&it["state"]["running"]["startedAt"]).parse().ok());
        brood.pods.push(Pod { node: node_of(&pod).to_owned(), started: starts.min() });
    }
}

pub async fn read(reader: &Reader<'_>) -> Broods {
    let purpose = "running versions, stale pods, budgets and what pins pods";
    let broods = reader.fold(purpose, reader.query(&Resource::pods()), Broods::add).await;
    broods.unwrap_or(Broods { are_unknown: true, ..Broods::default() })
}

/// Says which pods belong to no kind of workload that is read, such as bare ones or a Rollout's.
pub fn note_strangers(reader: &Reader<'_>, workloads: &[Workload], broods: &Broods) {
    let known: HashSet<_> = workloads.iter().map(|it| it.target.to_string()).collect();
    let is_stranger = |name: &&String| {
        !known.contains(*name) && !name.starts_with("job/") && !name.starts_with("node/")
    };
    let strangers = some_of(broods.by_workload.keys().filter(is_stranger), 3);
    if !strangers.is_empty() {
        let purpose = format!("the owners and settings of {strangers}");
        reader.note(&purpose, "only the usual kinds of workload are read".to_owned(), false);
    }
}

fn workload_of(pod: &Object) -> String {
    let Some((kind, name)) = runner_of(pod) else {
        return Resource::pods().reference(pod).to_string();
    };
    format!("{}/{}/{name}", kind.to_lowercase(), pod.namespace().unwrap_or_default())
}

fn sample(pod: &Object) -> Object {
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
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
