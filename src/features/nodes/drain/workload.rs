//! The workload that owns a pod, and would replace it.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use super::job::Job;
use super::surge;
use crate::clients::k8s::{self, Query};
use crate::engine::View;
use crate::error::Result;
use crate::model::object::health::{find_condition, is_ready};
use crate::model::object::{Object, ObjectRef, Resource, Selector, text};

pub struct Workload {
    /// A name such as `deployment/web/shop`. Findings use it, because it outlasts the pod.
    pub name: String,
    /// The pod's own Job, even where the workload is a CronJob.
    pub job: Option<Job>,
    /// Whether it has one pod, and gets a second before that is evicted.
    pub will_surge: bool,
    /// Why it does not, if it has one pod and the drain may surge.
    pub why_no_surge: Option<String>,
    pub object: Object,
}

impl Workload {
    async fn of(view: &View, pod: &Object, may_surge: bool) -> Result<Option<Self>> {
        let place = Resource::pods().reference(pod);
        let Some(mut reference) = pod.controller_reference().cloned() else { return Ok(None) };
        let Some(mut object) = view.owner(&place, &reference).await? else { return Ok(None) };
        let is_job = reference["kind"] == "Job" && reference["apiVersion"] == "batch/v1";
        let job = is_job.then(|| Job::new(&object)).transpose()?;
        if let Some(above) = object.controller_reference().cloned()
            && (reference["kind"] == "ReplicaSet" || above["kind"] == "CronJob")
            && let Some(parent) = view.owner(&place, &above).await?
        {
            reference = above;
            object = parent;
        }
        let kind = text(&reference["kind"]).to_lowercase();
        let name = format!("{kind}/{}/{}", pod.namespace().unwrap_or_default(), object.name());
        let is_asked = may_surge && object["spec"]["replicas"] == 1;
        let why_no_surge = if is_asked { surge::why_not(view, &object, pod).await? } else { None };
        Ok(Some(Self {
            name,
            job,
            will_surge: is_asked && why_no_surge.is_none(),
            why_no_surge,
            object,
        }))
    }

    pub fn is_at(&self, target: &ObjectRef) -> bool {
        self.name == target.to_string()
    }

    pub fn replicas(&self) -> Option<usize> {
        serde_json::from_value(self.object["spec"]["replicas"].clone()).ok()
    }

    /// Whether its pods set `nodeName`, and so bypass the scheduler.
    pub fn is_pinned(&self) -> bool {
        self.object["spec"]["template"]["spec"]["nodeName"].is_string()
    }

    /// Lists its pods that are not terminating. The workload's status would lag behind an eviction.
    pub async fn pods(&self, view: &View) -> Result<Vec<Object>> {
        let selector = &self.object["spec"]["selector"];
        let query = Query::new(&Resource::pods(), self.object.namespace());
        let mut pods = view.list(&query.selecting(Selector::from_spec(selector))).await?;
        pods.retain(|pod| !pod.is_terminating() && has_made(&self.object, pod));
        Ok(pods)
    }

    /// Whether one of its pods has been ready for its `minReadySeconds`.
    pub fn is_available(&self, view: &View, pod: &Object) -> bool {
        let least = self.object["spec"]["minReadySeconds"].as_i64().unwrap_or_default();
        let since = find_condition(pod, "Ready").map(|ready| text(&ready["lastTransitionTime"]));
        let since = since.and_then(|since| since.parse::<Timestamp>().ok());
        let now = Timestamp::now().as_second() + view.clock_skew();
        is_ready(pod) && (least == 0 || since.is_some_and(|since| since.as_second() + least < now))
    }
}

/// Whether the pod is the workload's, directly or through a ReplicaSet.
pub fn has_made(workload: &Object, pod: &Object) -> bool {
    // A ReplicaSet's name is its owner's name and a hash.
    let is_its = |owner: &Value| {
        let hash = text(&owner["name"]).strip_prefix(workload.name());
        let hash = hash.and_then(|rest| rest.strip_prefix('-'));
        owner["uid"] == workload.uid()
            || (owner["kind"] == "ReplicaSet" && hash.is_some_and(|hash| !hash.contains('-')))
    };
    pod.namespace() == workload.namespace() && pod.controller_reference().is_some_and(is_its)
}

/// The workloads of some pods, by the UID of each pod's controller.
pub struct Workloads(HashMap<String, Workload>);

impl Workloads {
    pub async fn for_pods<'a>(
        view: &View,
        pods: impl IntoIterator<Item = &'a Object>,
        may_surge: bool,
    ) -> Result<Self> {
        let samples: HashMap<_, _> =
            pods.into_iter().filter_map(|pod| Some((controller_uid(pod)?, pod))).collect();
        let view = &view.looking_once();
        let mut controllers = view.read_controllers(samples.values().copied()).await;
        controllers.retain(|it| ["ReplicaSet", "Job"].contains(&text(&it["kind"])));
        view.read_controllers(&controllers).await;
        let found = k8s::each(samples.values(), |pod| Workload::of(view, pod, may_surge)).await;
        let mut workloads = HashMap::new();
        for (uid, workload) in samples.keys().zip(found) {
            workloads.extend(workload?.map(|workload| ((*uid).to_owned(), workload)));
        }
        Ok(Self(workloads))
    }

    pub fn of(&self, pod: &Object) -> Option<&Workload> {
        self.0.get(controller_uid(pod)?)
    }

    /// Returns the name of the pod's workload, or of the pod itself if it has none.
    pub fn name_of(&self, pod: &Object) -> String {
        let own = || Resource::pods().reference(pod).to_string();
        self.of(pod).map_or_else(own, |workload| workload.name.clone())
    }
}

fn controller_uid(pod: &Object) -> Option<&str> {
    pod.controller_reference()?["uid"].as_str()
}
