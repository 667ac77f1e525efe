//! The API server's own record of every change to pods and Services, so no dip is too short to be seen.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::World;
use super::outcome::each;
use crate::lab::{RUNTIME, eventually};

const KINDS: [&str; 3] = ["pods", "replicasets", "services"];

/// The pods, ReplicaSets and Services at one instant, by UID.
#[derive(Default)]
pub struct Instant(BTreeMap<String, Value>);

pub struct History {
    start: Vec<Value>,
    events: Arc<Mutex<Vec<Value>>>,
    watchers: Vec<JoinHandle<()>>,
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

impl History {
    pub fn from_now(world: &World) -> Self {
        let mut history = Self { start: Vec::new(), events: Arc::default(), watchers: Vec::new() };
        for kind in KINDS {
            let list = world.get(kind);
            history.start.extend(each(&list["items"]).cloned());
            let url = format!("{}?watch=1&resourceVersion={}", world.url(kind), version(&list));
            let request = http::Request::get(url).body(Vec::new()).unwrap();
            let (client, events) = (world.cluster.admin.0.clone(), history.events.clone());
            history.watchers.push(RUNTIME.spawn(async move {
                let stream = client.request_stream(request).await.unwrap();
                let mut lines = std::pin::pin!(stream.lines());
                while let Some(Ok(line)) = lines.next().await {
                    events.lock().unwrap().push(line.parse().unwrap());
                }
            }));
        }
        history
    }

    /// What `measure` gives at each instant so far.
    pub fn replay<T>(&self, world: &World, measure: impl Fn(&Instant) -> T) -> Vec<T> {
        let versions = |objects: &mut dyn Iterator<Item = &Value>| {
            let mut versions = Vec::from_iter(objects.map(version));
            versions.sort_unstable();
            versions
        };
        eventually(|| {
            let mut events = self.events.lock().unwrap().clone();
            events.sort_by_key(|event| version(&event["object"]));
            let mut now = Instant::default();
            self.start.iter().for_each(|object| now.note(&json!({"object": object})));
            let mut measures = vec![measure(&now)];
            for event in &events {
                now.note(event);
                measures.push(measure(&now));
            }
            let lists = KINDS.map(|kind| world.get(kind));
            let live = versions(&mut lists.iter().flat_map(|list| each(&list["items"])));
            let is_whole = live == versions(&mut now.0.values());
            is_whole.then_some(measures).ok_or("the watch is behind".to_owned())
        })
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.watchers.iter().for_each(JoinHandle::abort);
    }
}

impl Instant {
    fn note(&mut self, event: &Value) {
        let uid = event["object"]["metadata"]["uid"].to_string();
        if event["type"] == "DELETED" {
            self.0.remove(&uid);
        } else {
            self.0.insert(uid, event["object"].clone());
        }
    }

    /// Those that are still to start, or to stop, too.
    pub fn pods(&self) -> impl Iterator<Item = &Value> {
        self.0.values().filter(|object| object["spec"]["containers"].is_array())
    }

    /// How many pods there are meant to be. ReplicaSets count by their size, since in any rollout
    /// one may start a pod a moment before another stops one.
    pub fn wanted_pods(&self) -> usize {
        let sizes = self.0.values().filter_map(|object| object["spec"]["replicas"].as_u64());
        let is_alone = |pod: &&Value| {
            pod["metadata"]["deletionTimestamp"].is_null()
                && pod["metadata"]["ownerReferences"][0]["kind"] != "ReplicaSet"
        };
        usize::try_from(sizes.sum::<u64>()).unwrap() + self.pods().filter(is_alone).count()
    }

    pub fn ready_pods(&self) -> impl Iterator<Item = &Value> {
        let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
        self.pods().filter(move |pod| {
            pod["metadata"]["deletionTimestamp"].is_null()
                && each(&pod["status"]["conditions"]).any(is_ready)
        })
    }

    /// How many pods the first port of a Service leads to.
    pub fn endpoints(&self, name: &str) -> usize {
        let is_it = |it: &&Value| it["metadata"]["name"] == name && it["spec"]["ports"].is_array();
        let Some(Value::Object(spec)) = self.0.values().find(is_it).map(|it| &it["spec"]) else {
            return 0;
        };
        let port = &spec["ports"][0]["targetPort"];
        let serves = |pod: &&Value| {
            let mut selector = spec["selector"].as_object().unwrap().iter();
            let mut ports = each(&pod["spec"]["containers"]).flat_map(|it| each(&it["ports"]));
            selector.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
                && (port.is_number() || ports.any(|it| it["name"] == *port))
        };
        self.ready_pods().filter(serves).count()
    }
}
