//! One plan, one cluster and what the journal says about the two.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;

use jiff::Timestamp;
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use super::change::settle::settle;
use super::codes::{STATE_OTHER_CLUSTER, STATE_OTHER_PLAN, STATE_ROLLBACK_UNFINISHED};
use super::connect::{AccountProblem, Connection, command_environment, connect};
use super::journal::{
    Entry, History, Reading, Record, Run, RunHeader, RunId, StateDir, StateLock, Writer,
};
use super::keys::ClusterKeys;
use super::remote::Remotes;
use super::{Effect, Event, PlanFolder, Registry, View, elsewhere};
use crate::clients::Clients;
use crate::clients::aws::{self, AwsOptions};
use crate::clients::helm::Helm;
use crate::clients::k8s::lease::{self, Lease, LeaseHolder, Reached, Unfinished};
use crate::clients::k8s::{self, Cluster, ConnectOptions};
use crate::error::{ErrorKind, Result};
use crate::model::finding::Finding;
use crate::model::object::ObjectRef;
use crate::support::secrets::{mask, passphrase};
use crate::support::tally::Tally;

/// What the command line decides.
pub struct Environment {
    pub registry: Registry,
    pub connect: ConnectOptions,
    /// Use the pod's service account in place of a kubeconfig.
    pub in_cluster: bool,
    /// Connect from the AWS login, even if there is a kubeconfig.
    pub ignores_kubeconfig: bool,
    /// The EKS cluster's name.
    pub eks: Option<String>,
    pub aws: AwsOptions,
    /// Whether the session is for a rollback, which needs the account that the runs acted in.
    pub is_undoing: bool,
    /// Whether the plan has commands, which need a kubeconfig that is pinned to this cluster.
    pub runs_commands: bool,
    /// Whether to preview with no dry run, no Lease and no key, as a reviewer may.
    pub is_read_only: bool,
    pub plan_folder: PlanFolder,
    pub state: StateDir,
    pub helm: PathBuf,
    pub lock_namespace: String,
    pub parallelism: usize,
    /// This is cancelled to ask for a pause.
    pub stop: CancellationToken,
    pub events: Box<dyn Fn(Event)>,
}

pub struct Session {
    pub(super) env: Environment,
    pub(super) clients: Clients,
    /// The cluster as it is, with no predicted or rewound effects. Other views start from this one.
    pub live: View,
    pub(super) account_problem: Option<AccountProblem>,
    _files: Vec<NamedTempFile>,
    pub cluster: Cluster,
    pub(super) helm: Helm,
    /// The environment variables that point a command at this cluster.
    pub(super) environment: Vec<(&'static str, String)>,
    pub(super) plan: String,
    pub(super) history: RefCell<History>,
    /// This plan's latest run on each other cluster.
    pub(super) other_cluster_runs: Vec<Run>,
    /// The unfinished runs of other plans on this cluster that are in this journal.
    other_plan_runs: Vec<RunHeader>,
    /// The EKS names that earlier runs have found this cluster to have.
    pub(super) known_names: HashSet<String>,
    pub(super) next_run: RunId,
    /// Whether the journal's next entry would be its first under a passphrase.
    begins_encrypting: bool,
    /// The state as it was read, without its store.
    pub(super) reading: Reading,
    /// What the cluster has seen of this state, if this copy lacks it.
    behind: Option<Reached>,
    pub(super) lease: Lease,
    pub(super) keys: ClusterKeys,
    /// What has been found out about unanswered writes, and is not in the journal yet.
    pub(super) unrecorded: RefCell<Vec<(RunId, Record)>>,
}

impl Session {
    /// Reads the journal and the Lease. It takes no lock and writes nothing.
    pub async fn open(env: Environment, plan: &str) -> Result<Self> {
        let connection = connect(&env).await?;
        Self::on(connection, env, plan).await
    }

