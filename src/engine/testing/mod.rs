//! Runs the engine in unit tests, on a cluster that is a map of objects.

mod cluster;

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::change::settle::WriteOutcome;
use super::journal::{Ending, Entry, History, Record, Run, RunHeader, StateDir, StepNode};
use super::plan::{Overrides, Plan, PlanFile};
use super::rollback::order::{items, waves};
use super::{
    ApplyOptions, Connection, Effect, Environment, Outcome, Registry, Report, Rollback,
    RollbackOptions, Runner, Session, UndoItem, Undoer, View,
};
use crate::clients::Clients;
use crate::clients::aws::{Aws, AwsOptions};
use crate::clients::k8s::{Cluster, ConnectOptions, Endpoint};
use crate::error::Result;
use crate::model::object::{Object, ObjectRef, Resource};
use crate::support::input::Inputs;
use crate::support::secrets::vault::Vault;

pub use cluster::FakeCluster;

/// The engine with some features, a cluster and a state directory.
pub struct Harness {
    pub cluster: FakeCluster,
    registry: Registry,
    folder: tempfile::TempDir,
}

impl Harness {
    /// The cluster has the namespaces `app` and `kube-system`, and these [objects](FakeCluster::put).
    pub fn new(registry: Registry, objects: &str) -> Self {
        let cluster = FakeCluster::default();
        let namespaces = "[{kind: Namespace, metadata: {name: app}}, {kind: Namespace, metadata: {name: kube-system}}]";
        cluster.put(namespaces).put(objects);
        Self { cluster, registry, folder: tempfile::tempdir().unwrap() }
    }

    pub fn view(&self) -> View {
        View::over(Rc::new(self.cluster.clone()), None, self.registry)
    }

    pub fn compile(&self, steps: &str) -> Result<Plan> {
        let path = self.folder.path().join("plan.yaml");
        std::fs::write(&path, format!("version: 1\nname: test\nsteps:\n{steps}")).unwrap();
        PlanFile::read(&path, &Inputs::default(), self.registry)?.compile(&Overrides::default())
    }

    /// Returns what is wrong with a plan that does not compile.
    pub fn mistake(&self, steps: &str) -> Said {
        let error = self.compile(steps).err().expect("the plan compiles");
        Said(format!("{error}; {}", error.hint.as_deref().unwrap_or_default()))
    }

    pub async fn preview(&self, steps: &str) -> Report {
        let plan = self.compile(steps).unwrap();
        let session = self.session(false).await;
        let runner = Runner::new(&session, &plan, &[]).unwrap();
        runner.report(&runner.preview().await.unwrap())
    }

    /// Returns a line for each finding of a preview: `blocker[CODE] SUBJECT: CAUSE; REMEDY`.
    pub async fn findings(&self, steps: &str) -> Said {
        let report = self.preview(steps).await;
        let findings =
            report.findings.iter().chain(report.steps.iter().flat_map(|step| &step.findings));
        let lines = findings.map(|it| {
            let severity = format!("{:?}", it.severity).to_lowercase();
            format!("{severity}[{}] {}: {}; {}\n", it.code, it.subject, it.cause, it.remedy)
        });
        Said(lines.collect())
    }

    pub async fn apply(&self, steps: &str, allow_irreversible: &[&str]) -> Result<Option<Outcome>> {
        let plan = self.compile(steps)?;
        let session = self.session(true).await;
        let lock = session.env.state.lock("test").await?;
        let runner = Runner::new(&session, &plan, &[])?;
        let allow_irreversible = allow_irreversible.iter().map(ToString::to_string).collect();
        runner
            .apply(
                runner.preview().await?.into_clear()?,
                &lock,
                &ApplyOptions { allow_irreversible },
            )
            .await
    }

    pub async fn roll_back(&self) -> Result<Option<Outcome>> {
        let session = self.session(true).await;
        let lock = session.env.state.lock("test").await?;
        let rollback = Rollback::new(&session, &RollbackOptions::default())?;
        rollback.preview().await?.to_clear()?.run(&lock).await
    }

