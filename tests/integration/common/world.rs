//! One test's corner of a shared cluster: a namespace, a user, a folder and a proxy.
//!
//! In any text given to a world, `NS` stands for its name, which is also its namespace.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::outcome::{Outcome, each};
use super::proxy::{Proxy, signal};
use crate::lab::aws::{Account, CLUSTER};
use crate::lab::{Client, Cluster, THRIFT, eventually, tool};

const PATIENCE: Duration = Duration::from_secs(300);

static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(start_cluster);

fn start_cluster() -> Arc<Cluster> {
    let cluster = Arc::new(Cluster::start());
    let world = World::on(&cluster);
    world.kubectl(&["apply", "-f", repository_file("plans/beacon/chart/crds").to_str().unwrap()]);
    world.await_kind("/apis/example.test/v1", "beacons");
    cluster
}

/// A second cluster, for one test at a time: to be another cluster, or to be broken for a while.
pub fn private_cluster() -> MutexGuard<'static, Arc<Cluster>> {
    static PRIVATE: LazyLock<Mutex<Arc<Cluster>>> = LazyLock::new(|| start_cluster().into());
    PRIVATE.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub fn repository_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Helm {
    V3,
    V4,
}

type Invariant = Box<dyn Fn(&World) + Send>;

#[derive(Clone)]
pub struct World {
    pub name: String,
    pub cluster: Arc<Cluster>,
    pub proxy: Arc<Proxy>,
    pub helm: Helm,
    folder: Arc<TempDir>,
    kept: Arc<Mutex<Vec<Box<dyn Send>>>>,
    invariants: Arc<Mutex<Vec<Invariant>>>,
}

impl World {
    pub fn new() -> Self {
        Self::on(&SHARED)
    }

    pub fn with_helm(helm: Helm) -> Self {
        Self { helm, ..Self::new() }
    }