    pub(super) async fn on(
        mut connection: Connection,
        mut env: Environment,
        plan: &str,
    ) -> Result<Self> {
        let cluster = &connection.cluster;
        mask::learn_name(&cluster.context);
        let api = &connection.clients.api;
        let location = lease::location(&env.lock_namespace);
        let (lease, keys) = if env.is_read_only {
            (Lease::unread(api, &location), ClusterKeys::with(Vec::new(), &cluster.uid, &env)?)
        } else {
            tokio::try_join!(
                Lease::read(api, &location),
                ClusterKeys::read(api, &cluster.uid, &env)
            )?
        };
        env.state.vault = env.state.vault.with_keys(&keys.all);
        let mut history = History::default();
        let mut other_cluster_runs = Vec::<Run>::new();
        let mut other_plan_runs = Vec::new();
        let mut known_names = HashSet::new();
        let mut next_run = 1;
        let mut begins_encrypting = false;
        // The Lease is read first, so that a run in between cannot make the state look behind.
        let mut reading = env.state.read().await?;
        let behind = reading.behind(&lease, &env.state)?;
        if let Some(store) = reading.store.take() {
            begins_encrypting = env.state.vault.has_passphrase() && store.is_unencrypted()?;
            next_run = store.next_run_id()?;
            let unfinished = lease.unfinished();
            for header in store.headers(None)?.into_iter().rev() {
                let is_here = header.cluster.uid == cluster.uid;
                known_names.extend(
                    header.cluster.eks.iter().filter(|_| is_here).map(|eks| eks.name.clone()),
                );
                if header.plan != plan {
                    let is_unfinished =
                        unfinished.get(&header.plan).is_some_and(|mark| mark.run == header.uid);
                    other_plan_runs.extend(is_unfinished.then_some(header));
                } else if is_here && env.is_read_only {
                    history.0.push(store.load(header)?);
                } else if is_here {
                    history.0.push(store.load_with_secrets(header)?);
                } else if other_cluster_runs
                    .iter()
                    .all(|run| run.header.cluster.uid != header.cluster.uid)
                {
                    other_cluster_runs.push(store.load(header)?);
                }
            }
            history.0.reverse();
        }
        if let Some(run) = history
            .0
            .last()
            .filter(|run| run.is_resumable() && !env.is_undoing && !env.is_read_only)
        {
            let saved = run.steps.values().flat_map(|step| &step.saved);
            let files = Vec::from_iter(
                saved.map(|(save, _)| env.state.backups(&run.header).join(&save.file)),
            );
            k8s::each(&files, |file| env.state.require(file))
                .await
                .into_iter()
                .collect::<Result<()>>()?;
        }
        let has_called_aws = |run: &&Run| {
            run.changes
                .values()
                .flat_map(|change| change.effects_in_place())
                .any(|(_, effect)| aws::is_aws_object(&effect.target))
        };
        let account =
            history.0.iter().rfind(has_called_aws).and_then(|run| run.header.cluster.eks.as_ref());
        if let Some(account) = account
            && env.is_undoing
        {
            connection.switch_account(account, &env.aws).await?;
        }
        let has_run_commands = history.effects_in_place().any(Effect::is_command);
        let Connection { clients, cluster, endpoint, account_problem, mut files } = connection;
        let environment = command_environment(
            &endpoint,
            (env.runs_commands || has_run_commands).then_some(&mut files),
        )?;
        let helm = Helm::new(env.helm.clone(), endpoint);

        let unrecorded = RefCell::default();
        let live = View::live(&clients, env.registry).reaching(Remotes::new(&env));
        let session = Self {
            live: if env.is_read_only { live.read_only(&history) } else { live },
            env,
            clients,
            account_problem,
            _files: files,
            environment,
            cluster,
            helm,
            plan: plan.to_owned(),
            history: history.into(),
            other_cluster_runs,
            other_plan_runs,
            known_names,
            next_run,
            begins_encrypting,
            reading,
            behind,
            lease,
            keys,
            unrecorded,
        };
        match session.confirm_writes().await {
            Err(error) if session.env.is_read_only && error.kind == ErrorKind::Forbidden => {}
            confirmed => confirmed?,
        }
        Ok(session)
    }

    pub(super) fn emit(&self, event: Event) {
        (self.env.events)(event);
    }

    /// Does the work of a run or of a rollback, under a bar of its own.
    pub(super) async fn counting<T>(&self, work: impl Future<Output = T>) -> T {
        let tally = Tally::default();
        self.emit(Event::Counting { tally: tally.clone() });
        tally.of(work).await
    }

    /// Announces a step, and returns the tally by which its progress is shown.
    pub(super) fn start_step(&self, step: &str) -> Tally {
        let tally = Tally::default();
        self.emit(Event::StepStarted { step: step.to_owned(), tally: tally.clone() });
        tally
    }

    pub(super) fn lease_location(&self) -> ObjectRef {
        lease::location(&self.env.lock_namespace)
    }

    pub(super) fn writer(&self, lock: &StateLock) -> Writer {
        lock.writer(&self.plan, Some(format!("{}/{}", self.cluster.uid, self.env.lock_namespace)))
    }

    pub(super) fn lease_holder(&self, lock: &StateLock) -> LeaseHolder {
        let Writer { who, plan, lock, .. } = self.writer(lock);
        LeaseHolder { identity: who, state: lock, plan, state_id: self.reading.id.clone() }
    }

    /// Fails if another run holds the Lease or the bucket. Call this before asking the operator to confirm.
    pub fn check_lease_free(&self, lock: &StateLock) -> Result<()> {
        if self.begins_encrypting {
            let message = format!(
                "{} is set: after the next change, {} opens only with it",
                passphrase::VARIABLE,
                self.env.state
            );
            self.emit(Event::Notice { message });
        }
        self.lease.check_free_for(&self.lease_holder(lock))?;
        self.reading.check_free_for(&self.writer(lock))
    }

