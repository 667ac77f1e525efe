//! Other clusters than the run's own. A step or an undo may read them, and nothing writes to them.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::connect::{AccountProblem, Connection, Route, connect_by};
use super::{Environment, PlanFolder, Registry, View};
use crate::clients::aws::AwsOptions;
use crate::clients::k8s::{ConnectOptions, Query};
use crate::error::{Error, Result};
use crate::model::object::{Object, ObjectRef, Resource};
use crate::support::secrets::mask;

/// How to reach another cluster. It is journalled, so that a rollback finds it without the plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Remote {
    pub context: Option<String>,
    /// The default is the run's own kubeconfig.
    pub kubeconfig: Option<PathBuf>,
    /// An EKS cluster's name. Alone, it connects from the AWS login.
    pub eks: Option<String>,
    pub region: Option<String>,
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.context.as_ref().or(self.eks.as_ref()), &self.kubeconfig) {
            (Some(name), _) => write!(f, "`{name}`"),
            (None, file) => write!(f, "of {}", file.clone().unwrap_or_default().display()),
        }
    }
}

/// Opens each cluster once, when it is first asked for.
pub(super) struct Remotes {
    connect: ConnectOptions,
    registry: Registry,
    aws: AwsOptions,
    plan_folder: PlanFolder,
    open: Mutex<HashMap<Remote, Connection>>,
}

/// Another cluster's objects. It has no dry run, which that cluster would audit as a write.
pub struct RemoteView {
    view: View,
    /// This is empty if the user may not read the cluster's `kube-system`.
    pub uid: String,
}

impl Remotes {
    pub fn new(env: &Environment) -> Self {
        let (connect, aws) = (env.connect.clone(), env.aws.clone());
        Self {
            connect,
            aws,
            registry: env.registry,
            plan_folder: env.plan_folder.clone(),
            open: Mutex::default(),
        }
    }

    pub async fn view(&self, remote: &Remote) -> Result<RemoteView> {
        let mut open = self.open.lock().await;
        let connection = match open.remove(remote) {
            Some(connection) => connection,
            None => self.connect(remote).await?,
        };
        let Connection { clients, cluster, .. } = open.entry(remote.clone()).or_insert(connection);
        Ok(RemoteView { view: View::live(clients, self.registry), uid: cluster.uid.clone() })
    }

    async fn connect(&self, remote: &Remote) -> Result<Connection> {
        let Remote { context, kubeconfig, eks, region } = remote.clone();
        context.iter().chain(&eks).for_each(|name| mask::learn_name(name));
        let ignores_kubeconfig = context.is_none() && kubeconfig.is_none();
        let kubeconfig = kubeconfig
            .map(|file| self.plan_folder.find(file))
            .or_else(|| self.connect.kubeconfig.clone());
        let connect =
            &ConnectOptions { context, kubeconfig, needs_identity: false, ..self.connect.clone() };
        let aws =
            &AwsOptions { region: region.or_else(|| self.aws.region.clone()), ..self.aws.clone() };
        let route =
            Route { connect, aws, eks: eks.as_deref(), in_cluster: false, ignores_kubeconfig };
        let mut connection = connect_by(route).await?;
        match connection.account_problem.take() {
            None => Ok(connection),
            Some(AccountProblem::Unreachable(_, error)) => Err(error),
            Some(AccountProblem::Mismatch(it)) => {
                Err(Error::new(format!("`{}` is another cluster: {}", it.subject, it.cause)))
            }
        }
    }
}

impl RemoteView {
    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Object>> {
        self.view.get(target).await
    }

    pub async fn list(&self, query: &Query) -> Result<Vec<Object>> {
        self.view.list(query).await
    }

    pub async fn serves(&self, resource: &Resource) -> Result<bool> {
        self.view.serves(resource).await
    }
}
