//! Reads a summary of each workload.

use std::rc::Rc;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::CronJob;
use serde_json::Value;

use super::known::{Known, KnownComponents};
use super::owner::Owner;
use super::reader::Reader;
use crate::model::object::config::{Use, pod_spec, used_by};
use crate::model::object::selection::template;
use crate::model::object::{Object, ObjectRef, Resource, entries, items};

/// The labels that name what a workload is part of, from the widest to the narrowest.
const APP_LABELS: [&str; 5] =
    ["app.kubernetes.io/part-of", INSTANCE, "app.kubernetes.io/name", "app", "k8s-app"];
const INSTANCE: &str = "app.kubernetes.io/instance";

pub struct WorkloadSummary {
    pub target: ObjectRef,
    pub owner: Owner,
    /// The name of the application, from the workload's labels.
    pub app: Option<String>,
    /// The labels that could pick it, best first: those that name applications, then its selector's.
    pub labels: Vec<(String, String)>,
    pub uses: Vec<Use>,
    pub replicas: Option<usize>,
    /// Whether its pods set `nodeName`, and so bypass the scheduler.
    pub names_its_node: bool,
    pub recognised: Option<Recognised>,
}

pub struct Recognised {
    pub known: Rc<Known>,
    /// The container that runs the component's main image, if this workload has it.
    pub main: Option<Value>,
    pub instance: Option<String>,
    pub chart_label: Option<String>,
}

pub async fn read(reader: &Reader<'_>, table: &KnownComponents) -> Vec<WorkloadSummary> {
    let mut all = Vec::new();
    for resource in [
        Resource::of::<DaemonSet>(),
        Resource::of::<Deployment>(),
        Resource::of::<StatefulSet>(),
        Resource::of::<CronJob>(),
    ] {
        let summarise = |object| Some(WorkloadSummary::new(&resource, &object, table));
        let listed =
            reader.keep(&format!("{}s", resource.kind), reader.query(&resource), summarise).await;
        all.extend(listed.unwrap_or_default());
    }
    all
}

impl WorkloadSummary {
    fn new(resource: &Resource, object: &Object, table: &KnownComponents) -> Self {
        let pod = pod_spec(object);
        let label = |key| object.label(key).filter(|text| !text.is_empty()).map(str::to_owned);
        let selected = object["spec"]["selector"]["matchLabels"][INSTANCE].as_str();
        let recognised =
            table.recognise(object.name(), items(&pod["containers"])).map(|(known, main)| {
                Recognised {
                    known,
                    main: main.cloned(),
                    instance: selected.map(str::to_owned).or_else(|| label(INSTANCE)),
                    chart_label: label("helm.sh/chart"),
                }
            });
        Self {
            target: resource.reference(object),
            owner: Owner::of(object),
            app: APP_LABELS.into_iter().find_map(label),
            labels: picking_labels(object),
            uses: used_by(object),
            replicas: serde_json::from_value(object["spec"]["replicas"].clone()).ok(),
            names_its_node: pod["nodeName"].is_string(),
            recognised,
        }
    }
}

fn picking_labels(workload: &Object) -> Vec<(String, String)> {
    let maker = workload["spec"].get("jobTemplate").unwrap_or(workload);
    let [own, pods] = [workload, template(maker)].map(|it| &it["metadata"]["labels"]);
    let named =
        APP_LABELS.into_iter().filter_map(|key| Some((key, own.get(key).or(pods.get(key))?)));
    let selected =
        entries(&workload["spec"]["selector"]["matchLabels"]).map(|(key, it)| (key.as_str(), it));
    named
        .chain(selected)
        .filter_map(|(key, it)| Some((key.to_owned(), it.as_str()?.to_owned())))
        .collect()
}
