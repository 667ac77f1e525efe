//! Worlds with nodes of their own, and a watch on the service that runs there.

use std::sync::{Arc, LazyLock, Mutex, Once, Weak};

use serde_json::{Value, json};

use super::World;
use super::history::History;
use super::outcome::each;
use super::proxy::{Fate, Seen};
use crate::lab::{Cluster, eventually, kubelet};

impl World {
    /// On a cluster apart from the other tests', some of which run a pod on every node. Its pods
    /// keep to the nodes labelled `world: NS`.
    pub fn without_nodes() -> Self {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(|| Cluster::awaiting_nodes().into());
        Self::on(&SHARED).cleared_after_its_test()
    }

    /// Every drain reads all nodes and pods, so those of finished tests would slow down the others.
    fn cleared_after_its_test(self) -> Self {
        thread_local!(static RUNNING: Arc<()> = Arc::new(()));
        static WORLDS: Mutex<Vec<(Weak<()>, World)>> = Mutex::new(Vec::new());
        let mut worlds = WORLDS.lock().unwrap();
        let ended: Vec<_> = worlds.extract_if(.., |(test, _)| test.strong_count() == 0).collect();
        worlds.push((RUNNING.with(Arc::downgrade), self.clone()));
        drop(worlds);
        ended.into_iter().for_each(|(_, world)| world.clear_away());
        self
    }

    /// Adds the node `NS-name`, with `extra` merged into it.
    pub fn add_node(&self, name: &str, extra: &Value) -> &Self {
        let metadata = json!({"name": format!("NS-{name}"), "labels": {"world": "NS"}});
        let mut node =
            json!({"metadata": metadata, "spec": {"providerID": format!("lab:///NS-{name}")}});
        json_patch::merge(&mut node, extra);
        kubelet::register(&self.cluster.admin, self.expand(&node.to_string()).parse().unwrap());
        self
    }

    /// Takes away what every later command on this cluster would have to read: nodes and a kind.
    pub fn clear_away(self) {
        let nodes = "/api/v1/nodes?labelSelector=world=NS";
        let kind = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.NS.test";
        let delete = |what| self.cluster.admin.send("DELETE", &self.url(what), &Value::Null);
        if each(&self.get(nodes)["items"]).next().is_some() {
            delete("deployments");
            delete(BUDGETS);
            delete(nodes);
        }
        delete(kind);
    }

    /// Runs a Deployment, with `extra` merged into its pods' spec.
    pub fn run_service(&self, name: &str, replicas: usize, extra: &Value) -> &Self {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(extra)});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
        self.send("POST", "deployments", &json!({"metadata": {"name": name}, "spec": spec}));
        self.settle()
    }

    /// Adds a budget over `app`, and waits until its controller has counted the pods.
    pub fn add_budget(&self, name: &str, app: &str, min_available: usize) -> &Self {
        let spec =
            json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
        self.send("POST", BUDGETS, &json!({"metadata": {"name": name}, "spec": spec}));
        eventually(|| {
            let budget = self.get(&format!("{BUDGETS}/{name}"));
            let counted = budget["status"]["currentHealthy"].as_u64() > Some(0);
            counted.then_some(()).ok_or(budget.to_string())
        });
        self
    }

    /// The node of each pod of `app`, in order, with the world's name as `NS`.
    pub fn nodes_of(&self, app: &str) -> Vec<String> {
        let pods = self.get(&format!("pods?labelSelector=app%3D{app}"));
        let nodes = each(&pods["items"]).filter_map(|pod| pod["spec"]["nodeName"].as_str());
        let mut nodes: Vec<_> = nodes.map(|node| node.replace(&self.name, "NS")).collect();
        nodes.sort();
        nodes
    }

    pub fn cordoned(&self) -> Vec<String> {
        let nodes = self.get("/api/v1/nodes?labelSelector=world=NS");
        let nodes = each(&nodes["items"]).filter(|node| node["spec"]["unschedulable"] == true);
        nodes
            .map(|node| node["metadata"]["name"].as_str().unwrap().replace(&self.name, "NS"))
            .collect()
    }

    /// Holds every eviction back, retries included, until `event` has happened.
    pub fn at_first_eviction(&self, event: impl Fn(&World) + Send + Sync + 'static) {
        let (world, happened) = (self.clone(), Once::new());
        self.proxy.rule(move |seen| {
            if is_eviction(seen) {
                happened.call_once(|| event(&world));
            }
            Fate::Pass
        });
    }

    /// Runs `work`, and returns the fewest ready pods that `app` had at any instant of it.
    pub fn fewest_ready(&self, app: &str, work: impl FnOnce()) -> usize {
        let history = History::from_now(self);
        work();
        let is_its = |pod: &&Value| pod["metadata"]["labels"]["app"] == app;
        let counts = history.replay(self.settle(), |now| now.ready_pods().filter(is_its).count());
        counts.into_iter().min().unwrap()
    }
}

pub fn is_eviction(seen: &Seen) -> bool {
    seen.writes("/eviction")
}

pub const BUDGETS: &str = "/apis/policy/v1/namespaces/NS/poddisruptionbudgets";

/// The spec of a pod that keeps to its world's nodes, with `extra` merged into it.
pub fn pod_spec(extra: &Value) -> Value {
    let mut spec =
        json!({"nodeSelector": {"world": "NS"}, "containers": [{"name": "app", "image": "app"}]});
    json_patch::merge(&mut spec, extra);
    spec
}