    pub fn on(cluster: &Arc<Cluster>) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("w{:04}", COUNT.fetch_add(1, Ordering::SeqCst));
        let proxy =
            Arc::new(Proxy::start(Client::connect(&cluster.kubeconfig, Some(&name)).unwrap()));
        let world = Self {
            name,
            cluster: cluster.clone(),
            proxy,
            helm: Helm::V4,
            folder: Arc::new(folder()),
            kept: Arc::default(),
            invariants: Arc::default(),
        };
        world.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "NS"}}));
        super::rights::promote(&world);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "NS",
            "contexts": [{"name": "NS", "context": {"cluster": "lab", "user": "me", "namespace": "default"}}],
            "clusters": [{"name": "lab", "cluster": {"server": world.proxy.url}}],
            "users": [{"name": "me", "user": {}}],
        });
        world.write("kubeconfig", &config.to_string());
        world
    }

    /// Keeps something, such as a stand-in, for as long as the world lasts.
    pub fn keep(&self, thing: impl Send + 'static) {
        self.kept.lock().unwrap().push(Box::new(thing));
    }

    /// Adds an assertion that the harness makes after every run and every rollback.
    pub fn always(&self, invariant: impl Fn(&Self) + Send + 'static) {
        self.invariants.lock().unwrap().push(Box::new(invariant));
    }

    pub fn assert_invariants(&self) {
        self.invariants.lock().unwrap().iter().for_each(|invariant| invariant(self));
    }

    pub fn expand(&self, text: &str) -> String {
        text.replace("NS", &self.name).replace(&format!("D{}", self.name), "DNS")
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn write(&self, file: &str, text: &str) -> &Self {
        std::fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        std::fs::write(self.path(file), self.expand(text)).unwrap();
        self
    }

    /// Writes `plan.yaml` with these steps.
    pub fn plan(&self, steps: &str) -> &Self {
        self.write("plan.yaml", &format!("version: 1\nname: test\nsteps:\n{steps}\n"))
    }

    /// Writes `plan.yaml` with these steps, for the EKS cluster of this world's account.
    pub fn eks_plan(&self, steps: &str) -> &Self {
        self.plan(&format!("{steps}\ncluster: {{eks: {CLUSTER}}}"))
    }

    pub fn aws(&self) -> &Arc<Account> {
        &self.proxy.account
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
            .envs(THRIFT)
            // Reading all the machine's authorities would take longer than most commands do.
            .env("SSL_CERT_FILE", self.cluster.folder.join("certs/apiserver.crt"))
            .env("HOME", self.folder.path())
            .env("TMPDIR", self.folder.path())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        command.env(
            "PATH",
            format!("{}:/usr/bin:/bin", self.helm_program().parent().unwrap().display()),
        );
        command
    }

    pub fn helm_program(&self) -> PathBuf {
        tool(if self.helm == Helm::V3 { "helm3" } else { "cluster" }, "helm")
    }

    /// `migrate` with these arguments, through the proxy and with a Lease of its own.
    pub fn migrate_command(&self, args: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_migrate"));
        command.args(self.expand(args).split_whitespace());
        command
            .env("KUBECONFIG", self.path("kubeconfig"))
            .envs(Account::environment(&self.proxy.url))
            .env("MIGRATE_LOCK_NAMESPACE", &self.name)
            .env("MIGRATE_REQUEST_TIMEOUT", "5s");
        command
    }

    pub fn start(&self, args: &str) -> Child {
        let child = self.migrate_command(args).spawn().unwrap();
        self.proxy.aim_at(child.id());
        child
    }

    pub fn finish(&self, child: Child) -> Outcome {
        // A drain waits for hours, so one that is stuck has to be ended to show what it waits for.
        let (running, ended) = mpsc::channel::<()>();
        let process = child.id();
        std::thread::spawn(move || {
            if ended.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                signal(process, "TERM");
            }
        });
        let output = child.wait_with_output().unwrap();
        drop(running);
        self.proxy.aim_at(0);
        // So that expectations can say `NS` too.
        let Outcome { code, stdout, stderr } = output.into();
        Outcome {
            code,
            stdout: stdout.replace(&self.name, "NS"),
            stderr: stderr.replace(&self.name, "NS"),
        }
    }

    pub fn migrate(&self, args: &str) -> Outcome {
        self.finish(self.start(args))
    }

    pub fn preview(&self) -> Outcome {
        self.migrate("plan plan.yaml")
    }

    pub fn apply(&self) -> Outcome {
        self.migrate("apply plan.yaml --yes")
    }

    pub fn rollback(&self) -> Outcome {
        self.migrate("rollback plan.yaml --yes")
    }

    fn as_admin(&self, program: &Path, args: &[&str]) -> Outcome {
        let args = args.iter().map(|arg| self.expand(arg));
        Outcome::of(
            self.command(program)
                .env("KUBECONFIG", &self.cluster.kubeconfig)
                .args(["-n", &self.name])
                .args(args),
        )
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Outcome {
        self.as_admin(&tool("cluster", "kubectl"), args).exits(0)
    }

    pub fn helm(&self, args: &str) -> Outcome {
        self.as_admin(&self.helm_program(), &args.split_whitespace().collect::<Vec<_>>())
    }

    /// A line that `migrate` has printed, as a person would paste it.
    pub fn shell(&self, line: &str) -> Outcome {
        let mut shell = self.command("sh");
        Outcome::of(
            shell.env("KUBECONFIG", self.path("kubeconfig")).args(["-c", &self.expand(line)]),
        )
    }

    /// Installs objects as a person would, and lets their controllers finish.
    #[track_caller]
    pub fn by_hand(&self, manifest: &str) -> &Self {
        self.write("by-hand.yaml", manifest).kubectl(&["apply", "-f", "by-hand.yaml"]);
        self.settle()
    }

    /// Waits until a kind is both served and listed by discovery, which learns of it separately.
    pub fn await_kind(&self, group: &str, plural: &str) {
        eventually(|| {
            let statuses = [group, &format!("{group}/{plural}")]
                .map(|url| self.cluster.admin.send("GET", &self.expand(url), &Value::Null).0);
            (statuses == [200; 2]).then_some(()).ok_or(format!("{plural}: {statuses:?}"))
        });
    }

    /// Waits until every Deployment is rolled out and no pod is on its way out.
    pub fn settle(&self) -> &Self {
        eventually(|| {
            let (deployments, pods) = (self.get("deployments"), self.get("pods"));
            let is_moving = |deployment: &&Value| {
                let number = |field: &str| deployment["status"][field].as_i64().unwrap_or(0);
                deployment["metadata"]["generation"] != number("observedGeneration")
                    || ["replicas", "updatedReplicas", "availableReplicas"]
                        .iter()
                        .any(|field| deployment["spec"]["replicas"] != number(field))
            };
            let leaving =
                each(&pods["items"]).find(|pod| pod["metadata"]["deletionTimestamp"].is_string());
            each(&deployments["items"])
                .find(is_moving)
                .or(leaving)
                .map_or(Ok(()), |object| Err(object.to_string()))
        });
        self
    }

    /// The URL of `plural` or `plural/name` in this namespace. A URL stands for itself.
    pub fn url(&self, what: &str) -> String {
        let group = match what.split(['/', '?']).next().unwrap() {
            "" => return self.expand(what),
            "deployments" | "statefulsets" | "daemonsets" | "replicasets" => "apis/apps/v1",
            "beacons" => "apis/example.test/v1",
            "leases" => "apis/coordination.k8s.io/v1",
            "roles" | "rolebindings" => "apis/rbac.authorization.k8s.io/v1",
            "jobs" => "apis/batch/v1",
            _ => "api/v1",
        };
        self.expand(&format!("/{group}/namespaces/NS/{what}"))
    }

    pub fn find(&self, what: &str) -> Option<Value> {
        self.cluster.admin.get(&self.url(what))
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.find(what).unwrap_or_else(|| panic!("{what} does not exist"))
    }

    pub fn uid(&self, what: &str) -> Value {
        self.get(what)["metadata"]["uid"].clone()
    }

    /// A write by the field manager `someone`.
    #[track_caller]
    pub fn send(&self, method: &str, what: &str, body: &Value) -> Value {
        self.cluster.admin.must(
            method,
            &self.url(what),
            &serde_json::from_str(&self.expand(&body.to_string())).unwrap(),
        )
    }

    #[track_caller]
    pub fn edit(&self, what: &str, patch: &Value) -> &Self {
        self.send("PATCH", what, patch);
        self
    }

    /// Every write of this world's `migrate` and Helm that reached AWS or the API server, by their logs.
    pub fn audited_writes(&self) -> Vec<String> {
        let log =
            std::fs::read_to_string(self.cluster.folder.join("audit.log")).unwrap_or_default();
        let events = log
            .lines()
            .filter(|line| line.contains(&self.name))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let writes = events
            .filter(|event| event["user"]["username"] == self.name)
            .map(|event| format!("{} {}", event["verb"], event["requestURI"]));
        let in_aws = self.aws().writes.lock().unwrap().clone();
        in_aws.into_iter().chain(writes.filter(|write| !write.contains("dryRun=All"))).collect()
    }

    /// Runs `work`, and asserts that it wrote nothing but the Lease and, under that, its journal's key.
    #[track_caller]
    pub fn without_changes<T>(&self, work: impl FnOnce() -> T) -> T {
        let (mut known, result) = (self.audited_writes(), work());
        let mut new = self.audited_writes();
        new.retain(|write| {
            known.iter().position(|it| it == write).map(|at| known.remove(at)).is_none()
        });
        let is_locked = new.iter().any(|write| write.contains("/leases"));
        new.retain(|write| {
            !(write.contains("/leases") || is_locked && write.contains("/eks-migrate-key?"))
        });
        assert_eq!(new, [""; 0]);
        result
    }
}

/// A ConfigMap on one line, for a manifest or a plan.
pub fn config_map(name: &str, data: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: NS}}, data: {data}}}"
    )
}

/// Two pods that take their environment from the ConfigMap of the same name.
pub fn deployment(name: &str, image: &str) -> String {
    workload("Deployment", name, image)
}

pub fn workload(kind: &str, name: &str, image: &str) -> String {
    let container = json!({"name": name, "image": image, "env": [{"name": "MODE", "value": "live"}], "envFrom": [{"configMapRef": {"name": name}}]});
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec =
        json!({"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": "NS"}, "spec": spec}).to_string()
}

/// `NS` is replaced in all that a world is given, so a random name must not contain it.
fn folder() -> TempDir {
    loop {
        let folder = TempDir::new().unwrap();
        if !folder.path().to_string_lossy().contains("NS") {
            return folder;
        }
    }
}

/// A step that makes a ConfigMap of its own name.
pub fn making(id: &str, value: &str, more: &str) -> String {
    format!(
        "- {{id: {id}, manifest: {{objects: [{}]}}, {more}}}\n",
        config_map(id, &format!("{{key: '{value}'}}"))
    )
}