    /// A session that writes reads through its clients, which reach the features' AWS kinds too.
    async fn session(&self, writes: bool) -> Session {
        let request_timeout = Duration::from_secs(1);
        let env = Environment {
            registry: self.registry,
            connect: ConnectOptions {
                kubeconfig: None,
                context: None,
                request_timeout,
                qps: None,
                needs_identity: true,
                credential_env: Vec::new(),
            },
            in_cluster: false,
            ignores_kubeconfig: false,
            eks: None,
            aws: AwsOptions {
                region: Some("nowhere".into()),
                profile: None,
                request_timeout,
                kinds: self.registry.aws_kinds(),
            },
            is_undoing: false,
            runs_commands: false,
            is_read_only: false,
            plan_folder: Default::default(),
            state: StateDir::new(
                &self.folder.path().join("state"),
                &Vault::default(),
                self.registry,
            ),
            helm: "no-helm".into(),
            lock_namespace: "kube-system".into(),
            parallelism: 4,
            stop: CancellationToken::new(),
            events: Box::new(drop),
        };
        let mut clients = Clients { api: self.cluster.api(), aws: None };
        if writes {
            clients.aws = Some(Rc::new(Aws::connect("test", &env.aws).await.unwrap()));
        }
        let endpoint = Endpoint {
            kubeconfig: Default::default(),
            context: String::new(),
            server: String::new(),
            tls_server_name: None,
            authorities: Vec::new(),
            qps: None,
            credential_env: Vec::new(),
        };
        let connection = Connection {
            clients,
            cluster: header(0).cluster,
            endpoint,
            account_problem: None,
            files: Vec::new(),
        };
        let mut session = Session::on(connection, env, "test").await.unwrap();
        session.live = self.view();
        session
    }
}

/// Text, with assertions that show it when they fail.
pub struct Said(pub String);

impl Said {
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.0.contains(words), "expected `{words}` in:\n{}", self.0);
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.0.contains(words), "did not expect `{words}` in:\n{}", self.0);
        self
    }
}

pub fn config_map(name: &str) -> ObjectRef {
    Resource::config_maps().named(Some("app"), name)
}

/// Makes an effect from the content of its two states. Null stands for an absent object.
pub fn effect(target: &ObjectRef, before: Value, after: Value) -> Effect {
    let state = |content: Value| {
        let mut object = json!({"metadata": {"name": target.name, "uid": target.to_string()}});
        json_patch::merge(&mut object, &content);
        (!content.is_null()).then(|| Object::from(object))
    };
    Effect::new(target, state(before), state(after), "migrate")
}

pub fn header(id: i64) -> RunHeader {
    let cluster =
        Cluster { uid: "cluster".into(), context: "test".into(), server: String::new(), eks: None };
    RunHeader {
        id,
        uid: format!("run-{id}"),
        plan: "test".into(),
        cluster,
        started: Timestamp::UNIX_EPOCH,
    }
}

pub fn intent(step: &str, batch: &str, effects: Vec<Effect>) -> Record {
    Record::Intent {
        step: step.into(),
        batch: batch.into(),
        title: String::new(),
        effects,
        verdict: None,
        undoing: false,
        secrets: Vec::new(),
        sensitive: Vec::new(),
        known: Vec::new(),
    }
}

pub fn settled(intent: i64, outcomes: Vec<WriteOutcome>) -> Record {
    Record::Settled { intent, outcomes, quiet_at: Timestamp::UNIX_EPOCH }
}

/// Folds records into a run. Their positions count up from 1.
pub fn run_from(id: i64, records: impl IntoIterator<Item = Record>) -> Run {
    let mut run = Run::new(header(id));
    for (seq, record) in (1..).zip(records) {
        run.apply_entry(Entry { seq, at: Timestamp::UNIX_EPOCH, record });
    }
    run
}

/// Makes a run of the one step `step`, which had these effects one after another.
pub fn run_of(id: i64, effects: impl IntoIterator<Item = Effect>, ending: Ending) -> Run {
    let step = StepNode {
        id: "step".into(),
        kind: "any".into(),
        needs: Vec::new(),
        fingerprint: String::new(),
    };
    let mut records = vec![Record::ApplyBegan { steps: vec![step], by: String::new() }];
    for effect in effects {
        let seq = records.len() as i64 + 1;
        let landed = WriteOutcome::Landed { index: 0, after: effect.after.clone() };
        records
            .extend([intent("step", &seq.to_string(), vec![effect]), settled(seq, vec![landed])]);
    }
    run_from(id, records.into_iter().chain([Record::ApplyEnded(ending)]))
}

/// Returns the items of a finished run with these effects, in the order of its rollback.
pub fn undo_order(registry: Registry, effects: Vec<Effect>) -> Vec<UndoItem> {
    let undoer = Undoer::new(&History::default(), registry, Vec::new(), RollbackOptions::default());
    waves(items(&run_of(1, effects, Ending::Complete), |_| true), Vec::new(), &undoer).concat()
}