    /// Looks in the cluster for writes that were journalled but never answered.
    pub(super) async fn confirm_writes(&self) -> Result<()> {
        let unconfirmed: Vec<_> = (self.history.borrow().0.iter())
            .flat_map(|run| {
                run.changes.iter().map(|(seq, change)| (run.header.id, run.updated, *seq, change))
            })
            .filter(|(.., change)| change.unconfirmed().next().is_some())
            .map(|(run, updated, seq, change)| (run, updated, seq, change.clone()))
            .collect();
        for (run, at, intent, change) in unconfirmed {
            // The sender has exited by now, and its writes cannot land after its Lease expires.
            let longest = self.clients.api.request_timeout();
            let quiet_at = change.quiet_at.unwrap_or_else(|| {
                Timestamp::now() + self.lease.time_left().unwrap_or(longest).min(longest)
            });
            let may_still_land = Timestamp::now() < quiet_at;
            let outcomes = settle(&self.clients, change.unconfirmed(), may_still_land).await?;
            let record = Record::Settled { intent, outcomes, quiet_at };
            if let Some(run) = self.history.borrow_mut().run_mut(run) {
                run.apply_entry(Entry { seq: intent, at, record: record.clone() });
            }
            self.unrecorded.borrow_mut().push((run, record));
        }
        Ok(())
    }

    /// Returns the run that `apply` would resume.
    pub(super) fn resumable(&self) -> Option<RunHeader> {
        self.history
            .borrow()
            .0
            .last()
            .filter(|run| run.is_resumable())
            .map(|run| run.header.clone())
    }

    /// Returns the unfinished run that the Lease should record for this plan.
    pub(super) fn unfinished(&self) -> Option<Unfinished> {
        let history = self.history.borrow();
        history.unfinished().map(|run| self.mark(&run.header))
    }

    pub(super) fn mark(&self, run: &RunHeader) -> Unfinished {
        Unfinished { run: run.uid.clone(), state: self.env.state.place() }
    }

    /// Returns the plan's unfinished run, if its journal is in another state directory.
    pub(super) fn foreign_run(&self) -> Option<Unfinished> {
        self.lease
            .unfinished()
            .remove(&self.plan)
            .filter(|mark| !self.history.borrow().knows(&mark.run))
    }

    /// Says that the cluster has seen more of this state than this copy has, if it has.
    pub(super) fn behind(&self) -> Option<Finding> {
        self.behind.as_ref().map(|seen| elsewhere::behind(seen, &self.env.state))
    }

    /// Whether the Lease or the journal is behind what is known, after a crash.
    pub(super) fn needs_catching_up(&self, lock: &StateLock) -> bool {
        self.lease.is_abandoned_by(&self.lease_holder(lock))
            || !self.unrecorded.borrow().is_empty()
            || self.lease.unfinished().remove(&self.plan).map(|mark| mark.run)
                != self.unfinished().map(|mark| mark.run)
    }

    /// Finds reasons why this state directory and this cluster do not belong together.
    pub(super) fn state_findings(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.behind());
        findings.extend(self.foreign_run().map(|mark| elsewhere::missing("this plan", &mark)));
        for Run { header, .. } in
            self.other_cluster_runs.iter().filter(|run| run.is_resumable() || run.is_mid_rollback())
        {
            findings.push(self.other_cluster(header));
        }
        for RunHeader { id, plan, .. } in &self.other_plan_runs {
            let cause = format!(
                "run {id} of `{plan}` is unfinished, and this plan would neither resume it nor roll it back"
            );
            let remedy = format!(
                "if this is that plan, call it `{plan}` again; otherwise finish it, or `migrate rollback {plan}`"
            );
            findings.push(Finding::new(STATE_OTHER_PLAN, plan, cause, remedy));
        }
        if let Some(Run { header, .. }) = self.history.borrow().unfinished_rollback() {
            let cause = format!("the rollback of run {} has not finished", header.id);
            let remedy = "finish it with `migrate rollback`";
            findings.push(Finding::new(
                STATE_ROLLBACK_UNFINISHED,
                format!("run/{}", header.uid),
                cause,
                remedy,
            ));
        }
        findings
    }

    pub(super) fn other_cluster(&self, run: &RunHeader) -> Finding {
        let Cluster { context, server, .. } = &run.cluster;
        let cause = format!(
            "run {} of this plan belongs to another cluster, `{context}` at {server}; this is `{}` at {}",
            run.id, self.cluster.context, self.cluster.server
        );
        let remedy = "switch to that cluster's context, or give this cluster its own --state-dir";
        Finding::new(STATE_OTHER_CLUSTER, format!("run/{}", run.uid), cause, remedy)
    }
}

/// Returns `user@host` of whoever runs this, for the journal and the Lease.
pub(super) fn operator() -> String {
    let user = std::env::var("USER").map(|user| format!("{user}@")).unwrap_or_default();
    format!("{user}{}", gethostname::gethostname().display())
}
